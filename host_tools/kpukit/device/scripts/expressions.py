"""Finds what each expression in a script stands for."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kpukit.device.scripts.calls import Answer, NamedList
from kpukit.device.scripts.values import (
    UNKNOWN,
    Function,
    Library,
    Method,
    Scope,
    Variables,
    either,
    is_plain,
    item_of,
    items_of,
    operate,
    options,
)

_MOST_STEPS = 300_000  # the longest real script takes under a tenth of this


class TooLong(Exception):
    """A script has more steps than are worth following."""


class ExpressionReader(ABC):
    """The half of `Tracer` that needs no statements."""

    def __init__(self) -> None:
        self._steps = 0

    @abstractmethod
    def call(self, callee: Any, arguments: list[Any], keywords: Variables, scope: Scope) -> Any:
        """Follow a call, and give what it returns."""

    @abstractmethod
    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        """Give a name, an attribute or a tuple of them its value."""

    def step(self) -> None:
        """Count one step. Raises `TooLong` past the limit."""
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise TooLong

    def value(self, node: ast.AST | None, scope: Scope) -> Any:
        """What an expression stands for. Any call in it is followed."""
        self.step()
        match node:
            case None:
                return None
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return scope.find(name, Library(name))
            case ast.Attribute(owner, name):
                return _each(self.value(owner, scope), lambda option: attribute(option, name))
            case ast.List(elements):
                return self._values(elements, scope)
            case ast.Tuple(elements):
                return tuple(self._values(elements, scope))
            case ast.Dict(keys, values):
                pairs = zip((self.value(key, scope) for key in keys), self._values(values, scope), strict=True)
                return {key: value for key, value in pairs if isinstance(key, int | str)}
            case ast.Slice(lower, upper, step):
                return slice(self.value(lower, scope), self.value(upper, scope), self.value(step, scope))
            case ast.Subscript():
                return self._subscript(node, scope)
            case ast.Call():
                return self._call(node, scope)
            case ast.ListComp() | ast.GeneratorExp():
                return self._comprehension(node, scope)
        return self._operation(node, scope)

    def _operation(self, node: ast.AST, scope: Scope) -> Any:
        parts = [self.value(part, scope) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        match node:
            case ast.BinOp(op=operation) | ast.UnaryOp(op=operation) | ast.Compare(ops=[operation]):
                return answer_among(parts) or operate(operation, *parts)
            case ast.IfExp():
                test, if_true, if_false = parts
                if is_plain(test):
                    return if_true if test else if_false
                return either([if_true, if_false])
            case ast.BoolOp(operation):
                for part in parts[:-1]:
                    if not is_plain(part):
                        return answer_among(parts) or UNKNOWN
                    if bool(part) == isinstance(operation, ast.Or):
                        return part
                return parts[-1]
        return UNKNOWN

    def _values(self, nodes: list[ast.expr], scope: Scope) -> list[Any]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += items_of(self.value(node.value, scope)) or [UNKNOWN]
            else:
                values.append(self.value(node, scope))
        return values

    def _subscript(self, node: ast.Subscript, scope: Scope) -> Any:
        container, index = self.value(node.value, scope), self.value(node.slice, scope)
        answers = [option for option in options(index) if isinstance(option, Answer)]
        for answer in answers:
            answer.task.lists += named_lists(ast.unparse(node.value), container)
        if answers:
            return answer_among([container]) or UNKNOWN
        return _each(container, lambda option: option if isinstance(option, Answer) else item_of(option, index))

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        callee = self.value(node.func, scope)
        arguments = self._values(node.args, scope)
        keywords = {}
        for keyword in node.keywords:
            value = self.value(keyword.value, scope)
            if keyword.arg:
                keywords[keyword.arg] = value
            elif isinstance(value, dict):
                keywords |= value
        return _each(callee, lambda option: self.call(option, arguments, keywords, scope))

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp, scope: Scope) -> Any:
        loop, *inner_loops = node.generators
        source = self.value(loop.iter, scope)
        items = items_of(source)
        inner = Scope(scope)
        if items is None or inner_loops:
            self.assign(loop.target, answer_among([source]) or UNKNOWN, inner)
            return answer_among([self.value(node.elt, inner)]) or UNKNOWN
        results = []
        for item in items:
            self.assign(loop.target, item, inner)
            tests = self._values(loop.ifs, inner)
            if not is_plain(tests):
                return UNKNOWN
            if all(tests):
                results.append(self.value(node.elt, inner))
        return results


def attribute(owner: Any, name: str) -> Any:
    """What `owner.name` stands for."""
    if isinstance(owner, Library):
        return Library(f"{owner.name}.{name}")
    if isinstance(owner, Answer):
        owner.task.takes_best |= name == "index"
        return owner
    if not isinstance(owner, Scope):
        return Method(owner, name)
    found = owner.find(name)
    is_object = owner.outer is not None and not owner.is_class
    if isinstance(found, Function) and is_object and name not in owner.names:
        is_static = "staticmethod" in map(ast.unparse, found.node.decorator_list)
        return found if is_static else replace(found, bound=(owner,))
    return found


def answer_among(values: list[Any]) -> Answer | None:
    """The first of these values that comes from a model's output."""
    return next((option for value in values for option in options(value) if isinstance(option, Answer)), None)


def named_lists(name: str, value: Any) -> list[NamedList]:
    """The lists of texts that a value may be. A dict from class numbers to texts counts as one."""
    lists = []
    for option in options(value):
        texts = [option.get(number) for number in range(len(option))] if isinstance(option, dict) else option
        if isinstance(texts, list | tuple) and texts and all(isinstance(text, str | int) for text in texts):
            is_all_numbers = all(isinstance(text, int) for text in texts)
            if not is_all_numbers:
                lists.append(NamedList(name, tuple(map(str, texts))))
    return lists


def _each(value: Any, work: Callable[[Any], Any]) -> Any:
    """Do something with each thing that a value may be."""
    results = [work(option) for option in options(value) or (UNKNOWN,)]
    return results[0] if len(results) == 1 else either(results)
