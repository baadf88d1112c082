"""Puts a script, or kpukit's firmware, on a simulated board with its models and files."""

from collections.abc import Mapping
from pathlib import Path

from kpukit.core.card import Card
from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter
from kpukit.device import kfpkg
from kpukit.device.edits import MAX_SCRIPT_BYTES, GivenSettings, settings_for
from kpukit.device.flashmap import MODEL_ADDRESS
from kpukit.device.models import read_model
from kpukit.device.settings import Settings
from kpukit.inference.model import Model
from kpukit.kmodel.model_file import ModelFile
from kpukit.virtual.maixpy.board import Board

AnyModel = str | Path | bytes | Model
Models = AnyModel | Mapping[int | str, AnyModel]  # one, or several by flash address or path on the board


def _model_file(model: AnyModel) -> ModelFile:
    if isinstance(model, Model):
        return model.file
    return ModelFile.from_bytes(model) if isinstance(model, bytes) else read_model(model)


def install_model(
    board: Board, model: Models | None, given: GivenSettings, reporter: Reporter
) -> tuple[Card, Settings]:
    """Put a model in flash for kpukit's firmware, as `deploy` does.

    Args:
        board: The simulated board.
        model: One model, with a card.
        given: Settings, which win over those edited in the run's main.py.
        reporter: Is told which settings were taken from that file.

    Returns:
        The model's card, and the settings that main.py is to have.

    Raises:
        KpukitError: If there is not just one model, or the settings do not suit it.
    """
    if model is None or isinstance(model, Mapping):
        raise KpukitError("kpukit's firmware runs one model, at its usual place. Give --model MODEL, or a SCRIPT.")
    file = _model_file(model)
    card = file.require_card()
    settings = settings_for(file.name, given, reporter)
    for warning in settings.check(card.labels, card.task):
        reporter.warn(warning)
    board.store(settings.address, file.board_data)
    return card, settings


def install_script(board: Board, script: Path, model: Models | None) -> str:
    """The script's folder is /flash, and the card as well if the script names /sd."""
    if not script.is_file():
        raise KpukitError(f"{script} is not a file. Give a MaixPy script, or none to run kpukit's firmware.")
    too_big = script.stat().st_size > MAX_SCRIPT_BYTES
    text = "" if too_big else script.read_text("utf-8-sig", "replace")
    if too_big or "\0" in text:
        raise KpukitError(
            f"{script} is not a script that the board could read: UTF-8 text of at most {MAX_SCRIPT_BYTES >> 10} KiB. "
            "Save it as UTF-8. A model goes after --model, and pictures after --source."
        )
    board.filesystem.host_folders["/flash"] = script.parent
    if "/sd" in text:
        insert_sd(board, script.parent)
    if isinstance(model, Mapping):
        for place, each in model.items():
            board.store(place, _model_file(each).data)
    elif len(entries := _package_entries(model)) > 1:
        for entry in entries:
            board.store(entry.address, entry.data)
    elif model is not None:
        board.movable_model = _model_file(model).data
        board.store(MODEL_ADDRESS, board.movable_model)
    return text


def _package_entries(model: AnyModel | None) -> list[kfpkg.Entry]:
    """What a .kfpkg holds besides MaixPy itself."""
    if isinstance(model, str | Path) and Path(model).suffix.lower() == ".kfpkg" and Path(model).is_file():
        return [entry for entry in kfpkg.read_package(Path(model).read_bytes(), str(model)) if not entry.wrapped]
    return []


def insert_sd(board: Board, folder: Path) -> None:
    if not folder.is_dir():
        raise KpukitError(f"{folder} is not a folder. Give the folder whose files would be on the SD card.")
    board.sd, board.filesystem.host_folders["/sd"] = True, folder
