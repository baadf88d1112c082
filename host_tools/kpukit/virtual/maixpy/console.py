"""What MaixPy does on its serial port: the boot scripts, the prompt and the raw REPL."""

import codeop
import threading
import time
import warnings
from contextlib import suppress

from kpukit.board.link import CTRL_A, CTRL_B, CTRL_C, CTRL_D
from kpukit.virtual.maixpy.board import Board
from kpukit.virtual.maixpy.state import version_text

_CTRL_E = b"\x05"
_ENTER = b"\r"
_ESCAPE = b"\x1b"
_UP_ARROW = b"[A"  # after _ESCAPE
_BACKSPACES = (b"\x08", b"\x7f")
_MODE_KEYS = (CTRL_A, CTRL_B, CTRL_D, _CTRL_E)  # which count only on an empty line
_BOOT_PAUSE_SECONDS = 0.2  # in which Ctrl-C skips boot.py and main.py
_DEFAULT_MAIN = b'import lcd\nlcd.init()\nlcd.draw_string(100, 116, "Welcome to MaixPy")\n'
_CHUNK_BYTES = 256
_MOST_WAITS = 50  # for each chunk, on a busy PC


class _PowerOff(Exception):
    """Ends `Console.run`."""


class _Restart(Exception):
    """Takes `Console.run` back to the boot scripts."""


class Console:
    """MaixPy from one power-up or hardware reset until the next.

    Attributes:
        stopping: Whether `stop` has been called.
    """

    def __init__(self, board: Board) -> None:
        self._board = board
        self._typed = threading.Event()
        self._raw = False
        self._runs_code = False
        self._last_line = b""
        self.stopping = False
        board.run("pass")  # takes up a stop that was meant for the console before this one
        board.reset()

    def run(self) -> None:
        """Boot, then serve the REPL until `stop`. It needs a thread of its own."""
        with suppress(_PowerOff):
            while True:
                with suppress(_Restart):
                    self._boot()
                    self._serve_repl()
                self._board.reset()

    def stop(self) -> None:
        """Make `run` return soon, whatever the script is doing."""
        self.stopping = True
        self._board.stop()
        self._typed.set()

    def receive(self, data: bytes) -> None:
        """Take bytes from USB. A pty gives at once what a real line spreads out, so the board gets time to keep up."""
        port = self._board.console
        for start in range(0, len(data), _CHUNK_BYTES):
            for _ in range(1 if self._runs_code else _MOST_WAITS):  # a script may never read, but the prompt will
                if port.waiting > port.capacity // 2:
                    time.sleep(2 * _CHUNK_BYTES * port.byte_time)
            port.feed(data[start : start + _CHUNK_BYTES])
            self._typed.set()

    def _boot(self) -> None:
        self._board.print("\n[MaixPy] init end\n")
        deadline = time.monotonic() + _BOOT_PAUSE_SECONDS
        while key := self._read_key(deadline):
            if key == CTRL_C:
                return
        files = self._board.filesystem
        if not files.is_file("main.py"):
            files.write("main.py", _DEFAULT_MAIN)
        for name in ("boot.py", "main.py"):
            cover = f"/sd/cover.{name}"
            if files.is_file(cover):
                files.write(f"/flash/{name}", files.read(cover))
        self._run_file("boot.py")
        if not self._raw:
            self._run_file("main.py")

    def _run_file(self, name: str) -> None:
        files = self._board.filesystem
        if files.is_file(name):
            traceback = self._execute(files.read(name), name)
            self._board.print(traceback)

    def _serve_repl(self) -> None:
        while True:
            last_key = self._raw_repl() if self._raw else self._friendly_repl()
            self._raw = last_key == CTRL_A

    def _raw_repl(self) -> bytes:
        """Serve until Ctrl-A or Ctrl-B, and give that key."""
        self._board.print("raw REPL; CTRL-B to exit\n>")
        source = bytearray()
        while True:
            key = self._read_key()
            if key == CTRL_B:
                self._board.print("\n")
            if key in (CTRL_A, CTRL_B):
                return key
            if key == CTRL_D:
                self._board.print("OK")
                if not source:
                    self._soft_reboot()
                traceback = self._execute(bytes(source))
                self._board.print(f"\x04{traceback}\x04>")
            if key in (CTRL_C, CTRL_D):
                source.clear()
            else:
                source += key

    def _friendly_repl(self) -> bytes:
        """Serve until Ctrl-A or Ctrl-B, and give that key."""
        version = version_text(self._board.version)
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
                return key
            if key == _CTRL_E:
                self._board.print(self._execute(self._read_paste()))
            elif key != CTRL_C:
                self._board.print(self._execute(source, echo=True))
            source = b""

    def _read_line(self, prompt: str) -> tuple[bytes, bytes]:
        """A line, and the key that ended it."""
        self._board.print(prompt)
        line = b""
        while True:
            key = self._read_key()
            if key in (_ENTER, CTRL_C) or (key in _MODE_KEYS and not line):
                break
            line = self._edit(line, key)
        self._board.print("\n")
        self._last_line = line or self._last_line
        return line, key

    def _edit(self, line: bytes, key: bytes) -> bytes:
        """The line after one more key, which is echoed."""
        if key in _BACKSPACES and line:
            self._board.print("\b \b")
            return line[:-1]
        if key == _ESCAPE:
            sequence = self._read_key() + self._read_key()
            if sequence == _UP_ARROW and not line:
                self._board.print(self._last_line.decode())
                return self._last_line
        if b" " <= key <= b"~":
            self._board.print(key.decode())
            return line + key
        return line

    def _read_paste(self) -> bytes:
        self._board.print("paste mode; Ctrl-C to cancel, Ctrl-D to finish\n=== ")
        source = b""
        while (key := self._read_key()) not in (CTRL_C, CTRL_D):
            self._board.console.write(b"\r\n=== " if key == _ENTER else key)
            source += key
        self._board.print("\n")
        return source if key == CTRL_D else b""

    def _soft_reboot(self) -> None:
        self._board.print("\n[MaixPy]: soft reboot\n")
        raise _Restart

    def _execute(self, source: bytes, name: str = "<stdin>", echo: bool = False) -> str:
        """Run source text, and give the traceback if there is one."""
        self._runs_code = True
        end = self._board.run(source, name, echo=echo)
        self._runs_code = False
        if end.kind == "stopped":
            raise _PowerOff
        if end.kind == "reset":
            self._raw = False
            raise _Restart
        if end.kind == "fault":
            self._board.note(end.text)
        return end.text

    def _read_key(self, deadline: float | None = None) -> bytes:
        """The next byte typed, or none if `deadline` passes first."""
        while True:
            self._typed.clear()
            if self.stopping:
                raise _PowerOff
            if key := self._board.console.take(1):
                return key
            timeout = None if deadline is None else max(0, deadline - time.monotonic())
            if not self._typed.wait(timeout):
                return b""


def _is_unfinished(source: bytes) -> bool:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return codeop.compile_command(source.decode()) is None
    return False
