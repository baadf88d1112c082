"""The firmware's own YOLO2 decoder, `run_yolo2`, with its limits."""

import numpy as np

from kpukit.core.card import BOX_VALUES
from kpukit.core.geometry import Floats, Xyxy
from kpukit.inference.decode import activate, grid_boxes, suppress
from kpukit.kmodel.layers import F32, Convolution
from kpukit.virtual.halts import Crash
from kpukit.virtual.maixpy.binding import Record
from kpukit.virtual.maixpy.mod_image import Image
from kpukit.virtual.maixpy.state import BoardState
from kpukit.virtual.maixpy.task import PREFIX, LoadedModel, YoloSettings

_ASSUMED_ANCHORS = 5  # when it counts classes, whatever `init_yolo2` was told
_MAX_RESULTS = 10
# An entry is one anchor of one grid cell. The firmware's NMS takes 16 bytes for each, of a 32 KiB stack.
_SAFE_ENTRIES, _FATAL_ENTRIES = 1500, 2000
_VALUE_TIME = 0.5e-6  # for each value of the head, measured on the standard image
_ADVICE = "Decode in the script, as kpukit's main.py does"


class YoloBox(Record):
    """One of the boxes that `run_yolo2` gives."""

    def rect(self) -> tuple[object, ...]:
        return tuple(self._fields[name] for name in "xywh")


def run(board: BoardState, model: LoadedModel, image: Image) -> list[YoloBox] | None:
    """Run a model on an image, and decode its boxes.

    Returns:
        The boxes in the grid's order, or None if there are none.

    Raises:
        Crash: If the firmware's decoder would crash or corrupt memory.
    """
    settings = model.yolo
    if settings is None:
        raise Crash("run_yolo2 before init_yolo2 follows a null pointer and crashes the board. Call init_yolo2 first.")
    model.run(image)
    head = _head(board, model, len(settings.anchors))
    head[...] = activate(head)  # in place, so `get_output` no longer shows logits
    board.clock.spend(head.size * _VALUE_TIME)
    xyxy, scores = grid_boxes(head, settings.anchors, (image.width(), image.height()))
    scores = _kept_scores(xyxy, scores, settings)
    entries = np.flatnonzero(scores.any(axis=1))
    if len(entries) > _MAX_RESULTS:
        raise Crash(
            f"run_yolo2 found {len(entries)} boxes, but has room for {_MAX_RESULTS} and does not check: on the board "
            f"the eleventh corrupts memory. {_ADVICE}, or raise the threshold."
        )
    boxes = []
    for index, entry in enumerate(entries):
        boxes.append(_box(xyxy[entry], scores[entry], index, len(entries)))
    return boxes or None


def _head(board: BoardState, model: LoadedModel, anchors: int) -> np.ndarray:
    """Output 0 as (anchor, value, row, column), if the board can read it so."""
    convolutions = [layer for layer in model.layers if isinstance(layer, Convolution)]
    channels, rows, columns = convolutions[-1].shape.output
    values = channels // _ASSUMED_ANCHORS
    entries = anchors * rows * columns
    output = model.output(0)
    if output.dtype != F32 or values <= BOX_VALUES or entries * values > output.size:
        raise Crash(
            f"run_yolo2 would read stray memory. It needs a float output of {_ASSUMED_ANCHORS} x (5 + classes) "
            f"channels and at most {_ASSUMED_ANCHORS} anchors, but got {output.dtype} from {channels} channels and "
            f"{anchors} anchors. {_ADVICE}."
        )
    if entries >= _FATAL_ENTRIES:
        raise Crash(f"run_yolo2 would overflow the board's stack with {entries} grid entries. {_ADVICE}.")
    if entries > _SAFE_ENTRIES:
        board.note(f"run_yolo2 is known to work up to {_SAFE_ENTRIES} grid entries, and this model has {entries}.")
    scratch_bytes = entries * (4 * values + 8)
    board.system_heap.claim(scratch_bytes, ValueError(f"{PREFIX}region_layer_init err!\r\n"))
    return output[: entries * values].reshape(anchors, values, rows, columns)


def _kept_scores(xyxy: Xyxy, scores: Floats, settings: YoloSettings) -> Floats:
    """The scores, zeroed where too low or suppressed. Each class of an entry competes apart from the others."""
    entries, classes = np.nonzero(scores > settings.threshold)
    kept = suppress(xyxy[entries], scores[entries, classes], classes, settings.iou)
    places = entries[kept], classes[kept]
    kept_scores = np.zeros_like(scores)
    kept_scores[places] = scores[places]
    return kept_scores


def _box(corners: Floats, scores: Floats, index: int, count: int) -> YoloBox:
    x1, y1, x2, y2 = (max(0, int(corner)) for corner in corners)  # unsigned, so only the left and top are clamped
    best_class = int(scores.argmax())
    return YoloBox(
        x=x1,
        y=y1,
        w=x2 - x1,
        h=y2 - y1,
        value=float(scores[best_class]),
        classid=best_class,
        index=index,
        objnum=count,
    )
