"""Runs one script on real firmware, as its main.py, and reads from the console how it ended."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from kpukit.device.bundle import SCRIPT_NAME
from kpukit.device.flashmap import FILES, FIRMWARE, SECTOR
from kpukit.device.images import FirmwareImage, as_stored
from kpukit.virtual.board import FLASH_DRIVE, SD_DRIVE, SimulatedBoard
from kpukit.virtual.emulator.power import Emulator
from kpukit.virtual.halts import SOFT_RESET, Crash, Halt, Reset, ScriptEnd, Stopped
from kpukit.virtual.parts import spiffs

# MicroPython greets at its prompt, which it reaches when main.py has ended.
_PROMPT_BANNER = re.compile(rb"(?:MicroPython|CanMV) \S+ on \d{4}-[^\r\n]*; [^\r\n]* with [^\r\n]*\r\n\Z")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(?:  File .*\n)+(?!Traceback).*\n?\Z")
_HEX_NUMBER = re.compile(r"\b0[xX][0-9a-fA-F]{6,8}\b")
_MODEL_PATH = re.compile(r"""["']((?:/sd/|/flash/)?[^"'\n/][^"'\n]*\.[kse]model)["']""")
_LOWEST_MODEL_ADDRESS = 0x200000
_FILES_LOOKED_AT = 2000
_UNNAMED_FILES, _UNNAMED_BYTES = 50, spiffs.CAPACITY // 4  # the most to copy of what no script names


class _AtPrompt(Halt):
    """main.py has ended."""


def run_script(board: SimulatedBoard, image: FirmwareImage, text: str, name: str) -> ScriptEnd:
    """Boot an image with a script as main.py, and again after each `machine.reset()`.

    Args:
        board: A board with the script's models and folders in place.
        image: The real firmware.
        text: The script.
        name: Its own file's name, for the traceback.

    Returns:
        How it ended.

    Raises:
        KpukitError: If its files do not fit, or a picture cannot be read.
    """
    _install(board, image, text, name)
    deliver = board.console.listener or board.console.sent.extend

    def listen(data: bytes) -> None:
        deliver(data)
        if _PROMPT_BANNER.search(board.console.recent, max(0, len(board.console.recent) - 200)):
            board.clock.throw(_AtPrompt())

    def go_on_if_asked_for(reset: Reset) -> None:
        if reset.cause != SOFT_RESET:
            raise reset

    board.console.listener = listen
    try:
        Emulator(board, image).run(go_on_if_asked_for)
    except _AtPrompt:
        return _ending(bytes(board.console.recent), name)
    except Stopped as stop:
        return ScriptEnd("stopped", str(stop))
    except Reset as reset:
        return ScriptEnd("reset", str(reset))
    except Crash as crash:
        return ScriptEnd("fault", str(crash))


def _ending(output: bytes, name: str) -> ScriptEnd:
    """How main.py ended, by what was printed just before the prompt's banner."""
    text = _PROMPT_BANNER.sub(b"", output).decode(errors="replace").replace("\r\n", "\n")
    traceback = _TRACEBACK.search(text)
    if not traceback:
        return ScriptEnd("finished")
    return ScriptEnd("error", traceback[0].replace(f'File "{SCRIPT_NAME}"', f'File "{name}"'))


def _install(board: SimulatedBoard, image: FirmwareImage, text: str, name: str) -> None:
    stored = as_stored(image.data)
    if board.movable_model:
        _place_model(board, board.movable_model, text, len(stored))
    if set(board.flash[FIRMWARE.start : len(stored)]) == {0xFF}:
        board.write_flash(FIRMWARE.start, stored)
    start_up = {SCRIPT_NAME: text.encode(), "boot.py": b""}  # so that no other script of the folder's runs
    for drive in (FLASH_DRIVE, SD_DRIVE) if board.sd else (FLASH_DRIVE,):
        for file_name, content in start_up.items():
            board.preload(f"{drive}/{file_name}", content)
    if FLASH_DRIVE in board.folders:
        _copy_to_flash(board, board.folders[FLASH_DRIVE], text)


def _place_model(board: SimulatedBoard, model: bytes, text: str, firmware_bytes: int) -> None:
    """Put a lone model at every flash address and in every model file that the script names, where there is none."""
    lowest = max(_LOWEST_MODEL_ADDRESS, firmware_bytes)
    for number in _HEX_NUMBER.findall(re.sub("#.*", "", text)):
        address = int(number, 16)
        fits = lowest <= address <= FILES.start - len(model) and address % SECTOR == 0
        if fits and set(board.flash[address : address + len(model)]) == {0xFF}:
            board.write_flash(address, model)
    for path in _MODEL_PATH.findall(re.sub("#.*", "", text)):
        board.preload(path, model)


def _copy_to_flash(board: SimulatedBoard, folder: Path, text: str) -> None:
    """/flash is too small for many a folder. It gets the files that the scripts name, and then the smallest others."""
    sizes = {path: path.stat().st_size for path in islice(_files_in(folder), _FILES_LOOKED_AT)}
    waiting = sorted(sizes, key=lambda path: (sizes[path], path))
    named: list[Path] = []
    while found := [path for path in waiting if _is_named(path, text)]:
        named += found
        waiting = [path for path in waiting if path not in found]
        text = "\n".join(path.read_text(errors="replace") for path in found if path.suffix == ".py")
    others = [path for path in waiting[:_UNNAMED_FILES] if sizes[path] <= _UNNAMED_BYTES // _UNNAMED_FILES]

    room = spiffs.CAPACITY - spiffs.space_needed(board.files_on(FLASH_DRIVE))
    for path in named + others:
        name = path.relative_to(folder).as_posix()
        is_too_long = len(name.encode()) > spiffs.LONGEST_NAME
        if f"{FLASH_DRIVE}/{name}" in board.files or is_too_long or sizes[path] > room:
            continue
        content = path.read_bytes()
        room -= spiffs.space_needed({name: content})
        if room >= 0:
            board.preload(f"{FLASH_DRIVE}/{name}", content)


def _is_named(path: Path, text: str) -> bool:
    if path.suffix in (".py", ".mpy"):
        module = path.parent.name if path.stem == "__init__" else path.stem
        return bool(re.search(rf"\b{re.escape(module)}\b", text))
    return (path.name in text and f"{SD_DRIVE}/{path.name}" not in text) or path.name == "config.json"


def _files_in(folder: Path) -> Iterator[Path]:
    """A folder's files, those nearest the top first. Hidden ones and linked folders are left out."""
    folders = [folder]
    for current in folders:
        for path in sorted(current.iterdir()):
            if path.name.startswith((".", "__pycache__")):
                continue
            if path.is_file():
                yield path
            elif path.is_dir() and not path.is_symlink():
                folders.append(path)
