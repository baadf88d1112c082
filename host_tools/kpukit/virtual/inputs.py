"""What the world outside does to a simulated board during a run, and an account of what its pins did."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from kpukit.core.errors import KpukitError
from kpukit.core.progress import counted
from kpukit.device.settings import HEADER_PINS, pin_number
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.pins import ANALOG_CHANNELS, BOOT_KEY, PIN_COUNT, Pin, Signal

_WHEN = r"@\s*(?:frame\s*(?P<frame>\d+)|(?P<seconds>\d*\.?\d+)\s*s?)\s*"
_INPUT = re.compile(rf"\s*(?P<name>\w+)\s*=(?P<value>.*?)(?:{_WHEN})?", re.IGNORECASE | re.DOTALL)
_FORMS = "Write D2=1, BOOT=0, A0=2000, UART1=text, USB=text or WIFI=off, and after it @2.5 for a time or @frame3."
_LEVELS = {"0": 0, "low": 0, "1": 1, "high": 1, "free": None}
_SWITCH = {"on": True, "off": False}
_HIGHEST_ANALOG = 4095
_BOARDS_OWN_PINS = {4, 5, 8, *range(25, 30), *range(36, 48)}  # USB, the ESP32, the SD card, the LCD and the camera
_HEADER_NAMES = {number: name for name, number in HEADER_PINS.items()}
_SERVO_HERTZ = 40, 60
_SERVO_MS_AT_0, _SERVO_MS_AT_180 = 0.5, 2.5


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


def describe_pins(board: SimulatedBoard) -> list[str]:
    """A line for each pin that the script drove, leaving out those of the board's own parts."""
    lines = []
    for pin in _driven_pins(board):
        signals = [signal for _, signal in pin.history if signal is not None]
        angles = [angle for angle in map(servo_angle, signals) if angle is not None]
        if len(set(angles)) > 1:
            story = f"a servo, between {min(angles):.0f}° and {max(angles):.0f}°, and last at {angles[-1]:.0f}°"
        elif len(signals) > 1:
            story = f"{counted(len(signals) - 1, 'change')}, and last {_in_words(signals[-1])}"
        else:
            story = _in_words(signals[-1])
        lines.append(f"{_name(pin)}: {story}.")
    return lines


def pins_csv(board: SimulatedBoard) -> bytes | None:
    """Every change of those pins as a table, in order of time. None if there was none."""
    changes = [(seconds, _name(pin), signal) for pin in _driven_pins(board) for seconds, signal in pin.history]
    if not changes:
        return None
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["seconds", "pin", "level", "hertz", "percent", "degrees"])
    for seconds, name, signal in sorted(changes, key=lambda change: change[0]):
        level, (hertz, percent) = (None, signal) if isinstance(signal, tuple) else (signal, (None, None))
        table.writerow([f"{seconds:.4f}", name, level, hertz, percent, servo_angle(signal)])
    return text.getvalue().encode()


def servo_angle(signal: Signal) -> float | None:
    """Where a signal turns a hobby servo, from 0 to 180 degrees. None if it is no servo's signal."""
    if not isinstance(signal, tuple):
        return None
    hertz, percent = signal
    slowest, fastest = _SERVO_HERTZ
    if not slowest <= hertz <= fastest:
        return None
    pulse_ms = 10 * percent / hertz
    angle = round(180 * (pulse_ms - _SERVO_MS_AT_0) / (_SERVO_MS_AT_180 - _SERVO_MS_AT_0), 1)
    return angle if 0 <= angle <= 180 else None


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


def _driven_pins(board: SimulatedBoard) -> list[Pin]:
    driven = [pin for pin in board.pins if any(signal is not None for _, signal in pin.history)]
    return [pin for pin in driven if pin.number not in _BOARDS_OWN_PINS]


def _name(pin: Pin) -> str:
    return _HEADER_NAMES.get(pin.number, f"IO{pin.number}")


def _in_words(signal: Signal) -> str:
    if not isinstance(signal, tuple):
        return "high" if signal else "low"
    hertz, percent = signal
    angle = servo_angle(signal)
    return f"PWM of {hertz:g} Hz at {percent:g}%" if angle is None else f"a servo at {angle:.0f}°"
