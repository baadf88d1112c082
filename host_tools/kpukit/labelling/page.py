"""The review page: one file, with no scripts and nothing to fetch, that shows every picture with its boxes."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from PIL import Image, ImageOps

from kpukit.core.files import Outputs
from kpukit.core.geometry import FRAME_SIZE, Size
from kpukit.core.parallel import on_all_cores
from kpukit.core.progress import Reporter
from kpukit.labelling.findings import Findings, FoundPicture
from kpukit.media.draw import class_colour
from kpukit.media.pictures import data_url, encode_jpeg

PAGE = "boxes.html"
_MARK = b'<meta name="generator" content="kpukit find">'
_JPEG_QUALITY = 75


class _DrawnBox(NamedTuple):
    xyxy: list[float]
    words: str
    colour: str
    doubtful: bool


class _Figure(NamedTuple):
    name: str
    url: str
    size: Size
    boxes: list[_DrawnBox]


def page_outputs(path: Path) -> Outputs:
    """Make sure that the page can be written. It replaces only such a page.

    Raises:
        KpukitError: If another file is in the way.
    """
    outputs = Outputs(path.parent, "find", overwrite=None, expendable=_is_page)
    outputs.check(path.name)
    return outputs


def write_page(path: Path, findings: Findings, root: Path, reporter: Reporter) -> None:
    """Write the page, with the least certain pictures first.

    Args:
        path: Its file.
        findings: What to show.
        root: The data's folder, which is left off the pictures' names.
        reporter: Hears of the progress.

    Raises:
        KpukitError: If another file is in the way.
    """
    pictures = sorted(findings.pictures, key=lambda picture: (picture.has_sure_box, -picture.doubt))
    examples = [FoundPicture(sample, np.zeros(0), 0) for sample in findings.examples]
    with reporter.task("Drawing the boxes", len(pictures) + len(examples)) as advance:
        figures = []
        for figure in on_all_cores(lambda each: _figure(each, findings.labels, root), pictures + examples):
            figures.append(figure)
            advance(len(figures))
    places = {picture.sample.path: index for index, picture in enumerate(pictures)}

    template = resources.files("kpukit.labelling").joinpath(PAGE).read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        title=root.name,
        findings=findings,
        faults=[*findings.trust.faults, *findings.trust.unfound.values()],
        colours=[_colour(label) for label in range(len(findings.labels))],
        found=figures[: len(pictures)],
        examples=figures[len(pictures) :],
        next_to_label=[places[path] for path in findings.next_to_label],
    )
    page_outputs(path).write(path.name, page.encode(errors="replace"))


def shown_name(picture: Path, root: Path) -> str:
    """A picture's name as the user knows it. A video's frame, which is in the cache, has just its own."""
    return picture.relative_to(root).as_posix() if picture.is_relative_to(root) else picture.name


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(1000)


def _colour(label: int) -> str:
    return "#{:02x}{:02x}{:02x}".format(*class_colour(label))


def _figure(picture: FoundPicture, labels: Sequence[str], root: Path) -> _Figure:
    sample = picture.sample
    image = ImageOps.contain(Image.fromarray(sample.read()), FRAME_SIZE)
    xyxy = sample.boxes * np.tile(np.divide(image.size, sample.size), 2)
    boxes = []
    for index, label in enumerate(sample.classes.tolist()):
        words = labels[label] + _score_in_words(picture, index)
        boxes.append(_DrawnBox(xyxy[index].round(1).tolist(), words, _colour(label), bool(sample.ignored[index])))
    url = data_url("jpeg", encode_jpeg(np.asarray(image), _JPEG_QUALITY))
    return _Figure(shown_name(sample.path, root), url, image.size, boxes)


def _score_in_words(picture: FoundPicture, index: int) -> str:
    if index < len(picture.scores):
        return f" {picture.scores[index]:.2f}"
    return ", carried" if picture.sample.from_words else ""
