"""Checking a data set, and drawing a contact sheet of it."""

import math
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs
from kpukit.core.geometry import FRAME_SIZE, Xyxy, boxes_to_frame
from kpukit.core.predictions import Detections
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.check import checked
from kpukit.data.dataset import Dataset, Sample
from kpukit.data.load import load_dataset
from kpukit.data.summary import DataReport
from kpukit.media.camera import to_frame
from kpukit.media.draw import draw
from kpukit.media.pictures import encode

_MOST_TILES = 36
_COLUMNS = 6
_GAP = 4
_CAPTION_HEIGHT = 18
_TILE_WIDTH = FRAME_SIZE[0] + _GAP
_TILE_HEIGHT = FRAME_SIZE[1] + _CAPTION_HEIGHT + _GAP
_EARLIER_MARK = b"kpukit contact sheet"  # in the EXIF of the sheets of 0.2.0, which have no receipts


def check(
    data: str | Path,
    *,
    sheet: str | Path | None = None,
    unlabelled_as_background: bool = False,
    reporter: Reporter = SILENT,
) -> DataReport:
    """Count what a data set holds, and list its faults. Every picture is decoded, and nothing is changed.

    Args:
        data: A folder, a zip or a data.yaml.
        sheet: A .jpg or .png file in which to draw some of the pictures with their labels. It replaces only an
            earlier sheet.
        unlabelled_as_background: Take a picture that has no label file to show no objects. By default it is left out.
        reporter: Hears of the progress.

    Returns:
        The data set, the counts for each split and class, and the problems.

    Raises:
        KpukitError: If the data cannot be used at all, or another file has the sheet's name.

    Example:
        >>> report = kpukit.check("photos", sheet="sheet.jpg")
        >>> for problem in report.problems:
        ...     print(problem.path, problem.message)
    """
    sheet = None if sheet is None else Path(sheet)
    if sheet:
        outputs = _outputs_for(sheet)
    dataset = load_dataset(data, unlabelled_as_background=unlabelled_as_background, reporter=reporter)
    dataset = checked(dataset, reporter)
    if sheet:
        outputs.write(sheet.name, encode(_contact_sheet(dataset), sheet.suffix))
        reporter.say(f"The contact sheet is {sheet}")
    return DataReport.of(dataset)


def _outputs_for(sheet: Path) -> Outputs:
    """What will write the sheet, once it is known that it can be written."""
    if sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise KpukitError(f"{sheet} is not a picture's name. End it with .jpg or .png.")
    outputs = Outputs(sheet.parent, "check", overwrite=None, expendable=lambda path: _EARLIER_MARK in path.read_bytes())
    outputs.check(sheet.name)
    return outputs


def _contact_sheet(dataset: Dataset) -> Image.Image:
    """Some of the pictures as the board's camera would see them, with their labels."""
    chosen = _varied_pictures(dataset)
    columns = min(_COLUMNS, len(chosen))
    rows = math.ceil(len(chosen) / _COLUMNS)
    sheet = Image.new("RGB", (columns * _TILE_WIDTH, rows * _TILE_HEIGHT))
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(12)
    for index, (split, sample) in enumerate(chosen):
        row, column = divmod(index, _COLUMNS)
        x = column * _TILE_WIDTH
        y = row * _TILE_HEIGHT
        sheet.paste(_tile(sample, dataset.labels), (x, y))
        caption = f"{split}: {sample.path.name[:38]}"
        pen.text((x + 2, y + FRAME_SIZE[1] + 2), caption, "white", font)
    return sheet


def _tile(sample: Sample, labels: tuple[str, ...]) -> Image.Image:
    xyxy: Xyxy = sample.boxes
    if sample.label is not None:  # a classifier's label is drawn as a box round the whole picture
        xyxy = np.array([(0, 0, *sample.size)], float)
    scores = np.ones(len(xyxy), np.float32)
    truth = Detections(boxes_to_frame(xyxy, sample.size), scores, sample.shown, labels)
    return Image.fromarray(draw(to_frame(sample.read()), truth, scores=False))


def _varied_pictures(dataset: Dataset) -> list[tuple[str, Sample]]:
    """Pictures whose labels were doubtful come first, and then the classes take turns."""
    members = dataset.members
    doubtful = {problem.path.stem for problem in dataset.problems if problem.path and problem.kind == "wrong-size"}
    chosen = [(split, sample) for split, sample in members if sample.path.stem in doubtful]
    chosen = chosen[: _MOST_TILES // 2]

    background = len(dataset.labels)  # pictures with no box take their turn after the last class
    by_class = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(members)):
        split, sample = members[index]
        for number in set(sample.shown.tolist()) or {background}:
            by_class[number].append((split, sample))
    queues = [by_class[number][:_MOST_TILES] for number in sorted(by_class)]
    for turn in zip_longest(*queues):
        chosen += filter(None, turn)
    return list(dict.fromkeys(chosen))[:_MOST_TILES]
