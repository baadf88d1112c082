"""From any picture to a model's input, by one rule for training, scoring, prediction and the simulated camera.

A picture is letterboxed into the 320x240 camera frame. The card then says what the board does with that frame.
Sizes are (width, height), and boxes are rows of x1, y1, x2, y2.
"""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from kpukit.data.frame import FRAME_SIZE
from kpukit.data.pictures import Size, read_picture
from kpukit.detection import pixels
from kpukit.detection.pixels import Pixels
from kpukit.kmodel.card import Card

PADDING = 114

Rect = tuple[int, int, int, int]  # x, y, w, h
Boxes = NDArray[np.floating]


def placement(size: Size, frame: Size = FRAME_SIZE) -> Rect:
    """Where a picture of `size` lies in its letterbox."""
    scale = min(frame[0] / size[0], frame[1] / size[1])
    w, h = (max(1, round(side * scale)) for side in size)
    return (frame[0] - w) // 2, (frame[1] - h) // 2, w, h


def to_frame(picture: Pixels, frame: Size = FRAME_SIZE) -> Pixels:
    """An RGB picture as the camera would see it: as large as fits, centred on grey, never stretched."""
    height, width = picture.shape[:2]
    x, y, w, h = placement((width, height), frame)
    boxed = np.full((frame[1], frame[0], 3), PADDING, np.uint8)
    method = cv2.INTER_AREA if w < width else cv2.INTER_LINEAR
    boxed[y : y + h, x : x + w] = cv2.resize(picture, (w, h), interpolation=method)
    return boxed


def read_frame(path: str | Path) -> Pixels:
    """A picture file as the camera would see it."""
    return to_frame(read_picture(path, FRAME_SIZE))


def capture(frame: Pixels, card: Card) -> Pixels:
    """The KPU's input, CHW. The board's steps are `cut`, `to_grayscale`, `resize`, `invert` and `pix_to_ai`."""
    if not card.takes_frame:
        x, y, w, h = card.crop
        frame = frame[y : y + h, x : x + w]
        if card.grey:
            frame = pixels.resize(pixels.to_grey(frame), card.input_size)[..., None]
        else:
            frame = pixels.through_565(pixels.resize(frame, card.input_size))
        if card.invert:
            frame = ~frame
    return np.ascontiguousarray(frame.transpose(2, 0, 1))


def boxes_to_frame(boxes: Boxes, size: Size, frame: Size = FRAME_SIZE) -> Boxes:
    """From the pixels of a picture of `size` to the camera's."""
    return _moved(boxes, (0, 0, *size), placement(size, frame))


def boxes_from_frame(boxes: Boxes, size: Size, frame: Size = FRAME_SIZE) -> Boxes:
    """From the camera's pixels to those of a picture of `size`, cut off at its edges."""
    return _moved(boxes, placement(size, frame), (0, 0, *size)).clip(0, size * 2)


def boxes_to_input(boxes: Boxes, card: Card) -> Boxes:
    """From the camera's pixels to the model's."""
    return _moved(boxes, card.crop, (0, 0, *card.input_size))


def boxes_from_input(boxes: Boxes, card: Card) -> Boxes:
    """From the model's pixels to the camera's, not cut off."""
    return _moved(boxes, (0, 0, *card.input_size), card.crop)


def _moved(boxes: Boxes, source: Rect, target: Rect) -> Boxes:
    return (boxes - source[:2] * 2) * np.divide(target[2:] * 2, source[2:] * 2) + target[:2] * 2
