"""The board's two heaps, and the addresses of the buffers that scripts can point at."""

import gc
import weakref
from collections.abc import Callable

from kpukit.virtual.halts import Crash

_RAM_START = 0x80000000
_GAP_BYTES = 0x10000  # at least, between buffers


class Allocation:
    """Bytes taken from a heap. They go back when the last reference to this does."""

    def __init__(self, heap: "Heap", size: int) -> None:
        self._heap = heap
        self.size = size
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
        """The bytes that are not taken."""
        return self.size - self.used

    def claim(self, size: int, failure: Exception | None = None) -> Allocation:
        """Take `size` bytes, or raise `failure`, which by default is MicroPython's own MemoryError."""
        if size > self.free:
            gc.collect()  # the PC's collector may be late to see that an allocation's owner has gone
            self.collect()
        if not 0 <= size <= self.free:
            unsigned = size % 2**32
            raise failure or MemoryError(f"memory allocation failed, allocating {unsigned} bytes")
        return Allocation(self, size)

    def finalise(self, owner: object, finaliser: Callable[[], object]) -> None:
        """Call `finaliser` at the first collection after `owner` is dropped, and not before."""
        weakref.finalize(owner, self._finalisers.append, finaliser)

    def collect(self) -> None:
        """Call the finalisers of all that has been dropped."""
        while self._finalisers:
            finaliser = self._finalisers.pop()
            finaliser()


class AddressSpace:
    """Gives buffers made-up addresses, with gaps between, so that a stray pointer is caught."""

    def __init__(self) -> None:
        self._regions: dict[int, memoryview] = {}
        self._next = _RAM_START

    def address_of(self, buffer: memoryview) -> int:
        """The address of the whole of `buffer`, which keeps it alive until `release`."""
        for start, region in self._regions.items():
            if region.obj is buffer.obj and region.nbytes == buffer.nbytes:
                return start
        start = self._next
        self._regions[start] = buffer.cast("B")
        self._next += (buffer.nbytes // _GAP_BYTES + 2) * _GAP_BYTES
        return start

    def release(self, address: int) -> None:
        """Forget the buffer at `address`, so that a pointer into it is a stray one."""
        del self._regions[address]

    def view(self, address: int, size: int) -> memoryview:
        """The memory that a pointer leads to.

        Raises:
            Crash: If it is not all inside one buffer.
        """
        for start, region in self._regions.items():
            offset = address - start
            end = offset + size
            if 0 <= offset <= end <= len(region):
                return region[offset:end]
        raise Crash(
            f"The {size} bytes at {address:#x} are not inside one live buffer, so the board would use stray memory. "
            "Check the address and size, and that the model they belong to is still loaded."
        )
