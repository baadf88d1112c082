"""Compiles a script for CPython so that it meets MicroPython 1.11's limits, and takes the board's time."""

import __future__

import array
import ast
import io
import sys
import tokenize
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from types import CodeType
from typing import Any

from kpukit.virtual.halts import Halt
from kpukit.virtual.maixpy.arguments import string
from kpukit.virtual.maixpy.printing import NewerSyntax, text_of

STATEMENT_TIME = 1.5e-6  # a loop of one statement takes about 3 us a turn on the K210

_TEXT_METHODS = {
    "center", "count", "encode", "endswith", "find", "format", "index", "isalpha", "isdigit", "islower", "isspace",
    "isupper", "join", "lower", "lstrip", "partition", "replace", "rfind", "rindex", "rpartition", "rsplit", "rstrip",
    "split", "splitlines", "startswith", "strip", "upper",
}  # fmt: skip
_BOARD_ATTRIBUTES: dict[type, set[str]] = {
    str: _TEXT_METHODS,
    bytes: _TEXT_METHODS | {"decode"},
    bytearray: {"append", "extend", "decode"},
    array.array: {"append", "extend"},
    memoryview: set(),
    int: {"from_bytes", "to_bytes"},
    float: set(),
    OSError: {"args"},
}
_MISSING_ATTRIBUTES = {
    builtin: {name for name in dir(builtin) if name not in present and not name.startswith("_")}
    for builtin, present in _BOARD_ATTRIBUTES.items()
}
_CHECKED_ATTRIBUTES = {"sort"}.union(*_MISSING_ATTRIBUTES.values())
_NO_STEPPED_SLICES = (str, bytes, bytearray, memoryview, tuple, array.array)

_NEWER_SYNTAX: dict[type, str] = {
    ast.JoinedStr: "f-strings",
    ast.NamedExpr: "the := operator",
    ast.AnnAssign: "annotated variables",
    ast.AsyncFunctionDef: "async",
    ast.Await: "await",
    ast.Match: "match",
    ast.TryStar: "except*",
    ast.MatMult: "the @ operator",
}


def compile_script(source: str | bytes, filename: str, mode: str = "exec") -> CodeType:
    """Like `compile`, for code that is to run with `hooks` among its built-in names.

    Raises:
        SyntaxError: If it is not Python. It is a `NewerSyntax` if only the board would refuse it.
    """
    with warnings.catch_warnings(action="ignore"):  # such as `is` with a literal, which the board takes quietly
        tree = _parse(source, filename, mode)
        _refuse_newer_syntax(tree, filename)
        tree = _Instrumenter().visit(tree)
        ast.fix_missing_locations(tree)
        # MicroPython parses a function's annotations and never evaluates them.
        return compile(tree, filename, mode, __future__.annotations.compiler_flag, dont_inherit=True)


def hooks(tick: Callable[[float], bool]) -> dict[str, object]:
    """The built-in names that compiled scripts call. `tick` is told the seconds that each step takes."""
    return {
        "__attribute__": _checked_attribute,
        "__step__": _stepped_slice,
        "__text__": _converted_to_text,
        "__tick__": tick,
        "__Halt__": Halt,
        "__halted__": _is_halting,
    }


def sort(values: list[Any], /, *, key: Callable[[Any], Any] | None = None, reverse: bool = False) -> None:
    """The board's sort is not stable. Here ties come out reversed, so that a script which relies on them shows it."""
    values.reverse()
    list.sort(values, key=key, reverse=reverse)


def _parse(source: str | bytes, filename: str, mode: str) -> ast.AST:
    try:
        return ast.parse(source, filename, mode)
    except TabError:  # the board lets tabs and spaces mix, with a tab stop every eight
        return _parse(source.expandtabs(), filename, mode)
    except SyntaxError as error:
        if "ASCII literal" not in error.msg:
            raise
        return ast.parse(_with_escaped_bytes(string(source)), filename, mode)


def _with_escaped_bytes(source: str) -> str:
    """On the board a bytes literal may hold any text, and gives its UTF-8."""
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        literal = token.string
        if token.type == tokenize.STRING and literal.startswith(("b", "B")):
            escaped = literal.encode().decode("ascii", "backslashreplace")
            source = source.replace(literal, escaped)
    return source


def _refuse_newer_syntax(tree: ast.AST, filename: str) -> None:
    uses = []
    for parent in ast.walk(tree):
        parent_line = getattr(parent, "lineno", 1)
        for node in ast.iter_child_nodes(parent):
            if feature := _newer_feature(node):
                uses.append((getattr(node, "lineno", parent_line), feature))
    if uses:
        line, feature = min(uses)
        raise NewerSyntax(feature, filename, line)


