"""The little that the emulator reads from RISC-V instructions itself. Encodings are from the RISC-V ISA manual."""

import re
from functools import cache
from typing import NamedTuple

from kpukit.kmodel.registers import BitField

RA, SP, A0, A1, A2 = 1, 2, 10, 11, 12  # registers, by their names in the calling convention
MRET, WFI = 0x30200073, 0x10500073

_OPCODE, _RD, _FUNCT3, _RS1 = BitField(0, 7), BitField(7, 5), BitField(12, 3), BitField(15, 5)
_HIGH_12 = BitField(20, 12)
_LOAD_OFFSET, _STORE_OFFSET_HIGH = BitField(20, 12, signed=True), BitField(25, 7, signed=True)
_LOADS, _STORES, _ATOMIC, _SYSTEM = (0x03, 0x07), (0x23, 0x27), 0x2F, 0x73
_FLOAT_ARITHMETIC = (0x43, 0x47, 0x4B, 0x4F, 0x53)
_CSR_OPERATIONS = {1: "write", 2: "set", 3: "clear"}
_CSR_IMMEDIATE = 0b100
_READ_HART_ID = re.compile(rb"[\x73\xf3][\x20-\x2f]\x40\xf1")  # csrr RD, mhartid
_ADD_IMMEDIATE = 0x13

_QUADRANT, _C_FUNCT3, _C_RS1 = BitField(0, 2), BitField(13, 3), BitField(7, 3)
_FIRST_COMPRESSED_REGISTER = 8
_FIRST_COMPRESSED_STORE = 5  # by funct3
_C_NOP = 0x0001
_C_ADDIW_MINUS_1, _C_BNEZ_BACK_4 = 0x307D, 0xFC75  # each with 0 for its register
# For each compressed load and store, by quadrant and funct3: its size, and where each bit of its offset lies.
_WORD_BITS, _DOUBLE_BITS = {2: 6, 3: 10, 4: 11, 5: 12, 6: 5}, {3: 10, 4: 11, 5: 12, 6: 5, 7: 6}
_SP_LOAD_DOUBLE = 8, {3: 5, 4: 6, 5: 12, 6: 2, 7: 3, 8: 4}
_SP_STORE_DOUBLE = 8, {3: 10, 4: 11, 5: 12, 6: 7, 7: 8, 8: 9}
_COMPRESSED_ACCESSES = {
    **{(0, funct3): (4, _WORD_BITS) for funct3 in (2, 6)},
    **{(0, funct3): (8, _DOUBLE_BITS) for funct3 in (1, 3, 5, 7)},
    (2, 1): _SP_LOAD_DOUBLE,
    (2, 2): (4, {2: 4, 3: 5, 4: 6, 5: 12, 6: 2, 7: 3}),
    (2, 3): _SP_LOAD_DOUBLE,
    (2, 5): _SP_STORE_DOUBLE,
    (2, 6): (4, {2: 9, 3: 10, 4: 11, 5: 12, 6: 7, 7: 8}),
    (2, 7): _SP_STORE_DOUBLE,
}


class MemoryAccess(NamedTuple):
    """The `size` bytes that a load, store or atomic touches, at `offset` from the address in register `base`."""

    base: int
    offset: int
    size: int
    reads: bool


class CsrAccess(NamedTuple):
    """A CSR instruction. `operation` is "write", "set" or "clear", or None if it only reads."""

    csr: int
    target: int
    operation: str | None
    source: int
    is_immediate: bool


@cache
def memory_access(word: int) -> MemoryAccess | None:
    """What the instruction at the start of these 32 bits reads or writes, if anything."""
    if _QUADRANT.extract(word) != 0b11:
        return _compressed_access(word)
    opcode, base = _OPCODE.extract(word), _RS1.extract(word)
    size = 1 << (_FUNCT3.extract(word) & 0b11)
    if opcode in _LOADS:
        return MemoryAccess(base, _LOAD_OFFSET.extract(word), size, reads=True)
    if opcode in _STORES:
        return MemoryAccess(base, _STORE_OFFSET_HIGH.extract(word) << 5 | _RD.extract(word), size, reads=False)
    if opcode == _ATOMIC:
        return MemoryAccess(base, 0, size, reads=True)
    return None


def is_float_arithmetic(word: int) -> bool:
    """Whether the instruction works on the floating-point registers, other than to load or store one."""
    return _OPCODE.extract(word) in _FLOAT_ARITHMETIC


def csr_access(word: int) -> CsrAccess | None:
    """The parts of a CSR instruction, or None for any other."""
    funct3, source = _FUNCT3.extract(word), _RS1.extract(word)
    operation = _CSR_OPERATIONS.get(funct3 & ~_CSR_IMMEDIATE)
    if _OPCODE.extract(word) != _SYSTEM or operation is None:
        return None
    if source == 0 and operation != "write":
        operation = None
    return CsrAccess(_HIGH_12.extract(word), _RD.extract(word), operation, source, bool(funct3 & _CSR_IMMEDIATE))


def with_hart_id(code: bytes, hart_id: int) -> bytes:
    """The same code, with each read of `mhartid` turned into a load of that number."""

    def load(match: re.Match[bytes]) -> bytes:
        target = _RD.extract(int.from_bytes(match[0], "little"))
        word = _HIGH_12.insert(hart_id) | _RD.insert(target) | _ADD_IMMEDIATE
        return match[0] if match.start() % 2 else word.to_bytes(4, "little")

    return _READ_HART_ID.sub(load, code)


def countdown_loops() -> dict[bytes, int]:
    """The code that GCC makes of `for (i = 0; i < n; i++) nop;`, with each register that it may count down."""
    loops = {}
    for short_number in range(8):
        register = _FIRST_COMPRESSED_REGISTER + short_number
        halves = _C_NOP, _C_ADDIW_MINUS_1 | _RD.insert(register), _C_BNEZ_BACK_4 | _C_RS1.insert(short_number)
        loops[b"".join(half.to_bytes(2, "little") for half in halves)] = register
    return loops


def _compressed_access(word: int) -> MemoryAccess | None:
    quadrant, funct3 = _QUADRANT.extract(word), _C_FUNCT3.extract(word)
    layout = _COMPRESSED_ACCESSES.get((quadrant, funct3))
    if layout is None:
        return None
    size, places = layout
    offset = sum((word >> place & 1) << bit for bit, place in places.items())
    base = SP if quadrant else _FIRST_COMPRESSED_REGISTER + _C_RS1.extract(word)
    return MemoryAccess(base, offset, size, reads=funct3 < _FIRST_COMPRESSED_STORE)
