"""What every format reads into, and the parsing that they share. No picture is opened here."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from kpukit.core.errors import KpukitError
from kpukit.core.text import UnclearText, decode_text
from kpukit.data.dataset import Problem
from kpukit.data.tree import Tree
from kpukit.media.pictures import LFS_POINTER

MAX_LABEL_BYTES = 500 * 10**6
MAX_NAME = 255
ONLY_LINES = "it has only points or lines; draw rectangles"
ONLY_A_POINTER = "it is a Git LFS pointer, not the file itself; run `git lfs pull`"
_NUMBERED = re.compile(r"(\d+)(\s*[:)]\s*|\.\s+|\s*,\s*|\s+)(\S.*)")  # 0 Cat, or 1. Cat
_WRAPPING = re.compile(r'"?sep=.?"?|```\w*', re.IGNORECASE)
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_NEARLY_UPRIGHT = 1e-3  # radians

Corners = tuple[float, float, float, float]  # x1, y1, x2, y2
StatedSize = tuple[float, float]  # a picture's width and height, as a label file gives them
JsonObject = dict[str, Any]


class BadLabels(KpukitError):
    """Why a label file cannot be used. Its picture is left out, since it may show objects that have no box."""


class LabelledShape(NamedTuple):
    """One object in a label file.

    Attributes:
        name: Its class.
        corners: The upright box around it.
        ignored: Whether it is marked as difficult or as a crowd.
        rotated: Whether it was a rotated box, whose angle is now lost.
    """

    name: str
    corners: Corners
    ignored: bool = False
    rotated: bool = False


@dataclass
class Annotation:
    """What one file says about one picture.

    Attributes:
        source: The label file.
        pictures: Those that it may mean. It is used only if there is exactly one.
        shapes: The objects.
        size: The picture's size, if the file states it.
        normalised: Whether the corners are fractions of the picture, and not pixels.
        split: The split, if the file's name gives one.
        fault: Why it cannot be used, if it cannot.
        predicted: Whether its boxes are a model's, and no person has reviewed them.
        picture_name: The name that it gives the picture, where the file's own name was not enough.
        tags: The classes that it gives the whole picture.
        unfinished: Why its lack of shapes need not mean that the picture shows no objects, if there is a reason.
        from_words: Whether it is `predicted`, and kpukit found its boxes from words.
    """

    source: Path
    pictures: list[Path]
    shapes: list[LabelledShape] = field(default_factory=list)
    size: StatedSize | None = None
    normalised: bool = False
    split: str | None = None
    fault: str | None = None
    predicted: bool = False
    picture_name: str = ""
    tags: list[str] = field(default_factory=list)
    unfinished: str | None = None
    from_words: bool = False

    def rejected(self, cause: str) -> Problem:
        """The problem that tells why its picture was left out."""
        return Problem("bad-labels", self.source, f"{self.pictures[0].name} was left out: {cause}")

    def find_picture(self, tree: Tree, written: str) -> None:
        """Use the picture name inside a label file, but only if its own name was not enough: files get renamed."""
        if len(self.pictures) != 1:
            self.picture_name = written.strip()
            self.pictures = tree.beside(self.source, self.picture_name) or tree.named(written, self.source)

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        """Keep a `BadLabels` that is raised in the block as this annotation's fault, and go on after the block."""
        try:
            yield
        except BadLabels as error:
            self.fault = str(error)


@dataclass
class Labelling:
    """All of a data set's labels in one format.

    Attributes:
        format: The format's name.
        annotations: What each file says about each picture.
        names: The classes in the order that the format declares, if it does.
        problems: What was passed over.
    """

    format: str
    annotations: list[Annotation] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def add(self, source: Path, written: Any, tree: Tree, hints: Sequence[str] = ()) -> Annotation:
        """Start the annotation of a picture that a file names, perhaps with the escapes of a web address.

        Args:
            source: The label file.
            written: The picture's name or path in it.
            tree: The data set's files.
            hints: More names that the picture's folders may have.

        Returns:
            The annotation, which has no shapes yet.
        """
        name = str(written or "").strip()
        pictures = tree.named(name, source, hints) or tree.named(unquote(name), source, hints)
        self.annotations.append(Annotation(source, pictures, picture_name=name))
        return self.annotations[-1]

    def note_not_a_box(self, source: Path, kind: str, name: str) -> None:
        """Tell that a shape with no area, such as a point or a line, was left out."""
        self.problems.append(
            Problem("not-a-box", source, f"the {kind} {name!r} is not an object's box and was left out")
        )

    def used_names(self) -> set[str]:
        """The classes that at least one shape has."""
        return {shape.name for annotation in self.annotations for shape in annotation.shapes}


