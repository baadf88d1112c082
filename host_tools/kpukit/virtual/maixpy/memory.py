"""The board's two heaps, and the addresses of the buffers that scripts can point at."""

import gc
import weakref
from collections.abc import Callable

from kpukit.virtual.maixpy.halts import Crash

RAM_START = 0x80000000


class Block:
    """Bytes taken from a heap. They go back when the last reference to the block does."""

    def __init__(self, heap: "Heap", size: int) -> None:
        self._heap, self.size = heap, size
        heap.used += size

    def __del__(self) -> None:
        self._heap.used -= self.size


class Heap:
    """Counts bytes. It knows nothing of fragmentation, so a real heap can run out sooner."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self._finalisers: list[Callable[[], object]] = []

    @property
    def free(self) -> int:
        return self.size - self.used

    def claim(self, size: int, failure: Exception | None = None) -> Block:
        """Take `size` bytes, or raise `failure`, which by default is MicroPython's own MemoryError."""
        if size > self.free:
            gc.collect()  # the PC's collector may be late to see that a block's owner has gone
            self.collect()
        if not 0 <= size <= self.free:
            raise failure or MemoryError(f"memory allocation failed, allocating {size % 2**32} bytes")
        return Block(self, size)

    def finalise(self, owner: object, finaliser: Callable[[], object]) -> None:
        """Call `finaliser` at the first collection after `owner` is dropped, and not before."""
        weakref.finalize(owner, self._finalisers.append, finaliser)

    def collect(self) -> None:
        while self._finalisers:
            self._finalisers.pop()()


class AddressSpace:
    """Gives buffers made-up addresses, with gaps between, so that a stray pointer is caught."""

    GAP = 0x10000

    def __init__(self) -> None:
        self._regions: dict[int, memoryview] = {}
        self._next = RAM_START

    def address_of(self, buffer: memoryview) -> int:
        """The address of the whole of `buffer`, which keeps it alive until `release`."""
        for start, region in self._regions.items():
            if region.obj is buffer.obj and region.nbytes == buffer.nbytes:
                return start
        start = self._next
        self._regions[start] = buffer.cast("B")
        self._next += (buffer.nbytes // self.GAP + 2) * self.GAP
        return start

    def release(self, address: int) -> None:
        del self._regions[address]

    def view(self, address: int, size: int) -> memoryview:
        for start, region in self._regions.items():
            if start <= address <= address + size <= start + len(region):
                return region[address - start : address - start + size]
        raise Crash(
            f"The {size} bytes at {address:#x} are not inside one live buffer, so the board would use stray memory. "
            "Check the address and size, and that the model they belong to is still loaded."
        )
