"""The flags that make the firmware's Settings, shared by `deploy`, `simulate` and `act`."""

import functools
from collections.abc import Callable
from typing import Any

import click

from kpukit.errors import KpukitError
from kpukit.kmodel.settings import Settings, flag, pin_number


def _pair(text: str) -> tuple[str, str]:
    left, equals, right = text.rpartition("=")  # a label may hold "=" itself
    if not equals:
        raise KpukitError(f"{text!r} has no '='. Write the two halves as in --on clip=LEFT or --pin LEFT=D2.")
    return left.strip(), right.strip()


def _command_pin(text: str) -> tuple[str, int]:
    command, pin = _pair(text)
    return command, pin_number(pin)


_OPTIONS: dict[str, dict[str, Any]] = {
    "threshold": {"type": float},
    "iou": {"type": float},
    "max_boxes": {},
    "hflip": {"is_flag": True},
    "vflip": {"is_flag": True},
    "rotation": {},
    "tx_pin": {"type": pin_number, "metavar": "D2"},
    "baud": {},
    "plain": {"is_flag": True},
    "on": {"type": _pair, "multiple": True, "metavar": "LABEL=COMMAND"},
    "idle": {"metavar": "COMMAND"},
    "sure": {"type": float},
    "hold": {},
    "pins": {"type": _command_pin, "multiple": True, "metavar": "COMMAND=D3"},
    "watchdog": {"type": int, "metavar": "SECONDS"},
}


def settings_options(*names: str, **helps: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a command the flags of these settings, or of all; it gets one `settings` argument in their place.

    A keyword also names a setting, and replaces its help.
    """
    chosen = [name for name in _OPTIONS if name in names or name in helps] or list(_OPTIONS)

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def with_settings(*args: Any, **options: Any) -> Any:
            settings = Settings(**{name: options.pop(name) for name in chosen})
            if "tx_pin" in chosen and settings.tx_pin is None and (settings.plain or settings.baud != Settings.baud):
                raise KpukitError(
                    "--plain and --baud are for a header pin, and none is named: USB always sends whole lines at "
                    "115200 baud. Add the pin that the robot listens to, such as --tx-pin D2."
                )
            return command(*args, settings=settings, **options)

        decorated: Callable[..., Any] = with_settings
        for name in reversed(chosen):
            spec = Settings.__dataclass_fields__[name]
            about = helps.get(name, spec.metadata["about"])
            option = click.option(
                flag(name), name, default=spec.default, show_default=bool(spec.default), help=about, **_OPTIONS[name]
            )
            decorated = option(decorated)
        return decorated

    return decorate
