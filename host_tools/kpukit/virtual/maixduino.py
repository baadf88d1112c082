"""A Maixduino with no hardware: the cable, the boot ROM, the flash and the simulated MaixPy, joined up."""

import re
import struct
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from kpukit.board.link import CTRL_C, ROM_GREETING
from kpukit.board.ports import REPL_BAUD
from kpukit.device.flashmap import FILES, FIRMWARE, overlap
from kpukit.device.kfpkg import Entry
from kpukit.virtual.cable import Cable
from kpukit.virtual.console import Console
from kpukit.virtual.faults import InjectedFault, InjectedFaults
from kpukit.virtual.maixpy.board import LATEST_VERSION, Board
from kpukit.virtual.maixpy.camera import Shot
from kpukit.virtual.rom import Rom

_FOREIGN_FRAME = b"\xc0\x01\x08\x00\xc0"
_IDLE_SECONDS = 0.01


def maixpy_image(version: tuple[int, ...] = LATEST_VERSION) -> bytes:
    """A stand-in for a MaixPy .bin, holding what the virtual board looks for in one."""
    return f"MaixPy MicroPython v{'.'.join(map(str, version))}".encode()


class VirtualBoard:
    """Use as `with VirtualBoard(board, pictures) as virtual`, and open `virtual.port`.

    `pictures()` gives what the camera sees. It is called again when they run out and whenever the port is opened.
    """

    def __init__(
        self,
        board: Board,
        pictures: Callable[[], Iterable[Shot]],
        *,
        faults: Iterable[InjectedFault] = (),
        has_maixpy: bool = True,
        tcp_port: int = 0,
    ) -> None:
        self.board, self.faults = board, InjectedFaults(faults)
        self.cable = Cable(self, self.faults, tcp_port)
        self.port = str(self.cable.path or self.cable.url)
        self.failure: Exception | None = None  # of the PC's, such as an unreadable picture
        self._pictures = pictures
        self._rom: Rom | None = None
        self._maixpy: tuple[Console, threading.Thread] | None = None
        self._tail = b""
        self._line_is_fast = self._line_is_dead = False
        board.console.listener = self._send
        board.screen.listener = lambda frame: None
        for uart in board.uarts:
            uart.listener = lambda data: None
        if has_maixpy:
            board.write_flash(FIRMWARE.start, _wrapped(maixpy_image(board.version)))

    def __enter__(self) -> Self:
        self.cable.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.cable.close()

    def power(self, on: bool) -> None:
        self._rom = None
        if self._maixpy:
            console, thread = self._maixpy
            console.stop()
            thread.join()
            self._maixpy = None
        if on and self._load_firmware():
            console = Console(self.board)
            self.board.camera.show(self._shots(console))
            self._maixpy = console, threading.Thread(target=self._run, args=(console,), daemon=True)
            self._maixpy[1].start()

    def receive(self, data: bytes) -> None:
        """There are no reset lines. So the ROM's greeting stands for a reset into the ROM, which always comes just
        before it, and a Ctrl-C or Enter between the ROM's frames stands for a normal reset."""
        _, greeted, rest = (self._tail + data).rpartition(ROM_GREETING)
        self._tail = rest[1 - len(ROM_GREETING) :]
        if greeted:
            self._reset_into_rom()
            self._deliver(greeted)
        self._deliver(rest if greeted else data)

    def _send(self, data: bytes) -> None:
        """What MaixPy writes. A script may have raised the baud rate, which some cables cannot carry."""
        fast = self.board.console.byte_time < 10 / REPL_BAUD
        if fast != self._line_is_fast:
            self._line_is_fast, self._line_is_dead = fast, fast and self.faults.strikes("fast-baud")
        if not self._line_is_dead:
            self.cable.send(data)

    def _deliver(self, data: bytes) -> None:
        if self._rom and self._rom.idle and data[:1] in (CTRL_C, b"\r"):
            self.power(True)
        if self._maixpy:
            self._maixpy[0].receive(data)
        elif self._rom:
            self._rom.receive(data)
            if self._rom.rebooted:
                self.power(True)

    def _reset_into_rom(self) -> None:
        self.power(False)
        if self.faults.strikes("wrong-port"):
            self.cable.send(_FOREIGN_FRAME)
        elif not self.faults.strikes("no-board"):
            self._rom = Rom(self._write_flash, self.cable.send, self.faults)

    def _write_flash(self, address: int, data: bytes) -> None:
        self.board.write_flash(address, data)
        if overlap(range(address, address + len(data)), FILES):  # MaixPy formats what it cannot mount
            for path in [path for path in self.board.files if path.startswith("/flash/")]:
                del self.board.files[path]

    def _load_firmware(self) -> bool:
        """Whether flash begins with a MaixPy whose SHA-256 is right. Only its version is taken from it."""
        flash = self.board.flash
        (length,) = struct.unpack_from("<I", flash, 1)
        image = bytes(flash[5 : 5 + length]) if length < len(flash) else b""
        if b"MaixPy" not in image or not flash.startswith(_wrapped(image)):
            return False
        named = re.search(rb"MicroPython v(\d+)\.(\d+)\.(\d+)", image)
        self.board.version = (int(named[1]), int(named[2]), int(named[3])) if named else LATEST_VERSION
        return True

    def _run(self, console: Console) -> None:
        try:
            console.run()
        except Exception as error:
            self.failure = error

    def _shots(self, console: Console) -> Iterator[Shot]:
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


def _wrapped(image: bytes) -> bytes:
    return Entry("firmware", FIRMWARE.start, image, wrapped=True).stored
