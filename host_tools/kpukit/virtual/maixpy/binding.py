"""What every simulated module shares: how it is shown to scripts, and how MicroPython's C code takes arguments."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from kpukit.virtual.maixpy.halts import Unsimulated

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board

# MicroPython's numbers, which are Linux's whatever the PC runs.
ERRNO = {
    "EPERM": 1, "ENOENT": 2, "EIO": 5, "EBADF": 9, "EAGAIN": 11, "ENOMEM": 12, "EACCES": 13, "EEXIST": 17,
    "ENODEV": 19, "EISDIR": 21, "EINVAL": 22, "EOPNOTSUPP": 95, "EADDRINUSE": 98, "ECONNABORTED": 103,
    "ECONNRESET": 104, "ENOBUFS": 105, "ENOTCONN": 107, "ETIMEDOUT": 110, "ECONNREFUSED": 111,
    "EHOSTUNREACH": 113, "EALREADY": 114, "EINPROGRESS": 115,
}  # fmt: skip
ERROR_NAMES = {number: name for name, number in ERRNO.items()}


class Part:
    """A module or object of the board's. Scripts see its public attributes, so helpers start with an underscore."""

    def __init__(self, board: "Board") -> None:
        self._board = board


class Device:
    """A class that scripts construct, such as UART. `wired` ties it to a board."""

    _board: "Board"


D = TypeVar("D", bound=Device)


def wired(device: type[D], board: "Board") -> type[D]:
    return type(device.__name__, (device,), {"_board": board})


class Buffered:
    """Has the buffer protocol on the board, which a Python class cannot have before Python 3.12."""

    def _buffer(self) -> memoryview:
        raise NotImplementedError

    def __bytes__(self) -> bytes:
        return bytes(self._buffer())


class Record:
    """A result whose fields are read by calling them, and which prints much like JSON."""

    def __init__(self, **fields: object) -> None:
        self._fields = fields
        vars(self).update({name: lambda value=value: value for name, value in fields.items()})

    def __repr__(self) -> str:
        shown = {name: f"{value:f}" if isinstance(value, float) else value for name, value in self._fields.items()}
        return "{" + ", ".join(f'"{name}":{value}' for name, value in shown.items()) + "}"


class NewerSyntax(SyntaxError):
    """Valid on the PC, but not on the board. `feature` says what."""

    def __init__(self, feature: str, filename: str, line: int) -> None:
        super().__init__("invalid syntax", (filename, line, None, None))
        self.feature = feature


class BoardOSError(OSError):
    def __str__(self) -> str:
        return f"[Errno {self.args[0]}] {ERROR_NAMES[self.args[0]]}"


def os_error(name: str) -> OSError:
    return BoardOSError(ERRNO[name])


def public(part: object) -> dict[str, Any]:
    return {name: getattr(part, name) for name in dir(part) if not name.startswith("_")}


def borrowed(module: object, names: str) -> dict[str, Any]:
    """Those of a CPython module's members that behave the same on the board."""
    return {name: getattr(module, name) for name in names.split()}


def unsimulated(owner: str, names: str) -> dict[str, Any]:
    return {name: Unsimulated(f"{owner}.{name}") for name in names.split()}


def numbered(names: str | Sequence[str], start: int = 0) -> Mapping[str, int]:
    """The members of a C enum."""
    return {name: number for number, name in enumerate(names.split() if isinstance(names, str) else names, start)}


def require(condition: object, message: str) -> None:
    """OpenMV's assertions raise OSError."""
    if not condition:
        raise OSError(message)


def integer(value: object) -> int:
    if not isinstance(value, int):
        raise TypeError(f"can't convert {type(value).__name__} to int")
    return int(value)


def real(value: object) -> float:
    if not isinstance(value, int | float):
        raise TypeError(f"can't convert {type(value).__name__} to float")
    return float(value)


def string(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, str):
        raise TypeError(f"can't convert '{type(value).__name__}' object to str implicitly")
    return value


def items(value: object, length: int | None = None) -> Sequence[Any]:
    if not isinstance(value, tuple | list):
        raise TypeError(f"object '{type(value).__name__}' isn't a tuple or list")
    if length is not None and len(value) != length:
        raise ValueError(f"requested length {length} but object has length {len(value)}")
    return value


def integers(value: object, length: int | None = None) -> list[int]:
    return [integer(item) for item in items(value, length)]


def buffer_of(value: Any) -> memoryview:
    """On the board a string has the buffer protocol too."""
    if isinstance(value, Buffered):
        return value._buffer()
    try:
        return memoryview(value.encode() if isinstance(value, str) else value)
    except TypeError:
        raise TypeError("object with buffer protocol required") from None
