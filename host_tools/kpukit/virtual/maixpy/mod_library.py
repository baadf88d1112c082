"""The small standard library. CPython's does the work, cut down to what the board has."""

import array
import binascii
import cmath
import collections
import hashlib
import heapq
import io
import json
import math
import random
import re
import struct
import zlib
from collections.abc import Callable
from typing import Any

from kpukit.virtual.maixpy.arguments import ERRNO, ERROR_NAMES, buffer_of, bytes_in, integer, real, string
from kpukit.virtual.maixpy.binding import Members, borrowed
from kpukit.virtual.maixpy.printing import repr_of, single
from kpukit.virtual.maixpy.restrictions import by_position

_FLOAT_FUNCTIONS = """
    acos acosh asin asinh atan atan2 atanh copysign cos cosh degrees erf erfc exp expm1 fabs fmod gamma lgamma log
    log10 log2 pow radians sin sinh sqrt tan tanh
"""
_MOST_RANDOM_BITS = 32
_BYTE_ORDERS = "@=<>!"
_STRUCT_FORMAT = re.compile(rf"[{_BYTE_ORDERS}]?(\d*[bBhHiIlLqQPfds])*")
_STRUCT_FIELD = re.compile(r"(\d*)(.)")  # a count and a type code

# For each module, a function that makes its members.
LIBRARY: dict[str, Callable[[], Members]] = {
    "array": lambda: borrowed(array, "array"),
    "cmath": lambda: borrowed(cmath, "cos e exp log log10 phase pi polar rect sin sqrt"),
    "math": lambda: _math_members(),
    "ubinascii": lambda: _borrowed_for_buffers(binascii, "a2b_base64 b2a_base64 crc32 hexlify unhexlify"),
    "ucollections": lambda: {"OrderedDict": collections.OrderedDict, "deque": deque, "namedtuple": _namedtuple},
    "uerrno": lambda: {**ERRNO, "errorcode": dict(ERROR_NAMES)},
    "uhashlib": lambda: {"sha256": _sha256},
    "uheapq": lambda: borrowed(heapq, "heapify heappop heappush"),
    "uio": lambda: borrowed(io, "BytesIO StringIO"),
    "ujson": lambda: _json_members(),
    "urandom": lambda: _random_members(),
    "ure": lambda: borrowed(re, "compile match search sub"),
    "ustruct": lambda: _struct_members(),
    "uzlib": lambda: _borrowed_for_buffers(zlib, "decompress"),
}


def library_members(name: str) -> Members:
    """What one of the LIBRARY's modules holds. None of its functions takes keywords."""
    members = LIBRARY[name]()
    functions = {key: value for key, value in members.items() if callable(value) and not isinstance(value, type)}
    return members | {key: by_position(function) for key, function in functions.items()}


class deque:
    """The board's: it starts empty, has a fixed size, and cannot be indexed or iterated."""

    def __init__(self, values: object, size: int, refuse_when_full: int = 0, /) -> None:
        if values != ():
            raise ValueError
        self._values: collections.deque[object] = collections.deque(maxlen=integer(size))
        self._refuse_when_full = refuse_when_full

    def __len__(self) -> int:
        return len(self._values)

    def append(self, value: object, /) -> None:
        if self._refuse_when_full and len(self) == self._values.maxlen:
            raise IndexError("full")
        self._values.append(value)

    def popleft(self) -> object:
        if not self._values:
            raise IndexError("empty")
        return self._values.popleft()


def _namedtuple(name: str, fields: str | list[str]) -> type:
    made: type = collections.namedtuple(name, fields)  # type: ignore[misc]
    for helper in ("_asdict", "_fields", "_make", "_replace"):
        delattr(made, helper)
    return made


def _json_members() -> Members:
    return {
        "dumps": _json_text,
        "dump": lambda value, file: file.write(_json_text(value)),
        "loads": _json_value,
        "load": lambda file: _json_value(file.read()),
    }


