"""The firmware's own YOLO2 decoder, `run_yolo2`, with its limits."""

from typing import TYPE_CHECKING

import numpy as np

from kpukit.core.card import BOX_VALUES
from kpukit.inference.decode import activate, grid_boxes, suppress
from kpukit.kmodel.layers import F32, Convolution
from kpukit.virtual.maixpy.binding import Record
from kpukit.virtual.maixpy.halts import Crash
from kpukit.virtual.maixpy.mod_image import Image
from kpukit.virtual.maixpy.task import PREFIX, LoadedModel, YoloSettings

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board

ASSUMED_ANCHORS = 5  # when it counts classes, whatever `init_yolo2` was told
MAX_RESULTS = 10
SAFE_ENTRIES, FATAL_ENTRIES = 1500, 2000  # its NMS takes 16 bytes each of a 32 KiB stack
VALUE_TIME = 0.3e-6  # an assumption: most values of the head go through an `expf`
ADVICE = "Decode in the script, as kpukit's main.py does"


class YoloBox(Record):
    def rect(self) -> tuple[object, ...]:
        return tuple(self._fields[name] for name in "xywh")


def run(board: "Board", model: LoadedModel, image: Image) -> list[YoloBox] | None:
    if (settings := model.yolo) is None:
        raise Crash("run_yolo2 before init_yolo2 follows a null pointer and crashes the board. Call init_yolo2 first.")
    model.run(image)
    head = _head(board, model, len(settings.anchors))
    head[...] = activate(head)  # in place, so `get_output` no longer shows logits
    board.clock.spend(head.size * VALUE_TIME)
    boxes, scores = grid_boxes(head, settings.anchors, (image.width(), image.height()))
    scores = _survivors(boxes, scores, settings)
    entries = np.flatnonzero(scores.any(axis=1))
    if len(entries) > MAX_RESULTS:
        raise Crash(
            f"run_yolo2 found {len(entries)} boxes, but has room for {MAX_RESULTS} and does not check: on the board "
            f"the eleventh corrupts memory. {ADVICE}, or raise the threshold."
        )
    return [_found(boxes[entry], scores[entry], index, len(entries)) for index, entry in enumerate(entries)] or None


def _head(board: "Board", model: LoadedModel, anchors: int) -> np.ndarray:
    """Output 0 as (anchor, value, row, column), if the board can read it so."""
    last = [layer for layer in model.kmodel.layers[: model.layer_count] if isinstance(layer, Convolution)][-1]
    channels, rows, columns = last.shape.output
    values, entries, output = channels // ASSUMED_ANCHORS, anchors * rows * columns, model.output(0)
    if output.dtype != F32 or values <= BOX_VALUES or entries * values > output.size:
        raise Crash(
            f"run_yolo2 would read stray memory. It needs a float output of {ASSUMED_ANCHORS} x (5 + classes) channels "
            f"and at most {ASSUMED_ANCHORS} anchors, but got {output.dtype} from {channels} channels and {anchors} "
            f"anchors. {ADVICE}."
        )
    if entries >= FATAL_ENTRIES:
        raise Crash(f"run_yolo2 would overflow the board's stack with {entries} grid entries. {ADVICE}.")
    if entries > SAFE_ENTRIES:
        board.note(f"run_yolo2 is known to work up to {SAFE_ENTRIES} grid entries, and this model has {entries}.")
    board.system_heap.claim(entries * (4 * values + 8), ValueError(f"{PREFIX}region_layer_init err!\r\n"))
    return output[: entries * values].reshape(anchors, values, rows, columns)


def _survivors(boxes: np.ndarray, scores: np.ndarray, settings: YoloSettings) -> np.ndarray:
    """The scores, zeroed where too low or suppressed. Each class of an entry competes apart from the others."""
    entries, classes = np.nonzero(scores > settings.threshold)
    kept = suppress(boxes[entries], scores[entries, classes], classes, settings.iou)
    places = entries[kept], classes[kept]
    survivors = np.zeros_like(scores)
    survivors[places] = scores[places]
    return survivors


def _found(box: np.ndarray, scores: np.ndarray, index: int, count: int) -> YoloBox:
    x1, y1, x2, y2 = (max(0, int(corner)) for corner in box)  # unsigned, so only the left and top are clamped
    best = int(scores.argmax())
    return YoloBox(x=x1, y=y1, w=x2 - x1, h=y2 - y1, value=float(scores[best]), classid=best, index=index, objnum=count)
