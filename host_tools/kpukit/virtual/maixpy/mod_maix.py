"""`Maix`, `board` and `network`."""

import json
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from kpukit.virtual.maixpy.binding import Device, Part, integer, integers, os_error, public, unsimulated, wired
from kpukit.virtual.maixpy.mod_pins import FPIOA, GPIO
from kpukit.virtual.maixpy.mod_time import CPU_HERTZ
from kpukit.virtual.maixpy.pins import BOOT_KEY, FUNCTIONS

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board

FLASH_READ_SINCE = (0, 5, 1)
CONFIG_FILE = "/flash/config.json"
ANALOG_CHANNELS = 6
ESP32_VERSION = "1.4.0"  # of Sipeed's firmware for it
ESP32_CONTROL_PINS = {"cs": 25, "rdy": 9}
ESP32_BUS_PINS = {"mosi": (28, "SPI1_D0"), "miso": (26, "SPI1_D1"), "sclk": (27, "SPI1_SCLK")}


class Utils(Part):
    def gc_heap_size(self, size: int | None = None, /) -> int | None:
        """The stored size, which comes into force at the next reset."""
        if size is None:
            return self._board.gc_heap_size
        self._board.gc_heap_size = integer(size)
        return None

    def heap_free(self) -> int:
        return self._board.system_heap.free

    def flash_read(self, address: int, length: int, /) -> bytes:
        _buffers = [self._board.gc_heap.claim(integer(length)) for _ in range(2)]
        return self._board.read_flash(integer(address), length)


class Config(Part):
    def get_value(self, key: str, default: object, /) -> Any:
        try:
            return json.loads(self._board.filesystem.read(CONFIG_FILE))[key]
        except (OSError, ValueError, LookupError, TypeError):
            return default


def maix_members(board: "Board") -> dict[str, Any]:
    utils = public(Utils(board))
    if board.version < FLASH_READ_SINCE:
        del utils["flash_read"]
    megahertz = CPU_HERTZ // 1_000_000
    speeds = {"get": lambda: (megahertz, megahertz), "get_cpu": lambda: megahertz, "get_kpu": lambda: megahertz}
    return unsimulated("Maix", "I2S Audio FFT MIC_ARRAY") | {
        "FPIOA": wired(FPIOA, board),
        "GPIO": wired(GPIO, board),
        "config": Config(board),
        "freq": SimpleNamespace(**speeds, **unsimulated("Maix.freq", "set")),
        "utils": type("utils", (), utils),
    }


def board_members(board: "Board") -> dict[str, Any]:
    pins = Config(board).get_value("board_info", None)
    if pins is None:
        board.print(f"[Warning] Not loaded from {CONFIG_FILE} to board_info.\n")
        pins = {"BOOT_KEY": BOOT_KEY}
    return {"board_info": type("board_info", (), {**unsimulated("board_info", "all get load set"), **pins})}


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
        self._wiring = {ESP32_CONTROL_PINS[line]: self._gpiohs(line, each) for line, each in (("cs", cs), ("rdy", rdy))}
        if rst != -1:
            self._gpiohs("rst", rst)
        self._board.print(f"[esp32_spi] use hard spi({spi})\n" if spi > 0 else "[esp32_spi] use soft spi\n")
        for (line, (pin, hardware)), given in zip(ESP32_BUS_PINS.items(), (mosi, miso, sclk), strict=True):
            self._wiring[pin] = hardware if spi > 0 else self._gpiohs(line, given)

    def version(self) -> str:
        return ESP32_VERSION

    def adc(self, channels: Any = tuple(range(ANALOG_CHANNELS)), /) -> tuple[int, ...]:
        if not all(0 <= channel < ANALOG_CHANNELS for channel in integers(channels)):
            raise os_error("EINVAL")
        if any(self._board.pins[pin].function != function for pin, function in self._wiring.items()):
            raise ValueError("[MaixPy]: esp32 read adc failed!\r\n")
        return tuple(self._board.analog[channel] for channel in channels)

    @staticmethod
    def _gpiohs(line: str, function: int) -> str:
        if not (0 <= integer(function) < len(FUNCTIONS) and FUNCTIONS[function].startswith("GPIOHS")):
            raise ValueError(f"gpiohs {line} value error!")
        return FUNCTIONS[function]


def network_members(board: "Board") -> dict[str, Any]:
    return {"ESP32_SPI": wired(ESP32_SPI, board)} | unsimulated("network", "ESP8285 WIZNET5K route")
