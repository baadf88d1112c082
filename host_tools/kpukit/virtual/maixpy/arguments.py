"""How MicroPython's C code takes a script's arguments, and the errors that it raises."""

from collections.abc import Sequence
from typing import Any

# MicroPython's numbers, which are Linux's whatever the PC runs.
ERRNO = {
    "EPERM": 1, "ENOENT": 2, "EIO": 5, "EBADF": 9, "EAGAIN": 11, "ENOMEM": 12, "EACCES": 13, "EEXIST": 17,
    "ENODEV": 19, "EISDIR": 21, "EINVAL": 22, "EOPNOTSUPP": 95, "EADDRINUSE": 98, "ECONNABORTED": 103,
    "ECONNRESET": 104, "ENOBUFS": 105, "ENOTCONN": 107, "ETIMEDOUT": 110, "ECONNREFUSED": 111,
    "EHOSTUNREACH": 113, "EALREADY": 114, "EINPROGRESS": 115,
}  # fmt: skip
ERROR_NAMES = {number: name for name, number in ERRNO.items()}


class Buffered:
    """Has the buffer protocol on the board, which a Python class cannot have before Python 3.12."""

    def _buffer(self) -> memoryview:
        raise NotImplementedError

    def __bytes__(self) -> bytes:
        return bytes(self._buffer())


class BoardOSError(OSError):
    """An OSError that prints its number and its name, as the board's does."""

    def __str__(self) -> str:
        number = self.args[0]
        return f"[Errno {number}] {ERROR_NAMES[number]}"


def os_error(name: str) -> OSError:
    """The error that has this name in ERRNO."""
    return BoardOSError(ERRNO[name])


def require(condition: object, message: str) -> None:
    """Assert as OpenMV does, by raising OSError."""
    if not condition:
        raise OSError(message)


def integer(value: object) -> int:
    """An int or a bool, as an int. Anything else is a TypeError, even a whole float."""
    if not isinstance(value, int):
        raise TypeError(f"can't convert {type(value).__name__} to int")
    return int(value)


def real(value: object) -> float:
    """A number, as a float. Anything else is a TypeError."""
    if not isinstance(value, int | float):
        raise TypeError(f"can't convert {type(value).__name__} to float")
    return float(value)


def string(value: object) -> str:
    """Text or bytes, as text. Anything else is a TypeError."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, str):
        raise TypeError(f"can't convert '{type(value).__name__}' object to str implicitly")
    return value


def items(value: object, length: int | None = None) -> Sequence[Any]:
    """A tuple or a list. Anything else is a TypeError, and the wrong `length` is a ValueError."""
    if not isinstance(value, tuple | list):
        raise TypeError(f"object '{type(value).__name__}' isn't a tuple or list")
    if length is not None and len(value) != length:
        raise ValueError(f"requested length {length} but object has length {len(value)}")
    return value


def integers(value: object, length: int | None = None) -> list[int]:
    """Like `items`, where each must pass `integer`."""
    return [integer(item) for item in items(value, length)]


def buffer_of(value: Any) -> memoryview:
    """The memory of anything with the buffer protocol, which on the board a string has too. Else a TypeError."""
    if isinstance(value, Buffered):
        return value._buffer()
    if isinstance(value, str):
        value = value.encode()
    try:
        return memoryview(value)
    except TypeError:
        raise TypeError("object with buffer protocol required") from None


def bytes_in(value: object) -> memoryview:
    """Like `buffer_of`, but indexed by the byte whatever the size of the buffer's items."""
    return buffer_of(value).cast("B")
