"""Calling the functions of firmware/agent.py on the board, through MicroPython's raw REPL.

The serial line has no error check of its own, so each request and each reply carries a CRC.
"""

import inspect
import itertools
import json
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Any, TypeVar, TypeVarTuple

from kpukit.board.link import CTRL_A, CTRL_B, CTRL_C, CTRL_D, PROMPT, Link, Unplugged
from kpukit.board.ports import REPL_BAUD, no_answer
from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter
from kpukit.device.linker import excerpt, for_the_board
from kpukit.onboard import agent

# For long streams from the board to the PC. The USB chip makes only 1,500,000 / n baud. It has no flow control, and
# its author measured 978 kbit/s, so at 1,500,000 it would lose bytes.
STREAM_BAUD = 750_000
PROMPT_SECONDS = 4.0
FIRST_BOOT_SECONDS = 60.0  # a new MaixPy may have 3 MiB to format before it says anything
CALL_SECONDS = 10.0  # loading a large model, or SPIFFS collecting its garbage, can take several
_SWITCH_SECONDS = 0.3  # for the board to take up another baud rate
_INTERRUPT_SECONDS = 0.03  # between one Ctrl-C and the next, so that one falls in the boot's 200 ms pause
_RAW_PROMPT_SECONDS = 1.0
_CALL_TRIES = 4
_DEFINITION_BYTES = 1000  # in one request, which must fit the board's 2 KiB receive buffer

_RAW_PROMPT = b"raw REPL; CTRL-B to exit\r\n>"
_END_OF_OUTPUT = CTRL_D + b">"
_REPLY = re.compile(rb"<reply (\d+) (.*)\r\n")

# The number makes each call's CRC its own. The reply's CRC starts from it, so a late reply to another does not pass.
_CALL = """{source}
try:
 _out=[True,{name}(*{arguments!a})]
except Exception as _error:
 _out=[False,repr(_error)]
#{number}"""
_REQUEST = """import ubinascii,ujson
_in={code!r}
if ubinascii.crc32(_in)=={crc}:
 exec(_in.decode())
 _out=ujson.dumps(_out)
 print('<reply',ubinascii.crc32(_out.encode(),{crc}),_out)
"""

_Arguments = TypeVarTuple("_Arguments")
_Returned = TypeVar("_Returned")
_Item = TypeVar("_Item")


class NoPrompt(KpukitError):
    """MaixPy does not answer.

    Attributes:
        is_k210: Whether the chip's boot ROM did. If so, the port and the cable are right.
    """

    def __init__(self, port: str, is_k210: bool) -> None:
        if is_k210:
            super().__init__(f"The K210 on {port} answers, but MaixPy does not start.")
        else:
            super().__init__(no_answer(port))
        self.is_k210 = is_k210


class CallFailed(KpukitError):
    """A function raised an exception on the board.

    Attributes:
        cause: That exception's text.
    """

    def __init__(self, function_name: str, cause: str) -> None:
        action = function_name.replace("_", " ")
        super().__init__(
            f"The board failed to {action}: {cause}. "
            "Try again; `kpukit doctor` checks its firmware, memory and free space."
        )
        self.cause = cause


class NoValidReply(KpukitError):
    """The board's replies have stopped, or keep failing their CRC."""

    def __init__(self, port: str) -> None:
        super().__init__(
            f"The board on {port} stopped giving sound answers. Close any other program that uses the port, "
            "or try another cable or USB socket, and run the same command again."
        )


