"""Gathers a user's app for the board: its file, the files beside it that it imports or names, and its helpers."""

import ast
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.core.text import decode_text
from kpukit.device.app_check import BOARD_MODULES, Import, check_hooks, helpers_named, imports_in, parse_module
from kpukit.device.helpers import HELPERS_MODULE, WIFI_FILE_NAMES, WIFI_NAME, helpers_module, wifi_file
from kpukit.device.scripts.syntax import script_text
from kpukit.onboard import appfiles

RECORD_NAME = "kpukit_files.json"  # the CRC of each file as kpukit installed it
MAX_FILES = 50
MAX_MODULE_BYTES = 32 << 10  # the board holds a file's text and its whole syntax tree at once
MAX_FILE_BYTES = 128 << 10
MAX_TOTAL_BYTES = 512 << 10

# The board gives each of these a meaning of its own.
_BOARDS_OWN = {*appfiles.START_UP_FILES, appfiles.RENAMED_APP, RECORD_NAME}
_BOARDS_OWN |= {"config.json", "freq.conf", "ide_mode.conf", "model.kmodel"}
_NETWORK_HELPERS = {"Http", "Mqtt"}
_NAMED_PATH = re.compile(r"(?:/flash/|/sd/|\./)?((?:\w[^/\\:\0\n]*/)*\w[^/\\:\0\n]*)")  # below the app's folder
_DECLARED_ENCODING = re.compile(rb"(?:.*\n)??[ \t]*#.*?coding[:=][ \t]*([-\w.]+)")  # as in PEP 263
_NOT_ON_A_CARD = re.compile(r'[\\:*?"<>|\0-\x1f]')


@dataclass(frozen=True)
class App:
    """What an app needs on the board.

    Attributes:
        path: The user's file.
        files: The content of each, by its path below the folder of main.py.
        uses_wifi: Whether it needs a wifi.txt.
        wifi: That file, if there is one. It must go to the board and nowhere else.
    """

    path: Path
    files: dict[str, bytes] = field(repr=False)
    uses_wifi: bool
    wifi: bytes | None = field(repr=False)


def read_app(path: str | Path) -> App:
    """Check an app without running it, and gather its files.

    Args:
        path: The file that has `on_frame`.

    Returns:
        All that must be installed.

    Raises:
        KpukitError: If a file cannot be read or is too large, or has a mistake that would stop it on the board.
    """
    path = Path(path).expanduser()
    if not path.is_file() or path.suffix.lower() != ".py":
        raise KpukitError(f"{path} is not a Python file. Give `app` the file that has your on_frame, such as my.py.")
    if _NOT_ON_A_CARD.search(path.name):
        raise KpukitError(f'The board cannot store a file named {path.name!r}. Rename it without \\ : * ? " < > or |.')
    if path.stem in BOARD_MODULES or path.stem == HELPERS_MODULE:
        raise KpukitError(f"{path} has the name of one of the board's modules. Rename it, such as to my_{path.name}.")

    gatherer = _Gatherer(path.parent)
    try:
        source = _source(path)
        tree = parse_module(source, path)
        check_hooks(tree, path)
        gatherer.add(appfiles.stored_app_name(path.name), source)
        gatherer.follow(tree, path, ())
    except OSError as error:
        raise KpukitError(f"Cannot read {error.filename}, which the app needs: {error.strerror}.") from None
    if gatherer.helpers is not None:
        gatherer.files[f"{HELPERS_MODULE}.py"] = helpers_module(gatherer.helpers).encode()
    uses_wifi = gatherer.names_wifi or not _NETWORK_HELPERS.isdisjoint(gatherer.helpers or ())
    return App(path, gatherer.files, uses_wifi, wifi_file(path.parent) if uses_wifi else None)


