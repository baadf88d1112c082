"""Turns a YOLO2 head's logits into boxes, by the same rules as the firmware."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kpukit.core.card import BOX_VALUES, Card
from kpukit.core.geometry import Floats, Size, Xyxy, boxes_from_frame, overlaps
from kpukit.core.predictions import Classification, Detections, Prediction
from kpukit.inference.capture import boxes_from_input

MAX_BOXES = 300
_RANKS = 65536  # scores are ordered at this precision, so that the board's float32 orders them alike
_MAX_LOG_SIZE = 20  # far beyond any picture, and keeps areas finite
_BLOCK = 128  # boxes whose overlaps are worked out together


def sigmoid(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))


def softmax(logits: Floats, axis: int = 0) -> Floats:
    powers = np.exp(logits - logits.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def activate(logits: Floats) -> Floats:
    """A head shaped (anchor, 5 + classes, row, column), after its sigmoids and softmax. Sizes stay as logs."""
    head = logits.copy()
    head[:, [0, 1, 4]] = sigmoid(logits[:, [0, 1, 4]])
    head[:, BOX_VALUES:] = softmax(logits[:, BOX_VALUES:], axis=1)
    return head


def grid_boxes(head: Floats, anchors: Sequence[tuple[float, float]], size: Size) -> tuple[Xyxy, Floats]:
    """Each entry's box in a picture of `size`, and its score for each class, in the order anchor, row, column."""
    rows, columns = head.shape[2:]
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)))
    centres = head[:, :2] + cells
    halves = np.exp(np.minimum(head[:, 2:4], _MAX_LOG_SIZE)) * np.reshape(anchors, (-1, 2, 1, 1)) / 2
    corners = np.concatenate([centres - halves, centres + halves], axis=1).transpose(0, 2, 3, 1).reshape(-1, 4)
    scores = (head[:, 4:BOX_VALUES] * head[:, BOX_VALUES:]).transpose(0, 2, 3, 1).reshape(len(corners), -1)
    return corners * np.divide(size * 2, (columns, rows) * 2), scores


def suppress(
    boxes: Xyxy, scores: Floats, classes: NDArray[np.intp], iou: float, limit: int | None = None
) -> NDArray[np.intp]:
    """Greedy NMS within each class. Gives the indices kept, best first, and the earlier of two equals first."""
    order = np.argsort(-np.minimum(scores * _RANKS, _RANKS - 1).astype(np.int32), kind="stable")

    def clashes(first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.bool_]:
        return (overlaps(boxes[first], boxes[second]) > iou) & (classes[first, None] == classes[second])

    kept = order[:0]
    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK]
        block = block[~clashes(block, kept).any(axis=1)]
        beats = np.triu(clashes(block, block), 1)
        alive = np.ones(len(block), bool)
        for index in np.flatnonzero(beats.any(axis=1)):
            if alive[index]:
                alive[beats[index]] = False
        kept = np.concatenate([kept, block[alive]])
        if limit and len(kept) >= limit:
            break
    return kept[:limit]


def decode(
    output: Floats, card: Card, threshold: float | None = None, iou: float | None = None, limit: int = MAX_BOXES
) -> Detections:
    """The boxes in a detector's CHW output, in camera pixels and not cut off at the frame. Each has one class."""
    logits = output.reshape(len(card.anchors), -1, *output.shape[1:]).astype(np.float64)
    boxes, class_scores = grid_boxes(activate(logits), card.anchors, card.input_size)
    classes = class_scores.argmax(axis=1)
    scores = class_scores[np.arange(len(classes)), classes]
    found = np.flatnonzero(scores > (card.threshold if threshold is None else threshold))
    kept = found[suppress(boxes[found], scores[found], classes[found], card.iou if iou is None else iou, limit)]
    return Detections(boxes_from_input(boxes[kept], card), scores[kept], classes[kept], card.labels)


def interpret(
    output: Floats, card: Card, threshold: float | None = None, iou: float | None = None, *, size: Size | None = None
) -> Prediction:
    """A classifier's probabilities or a detector's head. With `size`, boxes are in that picture's own pixels."""
    if card.task == "classifier":
        return Classification(output.ravel(), card.labels)
    found = decode(output, card, threshold, iou)
    if size is None:
        return found
    boxes = boxes_from_frame(found.xyxy, size)
    seen = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)  # not wholly in the letterbox's grey bars
    return Detections(boxes[seen], found.scores[seen], found.classes[seen], found.labels)
