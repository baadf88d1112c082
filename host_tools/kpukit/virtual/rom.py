"""The K210's boot ROM, and the flashing stub that kflash 1.1.6 loads through it.

The ROM is as kflash shows it to be. The stub answers and writes as the real one does on the emulated chip.
"""

import struct
import time
import zlib
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from kpukit.board.ports import REPL_BAUD
from kpukit.device.flashmap import BLOCK, FLASH_SIZE, SECTOR
from kpukit.virtual.faults import InjectedFaults

# Frames are in SLIP.
_END, _ESCAPE = b"\xc0", b"\xdb"
_ESCAPED_END, _ESCAPED_ESCAPE = b"\xdb\xdc", b"\xdb\xdd"
_HEADER = struct.Struct("<H2xIII")  # the command, a CRC, an address and a length
_LONGEST_FRAME = _HEADER.size + BLOCK
_CRC_START = 8  # the CRC covers all that follows it
_RAM_START = 0x80000000
_LONGEST_ERASE = 64 << 20
_FLASH_CHIPS = 2  # 0 is inside the K210's package, where there is none, and 1 is on the board
_BAUD_BYTES = 4
_FRAME_SECONDS = 2  # a frame still open after this long was abandoned by its sender


class IspCommand(IntEnum):
    """The first byte of a request. The ROM knows those before GREET, and the stub knows the rest."""

    ROM_GREET = 0xC2
    LOAD = 0xC3
    START = 0xC5
    ROM_BAUD = 0xC6
    GREET = 0xD2
    ERASE_AND_WAIT = 0xD3
    WRITE = 0xD4
    REBOOT = 0xD5
    BAUD = 0xD6
    CHOOSE_CHIP = 0xD7
    ERASE = 0xD8
    STATUS = 0xD9


class IspStatus(IntEnum):
    """The second byte of a reply."""

    NOT_UNDERSTOOD = 0x00
    OK = 0xE0
    BAD_LENGTH = 0xE1
    BAD_CHECKSUM = 0xE2
    BAD_COMMAND = 0xE3
    BAD_WRITE = 0xE6  # kflash knows it, but its stub never says so, as it does not check what it wrote
    BUSY = 0xE7


class _Request(NamedTuple):
    """A frame's parts. It is intact if its CRC is right for as much data as its length claims."""

    command: int
    address: int
    length: int
    data: bytes
    is_intact: bool


