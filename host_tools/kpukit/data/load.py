"""From a folder, zip or data.yaml in any format to a Dataset."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kpukit.core.errors import KpukitError, NoLabels, UnreadablePicture
from kpukit.core.progress import SILENT, Reporter
from kpukit.data import fitting
from kpukit.data.dataset import Dataset, Member, Problem, Sample, by_split
from kpukit.data.formats import folders, split_lists
from kpukit.data.formats.base import Annotation, BadLabels
from kpukit.data.names import Folder, first_split_named, with_splits_spelt_out
from kpukit.data.problems import summarise
from kpukit.data.splits import with_validation
from kpukit.data.survey import Survey, survey
from kpukit.data.tree import Tree
from kpukit.data.videos import class_places, frames_of, videos_in, with_stretches_held_out
from kpukit.media.folders import natural_order
from kpukit.media.pictures import Header, read_header
from kpukit.media.video import VIDEO_SUFFIXES, is_video

_LABEL_THEM = "run `kpukit label`, or use `unlabelled_as_background=True` if all such show no objects"
_ADVICE_ON_VIDEOS = (
    'To train a detector on a video, say what to find in it: `kpukit train VIDEO --find "cup"`. '
    "For a classifier, give a folder with a video named after each class, such as cup.mp4 and pen.mp4."
)
_MANY_BACKGROUNDS = 0.25  # of the pictures
_FEWEST_TO_TELL_OF = 5
_MOST_NOTES = 0.05  # for each picture of a classifier
_WORD_BREAK = re.compile(r"[\s_]|(?<=\w)-")


class _LabelledPicture(NamedTuple):
    split: str
    annotation: Annotation
    header: Header


def load_dataset(path: str | Path, *, unlabelled_as_background: bool = False, reporter: Reporter = SILENT) -> Dataset:
    """Read a data set. The format is found by itself, and its files are never changed.

    Args:
        path: A folder, a zip or a data.yaml. It may have videos in place of a folder of pictures for each class.
        unlabelled_as_background: Take a picture that has no label file to show no objects. By default it is left out.
        reporter: Hears of the progress, if there are videos to take frames from.

    Returns:
        The data set. Whatever was left out or altered is in its `problems`.

    Raises:
        NoLabels: If it has pictures, but no label files and no class folders.
        KpukitError: If it has no pictures, or its labels cannot be used. The message names the files at fault.

    Example:
        >>> dataset = kpukit.load_dataset("photos")
        >>> for sample in dataset.splits["train"]:
        ...     print(sample.path, sample.boxes)
    """
    if is_video(Path(path)) and Path(path).is_file():
        raise KpukitError(f"{path} is one video, which has no labels. {_ADVICE_ON_VIDEOS}")
    found = survey(Path(path))
    if from_videos := _video_set(found, reporter):
        return from_videos
    if not found.tree.pictures and videos_in(found.tree):
        raise KpukitError(f"{path} holds videos, but their names do not give two classes. {_ADVICE_ON_VIDEOS}")
    if not found.tree.pictures:
        message = f"{path} holds no pictures. Give the folder that has both pictures and labels."
        if zips := found.tree.files(".zip"):
            message = f"{path} holds no pictures, but it holds {zips[0].name}. Give that zip itself, or unpack it."
        raise KpukitError(_with_problems(message, found))

    if found.has_tags:
        dataset = _classification_set(found, _places_by_tag(found), "+".join(found.formats))
    elif _has_boxes(found):
        dataset = detection_set(found, unlabelled_as_background)
    else:
        check_no_unread_boxes(found)
        dataset = _classification_set(found, folders.read(found.tree), "folders")
    if not dataset.labels or not dataset.splits:
        message = (
            f"{path} has no usable labels. Give a folder that holds pictures with their label files, such as "
            "Pascal VOC, YOLO, COCO or LabelMe, or a folder for each of two or more classes. "
            "If the labels are in another folder, give the folder that holds both. "
            'To draw boxes, run `kpukit label` on it, or let words find them: `kpukit train DATA --find "cup"`. '
            "If it has one picture of each card, run `kpukit synth` on it."
        )
        if dataset.task != "detector":  # whose loading has told of these
            for picture, annotation in found.annotations.items():
                if annotation.unfinished:
                    found.problems.append(Problem("unlabelled", picture, f"left out: {annotation.unfinished}"))
        if found.annotations or found.problems:
            raise KpukitError(_with_problems(message, found))
        raise NoLabels(message)
    return replace(dataset, problems=(*found.problems, *_similar_labels(dataset.labels), *_garbled(dataset.labels)))


def _video_set(found: Survey, reporter: Reporter) -> Dataset | None:
    """A classifier's data that has videos for some classes or all. None if it is anything else."""
    tree = found.tree
    if found.annotations or not tree.files(*VIDEO_SUFFIXES):
        return None
    if folders.read(tree):  # the videos may be what these pictures were taken from
        message = "not used, since the pictures give the classes; to add its frames, run `kpukit collect`"
        found.problems.extend(Problem("unused-video", video, message) for video in tree.files(*VIDEO_SUFFIXES))
        return None
    videos = videos_in(tree)
    places = class_places(tree, videos)
    if not places:
        return None

    pictures = _classification_set(found, places, "videos")
    placed = {}
    for video in videos:
        if video in places:
            placed[video] = places[video].split, pictures.labels.index(places[video].label)
        else:
            found.problems.append(Problem("unused-video", video, "left out: it is in no class's folder"))
    frames = frames_of(placed, reporter)
    if any(place.split == "val" for place in places.values()):
        members = pictures.members + frames
    else:
        members = with_stretches_held_out(_with_pictures_held_out(pictures) + frames)
    return replace(pictures, splits=by_split(members), problems=(*found.problems, *_similar_labels(pictures.labels)))


