"""The 16 MiB flash chip on SPI3. Its commands are those of Winbond's W25Q128, as MaixPy's w25qxx.c uses them.

Programming and erasing take no time.
"""

from collections.abc import Callable
from enum import IntEnum

from kpukit.device.flashmap import BLOCK, FLASH_SIZE, SECTOR
from kpukit.virtual.halts import Crash

_PAGE = 256
_ADDRESS_END = 4  # the command's byte and three of address
_MAKER, _DEVICE, _MEMORY_TYPE, _LOG2_SIZE = 0xC8, 0x17, 0x40, 0x18  # GigaDevice's GD25Q128
_WRITE_ENABLED = 1 << 1  # in the first status register


class FlashCommand(IntEnum):
    """The first byte after the chip is selected."""

    WRITE_STATUS_1 = 0x01
    PROGRAM = 0x02
    READ = 0x03
    WRITE_DISABLE = 0x04
    READ_STATUS_1 = 0x05
    WRITE_ENABLE = 0x06
    FAST_READ = 0x0B
    WRITE_STATUS_3 = 0x11
    READ_STATUS_3 = 0x15
    ERASE_SECTOR = 0x20
    WRITE_STATUS_2 = 0x31
    QUAD_PROGRAM = 0x32
    READ_STATUS_2 = 0x35
    DUAL_READ = 0x3B
    READ_UNIQUE_ID = 0x4B
    ERASE_HALF_BLOCK = 0x52
    ENABLE_RESET = 0x66
    QUAD_READ = 0x6B
    READ_ID = 0x90
    RESET = 0x99
    READ_JEDEC_ID = 0x9F
    DUAL_IO_READ = 0xBB
    ERASE_CHIP = 0xC7
    ERASE_BLOCK = 0xD8
    QUAD_IO_READ = 0xEB
    LEAVE_QPI = 0xFF


_KNOWN = frozenset(FlashCommand)
_READS = frozenset(command for command in FlashCommand if command.name.endswith("READ"))
_PROGRAMS = (FlashCommand.PROGRAM, FlashCommand.QUAD_PROGRAM)
_STATUS_READS = (FlashCommand.READ_STATUS_1, FlashCommand.READ_STATUS_2, FlashCommand.READ_STATUS_3)
_STATUS_WRITES = (FlashCommand.WRITE_STATUS_1, FlashCommand.WRITE_STATUS_2, FlashCommand.WRITE_STATUS_3)
_ERASED_BYTES: dict[int, int] = {
    FlashCommand.ERASE_SECTOR: SECTOR,
    FlashCommand.ERASE_HALF_BLOCK: BLOCK // 2,
    FlashCommand.ERASE_BLOCK: BLOCK,
    FlashCommand.ERASE_CHIP: FLASH_SIZE,
}
_IDENTITIES: dict[int, bytes] = {
    FlashCommand.READ_ID: bytes([_MAKER, _DEVICE]),
    FlashCommand.READ_JEDEC_ID: bytes([_MAKER, _MEMORY_TYPE, _LOG2_SIZE]),
}


class NorFlash:
    """The chip. It acts on a write or an erase when it is deselected.

    Args:
        cells: Its contents, which it changes in place.
        on_change: Is told of each range of addresses that is programmed or erased.
    """

    def __init__(self, cells: bytearray, on_change: Callable[[range], None] = lambda addresses: None) -> None:
        self._cells = cells
        self._on_change = on_change
        self._request = bytearray()
        self._bytes_read = 0
        self._status = bytearray(3)

    def select(self, selected: bool) -> None:
        """Begin or end a command.

        Raises:
            Crash: If the command is unknown.
        """
        if self._request and not selected:
            self._carry_out(self._request[0])
        self._request.clear()
        self._bytes_read = 0

    def send(self, data: bytes) -> None:
        """Take the command, its address or its data."""
        self._request += data

    def receive(self, count: int) -> bytes:
        """Give the answer to the command. Addresses wrap round."""
        command = self._request[0] if self._request else FlashCommand.LEAVE_QPI
        already_read = self._bytes_read
        self._bytes_read += count
        if command in _READS:
            start = (self._address() + already_read) % FLASH_SIZE
            data = self._cells[start : start + count]
            return bytes(data + self._cells[: count - len(data)])
        if command in _STATUS_READS:
            return bytes([self._status[_STATUS_READS.index(command)]]) * count
        return _IDENTITIES.get(command, b"")[already_read:].ljust(count, b"\0")[:count]

    def exchange(self, data: bytes) -> bytes:
        """No driver reads while it sends."""
        self.send(data)
        return bytes(len(data))

    def _address(self) -> int:
        return int.from_bytes(self._request[1:_ADDRESS_END], "big")

    def _carry_out(self, command: int) -> None:
        if command not in _KNOWN:
            raise Crash(
                f"The firmware sent the flash chip the command {command:#04x}, which the emulator does not model."
            )
        if command == FlashCommand.WRITE_ENABLE:
            self._status[0] |= _WRITE_ENABLED
        elif command == FlashCommand.WRITE_DISABLE:
            self._status[0] &= ~_WRITE_ENABLED
        elif self._status[0] & _WRITE_ENABLED and command in (*_PROGRAMS, *_ERASED_BYTES, *_STATUS_WRITES):
            self._write(command)
            self._status[0] &= ~_WRITE_ENABLED

    def _write(self, command: int) -> None:
        if command in _PROGRAMS:
            self._program(self._address(), bytes(self._request[_ADDRESS_END:]))
        elif command in _ERASED_BYTES:
            size = _ERASED_BYTES[command]
            start = self._address() // size * size
            self._cells[start : start + size] = b"\xff" * size
            self._on_change(range(start, start + size))
        else:
            first = _STATUS_WRITES.index(command)
            for number, value in zip(range(first, len(self._status)), self._request[1:], strict=False):
                self._status[number] = value

    def _program(self, address: int, data: bytes) -> None:
        """Programming only clears bits, and wraps round within its page, where later bytes replace earlier ones."""
        start = address - address % _PAGE
        replaced = max(0, len(data) - _PAGE)
        offset = (address + replaced) % _PAGE
        padded = data[replaced:].ljust(_PAGE, b"\xff")
        mask = padded[_PAGE - offset :] + padded[: _PAGE - offset]
        page = int.from_bytes(self._cells[start : start + _PAGE]) & int.from_bytes(mask)
        self._cells[start : start + _PAGE] = page.to_bytes(_PAGE)
        self._on_change(range(start, start + _PAGE))
