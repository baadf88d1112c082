"""Tells what a script did with a simulated board's pins, in words or as a table."""

import csv
import io

from kpukit.core.progress import counted
from kpukit.device.settings import HEADER_PINS
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.pins import Pin, Signal

_BOARDS_OWN_PINS = {4, 5, 8, *range(25, 30), *range(36, 48)}  # USB, the ESP32, the SD card, the LCD and the camera
_HEADER_NAMES = {number: name for name, number in HEADER_PINS.items()}
_SERVO_HERTZ = 40, 60
_SERVO_MS_AT_0, _SERVO_MS_AT_180 = 0.5, 2.5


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
