"""What the Maixduino connects to each of the K210's buses.

Other boards' firmware uses other pins for the same parts. So the LCD, the SD card and the camera also answer on the
chip's usual functions for them, whichever pins those have.
"""

from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.emulator.calls import Calls
from kpukit.virtual.emulator.drives import Drives
from kpukit.virtual.emulator.scene import CameraFeed, Texts
from kpukit.virtual.halts import Crash
from kpukit.virtual.k210.chip import Wiring
from kpukit.virtual.k210.i2c import I2cDevice
from kpukit.virtual.parts.esp32 import Esp32Slave
from kpukit.virtual.parts.lcd import DATA_LINE, St7789
from kpukit.virtual.parts.nor_flash import NorFlash
from kpukit.virtual.parts.sd_card import SdCard
from kpukit.virtual.parts.sensors import SENSORS
from kpukit.virtual.pins import Signal

_SD_SELECT_PIN, _CAMERA_CLOCK_PIN = 29, 41
_SD_SELECT_FUNCTION, _SPI1_CLOCK_FUNCTION = "GPIOHS29", "SPI1_SCLK"
_CAMERA_BUSES = ("I2C2_SCLK", "SCCB_SCLK")


class Parts:
    """The board's parts, from one reset to the next.

    Attributes:
        wiring: How the chip reaches them.
    """

    def __init__(self, board: SimulatedBoard, drives: Drives) -> None:
        self._board = board
        self._sensor = SENSORS[board.camera.kind]() if board.camera.kind else None
        self._scene = CameraFeed(board, self._sensor)
        self._texts = Texts(board)
        board.pins.unrecorded.add(DATA_LINE)
        lcd = St7789(board.screen, lambda: board.pins.signal(DATA_LINE), self._texts.on_paint)
        self._esp32 = Esp32Slave(board)
        flash = NorFlash(board.flash, drives.on_flash_change)
        shared_bus = _Spi1(board, drives, self._esp32)
        self.wiring = Wiring({0: lcd, 1: shared_bus, 3: flash}, self._find_on_i2c, self._scene.look)

    def follow(self, calls: Calls) -> None:
        """Begin to watch the script's snapshots and drawn text."""
        self._scene.follow(calls)
        self._texts.follow(calls)

    def close(self) -> None:
        """Close the ESP32's sockets."""
        self._esp32.close()

    def _find_on_i2c(self, clock_function: str, address: int) -> I2cDevice | None:
        is_cameras_bus = clock_function in (*_CAMERA_BUSES, self._board.pins[_CAMERA_CLOCK_PIN].function)
        if not is_cameras_bus:
            self._board.note("Nothing is connected to the emulated I2C pins, so no address answers there.")
        elif self._sensor and address == self._sensor.ADDRESS:
            return self._sensor
        return None


class _Spi1:
    """The bus that the SD card and the ESP32 share. With neither selected, or no pins, it reads as zeros (assumed)."""

    def __init__(self, board: SimulatedBoard, drives: Drives, esp32: Esp32Slave) -> None:
        self._board = board
        self._esp32 = esp32
        self._pins = board.pins
        self._sd = SdCard(drives) if board.sd else None
        self._is_sd_selected = False
        self._pins.unrecorded.add(_SD_SELECT_FUNCTION)
        self._pins.listen(_SD_SELECT_PIN, self._select_sd)
        self._pins.listen(_SD_SELECT_FUNCTION, self._select_sd)

    def select(self, selected: bool) -> None:
        """The controller's own select line leads nowhere."""

    def send(self, data: bytes) -> None:
        if self._reaches_esp32():
            self._esp32.exchange(data)
        elif sd := self._reached_sd():
            sd.send(data)

    def receive(self, count: int) -> bytes:
        if self._reaches_esp32():
            return self._esp32.exchange(bytes(count))
        sd = self._reached_sd()
        return sd.receive(count) if sd else bytes(count)

    def exchange(self, data: bytes) -> bytes:
        if self._reaches_esp32():
            return self._esp32.exchange(data)
        self.send(data)
        return self.receive(len(data))

    def _reaches_esp32(self) -> bool:
        if not self._esp32.is_selected or not self._pins.carrying(_SPI1_CLOCK_FUNCTION):
            return False
        if self._sd and self._is_sd_selected:
            raise Crash("The ESP32 and the SD card were both selected, and would garble each other's bytes.")
        return True

    def _reached_sd(self) -> SdCard | None:
        if not self._board.sd:  # it has been pulled out, and would not answer again until it was started afresh
            self._sd = None
        return self._sd if self._pins.carrying(_SPI1_CLOCK_FUNCTION) else None

    def _select_sd(self, signal: Signal) -> None:
        is_selected = signal == 0
        if self._sd and is_selected != self._is_sd_selected:
            self._sd.select(is_selected)
        self._is_sd_selected = is_selected
