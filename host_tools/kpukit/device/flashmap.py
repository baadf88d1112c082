"""The board's flash map, read from flash/map.toml. An area of flash is a `range` of addresses."""

import tomllib
from importlib import resources

_FILE = resources.files("kpukit.flash_files") / "map.toml"
_MAP = tomllib.loads(_FILE.read_text(encoding="utf-8"))


def _area(name: str) -> range:
    return range(_MAP[name]["start"], _MAP[name]["end"])


FLASH_SIZE: int = _MAP["size"]
SECTOR: int = _MAP["sector"]  # the least that the chip can erase
BLOCK: int = _MAP["block"]  # what kflash writes at a time
FIRMWARE = _area("firmware")  # MaixPy
MODELS = _area("models")
FILES = _area("files")  # the file system that scripts see as /flash
MODEL_ADDRESS = MODELS.start


def overlap(first: range, second: range) -> bool:
    """Whether two areas share any byte."""
    return max(first.start, second.start) < min(first.stop, second.stop)


def describe(area: range) -> str:
    """An area's first and last address, such as 0x300000-0xCFFFFF."""
    return f"0x{area.start:06X}-0x{area.stop - 1:06X}"


def next_block(address: int) -> int:
    """The first address, from this one on, at which a block starts."""
    return address + -address % BLOCK
