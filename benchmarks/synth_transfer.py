"""How well a detector that has seen only drawn scenes finds signs in real photographs.

    python benchmarks/synth_transfer.py ../shared/datasets/roadsign OUT

A few signs of each class are cut from the training split to serve as artwork. The test split only gives the score.
"""

import argparse
from pathlib import Path

import numpy as np

import kpukit
from kpukit.data.summary import camera_sizes
from kpukit.media.pictures import read_picture, write_picture

SIGNS_PER_CLASS = 5
EPOCHS = 15
SHARP_ENOUGH = 48  # pixels along a box's longer side


def cut_out_signs(training: kpukit.Dataset, folder: Path) -> None:
    """Crop a seeded random choice of each class's larger boxes."""
    rng = np.random.default_rng(0)
    for index, label in enumerate(training.labels):
        signs = []
        for sample in training.samples:
            for xyxy in sample.boxes[sample.classes == index]:
                longer_side = (xyxy[2:] - xyxy[:2]).max()
                if longer_side >= SHARP_ENOUGH:
                    signs.append((sample.path, xyxy.round().astype(int)))
        for choice in rng.permutation(len(signs))[:SIGNS_PER_CLASS]:
            path, (x1, y1, x2, y2) = signs[choice]
            write_picture(folder / label / f"{choice}.png", read_picture(path)[y1:y2, x1:x2])


def main() -> None:
    """Draw the scenes, train on them, and print the scores."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a detection set with train and test splits")
    parser.add_argument("out", type=Path, help="a new folder for the signs, scenes and run")
    arguments = parser.parse_args()
    data, out = arguments.data, arguments.out

    real = kpukit.load_dataset(data)
    training = real.subset(set(real.splits["train"]))
    cut_out_signs(training, out / "signs")
    longer_sides = np.concatenate(camera_sizes(training)).max(axis=1)
    smallest = round(np.percentile(longer_sides, 10))
    scenes = kpukit.synth(out / "signs", out / "scenes", smallest=smallest)
    print(f"{SIGNS_PER_CLASS} signs a class, drawn down to {smallest} pixels: {scenes}", flush=True)

    kpukit.train(out / "scenes", out=out / "run", epochs=EPOCHS)
    for name, scored_on in (("drawn scenes", out / "scenes"), ("real photographs", data)):
        scores = kpukit.evaluate(out / "run" / "model.kmodel", scored_on, split="test")
        print(f"{name}: mAP50 {scores.map50:.3f}, mAP50-95 {scores.map50_95:.3f}")


if __name__ == "__main__":
    main()