def _with_pictures_held_out(pictures: Dataset) -> list[Member]:
    """Beside videos, which bring a val split of their own, classes that have pictures need one too."""
    with suppress(KpukitError):  # there are none, or too few
        return with_validation(pictures).members
    return pictures.members


def _has_boxes(found: Survey) -> bool:
    """Whether it is a detector's data, even if faulty. A few notes named like pictures in class folders are not."""
    if any(annotation.shapes for annotation in found.annotations.values()):
        return True
    faulty = [annotation for annotation in found.annotations.values() if annotation.fault]
    are_notes = all(annotation.source.suffix.lower() == ".txt" for annotation in faulty)
    are_few = len(faulty) <= max(1, _MOST_NOTES * len(found.tree.pictures))
    return bool(faulty) and not (are_notes and are_few and folders.read(found.tree))


def detection_set(found: Survey, unlabelled_as_background: bool) -> Dataset:
    """A survey's pictures with their boxes. It has no labels if there is no box, and its problems go to the survey."""
    pictures = list(_usable_pictures(found, unlabelled_as_background))
    used = {shape.name for picture in pictures for shape in picture.annotation.shapes}
    declared_first = found.names + sorted(used, key=natural_order)
    labels = tuple(dict.fromkeys(declared_first))
    class_numbers = {name: number for number, name in enumerate(labels)}
    shrunk = fitting.shrinkages((picture.annotation, picture.header) for picture in pictures)

    members = []
    for split, annotation, header in pictures:
        try:
            sample = fitting.fit(annotation, header, shrunk, class_numbers, found.problems)
        except BadLabels as error:
            found.problems.append(annotation.rejected(str(error)))
        else:
            members.append((split, sample))
    if not any(len(sample.boxes) for _, sample in members):
        labels = ()
    if not unlabelled_as_background:
        found.problems.extend(_many_backgrounds([sample for _, sample in members]))
    return Dataset("detector", "+".join(found.formats), found.tree.root, labels, by_split(members))


def _usable_pictures(found: Survey, unlabelled_as_background: bool) -> Iterator[_LabelledPicture]:
    """The pictures that have a split, labels and a size. Each of the others adds a problem to the survey."""
    tree, problems = found.tree, found.problems
    sources = found.split_sources or split_lists.find(tree)
    listed = split_lists.read(tree, sources, problems)
    lists_training = "train" in listed.values()
    spelt_out = _folders_spelt_out(found)
    told = set()  # a file that could be for any of several pictures is told of once
    for picture in tree.pictures:
        annotation = found.annotations.get(picture) or Annotation(picture, [picture], unfinished="it has no label file")
        if annotation.unfinished and not annotation.fault and not unlabelled_as_background:
            problems.append(Problem("unlabelled", picture, f"left out: {annotation.unfinished}; {_LABEL_THEM}"))
        elif annotation.fault:
            if (problem := annotation.rejected(annotation.fault)) not in told:
                told.add(problem)
                problems.append(problem)
        elif lists_training and picture not in listed:
            problems.append(Problem("unlisted", picture, "left out: no split lists it; add it to one"))
        elif header := _header(picture, problems):
            split = listed.get(picture) or annotation.split or _split_by_folder(tree, spelt_out, picture, annotation)
            yield _LabelledPicture(split, annotation, header)


def _folders_spelt_out(found: Survey) -> dict[Folder, Folder]:
    files = [*found.tree.pictures, *(annotation.source for annotation in found.annotations.values())]
    return with_splits_spelt_out({found.tree.folders_of(path) for path in files})