def _newer_feature(node: ast.AST) -> str | None:
    match node:
        case ast.List(ctx=ast.Load()) | ast.Tuple(ctx=ast.Load()) | ast.Set() if _has_star(node.elts):
            return "* in a list, tuple or set"
        case ast.Dict() if None in node.keys:
            return "** in a dict"
        case ast.Call() if _has_star(node.args[:-1]):
            return "a positional argument after *args"
        case ast.Call() if [keyword.arg for keyword in node.keywords].count(None) > 1:
            return "two ** in one call"
        case ast.arguments() if node.posonlyargs:
            return "positional-only parameters"
    return _NEWER_SYNTAX.get(type(node))


def _has_star(nodes: Iterable[ast.expr]) -> bool:
    return any(isinstance(node, ast.Starred) for node in nodes)


def _checked_attribute(owner: object, name: str) -> object:
    """`owner.name`, unless the board's built-in types lack it."""
    if name == "sort" and isinstance(owner, list):
        return partial(sort, owner)
    for builtin, missing in _MISSING_ATTRIBUTES.items():
        if name not in missing:
            continue
        is_that_type = owner is builtin or isinstance(owner, builtin)
        if is_that_type and name not in _own_attributes(owner, builtin):
            raise AttributeError(f"'{builtin.__name__}' object has no attribute '{name}'")
    return getattr(owner, name)


def _own_attributes(owner: object, builtin: type) -> set[str]:
    """What a script's subclass of a built-in type has added."""
    classes = type(owner).__mro__
    if builtin not in classes:
        return set()
    names = set(getattr(owner, "__dict__", ()))
    for subclass in classes[: classes.index(builtin)]:
        names.update(vars(subclass))
    return names


def _stepped_slice(sequence: Any, start: Any, stop: Any, step: Any) -> object:
    if step not in (None, 1) and isinstance(sequence, _NO_STEPPED_SLICES):
        raise NotImplementedError("only slices with step=1 (aka None) are supported")
    return sequence[start:stop:step]


def _converted_to_text(convert: Callable[[object], object], value: object) -> object:
    """`str(value)`, unless the script has a `str` of its own."""
    return text_of(value) if convert is str else convert(value)


def _is_halting() -> bool:
    return isinstance(sys.exception(), Halt)


class _Instrumenter(ast.NodeTransformer):
    """Puts calls to the `hooks` into a script."""

    def _visit_timed(self, node: ast.For | ast.While | ast.FunctionDef) -> ast.AST:
        """Charge for a body's statements each time that it is entered."""
        self.generic_visit(node)
        tick = _tick_call(1 + len(node.body))
        node.body.insert(0, ast.Expr(tick))
        return node

    visit_For = visit_While = visit_FunctionDef = _visit_timed

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.ifs.insert(0, _tick_call(2))
        return node

    def visit_Try(self, node: ast.Try) -> ast.AST:
        """Let a Halt pass every handler, and skip the `finally`."""
        self.generic_visit(node)
        if node.handlers:
            halt = ast.Name("__Halt__", ast.Load())
            node.handlers.insert(0, ast.ExceptHandler(halt, None, [ast.Raise()]))
        if node.finalbody:
            not_halted = ast.UnaryOp(ast.Not(), _hook_call("__halted__"))
            node.finalbody = [ast.If(not_halted, node.finalbody, [])]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr in _CHECKED_ATTRIBUTES and isinstance(node.ctx, ast.Load):
            call = _hook_call("__attribute__", node.value, ast.Constant(node.attr))
            return ast.copy_location(call, node)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Name("str"), [value], []) if not isinstance(value, ast.Starred):
                call = _hook_call("__text__", node.func, value)
                return ast.copy_location(call, node)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Subscript(sequence, ast.Slice(start, stop, step), ast.Load()) if step:
                call = _hook_call("__step__", sequence, start, stop, step)
                return ast.copy_location(call, node)
        return node


def _hook_call(hook: str, *arguments: ast.expr | None) -> ast.Call:
    nodes = [argument or ast.Constant(None) for argument in arguments]
    return ast.Call(ast.Name(hook, ast.Load()), nodes, [])


def _tick_call(statements: int) -> ast.Call:
    return _hook_call("__tick__", ast.Constant(statements * STATEMENT_TIME))
