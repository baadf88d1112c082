"""Measures labelling from words on one data set that people have labelled, and prints the table of docs/find.md.

    python benchmarks/find.py DATA OUT --find WORDS [--examples 10] [--people RUN] [--label-only]

The training pictures are copied into OUT without their labels, and a kmodel is trained on them with `--find`. It is
scored on people's labels of the test split, beside a kmodel that was trained on people's labels of the same pictures.
With --examples, that many pictures keep their labels, and the other kmodel is trained on those alone.

Each call adds a row to OUT. Run it again to carry on after Ctrl-C, since finished steps are not repeated.
"""

import argparse
import json
import shutil
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from tables import print_table

import kpukit
from kpukit import Detections, Sample
from kpukit.core.files import whole_folder, write_text
from kpukit.data.classes import in_model_order
from kpukit.data.formats import labelme
from kpukit.data.formats.base import LabelledShape
from kpukit.evaluation.detector import score_detector
from kpukit.media.pictures import read_picture
from kpukit.training.run import RECORD, REPORT

PHONE_SIZE = (4032, 4032)  # that a photograph is enlarged to fit
COLUMNS = [
    "data",
    "pictures; labelled by people",
    "precision / recall of the model's boxes",
    "kmodel with --find",
    "kmodel on people's labels",
    "ratio of mAP50",
    "minutes",
]
REPORTER = kpukit.ConsoleReporter()


def chosen_examples(samples: Sequence[Sample], count: int) -> set[Sample]:
    """The first pictures, after making sure that two show each class."""
    chosen: list[Sample] = []
    for label in 2 * sorted({label for sample in samples for label in sample.classes.tolist()}):
        chosen += [sample for sample in samples if label in sample.classes and sample not in chosen][:1]
    return set(list(dict.fromkeys([*chosen, *samples]))[:count])


def copy_pictures(
    samples: Sequence[Sample], labelled: Collection[Sample], labels: Sequence[str], folder: Path, as_phone: bool
) -> None:
    """Make a folder of numbered pictures, of which only some have people's labels."""
    if folder.exists():
        return
    with whole_folder(folder) as scratch:
        for number, sample in enumerate(samples):
            path = scratch / f"{number}-photo{sample.path.suffix}"
            size = sample.size
            if as_phone:
                photo = ImageOps.contain(Image.fromarray(read_picture(sample.path)), PHONE_SIZE)
                photo.save(path, quality=90)
                size = photo.size
            else:
                shutil.copyfile(sample.path, path)
            if sample in labelled:
                xyxy = sample.boxes * np.tile(np.divide(size, sample.size), 2)
                shapes = [
                    LabelledShape(labels[label], box) for label, box in zip(sample.classes, xyxy.tolist(), strict=True)
                ]
                document = json.loads(labelme.unreviewed_file(path, size, shapes))
                document["flags"][labelme.RIGHT_FLAG] = True
                write_text(path.with_suffix(".json"), json.dumps(document))


def label_quality(samples: Sequence[Sample], labels: tuple[str, ...], folder: Path) -> str:
    """How the sure boxes in a folder compare with people's, on the pictures that were model-labelled."""
    dataset = in_model_order(kpukit.load_dataset(folder, unlabelled_as_background=True), labels, REPORTER)
    truths, predictions = [], []
    for found in dataset.samples:
        if found.reviewed and len(found.boxes):
            continue
        truth = samples[int(found.path.stem.partition("-")[0])]
        sure = ~found.ignored
        xyxy = found.boxes[sure] * np.tile(np.divide(truth.size, found.size), 2)
        truths.append(truth)
        predictions.append(Detections(xyxy, np.ones(len(xyxy)), found.classes[sure], labels))
    overall = score_detector(truths, predictions, threshold=0.5).overall
    return f"{overall.precision:.2f} / {overall.recall:.2f}"


