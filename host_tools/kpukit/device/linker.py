"""Joins the firmware's modules into one program that the board can load quickly.

MaixPy reads a script from its flash 24 bytes at a time, so each byte costs. The program has no comments, docstrings,
annotations or needless spaces, and what only the PC calls is left out. Its names stay, and each statement has a line
of its own, so that a traceback can be followed in firmware/.
"""

import ast
import io
import tokenize
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from itertools import groupby

_ENTRY_MODULE = "app"
_ENTRY_FUNCTION = "main"
# The board has each of these as u + the name. It takes the plain name only after a tenth of a second's search for a
# file, and then a user's json.py would win.
_ALIASED_MODULES = ("binascii", "collections", "errno", "heapq", "json", "os", "struct")
# Compiling takes five bytes of Python's heap for each of a script's, and leaves them in pieces too small for a picture.
# These modules go as strings, which are compiled afterwards, into those pieces. With more of them, or
# fewer, the largest free block on real MaixPy is smaller.
_LATE_MODULES = ("actions", "cardreader", "cropper", "decoder", "freespace", "screen", "tracking")
_WORD_TOKENS = (tokenize.NAME, tokenize.NUMBER, tokenize.STRING)


@dataclass(frozen=True)
class _Statement:
    """A top-level statement of a module."""

    module: str
    node: ast.stmt

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @cached_property
    def defines(self) -> set[str]:
        if isinstance(self.node, ast.FunctionDef | ast.ClassDef):
            return {self.node.name}
        if isinstance(self.node, ast.Import | ast.ImportFrom):
            return {alias.asname or alias.name for alias in self.node.names}
        return _names(self.node, ast.Store)

    @cached_property
    def uses(self) -> set[str]:
        return _names(self.node, ast.Load)

    @cached_property
    def text(self) -> str:
        return _squeezed(ast.unparse(self.node))


@cache
def program() -> str:
    """The text of main.py below its settings: the imports, a part for each module, and the call that starts it."""
    statements = _reached(_statements(_ENTRY_MODULE, set()), {_ENTRY_FUNCTION})
    imports = {statement.text for statement in statements if statement.is_import}
    lines = sorted(imports)

    definitions = [statement for statement in statements if not statement.is_import]
    for module, group in groupby(definitions, key=lambda statement: statement.module):
        lines.append(f"\n# ---- {module}.py")
        text = "\n".join(statement.text for statement in group)
        lines.append(f'gc.collect()\nexec(r"""\n{text}\n""")' if module in _LATE_MODULES else text)

    lines.append(f"\n{_ENTRY_FUNCTION}(Settings)\n")
    return "\n".join(lines)


def excerpt(module: str, names: Iterable[str]) -> list[str]:
    """Take what some names need from a firmware module, to be sent to the board's prompt.

    Args:
        module: The module's name.
        names: Any that it does not define are ignored.

    Returns:
        The text of each statement, in the order in which they must run.
    """
    return [statement.text for statement in _reached(_statements(module, set()), set(names))]


def for_the_board(source: str) -> tuple[str, set[str]]:
    """Shorten some of the firmware's code as main.py's is.

    Returns:
        The text, and the names that it reads.
    """
    tree = _Stripper().visit(ast.parse(source))
    return _squeezed(ast.unparse(tree)), _names(tree, ast.Load)


def _names(tree: ast.AST, context: type[ast.expr_context]) -> set[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, context)}


@cache
def _parsed(module: str) -> list[_Statement] | None:
    """A firmware module's own statements, or None for a module of MicroPython's."""
    file = resources.files("kpukit.firmware") / f"{module}.py"
    if not file.is_file():
        file = resources.files("kpukit.firmware") / "helpers" / f"{module}.py"
    if not file.is_file():
        return None
    tree = _Stripper().visit(ast.parse(file.read_text(encoding="ascii")))
    return [_Statement(module, node) for node in tree.body]


def _statements(module: str, visited: set[str]) -> Iterator[_Statement]:
    """A module's statements, after those of the firmware modules that it imports from."""
    visited.add(module)
    for statement in _parsed(module) or ():
        node = statement.node
        if isinstance(node, ast.ImportFrom) and node.module and _parsed(node.module):
            if node.module not in visited:
                yield from _statements(node.module, visited)
        else:
            yield statement


def _reached(candidates: Iterable[_Statement], names: set[str]) -> list[_Statement]:
    """Those that define these names, and those that they need, directly or not."""
    statements = list(candidates)
    needed: set[str] = set()
    new = names
    while new:
        needed |= new
        definitions = [statement for statement in statements if statement.defines & new]
        new = {name for statement in definitions for name in statement.uses} - needed
    return [statement for statement in statements if statement.defines & needed]


class _Stripper(ast.NodeTransformer):
    """Drops docstrings and annotations, and gives MicroPython's modules their own names."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self._without_docstring(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return self._without_docstring(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = None
        return node

    def visit_Import(self, node: ast.Import) -> ast.AST:
        for alias in node.names:
            if alias.name in _ALIASED_MODULES:
                alias.asname = alias.asname or alias.name
                alias.name = f"u{alias.name}"
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        if node.module in _ALIASED_MODULES:
            node.module = f"u{node.module}"
        return node

    def _without_docstring(self, node: ast.FunctionDef | ast.ClassDef) -> ast.AST:
        if ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
        return self.generic_visit(node)


def _squeezed(source: str) -> str:
    """The same tokens in ASCII, with one space for each level of depth, and others only between words."""
    lines = []
    line = ""
    depth = 0
    after_word = False
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        is_word = token.type in _WORD_TOKENS
        if token.type == tokenize.INDENT:
            depth += 1
        elif token.type == tokenize.DEDENT:
            depth -= 1
        elif token.type == tokenize.NEWLINE:
            lines.append(" " * depth + line)
            line = ""
        elif token.type != tokenize.NL:
            line += f" {token.string}" if is_word and after_word else token.string
        after_word = is_word
    return "\n".join(lines).encode("ascii", "backslashreplace").decode()
