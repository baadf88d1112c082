"""What every format reads into, before pictures are opened and boxes are checked."""

import json
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from kpukit.core.errors import KpukitError
from kpukit.data.dataset import Problem
from kpukit.data.tree import Tree

MAX_LABEL_BYTES = 500 * 10**6
MAX_NAME = 255
Corners = tuple[float, float, float, float]


class BadLabels(KpukitError):
    """Why a label file cannot be used. Its picture is left out, since it may show objects that have no box."""


class LabelledShape(NamedTuple):
    name: str
    corners: Corners
    ignored: bool = False
    rotated: bool = False


@dataclass
class Annotation:
    """What one file says about one picture."""

    source: Path
    pictures: list[Path]  # those that it may mean; it is used only if there is exactly one
    shapes: list[LabelledShape] = field(default_factory=list)
    size: tuple[float, float] | None = None  # of the picture, as the file states it
    normalised: bool = False
    split: str | None = None
    fault: str | None = None
    predicted: bool = False  # its boxes are a model's, and no person has reviewed them
    wanted: str = ""  # the picture's name, where the file's own name does not give it

    def rejected(self, cause: str) -> Problem:
        return Problem("bad-labels", self.source, f"{self.pictures[0].name} was left out: {cause}")

    def settle(self, tree: Tree, written: str) -> None:
        """Use the picture name inside a label file, but only if its own name was not enough: files get renamed."""
        if len(self.pictures) != 1:
            self.pictures = tree.beside(self.source, written.strip()) or tree.named(written, self.source)
            self.wanted = written.strip()


@dataclass
class Labelling:
    """All of a data set's labels in one format."""

    format: str
    annotations: list[Annotation] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # in the order that the format declares, if it does
    problems: list[Problem] = field(default_factory=list)


@contextmanager
def noting_faults(annotation: Annotation) -> Iterator[None]:
    try:
        yield
    except BadLabels as error:
        annotation.fault = str(error)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise BadLabels(f"it is over the limit of {MAX_LABEL_BYTES // 10**6} MB")
        return path.read_bytes()
    except OSError as error:
        raise BadLabels(f"{path.name} cannot be opened ({error.strerror})") from error


def read_lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in read_bytes(path).decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise BadLabels("it is not UTF-8 text; save it again as UTF-8") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise BadLabels(f"it is not valid UTF-8 JSON ({error})") from error


def records(document: dict[str, Any], key: str) -> list[dict[str, Any]]:
    found = document[key]
    if not isinstance(found, list) or not all(isinstance(record, dict) for record in found):
        raise BadLabels(f'"{key}" is not a list of objects')
    return found


def read_names(path: Path) -> list[str]:
    """A file with one class on each line."""
    try:
        return [class_name(line) for line in read_lines(path) if line]
    except BadLabels as error:
        raise KpukitError(f"{path} cannot be read: {error}.") from error


def class_name(value: Any) -> str:
    """A name without the differences that nobody can see."""
    if not isinstance(value, str | int) or not (name := str(value).strip()):
        raise BadLabels("a class has no name")
    if len(name) > MAX_NAME or re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", name):
        raise BadLabels(f"the class {name!r:.60} must be one line of up to {MAX_NAME} printable characters")
    return unicodedata.normalize("NFC", re.sub(r"\s", " ", name))


def number(value: Any, what: str) -> float:
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise BadLabels(f"{what} is missing" if value is None else f"{what} is {value!r:.40}, not a number like 12.5")
    return result


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """A picture's size as a file gives it. Tools write 0 or nothing when they do not know."""
    try:
        size = number(width, "width"), number(height, "height")
    except BadLabels:
        return None
    return size if min(size) > 0 else None


def enclosing(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    return min(xs), min(ys), max(xs), max(ys)


def tilted(xs: Sequence[float], ys: Sequence[float]) -> bool:
    """Whether these are the four corners of a box that is not upright."""
    return len(xs) == 4 and max(len(set(xs)), len(set(ys))) > 2


def turned(name: str, centre: Sequence[float], size: Sequence[float], radians: float, ignored: bool) -> LabelledShape:
    """The upright box around a rectangle that is turned about its centre."""
    cos, sin = abs(math.cos(radians)), abs(math.sin(radians))
    (x, y), (width, height) = centre, map(abs, size)
    dx, dy = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return LabelledShape(name, (x - dx, y - dy, x + dx, y + dy), ignored, rotated=min(cos, sin) > 1e-3)
