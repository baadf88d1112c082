"""Installs an app's files, by cable or on an SD card, and saves first whatever kpukit did not put there itself."""

import json
import zlib
from pathlib import Path

from kpukit.board.repl import Repl
from kpukit.board.storage import FLASH_FOLDER, SD_FOLDER, Drive, disabled_name, drives, save_backup
from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter
from kpukit.device.apps import RECORD_NAME, App
from kpukit.device.bundle import SCRIPT_NAME
from kpukit.device.helpers import WIFI_NAME

_NO_WIFI = (
    f"The app uses Wi-Fi, but there is no {WIFI_NAME} beside it, so the board cannot join a network. "
    "Make one with the lines name=YOUR NETWORK and password=YOUR PASSWORD."
)


def install_app(repl: Repl, app: App, backups: Path, reporter: Reporter) -> None:
    """Write an app's files to every drive, beside main.py. Those that are there already are not sent again.

    Args:
        repl: The board, at its prompt.
        app: The app.
        backups: Where a file that the user made or changed on the board is saved first. A wifi.txt never is.
        reporter: Is told of each file that is sent or saved.
    """
    found = drives(repl)
    for drive in found:
        _install_on(drive, app, backups, reporter)
    flash = Drive(repl, FLASH_FOLDER)
    if app.wifi and not flash.has_content(WIFI_NAME, app.wifi):
        flash.write(WIFI_NAME, app.wifi)
        reporter.say(f"Installed {flash.path(WIFI_NAME)}")
    elif app.uses_wifi and not any(drive.find(WIFI_NAME) for drive in found):
        reporter.warn(_NO_WIFI)


def files_for_sd(folder: Path, app: App, backups: Path, reporter: Reporter) -> dict[str, bytes]:
    """Make an SD card in this computer ready for an app, as `install_app` does a drive.

    Args:
        folder: The top of the SD card.
        app: The app.
        backups: As for `install_app`.
        reporter: Is told of each file that is saved.

    Returns:
        The files to write, by their paths below `folder`.

    Raises:
        KpukitError: If the app is the card's own main.py, which the firmware would replace.
    """
    if (folder / SCRIPT_NAME).exists() and app.path.samefile(folder / SCRIPT_NAME):
        raise KpukitError(f"kpukit's firmware would replace {app.path}, which is the app. Rename it, such as to my.py.")
    record_path = folder / RECORD_NAME
    record = _parse_record(record_path.read_bytes() if record_path.is_file() else None)
    for name, content in app.files.items():
        path = folder / name
        earlier = path.read_bytes() if path.exists() else content
        if earlier != content and zlib.crc32(earlier) != record.get(name):
            save_backup(backups, f"{SD_FOLDER}/{name}", earlier, reporter)
        path.parent.mkdir(parents=True, exist_ok=True)
    for path in (folder / name for name in _packages_in_the_way(app)):
        if path.is_file():
            path.rename(path.with_name(disabled_name(path.name, (each.name for each in path.parent.iterdir()))))

    files = {**app.files, RECORD_NAME: _new_record(record, app)}
    is_users_own = folder.samefile(app.path.parent) and (folder / WIFI_NAME).is_file()
    if app.wifi and not is_users_own:
        files[WIFI_NAME] = app.wifi
    elif app.uses_wifi and not (folder / WIFI_NAME).is_file():
        reporter.warn(_NO_WIFI)
    return files


def _install_on(drive: Drive, app: App, backups: Path, reporter: Reporter) -> None:
    stored_record = drive.read(RECORD_NAME)
    record = _parse_record(stored_record)
    for name, content in app.files.items():
        crc = drive.checksum(name)
        if crc == zlib.crc32(content):
            continue
        if crc is not None and crc != record.get(name):
            save_backup(backups, drive.path(name), drive.download(name), reporter)
        drive.write(name, content)
        reporter.say(f"Installed {drive.path(name)}")
    for name in _packages_in_the_way(app):
        if drive.checksum(name) is not None:
            drive.disable(name)
    if _new_record(record, app) != stored_record:
        drive.write(RECORD_NAME, _new_record(record, app))


def _packages_in_the_way(app: App) -> list[str]:
    """The files that would make the board take an earlier package for one of this app's modules."""
    modules = [name for name in list(app.files)[1:] if name.endswith(".py") and not name.endswith("__init__.py")]
    return [f"{name.removesuffix('.py')}/__init__.py" for name in modules]


def _parse_record(stored: bytes | None) -> dict[str, int]:
    """A damaged record counts as empty, which costs only some backups."""
    try:
        record = json.loads(stored or b"{}")
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def _new_record(record: dict[str, int], app: App) -> bytes:
    installed = {name: zlib.crc32(content) for name, content in app.files.items()}
    return json.dumps(record | installed, sort_keys=True).encode()
