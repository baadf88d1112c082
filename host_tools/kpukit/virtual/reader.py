"""A reader on a simulated board's USB port, which asks kpukit's firmware for every frame as `monitor` does."""

from kpukit.onboard import protocol
from kpukit.virtual.board import SimulatedBoard

_FAST_LINE = protocol.link_line(protocol.FAST_BAUD).encode()
_USUAL_LINE = protocol.link_line(0).encode()
_LINE_START_BYTES = 32
_FOLLOW_SECONDS = 0.006  # for the board to change its speed
_REPEAT_SECONDS = 0.25


class FastReader:
    """Asks for the fast line when the firmware greets. Any other script is sent nothing."""

    def __init__(self, board: SimulatedBoard) -> None:
        self._board = board
        self._line = b""  # the start of the one that is arriving
        self._is_linked = False
        self._deliver = board.console.listener
        board.console.listener = self._listen

    def _listen(self, data: bytes) -> None:
        self._deliver(data)
        *lines, rest = (self._line + data).split(b"\n")
        self._line = rest[:_LINE_START_BYTES]
        for line in lines:
            self._read(line)
        camera = self._board.camera
        if self._is_linked and camera.taken and not camera.has_more():
            self._ask(protocol.ASK_FINISH)

    def _read(self, line: bytes) -> None:
        clock = self._board.clock
        if line.startswith(_FAST_LINE):
            self._is_linked = True
            clock.set_alarm(self, _FOLLOW_SECONDS, self._keep_asking)
        elif line.startswith(_USUAL_LINE):
            self._is_linked = False
            clock.cancel_alarm(self)
        elif line.startswith(b"$HELLO,"):
            self._ask(protocol.ASK_FAST)

    def _keep_asking(self) -> None:
        self._ask(protocol.ASK_FAST)
        self._board.clock.set_alarm(self, _REPEAT_SECONDS, self._keep_asking)

    def _ask(self, request: int) -> None:
        self._board.console.feed(bytes([request]))
