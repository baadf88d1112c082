"""The firmware's settings. Each field is a flag of `deploy`, and a commented line at the top of main.py."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kpukit.core.errors import KpukitError
from kpukit.device.flashmap import MODEL_ADDRESS, MODELS, describe

NOTHING = "nothing"  # the class for pictures of no object, which gets the idle command
HEADER_PINS = dict(zip((f"D{n}" for n in range(2, 14)), (21, 22, 23, 24, 32, 15, 14, 13, 12, 11, 10, 3), strict=True))
MAX_COMMAND_PINS = 16
MAX_COMMAND_LENGTH = 32
_USE_A_FREE_PIN = "Use a free header pin: D2 to D5, D7, D11 or D12."
_TAKEN_PINS = {
    "USB serial": range(4, 6),
    "the BOOT key": range(16, 17),
    "the SD card": range(26, 30),
    "the LCD": range(36, 40),
    "the camera": range(40, 48),
}


def _setting(default: Any, about: str, limits: tuple[float, float] | None = None) -> Any:
    return field(default=default, metadata={"about": about, "limits": limits})


@dataclass(frozen=True)
class Settings:
    """Pins are the K210's IO numbers; `pin_number` turns a name on the header into one."""

    threshold: float | None = _setting(None, "Lowest score to show, 0 to 1. Unless set, the model's own.", (0, 1))
    iou: float | None = _setting(None, "Most that boxes of a class may overlap. Unless set, the model's own.", (0, 1))
    max_boxes: int = _setting(64, "Most boxes to draw and send; the best are kept.", (1, 100))
    hflip: bool = _setting(False, "Mirror the camera left to right.")
    vflip: bool = _setting(False, "Mirror the camera top to bottom.")
    rotation: int = _setting(0, "Quarter turns of the LCD. 1 and 3 crop the preview.", (0, 3))
    tx_pin: int | None = _setting(None, "A header pin that also sends the serial lines.")
    baud: int = _setting(115200, "Speed of that pin. USB always runs at 115200.", (1200, 1_500_000))
    plain: bool = _setting(False, "Send that pin only the command word and a newline, each frame.")
    on: tuple[tuple[str, str], ...] = _setting((), "A label and its command. The first that applies wins.")
    idle: str = _setting("STOP", "The command when nothing is sure, and on any fault or exit.")
    sure: float | None = _setting(
        None, "Score needed for a command. Unless set, 0.5 (detector) or 0.8 (classifier).", (0, 1)
    )
    hold: int = _setting(3, "Frames running for which it needs that score.", (1, 1000))
    pins: tuple[tuple[str, int], ...] = _setting((), "A command and a pin that is high while it is in force.")
    watchdog: int | None = _setting(None, "Restart the board if it hangs for about this many seconds.", (2, 60))
    address: int = _setting(MODEL_ADDRESS, "Where the model is in flash. A model.kmodel beside main.py comes first.")

    def __post_init__(self) -> None:
        for name, spec in self.__dataclass_fields__.items():
            value, limits = getattr(self, name), spec.metadata["limits"]
            if limits and value is not None and not limits[0] <= value <= limits[1]:
                raise KpukitError(f"{flag(name)} is {value}. Give a number from {limits[0]} to {limits[1]}.")
        if self.address not in MODELS:
            raise KpukitError(f"--address is {self.address:#x}. Models belong within {describe(MODELS)}.")
        self._check_commands()
        self._check_pins()

    def check(self, labels: Sequence[str], task: str) -> list[str]:
        """Refuse rules that name no class of this model, and give any warnings."""
        for label, _ in self.on:
            if label not in labels:
                known = ", ".join(map(repr, labels[:20])) + (" ..." if len(labels) > 20 else "")
                step = "Give each label an --on of its own" if "=" in label else f"Use one of: {known}"
                raise KpukitError(f"--on names {label!r}, which this model does not know. {step}.")
        commanding = {label for label, command in self.on if command != self.idle}
        advice = nothing_advice(labels) if task == "classifier" and commanding >= set(labels) else None
        return [advice] if advice else []

    def check_header_pin(self) -> None:
        """Make sure that the board has a pin for the settings that need one. `kpukit act` has a port instead.

        Raises:
            KpukitError: If `plain` or `baud` is set, and `tx_pin` is not.
        """
        if self.tx_pin is None and (self.plain or self.baud != Settings.baud):
            raise KpukitError(
                "--plain and --baud are for a header pin, and none is named: USB always sends whole lines at "
                "115200 baud. Add the pin that the robot listens to, such as --tx-pin D2."
            )

    def _check_commands(self) -> None:
        for command in (self.idle, *(command for _, command in self.on)):
            if not (0 < len(command) <= MAX_COMMAND_LENGTH and command.isprintable()):
                raise KpukitError(
                    f"{command!r} cannot be a command. Use 1 to {MAX_COMMAND_LENGTH} printable characters."
                )
        for label, count in Counter(label for label, _ in self.on).items():
            if count > 1:
                raise KpukitError(f"--on names {label!r} {count} times. Give each label one command.")
        if (self.plain or self.pins) and not self.on:
            raise KpukitError("--plain and --pin pass on commands, and there are none. Add --on LABEL=COMMAND.")
        for command, _ in self.pins:
            if command != self.idle and command not in dict(self.on).values():
                raise KpukitError(f"--pin names {command!r}, which is no command. Use one from --on, or {self.idle}.")

    def _check_pins(self) -> None:
        pins = {pin for _, pin in self.pins}
        if len(pins) > MAX_COMMAND_PINS:
            raise KpukitError(f"--pin names {len(pins)} pins. Use at most {MAX_COMMAND_PINS}.")
        if self.tx_pin in pins:
            raise KpukitError(f"--tx-pin and --pin both name IO{self.tx_pin}. Give them different pins.")
        for pin in pins if self.tx_pin is None else (*pins, self.tx_pin):
            if pin not in range(48):
                raise KpukitError(f"The K210 has no IO{pin}. {_USE_A_FREE_PIN}")
            for user, taken in _TAKEN_PINS.items():
                if pin in taken:
                    raise KpukitError(f"IO{pin} belongs to {user}. {_USE_A_FREE_PIN}")


def flag(name: str) -> str:
    """The command-line flag of a field of Settings."""
    return "--pin" if name == "pins" else "--" + name.replace("_", "-")


def pin_number(name: str) -> int:
    """The IO number of a pin as the Maixduino's header names it (D2), or as the chip does (IO21)."""
    name = name.strip().upper()
    if name in HEADER_PINS:
        return HEADER_PINS[name]
    if name.startswith("IO") and name[2:].isdecimal():
        return int(name[2:])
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
