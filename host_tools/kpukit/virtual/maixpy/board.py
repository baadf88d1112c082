"""The simulated Maixduino: all of its state, and `run`."""

import gc
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.device import flashmap
from kpukit.device.builds import BUILDS, GC_HEAP_BYTES
from kpukit.virtual.maixpy.camera import CAMERA_IDS, CameraModule, Shot
from kpukit.virtual.maixpy.clock import Clock
from kpukit.virtual.maixpy.filesystem import Filesystem, mount_of
from kpukit.virtual.maixpy.halts import Crash, HostFailure, Reset, Stopped, time_up
from kpukit.virtual.maixpy.interpreter import Interpreter
from kpukit.virtual.maixpy.memory import AddressSpace, Heap
from kpukit.virtual.maixpy.mod_machine import HARD_RESET
from kpukit.virtual.maixpy.mod_maix import ANALOG_CHANNELS
from kpukit.virtual.maixpy.pins import CONSOLE_TX, Pins
from kpukit.virtual.maixpy.port import Port
from kpukit.virtual.maixpy.printing import format_exception, script_frames
from kpukit.virtual.maixpy.screen import Screen

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.task import LoadedModel

LATEST_VERSION = (0, 6, 3)
ASKED_TO_STOP = "It was asked to stop."
CTRL_C = 3
FLASH_BYTES_PER_SECOND = 20e6  # an assumption: no figure is published
FALLBACK_GC_HEAP_BYTES = 128 << 10  # what the firmware takes if the stored size does not fit


@dataclass(frozen=True)
class ScriptEnd:
    """How a run ended. `text` is the board's traceback after an error, and otherwise says why it ended."""

    kind: Literal["finished", "error", "exit", "stopped", "reset", "fault"]
    text: str = ""
    error: BaseException | None = None


