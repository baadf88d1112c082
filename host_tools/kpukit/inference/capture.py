"""From any picture to a model's input, by one rule for training, scoring, prediction and the simulated camera.

A picture is letterboxed into the 320x240 camera frame. The card then says what the board does with that frame.
Sizes are (width, height), and boxes are rows of x1, y1, x2, y2.
"""

import numpy as np

from kpukit.core.card import Card
from kpukit.core.geometry import Picture, Xyxy, map_boxes
from kpukit.inference import pixels


def capture(frame: Picture, card: Card) -> Picture:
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


def boxes_to_input(boxes: Xyxy, card: Card) -> Xyxy:
    """From the camera's pixels to the model's."""
    return map_boxes(boxes, card.crop, (0, 0, *card.input_size))


def boxes_from_input(boxes: Xyxy, card: Card) -> Xyxy:
    """From the model's pixels to the camera's, not cut off."""
    return map_boxes(boxes, (0, 0, *card.input_size), card.crop)
