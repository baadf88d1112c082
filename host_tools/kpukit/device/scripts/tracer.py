"""Follows values through a script's statements, to where they reach the camera and the KPU.

Nothing is run. The tree is walked once: a loop's body is read one time, and an `if` whose test is unknown is read
both ways. The only files that are opened are those beside the script, to be read as text.
"""

import ast
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from kpukit.core.errors import KpukitError
from kpukit.device.scripts.calls import Hardware, NamedList, ScriptTask
from kpukit.device.scripts.expressions import ExpressionReader, TooLong, answer_among, attribute, named_lists
from kpukit.device.scripts.syntax import parse_script, script_text
from kpukit.device.scripts.values import (
    UNKNOWN,
    Function,
    Library,
    Method,
    OpenFile,
    Scope,
    Variables,
    call_plain,
    either,
    is_plain,
    items_of,
    operate,
)

_MOST_CALLS = 12  # of one function; later ones tell nothing new
_FIRMWARE_MODULES = ("KPU", "sensor", "image", "maix", "Maix")  # which no file beside a script replaces
_UNSET = object()


@dataclass(frozen=True)
class Trace:
    """What a script does with models.

    Attributes:
        name: The script's file name.
        tasks: Each model that it loads.
        lists: Each list of texts that it gives a name.
        faulty_lines: The numbers of its lines that are not valid Python.
    """

    name: str
    tasks: list[ScriptTask]
    lists: list[NamedList]
    faulty_lines: tuple[int, ...]


def trace(text: str, path: Path) -> Trace:
    """Find what a script does with models, without running it.

    Args:
        text: The script.
        path: Its file. Modules that it imports and files that it opens are looked for beside that.

    Raises:
        KpukitError: If it is not Python, or is too tangled to follow.
    """
    tree, faulty_lines = parse_script(text, path.name)
    tracer = _Tracer(path)
    try:
        tracer.read_module(tree, Scope(names={"__name__": "__main__"}))
        tracer.read_uncalled_functions()
    except (TooLong, RecursionError):
        raise KpukitError(f"{path.name} is too long or tangled to follow. Give `labels` and `anchors`.") from None
    return Trace(path.name, tracer.hardware.tasks, tracer.lists, faulty_lines)


