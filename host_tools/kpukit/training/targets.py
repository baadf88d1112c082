"""Anchors, the box shapes that a detector starts from, and which anchors of which cells answer for each labelled box.

One anchor of one grid cell is a slot.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Floats, Size, Xyxy
from kpukit.training.examples import Example

NEGATIVE_WEIGHT = 4  # a false box in a generated scene costs this many in the data, where it may be a missed label

_ANCHOR_IOU = 0.45  # an anchor this like a box answers for it, beside the best one
_MOST_ANCHORS = 3  # for a box: each one that fires costs the board decoding time
_CELL_IOU = 0.82  # a neighbouring cell answers too, if a box centred inside that cell could match this well
_NEIGHBOURS = np.array([(x, y) for y in (0, -1, 1) for x in (0, -1, 1)])
_OWN_CELL = 0  # its place among the neighbours
_ZOOMS = (0.8, 1.0, 1.25)
_K_MEANS_ROUNDS = 30


class Targets(NamedTuple):
    """A row for each slot that answers for a box, and the weight of the background in every cell."""

    slots: NDArray[np.int32]  # picture, row, column, anchor
    cxcywh: NDArray[np.float32]  # centre x, centre y, width and height, in grid cells
    classes: NDArray[np.int32]  # NO_CLASS where the class is not to be taught
    weights: NDArray[np.float32]
    background_weights: NDArray[np.float32]  # by picture, row and column; 0 where an ignored box lies


def shape_iou(sizes: Floats, anchors: Floats) -> Floats:
    """The IoU of each width and height with each anchor, when their centres coincide."""
    intersection = np.minimum(sizes[:, None], anchors).prod(axis=-1)
    areas = sizes.prod(axis=-1)[:, None]
    anchor_areas = anchors.prod(axis=-1)
    return intersection / (areas + anchor_areas - intersection)


def fit_anchors(sizes: Floats, count: int) -> Floats:
    """K-means on the logs of widths and heights, started from area quantiles so that no seed is needed.

    Each box also counts zoomed in and out, as training will show it. That keeps anchors apart on uniform data.

    Returns:
        The width and height of each anchor, smallest first.
    """
    points = np.log(np.concatenate([sizes * zoom for zoom in _ZOOMS]))
    quantiles = (np.arange(count) + 0.5) / count
    starts = (quantiles * len(points)).astype(int)
    centres = _smallest_first(points)[starts]
    for _ in range(_K_MEANS_ROUNDS):
        distances = np.square(points[:, None] - centres).sum(axis=-1)
        nearest = distances.argmin(axis=1)
        for index in np.unique(nearest):
            centres[index] = points[nearest == index].mean(axis=0)
    return np.exp(_smallest_first(centres))


def assign(examples: Sequence[Example], anchors: Floats, grid: Size) -> Targets:
    """Choose the slots that must find each box of a batch.

    Args:
        examples: Pictures of one size.
        anchors: Widths and heights, in grid cells.
        grid: The number of columns and of rows.
    """
    cells_per_pixel = np.divide(grid, examples[0].size)
    xyxy = np.concatenate([example.xyxy for example in examples]) * np.tile(cells_per_pixel, 2)
    pictures = np.repeat(np.arange(len(examples)), [len(example.xyxy) for example in examples])
    classes = np.concatenate([example.classes for example in examples])
    ignored = np.concatenate([example.ignored for example in examples])
    background_weights = _background_weights(examples, grid, pictures[ignored], xyxy[ignored])

    xyxy, pictures, classes = xyxy[~ignored], pictures[~ignored], classes[~ignored]
    centres = (xyxy[:, :2] + xyxy[:, 2:]) / 2
    sizes = xyxy[:, 2:] - xyxy[:, :2]
    cells, cell_iou = _nearby_cells(centres, sizes, grid)
    anchor_iou = shape_iou(sizes, anchors)
    good_cells = cell_iou > _CELL_IOU
    good_anchors = _good_anchors(anchor_iou)

    # A row for each claim of a box on a slot.
    box, neighbour, anchor = np.nonzero(good_cells[:, :, None] & good_anchors[:, None])
    columns, rows = cells[box, neighbour].T
    slots = np.stack([pictures[box], rows, columns, anchor], axis=1)

    # Where two boxes claim one slot, a box's own cell beats a neighbour's claim, and then the better match wins.
    match = anchor_iou[box, anchor] * cell_iou[box, neighbour]
    priority = np.where(neighbour == _OWN_CELL, 1 + match, match)
    winners = _best_claims(slots, priority, (*background_weights.shape, len(anchors)))
    box = box[winners]
    slots_of_box = np.bincount(box)[box]
    weights = slots_of_box**-0.5  # so that big boxes, with many slots, do not drown small ones
    cxcywh = np.concatenate([centres, sizes], axis=1)
    return Targets(
        slots[winners].astype(np.int32),
        cxcywh[box].astype(np.float32),
        classes[box].astype(np.int32),
        weights.astype(np.float32),
        background_weights,
    )


def _smallest_first(log_sizes: Floats) -> Floats:
    log_areas = log_sizes.sum(axis=1)
    return log_sizes[np.argsort(log_areas, kind="stable")]


def _background_weights(
    examples: Sequence[Example], grid: Size, ignored_pictures: NDArray[np.intp], ignored_xyxy: Xyxy
) -> NDArray[np.float32]:
    columns, rows = grid
    weights = np.ones((len(examples), rows, columns), np.float32)
    generated = [example.generated for example in examples]
    weights[generated] = NEGATIVE_WEIGHT
    for picture, (left, top, right, bottom) in zip(ignored_pictures, ignored_xyxy.astype(int), strict=True):
        weights[picture, top : bottom + 1, left : right + 1] = 0
    return weights


def _nearby_cells(centres: Floats, sizes: Floats, grid: Size) -> tuple[NDArray[np.intp], Floats]:
    """The nine cells about each box's centre, and the best IoU that a box centred in each of them could have."""
    own_cells = np.minimum(centres.astype(int), np.subtract(grid, 1))
    cells = own_cells[:, None] + _NEIGHBOURS
    nearest_points = np.clip(centres[:, None], cells, cells + 1)
    gaps = np.abs(centres[:, None] - nearest_points)
    overlap = np.clip(1 - gaps / sizes[:, None], 0, 1).prod(axis=-1)
    on_grid = ((cells >= 0) & (cells < grid)).all(axis=-1)
    return cells, np.where(on_grid, overlap / (2 - overlap), 0)


def _good_anchors(anchor_iou: Floats) -> NDArray[np.bool_]:
    """For each box, its best anchor and the next few that are much like it."""
    best_first = np.argsort(-anchor_iou, axis=1, kind="stable")
    rank = best_first.argsort(axis=1)
    close_runner_up = (rank < _MOST_ANCHORS) & (anchor_iou > _ANCHOR_IOU)
    return (rank == 0) | close_runner_up


def _best_claims(slots: NDArray[np.intp], priority: Floats, shape: tuple[int, ...]) -> NDArray[np.intp]:
    """The row with the highest priority for each different slot."""
    order = np.argsort(-priority, kind="stable")
    slot_numbers = np.ravel_multi_index(tuple(slots[order].T), shape)
    _, firsts = np.unique(slot_numbers, return_index=True)
    return order[firsts]
