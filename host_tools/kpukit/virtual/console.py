"""What MaixPy does on its serial port: the boot scripts, the prompt and the raw REPL."""

import codeop
import threading
import time
import warnings
from contextlib import suppress

from kpukit.board.link import CTRL_A, CTRL_B, CTRL_C, CTRL_D
from kpukit.virtual.maixpy.board import Board

_CTRL_E, _ESCAPE, _ENTER, _UP = b"\x05", b"\x1b", b"\r", b"[A"
_BACKSPACES = (b"\x08", b"\x7f")
_PAUSE_SECONDS = 0.2  # at boot, in which Ctrl-C skips boot.py and main.py
_WELCOME = b'import lcd\nlcd.init()\nlcd.draw_string(100, 116, "Welcome to MaixPy")\n'
_SLICE = 256


class _PowerOff(Exception):
    pass


class _Restart(Exception):
    pass


class Console:
    """One spell of MaixPy, from power or a reset until `stop`. `run` wants a thread of its own."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._typed = threading.Event()
        self._raw = False
        self._last_line = b""
        self.stopping = False
        board.run("pass")  # takes up a stop that was meant for the spell before
        board.reset()

    def stop(self) -> None:
        self.stopping = True
        self._board.stop()
        self._typed.set()

    def receive(self, data: bytes) -> None:
        """A pty delivers at once what a real line spreads over time, so the board is given time to keep up."""
        port = self._board.console
        for start in range(0, len(data), _SLICE):
            if port.waiting > port.capacity // 2:
                time.sleep(2 * _SLICE * port.byte_time)
            port.feed(data[start : start + _SLICE])
            self._typed.set()

    def run(self) -> None:
        with suppress(_PowerOff):
            while True:
                with suppress(_Restart):
                    self._boot()
                    while True:
                        self._raw_repl() if self._raw else self._friendly_repl()
                self._board.reset()

    def _boot(self) -> None:
        board = self._board
        board.print("\n[MaixPy] init end\n")
        deadline = time.monotonic() + _PAUSE_SECONDS
        while key := self._key(deadline):
            if key == CTRL_C:
                return
        files = board.filesystem
        if not files.is_file("main.py"):
            files.write("main.py", _WELCOME)
        for name in ("boot.py", "main.py"):
            if files.is_file(f"/sd/cover.{name}"):
                files.write(f"/flash/{name}", files.read(f"/sd/cover.{name}"))
        for name in ("boot.py",) if self._raw else ("boot.py", "main.py"):
            if files.is_file(name):
                board.print(self._execute(files.read(name), name))

    def _raw_repl(self) -> None:
        self._board.print("raw REPL; CTRL-B to exit\n>")
        source = bytearray()
        while (key := self._key()) not in (CTRL_A, CTRL_B):
            if key == CTRL_D:
                self._board.print("OK")
                if not source:
                    self._soft_reboot()
                error = self._execute(bytes(source))
                self._board.print(f"\x04{error}\x04>")
            source = bytearray() if key in (CTRL_C, CTRL_D) else source + key
        self._raw = key == CTRL_A
        self._board.print("" if self._raw else "\n")

    def _friendly_repl(self) -> None:
        version = ".".join(map(str, self._board.version))
        self._board.print(f'MicroPython v{version}; virtual Maixduino with kendryte-k210\nType "help()" for more.\n')
        source = b""
        while True:
            line, key = self._read_line("... " if source else ">>> ")
            source += line
            if key == _ENTER and _is_unfinished(source):
                source += b"\n"
                continue
            if key == CTRL_D and not source:
                self._soft_reboot()
            if key in (CTRL_A, CTRL_B):
                self._raw = key == CTRL_A
                return
            if key != CTRL_C:
                self._board.print(self._execute(self._read_paste() if key == _CTRL_E else source, echo=key != _CTRL_E))
            source = b""

    def _read_line(self, prompt: str) -> tuple[bytes, bytes]:
        """A line, and the key that ended it."""
        self._board.print(prompt)
        line = b""
        while (key := self._key()) not in (_ENTER, CTRL_C) and (line or key not in (CTRL_A, CTRL_B, CTRL_D, _CTRL_E)):
            if key in _BACKSPACES:
                self._board.print("\b \b" if line else "")
                line = line[:-1]
            elif key == _ESCAPE:
                if self._key() + self._key() == _UP and not line:
                    self._board.print((line := self._last_line).decode())
            elif b" " <= key <= b"~":
                self._board.print(key.decode())
                line += key
        self._board.print("\n")
        self._last_line = line or self._last_line
        return line, key

    def _read_paste(self) -> bytes:
        self._board.print("paste mode; Ctrl-C to cancel, Ctrl-D to finish\n=== ")
        source = b""
        while (key := self._key()) not in (CTRL_C, CTRL_D):
            self._board.console.write(b"\r\n=== " if key == _ENTER else key)
            source += key
        self._board.print("\n")
        return source if key == CTRL_D else b""

    def _soft_reboot(self) -> None:
        self._board.print("\n[MaixPy]: soft reboot\n")
        raise _Restart

    def _execute(self, source: bytes, name: str = "<stdin>", echo: bool = False) -> str:
        """Gives the traceback, if there is one."""
        outcome = self._board.run(source, name, echo=echo)
        if outcome.kind == "stopped":
            raise _PowerOff
        if outcome.kind == "reset":
            self._raw = False
            raise _Restart
        if outcome.kind == "fault":
            self._board.note(outcome.text)
        return outcome.text

    def _key(self, deadline: float | None = None) -> bytes:
        """The next byte typed, or none if `deadline` passes first."""
        while True:
            self._typed.clear()
            if self.stopping:
                raise _PowerOff
            if key := self._board.console.take(1):
                return key
            if not self._typed.wait(deadline and max(0, deadline - time.monotonic())):
                return b""


def _is_unfinished(source: bytes) -> bool:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return codeop.compile_command(source.decode()) is None
    return False
