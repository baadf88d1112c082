"""What the world outside does to a simulated board during a run."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from kpukit.core.errors import KpukitError
from kpukit.device.settings import pin_number
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.pins import ANALOG_CHANNELS, BOOT_KEY, PIN_COUNT

_WHEN = r"@\s*(?:frame\s*(?P<frame>\d+)|(?P<seconds>\d*\.?\d+)\s*s?)\s*"
_INPUT = re.compile(rf"\s*(?P<name>\w+)\s*=(?P<value>.*?)(?:{_WHEN})?", re.IGNORECASE | re.DOTALL)
_FORMS = "Write D2=1, BOOT=0, A0=2000, UART1=text, USB=text or WIFI=off, and after it @2.5 for a time or @frame3."
_LEVELS = {"0": 0, "low": 0, "1": 1, "high": 1, "free": None}
_SWITCH = {"on": True, "off": False}
_HIGHEST_ANALOG = 4095


@dataclass(frozen=True)
class TimedInput:
    """One thing that happens to the board.

    Attributes:
        apply: Does it.
        seconds: When, in the board's time.
        frame: Or else just before which picture, counted from 1.
    """

    apply: Callable[[SimulatedBoard], None]
    seconds: float
    frame: int | None

    @classmethod
    def parse(cls, text: str) -> "TimedInput":
        """Read NAME=VALUE, NAME=VALUE@SECONDS or NAME=VALUE@frameN.

        Raises:
            KpukitError: If the name or the value is not one that a board has.
        """
        match = _INPUT.fullmatch(text)
        action = _action(match["name"].upper(), match["value"]) if match else None
        if not match or not action:
            raise KpukitError(f"`inputs` has {text!r}, which is no input of the board's. {_FORMS}")
        return cls(action, float(match["seconds"] or 0), int(match["frame"]) if match["frame"] else None)


def book_inputs(board: SimulatedBoard, inputs: list[TimedInput]) -> None:
    """Have each input happen at its time, or at its picture."""
    for each in inputs:
        if each.seconds:
            board.clock.at(each.seconds, partial(each.apply, board))
        elif not each.frame:
            each.apply(board)

    def on_picture(number: int) -> None:
        for each in inputs:
            if each.frame == number:
                each.apply(board)

    board.camera.on_picture = on_picture


def _action(name: str, value: str) -> Callable[[SimulatedBoard], None] | None:
    word = value.strip().lower()
    if match := re.fullmatch(r"UART([123])|USB", name):
        data = value.replace(r"\n", "\n").replace(r"\r", "\r").encode()
        return lambda board: (board.uarts[int(match[1]) - 1] if match[1] else board.console).feed(data)
    if name == "WIFI" and word in _SWITCH:
        return lambda board: setattr(board.network, "in_range", _SWITCH[word])
    if name in [f"A{channel}" for channel in range(ANALOG_CHANNELS)]:
        is_level = word.isdecimal() and int(word) <= _HIGHEST_ANALOG
        return (lambda board: board.analog.__setitem__(int(name[1]), int(word))) if is_level else None
    if word in _LEVELS and re.fullmatch(r"BOOT|(D|IO)\d+", name):
        number = BOOT_KEY if name == "BOOT" else pin_number(name)
        return (lambda board: board.pins[number].drive(_LEVELS[word])) if number < PIN_COUNT else None
    return None
