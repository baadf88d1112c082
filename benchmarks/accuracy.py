"""Trains a model on each public data set with the default settings, and scores its kmodel on the test split.

    python benchmarks/accuracy.py ../shared/datasets OUT [ROW ...] [--photos FOLDER]

Prints the table of docs/training.md. Runs that OUT already holds are not trained again. Each model is also shown
blank frames, the test pictures of the other data sets, and any FOLDER of photographs that show none of its classes.
"""

import argparse
import json
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tables import print_table

import kpukit
from kpukit.core.geometry import Picture
from kpukit.core.predictions import Classification
from kpukit.core.progress import ConsoleReporter
from kpukit.device.settings import NOTHING
from kpukit.inference.model import Model
from kpukit.kmodel.estimate import estimate
from kpukit.media.camera import noisy
from kpukit.media.folders import pictures_under
from kpukit.onboard import actions

# Each row's data, and the splits that it is scored on.
ROWS = {
    "chess": ("chess", "val,test"),
    "roadsign": ("roadsign", "test"),
    "raccoon": ("raccoon", "test"),
    "bccd": ("bccd", "test"),
    "gtsrb": ("gtsrb.zip", "test"),
    "gtsrb-30": ("gtsrb.zip", "test"),
}
PHOTO_SETS = ("chess", "roadsign", "raccoon", "bccd")
PHOTOS_A_SET = 60
COLUMNS = [
    "data",
    "mAP50 / mAP50-95, or accuracy",
    "blur, noise, dim",
    "false alarms: blank, other sets, photos",
    "lost to 8 bits",
    "KB",
    "KPU ms",
    "minutes",
]


def few_of_each(data: Path, folder: Path, count: int) -> Path:
    """A seeded random choice of each class's training pictures."""
    dataset, rng = kpukit.load_dataset(data), np.random.default_rng(0)
    for index, label in enumerate(dataset.labels):
        paths = [sample.path for sample in dataset.splits["train"] if sample.label == index]
        (folder / label).mkdir(parents=True, exist_ok=True)
        for choice in rng.permutation(len(paths))[:count]:
            shutil.copyfile(paths[choice], folder / label / paths[choice].name)
    return folder


def blank_frames() -> list[Picture]:
    """Grey, warm and cold walls from black to white, each clean and with a cheap camera's noise."""
    rng = np.random.default_rng(0)
    tints = ((1, 1, 1), (1, 0.9, 0.75), (0.8, 0.9, 1))
    colours = [np.multiply(tint, level) for tint in tints for level in np.linspace(0, 255, 10)]
    walls = [np.full((240, 320, 3), colour.astype(np.uint8)) for colour in colours]
    return walls + [noisy(wall, 8, rng) for wall in walls]


def unrelated_pictures(name: str, datasets: Path) -> list[Path]:
    """Held-out pictures of the other data sets. Road signs are not unrelated to GTSRB."""
    related = "roadsign" if name.startswith("gtsrb") else name
    pictures = []
    for other in PHOTO_SETS:
        if other != related:
            splits = kpukit.load_dataset(datasets / other).splits
            held_out = [sample.path for split in ROWS[other][1].split(",") for sample in splits[split]]
            pictures += held_out[:PHOTOS_A_SET]
    return pictures


def false_alarms(model: Model, pictures: Sequence[Path | Picture]) -> str:
    """How many get a box at the card's threshold, or a class that is sure enough for a command."""
    count = 0
    for picture in pictures:
        prediction = model.predict(picture)
        if isinstance(prediction, Classification):
            count += prediction.label != NOTHING and prediction.score >= actions.SURE["classifier"]
        else:
            count += len(prediction) > 0
    return f"{count / len(pictures):.1%}"


def train_row(name: str, datasets: Path, out: Path) -> dict[str, float]:
    """Train a row, and give what only the training can tell: its time, and what quantising cost."""
    data = datasets / ROWS[name][0]
    source = few_of_each(data, out / f"{name}-data", 30) if name.endswith("-30") else data
    began = time.monotonic()
    trained = kpukit.train(source, out / name, overwrite=True, reporter=ConsoleReporter())
    minutes = (time.monotonic() - began) / 60
    lost = max(trained.float_scores[figure] - value for figure, value in trained.scores.headline.items())
    return {"minutes": minutes, "lost": lost}


def measure(name: str, datasets: Path, out: Path, photos: Path | None) -> list[str]:
    """One row of the table."""
    record = out / f"{name}.json"
    if not record.exists():
        record.write_text(json.dumps(train_row(name, datasets, out)))
    training = json.loads(record.read_text())
    data, split = ROWS[name]
    model = kpukit.load(out / name)
    scores = kpukit.evaluate(model, datasets / data, split, conditions=True)
    empty: list[Sequence[Path | Picture]] = [blank_frames(), unrelated_pictures(name, datasets)]
    if photos:
        empty.append(pictures_under(photos))
    return [
        name,
        " / ".join(f"{value:.3f}" for value in scores.headline.values()),
        ", ".join(f"{next(iter(figures.values())):.3f}" for figures in scores.conditions.values()),
        ", ".join(false_alarms(model, pictures) for pictures in empty),
        f"{training['lost']:.3f}",
        f"{len(model.file.board_data) / 1000:.0f}",
        f"{estimate(model.kmodel).total_ms:.1f}",
        f"{training['minutes']:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--photos", type=Path)
    arguments = parser.parse_args()
    rows = [measure(name, arguments.datasets, arguments.out, arguments.photos) for name in arguments.rows]
    print_table(COLUMNS, rows)


if __name__ == "__main__":
    main()
