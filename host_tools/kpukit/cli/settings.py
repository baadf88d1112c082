"""The flags that make the firmware's Settings, shared by `deploy`, `simulate` and `act`."""

import functools
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from kpukit.cli.options import address
from kpukit.core.errors import KpukitError
from kpukit.device.settings import Settings, flag, pin_number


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
    "address": {"type": address, "metavar": "ADDRESS", "default": hex(Settings.address)},
}


def settings_options(*names: str, **helps: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a command the flags of some settings, or of all.

    Args:
        *names: Fields of `Settings`.
        **helps: More of them, each with the help that replaces its own.

    Returns:
        A decorator. In place of the flags, the command gets `settings`: a dict of those that the user gave.
    """
    chosen = [name for name in _OPTIONS if name in names or name in helps] or list(_OPTIONS)

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def with_settings(*args: Any, **options: Any) -> Any:
            source_of = click.get_current_context().get_parameter_source
            values = {name: options.pop(name) for name in chosen}
            given = {name: value for name, value in values.items() if source_of(name) != ParameterSource.DEFAULT}
            return command(*args, settings=given, **options)

        decorated: Callable[..., Any] = with_settings
        for name in reversed(chosen):
            spec = Settings.__dataclass_fields__[name]
            about = helps.get(name, spec.metadata["about"])
            usual: dict[str, Any] = {"default": spec.default, "show_default": bool(spec.default), "help": about}
            option = click.option(flag(name), name, **usual | _OPTIONS[name])
            decorated = option(decorated)
        return decorated

    return decorate
