"""What a board with no hardware shows to the world outside, whatever it is that runs its scripts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter
from kpukit.device import flashmap
from kpukit.media.sources import Shot
from kpukit.virtual.camera import CameraModule
from kpukit.virtual.clock import Clock
from kpukit.virtual.halts import ASKED_TO_STOP, Stopped
from kpukit.virtual.pins import ANALOG_CHANNELS, Pins
from kpukit.virtual.port import Port
from kpukit.virtual.screen import Screen


class SimulatedBoard(ABC):
    """A simulated Maixduino, as the `prepare` function of `simulate` gets it. Boards share nothing.

    Attributes:
        pins: Each `Pin`, by its IO number. `pins[16].drive(0)` presses the BOOT button.
        console: The USB serial port. `console.feed(data)` sends to it, and `console.sent` is what came out.
        uarts: UART1, UART2 and UART3, each used like `console`.
        analog: What the ESP32 reads on A0 to A5, from 0 to 4095.
        clock: The board's own time. `clock.now` is in seconds, and `clock.at(seconds, function)` calls a function then.
        camera: The camera. `camera.taken` counts its pictures.
        screen: The LCD. `screen.pixels` is what it shows now.
        flash: The 16 MiB of flash.
        files: The contents of each file that was written on the board, by its whole path.
        movable_model: A model that goes wherever the script first loads one from.
        notes: What the script did that had no effect.

    Example:
        >>> def press_later(board: kpukit.SimulatedBoard) -> None:
        ...     board.clock.at(2, lambda: board.pins[16].drive(0))
        >>> kpukit.simulate("lamp.py", source="photos", prepare=press_later)
    """

    def __init__(self, camera: str | None, pictures: Iterable[Shot], realtime: bool, reporter: Reporter) -> None:
        self.camera = CameraModule(camera, pictures)
        self.clock = Clock(realtime)
        self.screen = Screen(self.clock)
        self.pins = Pins(self.clock)
        self.analog = [0] * ANALOG_CHANNELS
        self.console = Port("UARTHS", self._on_console_input)
        self.uarts = [Port("UART1"), Port("UART2"), Port("UART3")]
        self.flash = bytearray(b"\xff") * flashmap.FLASH_SIZE
        self.files: dict[str, bytes] = {}
        self.movable_model: bytes | None = None
        self.notes: list[str] = []
        self._reporter = reporter

    def __repr__(self) -> str:
        return f"<SimulatedBoard at {self.clock.now:.2f} s>"

    def store(self, place: int | str, data: bytes) -> None:
        """Put `data` at a flash address, or in a file. A path under /sd inserts an SD card.

        Raises:
            KpukitError: If it does not fit in flash, or the path is under neither /flash nor /sd.
        """
        if isinstance(place, int):
            self.write_flash(place, data)
        else:
            self._store_file(place, data)

    def write_flash(self, address: int, data: bytes) -> None:
        """Put `data` in flash at `address`.

        Raises:
            KpukitError: If it does not fit.
        """
        end = address + len(data)
        if address < 0 or end > len(self.flash):
            raise KpukitError(
                f"{len(data):,} bytes at {address:#x} do not fit in 16 MiB of flash. Choose a lower address."
            )
        self.flash[address:end] = data

    @abstractmethod
    def mount(self, mount_point: str, folder: Path) -> None:
        """Let the script read a folder of the PC's as "/flash" or "/sd". The folder is never changed."""

    def interrupt(self, error: BaseException | None = None) -> None:
        """Press Ctrl-C, or raise another exception, at the script's next step. Safe from any thread."""
        self.clock.throw(error or KeyboardInterrupt())

    def stop(self) -> None:
        """End the run at the script's next step, with no chance to catch it. Safe from any thread."""
        self.clock.throw(Stopped(ASKED_TO_STOP))

    def note(self, text: str) -> None:
        """Tell the user, once, of something that the script will not notice."""
        if text not in self.notes:
            self.notes.append(text)
            self._reporter.warn(text)

    @abstractmethod
    def _store_file(self, path: str, data: bytes) -> None:
        """Do what `store` does for a path."""

    @abstractmethod
    def _on_console_input(self, data: bytes) -> None:
        """Hear bytes as they arrive from USB, before the script reads them."""
