"""Short films, in which a textured square crosses a still scene."""

import cv2
import numpy as np

from support.datasets import pattern

SIZE = (160, 120)
SIDE = 32


def square_at(number):
    """The box of the square in a frame. It goes to and fro, and slowly down."""
    x, y = 4 + abs(4 * number % 232 - 116), 8 + number // 2 % 70
    return x, y, x + SIDE, y + SIDE


def frame(number, seed=0):
    picture = np.array(pattern(seed, SIZE)) // 3
    x1, y1, x2, y2 = square_at(number)
    picture[y1:y2, x1:x2] = np.array(pattern(seed + 1, (SIDE, SIDE))) // 2 + 127
    return picture


def film(path, numbers=range(40), seed=0, fps=5):
    path.parent.mkdir(parents=True, exist_ok=True)
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), fps, SIZE)
    for number in numbers:
        video.write(frame(number, seed)[..., ::-1])
    video.release()
    return path
