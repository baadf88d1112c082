"""Turns a YOLO2 head's logits into boxes, by the same rules as the firmware."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kpukit.core.card import BOX_VALUES, Card
from kpukit.core.geometry import Floats, Size, Xyxy, boxes_from_frame, has_area, overlaps
from kpukit.core.predictions import Classification, Detections, Prediction
from kpukit.inference.capture import boxes_from_input

MAX_BOXES = 300

# Where each value lies among an anchor's channels.
_CENTRE = slice(0, 2)
_LOG_SIZE = slice(2, 4)
_OBJECTNESS = slice(4, BOX_VALUES)
_CLASSES = slice(BOX_VALUES, None)

_RANKS = 65536  # scores are ordered at this precision, so that the board's float32 orders them alike
_LOWEST_LOGIT = -80  # keeps exp() finite in float32
_MAX_LOG_SIZE = 20  # far beyond any picture, and keeps areas finite
_BLOCK = 128  # boxes whose overlaps are worked out together


def interpret(
    output: Floats, card: Card, threshold: float | None = None, iou: float | None = None, *, size: Size | None = None
) -> Prediction:
    """Read a model's output as its card says.

    Args:
        output: A classifier's probabilities, or a detector's head as CHW.
        card: The model's card.
        threshold: As for `decode`.
        iou: As for `decode`.
        size: Of the picture that was letterboxed into the camera frame. With it, boxes are in that picture's pixels.

    Returns:
        The class, or the boxes.
    """
    if card.task == "classifier":
        return Classification(output.ravel(), card.labels)
    found = decode(output, card, threshold, iou)
    if size is None:
        return found
    xyxy = boxes_from_frame(found.xyxy, size)
    inside = has_area(xyxy)  # not wholly in the letterbox's grey bars
    return Detections(xyxy[inside], found.scores[inside], found.classes[inside], found.labels)


def decode(
    output: Floats, card: Card, threshold: float | None = None, iou: float | None = None, limit: int = MAX_BOXES
) -> Detections:
    """Find the boxes in a detector's output. Each gets one class, its likeliest.

    Args:
        output: The head's logits, as CHW.
        card: The model's card.
        threshold: The score that a box must beat, in place of the card's.
        iou: The most that two boxes of a class may overlap, in place of the card's.
        limit: The most boxes to give.

    Returns:
        The boxes in camera pixels, not cut off at the frame.
    """
    if threshold is None:
        threshold = card.threshold
    if iou is None:
        iou = card.iou
    rows, columns = output.shape[1:]
    logits = output.reshape(len(card.anchors), -1, rows, columns)
    head = activate(logits.astype(np.float64))
    xyxy, class_scores = grid_boxes(head, card.anchors, card.input_size)
    classes = class_scores.argmax(axis=1)
    scores = class_scores[np.arange(len(classes)), classes]

    candidates = np.flatnonzero(scores > threshold)
    best = suppress(xyxy[candidates], scores[candidates], classes[candidates], iou, limit)
    kept = candidates[best]
    in_frame = boxes_from_input(xyxy[kept], card)
    return Detections(in_frame, scores[kept], classes[kept], card.labels)


def activate(logits: Floats) -> Floats:
    """A head shaped (anchor, 5 + classes, row, column), after its sigmoids and softmax. Sizes stay as logs."""
    head = logits.copy()
    head[:, _CENTRE] = sigmoid(logits[:, _CENTRE])
    head[:, _OBJECTNESS] = sigmoid(logits[:, _OBJECTNESS])
    head[:, _CLASSES] = softmax(logits[:, _CLASSES], axis=1)
    return head


def grid_boxes(head: Floats, anchors: Sequence[tuple[float, float]], size: Size) -> tuple[Xyxy, Floats]:
    """Place the box of every anchor in every cell, in the order anchor, row, column.

    Args:
        head: What `activate` gave.
        anchors: Widths and heights, in grid cells.
        size: Of the picture that the grid covers.

    Returns:
        The boxes in that picture's pixels, and for each a row of its score for every class.
    """
    rows, columns = head.shape[2:]
    cells = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)))
    centres = head[:, _CENTRE] + cells
    scales = np.exp(np.minimum(head[:, _LOG_SIZE], _MAX_LOG_SIZE))
    half_sizes = scales * np.reshape(anchors, (-1, 2, 1, 1)) / 2
    corners = np.concatenate([centres - half_sizes, centres + half_sizes], axis=1)
    scores = head[:, _OBJECTNESS] * head[:, _CLASSES]
    cell_size = np.divide(size, (columns, rows))
    xyxy = _row_for_each_box(corners) * np.tile(cell_size, 2)
    return xyxy, _row_for_each_box(scores)


def suppress(
    xyxy: Xyxy, scores: Floats, classes: NDArray[np.intp], iou: float, limit: int | None = None
) -> NDArray[np.intp]:
    """Do greedy non-maximum suppression within each class.

    Args:
        xyxy: The boxes.
        scores: The score of each.
        classes: The class of each.
        iou: A box goes if it overlaps a better one of its class by more than this.
        limit: The most boxes to keep.

    Returns:
        The indices of those that are kept, best first, and the earlier of two equals first.
    """
    ranks = np.minimum(scores * _RANKS, _RANKS - 1).astype(np.int32)
    order = np.argsort(-ranks, kind="stable")

    def clashes(first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.bool_]:
        too_close = overlaps(xyxy[first], xyxy[second]) > iou
        same_class = classes[first, None] == classes[second]
        return too_close & same_class

    kept = order[:0]
    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK]
        suppressed = clashes(block, kept).any(axis=1)
        block = block[~suppressed]
        survivors = block[_survivors(clashes(block, block))]
        kept = np.concatenate([kept, survivors])
        if limit and len(kept) >= limit:
            break
    return kept[:limit]


def sigmoid(logits: Floats) -> Floats:
    """The logistic function, which never overflows."""
    return 1 / (1 + np.exp(-np.maximum(logits, _LOWEST_LOGIT)))


def softmax(logits: Floats, axis: int = 0) -> Floats:
    """Probabilities that add up to one along `axis`."""
    powers = np.exp(logits - logits.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _row_for_each_box(values: Floats) -> Floats:
    """From (anchor, value, row, column) to (box, value)."""
    return values.transpose(0, 2, 3, 1).reshape(-1, values.shape[1])


def _survivors(clashes: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which of some boxes, best first, are kept, given which pairs clash."""
    beats = np.triu(clashes, 1)
    alive = np.ones(len(clashes), bool)
    for index in np.flatnonzero(beats.any(axis=1)):
        if alive[index]:
            alive[beats[index]] = False
    return alive
