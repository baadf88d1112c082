"""Puts a script, the files beside it and a lone model where real firmware will look for them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from glob import glob
from itertools import islice
from pathlib import Path

from kpukit.device.bundle import SCRIPT_NAME
from kpukit.device.flashmap import FIRMWARE, FLASH_SIZE, SECTOR
from kpukit.device.images import FirmwareImage
from kpukit.device.kfpkg import wrap
from kpukit.virtual.board import FLASH_DRIVE, SD_DRIVE, SimulatedBoard
from kpukit.virtual.emulator.calls import Calls, is_small_integer
from kpukit.virtual.emulator.drives import is_hidden
from kpukit.virtual.halts import Halt, on_host
from kpukit.virtual.parts import spiffs

BOOT_NAME = "boot.py"

_COMMENT = re.compile("#.*")
_IMPORT = re.compile(r"^\s*(?:from|import) (.*?)(?: import .*)?$", re.MULTILINE)
_MODEL_PATH = r"""["']((?:/sd/|/flash/)?\w[^"'\n%{]*\.[kse]model)["']"""
_LOAD_CALL = re.compile(rf"\bload(?:_kmodel)?\(\s*(?:\d|{_MODEL_PATH})")
_LOADERS = ("load", "load_flash", "load_kmodel")  # MaixPy's two, and CanMV's
_NAMES_LOOKED_AT = 2000
_UNNAMED_FILES = 50  # the most to copy of those that no script names
_UNNAMED_FILE_BYTES = spiffs.CAPACITY // 4 // _UNNAMED_FILES


class WrongGuess(Halt):
    """The script's first model is at `place`, which is not where `ModelMover` expected it."""

    def __init__(self, place: int | str) -> None:
        self.place = place


def install(board: SimulatedBoard, image: FirmwareImage, text: str, name: str) -> None:
    """Give a board the image, the script with its partner, and what /flash can hold of the script's folder."""
    stored = wrap(image.data)
    in_its_place = board.flash[FIRMWARE.start : len(stored)]
    if in_its_place.count(0xFF) == len(stored):
        board.write_flash(FIRMWARE.start, stored)
    elif in_its_place != stored:
        board.note(f"On a board the model would overwrite {image.name}, which reaches {len(stored):#x} in flash.")

    folder = board.folders.get(FLASH_DRIVE)
    own_name, other_name = (BOOT_NAME, SCRIPT_NAME) if name == BOOT_NAME else (SCRIPT_NAME, BOOT_NAME)
    partner = _read(folder / other_name) if folder and name == own_name else None
    start_up = {own_name: text.encode(), other_name: partner or b""}  # with no file, the firmware would write its own
    scripts = _text_of(b"\n".join(start_up.values()))
    if folder and not board.sd and _needs_sd(folder, scripts):
        board.mount(SD_DRIVE, folder)
    for drive in (FLASH_DRIVE, SD_DRIVE) if board.sd else (FLASH_DRIVE,):
        for file_name, content in start_up.items():
            board.preload(f"{drive}/{file_name}", content)
    if folder:
        _copy_to_flash(board, folder, scripts)


class ModelMover:
    """Puts the board's movable model, if it has one, where the script first loads a model from.

    Flash can be written as the call is made. A file cannot be added to a file system that the firmware has mounted, so
    its path is guessed from the script's text. After a wrong guess, the board starts again.
    """

    def __init__(self, board: SimulatedBoard, text: str) -> None:
        self._board = board
        guess = _guess_model_path(_COMMENT.sub("", text))
        self._guess = board.whole_path(guess) if guess else None
        if self._guess and board.movable_model:
            board.preload(self._guess, board.movable_model)

    def follow(self, calls: Calls) -> None:
        """Begin to watch for the script's first load."""

        def on_load(arguments: list[int]) -> None:
            for argument in arguments[:2]:  # the first may be the object whose method it is
                if is_small_integer(argument) and SECTOR <= argument >> 1 < FLASH_SIZE:
                    self._move(argument >> 1)
                elif (path := calls.text(argument)) and path.endswith("model"):
                    self._move(self._board.whole_path(path))

        for name in _LOADERS if self._board.movable_model else ():
            calls.watch(name, on_load)

    def correct_guess(self, place: int | str) -> None:
        """While the board is off, take the model from the guessed path and put it in its place."""
        if self._guess:
            self._board.files.pop(self._guess, None)
        self._board.place_movable_model(place)
        self._board.note("The board was started again with the model there, so the script's first lines ran twice.")

    def _move(self, place: int | str) -> None:
        if not self._board.movable_model:
            return
        if place != self._guess and (isinstance(place, str) or self._hides_a_file()):
            raise WrongGuess(place)
        with on_host():
            self._board.place_movable_model(place)

    def _hides_a_file(self) -> bool:
        """Whether the guess took the place of one of the user's files, such as the script's second model."""
        if not self._guess:
            return False
        _, drive, name = self._guess.split("/", 2)
        folder = self._board.folders.get(f"/{drive}")
        return bool(folder and os.path.isfile(folder / name))


