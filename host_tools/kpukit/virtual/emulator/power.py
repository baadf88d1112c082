"""Powers a simulated board up with a real firmware image, and runs it through its resets."""

import re
from collections.abc import Callable
from contextlib import closing, suppress
from typing import NoReturn

from kpukit.board.link import CTRL_C
from kpukit.core.parallel import one_blas_thread
from kpukit.device.images import FirmwareImage
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.emulator.calls import Calls
from kpukit.virtual.emulator.drives import Drives
from kpukit.virtual.emulator.wiring import Parts
from kpukit.virtual.halts import HARD_RESET, Crash, Reset, TimeUp, on_board
from kpukit.virtual.k210.chip import Chip

_PC_BUFFER_BYTES = 1 << 20  # of what the PC has sent, and the wire has yet to carry
_CLOCKS = ("ticks_ms", "ticks_us", "ticks_cpu")
_LAST_LINES = 8
_LONGEST_LINE_SECONDS = 0.1
_WORDS = re.compile(r"[^\W_V]")  # which the lines of a logo lack
_ASSERTION = re.compile(r'assertion "(?P<test>.*)" failed: .*function: (?P<function>\w+)')
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")


class Emulator:
    """A board that runs a real image.

    Args:
        board: Its flash, files and pins, and all that is outside it.
        image: What the boot ROM loads.

    Attributes:
        followers: Each is given the image's functions at every boot, to watch some of them.
    """

    def __init__(self, board: SimulatedBoard, image: FirmwareImage) -> None:
        self._board = board
        self._image = image
        self.followers: list[Callable[[Calls], None]] = []

    @on_board()
    def run(self, on_reset: Callable[[Reset], None] = lambda reset: None) -> NoReturn:
        """Boot, and boot again after each reset.

        Args:
            on_reset: Is told of each reset, and may raise to end the run.

        Raises:
            Stopped: If the pictures or the time ran out, or it was asked to stop.
            Crash: If the firmware crashed, or used what is not modelled. Its text ends with the last output.
            Exception: Any error of the PC's during the run, such as an unreadable picture.
        """
        drives = Drives(self._board)
        cause = HARD_RESET
        try:
            while True:
                reset = self._run_until_reset(drives, cause)
                cause = reset.cause
                on_reset(reset)
        except Crash as crash:
            raise Crash(f"{crash}{self._failed_assertion()}{self.last_output()}") from None
        finally:
            drives.read_back()
            self._board.screen.flush()

    def _run_until_reset(self, drives: Drives, cause: int) -> Reset:
        board = self._board
        board.reset_chip()
        for port in (board.console, *board.uarts):
            port.capacity = _PC_BUFFER_BYTES
        parts = Parts(board, drives)
        with Chip(board, parts.wiring, self._image.data, cause) as chip, closing(parts), one_blas_thread():
            calls = Calls(chip, self._image.data)
            for follow in (parts.follow, *self.followers):
                follow(calls)
            for name in _CLOCKS:  # a script's loop may do work between these, so it is never slept through
                calls.watch(name, lambda arguments: chip.cores[0].clock_poll.forget())
            while True:
                try:
                    chip.run()
                except KeyboardInterrupt:
                    board.console.feed(CTRL_C)
                except Reset as reset:
                    return reset
                except TimeUp:
                    _finish_line(board, chip)
                    raise

    def _failed_assertion(self) -> str:
        """The SDK prints one on UART3, which is on no pin, so a real board just goes silent."""
        found = _ASSERTION.search(self._board.uarts[-1].recent.decode(errors="replace"))
        return f" An assertion failed in its function {found['function']}: {found['test']}." if found else ""

    def last_output(self) -> str:
        """The console's last lines, to end a message with."""
        text = _COLOUR_CODE.sub("", self._board.console.recent.decode(errors="replace"))
        lines = [line for line in text.splitlines() if _WORDS.search(line)][-_LAST_LINES:]
        if not lines:
            return "\nIt had printed nothing."
        return "\nIts last output:\n" + "\n".join(f"  {line}" for line in lines)


def _finish_line(board: SimulatedBoard, chip: Chip) -> None:
    """If the firmware is part of the way through a line, let it print the rest."""
    console = board.console
    deliver = console.listener

    def stop() -> None:
        board.clock.throw(TimeUp())

    def listen(data: bytes) -> None:
        deliver(data)
        if data.endswith(b"\n"):
            console.listener = lambda data: None  # the chip runs on a little, into the next line
            stop()

    if chip.is_printing:
        console.listener = listen
        board.clock.set_alarm("the last line", _LONGEST_LINE_SECONDS, stop)
        with suppress(TimeUp):
            chip.run()
