"""Calling functions on the board, through MicroPython's raw REPL.

The serial line has no error check of its own, so each request and each reply carries a CRC.
"""

import ast
import inspect
import json
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from typing import Any, TypeVar, TypeVarTuple

from kpukit.board.link import CTRL_A, CTRL_B, CTRL_C, CTRL_D, PROMPT, Link, Unplugged, open_link
from kpukit.core.errors import KpukitError
from kpukit.onboard import agent

PROMPT_SECONDS = 4.0
FIRST_BOOT_SECONDS = 60.0  # a new MaixPy may have 3 MiB to format before it says anything
CALL_SECONDS = 10.0  # loading a large model, or SPIFFS collecting its garbage, can take several
_SWITCH_SECONDS = 0.3  # for the board to take up another baud rate
_TRIES = 4
_RAW_PROMPT = b"raw REPL; CTRL-B to exit\r\n>"
_CALL = """{source}
try:
 _out=[True,{name}(*{arguments!a})]
except Exception as _error:
 _out=[False,repr(_error)]
#{number}"""
_ENVELOPE = """import ubinascii,ujson
_in={code!r}
if ubinascii.crc32(_in)=={crc}:
 exec(_in.decode())
 _out=ujson.dumps(_out)
 print('<reply',ubinascii.crc32(_out.encode(),{crc}),_out)
"""

Arguments = TypeVarTuple("Arguments")
Returned = TypeVar("Returned")


class NoPrompt(KpukitError):
    """MaixPy does not answer. If `is_k210`, the chip's boot ROM did, so the port and the cable are right."""

    def __init__(self, port: str, is_k210: bool) -> None:
        super().__init__(f"The K210 on {port} answers, but MaixPy does not start." if is_k210 else no_answer(port))
        self.is_k210 = is_k210


class BoardError(KpukitError):
    """A function raised an exception on the board. `cause` is that exception's text."""

    def __init__(self, function: str, cause: str) -> None:
        super().__init__(
            f"The board failed to {function.replace('_', ' ')}: {cause}. "
            "Try again; `kpukit doctor` checks its firmware, memory and free space."
        )
        self.cause = cause


class Garbled(KpukitError):
    """The board's replies have stopped, or keep failing their CRC."""

    def __init__(self, port: str) -> None:
        super().__init__(
            f"The board on {port} stopped giving sound answers. Close any other program that uses the port, "
            "or try another cable or USB socket, and run the same command again."
        )


def no_answer(port: str) -> str:
    return (
        f"No K210 answers on {port}. A Maixduino has two ports, and one of them is its ESP32: try the other with "
        "--port. Otherwise try another cable or USB socket, and take off anything wired to D0 and D1."
    )


class Repl:
    def __init__(self, link: Link) -> None:
        self.link = link
        self._numbers = count()

    def enter(self, first_boot: bool = False) -> None:
        """Restart the board and stop it before boot.py and main.py, which may never yield or may fill its memory."""
        for seconds in (FIRST_BOOT_SECONDS if first_boot else PROMPT_SECONDS, PROMPT_SECONDS):
            is_k210 = self.link.reset()
            if self._reach_raw_prompt(seconds):
                return
        raise NoPrompt(self.link.port, is_k210)

    def _reach_raw_prompt(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        heard = b""
        while time.monotonic() < deadline:
            # Ctrl-C must come within a 200 ms pause of the boot. Ctrl-B leaves a raw REPL, which shows no prompt.
            self.link.write(CTRL_C + CTRL_B)
            heard = heard[-4:] + self.link.read_until(PROMPT, 0.03)
            if heard.endswith(PROMPT):
                self.link.write(CTRL_A)
                if self.link.read_until(_RAW_PROMPT, 1).endswith(_RAW_PROMPT):
                    return True
        return False

    def call(self, function: Callable[[*Arguments], Returned], *arguments: *Arguments) -> Returned:
        """Run a function of `agent` on the board. It is run again if the line damages the request or the reply."""
        for _ in range(_TRIES):
            match self._exchange(function, arguments, CALL_SECONDS):
                case [True, value]:
                    return value
                case [False, error]:
                    raise BoardError(function.__name__, error)
            if not self._reach_raw_prompt(PROMPT_SECONDS):
                break
        raise Garbled(self.link.port)

    def set_baud(self, baud: int) -> None:
        """Move both ends of the line to another speed, until the board is restarted."""
        self._exchange(agent.set_baud, (baud,), _SWITCH_SECONDS)  # its reply comes at the new speed, and is lost
        self.link.set_baud(baud)
        if not self._reach_raw_prompt(PROMPT_SECONDS):
            raise Garbled(self.link.port)

    def _exchange(self, function: Callable[..., object], arguments: tuple[object, ...], seconds: float) -> Any:
        code = _CALL.format(
            source=_source(function), name=function.__name__, arguments=arguments, number=next(self._numbers)
        ).encode()
        crc = zlib.crc32(code)
        self.link.write(_ENVELOPE.format(code=code, crc=crc).encode() + CTRL_D)
        reply = re.search(rb"<reply (\d+) (.*)\r\n", self.link.read_until(CTRL_D + b">", seconds))
        # The reply's CRC starts from the request's, so a late reply to an earlier request does not pass.
        return json.loads(reply[2]) if reply and int(reply[1]) == zlib.crc32(reply[2], crc) else None

    def restart(self) -> None:
        """Restart the board and let it run main.py."""
        self.link.reset()
        self.link.write(b"\r")  # harmless on a board; the virtual one needs a byte to leave its ROM


@contextmanager
def open_repl(port: str, first_boot: bool = False) -> Iterator[Repl]:
    """The board at its prompt. If the block fails, the board is restarted, and so goes back to its main.py."""
    with open_link(port) as link:
        repl = Repl(link)
        repl.enter(first_boot)
        try:
            yield repl
        except BaseException:
            with suppress(Unplugged):
                repl.restart()
            raise


@cache
def _source(function: Callable[..., object]) -> str:
    """A function's text with no docstring or comments, since a request must fit the board's 2 KiB receive buffer."""
    definition = ast.parse(inspect.getsource(function)).body[0]
    assert isinstance(definition, ast.FunctionDef)
    if ast.get_docstring(definition):
        del definition.body[0]
    return ast.unparse(definition).replace("    ", " ")