def train(data: Path, run: Path, **options: Any) -> float | None:
    """Train unless that is done. Gives the minutes that it took, if it was all done in this call."""
    if (run / REPORT).exists():
        return None
    if (run / RECORD).exists():
        kpukit.train(data, run, resume=True, reporter=REPORTER)
        return None
    began = time.monotonic()
    kpukit.train(data, run, reporter=REPORTER, **options)
    return (time.monotonic() - began) / 60


def measure(arguments: argparse.Namespace, folder: Path) -> None:
    """Fill in the row that is kept in a folder, saving it after each step."""
    record = folder / "row.json"
    row: dict[str, Any] = json.loads(record.read_text()) if record.exists() else {}

    def note(**figures: Any) -> None:
        row.update(figures)
        write_text(record, json.dumps(row, indent=1))

    dataset = kpukit.load_dataset(arguments.data)
    pool = [sample for split in arguments.splits.split(",") for sample in dataset.splits[split]]
    samples = [pool[index] for index in np.random.default_rng(0).permutation(len(pool))[: arguments.most]]
    examples = chosen_examples(samples, arguments.examples)
    photos, labelled, people = folder / "photos", folder / "model-labelled", folder / "people-labelled"
    copy_pictures(samples, examples, dataset.labels, photos, arguments.phone)
    note(pictures=len(samples), examples=len(examples), find=arguments.find)

    if not arguments.label_only:  # first, so that its time includes looking at any picture that is not in the cache
        if minutes := train(photos, folder / "run-find", find=arguments.find):
            note(minutes=minutes)
        note(found=kpukit.evaluate(folder / "run-find", arguments.data, "test").headline)

    copy_pictures(samples, examples, dataset.labels, labelled, arguments.phone)
    kpukit.label(labelled, find=arguments.find, not_classes=True, reporter=REPORTER)
    note(boxes=label_quality(samples, dataset.labels, labelled))

    if not arguments.label_only and not arguments.alone:
        run = arguments.people or folder / "run-people"
        if not arguments.people:
            copy_pictures(samples, examples or samples, dataset.labels, people, as_phone=False)
            train(people, run)
        note(people=kpukit.evaluate(run, arguments.data, "test").headline)


def cells(record: Path) -> list[str]:
    """One row of the table. What has not been measured is a dash."""
    row = json.loads(record.read_text())
    found, people = row.get("found"), row.get("people")
    ratio = f"{found['map50'] / people['map50']:.2f}" if found and people and people["map50"] else "-"
    return [
        record.parent.name,
        f"{row['pictures']}; {row['examples']}",
        row.get("boxes", "-"),
        *(f"{scores['map50']:.3f} / {scores['map50_95']:.3f}" if scores else "-" for scores in (found, people)),
        ratio,
        f"{row['minutes']:.1f}" if "minutes" in row else "-",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a detector's data with a test split")
    parser.add_argument("out", type=Path)
    parser.add_argument("--find", required=True, help="as for kpukit train, with the data's own class names")
    parser.add_argument("--name", help="of the row; by default the data's")
    parser.add_argument("--examples", type=int, default=0, help="how many pictures keep people's labels")
    parser.add_argument("--most", type=int, default=200, help="how many pictures to use")
    parser.add_argument("--splits", default="train", help="where to take them from")
    parser.add_argument("--people", type=Path, metavar="RUN", help="compare with this run, and do not train one")
    parser.add_argument("--alone", action="store_true", help="compare with no other run")
    parser.add_argument("--label-only", action="store_true", help="train nothing")
    parser.add_argument("--phone", action="store_true", help="enlarge the pictures to a phone's size, for timing")
    arguments = parser.parse_args()
    try:
        measure(arguments, arguments.out / (arguments.name or arguments.data.stem))
    except kpukit.KpukitError as error:
        raise SystemExit(str(error)) from error
    print_table(COLUMNS, map(cells, sorted(arguments.out.glob("*/row.json"))))


if __name__ == "__main__":
    main()
