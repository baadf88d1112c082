"""What a script's expressions stand for. Plain numbers, text and lists are worked out, and the rest is unknown."""

import ast
import json
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

Variables = dict[str, Any]

MAX_LENGTH = 100_000  # of a list or a text
_MAX_NUMBER = 1 << 64


class _Unknown:
    """Whatever only the board could tell."""

    def __repr__(self) -> str:
        return "UNKNOWN"


UNKNOWN = _Unknown()


@dataclass(frozen=True)
class Either:
    """One of several values, as after an `if` whose test is unknown."""

    options: tuple[Any, ...]


@dataclass(frozen=True)
class Library:
    """Something of the firmware's or Python's own, by its dotted name, such as "sensor.QVGA"."""

    name: str


@dataclass(frozen=True)
class Method:
    """A method of a value that the script did not define."""

    owner: Any
    name: str


@dataclass(frozen=True)
class OpenFile:
    """A text file beside the script."""

    text: str


@dataclass(eq=False)
class Scope:
    """The names of a module, a call, a class or an object. Those that it lacks are looked for in `outer`."""

    outer: "Scope | None" = None
    names: Variables = field(default_factory=dict)
    global_names: set[str] = field(default_factory=set)
    is_class: bool = False

    def find(self, name: str, otherwise: Any = UNKNOWN) -> Any:
        """The value of a name, here or further out."""
        if name in self.names:
            return self.names[name]
        return self.outer.find(name, otherwise) if self.outer else otherwise

    @property
    def module(self) -> "Scope":
        """The outermost scope."""
        return self.outer.module if self.outer else self


@dataclass(frozen=True, eq=False)
class Function:
    """One of the script's own, with the values of its default arguments. A method comes with its object."""

    node: ast.FunctionDef
    scope: Scope
    defaults: Variables
    bound: tuple[Any, ...] = ()


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (bool, int, float, str, len, list, tuple, round, sorted, min, max)},
    "const": lambda value: value,
    "micropython.const": lambda value: value,
    "range": lambda *limits: list(range(*limits)[: MAX_LENGTH + 1]),
    "json.loads": json.loads,
    "ujson.loads": json.loads,
}
_TEXT_METHODS = {"strip", "lstrip", "rstrip", "split", "splitlines", "lower", "upper", "replace"}


def options(value: Any) -> tuple[Any, ...]:
    """All that a value is known to be able to be."""
    if isinstance(value, Either):
        return value.options
    return () if value is UNKNOWN else (value,)


def either(values: Iterable[Any]) -> Any:
    """Join the values that something may have. None gives way, since scripts use it for "not yet"."""
    values = list(values)
    if values and all(value is None for value in values):
        return None
    different: list[Any] = []
    for value in values:
        different += [option for option in options(value) if option is not None and option not in different]
    if len(different) > 1:
        return Either(tuple(different))
    return different[0] if different else UNKNOWN


def is_plain(value: Any) -> bool:
    """Whether a value is wholly known: a number, a text or None, or no more than MAX_LENGTH of them in lists."""
    pending = [value]
    for _ in range(MAX_LENGTH):
        if not pending:
            return True
        item = pending.pop()
        if isinstance(item, list | tuple):
            pending += item
        elif isinstance(item, dict):
            pending += item.values()
        elif not (item is None or isinstance(item, int | float | str)):
            return False
    return False


def operate(operation: ast.AST, *operands: Any) -> Any:
    """Work out arithmetic or a comparison."""
    is_on_numbers = all(isinstance(operand, int | float) for operand in operands)
    if isinstance(operation, ast.Mult | ast.Mod) and not is_on_numbers:  # either could make a text of any length
        return UNKNOWN
    return _computed(_OPERATORS.get(type(operation)), operands)


def item_of(container: Any, index: Any) -> Any:
    """Look up a known index or slice in a list, a text or a dict."""
    if not isinstance(container, list | tuple | str | dict):
        return UNKNOWN
    try:
        return container[index]
    except (LookupError, TypeError, ValueError):
        return UNKNOWN


def items_of(value: Any) -> list[Any] | None:
    """What a `for` over this value takes in turn, if that is known."""
    if isinstance(value, OpenFile):
        return value.text.splitlines(keepends=True)
    return list(value) if isinstance(value, list | tuple) else None


def call_plain(callee: Any, arguments: list[Any]) -> Any:
    """Work out a call that only turns known values into others, such as `len`, `split` or `readlines`."""
    match callee, arguments:
        case Library("json.load" | "ujson.load"), [OpenFile(text)]:
            return _computed(json.loads, [text])
        case Library("map"), [Library() as function, list(items)]:
            return [call_plain(function, [item]) for item in items]
        case Library(name), _:
            return _computed(_FUNCTIONS.get(name), arguments)
        case Method(OpenFile(text), "read"), []:
            return text
        case Method(OpenFile() as file, "readlines"), []:
            return items_of(file)
        case Method(str(), "replace"), [str(old), str(new)] if len(new) > len(old):
            return UNKNOWN
        case Method(str(text), name), _ if name in _TEXT_METHODS:
            return _computed(getattr(text, name), arguments)
    return UNKNOWN


def _computed(function: Callable[..., Any] | None, arguments: Iterable[Any]) -> Any:
    if function is None or not is_plain(list(arguments)):
        return UNKNOWN
    try:
        result = function(*arguments)
    except (ArithmeticError, TypeError, ValueError, RecursionError):
        return UNKNOWN
    if isinstance(result, int | float):
        return result if abs(result) < _MAX_NUMBER else UNKNOWN
    is_too_long = isinstance(result, str | list | tuple) and len(result) > MAX_LENGTH
    return UNKNOWN if is_too_long else result
