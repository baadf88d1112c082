"""Precision by the COCO method, from faster-coco-eval.

The library wants a dict for each box, and nearly all of a detector's doubtful boxes touch no object. Of those only the
place in the ranking counts, so each run of them is one dict, repeated, in an extra picture that has no objects.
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

CocoRecord = dict[str, Any]

_NEARLY_MATCHING = 0.49  # COCO's least IoU, less a margin for rounding


def precision_by_class(samples: Sequence[Sample], found: Sequence[Detections]) -> dict[int, NDArray[np.float64]]:
    """For each class that has an object to find: precision by IoU (0.5 to 0.95) and recall (0 to 1)."""
    truth: dict[int, list[CocoRecord]] = defaultdict(list)
    hopeful: dict[int, CocoRecord] = {}  # by position among all the boxes found
    start = 0
    for picture, (sample, said) in enumerate(zip(samples, found, strict=True)):
        for box, label, ignored in zip(sample.boxes.tolist(), sample.classes.tolist(), sample.ignored, strict=True):
            truth[label].append(_record(picture, box, ignored))
        # Any box that touches a crowd may lie inside it, however small its IoU.
        near = overlaps(said.xyxy, sample.boxes) > np.where(sample.ignored, 0, _NEARLY_MATCHING)
        for index in np.flatnonzero((near & (said.classes[:, None] == sample.classes)).any(axis=1)).tolist():
            hopeful[start + index] = _record(picture, said.xyxy[index].tolist())
        start += len(said)
    scores, classes = np.concatenate([said.scores for said in found]), np.concatenate([said.classes for said in found])
    ranking = np.argsort(-scores, kind="stable")
    classes = classes[ranking]
    return {
        label: _precision(objects, _ranked(ranking[classes == label], hopeful, _record(len(samples), [0, 0, 1, 1])))
        for label, objects in sorted(truth.items())
        if not all(record["iscrowd"] for record in objects)
    }


def _record(picture: int, box: list[float], ignored: bool = False) -> CocoRecord:
    x, y, width, height = box[0], box[1], box[2] - box[0], box[3] - box[1]
    place = {"image_id": picture, "bbox": [x, y, width, height], "area": width * height}
    return place | {"category_id": 0, "iscrowd": int(ignored)}


def _ranked(ranking: NDArray[np.intp], hopeful: dict[int, CocoRecord], stray: CocoRecord) -> list[CocoRecord]:
    """One class's boxes, scored by rank so that ties keep their order. Strays after the last hope change nothing."""
    records: list[CocoRecord] = []
    for rank, position in enumerate(ranking.tolist(), 1):
        if position in hopeful:
            records += [stray | {"id": rank - 1, "score": 1 - rank}] * (rank - 1 - len(records))
            records.append(hopeful[position] | {"id": rank, "score": -rank})
    return records


def _precision(objects: list[CocoRecord], said: list[CocoRecord]) -> NDArray[np.float64]:
    objects = [record | {"id": number} for number, record in enumerate(objects, 1)]
    pictures = [{"id": picture} for picture in {record["image_id"] for record in objects + said}]
    both = (COCO({"images": pictures, "categories": [{"id": 0}], "annotations": each}) for each in (objects, said))
    judge = COCOeval_faster(*both, iouType="bbox", print_function=lambda *_: None)
    judge.params.maxDets, judge.params.areaRng = [len(said) + 1], [[0, 1e10]]
    judge.evaluate()
    judge.accumulate()
    return np.maximum(judge.eval["precision"][:, :, 0, 0, 0], 0)
