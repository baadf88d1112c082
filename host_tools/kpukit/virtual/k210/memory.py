"""The chip's RAM, as the cores and the peripherals address it. The map is the SDK's platform.h."""

from kpukit.virtual.halts import Crash

RAM_BASE = 0x80000000
UNCACHED_BASE = 0x40000000  # the same bytes again, for what the CPU shares with DMA
MAIN_BYTES = 6 << 20
KPU_BYTES = 2 << 20  # these follow the main RAM
RAM_BYTES = MAIN_BYTES + KPU_BYTES


class Memory:
    """The 8 MiB of RAM.

    Attributes:
        ram: All of it, from RAM_BASE.
    """

    def __init__(self) -> None:
        self.ram = memoryview(bytearray(RAM_BYTES))

    def find(self, address: int, length: int) -> memoryview | None:
        """The bytes at an address, with no copy. None unless they are all in RAM."""
        offset = address - (RAM_BASE if address >= RAM_BASE else UNCACHED_BASE)
        if offset < 0 or offset + length > RAM_BYTES:
            return None
        return self.ram[offset : offset + length]

    def view(self, address: int, length: int, user: str) -> memoryview:
        """As `find`, for the peripheral called `user`.

        Raises:
            Crash: If the bytes are not all in RAM.
        """
        found = self.find(address, length)
        if found is None:
            hint = " That follows an allocation that failed: the board is out of memory." if address < length else ""
            raise Crash(f"The firmware gave {user} the address {address:#x}, where there is no RAM.{hint}")
        return found

    def integer(self, address: int, size: int = 8) -> int:
        """The unsigned number at an address, or 0 if that is not in RAM."""
        return int.from_bytes(self.find(address, size) or b"", "little")
