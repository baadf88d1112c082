"""Finds what a user calls MODEL: a kmodel, a package, a folder or zip with one, or a ready-made model's name."""

import os
import zipfile
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kpukit.core.card import Card
from kpukit.core.downloads import Download, DownloadFailed, fetch
from kpukit.core.errors import KpukitError
from kpukit.core.files import cache_dir
from kpukit.core.progress import SILENT, Reporter
from kpukit.core.shell import quoted
from kpukit.device.flashmap import FLASH_SIZE
from kpukit.device.kfpkg import LIST_NAME, is_package, read_package
from kpukit.device.kinds import ENCRYPTED_MODEL, LOCKED_MODEL, kind_of
from kpukit.kmodel.card import with_card
from kpukit.kmodel.card_fit import check_takes_picture, new_card, unused_outputs
from kpukit.kmodel.model_file import ModelFile
from kpukit.kmodel.public import PUBLIC_MODELS
from kpukit.kmodel.v3 import LATER_MAGIC, V3_MAGIC, Kmodel

if TYPE_CHECKING:  # it imports OpenCV, which `inspect` does not wait for
    from kpukit.device.projects import Project
    from kpukit.inference.model import Model

MODEL_NAME = "model.kmodel"  # in a run folder
_FLOAT_NETWORKS = (".keras", ".h5", ".tflite", ".onnx")
_KINDS_BY_SUFFIX = {".smodel": ENCRYPTED_MODEL, ".emodel": LOCKED_MODEL}
_GIVE_A_MODEL = "Give a .kmodel or .kfpkg file."
_KEEP_SCORES = {"labels", "threshold"}  # neither changes mAP or accuracy


class FoundModel(NamedTuple):
    """A model's file, its bytes, and the folder or zip that was given for it, if one was."""

    path: Path
    data: bytes
    project: "Project | None"


def ready_made() -> dict[str, Path]:
    """The models that come with kpukit, by name."""
    folder = Path(str(resources.files("kpukit.models")))
    return {path.stem: path for path in sorted(folder.glob("*.kmodel"))}


def read_model(model: "str | Path | Model", reporter: Reporter = SILENT) -> ModelFile:
    """Read a model and check it. One in a folder or zip gets its card from the files that came with it.

    Args:
        model: A .kmodel, a .kfpkg, a folder or zip with one, the name of a ready-made model, or a loaded model.
        reporter: Is told if "face" or "voc20" has to be downloaded, and of what was assumed in making a card.

    Raises:
        KpukitError: If it is none of those, or the model or its card is damaged.
    """
    if not isinstance(model, str | os.PathLike):
        return model.file
    found = find_model(model, reporter)
    file = ModelFile.from_bytes(found.data, str(model))
    if found.project is None or has_own_card(file):
        return file
    file = _with_project_card(file, found.project)
    for note in file.notes if file.card else ():
        reporter.say(note)
    return file


def model_bytes(model: str | Path, reporter: Reporter = SILENT) -> bytes:
    """Read a model's bytes, as `find_model` does."""
    return find_model(model, reporter).data


def find_model(model: str | Path, reporter: Reporter = SILENT) -> FoundModel:
    """Find a model's file and read it, with no check of its layers.

    Args:
        model: A .kmodel, a .kfpkg, a folder or zip with one, or the name of a ready-made model.
        reporter: Is told if it has to be downloaded.

    Raises:
        KpukitError: If it does not exist, is another kind of file, or is larger than the board's flash.
    """
    path = _find(model, reporter)
    project = _project_at(path, str(model))
    if project is None:
        return FoundModel(path, _read(path, str(model)), None)
    if project.model is None:
        if any(project.ending_in(suffix) for suffix in _FLOAT_NETWORKS):
            raise _not_compiled(str(model))
        kind = "folder" if path.is_dir() else "zip"
        raise KpukitError(f"{model} is a {kind} with no {MODEL_NAME}, nor any other kmodel. {_what_to_give()}")
    return FoundModel(project.model, _read(project.model, f"{project.model.name} in {model}"), project)


def has_own_card(file: ModelFile) -> bool:
    """Whether a model has a card, other than one that it gets for being a well-known model."""
    return file.card is not None and all(file.card is not public.card for public in PUBLIC_MODELS.values())


def changed_card(kmodel: Kmodel, old: Card | None, given: dict[str, Any], found: dict[str, Any], name: str) -> Card:
    """Make a model's card, or change it.

    Args:
        kmodel: The model.
        old: Its card, if it has one. Other fields are kept, but for scores that no longer hold.
        given: Fields from the user.
        found: Fields from the model's script, which give way to those.
        name: What an error calls the model.

    Raises:
        KpukitError: If there are no labels, or the fields do not fit the model.
    """
    check_takes_picture(kmodel)
    changes = found | given
    if "crop" in given:
        changes |= {"padding": (0, 0), "shift_y": 0}
    labels = changes.get("labels", old.labels if old else ())
    anchors = changes.get("anchors", old.anchors if old else ())
    if not labels:
        raise KpukitError(
            f'{name} has no labels yet. Give its `script`, or `labels="A,B"` and for a detector `anchors` too.'
        )
    fresh = new_card(kmodel.input_shape, kmodel.outputs[0].shape, labels, anchors, any_size="anchors" not in given)
    changed = replace(old or fresh, task=fresh.task, **changes)
    if changes.keys() <= _KEEP_SCORES:
        return changed
    return replace(changed, scores={}, remark="")