def _split_by_folder(tree: Tree, spelt_out: dict[Folder, Folder], picture: Path, annotation: Annotation) -> str:
    """The split of the picture's innermost folder that is named after one, else of its label file's, else train."""
    names = spelt_out[tree.folders_of(annotation.source)] + spelt_out[tree.folders_of(picture)]
    return first_split_named(reversed(names)) or "train"


def check_no_unread_boxes(found: Survey) -> None:
    """Folders such as raw/ and drawn/ must not become classes, nor be labelled anew, because boxes could not be read.

    Raises:
        KpukitError: If a label file of an unknown kind has boxes.
    """
    for path, file in found.unread.items():
        if file.has_boxes:
            message = f"{path} cannot be used: {file.cause}."
            if folders.read(found.tree):
                message += " To train a classifier on the folders, move such files away."
            raise KpukitError(message)


def _places_by_tag(found: Survey) -> dict[Path, folders.SplitAndClass]:
    """The split and class of each picture that a label file gives one class. The others add a problem."""
    places = {}
    spelt_out = _folders_spelt_out(found)
    for picture in found.tree.pictures:
        annotation = found.annotations.get(picture) or Annotation(picture, [picture])
        tags = list(dict.fromkeys(annotation.tags))
        if annotation.fault or len(tags) > 1:
            several = f"it has the classes {' and '.join(tags)}, but a classifier needs one"
            found.problems.append(annotation.rejected(annotation.fault or several))
        elif not tags:
            found.problems.append(Problem("unlabelled", picture, "left out: no label file gives it a class"))
        else:
            split = annotation.split or _split_by_folder(found.tree, spelt_out, picture, annotation)
            places[picture] = folders.SplitAndClass(split, tags[0])
    return places


def _many_backgrounds(samples: list[Sample]) -> Iterator[Problem]:
    bare = [sample for sample in samples if not len(sample.boxes)]
    if len(samples) > len(bare) >= max(_FEWEST_TO_TELL_OF, _MANY_BACKGROUNDS * len(samples)):
        message = (
            f"this and {len(bare) - 1:,} more of {len(samples):,} pictures are labelled as showing no objects, and are "
            "taught as background; if they do show some, label them"
        )
        yield Problem("backgrounds", bare[0].path, message)


def _classification_set(found: Survey, places: dict[Path, folders.SplitAndClass], format_name: str) -> Dataset:
    tree = found.tree
    if not places:
        return Dataset("classifier", format_name, tree.root, (), {})
    labels = sorted({place.label for place in places.values()}, key=natural_order)
    class_numbers = {name: number for number, name in enumerate(labels)}
    for annotation in found.annotations.values():
        if annotation.fault and format_name == "folders":
            found.problems.append(Problem("not-a-box", annotation.source, f"not used as labels: {annotation.fault}"))

    members = []
    for picture in tree.pictures:
        if picture not in places:
            if format_name in ("folders", "videos"):
                found.problems.append(Problem("unlabelled", picture, "left out: it is in no class's folder"))
        elif header := _header(picture, found.problems):
            split, label = places[picture]
            members.append((split, Sample(picture, header.size, label=class_numbers[label])))
    return Dataset("classifier", format_name, tree.root, tuple(labels), by_split(members))


def _header(picture: Path, problems: list[Problem]) -> Header | None:
    try:
        return read_header(picture)
    except UnreadablePicture as error:
        problems.append(Problem.unreadable(error))
        return None


def _similar_labels(labels: Iterable[str]) -> Iterator[Problem]:
    variants = defaultdict(list)
    for label in labels:
        letters = _WORD_BREAK.sub("", label.casefold())
        variants[letters].append(label)
    for similar in variants.values():
        if len(similar) > 1:
            names = " and ".join(map(repr, similar))
            advice = "if they are one, spell them alike"
            message = f"{names} differ only by case or spacing, and are separate classes; {advice}"
            yield Problem("similar-labels", None, message)


def _garbled(labels: Iterable[str]) -> Iterator[Problem]:
    """Some Chinese words in GBK are valid UTF-8 too, and then come out as signs or letters that spell nothing."""
    for label in labels:
        scripts = {unicodedata.name(character, "").partition(" ")[0] for character in label}
        is_word = label.isalpha() and len(label) > 1 and len(scripts) == 1 and scripts != {"LATIN"}
        if not is_word and all("\x80" <= character <= "\u07ff" for character in label):
            with suppress(UnicodeDecodeError):
                chinese = label.encode().decode("gb2312")
                message = f"the class {label!r} may be {chinese!r}, saved as GBK; if so, save its labels as UTF-8"
                yield Problem("garbled-name", None, message)


def _with_problems(message: str, found: Survey) -> str:
    return "\n".join([message, *summarise(found.problems, found.tree.root)])
