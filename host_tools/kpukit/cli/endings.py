"""Makes `kill` and a closed terminal end a command as Ctrl-C does, so that it can tidy up."""

import _thread
import ctypes
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNAL_NAMES = ("SIGTERM", "SIGHUP", "SIGBREAK")
_CTRL_CLOSE_EVENT = 2
_GRACE_SECONDS = 5  # for which Windows lets a program outlive its console


@contextmanager
def termination_as_ctrl_c() -> Iterator[None]:
    """Raise KeyboardInterrupt in the block when the program is told to end. Use it in the main thread."""
    numbers = [number for number in signal.Signals if number.name in _SIGNAL_NAMES]
    fatal = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]  # nohup keeps its effect
    is_ending = False

    def interrupt_once(*_: object) -> None:
        nonlocal is_ending
        if not is_ending:  # a closing terminal and its shell each send SIGHUP, and the second must not stop the tidying
            is_ending = True
            raise KeyboardInterrupt

    for number in fatal:
        signal.signal(number, interrupt_once)
    try:
        with _closed_console_as_sigterm():
            yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def _closed_console_as_sigterm() -> Iterator[None]:
    """Windows ends a program as soon as its handler for a closed console returns, so this one waits for the block."""
    if sys.platform != "win32":
        yield
        return
    has_ended = threading.Event()

    @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)
    def on_event(event: int) -> bool:
        if event != _CTRL_CLOSE_EVENT:
            return False
        _thread.interrupt_main(signal.SIGTERM)
        has_ended.wait(_GRACE_SECONDS)
        return True

    set_handler = ctypes.windll.kernel32.SetConsoleCtrlHandler
    set_handler(on_event, True)
    try:
        yield
    finally:
        has_ended.set()
        set_handler(on_event, False)
