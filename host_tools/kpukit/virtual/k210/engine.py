"""Unicorn, which runs one core's instructions, and every trick that it takes to use it for a K210.

- The firmware runs in user mode. In machine mode Unicorn keeps `mcycle`, `mhartid` and `mip` to itself. In user mode
  each machine instruction is illegal, and so comes to `on_exception`, where `core.Core` does its work.
- Unicorn counts instructions but does not publish the count. It is found in the engine's own struct, beside the limit
  at which the run stops. Lowering that limit from a callback ends the run before the next instruction.
- Unicorn takes a path ten times slower for a write to any page that its TLB holds as executable, and RISC-V's own TLB
  holds every page so. We fill the TLB ourselves, which is also where a wild address is caught.
- That makes each miss a call to Python, and the TLB starts too small for the RAM. It doubles only if it is flushed
  while nearly full. So it is filled and flushed a few times before the first instruction.
- `mhartid` is read thousands of times a frame, and is a constant. So the TLB sends a core's fetches from a page that
  reads it to a copy of the page, in which the constant is loaded directly. Loads and stores still see the page itself.
- The C library is called directly and with the GIL held, as the binding's wrappers cost more than most callbacks.

All this holds for the one release of Unicorn that pyproject.toml names.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import unicorn
from unicorn import riscv_const
from unicorn.unicorn_py3.unicorn import uc_tlb_entry, uclib

from kpukit.core.errors import KpukitError

PAGE_BYTES = 4096
WORD_MASK = (1 << 64) - 1
PC = 32  # the program counter's number here, after x0 to x31
READ, WRITE, EXECUTE = unicorn.UC_PROT_READ, unicorn.UC_PROT_WRITE, unicorn.UC_PROT_EXEC

_REGISTER_IDS = [*range(riscv_const.UC_RISCV_REG_X0, riscv_const.UC_RISCV_REG_X31 + 1), riscv_const.UC_RISCV_REG_PC]
_FLOATS_ON = 0b11 << 13  # mstatus.FS
_USER_MODE = 0
_CODE_COPIES = 0x90000000  # where the chip has nothing
_CODE_CACHE_BYTES = 32 << 20
_SMALLEST_TLB_PAGES = 64
_ACCESSES = {  # the name of each, the permission that it needs, and the one that its TLB entry must lack
    unicorn.UC_MEM_READ: ("read", READ, EXECUTE),
    unicorn.UC_MEM_WRITE: ("write", WRITE, EXECUTE),
    unicorn.UC_MEM_FETCH: ("jump", EXECUTE, WRITE),
}

_POINTER, _U64 = ctypes.c_void_p, ctypes.c_uint64
_MmioRead = ctypes.CFUNCTYPE(_U64, _POINTER, _U64, ctypes.c_uint, _POINTER)
_MmioWrite = ctypes.CFUNCTYPE(None, _POINTER, _U64, ctypes.c_uint, _U64, _POINTER)
_ExceptionHook = ctypes.CFUNCTYPE(None, _POINTER, ctypes.c_uint32, _POINTER)
_TlbHook = ctypes.CFUNCTYPE(ctypes.c_bool, _POINTER, _U64, ctypes.c_int, ctypes.POINTER(uc_tlb_entry), _POINTER)

_library = ctypes.PyDLL(uclib._name)
_library.uc_emu_start.argtypes = [_POINTER, _U64, _U64, _U64, ctypes.c_size_t]


class BadAccess(Exception):
    """The core touched an address where there is nothing, or jumped to one that holds no code."""

    def __init__(self, access: str, address: int) -> None:
        self.access = access  # "read", "write" or "jump"
        self.address = address


class RiscvEngine:
    """One RV64GC core, in user mode.

    Args:
        on_exception: Is called with the cause of each exception. The program counter is then 4 past the instruction.
    """

    def __init__(self, on_exception: Callable[[int], None]) -> None:
        self._unicorn = _open()
        self._handle = self._unicorn._uch
        counter_address = self._handle.value + _counter_offset()
        self._counter = _U64.from_address(counter_address)
        self._limit = _U64.from_address(counter_address + ctypes.sizeof(_U64))
        self._failure: BaseException | None = None
        self._kept: list[object] = []  # callbacks and memory, which Unicorn knows only by their addresses

        self._value = _U64()
        self._value_pointer = ctypes.byref(self._value)
        count = len(_REGISTER_IDS)
        self._values = (_U64 * count)()
        first = ctypes.addressof(self._values)
        pointers = range(first, first + ctypes.sizeof(self._values), ctypes.sizeof(_U64))
        self._batch = (ctypes.c_int * count)(*_REGISTER_IDS), (_POINTER * count)(*pointers), count

        self._regions: list[tuple[range, int]] = []  # and the permissions of each
        self._code_copies: dict[int, int] = {}  # the address of each page's copy
        self._on_exception = on_exception
        self._unicorn.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)
        self._add_hook(unicorn.UC_HOOK_TLB_FILL, _TlbHook(self._fill_tlb))
        self._add_hook(unicorn.UC_HOOK_INTR, _ExceptionHook(self._handle_exception))

    @property
    def executed(self) -> int:
        """How many instructions this run has begun, as seen from a callback."""
        return self._counter.value

    def get(self, register: int) -> int:
        """The value of x0 to x31, or of PC."""
        _library.uc_reg_read(self._handle, _REGISTER_IDS[register], self._value_pointer)
        return self._value.value

    def set(self, register: int, value: int) -> None:
        """Change one of x1 to x31, or PC."""
        self._value.value = value
        _library.uc_reg_write(self._handle, _REGISTER_IDS[register], self._value_pointer)

    def registers(self) -> list[int]:
        """x0 to x31, and then PC."""
        _library.uc_reg_read_batch(self._handle, *self._batch)
        return self._values[:]

    def run(self, count: int) -> int:
        """Run `count` instructions, or fewer if a callback calls `pause`. Returns how many it ran.

        Raises:
            BadAccess: If the core touches an address that is not mapped for that.
            BaseException: Whatever a callback raised.
        """
        status = _library.uc_emu_start(self._handle, self.get(PC), 0, 0, count)
        if self._failure:
            failure, self._failure = self._failure, None
            raise failure
        if status:
            raise BadAccess("jump", self.get(PC))
        return self._counter.value - 1  # the instruction that it stopped at is counted too

    def pause(self) -> None:
        """End this run once the instruction that caused the callback is done."""
        self._limit.value = 1

    def map_memory(self, address: int, memory: memoryview, permissions: int) -> None:
        """Let the core see the PC's `memory` at `address`."""
        array = (ctypes.c_char * len(memory)).from_buffer(memory)
        self._kept.append(array)
        self._regions.append((range(address, address + len(memory)), permissions))
        self._unicorn.mem_map_ptr(address, len(memory), permissions, ctypes.addressof(array))

    def replace_code(self, address: int, original: bytes, replacement: bytes) -> None:
        """Fetch from `replacement` on each page where it differs from the `original` at `address`. Call it once."""
        pages = bytearray()
        for start in range(0, len(original), PAGE_BYTES):
            page = replacement[start : start + PAGE_BYTES]
            if page != original[start : start + PAGE_BYTES]:
                self._code_copies[address + start] = _CODE_COPIES + len(pages)
                pages += page.ljust(PAGE_BYTES, b"\0")
        if pages:
            self.map_memory(_CODE_COPIES, memoryview(pages), READ | EXECUTE)

    def map_registers(
        self,
        addresses: range,
        stored: dict[int, int],
        read: Callable[[int], int],
        write: Callable[[int, int, int], None],
    ) -> None:
        """Send the core's accesses in a range to Python. One of 64 bits comes as two.

        Args:
            addresses: The range.
            stored: The words that only keep what is written, by address. Most accesses are to these.
            read: Gives any other word, from its address.
            write: Takes any other's address, and the size and the value of a store.
        """
        base = addresses.start

        def on_read(handle: int, offset: int, size: int, context: int) -> int:
            try:
                value = stored.get(base + offset)
                return read(base + offset) if value is None else value
            except BaseException as error:
                self._fail(error)
                return 0

        def on_write(handle: int, offset: int, size: int, value: int, context: int) -> None:
            try:
                if size == 4 and base + offset in stored:
                    stored[base + offset] = value & 0xFFFFFFFF
                else:
                    write(base + offset, size, value)
            except BaseException as error:
                self._fail(error)

        reader, writer = _MmioRead(on_read), _MmioWrite(on_write)
        self._kept += [reader, writer]
        self._regions.append((addresses, READ | WRITE))
        uclib.uc_mmio_map(self._handle, base, len(addresses), reader, None, writer, None)

    def fit_tlb_to(self, memory: range) -> None:
        """Grow the TLB until it has a place for every page of this readable memory. Call it after all mapping."""
        pages = memory[::PAGE_BYTES]
        count = _SMALLEST_TLB_PAGES
        while count < len(pages):
            for page in pages[:count]:
                _library.uc_vmem_translate(self._handle, _U64(page), READ, self._value_pointer)
            self._unicorn.ctl(unicorn.UC_CTL_TLB_FLUSH, unicorn.UC_CTL_IO_WRITE)
            count *= 2

    def close(self) -> None:
        """Free the engine, which must not be used again."""
        del self._unicorn, self._handle, self._counter, self._limit
        self._kept.clear()

    def _add_hook(self, kind: int, hook: object) -> None:
        self._kept.append(hook)
        every_address = 1, 0
        uclib.uc_hook_add(self._handle, ctypes.byref(ctypes.c_size_t()), kind, hook, None, *every_address)

    def _handle_exception(self, handle: int, cause: int, context: int) -> None:
        try:
            self._on_exception(cause)
        except BaseException as error:
            self._fail(error)
            uclib.uc_emu_stop(self._handle)  # as there may be no next instruction to pause at

    def _fill_tlb(self, handle: int, page: int, access: int, entry: Any, context: int) -> bool:
        """Set `entry` to the page's address and its permissions. False if the access is not allowed."""
        name, needed, withheld = _ACCESSES[access]
        if needed == EXECUTE and page in self._code_copies:
            entry.contents.paddr = self._code_copies[page]
            entry.contents.perms = EXECUTE
            return True
        for addresses, permissions in self._regions:
            if page in addresses and permissions & needed:
                entry.contents.paddr = page
                entry.contents.perms = permissions & ~withheld
                return True
        self._fail(BadAccess(name, page))
        return False

    def _fail(self, error: BaseException) -> None:
        """An exception cannot pass through C, so the first is kept for `run` to raise."""
        self._failure = self._failure or error
        self.pause()