def _json_text(value: object) -> str:
    """The board refuses nothing. It leaves a number as a key unquoted, and prints what JSON has no form for."""
    match value:
        case dict():
            pairs = [f"{_json_text(key)}: {_json_text(item)}" for key, item in value.items()]
            return "{" + ", ".join(pairs) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(_json_text, value)) + "]"
        case str() | bytes():
            return json.dumps(string(value), ensure_ascii=False)
        case bool() | None:
            return json.dumps(value)
    return repr_of(value)


def _json_value(text: object) -> object:
    try:
        return json.loads(string(text))
    except ValueError:
        raise ValueError("syntax error in JSON") from None


def _random_members() -> Members:
    generator = random.Random(0)

    def getrandbits(count: int) -> int:
        if not 0 < integer(count) <= _MOST_RANDOM_BITS:
            raise ValueError
        return generator.getrandbits(count)

    return borrowed(generator, "choice randint random randrange seed uniform") | {"getrandbits": getrandbits}


def _math_members() -> Members:
    members = borrowed(math, "ceil floor frexp ldexp modf trunc")
    # The firmware was compiled to assume that every float is finite, which turned its tests into constants.
    members |= {"isinf": lambda _: False, "isnan": lambda _: False, "isfinite": lambda _: True}
    for name, function in borrowed(math, _FLOAT_FUNCTIONS).items():
        members[name] = _in_single_precision(function)
    members["e"] = single(math.e)
    members["pi"] = single(math.pi)
    return members


def _in_single_precision(function: Callable[..., float]) -> Callable[..., float]:
    def on_board(*arguments: float) -> float:
        values = [single(real(argument)) for argument in arguments]
        try:
            return single(function(*values))
        except OverflowError:
            return math.inf
        except ValueError:
            if function is math.log:  # the only one that checks its argument
                raise ValueError("math domain error") from None
            return math.nan

    return on_board


def _struct_members() -> Members:
    return {
        "calcsize": lambda format: _layout(format).size,
        "pack": _pack,
        "pack_into": _pack_into,
        "unpack": _unpack_from,  # one function on the board, so spare bytes are allowed
        "unpack_from": _unpack_from,
    }


def _layout(format: str) -> struct.Struct:
    if not _STRUCT_FORMAT.fullmatch(format):
        raise ValueError("bad typecode")
    return struct.Struct(format)


def _unpack_from(format: str, data: object, offset: int = 0, /) -> tuple[Any, ...]:
    try:
        return _layout(format).unpack_from(buffer_of(data), integer(offset))
    except struct.error:
        raise ValueError("buffer too small") from None


def _pack(format: str, /, *values: Any) -> bytes:
    """The board wraps an integer that does not fit, and leaves zeros for values that are missing."""
    layout = _layout(format)
    order = format[:1] if format[:1] in _BYTE_ORDERS else ""
    codes = ""  # one for each value
    for count, code in _STRUCT_FIELD.findall(format.removeprefix(order)):
        codes += code if code == "s" else code * int(count or 1)
    fields = list(layout.unpack(bytes(layout.size)))
    for index, (code, value) in enumerate(zip(codes, values, strict=False)):
        fields[index] = _fitted(order, code, value)
    return layout.pack(*fields)


def _fitted(order: str, code: str, value: Any) -> object:
    """`value` as a field of this type code can hold it."""
    if code == "s":
        return bytes(buffer_of(value))
    if code in "fd":
        return single(real(value))
    span = 256 ** struct.calcsize(order + code)
    is_signed = code.islower()
    lowest = -span // 2 if is_signed else 0
    return (integer(value) - lowest) % span + lowest


def _pack_into(format: str, target: object, offset: int, /, *values: Any) -> None:
    packed = _pack(format, *values)
    room = bytes_in(target)[integer(offset) :]
    if len(packed) > len(room):
        raise ValueError("buffer too small")
    room[: len(packed)] = packed


def _sha256(data: object = b"") -> object:
    return hashlib.sha256(buffer_of(data))


def _borrowed_for_buffers(module: object, names: str) -> Members:
    """Functions that take their data as the board's do: from anything with the buffer protocol, and by position."""

    def adapted(function: Callable[..., object]) -> Callable[..., object]:
        return lambda data, *rest: function(buffer_of(data), *rest)

    return {name: adapted(function) for name, function in borrowed(module, names).items()}
