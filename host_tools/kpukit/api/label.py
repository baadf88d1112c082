"""Labelling pictures in LabelMe, with a model's boxes to start from."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np

from kpukit.api.finding import read_request
from kpukit.api.label_from_words import label_from_words
from kpukit.api.models import load
from kpukit.core.errors import KpukitError, UnreadablePicture
from kpukit.core.files import write_new, write_text
from kpukit.core.parallel import on_all_cores
from kpukit.core.predictions import Detections
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.class_changes import ClassChanges, Names, Renames
from kpukit.data.formats import labelme
from kpukit.data.formats.base import Annotation, LabelledShape
from kpukit.data.partly_labelled import needs_boxes
from kpukit.data.surroundings import classifier_around, is_named_as_part, surveys_around
from kpukit.data.survey import Survey
from kpukit.data.tree import Tree
from kpukit.data.videos import class_places, frames_folder, save_frames, videos_in
from kpukit.inference.decode import suppress
from kpukit.inference.model import Model
from kpukit.labelling.words import Wanted
from kpukit.media.camera import read_frame
from kpukit.media.folders import natural_order, pictures_under
from kpukit.media.pictures import RARE_SUFFIXES, encode_jpeg, read_header, read_picture
from kpukit.media.video import VIDEO_SUFFIXES, is_video

_OUTPUT_SHOWN = 400  # the last characters that LabelMe printed, if it fails


def label(
    folder: str | Path,
    *,
    find: Wanted | None = None,
    finder: str | Path | None = None,
    model: str | Path | Model | None = None,
    threshold: float | None = None,
    only: Names | None = None,
    drop: Names | None = None,
    rename: Renames | None = None,
    open_editor: bool | None = None,
    not_classes: bool = False,
    reporter: Reporter = SILENT,
) -> list[Path]:
    """Draw boxes on the pictures that have no labels, from words or with a detector, and open them in LabelMe.

    LabelMe is installed apart, with `pip install labelme`. People's labels are never touched, and `find` learns from
    them. It replaces only its own unreviewed boxes, and shows them all in the page boxes.html, in the folder.

    Args:
        folder: The pictures. Their labels may lie outside it, in the data set that it is part of. Or a video,
            whose frames go into a new folder beside it.
        find: Draw boxes from English words, such as "cup, red ball". A class may have other words than its name, as
            in "cup=mug or teacup" or {"cup": ["mug", "teacup"]}. This needs `kpukit[find]`.
        finder: The labelling model for `find`: a folder that has it, or the name of an OWL-ViT on Hugging Face.
        model: A detector. Its boxes count in no score until you have saved them in LabelMe.
        threshold: The least score for a box. By default a detector's is its own, and `find` chooses one for each class.
        only: Keep just these of the detector's classes, such as "cat, dog".
        drop: Leave out these classes.
        rename: Give classes new names, such as "cat=pet, dog=pet" or {"cat": "pet"}. Those with one name are merged.
        open_editor: Open LabelMe, and wait until it is closed. By default it is opened unless `find` is given.
        not_classes: Let the model draw even in what looks like a folder for each class.
        reporter: Hears of the progress.

    Returns:
        The label files that the model wrote.

    Raises:
        KpukitError: If there are no pictures, the model or the data is a classifier's, or LabelMe is missing or fails.
            Also if `find` finds too little that it can trust. Then it writes only the page.

    Example:
        >>> written = kpukit.label("photos", find="cup, red ball")
        >>> written = kpukit.label("photos", model="runs/first", open_editor=False)
    """
    changes = ClassChanges.read(only, drop, rename)
    if find is not None and model is not None:
        raise KpukitError("`find` and `model` are two ways to draw the boxes. Give one of them.")
    request = read_request(find, finder, threshold, changes)
    if open_editor is None:
        open_editor = request is None
    folder, are_frames = _with_frames(Path(os.path.abspath(folder)), request is not None, not_classes, reporter)
    pictures = pictures_under(folder) if folder.is_dir() else []
    if not pictures:
        raise KpukitError(f"{folder} is not a folder of pictures. To take some, run `kpukit collect`.")
    detector = None if model is None else load(model, reporter=reporter)
    if detector and detector.card.task != "detector":
        raise KpukitError(f"{model} is a classifier, which draws no boxes. Give a detector.")
    pre_labelling = detector is not None or request is not None
    if changes and not pre_labelling:
        raise KpukitError("`only`, `drop` and `rename` choose among a model's classes. Add `model`.")
    new_names = changes.new_names(detector.card.labels) if detector else {}
    surveys = surveys_around(folder, len(pictures))
    if pre_labelling and not (not_classes or are_frames):
        _check_not_classes(folder, surveys)
    _check_nothing_is_lost(pictures, surveys, reporter, pre_labelling=pre_labelling, editing=open_editor)

    rare = [path for path in pictures if path.suffix.lower() in RARE_SUFFIXES]
    if rare:
        reporter.say(f"LabelMe cannot open {rare[0].suffix} files, so each gets a JPEG copy beside it.")
        _write_beside(rare, ".jpg", lambda path: encode_jpeg(read_picture(path)), "Copying", reporter)
        pictures = pictures_under(folder)
        surveys = surveys_around(folder, len(pictures))

    labelled = _annotations_of(pictures, surveys)
    if outside := [labels.source for labels in labelled.values() if not labels.source.is_relative_to(folder)]:
        reporter.say(f"{len(outside):,} of the pictures have labels outside the folder, such as {outside[0]}.")
    classes = _known_classes(folder, labelled, surveys)
    written = []
    if detector:
        classes.update(new_names.values())
        unlabelled = [path for path in pictures if path not in labelled]
        written = _pre_label(unlabelled, detector, threshold, new_names, reporter)
    if request:
        unlabelled = [path for path in pictures if path not in labelled or needs_boxes(labelled[path])]
        written, found_classes = label_from_words(folder, unlabelled, surveys, request, reporter)
        classes.update(found_classes)
    if open_editor:
        _warn_of_hidden_labels(labelled, reporter)
        _run_labelme(folder, sorted(classes, key=natural_order), reporter)
    return written


def _with_frames(place: Path, finding: bool, not_classes: bool, reporter: Reporter) -> tuple[Path, bool]:
    """Take the frames out of a video, or of a folder's. Gives the folder to label, and whether it has frames."""
    if is_video(place) and place.is_file():
        return save_frames(place, reporter), True
    if not place.is_dir():
        return place, False
    tree = Tree(place)
    if not tree.files(*VIDEO_SUFFIXES) or (tree.pictures and not finding):
        return place, False
    videos = videos_in(tree)
    frames_folders = set(map(frames_folder, videos))
    is_begun = any(picture.parent in frames_folders for picture in tree.pictures)
    if not (not_classes or is_begun) and class_places(tree, videos):
        raise KpukitError(
            f"{place} has a video or a folder for each class, and with boxes in it, it would no longer train a "
            "classifier. Label a copy. If these names are not classes, add `not_classes=True`."
        )
    for video in videos:
        save_frames(video, reporter)
    return place, bool(videos)


