"""Joins the firmware's modules into one program, for the board to compile and for a maker to read.

The board compiles it in a small heap, where annotations and docstrings take room and comments take none. So the
program has no annotations, its docstrings are comments, and what only the PC calls is left out.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import resources
from itertools import groupby, pairwise

_ENTRY_MODULE = "app"
_ENTRY_FUNCTION = "main"
_TYPE_COMMENT = "  # type: "
_HEADING_WIDTH = 100
_GAP = "\n\n\n"


@dataclass(frozen=True)
class _Statement:
    """A top-level statement of a module. Its `text` starts with the blank lines and comments above it."""

    module: str
    node: ast.stmt
    text: str

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def defines(self) -> set[str]:
        if isinstance(self.node, ast.FunctionDef | ast.ClassDef):
            return {self.node.name}
        if isinstance(self.node, ast.Import | ast.ImportFrom):
            return {alias.asname or alias.name for alias in self.node.names}
        return self._names(ast.Store)

    @property
    def uses(self) -> set[str]:
        return self._names(ast.Load)

    def _names(self, context: type[ast.expr_context]) -> set[str]:
        names = (node for node in ast.walk(self.node) if isinstance(node, ast.Name))
        return {name.id for name in names if isinstance(name.ctx, context)}


@cache
def program() -> str:
    """The text of main.py below its settings: the imports, a part for each module, and the call that starts it."""
    statements = _reached(list(_statements(_ENTRY_MODULE, set())))
    imports = {statement.text.strip() for statement in statements if statement.is_import}
    parts = ["\n".join(sorted(imports, key=_import_order))]

    definitions = [statement for statement in statements if not statement.is_import]
    for module, group in groupby(definitions, key=lambda statement: statement.module):
        parts.append(_heading(module) + "\n\n" + _joined(list(group)))

    parts.append(f"{_ENTRY_FUNCTION}(Settings)\n")
    return _GAP.join(parts)


def _source(module: str) -> str | None:
    """A firmware module's text, or None for a module of MicroPython's own."""
    file = resources.files("kpukit.firmware") / f"{module}.py"
    return file.read_text(encoding="ascii") if file.is_file() else None


def _statements(module: str, visited: set[str]) -> Iterator[_Statement]:
    """A module's statements, after those of the firmware modules that it imports from."""
    visited.add(module)
    source = _for_the_board(_source(module) or "")
    lines = source.splitlines()
    end = 0
    for node in ast.parse(source).body:
        start, end = end, node.end_lineno or end
        if isinstance(node, ast.ImportFrom) and node.module and _source(node.module):
            if node.module not in visited:
                yield from _statements(node.module, visited)
        else:
            yield _Statement(module, node, "\n".join(lines[start:end]))


def _reached(statements: list[_Statement]) -> list[_Statement]:
    """Those that the entry function needs, directly or not."""
    needed: set[str] = set()
    new = {_ENTRY_FUNCTION}
    while new:
        needed |= new
        definitions = [statement for statement in statements if statement.defines & new]
        new = {name for statement in definitions for name in statement.uses} - needed
    return [statement for statement in statements if statement.defines & needed]


def _import_order(line: str) -> tuple[bool, str]:
    return line.startswith("from"), line.lower()


def _heading(module: str) -> str:
    title = f"# ---- {module} ".ljust(_HEADING_WIDTH, "-")
    tree = ast.parse(_source(module) or "")
    return "\n".join([title, *_as_comments(ast.get_docstring(tree) or "")])


def _joined(statements: list[_Statement]) -> str:
    """Constants keep the groups that their module has them in. All else stands apart."""
    text = statements[0].text.lstrip("\n")
    for previous, statement in pairwise(statements):
        if isinstance(previous.node, ast.Assign) and isinstance(statement.node, ast.Assign):
            text += "\n" + statement.text
        else:
            text += _GAP + statement.text.lstrip("\n")
    return text


def _for_the_board(source: str) -> str:
    """A module with no annotations, and with comments for the docstrings of its classes and functions."""
    lines = [line.partition(_TYPE_COMMENT)[0] for line in source.splitlines()]
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    for node in sorted(nodes, key=lambda node: node.lineno, reverse=True):  # from the end, so line numbers hold
        if docstring := ast.get_docstring(node):
            comments = _as_comments(docstring)
            if len(node.body) == 1:
                comments.append("pass")
            first = node.body[0]
            indent = " " * first.col_offset
            lines[first.lineno - 1 : first.end_lineno] = [indent + comment for comment in comments]
        if isinstance(node, ast.FunctionDef) and node.returns:
            lines[node.lineno - 1 : node.returns.end_lineno] = [_plain_signature(node)]
    return "\n".join(lines)


def _plain_signature(function: ast.FunctionDef) -> str:
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    indent = " " * function.col_offset
    return f"{indent}def {function.name}({ast.unparse(function.args)}):"


def _as_comments(docstring: str) -> list[str]:
    return [f"# {line}".rstrip() for line in docstring.splitlines()]
