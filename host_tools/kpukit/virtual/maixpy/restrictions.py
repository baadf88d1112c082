"""Holds CPython's own types and functions to what MaixPy's can do. `language` makes scripts call these checks."""

import array
import hashlib
import io
import re
import sys
import tomllib
from collections import OrderedDict
from collections.abc import Callable, ItemsView, KeysView
from functools import cache, lru_cache, partial
from importlib import resources
from types import BuiltinFunctionType, FrameType, FunctionType, MethodDescriptorType
from typing import Any, Literal

from kpukit.virtual.maixpy.arguments import string

_NAMES = tomllib.loads(resources.files(__package__).joinpath("names.toml").read_text(encoding="utf-8"))
MODULE_NAMES: dict[str, list[str]] = {module: names.split() for module, names in _NAMES["modules"].items()}
TYPE_NAMES: dict[str, list[str]] = {builtin: names.split() for builtin, names in _NAMES["types"].items()}

_ON_EVERY_TYPE = {"__class__", "__name__"}
_HEAP_TYPE = 1 << 9  # in `__flags__`; with the next, it tells a class statement's class from one written in C
_IMMUTABLE_TYPE = 1 << 8
_TAKE_KEYWORDS = {"OrderedDict", "dict", "enumerate", "format", "max", "min", "property", "splitlines", "update"}
_NO_KEYWORDS = "function doesn't take keyword arguments"
_NO_STEPPED_SLICES = (str, bytes, bytearray, memoryview, tuple, array.array)
_DICT_VIEWS = (KeysView, ItemsView)
_DEEPEST_CALLS = 50  # the standard image's stack holds this many of the smallest function

# For each of these operators, the types that have it only on the PC.
REFUSED_OPERANDS: dict[str, tuple[type, ...]] = {
    "__or__": (dict, *_DICT_VIEWS),
    "__and__": _DICT_VIEWS,
    "__xor__": _DICT_VIEWS,
    "__sub__": _DICT_VIEWS,
    "__mul__": (bytearray,),
}


def sort(values: list[Any], /, *, key: Callable[[Any], Any] | None = None, reverse: bool = False) -> None:
    """The board's sort is not stable. Here ties come out reversed, so that a script which relies on them shows it."""
    values.reverse()
    list.sort(values, key=key, reverse=reverse)


