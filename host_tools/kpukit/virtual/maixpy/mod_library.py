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

from kpukit.virtual.maixpy.arguments import ERRNO, ERROR_NAMES, buffer_of, bytes_in, integer, real
from kpukit.virtual.maixpy.binding import Members, borrowed, unsimulated
from kpukit.virtual.maixpy.printing import single

_FLOAT_FUNCTIONS = """
    acos acosh asin asinh atan atan2 atanh copysign cos cosh degrees erf erfc exp expm1 fabs fmod gamma lgamma log
    log10 log2 pow radians sin sinh sqrt tan tanh
"""
_BYTE_ORDERS = "@=<>!"
_STRUCT_FORMAT = re.compile(rf"[{_BYTE_ORDERS}]?(\d*[bBhHiIlLqQPfds])*")
_STRUCT_FIELD = re.compile(r"(\d*)(.)")  # a count and a type code

# For each module, a function that makes its members.
LIBRARY: dict[str, Callable[[], Members]] = {
    "array": lambda: borrowed(array, "array"),
    "cmath": lambda: borrowed(cmath, "cos e exp log log10 phase pi polar rect sin sqrt"),
    "math": lambda: _math_members(),
    "ubinascii": lambda: _borrowed_for_buffers(binascii, "a2b_base64 b2a_base64 crc32 hexlify unhexlify"),
    "ucollections": lambda: borrowed(collections, "OrderedDict deque namedtuple"),
    "uerrno": lambda: {**ERRNO, "errorcode": dict(ERROR_NAMES)},
    "uhashlib": lambda: {"sha256": _sha256},
    "uheapq": lambda: borrowed(heapq, "heapify heappop heappush"),
    "uio": lambda: borrowed(io, "BytesIO StringIO") | unsimulated("uio", "BufferedWriter FileIO IOBase TextIOWrapper"),
    "ujson": lambda: borrowed(json, "dump dumps load loads"),
    "urandom": lambda: borrowed(random.Random(0), "choice getrandbits randint random randrange seed uniform"),
    "ure": lambda: borrowed(re, "compile match search sub"),
    "ustruct": lambda: _struct_members(),
    "uzlib": lambda: _borrowed_for_buffers(zlib, "decompress") | unsimulated("uzlib", "DecompIO"),
}


def _math_members() -> Members:
    members = borrowed(math, "ceil floor frexp isfinite isinf isnan ldexp modf trunc")
    for name, function in borrowed(math, _FLOAT_FUNCTIONS).items():
        members[name] = _in_single_precision(function)
    members["e"] = single(math.e)
    members["pi"] = single(math.pi)
    return members


def _in_single_precision(function: Callable[..., float]) -> Callable[..., float]:
    def on_board(*arguments: float) -> float:
        values = [single(real(argument)) for argument in arguments]
        try:
            result = single(function(*values))
        except OverflowError:
            result = math.inf
        of_one_finite_value = len(values) == 1 and math.isfinite(values[0])
        if math.isinf(result) and of_one_finite_value:
            raise ValueError("math domain error")
        return result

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
