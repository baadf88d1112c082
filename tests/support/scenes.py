"""Small data sets that can be learnt in seconds, whose classes differ only by direction or only by colour."""

import cv2
import numpy as np

from kpukit.media.pictures import write_picture

LABELS = ("green", "left", "red", "right")
_ARROW = np.array([(1, 0), (0, -1), (0, -0.3), (-1, -0.3), (-1, 0.3), (0, 0.3), (0, 1)])


def backdrop(rng, size):
    return cv2.resize(rng.integers(20, 110, (4, 5, 3), np.uint8), size, interpolation=cv2.INTER_CUBIC)


def paint(picture, label, centre, radius):
    if label in ("left", "right"):
        corners = _ARROW * radius * (1 if label == "right" else -1, 1) + centre
        cv2.fillPoly(picture, [corners.round().astype(np.int32)], (235, 235, 235))
    elif label != "nothing":
        cv2.circle(
            picture, tuple(map(int, centre)), int(radius), (220, 30, 30) if label == "red" else (30, 220, 30), -1
        )


def detection_set(root, count=60, labels=LABELS, seed=0):
    """YOLO data with no splits: two objects in each 160x120 picture, and every tenth picture empty."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        picture, rows = backdrop(rng, (160, 120)), ""
        for side in (40, 120) if number % 10 else ():
            index, radius = rng.integers(len(labels)), rng.integers(14, 24)
            x, y = side + rng.integers(-14, 14), rng.integers(26, 94)
            paint(picture, labels[index], (x, y), radius)
            rows += f"{index} {x / 160} {y / 120} {radius / 80} {radius / 60}\n"
        path = root / f"{rng.bytes(4).hex()}x.png"
        write_picture(path, picture)
        path.with_suffix(".txt").write_text(rows)
    (root / "classes.txt").write_text("\n".join(labels))
    return root


def class_folders(root, counts, size=(32, 32), seed=0):
    rng = np.random.default_rng(seed)
    for label, count in counts.items():
        for _ in range(count):
            picture = backdrop(rng, size)
            paint(picture, label, np.multiply(size, rng.uniform(0.42, 0.58, 2)), size[1] * rng.uniform(0.25, 0.38))
            write_picture(root / label / f"{rng.bytes(4).hex()}x.png", picture)
    return root
