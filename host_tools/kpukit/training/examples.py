"""Pictures at the network's working size, decoded once and kept in memory."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import FRAME_SIZE
from kpukit.core.parallel import on_all_cores
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Sample
from kpukit.inference.capture import capture
from kpukit.media.camera import to_frame
from kpukit.media.pictures import read_picture
from kpukit.training.plan import Plan

RAW_BYTES = 1 << 30  # past this, pictures are kept as JPEG: a tenth of the memory, for a millisecond at each use


class Example(NamedTuple):
    """A picture with its boxes as x1, y1, x2, y2. A classifier's has one class and no box."""

    picture: NDArray[np.uint8]
    boxes: NDArray[np.float32]
    classes: NDArray[np.int64]
    ignored: NDArray[np.bool_]
    generated: bool = False  # a negative example, which is sure to show no object

    @property
    def size(self) -> NDArray[np.int64]:
        return np.array(self.picture.shape[1::-1])

    def flipped(self, axis: int) -> "Example":
        """Mirrored left to right (axis 0) or top to bottom (axis 1)."""
        boxes = self.boxes.copy()
        boxes[:, [axis, axis + 2]] = self.size[axis] - boxes[:, [axis + 2, axis]]
        return self._replace(picture=np.asarray(cv2.flip(self.picture, 1 - axis)), boxes=boxes)

    def transposed(self) -> "Example":
        return self._replace(picture=np.asarray(cv2.transpose(self.picture)), boxes=self.boxes[:, [1, 0, 3, 2]])


class Examples:
    def __init__(self, samples: Sequence[Sample], plan: Plan, reporter: Reporter) -> None:
        self._plan = plan
        self._packed = len(samples) * 3 * plan.working_size[0] * plan.working_size[1] > RAW_BYTES
        self._items: list[Example] = []
        with reporter.task("Reading pictures", len(samples)) as done:
            for example in on_all_cores(self._read, samples):
                self._items.append(example)
                done(len(self._items))
        self.classes = [example.classes for example in self._items]
        self.boxes = [example.boxes for example in self._items]

    def __getitem__(self, index: int) -> Example:
        example = self._items[index]
        if self._packed:
            return example._replace(picture=np.asarray(cv2.imdecode(example.picture, cv2.IMREAD_COLOR)))
        return example

    def _read(self, sample: Sample) -> Example:
        picture = read_picture(sample.path, FRAME_SIZE)
        if sample.label is None:  # no letterbox bars: augmentation places the picture itself
            scale = sample.camera_scale * self._plan.working_size[0] / self._plan.card.crop[2]
            size = np.maximum(np.multiply(sample.size, scale).round().astype(int), 1)
            boxes = (sample.boxes * np.tile(size / sample.size, 2)).astype(np.float32)
            method = cv2.INTER_AREA if size[0] < picture.shape[1] else cv2.INTER_LINEAR
            picture = np.asarray(cv2.resize(picture, size, interpolation=method))
            example = Example(picture, boxes, sample.classes, sample.ignored)
        else:
            picture = working_picture(to_frame(picture), self._plan)
            example = Example(picture, sample.boxes, np.array([sample.label]), sample.ignored)
        if self._packed:
            return example._replace(picture=cv2.imencode(".jpg", picture, (cv2.IMWRITE_JPEG_QUALITY, 93))[1])
        return example


def working_picture(frame: NDArray[np.uint8], plan: Plan) -> NDArray[np.uint8]:
    """What the trainable layers see of a camera frame on the board."""
    taken = capture(frame, plan.card).transpose(1, 2, 0)
    return np.asarray(cv2.resize(taken, plan.working_size, interpolation=cv2.INTER_AREA))