_ERASES = (IspCommand.ERASE, IspCommand.ERASE_AND_WAIT)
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
    """

    def __init__(
        self, write: Callable[[int, bytes], None], send: Callable[[bytes], None], faults: InjectedFaults
    ) -> None:
        self._send = send
        self._faults = faults
        self._stub = _Stub(write, faults)
        self._frame: bytearray | None = None  # None between frames
        self._frame_began = 0.0
        self._stub_end: int | None = _RAM_START  # None once the stub has a gap
        self._in_stub = False

    @property
    def rebooted(self) -> bool:
        """Whether it has been told to reboot."""
        return self._stub.rebooted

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
        if self._stub.is_dead:
            return
        request = _parse(frame)
        self._reply(frame[0], self._stub.obey(request) if self._in_stub else self._obey(request))
        if self._in_stub and len(frame) > _LONGEST_FRAME:  # the stub complains, but only after it has obeyed
            self._reply(IspCommand.GREET, IspStatus.BAD_LENGTH)

    def _reply(self, command: int, status: IspStatus | None) -> None:
        if status is not None:
            self._send(_END + bytes([command, status]) + _END)

    def _obey(self, request: _Request) -> IspStatus | None:
        """Check a request to the ROM and carry it out. None means that it gets no reply."""
        if request.command == IspCommand.ROM_GREET:
            return IspStatus.OK
        if request.command not in (IspCommand.LOAD, IspCommand.START, IspCommand.ROM_BAUD):
            return IspStatus.BAD_COMMAND
        if not request.is_intact:
            return IspStatus.BAD_CHECKSUM
        if request.command == IspCommand.LOAD:
            return self._load(request.address, request.length)
        if request.command == IspCommand.START:
            self._in_stub = True
            self._stub.is_dead = self._stub_end in (None, _RAM_START)
        return None

    def _load(self, address: int, length: int) -> IspStatus:
        if self._faults.strikes("stub-error"):
            return IspStatus.BAD_CHECKSUM
        self._stub_end = address + length if address == self._stub_end else None
        return IspStatus.OK


class _Stub:
    """It checks the CRC only of a write or an erase. Addresses past the end of the flash wrap round to its start."""

    def __init__(self, write: Callable[[int, bytes], None], faults: InjectedFaults) -> None:
        self._write = write
        self._faults = faults
        self._baud = REPL_BAUD
        self._chip_chosen = False
        self._busy = False
        self.is_dead = False
        self.rebooted = False

    def obey(self, request: _Request) -> IspStatus | None:
        """Check a request and carry it out. None means that the PC gets no reply."""
        match request.command:
            case IspCommand.GREET:
                return IspStatus.OK
            case IspCommand.BAUD:
                return self._set_baud(request.data)
            case IspCommand.CHOOSE_CHIP if request.address < _FLASH_CHIPS:
                self._chip_chosen = True
                return IspStatus.OK
            case IspCommand.CHOOSE_CHIP:
                return IspStatus.BAD_COMMAND
            case IspCommand.REBOOT:
                self.rebooted = not self._busy
                return IspStatus.BUSY if self._busy else IspStatus.OK
            case IspCommand.WRITE | IspCommand.STATUS | IspCommand.ERASE | IspCommand.ERASE_AND_WAIT:
                return self._use_flash(request)
        return IspStatus.NOT_UNDERSTOOD

    def _set_baud(self, data: bytes) -> IspStatus | None:
        """It answers at the new speed, while the PC still listens at the old."""
        if len(data) != _BAUD_BYTES:
            return IspStatus.BAD_LENGTH
        old_baud, self._baud = self._baud, int.from_bytes(data, "little")
        self.is_dead = self._baud > REPL_BAUD and self._faults.strikes("fast-baud")
        return IspStatus.OK if self._baud == old_baud else None

    def _use_flash(self, request: _Request) -> IspStatus | None:
        if not self._chip_chosen:
            return IspStatus.BAD_COMMAND
        if request.command != IspCommand.STATUS and not request.is_intact:
            return IspStatus.BAD_CHECKSUM
        if request.command == IspCommand.WRITE and self._faults.strikes("write-busy"):
            self._busy = True
        if self._busy:
            return IspStatus.BUSY
        if request.command == IspCommand.WRITE:
            return self._write_chunk(request.address, request.data)
        if request.command in _ERASES:
            return self._erase(request.address, request.length)
        return IspStatus.OK

    def _erase(self, address: int, length: int) -> IspStatus:
        """Erase whole sectors, or with two zeros the whole chip."""
        if address == length == 0:
            length = FLASH_SIZE
        if address % SECTOR or length % SECTOR or not 0 < length <= _LONGEST_ERASE:
            return IspStatus.BAD_LENGTH
        self._store(address, b"\xff" * min(length, FLASH_SIZE))
        return IspStatus.OK

    def _write_chunk(self, address: int, data: bytes) -> IspStatus | None:
        """The stub reads each block that the data touches, erases it, and writes it back changed. So the rest stays."""
        for kind, reply in _REPLY_TO_FAULT.items():
            if self._faults.strikes(kind):
                return reply
        if data and self._faults.strikes("bad-flash"):
            wrong_byte = data[-1] ^ 1
            data = data[:-1] + bytes([wrong_byte])
        self._store(address, data)
        return IspStatus.OK

    def _store(self, address: int, data: bytes) -> None:
        address %= FLASH_SIZE
        room = FLASH_SIZE - address
        self._write(address, data[:room])
        if len(data) > room:
            self._write(0, data[room:])


def _parse(frame: bytes) -> _Request:
    command, crc, address, length = _HEADER.unpack_from(frame.ljust(_HEADER.size, b"\0"))
    data_length = 0 if command in _ERASES else length
    end = _HEADER.size + data_length
    is_intact = len(frame) >= end and crc == zlib.crc32(frame[_CRC_START:end])
    return _Request(command, address, length, frame[_HEADER.size : end], is_intact)
