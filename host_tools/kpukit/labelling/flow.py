"""Following a box from one frame to the next by optical flow, after Kalal's median flow."""

import cv2
import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Floats

Grey = NDArray[np.uint8]

_POINTS = np.linspace(0.2, 0.8, 6)  # across a box. Its rim is mostly background
_WINDOW = (15, 15)
_PYRAMID_LEVELS = 3
_MOST_DRIFT = 2.0  # pixels by which a point that is followed there and back may miss its start
_FEWEST_POINTS = 9
_MOST_ZOOM = 1.3
_PATCH_SIZE = (16, 16)
_LEAST_CORRELATION = 0.6  # of what the box holds before and after
_LEAST_VISIBLE = 0.6  # of a box that is leaving the frame


def follow(before: Grey, after: Grey, xyxy: Floats) -> Floats | None:
    """Find where the thing in a box has gone.

    Args:
        before: A frame.
        after: The next one, or the one before, of the same size.
        xyxy: One box in `before`, in fractions of its width and height.

    Returns:
        The box in `after`, or None if it is lost, has left the frame or no longer looks the same.
    """
    size = np.array(before.shape[::-1])
    corner, extent = xyxy[:2] * size, (xyxy[2:] - xyxy[:2]) * size
    grid = np.stack(np.meshgrid(_POINTS, _POINTS), axis=-1).reshape(-1, 2)
    starts = (corner + grid * extent).astype(np.float32)
    ends, found = _flow(before, after, starts)
    returns, found_again = _flow(after, before, ends)
    reliable = found & found_again & (np.linalg.norm(returns - starts, axis=1) < _MOST_DRIFT)
    if reliable.sum() < _FEWEST_POINTS:
        return None

    starts, ends = starts[reliable], ends[reliable]
    one, other = np.triu_indices(len(starts), 1)
    spans_before = np.linalg.norm(starts[one] - starts[other], axis=1)
    spans_after = np.linalg.norm(ends[one] - ends[other], axis=1)
    zoom = float(np.median(spans_after / spans_before))
    if not 1 / _MOST_ZOOM < zoom < _MOST_ZOOM:
        return None
    new_corner = np.median(ends - zoom * (starts - corner), axis=0)
    moved = np.concatenate([new_corner, new_corner + zoom * extent]) / np.tile(size, 2)

    visible = moved.clip(0, 1)
    if _area(visible) < _LEAST_VISIBLE * _area(moved):
        return None
    correlation = cv2.matchTemplate(_patch(before, xyxy), _patch(after, moved), cv2.TM_CCOEFF_NORMED).item()
    return visible if correlation >= _LEAST_CORRELATION else None


def _flow(before: Grey, after: Grey, points: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        before, after, points, points.copy(), winSize=_WINDOW, maxLevel=_PYRAMID_LEVELS
    )
    return np.asarray(moved, np.float32).reshape(-1, 2), status.ravel() == 1


def _area(xyxy: Floats) -> float:
    return float(np.prod(xyxy[2:] - xyxy[:2]))


def _patch(frame: Grey, xyxy: Floats) -> Grey:
    size = np.array(frame.shape[::-1])
    width, height = np.maximum(1, (xyxy[2:] - xyxy[:2]) * size).astype(int).tolist()
    x, y = ((xyxy[:2] + xyxy[2:]) / 2 * size).clip(0, size - 1).tolist()
    cut = cv2.getRectSubPix(frame, (width, height), (x, y))
    return np.asarray(cv2.resize(cut, _PATCH_SIZE, interpolation=cv2.INTER_AREA))