def _with_project_card(file: ModelFile, project: "Project") -> ModelFile:
    """The model with the card that its folder describes, or else with a note on why there is none."""
    try:
        findings = project.findings(file, {})
        if not findings.fields:
            return replace(file, notes=(*file.notes, *findings.notes))
        card = changed_card(file.kmodel, file.card, {}, findings.fields, file.name)
        data = with_card(file.data, card)
    except KpukitError as error:
        reason = f"The files in {project.name} give no card, so `kpukit card` must make one. {error}"
        return replace(file, notes=(*file.notes, reason))
    source = f"The card was made from the files in {project.name}. `kpukit card` can change it and save it."
    notes = (*file.notes, source, *findings.notes, *filter(None, [unused_outputs(file.kmodel)]))
    return replace(file, data=data, card=card, notes=notes)


def _read(path: Path, name: str) -> bytes:
    compiled = path.with_suffix(".kmodel")
    if path.suffix == ".keras" and compiled.is_file():
        raise KpukitError(f"{name} is the float network, which the board cannot run. Give {compiled}.")
    if path.suffix.lower() in _FLOAT_NETWORKS:
        raise _not_compiled(name)
    if path.suffix.lower() == ".py":
        raise KpukitError(f"{name} is a script. Give its model, or the folder that holds both.")
    if path.stat().st_size > FLASH_SIZE:
        raise KpukitError(f"{name} is larger than the board's 16 MiB of flash. {_GIVE_A_MODEL}")
    content = path.read_bytes()
    if content.startswith((V3_MAGIC, LATER_MAGIC)):
        return content
    if is_package(content) and path.suffix.lower() not in _KINDS_BY_SUFFIX:
        return _packaged_model(content, name)
    if kind := _KINDS_BY_SUFFIX.get(path.suffix.lower()) or kind_of(content):
        raise KpukitError(f"{name} is {kind.name}. {kind.advice or _GIVE_A_MODEL}")
    return content


def _not_compiled(name: str) -> KpukitError:
    return KpukitError(f"{name} is not compiled yet. Make a kmodel of it: kpukit compile {quoted(name)} --data DATA")


def _find(model: str | Path, reporter: Reporter) -> Path:
    """A name means the ready-made model even where a folder has that name, unless it is a run folder."""
    path = Path(model)
    if path.is_file() or (path / MODEL_NAME).is_file():
        return path
    known = ready_made()
    if str(model) in known:
        return known[str(model)]
    if str(model) in PUBLIC_MODELS:
        return _fetch(PUBLIC_MODELS[str(model)].download, reporter)
    if not path.is_dir():
        raise KpukitError(f"{model} does not exist. {_what_to_give()}")
    return path


def _what_to_give() -> str:
    names = ", ".join(sorted([*ready_made(), *PUBLIC_MODELS]))
    return f"Give a .kmodel or .kfpkg file, or one of these names: {names}."


def _project_at(path: Path, name: str) -> "Project | None":
    """The folder or the unpacked zip, if `path` is one. A package is no such zip, whatever it is called."""
    if not (path.is_dir() or path.suffix.lower() == ".zip"):
        return None
    from kpukit.data.archive import unpacked  # these two are slow to import, and most models are plain files
    from kpukit.device.projects import Project

    if path.is_dir():
        return Project(path, name)
    if not zipfile.is_zipfile(path):
        return None
    project = Project(unpacked(path), name)
    return None if (project.folder / LIST_NAME).is_file() else project


def _fetch(download: Download, reporter: Reporter) -> Path:
    try:
        return fetch(download, cache_dir() / "models" / download.name, reporter)
    except DownloadFailed as error:
        advice = "Try again when online. Or download that file on another computer, and give its path."
        raise KpukitError(f"{error} {advice}") from error


def _packaged_model(package: bytes, name: str) -> bytes:
    entries = read_package(package, name)
    models = [entry for entry in entries if entry.data.startswith((V3_MAGIC, LATER_MAGIC))]
    if not models:
        for entry in entries:
            if not entry.wrapped and (kind := kind_of(entry.data)) and kind.advice:
                raise KpukitError(f"{entry.name} in {name} is {kind.name}. {kind.advice}")
        raise KpukitError(f"{name} holds no kmodel. To write it to a board as it is, use `kpukit flash`.")
    if len(models) > 1:
        names = ", ".join(entry.name for entry in models)
        raise KpukitError(f"{name} holds several kmodels ({names}). Unzip it and give the one you mean.")
    return models[0].data
