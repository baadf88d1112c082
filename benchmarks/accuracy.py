"""Trains a model on each public data set with the default settings, and scores its kmodel on the test split.

    python benchmarks/accuracy.py ../shared/datasets OUT [ROW ...]

Prints the table of docs/training.md. Runs that OUT already holds are not trained again.
"""

import argparse
import json
import shutil
import time
from pathlib import Path

import numpy as np

import kpukit
from kpukit.cli.output import ConsoleReporter
from kpukit.kmodel.estimate import estimate

# Each row's data, and the splits that it is scored on.
ROWS = {
    "chess": ("chess", "val,test"),
    "roadsign": ("roadsign", "test"),
    "raccoon": ("raccoon", "test"),
    "bccd": ("bccd", "test"),
    "gtsrb": ("gtsrb.zip", "test"),
    "gtsrb-30": ("gtsrb.zip", "test"),
}


def few_of_each(data: Path, folder: Path, count: int) -> Path:
    """A seeded random choice of each class's training pictures."""
    dataset, rng = kpukit.load_dataset(data), np.random.default_rng(0)
    for index, label in enumerate(dataset.labels):
        paths = [sample.path for sample in dataset.splits["train"] if sample.label == index]
        (folder / label).mkdir(parents=True, exist_ok=True)
        for choice in rng.permutation(len(paths))[:count]:
            shutil.copyfile(paths[choice], folder / label / paths[choice].name)
    return folder


def measure(name: str, datasets: Path, out: Path) -> list[str]:
    data, split = datasets / ROWS[name][0], ROWS[name][1]
    source = few_of_each(data, out / f"{name}-data", 30) if name.endswith("-30") else data
    began = time.monotonic()
    trained = kpukit.train(source, out / name, overwrite=True, reporter=ConsoleReporter())
    minutes = (time.monotonic() - began) / 60
    scores = kpukit.evaluate(trained.model, data, split, conditions=True)
    lost = max(trained.float_scores[figure] - value for figure, value in trained.scores.headline.items())
    return [
        name,
        " / ".join(f"{value:.3f}" for value in scores.headline.values()),
        ", ".join(f"{next(iter(figures.values())):.3f}" for figures in scores.conditions.values()),
        f"{lost:.3f}",
        f"{len(trained.model.file.data) / 1000:.0f}",
        f"{estimate(trained.model.kmodel).total_ms:.1f}",
        f"{minutes:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    arguments = parser.parse_args()
    table = [["data", "mAP50 / mAP50-95, or accuracy", "blur, noise, dim", "lost to 8 bits", "KB", "KPU ms", "minutes"]]
    table.append(["---"] * len(table[0]))
    for name in arguments.rows:
        record = arguments.out / f"{name}.json"
        if not record.exists():
            record.write_text(json.dumps(measure(name, arguments.datasets, arguments.out)))
        table.append(json.loads(record.read_text()))
    for row in table:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
