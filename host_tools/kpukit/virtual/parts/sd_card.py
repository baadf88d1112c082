"""An SDHC card in SPI mode, as components/drivers/sd_card/src/sdcard.c of MaixPy and CanMV drives it.

The driver is half duplex: it sends, and then reads until a byte is not 0xFF. So the card queues its replies and is
never busy. It checks no CRC, as a card in SPI mode need not, and the driver sends none that is right after CMD8.
"""

import binascii
import struct
from enum import IntEnum
from typing import Protocol

BLOCK = 512

_COMMAND_FRAME = struct.Struct(">BIB")  # 0x40 with the command's number, argument, CRC
_FRAME_MARK_BITS, _FRAME_MARK = 0xC0, 0x40
_CRC = struct.Struct(">H")
_NOTHING = b"\xff"

# The first byte of every reply (R1).
_READY, _IDLE, _ILLEGAL_COMMAND, _PARAMETER_ERROR = 0x00, 0x01, 0x04, 0x40

# Tokens.
_START_BLOCK = 0xFE  # SD_START_DATA_SINGLE_BLOCK_READ, _MULTIPLE_BLOCK_READ and _SINGLE_BLOCK_WRITE
_START_ONE_OF_MANY = 0xFC  # SD_START_DATA_MULTIPLE_BLOCK_WRITE
_STOP_WRITING = 0xFD
_DATA_ACCEPTED, _WRITE_ERROR, _READ_OUT_OF_RANGE = 0x05, 0x0D, 0x08

_OCR = bytes.fromhex("C0FF8000")  # powered up; high capacity, so addresses count blocks; 2.7 to 3.6 V
_CID = b"\x00KKKPUSD\x10\x00\x00\x00\x01\x01\x41\x01"  # maker, OEM, product, revision 1.0, serial 1, January 2020
_BLOCKS_PER_SIZE_UNIT = 1024  # the CSD counts in 512 KiB


class SdCommand(IntEnum):
    """The driver's SD_CMDn and SD_ACMDn, by their names in the SD specification."""

    GO_IDLE_STATE = 0
    SEND_IF_COND = 8
    SEND_CSD = 9
    SEND_CID = 10
    STOP_TRANSMISSION = 12
    SET_BLOCKLEN = 16
    READ_SINGLE_BLOCK = 17
    READ_MULTIPLE_BLOCK = 18
    SET_WR_BLK_ERASE_COUNT = 23
    WRITE_BLOCK = 24
    WRITE_MULTIPLE_BLOCK = 25
    SD_SEND_OP_COND = 41
    APP_CMD = 55
    READ_OCR = 58


_TRANSFERS = (
    SdCommand.READ_SINGLE_BLOCK,
    SdCommand.READ_MULTIPLE_BLOCK,
    SdCommand.WRITE_BLOCK,
    SdCommand.WRITE_MULTIPLE_BLOCK,
)


class Disk(Protocol):
    """What a card stores, in sectors of 512 bytes."""

    @property
    def sectors(self) -> int: ...

    def read(self, sector: int) -> bytes: ...

    def write(self, sector: int, data: bytes) -> None: ...


