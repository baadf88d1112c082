"""A Maixduino with no hardware: the cable, the boot ROM, the flash and the firmware, joined up."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from typing import Protocol, Self

from kpukit.board.link import CTRL_C, ROM_GREETING
from kpukit.core.errors import KpukitError
from kpukit.device.flashmap import FILES, FIRMWARE, overlap
from kpukit.device.images import FirmwareImage, stored_image
from kpukit.device.kfpkg import wrap
from kpukit.media.sources import Shot
from kpukit.virtual.board import FLASH_DRIVE
from kpukit.virtual.cable import Cable
from kpukit.virtual.emulator.drives import files_in_flash
from kpukit.virtual.faults import InjectedFault, InjectedFaults
from kpukit.virtual.maixpy.board import Board
from kpukit.virtual.maixpy.console import Console
from kpukit.virtual.maixpy.state import LATEST_VERSION, Version, version_text
from kpukit.virtual.port import USUAL_BYTE_TIME
from kpukit.virtual.rom import Rom

_FOREIGN_FRAME = b"\xc0\x01\x08\x00\xc0"
_NONSENSE = b"\x80"  # what a byte becomes when the two ends are at different speeds
_IDLE_SECONDS = 0.01
_FAST_BYTE_TIME = USUAL_BYTE_TIME / 2
_VERSION = r"(\d+)\.(\d+)\.(\d+)"
_VERSION_IN_IMAGE = re.compile(f"MicroPython v{_VERSION}".encode())


class _Running(Protocol):
    """Firmware, the mock's or real, from one power-up to the next."""

    stopping: bool

    def run(self) -> None: ...
    def stop(self) -> None: ...
    def receive(self, data: bytes) -> None: ...


