"""Lets the emulator see a script call one of the firmware's functions, in any MicroPython 1.11 image.

From the registers alone, `sensor.snapshot()` cannot be told from `skip_frames()`, nor drawn text from other pixels,
nor a script that looks at the time as it works from a driver that only waits. So the function is looked up by its
name, in MicroPython's own tables, and its pointer there is turned to a trap that passes the call on. The firmware's
code is not changed. The layouts are those of py/qstr.h and py/obj.h.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from kpukit.virtual.k210.chip import Chip
from kpukit.virtual.k210.core import Core
from kpukit.virtual.k210.engine import PC
from kpukit.virtual.k210.instructions import A0, A1, RA, SP
from kpukit.virtual.k210.memory import MAIN_BYTES, RAM_BASE

_WORD = 8
_TAG_BITS, _QSTR_TAG = 2, 0b10  # an object's low bits say what it is; a small integer has the lowest set
_POOL_HEADER_WORDS = 4  # the pool before, how many names those hold, its room, and its length
_HASH_SIZES = (1, 2)  # before a name come its hash, and a byte of length
_MAX_SIGNATURE = 1 << 24
_LENGTH_WORD, _DATA_WORD = 2, 3  # of an mp_obj_str_t
_LONGEST_TEXT = 4096


class Calls:
    """The functions of the image that a chip has just loaded."""

    def __init__(self, chip: Chip, image: bytes) -> None:
        self._chip = chip
        self._memory = chip.memory
        self._image = image
        self._image_words = np.frombuffer(image, "<u8", len(image) // _WORD)
        self._ram_words = np.frombuffer(chip.memory.ram[:MAIN_BYTES], "<u8")
        self._first_pool = 0
        self._hash_size = 0
        self._pools: list[int] = []  # as the last search found them

    def watch(
        self,
        name: str,
        on_call: Callable[[list[int]], None],
        on_return: Callable[[], None] | None = None,
        fixed_count: int = 0,
    ) -> None:
        """Watch every built-in of that name.

        Args:
            name: Its name in Python.
            on_call: Is given the positional arguments, as MicroPython's objects, if it takes a varying number.
            on_return: Is called when it returns, which it does not if it raises.
            fixed_count: How many arguments `on_call` is given by one that takes a fixed number.
        """
        callers: dict[int, int] = {}  # the return address of each call under way, by its stack pointer

        def enter(function: int, is_variadic: bool, core: Core) -> None:
            engine = core.engine
            if is_variadic:
                first = engine.get(A1)
                on_call([self._memory.integer(first + _WORD * index) for index in range(engine.get(A0))])
            else:
                on_call([engine.get(A0 + index) for index in range(fixed_count)])
            if on_return:
                callers[engine.get(SP)] = engine.get(RA)
                engine.set(RA, return_trap)
            engine.set(PC, function)

        def leave(core: Core) -> None:
            if on_return:
                on_return()
            core.engine.set(PC, callers.pop(core.engine.get(SP)))

        return_trap = self._chip.add_trap(leave)
        for index, is_variadic in self._function_pointers(name).items():
            function = int(self._ram_words[index])
            self._ram_words[index] = self._chip.add_trap(partial(enter, function, is_variadic))

    def text(self, value: int) -> str | None:
        """What an object says, if it is a string."""
        if is_small_integer(value):
            return None
        if value & _QSTR_TAG:
            start = self._name_address(value >> _TAG_BITS) + self._hash_size + 1
            length = self._memory.integer(start - 1, 1)
        else:
            start, length = self._word(value, _DATA_WORD), self._word(value, _LENGTH_WORD)
        data = self._memory.find(start, length) if length < _LONGEST_TEXT else None
        return None if data is None else data.tobytes().decode(errors="replace")

    def _function_pointers(self, name: str) -> dict[int, bool]:
        """Where in RAM, in words, each function of that name has the pointer to its code, and if it is variadic."""
        number = self._number_of(name)
        if number is None:
            return {}
        pointers = {}
        for entry in np.flatnonzero(self._image_words[:-1] == number << _TAG_BITS | _QSTR_TAG):
            function = int(self._image_words[entry + 1])
            is_variadic = self._word(function, 1) < _MAX_SIGNATURE
            place = 2 if is_variadic else 1  # after the type, and the signature if it has one
            if self._is_in_image(function) and self._is_in_image(self._word(function, place)):
                pointers[(function - RAM_BASE) // _WORD + place] = is_variadic
        return pointers

    def _number_of(self, name: str) -> int | None:
        """A name's place in the first pool of interned strings, which is an array of pointers after a header."""
        length_offset = self._image.find(bytes([len(name)]) + name.encode() + b"\0")
        for hash_size in _HASH_SIZES if length_offset > 0 else ():
            for index in np.flatnonzero(self._image_words == RAM_BASE + length_offset - hash_size):
                is_pointer = self._image_words[:index] >= RAM_BASE
                first = int(np.flatnonzero(~is_pointer)[-1]) + 1
                self._first_pool = RAM_BASE + _WORD * (first - _POOL_HEADER_WORDS)
                self._hash_size = hash_size
                return int(index) - first
        return None

    def _name_address(self, number: int) -> int:
        """Where an interned string lies."""
        if not any(self._holds(pool, number) for pool in self._pools):
            self._pools = list(self._find_pools())
        pool = next((pool for pool in self._pools if self._holds(pool, number)), 0)
        return self._word(pool, _POOL_HEADER_WORDS + number - self._word(pool, 1))

    def _find_pools(self) -> Iterator[int]:
        """Every pool of interned strings. Each points only to the one before, so the next takes a search of RAM."""
        pool = self._first_pool
        while pool:
            yield pool
            names_so_far = self._word(pool, 1) + self._word(pool, 3)
            (pointers,) = np.nonzero(self._ram_words[:-1] == pool)
            later = [index for index in pointers if self._ram_words[index + 1] == names_so_far]
            pool = RAM_BASE + _WORD * int(later[0]) if later and self._word(pool, 3) else 0

    def _holds(self, pool: int, number: int) -> bool:
        return 0 <= number - self._word(pool, 1) < self._word(pool, 3)

    def _word(self, address: int, index: int) -> int:
        return self._memory.integer(address + _WORD * index)

    def _is_in_image(self, address: int) -> bool:
        return 0 <= address - RAM_BASE < len(self._image)


def is_small_integer(value: int) -> bool:
    """Whether one of MicroPython's objects is an int that needs no memory of its own."""
    return bool(value & 1)
