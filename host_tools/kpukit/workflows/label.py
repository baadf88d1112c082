"""Labelling pictures in LabelMe, with a model's boxes to start from."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from kpukit.data.formats import labelme
from kpukit.data.formats.base import Shape
from kpukit.data.names import LABEL_FOLDERS, PICTURE_FOLDERS, natural_order
from kpukit.data.pictures import UnreadablePicture, read_picture
from kpukit.data.survey import Survey, survey
from kpukit.data.tree import pictures_under
from kpukit.data.writing import write_new, write_text
from kpukit.detection.results import Detections
from kpukit.errors import KpukitError
from kpukit.parallel import on_all_cores
from kpukit.progress import SILENT, Reporter
from kpukit.sim.model import Model, load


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
    pictures = pictures_under(folder) if folder.is_dir() else []
    if not pictures:
        raise KpukitError(f"{folder} is not a folder of pictures. To take some, run `kpukit collect`.")
    found = survey(_data_set_around(folder))
    classes = {shape.name for annotation in found.annotations.values() for shape in annotation.shapes}
    written = []
    if model is not None:
        detector = load(model)
        if detector.card.task != "detector":
            raise KpukitError(f"{model} is a classifier, which draws no boxes. Give a detector.")
        classes |= set(detector.card.labels)
        written = _pre_label([p for p in pictures if p not in found.annotations], detector, threshold, reporter)
    if open_editor:
        _warn_of_hidden_labels(pictures, found, reporter)
        _run_labelme(folder, sorted(classes, key=natural_order), reporter)
    return written


def _data_set_around(folder: Path) -> Path:
    """Given images/ or images/train/, the folder that also holds their labels."""
    for inner in (folder, folder.parent):
        if inner.name.lower() in PICTURE_FOLDERS and LABEL_FOLDERS & {
            name.lower() for name in os.listdir(inner.parent)
        }:
            return inner.parent
    return folder


def _pre_label(pictures: list[Path], model: Model, threshold: float | None, reporter: Reporter) -> list[Path]:
    if not pictures:
        reporter.say("Every picture has labels already, so the model has nothing to add.")
        return []

    def label_file(path: Path) -> bytes | UnreadablePicture | None:
        try:
            picture = read_picture(path)
        except UnreadablePicture as error:
            return error
        found = model.predict(picture, threshold)
        assert isinstance(found, Detections)
        boxes = found.boxes.astype(float).round(1).tolist()
        shapes = [Shape(box.label, corners) for box, corners in zip(found, boxes, strict=True)]
        # No file where nothing was found: an empty one would teach that whatever the model missed is background.
        return labelme.document(path, (picture.shape[1], picture.shape[0]), shapes) if shapes else None

    written = []
    with reporter.task("Pre-labelling", len(pictures)) as advance:
        for done, (path, result) in enumerate(zip(pictures, on_all_cores(label_file, pictures), strict=True), 1):
            if isinstance(result, UnreadablePicture):
                reporter.warn(str(result))
            elif result and write_new(path.with_suffix(".json"), result):
                written.append(path.with_suffix(".json"))
            advance(done)
    reporter.say(f"The model drew boxes on {len(written):,} of the {len(pictures):,} pictures that had no labels.")
    if written:
        reporter.say("Correct them before you train: training takes them as they stand.")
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
    reporter.say("Opening LabelMe. Draw a rectangle round every object (Ctrl+R), and go to the next picture with D.")
    with tempfile.TemporaryDirectory() as scratch:
        write_text(names := Path(scratch, "labels.txt"), "\n".join(classes))
        command = [program, str(folder), *(["--labels", str(names)] if classes else [])]
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if ended.returncode:
        said = " ".join(ended.stderr.split())[-400:]
        raise KpukitError(
            f"LabelMe stopped with code {ended.returncode}. Run it on a desktop, with Qt's libraries. It said: {said}"
        )
