"""Finds what a user calls MODEL: a kmodel, a package, a run folder or the name of a ready-made model."""

import os
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from kpukit.core.downloads import Download, DownloadFailed, fetch
from kpukit.core.errors import KpukitError
from kpukit.core.files import cache_dir
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.flashmap import FLASH_SIZE
from kpukit.device.kfpkg import is_package, read_package
from kpukit.kmodel.model_file import ModelFile
from kpukit.kmodel.public import PUBLIC_MODELS
from kpukit.kmodel.v3 import LATER_MAGIC, V3_MAGIC

if TYPE_CHECKING:  # it imports OpenCV, which `inspect` does not wait for
    from kpukit.inference.model import Model

_MODEL_NAME = "model.kmodel"  # in a run folder
_FLOAT_NETWORKS = (".keras", ".h5", ".tflite", ".onnx")


def ready_made() -> dict[str, Path]:
    """The models that come with kpukit, by name."""
    folder = Path(str(resources.files("kpukit.models")))
    return {path.stem: path for path in sorted(folder.glob("*.kmodel"))}


def read_model(model: "str | Path | Model", reporter: Reporter = SILENT) -> ModelFile:
    """Read a model and check it.

    Args:
        model: A .kmodel, a .kfpkg, a run folder, the name of a ready-made model, or a model that is loaded already.
        reporter: Is told if "face" or "voc20" has to be downloaded.

    Raises:
        KpukitError: If it is none of those, or the model or its card is damaged.
    """
    if not isinstance(model, str | os.PathLike):
        return model.file
    return ModelFile.from_bytes(model_bytes(model, reporter), str(model))


def model_bytes(model: str | Path, reporter: Reporter = SILENT) -> bytes:
    """Read a model's bytes, with no check of what they hold.

    Args:
        model: A .kmodel, a .kfpkg, a run folder or the name of a ready-made model.
        reporter: Is told if it has to be downloaded.

    Raises:
        KpukitError: If it does not exist, is another kind of file, or is larger than the board's flash.
    """
    path = _find(model, reporter)
    compiled = path.with_suffix(".kmodel")
    if path.suffix == ".keras" and compiled.is_file():
        raise KpukitError(f"{model} is the float network, which the board cannot run. Give {compiled}.")
    if path.suffix.lower() in _FLOAT_NETWORKS:
        raise KpukitError(f"{model} is not compiled yet. Make a kmodel of it: kpukit compile NET --data DATA")
    if path.suffix.lower() == ".smodel":
        raise KpukitError(f"{model} is encrypted for one board, and nothing else can read it. Give a plain .kmodel.")
    if path.stat().st_size > FLASH_SIZE:
        raise KpukitError(f"{model} is larger than the board's 16 MiB of flash. Give a .kmodel or .kfpkg file.")
    content = path.read_bytes()
    return _packaged_model(content, str(model)) if is_package(content) else content


def _find(model: str | Path, reporter: Reporter) -> Path:
    path = Path(model)
    if (path / _MODEL_NAME).is_file():
        return path / _MODEL_NAME
    if path.is_file():
        return path
    known = ready_made()
    if str(model) in known:
        return known[str(model)]
    if str(model) in PUBLIC_MODELS:
        return _fetch(PUBLIC_MODELS[str(model)].download, reporter)
    others = f", or one of these names: {', '.join(sorted([*known, *PUBLIC_MODELS]))}"
    cause = f"is a folder with no {_MODEL_NAME}" if path.is_dir() else "does not exist"
    raise KpukitError(f"{model} {cause}. Give a .kmodel or .kfpkg file{others}.")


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
        raise KpukitError(f"{name} holds no kmodel. To write it to a board as it is, use `kpukit flash`.")
    if len(models) > 1:
        names = ", ".join(entry.name for entry in models)
        raise KpukitError(f"{name} holds several kmodels ({names}). Unzip it and give the one you mean.")
    return models[0].data