class Repl:
    """MicroPython's raw REPL on a board. `open_repl` gives one that is ready for `call`."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._call_numbers = itertools.count()
        self._defined: set[str] = set()  # the statements of family.py that the board has run since it started

    def enter(self, first_boot: bool = False) -> None:
        """Restart the board and stop it before boot.py and main.py, which may never yield or may fill its memory.

        Args:
            first_boot: Whether MaixPy may have to format its file system first, which takes long.

        Raises:
            NoPrompt: If no prompt comes after either of two restarts.
        """
        self._defined.clear()
        first_wait = FIRST_BOOT_SECONDS if first_boot else PROMPT_SECONDS
        for seconds in (first_wait, PROMPT_SECONDS):
            is_k210 = self.link.reset()
            if self._reach_raw_prompt(seconds):
                return
        raise NoPrompt(self.link.port, is_k210)

    def call(self, function: Callable[[*_Arguments], _Returned], *arguments: *_Arguments) -> _Returned:
        """Run a function on the board. It is run again if the line damages the request or the reply.

        Args:
            function: A function of `agent`.
            *arguments: Plain values for it.

        Returns:
            Its result, as JSON carries it.

        Raises:
            CallFailed: If it raises an exception.
            NoValidReply: If every try is damaged.
        """
        self._send_definitions(function)
        for _ in range(_CALL_TRIES):
            match self._exchange(function, arguments, CALL_SECONDS):
                case [True, value]:
                    return value
                case [False, error]:
                    raise CallFailed(function.__name__, error)
            if not self._reach_raw_prompt(PROMPT_SECONDS):
                break
        raise NoValidReply(self.link.port)

    def set_baud(self, baud: int) -> None:
        """Move both ends of the line to another speed, until the board is restarted.

        Raises:
            NoValidReply: If the line fails at that speed.
        """
        self._exchange(agent.set_baud, (baud,), _SWITCH_SECONDS)  # its reply comes at the new speed, and is lost
        self.link.set_baud(baud)
        if not self._reach_raw_prompt(PROMPT_SECONDS):
            raise NoValidReply(self.link.port)

    def restart(self) -> None:
        """Restart the board and let it run main.py."""
        self.link.reset()
        self.link.write(b"\r")  # harmless on a board; the virtual one needs a byte to leave its ROM

    def _send_definitions(self, function: Callable[..., object]) -> None:
        """Send what a function needs of family.py and the board lacks, in as few requests as will hold it."""
        _, names = _source(function)
        missing = [text for text in excerpt("family", names) if text not in self._defined]
        while missing:
            batch = [missing.pop(0)]
            while missing and len("\n".join([*batch, missing[0]])) <= _DEFINITION_BYTES:
                batch.append(missing.pop(0))
            self.call(agent.define, "\n".join(batch))
            self._defined.update(batch)

    def _reach_raw_prompt(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        received = b""
        while time.monotonic() < deadline:
            self.link.write(CTRL_C + CTRL_B)  # Ctrl-B leaves a raw REPL, which shows no prompt
            received = received[-len(PROMPT) :]  # the prompt may be cut between two reads
            received += self.link.read_until(PROMPT, _INTERRUPT_SECONDS)
            if received.endswith(PROMPT):
                self.link.write(CTRL_A)
                banner = self.link.read_until(_RAW_PROMPT, _RAW_PROMPT_SECONDS)
                if banner.endswith(_RAW_PROMPT):
                    return True
        return False

    def _exchange(self, function: Callable[..., object], arguments: tuple[object, ...], seconds: float) -> Any:
        """Send one request. Gives [True, result] or [False, exception], or None if no valid reply came."""
        number = next(self._call_numbers)
        source, _ = _source(function)
        call = _CALL.format(source=source, name=function.__name__, arguments=arguments, number=number)
        code = call.encode()
        request_crc = zlib.crc32(code)
        request = _REQUEST.format(code=code, crc=request_crc)
        self.link.write(request.encode() + CTRL_D)

        reply = _REPLY.search(self.link.read_until(_END_OF_OUTPUT, seconds))
        if reply is None:
            return None
        reply_crc, body = reply.groups()
        if int(reply_crc) != zlib.crc32(body, request_crc):
            return None
        return json.loads(body)


@contextmanager
def open_repl(port: str, first_boot: bool = False) -> Iterator[Repl]:
    """Stop a board at its prompt. If the `with` block fails, the board is restarted, and so goes back to its main.py.

    Args:
        port: The board's port.
        first_boot: As for `Repl.enter`.

    Raises:
        KpukitError: If the port will not open, or MaixPy does not answer.
    """
    with closing(Link(port)) as link:
        repl = Repl(link)
        repl.enter(first_boot)
        try:
            yield repl
        except BaseException:
            with suppress(Unplugged):
                repl.restart()
            raise


def fast_stream(repl: Repl, start: Callable[[], Iterator[_Item]], reporter: Reporter, cost: str) -> Iterator[_Item]:
    """Take a long stream from the board at `STREAM_BAUD`, or at the usual speed if the line fails at that.

    Args:
        repl: The board, at its prompt. It stays at the faster speed until it is restarted.
        start: Gives the stream. If the line fails, the board is restarted and this is called again, for the rest.
        reporter: Is warned if the line fails.
        cost: The end of that warning, which says what the usual speed means for the user.

    Yields:
        The stream's items.

    Raises:
        KpukitError: If the line fails at the usual speed too.
    """
    with suppress(NoValidReply):
        repl.set_baud(STREAM_BAUD)
        yield from start()
        return
    reporter.warn(f"The line fails at {STREAM_BAUD:,} baud. Going on at {REPL_BAUD:,}, {cost}.")
    repl.enter()
    yield from start()


@cache
def _source(function: Callable[..., object]) -> tuple[str, set[str]]:
    """A function's text, made short since a request must fit the board's receive buffer, and the names it reads."""
    return for_the_board(inspect.getsource(function))