class _Tracer(ExpressionReader):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.hardware = Hardware()
        self.lists: list[NamedList] = []
        self._folder = path.parent
        self._modules: Variables = {path.stem: UNKNOWN}
        self._functions: list[Function] = []
        self._calls: Counter[ast.AST] = Counter()
        self._changing: set[str] = set()  # names whose value on a first pass may not last
        self._journal: list[tuple[Variables, str, Any]] = []  # each write, with the value that it replaced
        self._returned: list[Any] = []

    def read_module(self, tree: ast.Module, scope: Scope) -> None:
        self._changing |= _changing_names(tree)
        self._block(tree.body, scope)

    def read_uncalled_functions(self) -> None:
        """A script that never loads a model by itself may be a module, whose functions do."""
        if not any(task.views for task in self.hardware.tasks):
            for function in list(self._functions):
                if not self._calls[function.node]:
                    self._call_function(function, [], {})

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                owner = scope.module if name in scope.global_names else scope
                self._write(owner.names, name, value)
                self.lists += named_lists(name, value)
            case ast.Attribute(owner_node, name):
                if isinstance(owner := self.value(owner_node, scope), Scope):
                    self._write(owner.names, name, value)
                self.lists += named_lists(name, value)
            case ast.Tuple(targets) | ast.List(targets):
                items = items_of(value)
                if items is None or len(items) != len(targets):
                    items = [answer_among([value]) or UNKNOWN] * len(targets)
                for each, item in zip(targets, items, strict=True):
                    self.assign(each, item, scope)
            case ast.Subscript(container_node, index_node):
                container, index = self.value(container_node, scope), self.value(index_node, scope)
                if isinstance(container, list | dict) and isinstance(index, int | str):
                    with suppress(IndexError, TypeError):
                        container[index] = value  # type: ignore[index]

    def call(self, callee: Any, arguments: list[Any], keywords: Variables, scope: Scope) -> Any:
        match callee, arguments:
            case Function(), _:
                return self._call_function(callee, arguments, keywords)
            case Scope(is_class=True), _:
                instance = Scope(callee)
                self.call(attribute(instance, "__init__"), arguments, keywords, scope)
                return instance
            case Library("open"), [str(path), *modes]:
                is_read = keywords.get("mode", modes[0] if modes else "r") in ("r", "rt")
                file = self._beside(path) if is_read else None
                return OpenFile(script_text(file)) if file else UNKNOWN
            case Library("exec"), [str(text), *_]:
                with suppress(KpukitError):
                    self.read_module(parse_script(text, "").tree, scope)
                return None
            case Library("eval"), [str(text), *_]:
                with suppress(SyntaxError, ValueError):
                    return ast.literal_eval(text.strip())
            case Library(name), [setting] if name.startswith("sensor.set_"):
                self._write(self.hardware.camera, name.removeprefix("sensor.set_"), setting)
                if name == "sensor.set_framesize":  # which ends any window
                    self._write(self.hardware.camera, "windowing", None)
            case Library("sensor.reset"), _:
                for name in list(self.hardware.camera):
                    self._write(self.hardware.camera, name, None)
            case Method(list(items), "append"), [item]:
                items.append(item)
        self._call_back([*arguments, *keywords.values()])
        result = self.hardware.call(callee, arguments, keywords)
        if result is UNKNOWN:
            result = call_plain(callee, arguments)
        if result is UNKNOWN:
            result = answer_among([callee, *arguments]) or UNKNOWN
        return result

    def _call_back(self, arguments: list[Any]) -> None:
        """A function that is handed to a thread, a timer or a pin will be called. A thread's arguments follow it."""
        for function, following in zip(arguments, [*arguments[1:], None], strict=False):
            if isinstance(function, Function):
                self._call_function(function, items_of(following) or [], {})

    def _call_function(self, function: Function, arguments: list[Any], keywords: Variables) -> Any:
        self._calls[function.node] += 1
        if self._calls[function.node] > _MOST_CALLS:
            return UNKNOWN
        names = [parameter.arg for parameter in function.node.args.args]
        by_position = dict(zip(names, [*function.bound, *arguments], strict=False))
        scope = Scope(function.scope, dict.fromkeys(names, UNKNOWN) | function.defaults | by_position | keywords)
        outer_returned, self._returned = self._returned, []
        self._block(function.node.body, scope)
        returned, self._returned = self._returned, outer_returned
        return returned[0] if len(returned) == 1 else either(returned)

    def _block(self, statements: list[ast.stmt], scope: Scope) -> bool:
        """Read statements, and tell whether they surely leave before their end."""
        return any(self._statement(statement, scope) for statement in statements)

    def _statement(self, node: ast.stmt, scope: Scope) -> bool:
        self.step()
        match node:
            case ast.Expr(expression):
                self.value(expression, scope)
            case ast.Assign(targets, expression):
                value = self.value(expression, scope)
                for target in targets:
                    self.assign(target, value, scope)
            case ast.AnnAssign(target, _, expression) if expression:
                self.assign(target, self.value(expression, scope), scope)
            case ast.AugAssign(target, operation, expression):
                self.assign(target, operate(operation, self.value(target, scope), self.value(expression, scope)), scope)
            case ast.Global(names):
                scope.global_names.update(names)
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.FunctionDef() | ast.ClassDef():
                self._define(node, scope)
            case ast.If():
                return self._branch(node, scope)
            case ast.For() | ast.While():
                self._loop(node, scope)
            case ast.Try(body, _, orelse, finalbody):
                self._block(body + orelse, scope)
                self._block(finalbody, scope)
            case ast.With(items, body):
                for item in items:
                    value = self.value(item.context_expr, scope)
                    if item.optional_vars:
                        self.assign(item.optional_vars, value, scope)
                return self._block(body, scope)
            case ast.Return(expression):
                self._returned.append(self.value(expression, scope))
        return isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue)

    def _define(self, node: ast.FunctionDef | ast.ClassDef, scope: Scope) -> None:
        if isinstance(node, ast.ClassDef):
            body = Scope(scope, is_class=True)
            for base in (self.value(each, scope) for each in node.bases):
                body.names |= base.names if isinstance(base, Scope) else {}
            self._block(node.body, body)
            self._write(scope.names, node.name, body)
            return
        parameters = node.args
        with_defaults = [*zip(parameters.args[::-1], parameters.defaults[::-1], strict=False)]
        keyword_only = zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)
        defaults = {each.arg: self.value(default, scope) for each, default in [*with_defaults, *keyword_only]}
        enclosing = scope.outer if scope.is_class and scope.outer else scope
        self._functions.append(Function(node, enclosing, defaults))
        self._write(scope.names, node.name, self._functions[-1])

    def _branch(self, node: ast.If, scope: Scope) -> bool:
        test = self.value(node.test, scope)
        if is_plain(test) and not self._changing & _names_in(node.test):
            return self._block(node.body if test else node.orelse, scope)

        places: dict[tuple[int, str], Variables] = {}
        outcomes, leaves = [], []
        for block in (node.body, node.orelse):
            start = len(self._journal)
            leaves.append(self._block(block, scope))
            outcome: dict[tuple[int, str], Any] = {}
            while len(self._journal) > start:  # note what the block left, and undo it
                names, name, before = self._journal.pop()
                places[id(names), name] = names
                outcome.setdefault((id(names), name), names.pop(name))
                if before is not _UNSET:
                    names[name] = before
            outcomes.append(outcome)
        for place, names in places.items():
            _, name = place
            unchanged = names.get(name, UNKNOWN)
            self._write(names, name, either(outcome.get(place, unchanged) for outcome in outcomes))
        return all(leaves)

    def _loop(self, node: ast.For | ast.While, scope: Scope) -> None:
        if isinstance(node, ast.While):
            self.value(node.test, scope)
            self._block(node.body, scope)
            return
        source = self.value(node.iter, scope)
        items = items_of(source)
        builds_list = "append" in _names_in(node) and not any(isinstance(each, ast.For) for each in node.body)
        if not (items and builds_list):
            items = [answer_among([source, *(items or ())]) or UNKNOWN]
        for item in items:
            self.assign(node.target, item, scope)
            self._block(node.body, scope)

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                self._write(scope.names, alias.asname or alias.name, self._module(alias.name))
                continue
            module = self._module(node.module or "")
            if alias.name != "*":
                self._write(scope.names, alias.asname or alias.name, attribute(module, alias.name))
            elif isinstance(module, Scope):
                scope.names |= {name: value for name, value in module.names.items() if not name.startswith("_")}

    def _module(self, name: str) -> Any:
        if name not in self._modules:
            self._modules[name] = Library(name)
            if name not in _FIRMWARE_MODULES and (file := self._beside(f"{name}.py")):
                with suppress(KpukitError):  # most are drivers, which say nothing of the model
                    tree = parse_script(script_text(file), file.name).tree
                    self._modules[name] = Scope(names={"__name__": name})
                    self.read_module(tree, self._modules[name])
        return self._modules[name]

    def _beside(self, board_path: str) -> Path | None:
        """The file that a path on the board means: the longest end of that path that is in the script's folder."""
        parts = [part for part in PurePosixPath(board_path).parts if part not in ("/", "//", "..")]
        for start in range(len(parts)):
            file = self._folder.joinpath(*parts[start:])
            with suppress(OSError, ValueError):
                if file.is_file() and file.resolve().is_relative_to(self._folder.resolve()):
                    return file
        return None

    def _write(self, names: Variables, name: str, value: Any) -> None:
        self._journal.append((names, name, names.get(name, _UNSET)))
        names[name] = value


def _names_in(tree: ast.AST, context: type = ast.expr_context) -> set[str]:
    """The names and attributes in a tree, or only those with a context such as `ast.Store`."""
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute)]
    return {node.id if isinstance(node, ast.Name) else node.attr for node in nodes if isinstance(node.ctx, context)}


def _changing_names(tree: ast.Module) -> set[str]:
    """The names that a loop sets or that are declared global, and all attributes that are ever set."""
    changing: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.While | ast.For):
            changing |= _names_in(node, ast.Store)
        elif isinstance(node, ast.Global):
            changing.update(node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            changing.add(node.attr)
    return changing