class _Gatherer:
    """Follows imports and the names of files, from one module to the next."""

    def __init__(self, folder: Path) -> None:
        self.files: dict[str, bytes] = {}
        self.helpers: set[str] | None = None  # None unless kpukit_board is imported
        self.names_wifi = False
        self._folder = folder

    def add(self, name: str, content: bytes) -> None:
        self.files[name] = content
        if len(self.files) > MAX_FILES or sum(map(len, self.files.values())) > MAX_TOTAL_BYTES:
            raise KpukitError(
                f"With {name}, the app has over {MAX_FILES} files or {MAX_TOTAL_BYTES >> 10} KiB. "
                "Move its data away from its folder, and copy that to an SD card yourself."
            )

    def follow(self, tree: ast.Module, path: Path, package: tuple[str, ...]) -> None:
        """Add all that one module needs. `package` has the folders that it lies in."""
        for wanted in imports_in(tree):
            place = f"{path}, line {wanted.line}"
            if wanted.module == HELPERS_MODULE and not wanted.level:
                self._add_helpers(helpers_named(tree), place)
            else:
                self._follow_import(wanted, package, place)
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self._follow_name(node.value, f"{path}, line {node.lineno}")

    def _add_helpers(self, names: set[str], place: str) -> None:
        try:
            helpers_module(names)
        except KpukitError as error:
            raise KpukitError(f"{place}: {error}") from None
        self.helpers = names | (self.helpers or set())

    def _follow_import(self, wanted: Import, package: tuple[str, ...], place: str) -> None:
        if wanted.level > len(package):
            raise KpukitError(f"{place}: this import has too many dots in front. Write the module's whole name.")
        parts = package[: len(package) + 1 - wanted.level] if wanted.level else ()
        parts += tuple(filter(None, wanted.module.split(".")))
        if parts and parts[0] in BOARD_MODULES:
            if self._holds(f"{parts[0]}.py") or self._holds(f"{parts[0]}/__init__.py"):
                raise KpukitError(f"{place}: the board has a module named {parts[0]}. Give yours another name.")
            if len(parts) == 1:
                return
        found = all(self._add_module(parts[:count], place) for count in range(1, len(parts) + 1))
        if not found and not wanted.is_optional:
            raise KpukitError(self._no_module(".".join(parts), place))
        for member in wanted.members if found else ():
            self._add_module((*parts, member), place)

    def _add_module(self, parts: tuple[str, ...], place: str) -> bool:
        """Add a module or a package, if there is one of this name."""
        stem = "/".join(parts)
        for name, package in ((f"{stem}/__init__.py", parts), (f"{stem}.py", parts[:-1])):
            if not self._holds(name):
                continue
            _check_name(name, place)
            if name not in self.files:
                path = self._folder / name
                self.add(name, _source(path))
                self.follow(parse_module(self.files[name], path), path, package)
            return True
        is_package = self._holds(stem, folder=True) and any((self._folder / stem).glob("*.py"))
        if is_package:
            _check_name(f"{stem}/__init__.py", place)
            self.add(f"{stem}/__init__.py", b"")  # by which the board knows a package
        return is_package

    def _follow_name(self, text: str, place: str) -> None:
        """Add the file that a string names, if it is beside the app."""
        match = _NAMED_PATH.fullmatch(text)
        if not match or not self._holds(match[1]):
            return
        name = match[1]
        if Path(name).name.lower() in WIFI_FILE_NAMES:
            self.names_wifi |= name == WIFI_NAME
        elif not name.lower().endswith((".py", ".kmodel")):  # a module goes only if it is imported
            _check_name(name, place)
            self.add(name, _limited(self._folder / name, MAX_FILE_BYTES).read_bytes())

    def _holds(self, name: str, folder: bool = False) -> bool:
        """Whether there is a file, or a folder, with just these capitals. They matter on the board."""
        path = self._folder / name
        exists = os.path.isdir(path) if folder else os.path.isfile(path)
        return exists and path.name in os.listdir(path.parent)

    def _no_module(self, name: str, place: str) -> str:
        known = sorted({*BOARD_MODULES, HELPERS_MODULE, *(path.stem for path in self._folder.glob("*.py"))})
        alike = [f"u{name}"] if f"u{name}" in known else get_close_matches(name, known, 1, 0.8)
        advice = f"Did you mean {alike[0]}?" if alike else "Put its file there. The board cannot use pip's packages."
        return f"{place}: there is no module {name}, in MaixPy or beside the app. {advice}"


def _check_name(name: str, place: str) -> None:
    if name.lower() in _BOARDS_OWN:
        raise KpukitError(f"{place}: the board has a {name} of its own, so yours cannot be installed. Rename yours.")
    if appfiles.stored_app_name(name) != name or _NOT_ON_A_CARD.search(name):
        raise KpukitError(
            f"{place}: the board cannot store {name}. "
            f"Give it a name of up to {appfiles.LONGEST_FILE_NAME} English letters, digits and dots."
        )


def _limited(path: Path, most_bytes: int) -> Path:
    if path.stat().st_size > most_bytes:
        advice = "Split it." if most_bytes == MAX_MODULE_BYTES else "Move it away, and copy it to an SD card yourself."
        raise KpukitError(f"{path} is over {most_bytes >> 10} KiB, too large to install with an app. {advice}")
    return path


def _source(path: Path) -> bytes:
    """A module in UTF-8. One that is so already stays just as it is."""
    data = _limited(path, MAX_MODULE_BYTES).read_bytes()
    with suppress(UnicodeDecodeError):
        if "\0" not in data.decode():
            return data
    if declared := _DECLARED_ENCODING.match(data):
        return decode_text(data, str(path), declared[1].decode()).encode()
    return script_text(path).replace("\0", "").encode()
