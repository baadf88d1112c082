"""Finds the mistakes in an app that can be seen without running it."""

import ast
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from kpukit.core.errors import KpukitError
from kpukit.device.helpers import HELPER_CLASSES, HELPERS_MODULE
from kpukit.device.syntax import explain_syntax_error, parse_for_board

# What help("modules") lists on any of Sipeed's builds or on CanMV. Each of the first kind also has a name with a "u".
_ALIASED = "binascii collections errno hashlib heapq json os random re socket struct time zlib"
_OTHERS = """
KPU Maix __main__ _boot _thread _webrepl array audio board builtins cmath fpioa_manager gc ide_debug image lcd lodepng
lvgl lvgl_helper machine maix math micropython modules nes network pye_mp sensor sys touchscreen ucryptolib uctypes uio
ulab utimeq video
"""
BOARD_MODULES = frozenset([*_OTHERS.split(), *_ALIASED.split(), *(f"u{name}" for name in _ALIASED.split())])

_HOOKS = {"on_frame": "def on_frame(frame):", "setup": "def setup():", "on_stop": "def on_stop():"}
_FRAME_ATTRIBUTES = ("image", "boxes", "label", "score", "counts", "crossings", "number", "command", "target")
_ALIKE = 0.85  # as difflib measures it
_CATCH_IMPORT_ERRORS = {"ImportError", "Exception", "BaseException"}


class Import(NamedTuple):
    """One module that a statement imports.

    Attributes:
        module: Its name as written, without any dots in front.
        level: How many dots were in front.
        members: What is taken from it by `from`.
        line: The statement's line.
        is_optional: Whether the app goes on if there is no such module.
    """

    module: str
    level: int
    members: tuple[str, ...]
    line: int
    is_optional: bool


def parse_module(source: bytes, path: Path) -> ast.Module:
    """Parse one of an app's files.

    Raises:
        KpukitError: If MicroPython 1.11 could not compile it.
    """
    try:
        tree = parse_for_board(source.decode("utf-8-sig"), str(path))
        assert isinstance(tree, ast.Module)
        compile(tree, str(path), "exec", dont_inherit=True)  # which finds such as a `return` outside a function
    except SyntaxError as error:
        error.filename = str(path)
        raise KpukitError(explain_syntax_error(error)) from None
    except (RecursionError, MemoryError):
        raise KpukitError(f"{path} is nested too deeply for the board. Split its longest expression.") from None
    return tree


def imports_in(node: ast.AST, is_optional: bool = False) -> Iterator[Import]:
    """Each import in some code, but for those that only a type checker reads."""
    match node:
        case ast.Import():
            yield from (Import(alias.name, 0, (), node.lineno, is_optional) for alias in node.names)
        case ast.ImportFrom():
            members = tuple(alias.name for alias in node.names)
            yield Import(node.module or "", node.level, members, node.lineno, is_optional)
        case ast.Call(ast.Name("__import__"), [ast.Constant(str(name)), *_]):
            yield Import(name, 0, (), node.lineno, is_optional)
        case ast.If(ast.Name("TYPE_CHECKING") | ast.Constant(False)):
            for statement in node.orelse:
                yield from imports_in(statement, is_optional)
        case _:
            is_guarded = isinstance(node, ast.Try) and any(map(_catches_import_errors, node.handlers))
            for child in ast.iter_child_nodes(node):
                yield from imports_in(child, is_optional or is_guarded)


def helpers_named(tree: ast.Module) -> set[str]:
    """What a file takes from kpukit_board, in any of the ways to import."""
    names: set[str] = set()
    module_names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module == HELPERS_MODULE:
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Import):
            module_names.update(alias.asname or alias.name for alias in node.names if alias.name == HELPERS_MODULE)
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name(owner), attribute) if owner in module_names:
                names.add(attribute)
            case ast.Name(name) if "*" in names and name in HELPER_CLASSES:
                names.add(name)
    return names - {"*"}


def check_hooks(tree: ast.Module, path: Path) -> None:
    """Make sure that the firmware can call what an app means it to call.

    Raises:
        KpukitError: If there is no `on_frame`, a hook is misspelt or has the wrong parameters, or `on_frame` reads
            something that a frame lacks.
    """
    nodes = list(_top_level(tree))
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    defined = set(functions)
    defined.update(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    defined.update(node.asname or node.name for node in nodes if isinstance(node, ast.alias))
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}

    for hook, heading in _HOOKS.items():
        if hook in functions:
            _check_parameters(functions[hook], path)
        elif hook not in defined and (alike := _nearest(hook, functions.keys() - used - _HOOKS.keys())):
            line = functions[alike].lineno
            raise KpukitError(f"{path}, line {line}: nothing calls {alike}. Did you mean {heading}")
    imports_all = any(each.members == ("*",) and each.module != HELPERS_MODULE for each in imports_in(tree))
    if "on_frame" not in defined and not imports_all:
        raise KpukitError(
            f"{path} has no on_frame, which kpukit calls for each frame. Add this at the left margin: "
            f"{_HOOKS['on_frame']}"
        )
    if "on_frame" in functions:
        _check_frame_attributes(functions["on_frame"], tree, path)


def _catches_import_errors(handler: ast.ExceptHandler) -> bool:
    if handler.type is None:
        return True
    return any(isinstance(node, ast.Name) and node.id in _CATCH_IMPORT_ERRORS for node in ast.walk(handler.type))


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    """All that is in no function or class."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield from _top_level(child)


def _nearest(name: str, others: Iterable[str], cutoff: float = _ALIKE) -> str | None:
    """The one that is most like a slip of the keyboard for `name`."""
    by_plain = {other.lower().replace("_", ""): other for other in sorted(others)}
    matches = get_close_matches(name.lower().replace("_", ""), by_plain, 1, cutoff)
    return by_plain[matches[0]] if matches else None


def _check_parameters(function: ast.FunctionDef, path: Path) -> None:
    given = 1 if function.name == "on_frame" else 0
    parameters = function.args
    needed = len(parameters.args) - len(parameters.defaults)
    has_room = given <= len(parameters.args) or parameters.vararg
    if not function.decorator_list and (needed > given or not has_room or None in parameters.kw_defaults):
        takes = "one parameter" if given else "no parameter"
        raise KpukitError(
            f"{path}, line {function.lineno}: {function.name} must take {takes}. Write {_HOOKS[function.name]}"
        )


def _check_frame_attributes(on_frame: ast.FunctionDef, tree: ast.Module, path: Path) -> None:
    """An app may keep its own attributes on a frame, unless one is so like a real one that it must be a slip."""
    frame = on_frame.args.args[0].arg if on_frame.args.args else None
    stored = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute) and type(node.ctx) is ast.Store}
    uses = []
    for node in ast.walk(on_frame):
        match node:
            case ast.Name(name, ast.Store()) | ast.Lambda(ast.arguments(args=[ast.arg(name), *_])) if name == frame:
                return  # the name stands for something else too
            case ast.Attribute(ast.Name(name), attribute) if name == frame and attribute not in _FRAME_ATTRIBUTES:
                uses.append(node)
    for use in uses:
        alike = _nearest(use.attr, _FRAME_ATTRIBUTES)
        if alike or use.attr not in stored:
            advice = f"Did you mean {frame}.{alike}?" if alike else f"It has {', '.join(_FRAME_ATTRIBUTES)}."
            raise KpukitError(f"{path}, line {use.lineno}: a frame has no {use.attr}. {advice}")
