"""Labelling pictures in LabelMe, with a model's boxes to start from."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path

from kpukit.api.models import load
from kpukit.core.errors import KpukitError, UnreadablePicture
from kpukit.core.files import write_new, write_text
from kpukit.core.parallel import on_all_cores
from kpukit.core.predictions import Detections
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.formats import labelme
from kpukit.data.formats.base import Annotation, LabelledShape
from kpukit.data.surroundings import classifier_around, is_part, surveys_around
from kpukit.data.survey import Survey
from kpukit.inference.model import Model
from kpukit.media.camera import read_frame
from kpukit.media.folders import natural_order, pictures_under
from kpukit.media.pictures import RARE_SUFFIXES, encode_jpeg, read_header, read_picture


def label(
    folder: Path,
    *,
    model: str | Path | None = None,
    threshold: float | None = None,
    open_editor: bool = True,
    not_classes: bool = False,
    reporter: Reporter = SILENT,
) -> list[Path]:
    """Let a model draw boxes on the pictures that have no labels, then open LabelMe.

    Args:
        folder: The pictures. Their labels may lie outside it, in the data set that it is part of.
        model: A detector. Its boxes are marked as unreviewed until a person saves them in LabelMe.
        threshold: The least score for such a box, in place of the card's.
        open_editor: Whether to open LabelMe.
        not_classes: Let the model draw even in what looks like a folder for each class.
        reporter: Hears of the progress.

    Returns:
        The label files that the model wrote.

    Raises:
        KpukitError: If there are no pictures, the model or the data is a classifier's, or LabelMe fails.
    """
    folder = Path(os.path.abspath(folder))
    if not folder.is_dir() or not (pictures := pictures_under(folder)):
        raise KpukitError(f"{folder} is not a folder of pictures. To take some, run `kpukit collect`.")
    detector = None if model is None else load(model)
    if detector and detector.card.task != "detector":
        raise KpukitError(f"{model} is a classifier, which draws no boxes. Give a detector.")
    surveys = list(surveys_around(folder, len(pictures)))
    if detector and not not_classes and (top := classifier_around(folder, surveys)):
        raise KpukitError(
            f"{top} has a folder for each class, and with boxes in it, it would no longer train a classifier. "
            "Label a copy of the pictures. If these folders are not classes, add --not-classes."
        )
    if rare := [path for path in pictures if path.suffix.lower() in RARE_SUFFIXES]:
        reporter.say(f"LabelMe cannot open {rare[0].suffix} files, so each gets a JPEG copy beside it.")
        _write_beside(rare, ".jpg", lambda path: encode_jpeg(read_picture(path)), "Copying", reporter)
        pictures = pictures_under(folder)
        surveys = list(surveys_around(folder, len(pictures)))
    labelled = _labels_of(pictures, surveys)
    classes = _classes(folder, labelled, surveys)
    written = []
    if detector:
        classes |= set(detector.card.labels)
        written = _pre_label([p for p in pictures if p not in labelled], detector, threshold, reporter)
    if open_editor:
        _warn_of_hidden_labels(labelled, reporter)
        _run_labelme(folder, sorted(classes, key=natural_order), reporter)
    return written


def _labels_of(pictures: list[Path], surveys: list[Survey]) -> dict[Path, Annotation]:
    """The labels of each picture that has any, as the nearest folder to find them reads them."""
    nearest_last = reversed(surveys)
    return {each: found.annotations[each] for found in nearest_last for each in pictures if each in found.annotations}


def _classes(folder: Path, labelled: dict[Path, Annotation], surveys: list[Survey]) -> set[str]:
    """The classes of these pictures, and of the rest of their data set where the folders' names show that it is one."""
    tops = {inner.parent for inner in (folder, *folder.parents) if is_part(inner)}
    others = [labels for found in surveys if found.tree.root in tops for labels in found.annotations.values()]
    return {shape.name for labels in (*labelled.values(), *others) for shape in labels.shapes}


def _pre_label(pictures: list[Path], model: Model, threshold: float | None, reporter: Reporter) -> list[Path]:
    if not pictures:
        reporter.say("Every picture has labels already, so the model has nothing to add.")
        return []

    def label_file(path: Path) -> bytes | None:
        size = read_header(path).size
        found = model.predict_frame(read_frame(path), threshold, size=size)
        assert isinstance(found, Detections)
        boxes = found.xyxy.astype(float).round(1).tolist()
        shapes = [LabelledShape(box.label, corners) for box, corners in zip(found, boxes, strict=True)]
        # No file where nothing was found: an empty one would teach that whatever the model missed is background.
        return labelme.document(path, size, shapes) if shapes else None

    written = _write_beside(pictures, ".json", label_file, "Pre-labelling", reporter)
    reporter.say(f"The model drew boxes on {len(written):,} of the {len(pictures):,} pictures that had no labels.")
    if written:
        reporter.say(
            f'Review each in LabelMe: correct its boxes, or tick "{labelme.RIGHT_FLAG}" under Flags. '
            "Until then, training takes them as they stand and no score uses them."
        )
    return written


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
    with reporter.task(title, len(pictures)) as advance:
        for done, (path, result) in enumerate(zip(pictures, on_all_cores(attempt, pictures), strict=True), 1):
            if isinstance(result, UnreadablePicture):
                reporter.warn(str(result))
            elif result and write_new(path.with_suffix(suffix), result):
                written.append(path.with_suffix(suffix))
            advance(done)
    return written


def _warn_of_hidden_labels(labelled: dict[Path, Annotation], reporter: Reporter) -> None:
    if hidden := [labels.source for path, labels in labelled.items() if labels.source != path.with_suffix(".json")]:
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
        f'On a picture that shows none, tick "{labelme.EMPTY_FLAG}" under Flags.'
    )
    with tempfile.TemporaryDirectory() as scratch:
        write_text(names := Path(scratch, "labels.txt"), "\n".join(classes))
        command = [program, str(folder), *(["--labels", str(names)] if classes else [])]
        command += ["--flags", f"{labelme.EMPTY_FLAG},{labelme.RIGHT_FLAG}", "--logger-level", "warning"]
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if ended.returncode:
        said = " ".join(ended.stderr.split())[-400:]
        raise KpukitError(
            f"LabelMe stopped with code {ended.returncode}. What it saved is kept, so run this command again. If no "
            f"window opened, it needs a desktop with Qt's libraries. It said: {said or 'nothing'}"
        )
