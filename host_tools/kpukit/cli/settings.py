"""The flags that make the firmware's Settings, shared by `deploy`, `simulate` and `act`."""

import functools
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from kpukit.cli.options import address
from kpukit.core.errors import KpukitError
from kpukit.device.settings import Settings, pin_number

_Callback = Callable[..., Any]


def _pair(text: str) -> tuple[str, str]:
    left, equals, right = text.rpartition("=")  # a label may hold "=" itself
    if not equals:
        raise KpukitError(f"{text!r} has no '='. Write the two halves as in --on clip=LEFT or --pin LEFT=D2.")
    return left.strip(), right.strip()


def _command_pin(text: str) -> tuple[str, int]:
    command, pin = _pair(text)
    return command, pin_number(pin)


# What click needs to know of each flag, beyond its default and its help, which come from Settings.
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
    "only": {"multiple": True, "metavar": "A,B"},
    "track": {"is_flag": True},
    "count_line": {"metavar": "X1,Y1,X2,Y2"},
    "app": {"metavar": "FILE"},
}


def settings_options(*names: str, **helps: str) -> Callable[[_Callback], _Callback]:
    """Give a command the flags of some settings, or of all.

    Args:
        *names: Fields of `Settings`.
        **helps: More of them, each with the help that replaces its own.

    Returns:
        A decorator. In place of the flags, the command gets `settings`: a dict of those that the user gave.
    """
    wanted = {*names, *helps} or set(_OPTIONS)
    chosen = [name for name in _OPTIONS if name in wanted]

    def decorate(command: _Callback) -> _Callback:
        @functools.wraps(command)
        def with_settings(*args: Any, **options: Any) -> Any:
            context = click.get_current_context()
            given = {}
            for name in chosen:
                value = options.pop(name)
                if context.get_parameter_source(name) != ParameterSource.DEFAULT:
                    given[name] = value
            return command(*args, settings=given, **options)

        decorated: _Callback = with_settings
        for name in reversed(chosen):
            decorated = _option(name, helps.get(name))(decorated)
        return decorated

    return decorate


def _option(name: str, own_help: str | None) -> Callable[[_Callback], _Callback]:
    field = Settings.__dataclass_fields__[name]
    attributes: dict[str, Any] = {
        "default": field.default,
        "show_default": bool(field.default),
        "help": own_help or field.metadata["about"],
        **_OPTIONS[name],
    }
    return click.option(_flag(name), name, **attributes)


def _flag(name: str) -> str:
    if name == "pins":
        return "--pin"  # it is given once for each
    return "--" + name.replace("_", "-")
