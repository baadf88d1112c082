"""The clips that tracking.py scores: made ones, seen by the `demo` model, and real ones in MOTChallenge's format."""

import configparser
import pickle
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

import kpukit
from kpukit.core.files import cache_dir, write_atomically
from kpukit.core.geometry import FRAME_SIZE, Floats, boxes_to_frame, clip_boxes
from kpukit.data.synth.backdrop import backdrop
from kpukit.data.synth.signs import draw_signs
from kpukit.inference.tracking import board_boxes

WIDTH, HEIGHT = FRAME_SIZE
FRAMES = 150
LOWEST_SCORE = 0.1  # ByteTrack also uses the boxes between this and the model's threshold
POST = (140, 0, 196, HEIGHT)


@dataclass(frozen=True)
class Clip:
    """Detections and the truth, in camera pixels.

    Attributes:
        name: For the table.
        rate: Frames a second.
        threshold: The percent that a box needs to be reported.
        boxes: For each frame, (class, percent, x, y, w, h) as the board's decoder gives them, faint ones too.
        truth: For each frame, the class and the xyxy of each object, by its number.
    """

    name: str
    rate: float
    threshold: int
    boxes: list[list[tuple[int, ...]]]
    truth: list[dict[int, tuple[int, Floats]]]


@dataclass(frozen=True)
class Kind:
    """What happens in a made clip. `speeds` are the least and the most pixels a frame."""

    signs: int
    speeds: tuple[float, float]
    rate: float = 30
    one_class: bool = False
    lingers: bool = False  # each stops near the middle, and half of them then go back
    post: bool = False  # which hides them in the middle


KINDS = {
    "steady": Kind(6, (3, 7)),
    "crowd": Kind(16, (3, 8)),
    "one class": Kind(10, (3, 8), one_class=True),
    "lingering": Kind(5, (5, 9), lingers=True),
    "behind a post": Kind(8, (4, 9), post=True),
    "fast": Kind(30, (20, 55), rate=5),
}


def made_clip(kind: str, seed: int) -> Clip:
    """Draw a clip of moving signs and detect them. The result is kept in kpukit's cache."""
    path = cache_dir() / "tracking-clips" / f"{kind}-{seed}.pickle"
    if not path.exists():
        rng = np.random.default_rng([seed, list(KINDS).index(kind)])
        write_atomically(path, pickle.dumps(_filmed(KINDS[kind], rng)))
    return Clip(f"{kind} {seed}", KINDS[kind].rate, *pickle.loads(path.read_bytes()))


def mot_clip(folder: Path) -> Clip:
    """Read a sequence's seqinfo.ini, det/det.txt and gt/gt.txt, and scale it to the camera's frame."""
    info = configparser.ConfigParser()
    info.read(folder / "seqinfo.ini")
    sequence = info["Sequence"]
    size = int(sequence["imWidth"]), int(sequence["imHeight"])
    found, true = (np.loadtxt(folder / part / f"{part}.txt", delimiter=",") for part in ("det", "gt"))
    true = true[true[:, 6] > 0]  # the others are to be ignored

    def in_frame(rows: Floats) -> Floats:
        return clip_boxes(boxes_to_frame(kpukit.convert_boxes(rows[:, 2:6], "coco", "voc"), size), FRAME_SIZE)

    boxes, truth = [], []
    for number in range(1, int(true[:, 0].max()) + 1):
        rows = found[found[:, 0] == number]
        rows = rows[np.argsort(-rows[:, 6])]
        boxes.append(board_boxes(kpukit.Detections(in_frame(rows), rows[:, 6], np.zeros(len(rows), int), ("person",))))
        rows = true[true[:, 0] == number]
        truth.append({int(row[1]): (0, xyxy) for row, xyxy in zip(rows, in_frame(rows), strict=True)})
    return Clip(folder.name, float(sequence["frameRate"]), 50, boxes, truth)


def thinned(clip: Clip, step: int) -> Clip:
    """The clip as a camera that is `step` times slower would see it."""
    name = f"{clip.name}, 1 frame in {step}"
    return replace(clip, name=name, rate=clip.rate / step, boxes=clip.boxes[::step], truth=clip.truth[::step])


@cache
def _signs() -> dict[str, Image.Image]:
    with tempfile.TemporaryDirectory() as scratch:
        return {path.stem: Image.open(path).copy() for path in draw_signs(Path(scratch) / "signs").glob("*.png")}


def _path(kind: Kind, rng: Generator) -> Floats:
    """A sign's centre in each frame. It comes in at one side, and swerves as it goes."""
    speed = rng.uniform(*kind.speeds)
    frames = np.arange(FRAMES)
    steps = speed * (1 + 0.3 * np.sin(frames / kind.rate * rng.uniform(1, 4) + rng.uniform(0, 7)))
    start = rng.integers(FRAMES - (100 if kind.lingers else int(280 / speed)))
    steps[:start] = 0
    if kind.lingers:
        stop = np.searchsorted(steps.cumsum(), 40 + WIDTH / 2 + rng.uniform(-6, 6))
        steps[stop : stop + 30] = 0
        steps[stop + 30 :] *= rng.choice([-1, 1])
    along = steps.cumsum() - 40
    x = along if rng.random() < 0.5 else WIDTH - along
    swerve = rng.uniform(0, 15) * np.sin(along / rng.uniform(30, 80))
    y = np.interp(along, (0, WIDTH), rng.uniform(45, HEIGHT - 45, 2)) + swerve
    return np.column_stack([x, y])


def _filmed(kind: Kind, rng: Generator) -> tuple[int, list[list[tuple[int, ...]]], list[dict[int, tuple[int, Floats]]]]:
    model = kpukit.load("demo")
    labels = model.card.labels
    room = Image.fromarray(backdrop(rng, ()))
    classes = rng.integers(len(labels), size=1 if kind.one_class else kind.signs)
    signs = []
    for class_id in np.resize(classes, kind.signs).tolist():
        side = int(rng.integers(30, 66))
        art = _signs()[labels[class_id]].resize((side, side))
        art = art.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR, expand=True)
        signs.append((class_id, art.crop(art.getbbox()), _path(kind, rng)))

    boxes, truth = [], []
    for number in range(FRAMES):
        image = room.copy()
        present = {}
        for index, (class_id, art, path) in enumerate(signs):
            corner = path[number] - np.divide(art.size, 2)
            left, top = np.rint(corner + rng.normal(0, 1, 2)).astype(int).tolist()  # a hand shakes
            image.paste(art, (left, top), art)
            if 0 <= path[number, 0] < WIDTH:
                present[index] = class_id, clip_boxes(np.concatenate([corner, corner + art.size]), FRAME_SIZE)
        if kind.post:
            image.paste((90, 80, 70), POST)
        blurred = cv2.blur(np.array(image), (7 if kind.rate < 10 else 3, 2))
        noise = rng.integers(0, 24, blurred.shape, np.uint8)
        frame = np.asarray(cv2.addWeighted(blurred, 0.8, noise, 1, 0), np.uint8)
        found = model.predict_frame(frame, LOWEST_SCORE, size=FRAME_SIZE)
        assert isinstance(found, kpukit.Detections)
        boxes.append(board_boxes(found))
        truth.append(present)
    return round(100 * model.card.threshold), boxes, truth