def mark_unfinished(annotations: list[Annotation], path: Path) -> None:
    """Tools list every picture, whether or not anyone has got to it. If most have no box, the work was left undone."""
    bare = [annotation for annotation in annotations if not annotation.shapes and not annotation.fault]
    if 2 * len(bare) > len(annotations):
        boxed = len(annotations) - len(bare)
        for annotation in bare:
            annotation.unfinished = f"{path.name} has boxes for only {boxed:,} of its {len(annotations):,} pictures"


def read_bytes(path: Path) -> bytes:
    """Read a label file.

    Raises:
        BadLabels: If it is too large, or cannot be opened.
    """
    try:
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise BadLabels(f"it is over the limit of {MAX_LABEL_BYTES // 10**6} MB")
        return path.read_bytes()
    except OSError as error:
        raise BadLabels(f"{path.name} cannot be opened ({error.strerror})") from error


def peek(path: Path) -> bytes:
    """A file's bytes, in which ASCII words can be looked for whatever its encoding is.

    Raises:
        BadLabels: As `read_bytes` does.
    """
    return read_bytes(path).replace(b"\0", b"")


def read_label_text(path: Path, used: Callable[[str], object] = str, encoding: str | None = None) -> str:
    """Read a label file's text.

    Args:
        path: The file.
        used: Picks out what matters in its text, as for `decode_text`.
        encoding: The one that the file says it has.

    Returns:
        The text.

    Raises:
        BadLabels: If it cannot be opened, is not text, or its encoding is in doubt.
    """
    content = read_bytes(path)
    if content.startswith(LFS_POINTER):
        raise BadLabels(ONLY_A_POINTER)
    try:
        return decode_text(content, "it", encoding, used=used)
    except UnclearText as error:
        raise BadLabels(str(error).removesuffix(".")) from error


def read_lines(path: Path, used: Callable[[str], object] = str) -> list[str]:
    """Read a text file's lines, without their outer spaces. `used` is as for `read_label_text`.

    Raises:
        BadLabels: If it cannot be read as text.
    """
    text = read_label_text(path, used).replace("\r\r\n", "\n")  # as a program writes \r\n in Windows' text mode
    return [line.strip() for line in text.splitlines()]


def read_json(path: Path, used: Callable[[str], object] = str) -> Any:
    """Read a JSON file. `used` is as for `read_label_text`.

    Raises:
        BadLabels: If it cannot be read as JSON.
    """
    try:
        return json.loads(read_label_text(path, used))
    except (ValueError, RecursionError) as error:
        raise BadLabels(f"it is not valid JSON ({error})") from error


def records(document: JsonObject, key: str) -> list[JsonObject]:
    """The list of objects that a JSON document has under a key.

    Raises:
        BadLabels: If it has anything else there.
    """
    value = document[key]
    if not isinstance(value, list) or not all(isinstance(record, dict) for record in value):
        raise BadLabels(f'"{key}" is not a list of objects')
    return value


def records_if_any(document: JsonObject, key: str) -> list[JsonObject]:
    """The same as `records`, for a key that may be missing or null."""
    return [] if document.get(key) is None else records(document, key)


def numbers(record: Any, *keys: str) -> list[float]:
    """The numbers that a JSON object, or an XML element's attributes, have under some keys.

    Raises:
        BadLabels: If one is missing, or is anything else.
    """
    values = record if isinstance(record, dict) else {}
    return [number(values.get(key), f'"{key}"') for key in keys]


