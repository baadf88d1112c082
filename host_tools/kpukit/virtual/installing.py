"""Puts a script, or kpukit's firmware, on a simulated board with its models and files."""

import json
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path

from kpukit.core.card import Card
from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter
from kpukit.device import kfpkg
from kpukit.device.apps import read_app
from kpukit.device.edits import GivenSettings, settings_for
from kpukit.device.flashmap import MODEL_ADDRESS
from kpukit.device.helpers import WIFI_NAME
from kpukit.device.images import FirmwareImage, read_image
from kpukit.device.models import model_bytes, read_model
from kpukit.device.scripts.syntax import MAX_SCRIPT_BYTES
from kpukit.device.settings import Settings
from kpukit.inference.model import Model
from kpukit.kmodel.model_file import ModelFile
from kpukit.virtual.board import DRIVES, FLASH_DRIVE, SimulatedBoard
from kpukit.virtual.pins import MAIXDUINO_PIN_NAMES

BoardModel = str | Path | bytes | Model
BoardModels = BoardModel | Mapping[int | str, BoardModel]  # one, or several by flash address or path on the board


def install_model(
    board: SimulatedBoard, model: BoardModels | None, given: GivenSettings, reporter: Reporter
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
        raise KpukitError("kpukit's firmware runs one model, at its usual place. Give `model=MODEL`, or a `script`.")
    file = model_file(model)
    card = file.require_card()
    settings = settings_for(file.name, given, reporter)
    for warning in settings.check(card.labels, card.task):
        reporter.warn(warning)
    board.store(settings.address, file.board_data)
    return card, settings.for_model(card.labels, card.task)


def store_app(board: SimulatedBoard, path: str | Path) -> None:
    """Put an app's files on a board, as `deploy` does. Any SD card must be in by now.

    Raises:
        KpukitError: If the app cannot be read, or has a mistake.
    """
    app = read_app(path)
    for drive in DRIVES if board.sd else (FLASH_DRIVE,):
        for name, content in app.files.items():
            board.preload(f"{drive}/{name}", content)
    if app.wifi:
        board.preload(f"{FLASH_DRIVE}/{WIFI_NAME}", app.wifi)


def install_script(board: SimulatedBoard, script: Path, model: BoardModels | None, is_real: bool = False) -> str:
    """Give a board what someone's script needs. Its folder is /flash, and the SD card as well if it names /sd.

    Args:
        board: The simulated board.
        script: A MaixPy script.
        model: The models that it loads, if any.
        is_real: Whether real firmware will run it, which judges the models itself: it may load kmodel v4 and more.

    Returns:
        The script's text.

    Raises:
        KpukitError: If the script or a model cannot be read, or a model does not fit its place.
    """
    text = _read_script(script)
    board.mount("/flash", script.parent)
    if "/sd" in text:
        board.mount("/sd", script.parent)
    if model is not None:
        _store_models(board, model, _unchecked if is_real else lambda one: model_file(one).script_data)
    return text


def insert_sd(board: SimulatedBoard, folder: Path) -> None:
    """Insert an SD card that holds a folder's files.

    Raises:
        KpukitError: If there is no such folder.
    """
    if not folder.is_dir():
        raise KpukitError(f"{folder} is not a folder. Give the folder whose files would be on the SD card.")
    board.mount("/sd", folder)


def emulated_image(firmware: str | Path, reporter: Reporter) -> FirmwareImage:
    """The image that the emulator is to run.

    Raises:
        KpukitError: If the emulator is not installed, or `firmware` is no MaixPy or CanMV image.
    """
    if not find_spec("unicorn"):
        raise KpukitError('Real firmware needs the emulator, which is missing. Type: pip install "kpukit[emulator]"')
    image = read_image(firmware, reporter)
    if not image.has_sdk_mark or image.family is None:
        raise KpukitError(f"{image.name} is not MaixPy or CanMV, so it runs no script. Give another `firmware`.")
    return image


def name_pins(board: SimulatedBoard) -> None:
    """Give a board the config.json that Sipeed's config_maix_duino.py writes, which a new Maixduino lacks."""
    config = {"type": "duino", "board_info": MAIXDUINO_PIN_NAMES}
    board.store("/flash/config.json", json.dumps(config).encode())


def model_file(model: BoardModel) -> ModelFile:
    """The file of a model that is given by name or path, as bytes, or already loaded."""
    if isinstance(model, bytes):
        return ModelFile.from_bytes(model)
    return read_model(model)


def _read_script(script: Path) -> str:
    if not script.is_file():
        raise KpukitError(f"{script} is not a file. Give a MaixPy script, or none to run kpukit's firmware.")
    too_big = script.stat().st_size > MAX_SCRIPT_BYTES
    text = "" if too_big else script.read_text("utf-8-sig", "replace")
    if too_big or "\0" in text:
        raise KpukitError(
            f"{script} is not a script that the board could read: UTF-8 text of at most {MAX_SCRIPT_BYTES >> 10} KiB. "
            "Save it as UTF-8. A model goes after `model`, and pictures after `source`."
        )
    return text


def _store_models(board: SimulatedBoard, models: BoardModels, read: Callable[[BoardModel], bytes]) -> None:
    """Models with places go to those. A lone model may move to wherever the script looks for it."""
    if isinstance(models, Mapping):
        for place, model in models.items():
            board.store(place, read(model))
        return
    entries = _package_entries(models)
    if len(entries) > 1:
        for entry in entries:
            board.store(entry.address, entry.data)
    else:
        board.movable_model = read(models)
        board.store(MODEL_ADDRESS, board.movable_model)


def _unchecked(model: BoardModel) -> bytes:
    if isinstance(model, Model):
        return model.file.script_data
    return model if isinstance(model, bytes) else model_bytes(model)


def _package_entries(model: BoardModel) -> list[kfpkg.Entry]:
    """What a .kfpkg holds besides MaixPy itself. Any other model gives none."""
    if not isinstance(model, str | Path):
        return []
    path = Path(model)
    if path.suffix.lower() != ".kfpkg" or not path.is_file():
        return []
    entries = kfpkg.read_package(path.read_bytes(), str(model))
    return [entry for entry in entries if not entry.wrapped]
