"""Starts one script on real firmware, as a board does at power-up, and reads from the console how it ended."""

import re

from kpukit.device.bundle import SCRIPT_NAME
from kpukit.device.images import FirmwareImage
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.emulator.calls import Calls
from kpukit.virtual.emulator.placing import BOOT_NAME, ModelMover, WrongGuess, install
from kpukit.virtual.emulator.power import Emulator
from kpukit.virtual.halts import ASKED_TO_STOP, SOFT_RESET, Crash, Halt, Reset, ScriptEnd, Stopped

# MicroPython greets at its prompt, which it reaches when main.py has ended.
_PROMPT_BANNER = re.compile(r"(?:MicroPython|CanMV) \S+ on \d{4}-.*; .* with .*\n\Z")
_BANNER_BYTES = 200
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(?:  File .*\n)+(?!Traceback).*\n?\Z")
_OPEN_ARGUMENTS = 3  # of a file system's own `open`: itself, the path and the mode
_MOST_BOOTS = 5  # without reaching the script. An image that writes its own config.json takes two.


class _Ended(Halt):
    """The script has ended, as `end` says."""

    def __init__(self, end: ScriptEnd) -> None:
        self.end = end


def run_script(board: SimulatedBoard, image: FirmwareImage, text: str, name: str) -> ScriptEnd:
    """Boot an image with a script, and again after each `machine.reset()`.

    The script is the board's main.py, unless it is called boot.py. With either of those names, the other file of the
    pair runs too, if it is in the script's folder.

    Args:
        board: A board with the script's models and folders in place.
        image: The real firmware.
        text: The script.
        name: Its own file's name.

    Returns:
        How it ended. It is a fault if the firmware never started it.

    Raises:
        KpukitError: If its files do not fit, or a picture cannot be read.
    """
    mover = ModelMover(board, text)
    install(board, image, text, name)
    emulator = Emulator(board, image)
    watcher = _Watcher(board, name)
    emulator.followers += [watcher.follow, mover.follow]
    try:
        end = _run(emulator, watcher)
    except WrongGuess as wrong:
        mover.correct_guess(wrong.place)
        install(board, image, text, name)
        end = _run(emulator, watcher)
    if watcher.has_started or end.kind == "fault" or end.text == ASKED_TO_STOP:
        return end
    return ScriptEnd("fault", f"{image.name} never started {name}. {watcher.why_not(end)}{emulator.last_output()}")


def _run(emulator: Emulator, watcher: "_Watcher") -> ScriptEnd:
    try:
        emulator.run(watcher.on_reset)
    except _Ended as ended:
        return ended.end
    except Stopped as stop:
        return ScriptEnd("stopped", str(stop))
    except Reset as reset:
        return ScriptEnd("reset", str(reset))
    except Crash as crash:
        return ScriptEnd("fault", str(crash))


class _Watcher:
    """Follows the start-up by the files that the firmware opens, and the end by what it prints.

    Attributes:
        has_started: Whether the firmware has opened the script.
    """

    def __init__(self, board: SimulatedBoard, name: str) -> None:
        self._board = board
        self._name = name
        self._stored_name = BOOT_NAME if name == BOOT_NAME else SCRIPT_NAME
        self._opened: set[str] = set()  # of the pair, since the last reset
        self._last_path = ""
        self._boots = 1
        self._has_ended = False
        self.has_started = False
        self._deliver = board.console.listener
        board.console.listener = self._listen

    def follow(self, calls: Calls) -> None:
        """Begin to watch the files that are opened after a reset."""

        def on_open(arguments: list[int]) -> None:
            texts = [text for text in map(calls.text, arguments) if text and text.isprintable()]
            if texts:
                self._on_open(texts[0])

        self._opened.clear()
        calls.watch("open", on_open, fixed_count=_OPEN_ARGUMENTS)

    def on_reset(self, reset: Reset) -> None:
        """Let the board boot again if that was asked for, unless it does nothing else."""
        self._boots += 1
        if reset.cause != SOFT_RESET or (self._boots > _MOST_BOOTS and not self.has_started):
            raise reset

    def why_not(self, end: ScriptEnd) -> str:
        """Why the script did not start, given how the run ended."""
        if end.kind == "reset":
            return "It restarts again and again, as an image may on a board that it was not made for."
        if BOOT_NAME not in self._opened:
            if end.kind == "stopped":
                return "The time ran out first. Give more `seconds`, or another `firmware`."
            return "Its own start-up failed, so it may be made for another board. Give another `firmware`."
        if end.kind == "stopped":
            return f"{BOOT_NAME} runs first, as on a board, and had not ended. Give the script another name to skip it."
        return f"This image runs only {BOOT_NAME}, so give the script that name."

    def _on_open(self, path: str) -> None:
        self._last_path = path
        name = path.rpartition("/")[2]
        if name not in (BOOT_NAME, SCRIPT_NAME) or name in self._opened:
            return
        self._opened.add(name)
        self.has_started |= name == self._stored_name
        if name == SCRIPT_NAME and (end := self._ending(self._printed())).kind == "error":
            if self._name == BOOT_NAME:
                self._end(end)
            else:
                self._board.note(f"{BOOT_NAME} ran first, as on a board, and failed: {end.text.splitlines()[-1]}")

    def _listen(self, data: bytes) -> None:
        if self._has_ended:  # the prompt's own words
            return
        self._deliver(data)
        if data.endswith(b"\n") and _PROMPT_BANNER.search(self._printed(_BANNER_BYTES)):
            self._end(self._ending(_PROMPT_BANNER.sub("", self._printed())))

    def _printed(self, last_bytes: int = 0) -> str:
        return self._board.console.recent[-last_bytes:].decode(errors="replace").replace("\r\n", "\n")

    def _ending(self, printed: str) -> ScriptEnd:
        """How a script has just ended, by the last that it printed."""
        traceback = _TRACEBACK.search(printed)
        if not traceback:
            return ScriptEnd("finished")
        text = traceback[0].replace(f'File "{self._stored_name}"', f'File "{self._name}"')
        if "ENOENT" in text.splitlines()[-1] and self._last_path.rpartition("/")[2] not in self._opened:
            text += f"The last file that it tried to open was {self._last_path.removeprefix('/')}.\n"
        return ScriptEnd("error", text)

    def _end(self, end: ScriptEnd) -> None:
        self._has_ended = True
        self._board.clock.throw(_Ended(end))
