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

from kpukit.virtual.maixpy.binding import ERRNO, ERROR_NAMES, borrowed, buffer_of, integer, real, unsimulated
from kpukit.virtual.maixpy.printing import single

_FLOAT_FUNCTIONS = """
    acos acosh asin asinh atan atan2 atanh copysign cos cosh degrees erf erfc exp expm1 fabs fmod gamma lgamma log
    log10 log2 pow radians sin sinh sqrt tan tanh
"""
_FIELD = re.compile(r"(\d*)(.)")


def _in_single_precision(function: Callable[..., float]) -> Callable[..., float]:
    def on_board(*arguments: float) -> float:
        values = [single(real(argument)) for argument in arguments]
        try:
            result = single(function(*values))
        except OverflowError:
            result = math.inf
        if math.isinf(result) and len(values) == 1 and math.isfinite(values[0]):
            raise ValueError("math domain error")
        return result

    return on_board


def _math() -> dict[str, Any]:
    rounded = {name: _in_single_precision(function) for name, function in borrowed(math, _FLOAT_FUNCTIONS).items()}
    exact = borrowed(math, "ceil floor frexp isfinite isinf isnan ldexp modf trunc")
    return rounded | exact | {"e": single(math.e), "pi": single(math.pi)}


def _layout(format: str) -> struct.Struct:
    if not re.fullmatch(r"[@=<>!]?(\d*[bBhHiIlLqQPfds])*", format):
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
    order = format[:1] if format[:1] in "@=<>!" else ""
    fields = _FIELD.findall(format.removeprefix(order))
    codes = "".join(code if code == "s" else code * int(count or 1) for count, code in fields)
    given = [_field(order, code, value) for code, value in zip(codes, values, strict=False)]
    return layout.pack(*given, *layout.unpack(bytes(layout.size))[len(given) :])


def _field(order: str, code: str, value: Any) -> object:
    if code == "s":
        return bytes(buffer_of(value))
    if code in "fd":
        return single(real(value))
    span = 256 ** struct.calcsize(order + code)
    lowest = -span // 2 if code.islower() else 0
    return (integer(value) - lowest) % span + lowest


def _pack_into(format: str, target: object, offset: int, /, *values: Any) -> None:
    packed, room = _pack(format, *values), buffer_of(target).cast("B")[integer(offset) :]
    if len(packed) > len(room):
        raise ValueError("buffer too small")
    room[: len(packed)] = packed


def _struct() -> dict[str, Any]:
    return {
        "calcsize": lambda format: _layout(format).size,
        "pack": _pack,
        "pack_into": _pack_into,
        "unpack": _unpack_from,  # one function on the board, so spare bytes are allowed
        "unpack_from": _unpack_from,
    }


def _on_buffers(functions: dict[str, Any]) -> dict[str, Any]:
    """Let each take its data as the board does: from anything with the buffer protocol, and by position."""
    return {name: lambda data, *rest, f=function: f(buffer_of(data), *rest) for name, function in functions.items()}


def _random() -> dict[str, Any]:
    return borrowed(random.Random(0), "choice getrandbits randint random randrange seed uniform")


LIBRARY: dict[str, Callable[[], dict[str, Any]]] = {
    "array": lambda: borrowed(array, "array"),
    "cmath": lambda: borrowed(cmath, "cos e exp log log10 phase pi polar rect sin sqrt"),
    "math": _math,
    "ubinascii": lambda: _on_buffers(borrowed(binascii, "a2b_base64 b2a_base64 crc32 hexlify unhexlify")),
    "ucollections": lambda: borrowed(collections, "OrderedDict deque namedtuple"),
    "uerrno": lambda: {**ERRNO, "errorcode": dict(ERROR_NAMES)},
    "uhashlib": lambda: {"sha256": lambda data=b"": hashlib.sha256(buffer_of(data))},
    "uheapq": lambda: borrowed(heapq, "heapify heappop heappush"),
    "uio": lambda: borrowed(io, "BytesIO StringIO") | unsimulated("uio", "BufferedWriter FileIO IOBase TextIOWrapper"),
    "ujson": lambda: borrowed(json, "dump dumps load loads"),
    "urandom": _random,
    "ure": lambda: borrowed(re, "compile match search sub"),
    "ustruct": _struct,
    "uzlib": lambda: _on_buffers(borrowed(zlib, "decompress")) | unsimulated("uzlib", "DecompIO"),
}