class SdCard:
    """A card on an SPI bus. Bytes may be sent and received in pieces of any size.

    Args:
        disk: Its sectors, such as a `FatDisk`.
    """

    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self._selected = False
        self._idle = True  # from power-on or GO_IDLE_STATE until SD_SEND_OP_COND
        self._incoming = bytearray()
        self._replies = bytearray()
        self._transfer: int | None = None  # the command whose blocks are under way
        self._sector = 0  # the next of that transfer

    def select(self, selected: bool) -> None:
        """Follow the chip-select line. Letting go ends any transfer; the driver ends WRITE_MULTIPLE_BLOCK only so."""
        self._selected = selected
        if not selected:
            self._incoming.clear()
            self._replies.clear()
            self._transfer = None

    def send(self, data: bytes) -> None:
        """Take bytes from the chip."""
        if not self._selected:
            return
        self._incoming += data
        while self._incoming:
            used = self._take_next()
            if not used:
                break
            del self._incoming[:used]

    def receive(self, count: int) -> bytes:
        """The next `count` bytes for the chip, which are 0xFF when the card has nothing to say."""
        while len(self._replies) < count and self._transfer == SdCommand.READ_MULTIPLE_BLOCK:
            self._read_block()
        reply = bytes(self._replies[:count])
        del self._replies[:count]
        return reply.ljust(count, _NOTHING)

    def _take_next(self) -> int:
        """Act on what the incoming bytes start with. Returns how many that used: 0 if the rest has yet to come."""
        first = self._incoming[0]
        if first & _FRAME_MARK_BITS == _FRAME_MARK:
            if len(self._incoming) < _COMMAND_FRAME.size:
                return 0
            _, argument, _ = _COMMAND_FRAME.unpack_from(self._incoming)
            self._transfer = None
            self._replies.clear()
            self._obey(first ^ _FRAME_MARK, argument)
            return _COMMAND_FRAME.size
        match self._transfer:
            case SdCommand.WRITE_BLOCK if first == _START_BLOCK:
                return self._write_block()
            case SdCommand.WRITE_MULTIPLE_BLOCK if first == _START_ONE_OF_MANY:
                return self._write_block()
            case SdCommand.WRITE_MULTIPLE_BLOCK if first == _STOP_WRITING:
                self._transfer = None
        return 1

    def _obey(self, command: int, argument: int) -> None:
        match command:
            case SdCommand.GO_IDLE_STATE | SdCommand.SD_SEND_OP_COND:
                self._idle = command == SdCommand.GO_IDLE_STATE
                self._reply()
            case SdCommand.SEND_IF_COND:
                voltage_and_pattern = argument & 0xFFF
                self._reply(data=voltage_and_pattern.to_bytes(4, "big"))
            case SdCommand.APP_CMD:
                self._reply()
            case SdCommand.READ_OCR:
                self._reply(data=_OCR)
            case _ if self._idle:
                self._reply(_ILLEGAL_COMMAND)
            case SdCommand.SEND_CSD:
                self._reply(data=_data_block(self._csd()))
            case SdCommand.SEND_CID:
                self._reply(data=_data_block(_CID))
            case SdCommand.STOP_TRANSMISSION | SdCommand.SET_BLOCKLEN | SdCommand.SET_WR_BLK_ERASE_COUNT:
                self._reply()
            case _ if command in _TRANSFERS:
                self._start_transfer(command, argument)
            case _:
                self._reply(_ILLEGAL_COMMAND)

    def _reply(self, error: int = 0, data: bytes = b"") -> None:
        self._replies.append(error | (_IDLE if self._idle else _READY))
        self._replies += data

    def _start_transfer(self, command: int, sector: int) -> None:
        if sector >= self.disk.sectors:
            self._reply(_PARAMETER_ERROR)
            return
        self._reply()
        self._transfer = command
        self._sector = sector
        if command == SdCommand.READ_SINGLE_BLOCK:
            self._read_block()

    def _read_block(self) -> None:
        if self._sector < self.disk.sectors:
            self._replies += _data_block(self.disk.read(self._sector))
            self._sector += 1
        else:
            self._replies.append(_READ_OUT_OF_RANGE)
            self._transfer = None

    def _write_block(self) -> int:
        length = 1 + BLOCK + _CRC.size  # with the token
        if len(self._incoming) < length:
            return 0
        if self._sector < self.disk.sectors:
            self.disk.write(self._sector, bytes(self._incoming[1 : 1 + BLOCK]))
            self._replies.append(_DATA_ACCEPTED)
            self._sector += 1
        else:
            self._replies.append(_WRITE_ERROR)
        if self._transfer == SdCommand.WRITE_BLOCK:
            self._transfer = None
        return length

    def _csd(self) -> bytes:
        """Version 2 of the register, whose fields are all fixed but the size. Byte 5 gives blocks of 2**9 bytes."""
        size = self.disk.sectors // _BLOCKS_PER_SIZE_UNIT - 1
        return bytes.fromhex("400E00325B5900") + size.to_bytes(3, "big") + bytes.fromhex("7F800A400001")


def _data_block(data: bytes) -> bytes:
    return bytes([_START_BLOCK]) + data + _CRC.pack(binascii.crc_hqx(data, 0))
