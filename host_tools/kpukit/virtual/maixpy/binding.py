"""How a simulated module, class or result is shown to scripts."""

from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

from kpukit.virtual.halts import Crash
from kpukit.virtual.maixpy.state import BoardState

Members = dict[str, Any]  # what a module holds, by name


class Part:
    """A module or object of the board's. Scripts see its public attributes, so helpers start with an underscore."""

    def __init__(self, board: BoardState) -> None:
        self._board = board


class Device:
    """A class that scripts construct, such as UART. `wired` ties it to a board."""

    _board: BoardState


_DeviceT = TypeVar("_DeviceT", bound=Device)


class Record:
    """A result whose fields are read by calling them, and which prints much like JSON."""

    def __init__(self, **fields: object) -> None:
        self._fields = fields
        for name, value in fields.items():
            setattr(self, name, lambda value=value: value)

    def __repr__(self) -> str:
        parts = []
        for name, value in self._fields.items():
            shown = f"{value:f}" if isinstance(value, float) else value
            parts.append(f'"{name}":{shown}')
        return "{" + ", ".join(parts) + "}"


class Unsimulated:
    """Stands for something that the board has. It can be imported, but any use stops the run and says so."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def __call__(self, *args: object, **options: object) -> NoReturn:
        not_simulated(self.__name)

    def __getattr__(self, attribute: str) -> "Unsimulated":
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return Unsimulated(f"{self.__name}.{attribute}")


def not_simulated(what: str) -> NoReturn:
    """Stop the run, naming something that MaixPy has and this imitation lacks."""
    raise Crash(f"{what} is not simulated, though MaixPy has it. Add `firmware` to run it on real firmware.")


def wired(device: type[_DeviceT], board: BoardState) -> type[_DeviceT]:
    """A subclass of `device`, with the same name, whose objects belong to `board`."""
    return type(device.__name__, (device,), {"_board": board})


def public(part: object) -> Members:
    """The attributes of `part` that scripts see."""
    names = [name for name in dir(part) if not name.startswith("_")]
    return {name: getattr(part, name) for name in names}


def borrowed(module: object, names: str) -> Members:
    """Those of a CPython module's members that behave the same on the board. `names` has spaces between them."""
    return {name: getattr(module, name) for name in names.split()}


def unsimulated(owner: str, names: str) -> Members:
    """An `Unsimulated` for each of `names`, which has spaces between them."""
    return {name: Unsimulated(f"{owner}.{name}") for name in names.split()}


def numbered(names: Iterable[str], start: int = 0) -> Members:
    """The members of a C enum."""
    return {name: number for number, name in enumerate(names, start)}
