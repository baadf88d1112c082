"""`Maix`, `board` and `network`."""

import json
from types import SimpleNamespace
from typing import Any

from kpukit.virtual.maixpy.arguments import integer, integers, os_error
from kpukit.virtual.maixpy.binding import Device, Members, Part, public, unsimulated, wired
from kpukit.virtual.maixpy.mod_pins import FPIOA, GPIO
from kpukit.virtual.maixpy.mod_time import CPU_HERTZ
from kpukit.virtual.maixpy.state import BoardState
from kpukit.virtual.pins import ANALOG_CHANNELS, BOOT_KEY, FUNCTIONS, MAIXDUINO_PIN_NAMES

_FLASH_READ_SINCE = (0, 5, 1)
_CONFIG_FILE = "/flash/config.json"
_ESP32_VERSION = "1.4.0"  # of Sipeed's firmware for it
_ESP32_CS, _ESP32_RDY, _ESP32_MOSI, _ESP32_MISO, _ESP32_SCLK = (
    MAIXDUINO_PIN_NAMES[f"ESP32_{line}"] for line in ("CS", "RDY", "MOSI", "MISO", "SCLK")
)


def maix_members(board: BoardState) -> Members:
    """What `import Maix` gives."""
    utils = public(Utils(board))
    if board.version < _FLASH_READ_SINCE:
        del utils["flash_read"]
    megahertz = CPU_HERTZ // 1_000_000
    freq = SimpleNamespace(
        get=lambda: (megahertz, megahertz),
        get_cpu=lambda: megahertz,
        get_kpu=lambda: megahertz,
        **unsimulated("Maix.freq", "set"),
    )
    return {
        "FPIOA": wired(FPIOA, board),
        "GPIO": wired(GPIO, board),
        "config": Config(board),
        "freq": freq,
        "utils": type("utils", (), utils),
    }


def board_members(board: BoardState) -> Members:
    """What `import board` gives. The names of the pins come from config.json."""
    pins = Config(board).get_value("board_info", None)
    if pins is None:
        board.print(f"[Warning] Not loaded from {_CONFIG_FILE} to board_info.\n")
        pins = {"BOOT_KEY": BOOT_KEY}
    attributes = {**unsimulated("board_info", "all get load set"), **pins}
    return {"board_info": type("board_info", (), attributes)}


def network_members(board: BoardState) -> Members:
    """What `import network` gives."""
    return {"ESP32_SPI": wired(ESP32_SPI, board)}


class Utils(Part):
    """The functions of `Maix.utils`."""

    def gc_heap_size(self, size: int | None = None, /) -> int | None:
        """The stored size, which comes into force at the next reset."""
        if size is None:
            return self._board.gc_heap_size
        self._board.gc_heap_size = integer(size)
        return None

    def heap_free(self) -> int:
        return self._board.system_heap.free

    def flash_read(self, address: int, length: int, /) -> bytes:
        """It needs room for the data twice over, as it reads into one buffer and returns a copy."""
        heap = self._board.gc_heap
        _buffer = heap.claim(integer(length))
        _copy = heap.claim(length)
        return self._board.read_flash(integer(address), length)


class Config(Part):
    """`Maix.config`, which reads config.json."""

    def get_value(self, key: str, default: object, /) -> Any:
        try:
            config = json.loads(self._board.filesystem.read(_CONFIG_FILE))
            return config[key]
        except (OSError, ValueError, LookupError, TypeError):
            return default


class ESP32_SPI(Device):
    """The ESP32 beside the K210, which owns A0 to A5. It answers only on the pins that it is wired to."""

    vars().update(unsimulated("ESP32_SPI", "scan connect disconnect isconnected ifconfig ping"))

    def __init__(
        self,
        *,
        cs: int = -1,
        rst: int = -1,
        rdy: int = -1,
        mosi: int = -1,
        miso: int = -1,
        sclk: int = -1,
        spi: int = -1,
    ) -> None:
        # The function that each pin must have.
        self._wiring = {_ESP32_CS: _gpiohs("cs", cs), _ESP32_RDY: _gpiohs("rdy", rdy)}
        if rst != -1:
            _gpiohs("rst", rst)
        if spi > 0:
            self._board.print(f"[esp32_spi] use hard spi({spi})\n")
            self._wiring[_ESP32_MOSI] = "SPI1_D0"
            self._wiring[_ESP32_MISO] = "SPI1_D1"
            self._wiring[_ESP32_SCLK] = "SPI1_SCLK"
        else:
            self._board.print("[esp32_spi] use soft spi\n")
            self._wiring[_ESP32_MOSI] = _gpiohs("mosi", mosi)
            self._wiring[_ESP32_MISO] = _gpiohs("miso", miso)
            self._wiring[_ESP32_SCLK] = _gpiohs("sclk", sclk)

    def version(self) -> str:
        return _ESP32_VERSION

    def adc(self, channels: Any = tuple(range(ANALOG_CHANNELS)), /) -> tuple[int, ...]:
        for channel in integers(channels):
            if not 0 <= channel < ANALOG_CHANNELS:
                raise os_error("EINVAL")
        for pin, function in self._wiring.items():
            if self._board.pins[pin].function != function:
                raise ValueError("[MaixPy]: esp32 read adc failed!\r\n")
        return tuple(self._board.analog[channel] for channel in channels)


def _gpiohs(line: str, function: int) -> str:
    """The name of the function that a script gave for one of the ESP32's lines, which must be a GPIOHS."""
    exists = 0 <= integer(function) < len(FUNCTIONS)
    if not exists or not FUNCTIONS[function].startswith("GPIOHS"):
        raise ValueError(f"gpiohs {line} value error!")
    return FUNCTIONS[function]
