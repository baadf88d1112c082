"""Scores a run's float network with and without its look-alike filter, and prints the table of docs/dev/recipe.md.

    python benchmarks/lookalikes.py RUN [RUN ...] --photos FOLDER

Each run's data needs a test split. FOLDER holds photographs that show none of its classes. Both networks get the
threshold that the run chose.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tables import print_table

import kpukit
from kpukit.core.geometry import FRAME_SIZE, Picture
from kpukit.core.progress import SILENT
from kpukit.evaluation.scoring import score_model
from kpukit.media.camera import read_frame
from kpukit.media.folders import pictures_under
from kpukit.training.export import FloatModel
from kpukit.training.run import Run

COLUMNS = ["data", "filter", "mAP50 / mAP50-95", "recall", "false alarms"]


def figures(model: FloatModel, test: Sequence[kpukit.Sample], frames: Sequence[Picture], threshold: float) -> list[str]:
    """The scores on the test pictures, and the share of the frames that get a box."""
    scores = score_model(model, test, threshold, SILENT)
    answers = [model.predict_frame(frame, threshold, size=FRAME_SIZE) for frame in frames]
    alarms = np.mean([isinstance(answer, kpukit.Detections) and len(answer) > 0 for answer in answers])
    headline = " / ".join(f"{score:.3f}" for score in scores.headline.values())
    return [headline, f"{scores.overall.recall:.2f}", f"{alarms:.1%}"]


def rows(folders: Sequence[Path], frames: Sequence[Picture]) -> Iterator[list[str]]:
    """Two rows for each run: with its filter, and with the filter's last layer at zero."""
    for folder in folders:
        run = Run.open(folder)
        model = FloatModel(run)
        test = kpukit.load_dataset(run.data).splits["test"]
        threshold = kpukit.load(folder).card.threshold
        yield [folder.name, "with", *figures(model, test, frames, threshold)]
        correction = model.network.get_layer(run.plan.filter_layers[-1].name).kernel
        correction.assign(np.zeros(correction.shape))
        yield [folder.name, "without", *figures(model, test, frames, threshold)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--photos", type=Path, required=True)
    arguments = parser.parse_args()
    frames = [read_frame(path) for path in pictures_under(arguments.photos)]
    print_table(COLUMNS, rows(arguments.runs, frames))


if __name__ == "__main__":
    main()
