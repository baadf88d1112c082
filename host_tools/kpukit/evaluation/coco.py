"""Precision by the COCO method, from faster-coco-eval.

The library wants a dict for each box, and nearly all of a detector's doubtful boxes touch no object. Of those strays
only the place in the ranking counts, so each run of them is one dict, repeated, in an extra picture with no objects.
The other boxes are the candidates, which may match an object.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from kpukit.core.geometry import overlaps
from kpukit.core.predictions import Detections
from kpukit.data.dataset import Sample

CocoBox = dict[str, Any]  # one box, as COCO's JSON has it

_NEARLY_MATCHING = 0.49  # COCO's least IoU, less a margin for rounding


def precision_by_class(samples: Sequence[Sample], predictions: Sequence[Detections]) -> dict[int, NDArray[np.float64]]:
    """Work out the precision curves from which mAP is taken.

    Args:
        samples: The labelled pictures.
        predictions: The boxes found in each.

    Returns:
        For each class that has an object to find: precision by IoU (0.5 to 0.95) and by recall (0 to 1).
    """
    candidates = _candidates(samples, predictions)
    stray = _annotation(len(samples), [0, 0, 1, 1])
    scores = np.concatenate([detections.scores for detections in predictions])
    classes = np.concatenate([detections.classes for detections in predictions])
    ranking = np.argsort(-scores, kind="stable")
    ranked_classes = classes[ranking]

    precision = {}
    for label, objects in sorted(_objects_by_class(samples).items()):
        if all(annotation["iscrowd"] for annotation in objects):
            continue
        ranked = _ranked(ranking[ranked_classes == label], candidates, stray)
        precision[label] = _precision(objects, ranked)
    return precision


def _objects_by_class(samples: Sequence[Sample]) -> dict[int, list[CocoBox]]:
    objects = defaultdict(list)
    for picture, sample in enumerate(samples):
        for xyxy, label, ignored in zip(sample.boxes.tolist(), sample.classes.tolist(), sample.ignored, strict=True):
            objects[label].append(_annotation(picture, xyxy, ignored))
    return objects


def _candidates(samples: Sequence[Sample], predictions: Sequence[Detections]) -> dict[int, CocoBox]:
    """The boxes that lie on an object of their class, by their position among the boxes of all the pictures."""
    candidates = {}
    start = 0
    for picture, (sample, detections) in enumerate(zip(samples, predictions, strict=True)):
        # Any box that touches a crowd may lie inside it, however small its IoU.
        least_iou = np.where(sample.ignored, 0, _NEARLY_MATCHING)
        near = overlaps(detections.xyxy, sample.boxes) > least_iou
        same_class = detections.classes[:, None] == sample.classes
        may_match = (near & same_class).any(axis=1)
        for index in np.flatnonzero(may_match).tolist():
            candidates[start + index] = _annotation(picture, detections.xyxy[index].tolist())
        start += len(detections)
    return candidates


def _annotation(picture: int, xyxy: list[float], ignored: bool = False) -> CocoBox:
    left, top, right, bottom = xyxy
    width = right - left
    height = bottom - top
    return {
        "image_id": picture,
        "bbox": [left, top, width, height],
        "area": width * height,
        "category_id": 0,
        "iscrowd": int(ignored),
    }


def _ranked(ranking: NDArray[np.intp], candidates: dict[int, CocoBox], stray: CocoBox) -> list[CocoBox]:
    """One class's boxes, scored by rank so that ties keep their order. Strays after the last candidate are dropped."""
    ranked: list[CocoBox] = []
    for rank, position in enumerate(ranking.tolist(), 1):
        if position not in candidates:
            continue
        previous_rank = rank - 1
        stray_count = previous_rank - len(ranked)
        ranked += [stray | {"id": previous_rank, "score": -previous_rank}] * stray_count
        ranked.append(candidates[position] | {"id": rank, "score": -rank})
    return ranked


def _precision(objects: list[CocoBox], boxes: list[CocoBox]) -> NDArray[np.float64]:
    objects = [annotation | {"id": number} for number, annotation in enumerate(objects, 1)]
    picture_ids = {annotation["image_id"] for annotation in objects + boxes}
    common = {"images": [{"id": picture} for picture in picture_ids], "categories": [{"id": 0}]}
    truth = COCO(common | {"annotations": objects})
    results = COCO(common | {"annotations": boxes})

    evaluator = COCOeval_faster(truth, results, iouType="bbox", print_function=lambda *_: None)
    evaluator.params.maxDets = [len(boxes) + 1]
    evaluator.params.areaRng = [[0, 1e10]]
    evaluator.evaluate()
    evaluator.accumulate()
    by_iou_and_recall = evaluator.eval["precision"][:, :, 0, 0, 0]
    return np.maximum(by_iou_and_recall, 0)
