"""What a board with no hardware shows to the world outside, whatever it is that runs its scripts."""

import posixpath
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Picture
from kpukit.core.progress import SILENT, Reporter
from kpukit.device import flashmap
from kpukit.media.camera import to_frame
from kpukit.media.sources import Shot
from kpukit.virtual.camera import CameraModule, View
from kpukit.virtual.clock import Clock
from kpukit.virtual.halts import ASKED_TO_STOP, Stopped
from kpukit.virtual.network import WifiNetwork
from kpukit.virtual.pins import ANALOG_CHANNELS, CONSOLE_RX, CONSOLE_TX, Pins
from kpukit.virtual.port import Port
from kpukit.virtual.screen import Screen

FLASH_DRIVE, SD_DRIVE = DRIVES = "/flash", "/sd"


class SimulatedBoard:
    """A simulated Maixduino, as the `prepare` function of `simulate` gets it. Boards share nothing.

    Attributes:
        pins: Each `Pin`, by its IO number. `pins[16].drive(0)` presses the BOOT button.
        console: The USB serial port. `console.feed(data)` sends to it, and `console.sent` is what came out.
        uarts: UART1, UART2 and UART3, each used like `console`.
        analog: What the ESP32 reads on A0 to A5, from 0 to 4095.
        network: The Wi-Fi network. `network.in_range = False` takes it away.
        clock: The board's own time. `clock.now` is in seconds, and `clock.at(seconds, function)` calls a function then.
        camera: The camera. `camera.taken` counts its pictures.
        screen: The LCD. `screen.pixels` is what it shows now.
        flash: The 16 MiB of flash.
        files: The contents of each file that was written on the board, by its whole path.
        folders: The PC's folder that stands for "/flash" or "/sd". It is never changed.
        sd: Whether an SD card is in.
        sd_free_bytes: The room on that card, to make it nearly full. Only real firmware heeds this.
        movable_model: A model that goes wherever the script first loads one from.
        notes: What the script did that had no effect.

    Example:
        >>> def press_later(board: kpukit.SimulatedBoard) -> None:
        ...     board.clock.at(2, lambda: board.pins[16].drive(0))
        >>> kpukit.simulate("lamp.py", source="photos", prepare=press_later)
    """

    def __init__(
        self,
        pictures: Iterable[Shot] = (),
        *,
        camera: str | None = "gc0328",
        realtime: bool = False,
        reporter: Reporter = SILENT,
    ) -> None:
        self.camera = CameraModule(camera, pictures)
        self.clock = Clock(realtime)
        self.screen = Screen(self.clock)
        self.pins = Pins(self.clock)
        self.network = WifiNetwork(self.note)
        self.analog = [0] * ANALOG_CHANNELS
        self.console = Port("UARTHS", self._on_console_input)
        self.uarts = [Port(f"UART{number}", lambda data: self.on_input()) for number in (1, 2, 3)]
        self.on_input: Callable[[], None] = lambda: None  # tells an emulated chip that bytes are waiting
        self.flash = bytearray(b"\xff") * flashmap.FLASH_SIZE
        self.files: dict[str, bytes] = {}
        self.preloaded: dict[str, bytes] = {}  # those of `files` that were put there for the script
        self.folders: dict[str, Path] = {}
        self.sd = False
        self.sd_free_bytes: int | None = None
        self.movable_model: bytes | None = None
        self.notes: list[str] = []
        self.reporter = reporter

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
            self.preload(place, data)

    def preload(self, path: str, data: bytes) -> None:
        """Do what `store` does for a path. One with no drive is in the folder where scripts start."""
        path = self.whole_path(path)
        self._provide_drive(path)
        self.files[path] = self.preloaded[path] = data

    def whole_path(self, path: str) -> str:
        """A path with its drive, as a script that has not changed folder would find it."""
        start = SD_DRIVE if self.sd else FLASH_DRIVE
        return "/" + posixpath.normpath(posixpath.join(start, path)).lstrip("/")

    def place_movable_model(self, place: int | str) -> None:
        """Put the movable model, if there still is one, where the script looks for a model."""
        model, self.movable_model = self.movable_model, None
        if model and place != flashmap.MODEL_ADDRESS:
            self.store(place, model)
            step = f"flash it at {place:#x}" if isinstance(place, int) else f"copy it to {place}"
            self.note(f"The model was put where the script loads it from. On a board, {step}.")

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

    def files_on(self, drive: str) -> dict[str, bytes]:
        """Those of `files` that are on "/flash" or "/sd", by their paths below it."""
        prefix = f"{drive}/"
        return {path.removeprefix(prefix): data for path, data in self.files.items() if path.startswith(prefix)}

    def replace_files(self, drive: str, files: dict[str, bytes]) -> None:
        """Make `files_on(drive)` give these."""
        for name in self.files_on(drive).keys() - files.keys():
            del self.files[f"{drive}/{name}"]
        self.files.update({f"{drive}/{name}": data for name, data in files.items()})

    def mount(self, mount_point: str, folder: Path) -> None:
        """Let the script read a folder of the PC's as "/flash" or "/sd". The folder is never changed."""
        self._provide_drive(mount_point)
        self.folders[mount_point] = folder

    def reset_chip(self) -> None:
        """Put the clock, the pins and the ports as a reset leaves them."""
        self.clock.reset()
        self.pins.reset()
        for port in (self.console, *self.uarts):
            port.reset()

    def port_fed_by(self, uart: Port) -> Port | None:
        """Where a UART's bytes come out. The console's usual pin leads to USB, whoever holds it."""
        pin = self.pins.carrying(f"{uart.name}_TX")
        if pin is None:
            self.note(f"What {uart.name} sends is lost, since {uart.name}_TX is on no pin. Map it with fm.register.")
            return None
        return self.console if pin.number == CONSOLE_TX else uart

    def port_heard_by(self, uart: Port) -> Port | None:
        """Where a UART's received bytes come from, if it has a pin for them."""
        pin = self.pins.carrying(f"{uart.name}_RX")
        if pin is None:
            return None
        return self.console if pin.number == CONSOLE_RX else uart

    def see(self, picture: Picture, view: View) -> Picture | None:
        """What the camera makes of a picture. None if the window does not fit, so that no whole frame comes."""
        x, y, width, height = view.window
        full_width, full_height = view.size
        if x + width > full_width or y + height > full_height:
            return None
        frame = to_frame(picture, view.size)
        for is_on, axis in ((view.flip, 0), (view.mirror, 1)):
            if is_on and not self.camera.upright:
                frame = np.flip(frame, axis)
        return frame[y : y + height, x : x + width]

    def note_flips(self, view: View) -> None:
        """Tell the user if the view with which a snapshot was taken has flipped it."""
        if self.camera.upright:
            return
        causes = ["sensor.set_vflip flips the pictures"] if view.flip else []
        if view.mirror and self.camera.kind == "ov2640":
            causes.append("An OV2640 mirrors the pictures unless the script calls sensor.set_hmirror(0)")
        elif view.mirror:
            causes.append("sensor.set_hmirror flips the pictures")
        for cause in causes:
            self.note(f"{cause}, for the KPU too. If that undoes how the camera is mounted, give `upright=True`.")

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
            self.reporter.warn(text)

    def _provide_drive(self, path: str) -> None:
        """See that the drive of a whole path is there, which for /sd means inserting an SD card."""
        drive = "/" + path.split("/")[1]
        if drive not in DRIVES:
            raise KpukitError(f"The board has no {path}. Give a path under /flash or /sd.")
        if drive == SD_DRIVE:
            self.sd = True

    def _on_console_input(self, data: bytes) -> None:
        """Hear bytes as they arrive from USB, before the script reads them."""
        self.on_input()
