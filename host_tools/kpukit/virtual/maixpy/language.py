"""Compiles a script for CPython so that it meets MicroPython 1.11's limits, and takes the board's time."""

import __future__

import array
import ast
import io
import sys
import tokenize
import warnings
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

from kpukit.virtual.maixpy.binding import NewerSyntax, string
from kpukit.virtual.maixpy.halts import Halt
from kpukit.virtual.maixpy.printing import text_of

STATEMENT_TIME = 1.5e-6  # a loop of one statement takes about 3 us a turn on the K210

_TEXT = set(
    "center count encode endswith find format index isalpha isdigit islower isspace isupper join lower lstrip "  # noqa: SIM905
    "partition replace rfind rindex rpartition rsplit rstrip split splitlines startswith strip upper".split()
)
_METHODS: dict[type, set[str]] = {
    str: _TEXT,
    bytes: _TEXT | {"decode"},
    bytearray: {"append", "extend", "decode"},
    array.array: {"append", "extend"},
    memoryview: set(),
    int: {"from_bytes", "to_bytes"},
    float: set(),
    OSError: {"args"},
}
_MISSING = {kind: {name for name in dir(kind) if name[0] != "_"} - kept for kind, kept in _METHODS.items()}
_WATCHED = set().union(*_MISSING.values()) | {"sort"}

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
    with warnings.catch_warnings(action="ignore"):  # such as `is` with a literal, which the board takes quietly
        tree = _parse(source, filename, mode)
        _refuse_newer_syntax(tree, filename)
        tree = ast.fix_missing_locations(_Instrumenter().visit(tree))
        # MicroPython parses a function's annotations and never evaluates them.
        return compile(tree, filename, mode, __future__.annotations.compiler_flag, dont_inherit=True)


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
        if token.type == tokenize.STRING and token.string[0] in "bB" and not token.string.isascii():
            source = source.replace(token.string, token.string.encode().decode("ascii", "backslashreplace"))
    return source


def hooks(tick: Callable[[float], bool]) -> dict[str, object]:
    """The built-in names that compiled scripts call."""
    checks = {"__attribute__": _attribute, "__step__": _step, "__text__": _text}
    return checks | {"__tick__": tick, "__Halt__": Halt, "__halted__": lambda: isinstance(sys.exception(), Halt)}


def sort(values: list[Any], /, *, key: Callable[[Any], Any] | None = None, reverse: bool = False) -> None:
    """The board's sort is not stable. Here ties come out reversed, so that a script which relies on them shows it."""
    values.reverse()
    list.sort(values, key=key, reverse=reverse)


def _attribute(owner: object, name: str) -> object:
    if name == "sort" and isinstance(owner, list):
        return partial(sort, owner)
    for kind, missing in _MISSING.items():
        if name in missing and (owner is kind or isinstance(owner, kind)) and name not in _own_attributes(owner, kind):
            raise AttributeError(f"'{kind.__name__}' object has no attribute '{name}'")
    return getattr(owner, name)


def _own_attributes(owner: object, kind: type) -> set[str]:
    """What a script's subclass of `kind` has added."""
    lineage = type(owner).__mro__
    if kind not in lineage:
        return set()
    return set(getattr(owner, "__dict__", ())).union(*map(vars, lineage[: lineage.index(kind)]))


def _step(sequence: Any, start: Any, stop: Any, step: Any) -> object:
    if step not in (None, 1) and isinstance(sequence, str | bytes | bytearray | memoryview | tuple | array.array):
        raise NotImplementedError("only slices with step=1 (aka None) are supported")
    return sequence[start:stop:step]


def _text(convert: Callable[[object], object], value: object) -> object:
    """`str(value)`, unless the script has a `str` of its own."""
    return text_of(value) if convert is str else convert(value)


def _newer_feature(node: ast.AST) -> str | None:
    match node:
        case ast.List(ctx=ast.Load()) | ast.Tuple(ctx=ast.Load()) | ast.Set():
            return "* in a list, tuple or set" if any(isinstance(item, ast.Starred) for item in node.elts) else None
        case ast.Dict() if None in node.keys:
            return "** in a dict"
        case ast.Call() if any(isinstance(argument, ast.Starred) for argument in node.args[:-1]):
            return "a positional argument after *args"
        case ast.Call() if sum(keyword.arg is None for keyword in node.keywords) > 1:
            return "two ** in one call"
        case ast.arguments() if node.posonlyargs:
            return "positional-only parameters"
    return _NEWER_SYNTAX.get(type(node))


def _refuse_newer_syntax(tree: ast.AST, filename: str) -> None:
    found = [
        (getattr(child, "lineno", getattr(parent, "lineno", 1)), feature)
        for parent in ast.walk(tree)
        for child in ast.iter_child_nodes(parent)
        if (feature := _newer_feature(child))
    ]
    if found:
        line, feature = min(found)
        raise NewerSyntax(feature, filename, line)


def _call(hook: str, *arguments: ast.expr | None) -> ast.Call:
    return ast.Call(ast.Name(hook, ast.Load()), [argument or ast.Constant(None) for argument in arguments], [])


def _tick(statements: int) -> ast.Call:
    return _call("__tick__", ast.Constant(statements * STATEMENT_TIME))


class _Instrumenter(ast.NodeTransformer):
    def _timed(self, node: ast.For | ast.While | ast.FunctionDef) -> ast.AST:
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(_tick(1 + len(node.body))))
        return node

    visit_For = visit_While = visit_FunctionDef = _timed

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.ifs.insert(0, _tick(2))
        return node

    def visit_Try(self, node: ast.Try) -> ast.AST:
        """Let a Halt pass every handler, and skip the `finally`."""
        self.generic_visit(node)
        if node.handlers:
            node.handlers.insert(0, ast.ExceptHandler(ast.Name("__Halt__", ast.Load()), None, [ast.Raise()]))
        if node.finalbody:
            node.finalbody = [ast.If(ast.UnaryOp(ast.Not(), _call("__halted__")), node.finalbody, [])]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr in _WATCHED and isinstance(node.ctx, ast.Load):
            return ast.copy_location(_call("__attribute__", node.value, ast.Constant(node.attr)), node)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Name("str"), [value], []) if not isinstance(value, ast.Starred):
                return ast.copy_location(_call("__text__", node.func, value), node)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        part = node.slice
        if isinstance(part, ast.Slice) and part.step and isinstance(node.ctx, ast.Load):
            return ast.copy_location(_call("__step__", node.value, part.lower, part.upper, part.step), node)
        return node