class VirtualBoard:
    """A simulated Maixduino on a serial port, as `virtual_board` gives it. It can be flashed like a real one.

    It boots whatever its flash holds: a real image on the emulator, and a stand-in for one on the mock.

    Attributes:
        port: Its serial port, for any job that takes a `port`, or for a serial terminal.
        url: A socket:// address for the same board. On Windows, `port` is this too.
        board: The `SimulatedBoard`, with its pins, files and flash.
        failure: An error of the PC's that has stopped the board, such as an unreadable picture, or None.

    Example:
        >>> with kpukit.virtual_board("photos", model="chess") as virtual:
        ...     print(virtual.port)
    """

    def __init__(
        self,
        board: Board,
        pictures: Callable[[], Iterable[Shot]],
        image: bytes | None,
        *,
        faults: Iterable[InjectedFault] = (),
        tcp_port: int = 0,
    ) -> None:
        """Make the board, which is on only inside a `with`.

        Args:
            board: What runs the scripts.
            pictures: Gives what the camera sees. It is called again when they run out, and when the port is opened.
            faults: What is to go wrong.
            image: The firmware that is in flash to begin with, if any.
            tcp_port: The TCP port of `url`, or 0 for any free one.
        """
        self.board = board
        self.faults = InjectedFaults(faults)
        self.cable = Cable(self._power, self._receive, self.faults, tcp_port)
        self.url = self.cable.url
        self.port = str(self.cable.path or self.url)
        self.failure: Exception | None = None
        self._pictures = pictures
        self._rom: Rom | None = None
        self._console: _Running | None = None
        self._console_thread: threading.Thread | None = None
        self._last_received = b""  # in case the ROM's greeting comes in two pieces
        self._line_is_fast = False
        self._line_is_dead = False
        board.console.listener = self._send
        board.screen.listener = _discard
        for uart in board.uarts:
            uart.listener = _discard
        if image:
            board.write_flash(FIRMWARE.start, wrap(image))

    def __repr__(self) -> str:
        return f"<VirtualBoard on {self.port}>"

    def __enter__(self) -> Self:
        self.cable.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.cable.close()

    def _power(self, on: bool) -> None:
        """End whatever is running. With power, then start the firmware that flash holds."""
        self._rom = None
        if self._console and self._console_thread:
            self._console.stop()
            self._console_thread.join()
            self._console = None
        stored = stored_image(self.board.flash) if on else None
        console = self._console_for(FirmwareImage("flash", stored)) if stored else None
        if console:
            self._start(console)

    def _console_for(self, image: FirmwareImage) -> _Running | None:
        if image.has_sdk_mark and find_spec("unicorn"):
            from kpukit.virtual.emulator.console import EmulatedConsole

            return EmulatedConsole(self.board, image)
        if b"MaixPy" not in image.data:
            return None
        if image.has_sdk_mark:
            self.board.note('The mock stands in for the image in flash. To run it: pip install "kpukit[emulator]"')
        match = _VERSION_IN_IMAGE.search(image.data)
        self.board.version = (int(match[1]), int(match[2]), int(match[3])) if match else LATEST_VERSION
        return Console(self.board)

    def _start(self, console: _Running) -> None:
        self.board.camera.show(self._shots(console))
        self._console = console
        self._console_thread = threading.Thread(target=self._run, args=(console,), daemon=True)
        self._console_thread.start()

    def _run(self, console: _Running) -> None:
        try:
            console.run()
        except Exception as error:
            self.failure = error

    def _receive(self, data: bytes) -> None:
        """There are no reset lines. So the ROM's greeting stands for the reset into the ROM that always precedes it."""
        _, greeting, rest = (self._last_received + data).rpartition(ROM_GREETING)
        self._last_received = rest[1 - len(ROM_GREETING) :]
        if greeting:
            self._reset_into_rom()
            self._deliver(greeting)
            self._deliver(rest)
        else:
            self._deliver(data)

    def _deliver(self, data: bytes) -> None:
        """Pass bytes to whatever is running. A Ctrl-C or Enter between the ROM's frames stands for a normal reset."""
        if self._rom and self._rom.idle and data.startswith((CTRL_C, b"\r")):
            self._power(True)
        if self._console:
            if not self.cable.disagrees(self._is_fast()):
                self._console.receive(data)
        elif self._rom:
            self._rom.receive(data)
            if self._rom.rebooted:
                self._power(True)

    def _send(self, data: bytes) -> None:
        """What MaixPy writes. A script may have raised the baud rate, which some cables cannot carry."""
        is_fast = self._is_fast()
        if is_fast != self._line_is_fast:
            self._line_is_fast = is_fast
            self._line_is_dead = is_fast and self.faults.strikes("fast-baud")
        if not self._line_is_dead:
            self.cable.send(_NONSENSE * len(data) if self.cable.disagrees(is_fast) else data)

    def _is_fast(self) -> bool:
        return self.board.console.byte_time <= _FAST_BYTE_TIME

    def _reset_into_rom(self) -> None:
        self._power(False)
        if self.faults.strikes("wrong-port"):
            self.cable.send(_FOREIGN_FRAME)
        elif not self.faults.strikes("no-board"):
            self._rom = Rom(self._write_flash, self.cable.send, self.faults)

    def _write_flash(self, address: int, data: bytes) -> None:
        self.board.write_flash(address, data)
        written = range(address, address + len(data))
        if overlap(written, FILES):  # MaixPy formats what it cannot mount
            self.board.replace_files(FLASH_DRIVE, files_in_flash(self.board))

    def _shots(self, console: _Running) -> Iterator[Shot]:
        """The pictures, round and round. With nobody listening the camera waits, and so costs the PC nothing."""
        while not console.stopping:
            if not self.cable.in_use:
                time.sleep(_IDLE_SECONDS)
                continue
            opening = self.cable.openings
            for shot in self._pictures():
                yield shot
                if not self.cable.in_use or self.cable.openings != opening:
                    break


def parse_version(text: str) -> Version:
    """Read a version of MaixPy, such as "0.6.3".

    Raises:
        KpukitError: If it is not three numbers with dots between.
    """
    match = re.fullmatch(_VERSION, text)
    if not match:
        raise KpukitError(f'{text!r} is not a version. Give one as in `maixpy="0.6.3"`, or `maixpy=None`.')
    return int(match[1]), int(match[2]), int(match[3])


def maixpy_image(version: Version = LATEST_VERSION) -> bytes:
    """A stand-in for a MaixPy .bin, holding what the virtual board looks for in one."""
    return f"MaixPy MicroPython v{version_text(version)}".encode()


def _discard(output: object) -> None:
    """Take what nobody will read, so that a board that runs for hours does not gather it."""
