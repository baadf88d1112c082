"""`sys`, `gc`, `micropython` and `uctypes`: the modules that reach into the interpreter."""

import sys
from collections import namedtuple
from collections.abc import Callable
from typing import Any

from kpukit.virtual.maixpy.arguments import buffer_of, integer, string
from kpukit.virtual.maixpy.binding import Members, Part, public
from kpukit.virtual.maixpy.fmap import Fmap
from kpukit.virtual.maixpy.printing import format_exception
from kpukit.virtual.maixpy.state import BoardState

Implementation = namedtuple("Implementation", "name version")


class RawConsole(Part):
    """`sys.stdin.buffer` and `sys.stdout.buffer`, which leave line ends as they are."""

    def write(self, data: object, /) -> int:
        raw = bytes(buffer_of(data))
        self._board.transmit(self._board.console, raw)
        return len(raw)

    def read(self, count: int, /) -> bytes:
        return self._board.read_console(integer(count))


class StandardStream(Part):
    """`sys.stdin`, `sys.stdout` and `sys.stderr`."""

    def __init__(self, board: BoardState) -> None:
        super().__init__(board)
        self.buffer = RawConsole(board)

    def write(self, text: object, /) -> int:
        raw = bytes(buffer_of(text))
        self._board.print(string(raw))
        return len(raw)

    def read(self, count: int, /) -> str:
        return string(self.buffer.read(count)).replace("\r", "\n")

    def readline(self) -> str:
        line = ""
        while not line.endswith("\n"):
            line += self.read(1)
        return line


def sys_members(board: BoardState) -> Members:
    """What `import sys` gives."""
    console = StandardStream(board)

    def print_exception(error: BaseException, file: Any = console, /) -> None:
        file.write(format_exception(error))

    return {
        "stdin": console,
        "stdout": console,
        "stderr": console,
        "argv": [],
        "byteorder": "little",
        "exit": sys.exit,
        "implementation": Implementation("micropython", board.version),
        "maxsize": 2**63 - 1,
        "modules": board.modules,
        "path": board.search_path,
        "platform": "MaixPy",
        "print_exception": print_exception,
        "version": "3.4.0",
        "version_info": (3, 4, 0),
    }


class Gc(Part):
    """The functions of `gc`."""

    _threshold = -1

    def collect(self) -> None:
        self._board.gc_heap.collect()

    def mem_free(self) -> int:
        return self._board.gc_heap.free

    def mem_alloc(self) -> int:
        return self._board.gc_heap.used

    def enable(self) -> None:
        """Collection is always on, since `disable` is not simulated."""

    def isenabled(self) -> bool:
        return True

    def threshold(self, amount: int | None = None, /) -> int | None:
        """Only stored: garbage never piles up in the simulator, so collecting sooner changes nothing."""
        if amount is None:
            return self._threshold
        self._threshold = max(integer(amount), -1)
        return None


def gc_members(board: BoardState) -> Members:
    """What `import gc` gives."""
    return public(Gc(board))


class MicroPython(Part):
    """The functions of `micropython`."""

    def const(self, value: int, /) -> int:
        return value

    def kbd_intr(self, character: int, /) -> None:
        self._board.interrupt_character = integer(character)

    def schedule(self, callback: Callable[[Any], object], argument: object, /) -> None:
        if not self._board.schedule(callback, argument):
            raise RuntimeError("schedule queue full")


def micropython_members(board: BoardState) -> Members:
    """What `import micropython` gives."""
    return public(MicroPython(board))


class Ctypes(Part):
    """The functions of `uctypes` that work with pointers."""

    def addressof(self, owner: object, /) -> int:
        if isinstance(owner, Fmap):
            return owner._address
        return self._board.addresses.address_of(buffer_of(owner))

    def bytearray_at(self, address: int, size: int, /) -> memoryview:
        return self._board.addresses.view(integer(address), integer(size))

    def bytes_at(self, address: int, size: int, /) -> bytes:
        self._board.gc_heap.claim(integer(size))
        return bytes(self.bytearray_at(address, size))


def uctypes_members(board: BoardState) -> Members:
    """What `import uctypes` gives."""
    return public(Ctypes(board))
