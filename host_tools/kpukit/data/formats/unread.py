"""Knowing a label file that kpukit cannot read, so that it is named. Ordinary notes and metadata must not match."""

import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kpukit.data.formats.base import MAX_NAME
from kpukit.data.names import PICTURE_FOLDERS, split_named
from kpukit.data.tree import Tree
from kpukit.media.pictures import SUFFIXES

RECORD_SUFFIXES = (".tfrecord", ".tfrecords", ".tfrec", ".record")
OTHER_BINARY_SUFFIXES = (".xlsx", ".xls", ".ods", ".mat", ".parquet", ".pkl", ".pickle", ".npy", ".npz")

_LOOKED_AT = 200_000  # characters
_MOST_LOOKED_UP = 200
_EXPORT = "export or convert them to COCO, Pascal VOC or YOLO"
_HEADINGS = "a table needs the headings filename, class, xmin, ymin, xmax and ymax"
_N = r"-?\d+(?:\.\d+)?"

# Tools whose files leave no doubt that they hold boxes, and what only those files have.
_TOOLS = {
    "VIA": r"shape_attributes|\"_via_img_metadata\"|\"vid_list\"|spatial_coordinates",
    "Supervisely": r"\"exterior\"\s*:",
    "Open Images": r"\A\"?ImageID\b.{0,40}LabelName.{0,40}XMin",
    "VoTT 1": r"\"visitedFrames\"|\A\s*\{\s*\"frames\"\s*:\s*\{[^{}]{0,500}\{\s*\"x1\"",
    "Labelbox": r"\"(?:DataRow ID|data_row)\"\s*:",
    "V7 Darwin": r"darwin-json",
    "SageMaker": r"\"groundtruth/object-detection\"",
    "BDD100K": r"\"box2d\"\s*:",
    "Datumaro": r"\"dm_format_version\"|\"label_id\"\s*:\s*\d+,\s*\"z_order\"",
    "MIT LabelMe": r"<polygon>[\s\S]{0,200}<pt>",
    "dlib": r"<box\s+top=",
    "DOTA": rf"\A\s*(?:(?:imagesource|gsd):.*\s+)*(?:{_N}[ \t]+){{8}}[^\W\d]",
    "KITTI": rf"\A\s*[^\W\d]\S*(?: {_N}){{14}}\s",
    "MOT": rf"\A\d+,-?\d+,(?:{_N},){{4}}[01],-?\d+,{_N}(?:,-1)?\s",
    "WIDER FACE": r"\A.{1,200}\.jpg\s+\d+\s*\n\d+ \d+ \d+ \d+",
    "Keras YOLO": rf"\A.{{1,300}}\.\w{{3,4}} (?:{_N},){{4}}\d+\s",
}
_SIGNATURES = {tool: re.compile(pattern) for tool, pattern in _TOOLS.items()}

LABELS_IN_NAME = re.compile(r"label|annot|anno_|bbox|boxes|ground.?truth", re.IGNORECASE)
_BOX_WORD = re.compile(
    r"(?<![a-z])(b(ounding|nd)?[_ ]?box(es)?|(gt)?box(es)?|x_?min|x1|xtl|polygons?|points|vertices|rect(angle)?s?"
    r"|x_?cent(er|re)|coordinates|segmentation|encodedpixels|predictionstring)(?![a-z])"
    r"|\bx\W{1,5}(?:[\d.]+\W{1,20})?y\W{1,5}(?:[\d.]+\W{1,20})?w(idth)?\b",
    re.IGNORECASE,
)
_CLASS_WORD = re.compile(r"(?<![a-z])(labels?|class(es|id|name)?|category|breed|species)(?![a-z])", re.IGNORECASE)
_SCORE_WORD = re.compile(r"(?<![a-z])(scores?|confidence|conf)(?![a-z])", re.IGNORECASE)
_PICTURE_SUFFIX = re.compile(rf"\.(?:{'|'.join(suffix[1:] for suffix in sorted(SUFFIXES))})\b", re.IGNORECASE)
_BEFORE_NAME = re.compile(r"[\"',;\t\n>|]")
_KEY = re.compile(r"\"([\w ]{1,40})\"\s*:|<(\w{1,40})|\s(\w{1,40})=\"")
_ONE_WORD_AFTER_PICTURE = re.compile(r"[^,;\t]{1,300}\.\w{3,4}\"?[,;\t ] *\"?[\w-]+\"?")
_ONE_HOT_AFTER_PICTURE = re.compile(r"\.\w{3,4}(?:[,;\t] ?[01]){2,}$")
_NUMBERS_AFTER_PICTURE = re.compile(rf"\.\w{{3,4}}\"?[,;\t ]+(?:[\w\"-]+[,;\t ]+)?(?:\"?{_N}[\",;\t ]+){{3}}{_N}")