class Board:
    """Boards share nothing, so tests can have one each. Scripts run with all the rights of this process."""

    def __init__(
        self,
        pictures: Iterable[Shot] = (),
        *,
        model: bytes | None = None,
        build: str = "standard",
        version: tuple[int, int, int] = LATEST_VERSION,
        camera: str | None = "gc0328",
        sd: bool = False,
        realtime: bool = False,
        reporter: Reporter = SILENT,
    ) -> None:
        if build not in BUILDS:
            raise KpukitError(f"There is no MaixPy build called {build!r}. Choose from: {', '.join(BUILDS)}.")
        if camera not in (*CAMERA_IDS, None):
            raise KpukitError(f"There is no camera called {camera!r}. Choose from: {', '.join(CAMERA_IDS)}.")
        self.build, self.version, self.sd = BUILDS[build], version, sd
        self.flash = bytearray(b"\xff") * flashmap.FLASH_SIZE
        self.files: dict[str, bytes] = {}
        self.filesystem = Filesystem(self)
        self.movable_model: bytes | None = None  # goes wherever the script first loads a model from
        self.gc_heap_size = GC_HEAP_BYTES
        self.reset_cause = HARD_RESET
        self.clock = Clock(realtime)
        self.camera = CameraModule(camera, pictures)
        self.screen = Screen(self.clock)
        self.pins = Pins(self.clock)
        self.analog = [0] * ANALOG_CHANNELS
        self.console = Port("UARTHS", self._watch_for_ctrl_c)
        self.uarts = [Port(f"UART{number}") for number in (1, 2, 3)]
        self.notes: list[str] = []
        self._reporter = reporter
        self._running = False
        if model:
            self.write_flash(flashmap.MODEL_ADDRESS, model)
        self.reset()

    def reset(self) -> None:
        """Forget all that RAM and the chip's registers held. It runs neither boot.py nor main.py."""
        room = self.build.heap_bytes + GC_HEAP_BYTES
        self.gc_heap = Heap(self.gc_heap_size if 0 < self.gc_heap_size <= room else FALLBACK_GC_HEAP_BYTES)
        self.system_heap = Heap(room - self.gc_heap.size)
        self.addresses = AddressSpace()
        self.models: list[LoadedModel] = []
        self.cwd = "/sd" if self.sd else "/flash"
        self.interrupt_character = CTRL_C
        self.clock.reset()
        self.pins.reset()
        for port in (self.console, *self.uarts):
            port.reset()
        self.interpreter: Interpreter = Interpreter(self)
        self.globals: dict[str, Any] = self.interpreter.new_globals()

    def run(
        self,
        source: str | bytes,
        name: str = "<stdin>",
        *,
        fresh: bool = False,
        echo: bool = False,
        seconds: float | None = None,
    ) -> ScriptEnd:
        """Run source text for at most `seconds` of board time. Whatever it does comes back as the Outcome.

        Globals last from run to run unless `fresh`, as with the IDE's Run. `echo` prints an expression's value.
        """
        if fresh:
            self.globals = self.interpreter.new_globals()
            gc.collect()  # so that the board's next collection finds what only the old globals held
        if seconds is not None:
            self.clock.set_alarm("deadline", seconds, time_up)
        self._running = True
        try:
            try:
                outcome = self._outcome(source, name, echo)
            finally:
                self._running = False
                self.clock.cancel_alarm("deadline")
                self.clock.forget_interrupt()
            self.screen.flush()
        except HostFailure as failure:
            raise failure.error from None
        return outcome

    def interrupt(self, error: BaseException | None = None) -> None:
        """Ctrl-C, or another exception, at the script's next step. Safe from any thread."""
        self.clock.throw(error or KeyboardInterrupt())

    def stop(self) -> None:
        """End the run at the script's next step, with no chance to catch it. Safe from any thread."""
        self.clock.throw(Stopped(ASKED_TO_STOP))

    def store(self, place: int | str, data: bytes) -> None:
        """Put `data` at a flash address, or in a file. A path under /sd inserts the card."""
        if isinstance(place, int):
            return self.write_flash(place, data)
        if mount_of(place := self.filesystem.resolve(place)) not in ("/flash", "/sd"):
            raise KpukitError(f"The board has no {place}. Give a path under /flash or /sd.")
        self.sd |= mount_of(place) == "/sd"
        self.files[place] = data

    def write_flash(self, address: int, data: bytes) -> None:
        if not 0 <= address <= len(self.flash) - len(data):
            raise KpukitError(
                f"{len(data):,} bytes at {address:#x} do not fit in 16 MiB of flash. Choose a lower address."
            )
        self.flash[address : address + len(data)] = data

    def read_flash(self, address: int, length: int) -> bytes:
        """As the script reads it: this takes time, and the chip's addresses wrap round."""
        self.clock.spend(length / FLASH_BYTES_PER_SECOND)
        start = address % len(self.flash)
        data = self.flash[start : start + length]
        return bytes(data + self.flash[: length - len(data)])

    def print(self, text: str) -> None:
        self.transmit(self.console, text.replace("\n", "\r\n").encode(errors="replace"))

    def transmit(self, port: Port, data: bytes) -> None:
        """Send on whichever pin the port has. The console's usual pin leads to USB, whoever holds it."""
        if (pin := self.pins.carrying(f"{port.name}_TX")) is None:
            self.note(f"What {port.name} sends is lost, since {port.name}_TX is on no pin. Map it with fm.register.")
        else:
            (self.console if pin.number == CONSOLE_TX else port).write(data)
        wait = port.queue(len(data), self.clock.now)
        if self._running:
            self.clock.spend(wait)

    def read_console(self, count: int) -> bytes:
        """Wait for `count` bytes from USB."""
        while self.console.waiting < count:
            self.clock.sleep(1, until=lambda: self.console.waiting >= count)
        return self.console.take(count)

    def note(self, text: str) -> None:
        """Tell the user, once, of something that the script will not notice."""
        if text not in self.notes:
            self.notes.append(text)
            self._reporter.warn(text)

    def _outcome(self, source: str | bytes, name: str, echo: bool) -> ScriptEnd:
        try:
            self.interpreter.execute(source, name, self.globals, echo)
        except HostFailure:
            raise
        except Stopped as stop:
            return ScriptEnd("stopped", str(stop))
        except Reset as reset:
            self.reset_cause = reset.cause
            return ScriptEnd("reset", str(reset))
        except Crash as fault:
            return ScriptEnd("fault", f"{fault}\n{script_frames(fault)}")
        except SystemExit:
            return ScriptEnd("exit")
        except BaseException as error:
            # Without its traceback, the error no longer keeps the script's variables alive.
            return ScriptEnd("error", format_exception(error), error.with_traceback(None))
        return ScriptEnd("finished")

    def _watch_for_ctrl_c(self, data: bytes) -> None:
        if self._running and self.interrupt_character in list(data):
            self.interrupt()
