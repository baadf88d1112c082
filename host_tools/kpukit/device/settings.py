"""The firmware's settings. Each is also an option of `kpukit deploy`, and a commented line at the top of main.py."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from kpukit.core.counting import read_count_line, read_only, refuse_without_boxes
from kpukit.core.errors import KpukitError
from kpukit.device.flashmap import MODEL_ADDRESS, MODELS, describe
from kpukit.onboard import actions

NOTHING = "nothing"  # the class for pictures of no object, which gets the idle command

# The IO number behind each name on the Maixduino's header.
HEADER_PINS = {
    "D2": 21,
    "D3": 22,
    "D4": 23,
    "D5": 24,
    "D6": 32,
    "D7": 15,
    "D8": 14,
    "D9": 13,
    "D10": 12,
    "D11": 11,
    "D12": 10,
    "D13": 3,
}
MAX_COMMAND_PINS = 16

_CHIP_PINS = range(48)
_MAX_LISTED_LABELS = 20
_USE_A_FREE_PIN = "Use a free header pin: D2 to D5, D7, D11 or D12."
_TAKEN_PINS = {
    "USB serial": range(4, 6),
    "the BOOT key": range(16, 17),
    "the SD card": range(26, 30),
    "the LCD": range(36, 40),
    "the camera": range(40, 48),
}


def _setting(default: Any, about: str, limits: tuple[float, float] | None = None) -> Any:
    """A field with its line of help, and with the least and the most that it may be."""
    return field(default=default, metadata={"about": about, "limits": limits})


@dataclass(frozen=True)
class Settings:
    """What the firmware does with a model: what it shows, what it sends, and which commands it gives a robot.

    A pin is given by its name on the header, such as "D2", or by the chip's IO number, which is what is kept.

    Attributes:
        threshold: The lowest score to show, from 0 to 1. None means the model's own.
        iou: The most that two boxes of one class may overlap, from 0 to 1. None means the model's own.
        max_boxes: The most boxes to draw and send, up to 100. The best are kept.
        hflip: Mirror the camera left to right.
        vflip: Mirror the camera top to bottom.
        rotation: Quarter turns of the LCD, from 0 to 3.
        tx_pin: A header pin that also sends the serial lines.
        baud: The speed of that pin. It does not change the speed of USB.
        plain: Send that pin only the command word and a newline, each frame.
        on: Pairs of a label and its command, or a dict of them. The first that applies wins.
        idle: The command when nothing is sure, and on any fault or exit.
        sure: The score needed for a command. None means 0.5 for a detector and 0.8 for a classifier.
        hold: For how many frames in a row a class needs that score.
        pins: Pairs of a command and a pin that is high while it is in force, or a dict of them.
        watchdog: Restart the board if it hangs for about this many seconds, from 2 to 60.
        address: Where the model is in flash.
        only: The labels whose boxes are kept, as a tuple or with commas between them. With none, all are kept.
        track: Give each box an id, which its object keeps.
        count_line: X1, Y1, X2 and Y2 in the camera's 320x240 pixels. Track, and count what crosses this line.
        app: A MicroPython file whose `on_frame(frame)` is called for each frame.

    Raises:
        KpukitError: If a value is out of range, a pin is not free, or two settings disagree.

    Example:
        >>> settings = kpukit.Settings(on=(("clip", "LEFT"), ("flower", "RIGHT")), tx_pin="D2")
        >>> kpukit.deploy("runs/things", settings=settings)
    """

    threshold: float | None = _setting(None, "Lowest score to show, 0 to 1. The model has a default.", (0, 1))
    iou: float | None = _setting(None, "Highest IoU between two boxes of a class. The model has a default.", (0, 1))
    max_boxes: int = _setting(64, "Most boxes to draw and send; the best are kept.", (1, 100))
    hflip: bool = _setting(False, "Mirror the camera left to right.")
    vflip: bool = _setting(False, "Mirror the camera top to bottom.")
    rotation: int = _setting(0, "Quarter turns of the LCD. 1 and 3 crop the preview.", (0, 3))
    tx_pin: int | str | None = _setting(None, "A header pin that also sends the serial lines.")
    baud: int = _setting(115200, "Speed of that pin. It does not change the speed of USB.", (1200, 1_500_000))
    plain: bool = _setting(False, "Send that pin only the command word and a newline, each frame.")
    on: tuple[tuple[str, str], ...] = _setting((), "A label and its command. The first that applies wins.")
    idle: str = _setting("STOP", "The command when nothing is sure, and on any fault or exit.")
    sure: float | None = _setting(
        None, "Score needed for a command. By default, 0.5 (detector) or 0.8 (classifier).", (0, 1)
    )
    hold: int = _setting(3, "Frames in a row that must have that score.", (1, 1000))
    pins: tuple[tuple[str, int | str], ...] = _setting((), "A command and a pin that is high while it is in force.")
    watchdog: int | None = _setting(None, "Restart the board if it hangs for about this many seconds.", (2, 60))
    address: int = _setting(MODEL_ADDRESS, "Where the model is in flash. A model.kmodel beside main.py comes first.")
    only: tuple[str, ...] | str = _setting((), "Keep only the boxes with these labels.")
    track: bool = _setting(False, "Give each box an id, which its object keeps.")
    count_line: tuple[int, int, int, int] | str | None = _setting(None, "Track, and count what crosses this line.")
    app: str | Path | None = _setting(None, "Your own file, whose on_frame(frame) gets each frame.")  # noqa: RUF009

    def __post_init__(self) -> None:
        for name in ("on", "pins"):
            if isinstance(pairs := getattr(self, name), Mapping):
                object.__setattr__(self, name, tuple(pairs.items()))
        if self.tx_pin is not None:
            object.__setattr__(self, "tx_pin", pin_number(self.tx_pin))
        numbered = tuple((command, pin_number(pin)) for command, pin in self.pins)
        object.__setattr__(self, "pins", numbered)
        if self.count_line is not None:
            object.__setattr__(self, "count_line", read_count_line(self.count_line))
        if self.app is not None and not str(self.app):
            raise KpukitError("`app` is empty. Give a file such as my.py, or leave it out.")
        self._check_limits()
        self._check_commands()
        self._check_pins()

    def for_model(self, labels: Sequence[str], task: str) -> "Settings":
        """Give these settings with `only` as a tuple of a model's own labels.

        Args:
            labels: The model's classes.
            task: "detector" or "classifier".

        Raises:
            KpukitError: If `only` names a label that the model lacks, or a classifier is asked for boxes.
        """
        has_only = self.only not in ((), [], None)
        refuse_without_boxes(task, only=has_only, track=self.track, count_line=self.count_line is not None)
        return replace(self, only=read_only(self.only, labels) if has_only else ())

    def check(self, labels: Sequence[str], task: str) -> list[str]:
        """Make sure that the commands suit a model.

        Args:
            labels: The model's classes.
            task: "detector" or "classifier".

        Returns:
            Any warnings for the user.

        Raises:
            KpukitError: If `on` or `only` names a label that the model lacks, or a classifier is asked for boxes.
        """
        for label, _ in self.on:
            if label not in labels:
                advice = "Give each label an `on` of its own" if "=" in label else f"Use one of: {_listed(labels)}"
                raise KpukitError(f"`on` names {label!r}, which this model does not know. {advice}.")
        moving = {label for label, command in self.on if command != self.idle}
        never_idles = task == "classifier" and moving.issuperset(labels)
        warning = nothing_advice(labels) if never_idles else None
        only = self.for_model(labels, task).only
        left_out = [label for label, _ in self.on if only and label not in only]
        if left_out:
            warning = f"`only` leaves out {_listed(left_out)}, so that `on` never applies. Add the label to `only`."
        return [warning] if warning else []

    def check_header_pin(self) -> None:
        """Make sure that the board has a pin for the settings that need one. `kpukit act` has a port instead.

        Raises:
            KpukitError: If `plain` or `baud` is set, and `tx_pin` is not.
        """
        needs_pin = self.plain or self.baud != Settings.baud
        if needs_pin and self.tx_pin is None:
            raise KpukitError(
                "`plain` and `baud` are for a header pin, and none is named: USB always sends whole lines at "
                '115200 baud. Add the pin that the robot listens to, such as `tx_pin="D2"`.'
            )

    def _check_limits(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is None or setting.metadata["limits"] is None:
                continue
            least, most = setting.metadata["limits"]
            if not least <= value <= most:
                raise KpukitError(f"`{setting.name}` is {value}. Give a number from {least} to {most}.")
        if self.address not in MODELS:
            raise KpukitError(f"`address` is {self.address:#x}. Models belong within {describe(MODELS)}.")

    def _check_commands(self) -> None:
        commands = [self.idle, *(command for _, command in self.on)]
        if self.app:  # which may give any command
            commands += [command for command, _ in self.pins]
        for command in commands:
            if not (0 < len(command) <= actions.MAX_COMMAND_LETTERS and command.isprintable()):
                raise KpukitError(
                    f"{command!r} cannot be a command. Use 1 to {actions.MAX_COMMAND_LETTERS} printable characters."
                )
        for label, count in Counter(label for label, _ in self.on).items():
            if count > 1:
                raise KpukitError(f"`on` names {label!r} {count} times. Give each label one command.")
        for name in ("plain", "pins"):
            if getattr(self, name) and not (self.on or self.app):
                raise KpukitError(f"`{name}` passes on commands, and there are none. Add `on` LABEL=COMMAND.")
        for command, _ in self.pins:
            if command not in commands:
                raise KpukitError(f"`pins` names {command!r}, which is no command. Use one from `on`, or {self.idle}.")

    def _check_pins(self) -> None:
        command_pins = {pin for _, pin in self.pins}
        if len(command_pins) > MAX_COMMAND_PINS:
            raise KpukitError(f"`pins` names {len(command_pins)} pins. Use at most {MAX_COMMAND_PINS}.")
        if self.tx_pin in command_pins:
            raise KpukitError(f"`tx_pin` and `pins` both name IO{self.tx_pin}. Give them different pins.")
        for pin in command_pins:
            _check_free(pin)
        if self.tx_pin is not None:
            _check_free(self.tx_pin)


def pin_number(pin: str | int) -> int:
    """Find a pin's IO number.

    Args:
        pin: Its name on the Maixduino's header (D2), its name on the chip (IO21), or the number itself.

    Raises:
        KpukitError: If it is some other name.
    """
    if not isinstance(pin, str):
        return pin
    name = pin.strip().upper()
    if name in HEADER_PINS:
        return HEADER_PINS[name]
    if chip_pin := re.fullmatch(r"IO(\d+)", name):
        return int(chip_pin[1])
    raise KpukitError(
        f"{name!r} names no pin to use. Write D2 to D13 for the header (D0 and D1 carry USB serial), "
        "or IO and a number for a pin of the chip."
    )


def nothing_advice(labels: Sequence[str]) -> str | None:
    """Say what to do about a classifier with no class for "none of these", such as an old or a compiled one.

    Args:
        labels: Its classes.

    Returns:
        The advice, or None if it has that class, as every one that `kpukit train` now makes does.
    """
    if NOTHING in (label.casefold() for label in labels):
        return None
    return (
        f"This classifier has no class named '{NOTHING}', so it takes whatever it sees for one of its own classes. "
        "A blank wall or a covered lens gives the idle command, but other things may move the robot. Train it again "
        "with `kpukit train`, which adds that class. Your own pictures of the empty scene, in a folder named "
        f"'{NOTHING}', make it surer still."
    )


def _check_free(pin: int | str) -> None:
    if pin not in _CHIP_PINS:
        raise KpukitError(f"The K210 has no IO{pin}. {_USE_A_FREE_PIN}")
    for owner, taken in _TAKEN_PINS.items():
        if pin in taken:
            raise KpukitError(f"IO{pin} belongs to {owner}. {_USE_A_FREE_PIN}")


def _listed(labels: Sequence[str]) -> str:
    names = ", ".join(map(repr, labels[:_MAX_LISTED_LABELS]))
    return f"{names} ..." if len(labels) > _MAX_LISTED_LABELS else names