def _check_nothing_is_lost(
    pictures: list[Path], surveys: list[Survey], reporter: Reporter, *, pre_labelling: bool, editing: bool
) -> None:
    """Guard the labels that LabelMe would save over, and those that a model's guesses would seem to stand for."""
    for path, file in islice(surveys[0].unread.items(), 1):
        if pre_labelling and file.has_boxes:
            raise KpukitError(f"{path} cannot be used: {file.cause}. The model would draw on pictures that it labels.")
        reporter.warn(f"{path.name} is not shown or used: {file.cause}.")
    if not editing:
        return
    others = {*surveys[0].unread, *surveys[0].exported}
    for picture in pictures:
        if (path := picture.with_suffix(".json")) in others:
            raise KpukitError(
                f"{path} is another tool's label file, and LabelMe would save over it. "
                "Run `kpukit convert` on the folder, and label the copy."
            )


def _check_not_classes(folder: Path, surveys: list[Survey]) -> None:
    for found in surveys:
        if found.has_tags and any(picture.is_relative_to(folder) for picture in found.annotations):
            raise KpukitError(
                f"{found.tree.root} gives each picture a class, and with boxes in it, it would no longer train a "
                "classifier. Label a copy of the pictures."
            )
    if top := classifier_around(folder, surveys):
        raise KpukitError(
            f"{top} has a folder for each class, and with boxes in it, it would no longer train a classifier. "
            "Label a copy of the pictures. If these folders are not classes, add `not_classes=True`."
        )


def _annotations_of(pictures: list[Path], surveys: list[Survey]) -> dict[Path, Annotation]:
    """The labels of each picture that has any, as the nearest folder to find them reads them."""
    annotations = {}
    for found in reversed(surveys):  # the nearest last, so that it replaces the others
        for picture in pictures:
            if picture in found.annotations:
                annotations[picture] = found.annotations[picture]
    return annotations


def _known_classes(folder: Path, labelled: dict[Path, Annotation], surveys: list[Survey]) -> set[str]:
    """The classes of these pictures, and of the rest of their data set where the folders' names show that it is one."""
    tops = {inner.parent for inner in (folder, *folder.parents) if is_named_as_part(inner)}
    annotations = list(labelled.values())
    for found in surveys:
        if found.tree.root in tops:
            annotations += found.annotations.values()
    return {shape.name for annotation in annotations for shape in annotation.shapes}