class Unread(NamedTuple):
    """A label file that was not read.

    Attributes:
        cause: What it is, and the next step.
        has_boxes: Whether it is sure to hold people's boxes.
    """

    cause: str
    has_boxes: bool = False


def by_name(path: Path) -> Unread | None:
    """Know a label file that is not text."""
    if path.suffix.lower() in RECORD_SUFFIXES:
        return Unread(
            f"it is a TFRecord, whose labels kpukit cannot read; give the set that it was made from, or {_EXPORT}"
        )
    if LABELS_IN_NAME.search(path.stem):
        return Unread(f"kpukit cannot read labels from a {path.suffix} file; save them as CSV, or {_EXPORT}")
    return None


def by_tool(text: str) -> Unread | None:
    """Know the file of a tool that draws boxes."""
    start = text[:_LOOKED_AT]
    for tool, signature in _SIGNATURES.items():
        if signature.search(start):
            return Unread(f"it holds {tool} labels, which kpukit cannot read; {_EXPORT}", has_boxes=True)
    return None


def by_contents(text: str, path: Path, tree: Tree) -> Unread | None:
    """Know any other text that is about the data set's pictures, and has boxes or classes for them."""
    start = text[:_LOOKED_AT].strip()
    is_table = not start.startswith(("{", "[", "<"))
    lines = start.splitlines() or [""]
    pictures = _pictures_named(start, path, tree)
    if is_table:
        pictures = pictures or _pictures_in_first_column(lines, path, tree)
    if not pictures and not tree.beside(path):
        return None

    if is_table:
        field_names = _headings(lines)
        has_boxes = _most(lines, _NUMBERS_AFTER_PICTURE.search) and not field_names
        has_classes = _most(lines, _ONE_WORD_AFTER_PICTURE.fullmatch) and not field_names
        has_classes = has_classes or _most(lines[1:], _ONE_HOT_AFTER_PICTURE.search)
    else:
        field_names = " ".join({"".join(groups): 0 for groups in _KEY.findall(start)})
        has_boxes = has_classes = False
    has_boxes = has_boxes or bool(_BOX_WORD.search(field_names))
    has_classes = has_classes or bool(_CLASS_WORD.search(field_names))

    if (has_boxes or has_classes) and _SCORE_WORD.search(field_names):
        advice = "remove that column" if is_table else _EXPORT
        return Unread(f"it has scores, as a model's output has; if they are people's labels, {advice}")
    if has_boxes:
        advice = _HEADINGS if is_table else _EXPORT
        return Unread(f"it seems to hold boxes, in a form that kpukit cannot read; {advice}")
    if has_classes and not _repeats_folders(start, pictures or tree.beside(path)):
        return Unread("it seems to give pictures their classes; kpukit needs them put in a folder for each class")
    return None


def _headings(lines: list[str]) -> str:
    """The first line if it is a row of headings, and not a row of values or a sentence."""
    cells = re.split(r"[,;\t|]", lines[0])
    is_row = len(cells) > 1 and all(len(cell.split()) <= 3 for cell in cells)
    is_training_log = cells[0].strip().lower() == "epoch"  # as Ultralytics' results.csv, with its "box_loss"
    return lines[0] if is_row and not is_training_log and not _PICTURE_SUFFIX.search(lines[0]) else ""


def _most(lines: list[str], matches: Callable[[str], object]) -> bool:
    judged = lines[:_MOST_LOOKED_UP]
    return 2 * sum(bool(matches(line.strip())) for line in judged) > len(judged)


def _pictures_named(text: str, path: Path, tree: Tree) -> list[Path]:
    pictures = []
    for suffix in islice(_PICTURE_SUFFIX.finditer(text), _MOST_LOOKED_UP):
        before = text[max(0, suffix.start() - MAX_NAME) : suffix.end()]
        pictures += tree.named(_BEFORE_NAME.split(before)[-1], path)[:1]
    return pictures


def _pictures_in_first_column(lines: list[str], path: Path, tree: Tree) -> list[Path]:
    """Kaggle's tables name pictures by an id, with no suffix. Row numbers are no such id."""
    ids = [_BEFORE_NAME.split(line.lstrip('"'))[0] for line in lines[1:_MOST_LOOKED_UP]]
    if not re.match(r"\W*(id|image|img|file)", lines[0], re.IGNORECASE):
        return []
    return [picture for name in ids for picture in tree.named(name, path)[:1]]


def _repeats_folders(text: str, pictures: list[Path]) -> bool:
    """Whether the pictures' folders are named after classes that the file gives, so that it adds nothing."""
    folders = {picture.parent.name for picture in pictures}
    are_classes = not any(split_named(name) or name.lower() in PICTURE_FOLDERS for name in folders)
    return are_classes and all(name in text for name in folders)
