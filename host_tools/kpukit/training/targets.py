"""Which anchors of which grid cells answer for each labelled box."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kpukit.training.anchors import shape_iou
from kpukit.training.examples import Example

ANCHOR_IOU = 0.45  # an anchor this like a box answers for it, beside the best one
MOST_ANCHORS = 3  # for a box: each one that fires costs the board decoding time
CELL_IOU = 0.82  # so does a neighbouring cell, if a box centred inside that cell could match this well
NEGATIVE_WEIGHT = 4  # a false box in a generated scene costs this many in the data, where it may be a missed label
_NEIGHBOURS = np.array([(x, y) for y in (0, -1, 1) for x in (0, -1, 1)])


class Targets(NamedTuple):
    """A row for each answering anchor. Boxes are in grid cells."""

    slots: NDArray[np.int32]  # picture, row, column, anchor
    boxes: NDArray[np.float32]  # centre x, centre y, width, height
    classes: NDArray[np.int32]  # -1 where the class is not to be taught
    weights: NDArray[np.float32]
    counted: NDArray[np.float32]  # picture, row, column: the weight of background; 0 where an ignored box lies


def assign(examples: Sequence[Example], anchors: NDArray[np.floating], grid: tuple[int, int]) -> Targets:
    height, width = examples[0].picture.shape[:2]
    corners = np.concatenate([e.boxes for e in examples]) * np.tile(np.divide(grid, (width, height)), 2)
    pictures = np.repeat(np.arange(len(examples)), [len(e.boxes) for e in examples])
    classes = np.concatenate([e.classes for e in examples])
    ignored = np.concatenate([e.ignored for e in examples])

    counted = np.ones((len(examples), grid[1], grid[0]), np.float32)
    counted[[example.generated for example in examples]] = NEGATIVE_WEIGHT
    for picture, (x1, y1, x2, y2) in zip(pictures[ignored], corners[ignored], strict=True):
        counted[picture, int(y1) : int(y2) + 1, int(x1) : int(x2) + 1] = 0

    corners, pictures, classes = corners[~ignored], pictures[~ignored], classes[~ignored]
    centres, sizes = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
    cells = np.minimum(centres.astype(int), np.subtract(grid, 1))[:, None] + _NEIGHBOURS
    gap = np.abs(centres[:, None] - np.clip(centres[:, None], cells, cells + 1))
    shared = np.clip(1 - gap / sizes[:, None], 0, 1).prod(-1)
    reach = shared / (2 - shared) * ((cells >= 0) & (cells < grid)).all(-1)
    likeness = shape_iou(sizes, anchors)
    rank = np.argsort(-likeness, 1, kind="stable").argsort(1)
    fitting = (rank == 0) | ((rank < MOST_ANCHORS) & (likeness > ANCHOR_IOU))
    box, cell, anchor = np.nonzero((reach > CELL_IOU)[:, :, None] & fitting[:, None])

    # Where two boxes want one slot, a box's own cell beats a neighbour's claim, and then the better anchor wins.
    slots = np.stack([pictures[box], cells[box, cell, 1], cells[box, cell, 0], anchor], 1)
    order = np.argsort(-((cell == 0) + likeness[box, anchor] * reach[box, cell]), kind="stable")
    flat = np.ravel_multi_index(tuple(slots[order].T), (*counted.shape, len(anchors)))
    kept = order[np.unique(flat, return_index=True)[1]]
    box = box[kept]
    return Targets(
        slots[kept].astype(np.int32),
        np.concatenate([centres, sizes], 1)[box].astype(np.float32),
        classes[box].astype(np.int32),
        (np.bincount(box)[box] ** -0.5).astype(np.float32),  # so that big boxes, with many slots, do not drown small
        counted,
    )