def _pre_label(
    pictures: list[Path], model: Model, threshold: float | None, new_names: dict[str, str], reporter: Reporter
) -> list[Path]:
    if not pictures:
        reporter.say("Every picture has labels already, so the model has nothing to add.")
        return []

    def label_file(path: Path) -> bytes | None:
        size = read_header(path).size
        detections = model.predict_frame(read_frame(path), threshold, size=size)
        assert isinstance(detections, Detections)
        detections = _renamed(detections, new_names, model.card.iou)
        if not len(detections):
            return None  # an empty file would teach that whatever the model missed is background
        rows = detections.xyxy.astype(float).round(1).tolist()
        shapes = [LabelledShape(box.label, xyxy) for box, xyxy in zip(detections, rows, strict=True)]
        return labelme.unreviewed_file(path, size, shapes)

    written = _write_beside(pictures, ".json", label_file, "Pre-labelling", reporter)
    reporter.say(f"The model drew boxes on {len(written):,} of the {len(pictures):,} pictures that had no labels.")
    if written:
        reporter.say(
            f'Review each in LabelMe: correct its boxes, or tick "{labelme.RIGHT_FLAG}" under Flags. '
            "Until then, training takes them as they stand and no score uses them."
        )
    return written


def _renamed(detections: Detections, new_names: dict[str, str], iou: float) -> Detections:
    """The boxes of the classes that are kept. An object that two merged classes both found keeps its better box."""
    labels = tuple(dict.fromkeys(new_names.values()))
    wanted = np.flatnonzero([box.label in new_names for box in detections])
    classes = np.array([labels.index(new_names[detections[index].label]) for index in wanted.tolist()], np.intp)
    xyxy, scores = detections.xyxy[wanted], detections.scores[wanted]
    are_merged = len(labels) < len(new_names)
    kept = suppress(xyxy, scores, classes, iou) if are_merged else np.arange(len(wanted))
    return Detections(xyxy[kept], scores[kept], classes[kept], labels)


def _write_beside(
    pictures: list[Path], suffix: str, make: Callable[[Path], bytes | None], title: str, reporter: Reporter
) -> list[Path]:
    """Save what `make` gives for each picture under the picture's name with `suffix`, unless there is such a file."""

    def attempt(path: Path) -> bytes | UnreadablePicture | None:
        try:
            return make(path)
        except UnreadablePicture as error:
            return error

    written = []
    results = zip(pictures, on_all_cores(attempt, pictures), strict=True)
    with reporter.task(title, len(pictures)) as advance:
        for done, (picture, result) in enumerate(results, 1):
            path = picture.with_suffix(suffix)
            if isinstance(result, UnreadablePicture):
                reporter.warn(str(result))
            elif result and write_new(path, result):
                written.append(path)
            advance(done)
    return written


def _warn_of_hidden_labels(labelled: dict[Path, Annotation], reporter: Reporter) -> None:
    hidden = [labels.source for picture, labels in labelled.items() if labels.source != picture.with_suffix(".json")]
    if hidden:
        reporter.warn(
            f"{len(hidden):,} pictures have labels in files that LabelMe does not show, such as {hidden[0].name}. "
            "They will look unlabelled there: leave them as they are."
        )


def _run_labelme(folder: Path, classes: list[str], reporter: Reporter) -> None:
    program = shutil.which("labelme", path=sysconfig.get_path("scripts")) or shutil.which("labelme")
    if program is None:
        raise KpukitError("LabelMe, the editor, is not installed. Run `pip install labelme`, then this command again.")
    reporter.say(
        "Opening LabelMe. Draw a rectangle round every object (Ctrl+R), and go to the next picture with D.\n"
        f'On a picture that shows none, tick "{labelme.EMPTY_FLAG}" under Flags. '
        f'A box named like "cup{labelme.DOUBTFUL_MARK}" is a doubtful one from words: rename it or delete it.'
    )
    with tempfile.TemporaryDirectory() as scratch:
        command = [program, str(folder)]
        if classes:
            names = Path(scratch, "labels.txt")
            write_text(names, "\n".join(classes))
            command += ["--labels", str(names)]
        command += ["--flags", f"{labelme.EMPTY_FLAG},{labelme.RIGHT_FLAG}", "--logger-level", "warning"]
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if process.returncode:
        output = " ".join(process.stderr.split())[-_OUTPUT_SHOWN:]
        raise KpukitError(
            f"LabelMe stopped with code {process.returncode}. What it saved is kept, so run this command again. If no "
            f"window opened, it needs a desktop with Qt's libraries. It said: {output or 'nothing'}"
        )
