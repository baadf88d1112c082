"""Labelling pictures in LabelMe, with a model's boxes to start from."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path

from kpukit.data.formats import labelme
from kpukit.data.formats.base import Shape
from kpukit.data.names import LABEL_FOLDERS, PICTURE_FOLDERS, natural_order
from kpukit.data.pictures import RARE_SUFFIXES, UnreadablePicture, encode_jpeg, read_header, read_picture
from kpukit.data.survey import Survey, survey
from kpukit.data.tree import pictures_under
from kpukit.data.writing import write_new, write_text
from kpukit.detection.capture import read_frame
from kpukit.detection.results import Detections
from kpukit.errors import KpukitError
from kpukit.parallel import on_all_cores
from kpukit.progress import SILENT, Reporter
from kpukit.sim.model import Model, load

_EMPTY_FLAG = "no objects"  # LabelMe saves only what was changed, and ticking a flag is a change


def label(
    folder: Path,
    *,
    model: str | Path | None = None,
    threshold: float | None = None,
    open_editor: bool = True,
    reporter: Reporter = SILENT,
) -> list[Path]:
    """Pre-label with `model` the pictures that have no labels, then open LabelMe. Gives the files the model wrote."""
    folder = Path(os.path.abspath(folder))
    if not folder.is_dir() or not (pictures := pictures_under(folder)):
        raise KpukitError(f"{folder} is not a folder of pictures. To take some, run `kpukit collect`.")
    detector = None if model is None else load(model)
    if detector and detector.card.task != "detector":
        raise KpukitError(f"{model} is a classifier, which draws no boxes. Give a detector.")
    if rare := [path for path in pictures if path.suffix.lower() in RARE_SUFFIXES]:
        reporter.say(f"LabelMe cannot open {rare[0].suffix} files, so each gets a JPEG copy beside it.")
        _write_beside(rare, ".jpg", lambda path: encode_jpeg(read_picture(path)), "Copying", reporter)
        pictures = pictures_under(folder)
    found = survey(_data_set_around(folder))
    classes = {shape.name for annotation in found.annotations.values() for shape in annotation.shapes}
    written = []
    if detector:
        classes |= set(detector.card.labels)
        written = _pre_label([p for p in pictures if p not in found.annotations], detector, threshold, reporter)
    if open_editor:
        _warn_of_hidden_labels(pictures, found, reporter)
        _run_labelme(folder, sorted(classes, key=natural_order), reporter)
    return written


def _data_set_around(folder: Path) -> Path:
    """Given images/ or images/train/, the folder that also holds their labels."""
    for inner in (folder, folder.parent):
        if inner.name.lower() in PICTURE_FOLDERS and LABEL_FOLDERS & set(map(str.lower, os.listdir(inner.parent))):
            return inner.parent
    return folder


def _pre_label(pictures: list[Path], model: Model, threshold: float | None, reporter: Reporter) -> list[Path]:
    if not pictures:
        reporter.say("Every picture has labels already, so the model has nothing to add.")
        return []

    def label_file(path: Path) -> bytes | None:
        size = read_header(path).size
        found = model.predict_frame(read_frame(path), threshold, size=size)
        assert isinstance(found, Detections)
        boxes = found.boxes.astype(float).round(1).tolist()
        shapes = [Shape(box.label, corners) for box, corners in zip(found, boxes, strict=True)]
        # No file where nothing was found: an empty one would teach that whatever the model missed is background.
        return labelme.document(path, size, shapes) if shapes else None

    written = _write_beside(pictures, ".json", label_file, "Pre-labelling", reporter)
    reporter.say(f"The model drew boxes on {len(written):,} of the {len(pictures):,} pictures that had no labels.")
    if written:
        reporter.say("Correct them before you train: training takes them as they stand.")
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


def _warn_of_hidden_labels(pictures: list[Path], found: Survey, reporter: Reporter) -> None:
    sources = [(path, found.annotations[path].source) for path in pictures if path in found.annotations]
    if hidden := [source for path, source in sources if source != path.with_suffix(".json")]:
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
        f'On a picture that shows none, tick "{_EMPTY_FLAG}" under Flags.'
    )
    with tempfile.TemporaryDirectory() as scratch:
        write_text(names := Path(scratch, "labels.txt"), "\n".join(classes))
        command = [program, str(folder), *(["--labels", str(names)] if classes else [])]
        command += ["--flags", _EMPTY_FLAG, "--logger-level", "warning"]
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if ended.returncode:
        said = " ".join(ended.stderr.split())[-400:]
        raise KpukitError(
            f"LabelMe stopped with code {ended.returncode}. What it saved is kept, so run this command again. If no "
            f"window opened, it needs a desktop with Qt's libraries. It said: {said or 'nothing'}"
        )
