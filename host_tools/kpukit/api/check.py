"""Checking a data set, and drawing a contact sheet of it."""

from collections import defaultdict
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs
from kpukit.core.geometry import FRAME_SIZE, boxes_to_frame
from kpukit.core.predictions import Detections
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.check import checked
from kpukit.data.dataset import Dataset, Sample
from kpukit.data.load import load_dataset
from kpukit.media.camera import read_frame
from kpukit.media.draw import draw
from kpukit.media.pictures import encode

_COLUMNS, _TILES, _GAP, _CAPTION = 6, 36, 4, 18
_MARK = b"kpukit contact sheet"  # in the EXIF of the sheets of 0.2.0, which have no receipts


def check(
    data: str | Path, *, sheet: Path | None = None, unlabelled_as_background: bool = False, reporter: Reporter = SILENT
) -> Dataset:
    """Load a data set and decode all of it.

    Args:
        data: A folder, zip or data.yaml.
        sheet: A .jpg or .png file for a contact sheet. It replaces only an earlier sheet.
        unlabelled_as_background: As in `load_dataset`.
        reporter: Hears of the progress.

    Returns:
        The data set, whose `problems` are now complete.

    Raises:
        KpukitError: If the data cannot be used, or another file has the sheet's name.
    """
    if sheet and sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise KpukitError(f"{sheet} is not a picture's name. End it with .jpg or .png.")
    if sheet:
        outputs = Outputs(sheet.parent, "check", overwrite=None, expendable=lambda path: _MARK in path.read_bytes())
        outputs.check(sheet.name)
    dataset = checked(load_dataset(data, unlabelled_as_background=unlabelled_as_background), reporter)
    if sheet:
        outputs.write(sheet.name, encode(_contact_sheet(dataset), sheet.suffix))
        reporter.say(f"The contact sheet is {sheet}")
    return dataset


def _contact_sheet(dataset: Dataset) -> Image.Image:
    """Some of the pictures as the board's camera would see them, with their labels."""
    chosen = _varied(dataset)
    width, height = FRAME_SIZE[0] + _GAP, FRAME_SIZE[1] + _CAPTION + _GAP
    sheet = Image.new("RGB", (width * min(_COLUMNS, len(chosen)), height * -(-len(chosen) // _COLUMNS)))
    for index, (split, sample) in enumerate(chosen):
        x, y = index % _COLUMNS * width, index // _COLUMNS * height
        whole = sample.label is not None
        boxes = boxes_to_frame(np.array([(0, 0, *sample.size)], float) if whole else sample.boxes, sample.size)
        truth = Detections(boxes, np.ones(len(boxes), np.float32), sample.shown, dataset.labels)
        sheet.paste(Image.fromarray(draw(read_frame(sample.path), truth, scores=False)), (x, y))
        caption = f"{split}: {sample.path.name[:38]}"
        ImageDraw.Draw(sheet).text((x + 2, y + FRAME_SIZE[1] + 2), caption, "white", ImageFont.load_default(12))
    return sheet


def _varied(dataset: Dataset) -> list[tuple[str, Sample]]:
    """Pictures whose labels were doubtful come first, and then the classes take turns."""
    members = dataset.members
    doubtful = {problem.path.stem for problem in dataset.problems if problem.path and problem.kind == "wrong-size"}
    by_class = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(members)):
        for shown in set(members[index][1].shown.tolist()) or {len(dataset.labels)}:
            by_class[shown].append(members[index])
    turns = filter(None, chain.from_iterable(zip_longest(*(by_class[key][:_TILES] for key in sorted(by_class)))))
    first = [member for member in members if member[1].path.stem in doubtful][: _TILES // 2]
    return list(dict.fromkeys(chain(first, turns)))[:_TILES]
