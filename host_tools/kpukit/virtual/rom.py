"""The K210's boot ROM and kflash's flashing stub, as far as kflash shows what they do."""

import struct
import time
import zlib
from collections.abc import Callable
from enum import IntEnum

from kpukit.board.ports import REPL_BAUD
from kpukit.device.flashmap import BLOCK, FLASH_SIZE, SECTOR
from kpukit.virtual.faults import InjectedFaults

# Frames are in SLIP.
_END, _ESCAPE = b"\xc0", b"\xdb"
_ESCAPED_END, _ESCAPED_ESCAPE = b"\xdb\xdc", b"\xdb\xdd"
_HEADER = struct.Struct("<4xIII")  # the command, then a CRC, an address and a length
_CRC_START = 8  # the CRC covers all that follows it
_RAM_START = 0x80000000
_FRAME_SECONDS = 2  # a frame still open after this long was abandoned by its sender


class IspCommand(IntEnum):
    """The first byte of a request. The ROM knows those before GREET, and the stub knows the rest."""

    ROM_GREET = 0xC2
    LOAD = 0xC3
    START = 0xC5
    ROM_BAUD = 0xC6
    GREET = 0xD2
    WRITE = 0xD4
    REBOOT = 0xD5
    BAUD = 0xD6
    CHOOSE_CHIP = 0xD7
    ERASE = 0xD8
    STATUS = 0xD9


class IspStatus(IntEnum):
    """The second byte of a reply."""

    OK = 0xE0
    BAD_LENGTH = 0xE1
    BAD_CHECKSUM = 0xE2
    BAD_COMMAND = 0xE3
    BAD_INIT = 0xE4
    BAD_ERASE = 0xE5
    BAD_WRITE = 0xE6
    BUSY = 0xE7


_COMMANDS_WITH_NO_BODY = (IspCommand.ROM_GREET, IspCommand.GREET, IspCommand.STATUS, IspCommand.REBOOT)
_REPLY_TO_FAULT = {
    "write-checksum": IspStatus.BAD_CHECKSUM,
    "write-silence": None,
    "write-error": IspStatus.BAD_WRITE,
}


class Rom:
    """The chip from a reset with BOOT held low, until it reboots.

    Args:
        write: Changes the flash, given an address and the data.
        send: Sends bytes to the PC.
        faults: What is to go wrong.

    Attributes:
        rebooted: Whether it has been told to reboot.
    """

    def __init__(
        self, write: Callable[[int, bytes], None], send: Callable[[bytes], None], faults: InjectedFaults
    ) -> None:
        self._write = write
        self._send = send
        self._faults = faults
        self._frame: bytearray | None = None  # None between frames
        self._frame_began = 0.0
        self._stub_end: int | None = _RAM_START  # None once the stub has a gap
        self._in_stub = False
        self._chip_chosen = False
        self._busy = False
        self._dead = False
        self.rebooted = False

    @property
    def idle(self) -> bool:
        """Whether the next byte would fall outside any frame."""
        return self._frame is None or time.monotonic() - self._frame_began > _FRAME_SECONDS

    def receive(self, data: bytes) -> None:
        """Take bytes from the PC, and answer each frame that they complete."""
        for index, piece in enumerate(data.split(_END)):
            if index > 0:
                self._end_or_begin_frame()
            if self._frame is not None:
                self._frame += piece

    def _end_or_begin_frame(self) -> None:
        if not self._frame:
            self._frame = bytearray()
            self._frame_began = time.monotonic()
            return
        frame = bytes(self._frame).replace(_ESCAPED_END, _END).replace(_ESCAPED_ESCAPE, _ESCAPE)
        self._frame = None
        status = None if self._dead else self._obey(frame)
        if status is not None:
            self._send(_END + bytes([frame[0], status]) + _END)

    def _obey(self, frame: bytes) -> IspStatus | None:
        """Check a request and carry it out. None means that it gets no reply."""
        command = frame[0]
        is_for_stub = command >= IspCommand.GREET
        if command not in set(IspCommand) or is_for_stub != self._in_stub:
            return IspStatus.BAD_COMMAND
        if command in _COMMANDS_WITH_NO_BODY:
            self.rebooted = command == IspCommand.REBOOT
            return IspStatus.OK
        if len(frame) < _HEADER.size:
            return IspStatus.BAD_LENGTH
        crc, address, length = _HEADER.unpack_from(frame)
        data = frame[_HEADER.size :]
        if crc != zlib.crc32(frame[_CRC_START:]):
            return IspStatus.BAD_CHECKSUM
        if command == IspCommand.ERASE:
            return self._erase(address, length or FLASH_SIZE)
        if length != len(data) or length > BLOCK:
            return IspStatus.BAD_LENGTH
        match command:
            case IspCommand.LOAD:
                return self._load(address, length)
            case IspCommand.WRITE:
                return self._write_chunk(address, data)
            case IspCommand.CHOOSE_CHIP:
                self._chip_chosen = True
                return IspStatus.OK
            case IspCommand.START:
                self._in_stub = True
                self._dead = self._stub_end in (None, _RAM_START)
            case IspCommand.BAUD:
                baud = int.from_bytes(data, "little")
                self._dead = baud > REPL_BAUD and self._faults.strikes("fast-baud")
        return None

    def _load(self, address: int, length: int) -> IspStatus:
        if self._faults.strikes("stub-error"):
            return IspStatus.BAD_CHECKSUM
        self._stub_end = address + length if address == self._stub_end else None
        return IspStatus.OK

    def _erase(self, address: int, length: int) -> IspStatus:
        """Erase every sector that the range touches."""
        end = address + length
        if end > FLASH_SIZE:
            return IspStatus.BAD_ERASE
        start = address - address % SECTOR
        end += -end % SECTOR
        self._write(start, b"\xff" * (end - start))
        return IspStatus.OK

    def _write_chunk(self, address: int, data: bytes) -> IspStatus | None:
        if not self._chip_chosen:
            return IspStatus.BAD_INIT
        if self._faults.strikes("write-busy"):
            self._busy = True
        if self._busy:
            return IspStatus.BUSY
        for kind, reply in _REPLY_TO_FAULT.items():
            if self._faults.strikes(kind):
                return reply
        if self._erase(address, len(data)) != IspStatus.OK:
            return IspStatus.BAD_WRITE
        if data and self._faults.strikes("bad-flash"):
            wrong_byte = data[-1] ^ 1
            data = data[:-1] + bytes([wrong_byte])
        self._write(address, data)
        return IspStatus.OK