def _open() -> Any:
    engine: Any = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV64)
    engine.ctl_set_tcg_buffer_size(_CODE_CACHE_BYTES)
    engine.ctl_exits_enabled(True)  # with none set, so that only the count ends a run
    engine.reg_write(riscv_const.UC_RISCV_REG_MSTATUS, _FLOATS_ON)
    engine.reg_write(riscv_const.UC_RISCV_REG_PRIV, _USER_MODE)
    return engine


@cache
def _counter_offset() -> int:
    """Where `emu_counter` lies in Unicorn's struct: run a known count, and look for it with `emu_count` after it."""
    count = 12345
    jump_to_itself = bytes.fromhex("6f000000")
    engine = _open()
    engine.mem_map(PAGE_BYTES, PAGE_BYTES)
    engine.mem_write(PAGE_BYTES, jump_to_itself)
    engine.emu_start(PAGE_BYTES, 0, count=count)
    for offset in range(0, PAGE_BYTES, ctypes.sizeof(_U64)):
        pair = (_U64 * 2).from_address(engine._uch.value + offset)
        if pair[:] == [count + 1, count]:
            return offset
    raise KpukitError(
        f'Unicorn {unicorn.__version__} is not the release that kpukit knows. Type: pip install "kpukit[emulator]"'
    )
