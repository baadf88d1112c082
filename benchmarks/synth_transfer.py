"""How well a detector that has seen only drawn scenes finds signs in real photographs.

    python benchmarks/synth_transfer.py ../shared/datasets/roadsign OUT

A few boxes of each class are cut from the training split to serve as cards. The test split only gives the score.
"""

import argparse
from pathlib import Path

import numpy as np

import kpukit
from kpukit.api.synth import synth
from kpukit.data.check import camera_sizes
from kpukit.data.dataset import Dataset
from kpukit.data.load import load_dataset
from kpukit.media.pictures import read_picture, write_picture

CARDS_PER_CLASS = 5
EPOCHS = 15
SHARP_ENOUGH = 48  # pixels along a box's longer side


def cut_cards(training: Dataset, folder: Path) -> None:
    """Crop a seeded random choice of each class's larger boxes."""
    rng = np.random.default_rng(0)
    for index, label in enumerate(training.labels):
        boxes = [
            (sample.path, box.round().astype(int))
            for sample in training.splits["train"]
            for box in sample.boxes[sample.classes == index]
            if (box[2:] - box[:2]).max() >= SHARP_ENOUGH
        ]
        for choice in rng.permutation(len(boxes))[:CARDS_PER_CLASS]:
            path, (x1, y1, x2, y2) = boxes[choice]
            write_picture(folder / label / f"{choice}.png", read_picture(path)[y1:y2, x1:x2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a detection set with train and test splits")
    parser.add_argument("out", type=Path, help="a new folder for the cards, scenes and run")
    arguments = parser.parse_args()
    data, out = arguments.data, arguments.out

    real = load_dataset(data)
    training = Dataset(real.task, real.format, real.root, real.labels, {"train": real.splits["train"]})
    cut_cards(training, out / "cards")
    smallest = round(np.percentile(np.concatenate(camera_sizes(training)).max(axis=1), 10))
    scenes = synth(out / "cards", out / "scenes", smallest=smallest)
    print(f"{CARDS_PER_CLASS} cards a class, drawn down to {smallest} pixels: {scenes}", flush=True)

    kpukit.train(out / "scenes", out=out / "run", epochs=EPOCHS)
    for name, scored_on in (("drawn scenes", out / "scenes"), ("real photographs", data)):
        scores = kpukit.evaluate(out / "run" / "model.kmodel", scored_on, split="test")
        print(f"{name}: mAP50 {scores.map50:.3f}, mAP50-95 {scores.map50_95:.3f}")


if __name__ == "__main__":
    main()
