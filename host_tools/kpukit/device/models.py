"""Finds what a user calls MODEL: a kmodel, a package, a run folder or the name of a ready-made model."""

from importlib import resources
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.device.flashmap import FLASH_SIZE
from kpukit.device.kfpkg import is_package, read_package
from kpukit.kmodel.model_file import ModelFile
from kpukit.kmodel.v3 import LATER_MAGIC, V3_MAGIC

_OTHER_FILES = dict.fromkeys(
    [".keras", ".h5", ".tflite", ".onnx"], "is not compiled yet. Make a kmodel of it: kpukit compile NET --data DATA"
) | {".smodel": "is encrypted for one board, and nothing else can read it. Give a plain .kmodel."}


def ready_made() -> dict[str, Path]:
    """The models that come with kpukit, by name."""
    return {path.stem: path for path in sorted(Path(str(resources.files("kpukit.models"))).glob("*.kmodel"))}


def model_bytes(model: str | Path) -> bytes:
    """The unchecked bytes of a .kmodel, of the one in a .kfpkg or run folder, or of a ready-made model."""
    path = Path(model)
    if (path / "model.kmodel").is_file():
        path /= "model.kmodel"
    elif not path.is_file():
        known = ready_made()
        if str(model) not in known:
            others = f", or one of these names: {', '.join(known)}" if known else ""
            fault = "is a folder with no model.kmodel" if path.is_dir() else "does not exist"
            raise KpukitError(f"{model} {fault}. Give a .kmodel or .kfpkg file{others}.")
        path = known[str(model)]
    if path.suffix == ".keras" and (beside := path.with_suffix(".kmodel")).is_file():
        raise KpukitError(f"{model} is the float network, which the board cannot run. Give {beside}.")
    if other := _OTHER_FILES.get(path.suffix.lower()):
        raise KpukitError(f"{model} {other}")
    if path.stat().st_size > FLASH_SIZE:
        raise KpukitError(f"{model} is larger than the board's 16 MiB of flash. Give a .kmodel or .kfpkg file.")
    content = path.read_bytes()
    return _packaged_model(content, str(model)) if is_package(content) else content


def _packaged_model(package: bytes, name: str) -> bytes:
    models = [entry for entry in read_package(package, name) if entry.data.startswith((V3_MAGIC, LATER_MAGIC))]
    if not models:
        raise KpukitError(f"{name} holds no kmodel. To write it to a board as it is, use `kpukit flash`.")
    if len(models) > 1:
        names = ", ".join(entry.name for entry in models)
        raise KpukitError(f"{name} holds several kmodels ({names}). Unzip it and give the one you mean.")
    return models[0].data


def read_model(model: str | Path) -> ModelFile:
    return ModelFile.from_bytes(model_bytes(model), str(model))