def by_position(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, refusing keywords as most of the board's own do."""

    def on_board(*arguments: object, **keywords: object) -> Any:
        if keywords:
            raise TypeError(_NO_KEYWORDS)
        return function(*arguments)

    return on_board


class _Methods:
    """The built-in methods that take less on the board. Each is first given its object."""

    @staticmethod
    def center(text: Any, width: int) -> Any:
        return text.center(width)

    @staticmethod
    def startswith(text: Any, prefix: object, start: int = 0) -> bool:
        string(prefix)  # a tuple is refused
        return bool(text.startswith(prefix, start))

    @staticmethod
    def endswith(text: Any, suffix: object) -> bool:
        string(suffix)
        return bool(text.endswith(suffix))

    @staticmethod
    def decode(data: bytes, *_: str) -> str:
        """It is always UTF-8, and bad bytes are never ignored."""
        try:
            return str(data, "utf-8")
        except UnicodeError:
            raise UnicodeError from None

    @staticmethod
    def to_bytes(number: int, length: int, order: Literal["big", "little"], *_: bool) -> bytes:
        """What does not fit is cut off."""
        low_bytes: int = number % 256**length
        return low_bytes.to_bytes(length, order)

    @staticmethod
    def from_bytes(_: object, data: bytes, order: Literal["big", "little"], *signed: bool) -> int:
        return int.from_bytes(data, order)

    @staticmethod
    def group(match: Any, number: int) -> object:
        return match.group(number)


_METHODS = {name: by_position(getattr(_Methods, name)) for name in vars(_Methods) if not name.startswith("_")}
_METHODS["sort"] = sort


def checked_attribute(owner: Any, name: str) -> object:
    """`owner.name`, unless that comes from a built-in type which lacks it on the board."""
    is_class = isinstance(owner, type)
    owner_class: type = owner if is_class else type(owner)
    builtin = _builtin_source(owner_class, name, is_class)
    if builtin is None or (not is_class and name in getattr(owner, "__dict__", ())):
        return getattr(owner, name)
    if name not in TYPE_NAMES[builtin]:
        holder = f"type object '{owner.__name__}'" if is_class else f"'{type(owner).__name__}' object"
        raise AttributeError(f"{holder} has no attribute '{name}'")
    if name not in _METHODS:
        return getattr(owner, name)
    is_unbound = is_class and name != "from_bytes"
    return _METHODS[name] if is_unbound else partial(_METHODS[name], owner)


def may_differ(name: str) -> bool:
    """Whether an attribute of this name needs `checked_attribute`. Most do not, and scripts run faster without it."""
    return name in _METHODS or name in _hidden_names()


def checked_for_keywords(function: Any) -> Any:
    """`function`, which is about to be given keywords, unless the board's would refuse them."""
    is_builtin = isinstance(function, BuiltinFunctionType | MethodDescriptorType) or _is_builtin_type(function)
    if is_builtin and function.__name__ not in _TAKE_KEYWORDS:
        raise TypeError(_NO_KEYWORDS)
    return function


def checked_operand(value: object, operator: str) -> object:
    """`value`, unless its type lacks this one of `REFUSED_OPERANDS` on the board."""
    if isinstance(value, REFUSED_OPERANDS[operator]):
        raise TypeError(f"unsupported types for {operator}: '{type(value).__name__}'")
    return value


def checked_for_setting(owner: object, name: str) -> object:
    """`owner`, whose attribute is about to be set, unless it is a function."""
    if isinstance(owner, FunctionType):
        raise AttributeError(f"'function' object has no attribute '{name}'")
    return owner


def stepped_slice(sequence: Any, start: Any, stop: Any, step: Any) -> object:
    """`sequence[start:stop:step]`, if the board can take steps through that type."""
    if isinstance(sequence, _NO_STEPPED_SLICES):
        no_step(step)
    return sequence[start:stop:step]


def no_step(step: object) -> None:
    """Refuse a slice's step, unless it is 1."""
    if step not in (None, 1):
        raise NotImplementedError("only slices with step=1 (aka None) are supported")


def check_depth() -> None:
    """Raise the board's error if the script's calls are nested deeper than its stack allows."""
    depth = 0
    frame: FrameType | None = sys._getframe()
    while frame:
        depth += "__tick__" in frame.f_builtins
        frame = frame.f_back
    if depth > _DEEPEST_CALLS:
        raise RuntimeError("maximum recursion depth exceeded")


def _is_builtin_type(value: object) -> bool:
    if not isinstance(value, type):
        return False
    return not value.__flags__ & _HEAP_TYPE or bool(value.__flags__ & _IMMUTABLE_TYPE)


def _listed_name(builtin: type) -> str:
    if issubclass(builtin, BaseException):
        return "BaseException"
    return builtin.__name__


@lru_cache(maxsize=1024)
def _builtin_source(owner_class: type, name: str, is_class: bool) -> str | None:
    """Which of TYPE_NAMES gives this attribute to a class or to its objects. None if something else does."""
    sources = (*owner_class.__mro__, type) if is_class else owner_class.__mro__
    source = next((each for each in sources if name in vars(each)), None)
    if source is None or not _is_builtin_type(source) or name in _ON_EVERY_TYPE:
        return None
    listed = _listed_name(source)
    return listed if listed in TYPE_NAMES else None


@cache
def _hidden_names() -> set[str]:
    """All that some built-in type has only on the PC."""
    examples: tuple[object, ...] = (
        "", b"", bytearray(), memoryview(b""), array.array("B"), 0, 0.0, 0j, [], (), range(0), set(), OrderedDict(),
        OSError(), io.BytesIO(), io.StringIO(), re.compile(""), re.match("", ""), hashlib.sha256(), sort, type,
    )  # fmt: skip
    hidden: set[str] = set()
    for example in examples:
        builtin = type(example)
        hidden |= set(dir(builtin)) - set(TYPE_NAMES.get(_listed_name(builtin), dir(builtin)))
    return hidden - _ON_EVERY_TYPE