def class_name(value: Any) -> str:
    """A class's name, without the differences that nobody can see.

    Raises:
        BadLabels: If it is missing, too long or not printable.
    """
    name = str(value).strip() if isinstance(value, str | int) else ""
    if not name:
        raise BadLabels("a class has no name")
    if len(name) > MAX_NAME or _UNPRINTABLE.search(name):
        raise BadLabels(f"the class {name!r:.60} must be one line of up to {MAX_NAME} printable characters")
    return unicodedata.normalize("NFC", re.sub(r"\s", " ", name))


def without_wrapping(lines: Sequence[str]) -> list[str]:
    """Drop the lines that only wrap a list: a spreadsheet's `sep=;`, and the fence round code that was pasted."""
    return [line for line in lines if not _WRAPPING.fullmatch(line.strip())]


def without_numbers(lines: Sequence[str]) -> list[str]:
    """Take the numbers off labels such as "0 Cat", where they only count the lines.

    They do if they start at 0, or at 1 with a mark after them, and the names differ without them. So "1 euro" and
    "2 euro" stay as they are, and so does "7 up" among other names.

    Args:
        lines: The labels as they are written.

    Returns:
        The names, in the order of their numbers.
    """
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    by_number = {int(match[1][:9]): match[3] for match in matches}
    is_marked = all(match[2].strip() for match in matches)
    first = 1 if is_marked and 0 not in by_number else 0
    numbers = range(first, first + len(lines))
    singular = {name.removesuffix("s") for name in by_number.values()}  # 0 fingers, 1 finger
    if sorted(by_number) != list(numbers) or len(singular) < len(lines):
        return list(lines)
    return [by_number[number] for number in numbers]


def number(value: Any, what: str) -> float:
    """Parse a finite number.

    Args:
        value: From a label file.
        what: What to call it in an error.

    Returns:
        The number.

    Raises:
        BadLabels: If it is missing, or is anything else.
    """
    if value is None:
        raise BadLabels(f"{what} is missing")
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise BadLabels(f"{what} is {value!r:.40}, not a number like 12.5")
    return result


def stated_size(width: Any, height: Any) -> StatedSize | None:
    """A picture's size as a file gives it, or None: tools write 0 or nothing when they do not know."""
    try:
        size = number(width, "width"), number(height, "height")
    except BadLabels:
        return None
    return size if min(size) > 0 else None


def enclosing(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    """The upright box around some points."""
    return min(xs), min(ys), max(xs), max(ys)


def from_top_left(x: float, y: float, width: float, height: float) -> Corners:
    """The box that has this corner and size."""
    return enclosing((x, x + width), (y, y + height))


def from_centre(x: float, y: float, width: float, height: float) -> Corners:
    """The box that has this centre and size."""
    return from_top_left(x - width / 2, y - height / 2, width, height)


def is_tilted(xs: Sequence[float], ys: Sequence[float]) -> bool:
    """Whether these are the four corners of a box that is not upright."""
    return len(xs) == 4 and (len(set(xs)) > 2 or len(set(ys)) > 2)


def rotated_shape(
    name: str, centre: tuple[float, float], size: tuple[float, float], radians: float, ignored: bool
) -> LabelledShape:
    """The upright box around a rectangle of `size` that is turned about its centre."""
    x, y = centre
    width, height = map(abs, size)
    cos = abs(math.cos(radians))
    sin = abs(math.sin(radians))
    half_width = (width * cos + height * sin) / 2
    half_height = (width * sin + height * cos) / 2
    corners = x - half_width, y - half_height, x + half_width, y + half_height
    return LabelledShape(name, corners, ignored, rotated=min(cos, sin) > _NEARLY_UPRIGHT)


def around_ellipse(centre: tuple[float, float], radii: tuple[float, float], radians: float) -> Corners:
    """The upright box that just holds an ellipse that is turned about its centre."""
    x_radius, y_radius = radii
    cos, sin = math.cos(radians), math.sin(radians)
    width = 2 * math.hypot(x_radius * cos, y_radius * sin)
    height = 2 * math.hypot(x_radius * sin, y_radius * cos)
    return from_centre(*centre, width, height)
