"""Pictures at the network's working size, decoded once and kept in memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Picture, Xyxy
from kpukit.core.parallel import on_all_cores
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Sample
from kpukit.inference.capture import capture
from kpukit.media.camera import to_frame
from kpukit.training.plan import Plan

RAW_BYTES = 1 << 30  # past this, pictures are kept as JPEG: a tenth of the memory, for a millisecond at each use
NO_CLASS = -1  # of a box that is taught as an object, but not as any one class
_JPEG_QUALITY = 93


class Example(NamedTuple):
    """A picture as the network takes it, with its labels. A classifier's has one class and no box."""

    picture: Picture
    xyxy: Xyxy
    classes: NDArray[np.int64]
    ignored: NDArray[np.bool_]
    generated: bool = False  # a negative example, which is sure to show no object

    @property
    def size(self) -> NDArray[np.int64]:
        """The picture's width and height."""
        height, width = self.picture.shape[:2]
        return np.array([width, height])

    def mirrored(self) -> Self:
        """With left and right exchanged."""
        xyxy = self.xyxy.copy()
        xyxy[:, [0, 2]] = self.size[0] - xyxy[:, [2, 0]]
        return self._replace(picture=np.asarray(cv2.flip(self.picture, 1)), xyxy=xyxy)

    def upside_down(self) -> Self:
        """With top and bottom exchanged."""
        xyxy = self.xyxy.copy()
        xyxy[:, [1, 3]] = self.size[1] - xyxy[:, [3, 1]]
        return self._replace(picture=np.asarray(cv2.flip(self.picture, 0)), xyxy=xyxy)

    def transposed(self) -> Self:
        """With x and y exchanged, so that it lies on its side."""
        yxyx = self.xyxy[:, [1, 0, 3, 2]]
        return self._replace(picture=np.asarray(cv2.transpose(self.picture)), xyxy=yxyx)


class Examples:
    """The training pictures. Indexing gives an `Example`.

    Attributes:
        xyxy: The boxes of each picture, to be had without decoding it.
        classes: Their classes.
    """

    def __init__(self, samples: Sequence[Sample], plan: Plan, reporter: Reporter) -> None:
        self._plan = plan
        picture_bytes = 3 * math.prod(plan.working_size)
        self._compressed = len(samples) * picture_bytes > RAW_BYTES
        self._items: list[Example] = []
        with reporter.task("Loading the training pictures", len(samples)) as advance:
            for example in on_all_cores(self._read, samples):
                self._items.append(example)
                advance(len(self._items))
        self.xyxy = [example.xyxy for example in self._items]
        self.classes = [example.classes for example in self._items]

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Example:
        example = self._items[index]
        if not self._compressed:
            return example
        picture = cv2.imdecode(example.picture, cv2.IMREAD_COLOR)
        return example._replace(picture=np.asarray(picture))

    def _read(self, sample: Sample) -> Example:
        picture = sample.read()
        if sample.label is None:
            example = self._at_working_scale(picture, sample)
        else:
            picture = working_picture(to_frame(picture), self._plan)
            example = Example(picture, sample.boxes, sample.shown, sample.ignored)
        if not self._compressed:
            return example
        _, jpeg = cv2.imencode(".jpg", example.picture, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))
        return example._replace(picture=jpeg)

    def _at_working_scale(self, picture: Picture, sample: Sample) -> Example:
        """A detector's picture gets no letterbox bars, since augmentation places it."""
        scale = sample.camera_scale * self._plan.scale
        size = np.multiply(sample.size, scale).round().astype(int)
        size = np.maximum(size, 1)
        xyxy = sample.boxes * np.tile(size / sample.size, 2)
        shrinking = size[0] < picture.shape[1]
        resized = cv2.resize(picture, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)
        return Example(np.asarray(resized), xyxy.astype(np.float32), sample.classes, sample.ignored)


def working_picture(frame: Picture, plan: Plan) -> Picture:
    """What the trainable layers see of a camera frame on the board."""
    captured = capture(frame, plan.card).transpose(1, 2, 0)
    return np.asarray(cv2.resize(captured, plan.working_size, interpolation=cv2.INTER_AREA))
