"""Carrying boxes along a video, into the frames where the labelling model missed their objects or was unsure."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from kpukit.core.geometry import Floats, overlaps
from kpukit.core.parallel import on_all_cores
from kpukit.data.dataset import Sample
from kpukit.labelling.boxes import fractions
from kpukit.labelling.flow import Grey, follow
from kpukit.media.folders import natural_order

# As kpukit names a video's frames, as `collect` names its pictures, and as most other tools name frames.
_FRAME_NAME = re.compile(r"(.*_)[0-9]{7}ms|([0-9]{8}-[0-9]{6}_)[0-9]{4,}|(.*frame[_ -]?)[0-9]+", re.IGNORECASE)
_MOST_FRAMES = 10  # that a box is carried from where it was last seen
_SAME_OBJECT = 0.3  # the IoU over which a box that was found there is taken to be the carried one
_SAME_BOX = 0.5
_LONGEST_SIDE = 320  # of a frame, for the flow


class _Carried(NamedTuple):
    xyxy: Floats  # in fractions of the frame
    label: int
    by_person: bool
    age: int = 0


def carry_boxes(samples: Iterable[Sample]) -> dict[Sample, Sample]:
    """Add the boxes that neighbouring frames show to be missing.

    A carried box is sure if a person drew it, if it comes from both before and after, or if the model had a doubtful
    box there. Any other is doubtful, so that one false box does not become many.

    Args:
        samples: Pictures of any kind. Only a video's frames are used, and only those labelled from words are changed.

    Returns:
        The new sample for each that changed. Its own boxes come first, in the same order.
    """
    clips = defaultdict(list)
    for sample in samples:
        if match := _FRAME_NAME.fullmatch(sample.path.stem):
            clips[sample.path.parent, match[match.lastindex or 0], sample.size].append(sample)

    changed = {}
    for frames in clips.values():
        frames.sort(key=lambda frame: natural_order(frame.path.name))
        greys = list(on_all_cores(_grey, frames))
        forwards = _carried_along(frames, greys)
        backwards = _carried_along(frames[::-1], greys[::-1])[::-1]
        for frame, from_before, from_after in zip(frames, forwards, backwards, strict=True):
            if from_before or from_after:
                changed[frame] = _with_carried(frame, from_before, from_after)
    return changed


def _grey(frame: Sample) -> Grey:
    size = np.maximum(1, np.multiply(frame.size, _LONGEST_SIDE / max(frame.size))).round().astype(int)
    grey = cv2.cvtColor(frame.read(), cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(grey, size.tolist(), interpolation=cv2.INTER_AREA))


def _carried_along(frames: Sequence[Sample], greys: Sequence[Grey]) -> list[list[_Carried]]:
    """For each frame, the boxes that reach it from earlier ones and that it has no sure box for."""
    arrivals = []
    travelling: list[_Carried] = []
    for index, frame in enumerate(frames):
        sure_xyxy, sure_classes = fractions(frame)[~frame.ignored], frame.classes[~frame.ignored]
        missing = []
        for box in travelling if frame.from_words else ():
            moved = follow(greys[index - 1], greys[index], box.xyxy) if box.age < _MOST_FRAMES else None
            if moved is not None and not (overlaps(moved[None], sure_xyxy) > _SAME_OBJECT).any():
                missing.append(box._replace(xyxy=moved, age=box.age + 1))
        arrivals.append(missing)
        seen = zip(sure_xyxy, sure_classes.tolist(), strict=True)
        travelling = missing + [_Carried(xyxy, label, frame.reviewed) for xyxy, label in seen]
    return arrivals


def _with_carried(frame: Sample, from_before: list[_Carried], from_after: list[_Carried]) -> Sample:
    """A box that arrives first is added as doubtful, so the same box from the other side then makes it sure."""
    xyxy, classes, ignored = fractions(frame), frame.classes, frame.ignored.copy()
    for box in from_before + from_after:
        matches = np.where(classes == box.label, overlaps(box.xyxy[None], xyxy)[0], 0)
        if matches.max(initial=0) > _SAME_BOX:
            ignored[matches.argmax()] = False
        else:
            xyxy = np.vstack([xyxy, box.xyxy])
            classes = np.append(classes, box.label)
            ignored = np.append(ignored, not box.by_person)
    return replace(frame, boxes=(xyxy * np.tile(frame.size, 2)).astype(np.float32), classes=classes, ignored=ignored)
