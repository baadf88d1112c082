"""Compiles a script for CPython so that it meets MicroPython 1.11's limits, and takes the board's time."""

import __future__

import ast
import sys
import warnings
from collections.abc import Callable
from types import CodeType

from kpukit.device.syntax import parse_for_board
from kpukit.virtual.halts import Halt
from kpukit.virtual.maixpy import restrictions
from kpukit.virtual.maixpy.printing import text_of

STATEMENT_TIME = 1e-6  # on the standard image, a turn of a loop takes 1.1 us with one statement and 3.4 with three

_OPERATORS = {
    ast.BitOr: "__or__",
    ast.BitAnd: "__and__",
    ast.BitXor: "__xor__",
    ast.Sub: "__sub__",
    ast.Mult: "__mul__",
}


def compile_script(source: str | bytes, filename: str, mode: str = "exec") -> CodeType:
    """Like `compile`, for code that is to run with `hooks` among its built-in names.

    Raises:
        SyntaxError: If it is not Python. It is a `NewerSyntax` if only the board would refuse it.
    """
    with warnings.catch_warnings(action="ignore"):  # such as `is` with a literal, which the board takes quietly
        tree = parse_for_board(source, filename, mode)
        tree = _Instrumenter().visit(tree)
        ast.fix_missing_locations(tree)
        # MicroPython parses a function's annotations and never evaluates them.
        return compile(tree, filename, mode, __future__.annotations.compiler_flag, dont_inherit=True)


def hooks(tick: Callable[[float], bool]) -> dict[str, object]:
    """The built-in names that compiled scripts call. `tick` is told the seconds that each step takes."""
    return {
        "__attribute__": restrictions.checked_attribute,
        "__settable__": restrictions.checked_for_setting,
        "__keywords__": restrictions.checked_for_keywords,
        "__operand__": restrictions.checked_operand,
        "__step__": restrictions.stepped_slice,
        "__no_step__": restrictions.no_step,
        "__depth__": restrictions.check_depth,
        "__text__": _converted_to_text,
        "__tick__": tick,
        "__Halt__": Halt,
        "__halted__": _is_halting,
    }


def _converted_to_text(convert: Callable[[object], object], value: object) -> object:
    """`str(value)`, unless the script has a `str` of its own."""
    return text_of(value) if convert is str else convert(value)


def _is_halting() -> bool:
    return isinstance(sys.exception(), Halt)


class _Instrumenter(ast.NodeTransformer):
    """Puts calls to the `hooks` into a script."""

    def __init__(self) -> None:
        self._functions: set[str] = set()  # the names of those defined so far

    def _visit_timed(self, node: ast.For | ast.While | ast.FunctionDef) -> ast.AST:
        """Charge for a body's statements each time that it is entered."""
        self.generic_visit(node)
        tick = _tick_call(1 + len(node.body))
        node.body.insert(0, ast.Expr(tick))
        return node

    visit_For = visit_While = _visit_timed

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self._functions.add(node.name)
        if _calls_itself(node):
            node.body.insert(0, ast.Expr(_hook_call("__depth__")))
        return self._visit_timed(node)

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
        name = ast.Constant(node.attr)
        match node:
            case ast.Attribute(owner, _, ast.Load()) if restrictions.may_differ(node.attr):
                return ast.copy_location(_hook_call("__attribute__", owner, name), node)
            case ast.Attribute(ast.Name(variable), _, ast.Store()) if variable in self._functions:
                node.value = _hook_call("__settable__", node.value, name)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        node.left = _checked_operand(node.left, node.op)
        node.right = _checked_operand(node.right, node.op)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        node.value = _checked_operand(node.value, node.op)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Name("str"), [value], []) if not isinstance(value, ast.Starred):
                call = _hook_call("__text__", node.func, value)
                return ast.copy_location(call, node)
        if any(keyword.arg for keyword in node.keywords):
            node.func = _hook_call("__keywords__", node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Subscript(sequence, ast.Slice(start, stop, step), ast.Load()) if step:
                call = _hook_call("__step__", sequence, start, stop, step)
                return ast.copy_location(call, node)
            case ast.Subscript(_, ast.Slice(step=step) as changed) if step:
                changed.step = _hook_call("__no_step__", step)
        return node


def _calls_itself(function: ast.FunctionDef) -> bool:
    for node in ast.walk(function):
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("self"), name)) if name == function.name:
                return True
    return False


def _checked_operand(operand: ast.expr, operator: ast.operator) -> ast.expr:
    """Arithmetic must stay quick, so beside an operator other than | only the result of a call is checked."""
    name = _OPERATORS.get(type(operator))
    if name and (isinstance(operator, ast.BitOr) or isinstance(operand, ast.Call)):
        return _hook_call("__operand__", operand, ast.Constant(name))
    return operand


def _hook_call(hook: str, *arguments: ast.expr | None) -> ast.Call:
    nodes = [argument or ast.Constant(None) for argument in arguments]
    return ast.Call(ast.Name(hook, ast.Load()), nodes, [])


def _tick_call(statements: int) -> ast.Call:
    return _hook_call("__tick__", ast.Constant(statements * STATEMENT_TIME))
