"""The two files that an app's helpers need on the board: kpukit_board.py and wifi.txt."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from kpukit.core.errors import KpukitError
from kpukit.core.text import UnclearText, read_text
from kpukit.device.linker import excerpt

if TYPE_CHECKING:  # a type checker knows the board's modules by their flat names
    import wifitxt
else:
    from kpukit.firmware.helpers import wifitxt

HELPERS_MODULE = "kpukit_board"
HELPER_CLASSES = ("EventLog", "Http", "Mqtt", "PanTilt", "Servo")
WIFI_NAME = "wifi.txt"

_MAIN_CALLS = ("close_all", "run_background")
WIFI_FILE_NAMES = (WIFI_NAME, "wifi.txt.txt")  # Windows hides the first ending, so people type a second
_WIFI_VARIABLES = {
    "name": "KPUKIT_WIFI_NAME",
    "password": "KPUKIT_WIFI_PASSWORD",
    "mqtt_user": "KPUKIT_MQTT_USER",
    "mqtt_password": "KPUKIT_MQTT_PASSWORD",
}
_LONGEST_WIFI_FILE = 65536  # bytes


def helpers_module(names: Iterable[str]) -> str:
    """Link the text of kpukit_board.py.

    Args:
        names: What the app imports from it. `run_background` and `close_all` are always there.

    Returns:
        ASCII source with those names, and with only what they need.

    Raises:
        KpukitError: If there is no helper of some name.
    """
    wanted = {*names, *_MAIN_CALLS}
    if unknown := wanted.difference(HELPER_CLASSES, _MAIN_CALLS):
        raise KpukitError(f"{HELPERS_MODULE} has no {min(unknown)!r}. Import one of {', '.join(HELPER_CLASSES)}.")
    statements = dict.fromkeys(excerpt(HELPERS_MODULE, wanted))  # many modules have the same imports
    return "\n".join(statements) + "\n"


def wifi_file(app_folder: Path) -> bytes | None:
    """Make the board's wifi.txt. It holds passwords, so it must go to the board and nowhere else.

    Args:
        app_folder: Where the user's own wifi.txt may be. Each of KPUKIT_WIFI_NAME, KPUKIT_WIFI_PASSWORD,
            KPUKIT_MQTT_USER and KPUKIT_MQTT_PASSWORD that is set, and not empty, takes the place of its line.

    Returns:
        The file's bytes, or None if there is neither a file nor a variable.

    Raises:
        KpukitError: If the settings cannot be read or used. The message shows none of them.
    """
    files = sorted(path for path in app_folder.iterdir() if path.name.lower() in WIFI_FILE_NAMES)[:1]
    variables = {key: name for key, name in _WIFI_VARIABLES.items() if os.environ.get(name)}
    if not files and not variables:
        return None
    try:
        settings = wifitxt.parse_wifi(_read_text(files[0])) if files else {}
        settings |= {key: os.environ[name] for key, name in variables.items()}
        wifitxt.check_wifi(settings)
        return "".join(_line(key, settings[key]) for key in _WIFI_VARIABLES if settings.get(key)).encode()
    except (UnclearText, UnicodeError):  # whose own text quotes the bytes
        cause = "they are not UTF-8 text. Save them as plain text, in UTF-8"
    except ValueError as error:
        cause = str(error)
    except OSError as error:
        cause = f"the file cannot be read ({error.strerror})"
    sources = " and ".join(map(str, [*files, *variables.values()]))
    raise KpukitError(
        f"Cannot use the Wi-Fi settings in {sources}: {cause}. "
        f"A {WIFI_NAME} has the lines name=YOUR NETWORK and password=YOUR PASSWORD."
    )


def _read_text(file: Path) -> str:
    if file.stat().st_size > _LONGEST_WIFI_FILE:
        raise ValueError(f"the file has more than {_LONGEST_WIFI_FILE:,} bytes")
    return read_text(file)


def _line(key: str, value: str) -> str:
    """A value gets quotes if the board would otherwise take its own spaces or quotes off."""
    if "\n" in value or "\r" in value:
        raise ValueError(f"the {key} has a line break")
    return f"{key}={value}\n" if wifitxt.unquoted(value) == value else f'{key}="{value}"\n'
