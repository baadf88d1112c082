"""Real firmware behind the virtual board's serial port."""

from contextlib import suppress

from kpukit.device.images import FirmwareImage
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.emulator.power import Emulator
from kpukit.virtual.halts import Crash, Stopped


class EmulatedConsole:
    """An image from one power-up or hardware reset until the next, with the methods of the mock's `Console`.

    Attributes:
        stopping: Whether `stop` has been called.
    """

    def __init__(self, board: SimulatedBoard, image: FirmwareImage) -> None:
        self._board = board
        self._image = image
        self.stopping = False
        board.console.take()  # what was sent before the reset is lost
        with suppress(Stopped, KeyboardInterrupt):  # as is a stop that was meant for the console before this one
            board.clock.raise_if_thrown()

    def run(self) -> None:
        """Run until `stop`, or until the firmware crashes, after which the board is silent. It needs its own thread."""
        try:
            Emulator(self._board, self._image).run()
        except Stopped:
            pass
        except Crash as crash:
            self._board.note(str(crash))

    def stop(self) -> None:
        """Make `run` return soon, whatever the firmware is doing."""
        self.stopping = True
        self._board.stop()

    def receive(self, data: bytes) -> None:
        """Take bytes from USB."""
        self._board.console.feed(data)
