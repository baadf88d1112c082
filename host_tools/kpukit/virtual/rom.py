"""The K210's boot ROM and kflash's flashing stub, as far as kflash shows what they do."""

import struct
import time
import zlib
from collections.abc import Callable
from enum import IntEnum

from kpukit.board.ports import REPL_BAUD
from kpukit.device.flashmap import BLOCK, FLASH_SIZE, SECTOR
from kpukit.virtual.faults import InjectedFaults

_END = b"\xc0"
_RAM_START = 0x80000000
_FRAME_SECONDS = 2  # a frame still open after this long was abandoned by its sender


class Op(IntEnum):
    ROM_GREET, LOAD, START, ROM_BAUD = 0xC2, 0xC3, 0xC5, 0xC6
    GREET, WRITE, REBOOT, BAUD, CHOOSE_CHIP, ERASE, STATUS = 0xD2, 0xD4, 0xD5, 0xD6, 0xD7, 0xD8, 0xD9


class Code(IntEnum):
    OK, BAD_LENGTH, BAD_CHECKSUM, BAD_COMMAND, BAD_INIT, BAD_ERASE, BAD_WRITE, BUSY = range(0xE0, 0xE8)


class Rom:
    """The chip from a reset with BOOT held low, until it reboots. `write(address, data)` changes the flash."""

    def __init__(
        self, write: Callable[[int, bytes], None], send: Callable[[bytes], None], faults: InjectedFaults
    ) -> None:
        self._write, self._send, self._faults = write, send, faults
        self._frame: bytearray | None = None
        self._frame_began = 0.0
        self._stub_end: int | None = _RAM_START  # None once the stub has a gap
        self._in_stub = self._chip_chosen = self._busy = self._dead = False
        self.rebooted = False

    @property
    def idle(self) -> bool:
        """Whether the next byte would fall outside any frame."""
        return self._frame is None or time.monotonic() - self._frame_began > _FRAME_SECONDS

    def receive(self, data: bytes) -> None:
        for index, piece in enumerate(data.split(_END)):
            if index and self._frame:
                frame, self._frame = bytes(self._frame), None
                self._answer(frame.replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb"))
            elif index:
                self._frame, self._frame_began = bytearray(), time.monotonic()
            if self._frame is not None:
                self._frame += piece

    def _answer(self, frame: bytes) -> None:
        code = None if self._dead else self._obey(frame)
        if code is not None:
            self._send(_END + bytes([frame[0], code]) + _END)

    def _obey(self, frame: bytes) -> Code | None:
        op = frame[0]
        if op not in set(Op) or (op >= Op.GREET) != self._in_stub:
            return Code.BAD_COMMAND
        if op in (Op.ROM_GREET, Op.GREET, Op.STATUS, Op.REBOOT):
            self.rebooted = op == Op.REBOOT
            return Code.OK
        if len(frame) < 16:
            return Code.BAD_LENGTH
        crc, address, length = struct.unpack_from("<III", frame, 4)
        data = frame[16:]
        if crc != zlib.crc32(frame[8:]):
            return Code.BAD_CHECKSUM
        if op == Op.ERASE:
            return self._erase(address, length or FLASH_SIZE)
        if length != len(data) or length > BLOCK:
            return Code.BAD_LENGTH
        match op:
            case Op.LOAD:
                return self._load(address, length)
            case Op.WRITE:
                return self._write_chunk(address, data)
            case Op.CHOOSE_CHIP:
                self._chip_chosen = True
                return Code.OK
            case Op.START:
                self._in_stub, self._dead = True, self._stub_end in (None, _RAM_START)
            case Op.BAUD:
                self._dead = int.from_bytes(data, "little") > REPL_BAUD and self._faults.strikes("fast-baud")
        return None

    def _load(self, address: int, length: int) -> Code:
        if self._faults.strikes("stub-error"):
            return Code.BAD_CHECKSUM
        self._stub_end = address + length if address == self._stub_end else None
        return Code.OK

    def _erase(self, address: int, length: int) -> Code:
        """Erase every sector that the range touches."""
        if address + length > FLASH_SIZE:
            return Code.BAD_ERASE
        start, end = address - address % SECTOR, address + length + -(address + length) % SECTOR
        self._write(start, b"\xff" * (end - start))
        return Code.OK

    def _write_chunk(self, address: int, data: bytes) -> Code | None:
        if not self._chip_chosen:
            return Code.BAD_INIT
        self._busy |= self._faults.strikes("write-busy")
        if self._busy:
            return Code.BUSY
        for kind, code in (
            ("write-checksum", Code.BAD_CHECKSUM),
            ("write-silence", None),
            ("write-error", Code.BAD_WRITE),
        ):
            if self._faults.strikes(kind):
                return code
        if self._erase(address, len(data)) != Code.OK:
            return Code.BAD_WRITE
        if data and self._faults.strikes("bad-flash"):
            data = data[:-1] + bytes([data[-1] ^ 1])
        self._write(address, data)
        return Code.OK
