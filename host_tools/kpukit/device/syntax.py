"""Parses Python as MicroPython 1.11 does, for the mock and for the check of an app."""

import ast
import io
import tokenize
import warnings
from collections.abc import Iterable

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


class NewerSyntax(SyntaxError):
    """Valid on the PC, but not on the board. `feature` says what."""

    def __init__(self, feature: str, filename: str, line: int) -> None:
        super().__init__("invalid syntax", (filename, line, None, None))
        self.feature = feature


def parse_for_board(source: str | bytes, filename: str, mode: str = "exec") -> ast.AST:
    """Like `ast.parse`, but it takes and refuses what the board does.

    Args:
        source: The text.
        filename: What an error calls it.
        mode: As for `compile`.

    Raises:
        SyntaxError: If it is not Python. It is a `NewerSyntax` if only the board would refuse it.
    """
    if isinstance(source, bytes):  # the board heeds no comment that names an encoding
        source = source.decode("utf-8-sig", "replace")
    with warnings.catch_warnings(action="ignore"):
        tree = _parse(source, filename, mode)
    _refuse_newer_syntax(tree, filename)
    return tree


def explain_syntax_error(error: SyntaxError) -> str:
    """Say where a file's syntax is wrong, and what to do about it."""
    place = f"{error.filename}, line {error.lineno},"
    if isinstance(error, NewerSyntax):
        return f"{place} uses {error.feature}, which MicroPython 1.11 lacks. Rewrite it."
    return f"{place} is not valid Python: {error.msg}. Correct it."


def _parse(source: str, filename: str, mode: str) -> ast.AST:
    try:
        return ast.parse(source, filename, mode)
    except TabError:  # the board lets tabs and spaces mix, with a tab stop every eight
        return _parse(source.expandtabs(), filename, mode)
    except SyntaxError as error:
        if "ASCII literal" not in error.msg:
            raise
        return ast.parse(_with_escaped_bytes(source), filename, mode)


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
        case ast.ClassDef() if node.keywords:
            return "metaclass="
    return _NEWER_SYNTAX.get(type(node))


def _has_star(nodes: Iterable[ast.expr]) -> bool:
    return any(isinstance(node, ast.Starred) for node in nodes)