def _guess_model_path(code: str) -> str | None:
    """What the first load is given, if that is written out. Otherwise the last path, as in MaixHub's template."""
    if call := _LOAD_CALL.search(code):
        return call[1]
    paths = re.findall(_MODEL_PATH, code)
    return paths[-1] if paths else None


def _needs_sd(folder: Path, scripts: str) -> bool:
    """Whether scripts, or the modules that they import, name the card or import a package: /flash has no folders."""
    imported = {name for names in _IMPORT.findall(scripts) for name in re.findall(r"(?:^|,)\s*(\w+)", names)}
    modules = _text_of(b"\n".join(_read(folder / f"{name}.py") or b"" for name in imported))
    has_package = any(glob("*.py", root_dir=folder / name) for name in imported)
    return has_package or SD_DRIVE in scripts + modules


def _copy_to_flash(board: SimulatedBoard, folder: Path, text: str) -> None:
    """/flash is too small for many a folder. It gets the files that the scripts name, and then the smallest others."""
    sizes = dict(_sizes_in(folder))
    waiting = sorted(sizes, key=lambda name: (sizes[name], name))
    named: list[str] = []
    while found := [name for name in waiting if _is_named(name, text)]:
        named += found
        waiting = [name for name in waiting if name not in found]
        text = _text_of(b"\n".join(_read(folder / name) or b"" for name in found if name.endswith(".py")))
    others = [name for name in waiting[:_UNNAMED_FILES] if sizes[name] <= _UNNAMED_FILE_BYTES]

    room = spiffs.CAPACITY - spiffs.space_needed(board.files_on(FLASH_DRIVE))
    for name in named + others:
        if f"{FLASH_DRIVE}/{name}" in board.files:
            continue
        content = _read(folder / name) if len(name.encode(errors="replace")) <= spiffs.LONGEST_NAME else None
        if content is not None and (needed := spiffs.space_needed({name: content})) <= room:
            room -= needed
            board.preload(f"{FLASH_DRIVE}/{name}", content)
        elif name in named and not board.sd:
            board.note(f"{name} cannot be read, or does not fit in /flash. To put it on an SD card, give `sd`.")


def _is_named(name: str, text: str) -> bool:
    """Whether a script may import this file from /flash, or open it there."""
    path = Path(name)
    if name in (f"{path.stem}.py", f"{path.stem}.mpy"):
        return bool(re.search(rf"\b{re.escape(path.stem)}\b", text))
    elsewhere = text.replace(f"{SD_DRIVE}/{name}", "")
    folders = (re.escape(folder.as_posix()) for folder in path.parents[:-1])
    is_in_named_folder = any(re.search(rf"""["'](/flash/)?{folder}/?["']""", text) for folder in folders)
    return path.name in elsewhere or is_in_named_folder or name == "config.json"


def _sizes_in(folder: Path) -> Iterator[tuple[str, int]]:
    """The path below a folder and the size of its first files, from the top down. Linked folders are left out."""
    folders = [folder]
    names_left = _NAMES_LOOKED_AT
    for current in folders:
        with suppress(OSError):
            shown = sorted(name for name in os.listdir(current) if not is_hidden(name) and name.isprintable())
            limit = None if current == folder else max(0, names_left)  # all that is beside the script counts
            names_left -= len(shown)
            for path in (current / name for name in islice(shown, limit)):
                if os.path.isfile(path):
                    yield path.relative_to(folder).as_posix(), path.stat().st_size
                elif os.path.isdir(path) and not path.is_symlink():
                    folders.append(path)


def _read(path: Path) -> bytes | None:
    """A file's content, unless it is missing, unreadable or larger than /flash."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= spiffs.CAPACITY:
            return path.read_bytes()
    return None


def _text_of(scripts: bytes) -> str:
    return scripts.decode(errors="replace")
