"""Small data sets that can be learnt in seconds, whose classes differ only by direction or only by colour."""

import cv2
import numpy as np

from kpukit.media.pictures import write_picture

LABELS = ("green", "left", "red", "right")
_ARROW = np.array([(1, 0), (0, -1), (0, -0.3), (-1, -0.3), (-1, 0.3), (0, 0.3), (0, 1)])


def backdrop(rng, size):
    """A dim, smooth picture of `size`."""
    return cv2.resize(rng.integers(20, 110, (4, 5, 3), np.uint8), size, interpolation=cv2.INTER_CUBIC)


def paint(picture, label, centre, radius):
    """Draw a white arrow or a coloured disc on the picture. The label "nothing" draws nothing."""
    if label in ("left", "right"):
        direction = 1 if label == "right" else -1
        corners = _ARROW * radius * (direction, 1) + centre
        cv2.fillPoly(picture, [corners.round().astype(np.int32)], (235, 235, 235))
    elif label != "nothing":
        colour = (220, 30, 30) if label == "red" else (30, 220, 30)
        x, y = centre
        cv2.circle(picture, (int(x), int(y)), int(radius), colour, cv2.FILLED)


def detection_set(root, count=60, labels=LABELS, seed=0):
    """YOLO data with no splits: two objects in each 160x120 picture, and every tenth picture empty."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        picture = backdrop(rng, (160, 120))
        columns = (40, 120) if number % 10 else ()
        rows = ""
        for column in columns:
            index = rng.integers(len(labels))
            radius = rng.integers(14, 24)
            x = column + rng.integers(-14, 14)
            y = rng.integers(26, 94)
            paint(picture, labels[index], (x, y), radius)
            rows += f"{index} {x / 160} {y / 120} {radius / 80} {radius / 60}\n"
        path = root / f"{rng.bytes(4).hex()}x.png"
        write_picture(path, picture)
        path.with_suffix(".txt").write_text(rows)
    (root / "classes.txt").write_text("\n".join(labels))
    return root


def class_folders(root, counts, size=(32, 32), seed=0):
    """A classifier's data: a folder for each label in `counts`, with that many pictures."""
    rng = np.random.default_rng(seed)
    for label, count in counts.items():
        for _ in range(count):
            picture = backdrop(rng, size)
            centre = np.multiply(size, rng.uniform(0.42, 0.58, 2))
            radius = size[1] * rng.uniform(0.25, 0.38)
            paint(picture, label, centre, radius)
            write_picture(root / label / f"{rng.bytes(4).hex()}x.png", picture)
    return root
