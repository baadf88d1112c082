"""The board's flash map, read from flash/map.toml."""

import tomllib
from importlib import resources

_MAP = tomllib.loads(resources.files("kpukit.flash_files").joinpath("map.toml").read_text(encoding="utf-8"))

FLASH_SIZE: int = _MAP["size"]
SECTOR: int = _MAP["sector"]
BLOCK: int = _MAP["block"]
FIRMWARE, MODELS, FILES = (range(_MAP[area]["start"], _MAP[area]["end"]) for area in ("firmware", "models", "files"))
MODEL_ADDRESS = MODELS.start


def overlap(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


def describe(area: range) -> str:
    return f"0x{area.start:06X}-0x{area.stop - 1:06X}"
