"""Which modules a build of MaixPy has, and under which names."""

from collections.abc import Callable
from types import ModuleType

from kpukit.virtual.maixpy import (
    mod_image,
    mod_kpu,
    mod_lcd,
    mod_machine,
    mod_maix,
    mod_os,
    mod_pins,
    mod_sensor,
    mod_system,
    mod_time,
)
from kpukit.virtual.maixpy.binding import Members, Unsimulated
from kpukit.virtual.maixpy.mod_library import LIBRARY, library_members
from kpukit.virtual.maixpy.restrictions import MODULE_NAMES
from kpukit.virtual.maixpy.state import BoardState

# These also go without their "u", unless the user has a file of that name.
ALIASES = {
    "binascii", "collections", "errno", "hashlib", "heapq", "json", "os", "random", "re", "socket", "struct", "time",
    "zlib",
}  # fmt: skip

_MEMBERS: dict[str, Callable[[BoardState], Members]] = {
    "KPU": mod_kpu.members,
    "Maix": mod_maix.maix_members,
    "board": mod_maix.board_members,
    "fpioa_manager": mod_pins.manager_members,
    "gc": mod_system.gc_members,
    "image": mod_image.members,
    "lcd": mod_lcd.members,
    "machine": mod_machine.members,
    "micropython": mod_system.micropython_members,
    "network": mod_maix.network_members,
    "sensor": mod_sensor.members,
    "sys": mod_system.sys_members,
    "uctypes": mod_system.uctypes_members,
    "uos": mod_os.members,
    "utime": mod_time.members,
}
_UNSIMULATED = {"audio", "modules", "ucryptolib", "usocket", "utimeq"}
_UNSIMULATED_ON_STANDARD = {"_thread", "nes", "pye_mp", "touchscreen", "ulab", "video"}


def firmware_module(name: str, board: BoardState, builtins: Members) -> ModuleType | Unsimulated | None:
    """A new instance of a module, or None if the board's build lacks it. `builtins` fills the module of that name."""
    if name in _UNSIMULATED:
        return Unsimulated(name)
    if name in _UNSIMULATED_ON_STANDARD and board.build.name == "standard":
        return Unsimulated(name)
    if name in _MEMBERS:
        members = _MEMBERS[name](board)
    elif name in LIBRARY:
        members = library_members(name)
    elif name == "builtins":
        members = builtins
    else:
        return None
    module = ModuleType(name)
    lacking = {member: Unsimulated(f"{name}.{member}") for member in MODULE_NAMES.get(name, ())}
    vars(module).update(lacking | members)
    return module
