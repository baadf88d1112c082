"""All that MaixPy keeps on a board, and what its modules need of the chip. It knows nothing of running scripts."""

from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.device import flashmap
from kpukit.device.builds import BUILDS, GC_HEAP_BYTES
from kpukit.media.sources import Shot
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.halts import HARD_RESET
from kpukit.virtual.maixpy.filesystem import Filesystem
from kpukit.virtual.maixpy.memory import AddressSpace, Heap
from kpukit.virtual.maixpy.printing import format_exception
from kpukit.virtual.port import Port

Version = tuple[int, int, int]

LATEST_VERSION = (0, 6, 3)
_CTRL_C = 3
_FLASH_BYTES_PER_SECOND = 7.6e6  # measured on the standard image
_FALLBACK_GC_HEAP_BYTES = 128 << 10  # what the firmware takes if the stored size does not fit


def version_text(version: Version) -> str:
    """A version as MaixPy writes it, such as "0.6.3"."""
    return ".".join(map(str, version))


class BoardState(SimulatedBoard):
    """A simulated board with MaixPy's heaps, files and loaded modules.

    Args:
        pictures: What the camera sees, one for each snapshot.
        model: A kmodel to put at the usual address.
        build: The name of the MaixPy build, which sets the free memory.
        version: The version of MaixPy.
        camera: "gc0328", "ov2640", or None if it is unplugged.
        sd: Whether an SD card is in.
        realtime: Whether to run at the board's own pace.
        reporter: Is warned of each note.

    Attributes:
        gc_heap: Holds the script's objects.
        system_heap: Holds the models, and the buffers of the camera and the LCD.
        gc_heap_size: The stored size of `gc_heap`, which comes into force at a reset.
        models: The models that are loaded for the KPU.
        modules: The modules that were loaded from files, as in `sys.modules`.
        search_path: Where `import` looks, as in `sys.path`.
        script_drives: The objects that a script has mounted, by their paths. Only `import` reads them.
        interrupt_character: The byte from USB that raises KeyboardInterrupt.

    Raises:
        KpukitError: If there is no such build or camera.
    """

    def __init__(
        self,
        pictures: Iterable[Shot] = (),
        *,
        model: bytes | None = None,
        build: str = "standard",
        version: Version = LATEST_VERSION,
        camera: str | None = "gc0328",
        sd: bool = False,
        realtime: bool = False,
        reporter: Reporter = SILENT,
    ) -> None:
        if build not in BUILDS:
            raise KpukitError(f"There is no MaixPy build called {build!r}. Choose from: {', '.join(BUILDS)}.")
        super().__init__(pictures, camera=camera, realtime=realtime, reporter=reporter)
        self.sd = sd
        self.build = BUILDS[build]
        self.version = version
        self.filesystem = Filesystem(self)
        self.gc_heap_size = GC_HEAP_BYTES
        self.reset_cause = HARD_RESET
        self._running = False  # whether a script is
        if model:
            self.write_flash(flashmap.MODEL_ADDRESS, model)
        self.reset()

    def reset(self) -> None:
        """Forget all that RAM and the chip's registers held. It runs neither boot.py nor main.py."""
        both_heaps = self.build.heap_bytes + GC_HEAP_BYTES
        stored_size_fits = 0 < self.gc_heap_size <= both_heaps
        self.gc_heap = Heap(self.gc_heap_size if stored_size_fits else _FALLBACK_GC_HEAP_BYTES)
        self.system_heap = Heap(both_heaps - self.gc_heap.size)
        self.addresses = AddressSpace()
        self.models: list[object] = []
        self.modules: dict[str, ModuleType] = {}
        self.search_path = ["", ".", "/sd", "/flash"] if self.sd else ["", ".", "/flash"]
        self.script_drives: dict[str, Any] = {}
        self.filesystem.cwd = "/sd" if self.sd else "/flash"
        self.interrupt_character = _CTRL_C
        self.reset_chip()

    def read_flash(self, address: int, length: int) -> bytes:
        """Read flash as the script does: this takes time, and the chip's addresses wrap round."""
        self.clock.spend(length / _FLASH_BYTES_PER_SECOND)
        start = address % len(self.flash)
        data = self.flash[start : start + length]
        wrapped = self.flash[: length - len(data)]
        return bytes(data + wrapped)

    def print(self, text: str) -> None:
        """Send text to the console, with the board's line ends."""
        data = text.replace("\n", "\r\n").encode(errors="replace")
        self.transmit(self.console, data)

    def transmit(self, port: Port, data: bytes) -> None:
        """Send on whichever pin the port has."""
        if destination := self.port_fed_by(port):
            destination.write(data)
        wait = port.queue(len(data), self.clock.now)
        if self._running:
            self.clock.spend(wait)

    def read_console(self, count: int) -> bytes:
        """Wait for `count` bytes from USB."""

        def have_arrived() -> bool:
            return self.console.waiting >= count

        while not have_arrived():
            self.clock.sleep(1, until=have_arrived)
        return self.console.take(count)

    def schedule(self, callback: Callable[[Any], object], argument: object) -> bool:
        """Queue a script's callback, or give False if the queue is full. If it raises, the board only prints that."""

        def protected() -> None:
            try:
                callback(argument)
            except Exception as error:
                self.print(format_exception(error))

        return self.clock.schedule(protected)

    def _on_console_input(self, data: bytes) -> None:
        super()._on_console_input(data)
        # As a list, because the character is -1 when a script has turned it off.
        if self._running and self.interrupt_character in list(data):
            self.interrupt()
