"""MicroPython's built-in names and its import system."""

import builtins
import sys
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from kpukit.virtual.maixpy import language
from kpukit.virtual.maixpy.binding import Buffered, borrowed, buffer_of, public, string, unsimulated
from kpukit.virtual.maixpy.modules import ALIASES, firmware_module
from kpukit.virtual.maixpy.printing import format_exception, repr_of, text_of

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board

_AS_ON_THE_PC = """
    __build_class__ abs all any bin bool bytes callable chr classmethod complex delattr dict dir divmod enumerate
    filter float frozenset getattr globals hasattr hash hex id int isinstance issubclass iter len list locals map max
    min object oct ord pow property range reversed round set setattr slice staticmethod str sum super tuple type zip
    Ellipsis NotImplemented ArithmeticError AssertionError AttributeError BaseException EOFError Exception
    GeneratorExit ImportError IndentationError IndexError KeyError KeyboardInterrupt LookupError MemoryError NameError
    NotImplementedError OSError OverflowError RuntimeError StopIteration SyntaxError SystemExit TimeoutError TypeError
    UnicodeError ValueError ZeroDivisionError
"""


class _Bytearray(bytearray):
    """Holds its share of the GC heap."""

    block: object

    def __repr__(self) -> str:
        return f"bytearray({bytes(self)!r})"

    __str__ = __repr__


def _stand_in(kind: type, make: Callable[..., object]) -> type:
    """A class that constructs with `make`, yet passes for `kind` in `isinstance`."""
    methods: dict[str, Any] = {
        "__call__": lambda _, *args: make(*args),
        "__instancecheck__": lambda _, value: isinstance(value, kind),
    }
    return type("type", (type,), methods)(kind.__name__, (), {})


class _Builtins:
    """The built-in functions that differ from CPython's."""

    def __init__(self, board: "Board", names: dict[str, Any]) -> None:
        self._board, self._names = board, names
        self.bytearray = _stand_in(bytearray, self._bytearray)
        self.memoryview = _stand_in(memoryview, buffer_of)
        self.open = board.filesystem.open
        self.repr = repr_of

    def print(self, *values: object, sep: str = " ", end: str = "\n", file: Any = None) -> None:
        (file.write if file else self._board.print)(string(sep).join(map(text_of, values)) + string(end))

    def input(self, prompt: str = "", /) -> str:
        self._board.print(prompt)
        line = b""
        while (typed := self._board.read_console(1)) not in b"\r\n":
            line += typed
        self._board.print(f"{string(line)}\n")
        return string(line)

    def next(self, iterator: Any, /) -> object:
        return next(iterator)

    def sorted(self, values: Iterable[Any], /, **options: Any) -> list[Any]:
        language.sort(result := list(values), **options)
        return result

    def compile(self, source: str, filename: str, mode: str, /) -> CodeType:
        return language.compile_script(source, filename, mode)

    def exec(self, source: Any, names: Any = None, local_names: Any = None, /) -> None:
        self._evaluate(source, "exec", sys._getframe(1).f_globals if names is None else names, local_names)

    def eval(self, source: Any, names: Any = None, local_names: Any = None, /) -> object:
        return self._evaluate(source, "eval", sys._getframe(1).f_globals if names is None else names, local_names)

    def execfile(self, path: str, /) -> None:
        code = language.compile_script(self._board.filesystem.read(path), path)
        self._evaluate(code, "exec", sys._getframe(1).f_globals, None)

    def _evaluate(self, source: Any, mode: str, names: dict[str, Any], local_names: Any) -> object:
        """As on the board, the code sees the caller's globals and never a function's locals."""
        names.setdefault("__builtins__", self._names)
        if not isinstance(source, CodeType):
            source = language.compile_script(source.lstrip() if mode == "eval" else source, "<string>", mode)
        return eval(source, names, local_names)

    def _bytearray(self, source: Any = 0) -> _Bytearray:
        if not isinstance(source, int):
            source = bytes(buffer_of(source) if isinstance(source, Buffered | str) else source)
        block = self._board.gc_heap.claim(source if isinstance(source, int) else len(source))
        made = _Bytearray(source)
        made.block = block
        return made


class Interpreter:
    """All that a reset forgets of the language: loaded modules and the search path."""

    def __init__(self, board: "Board") -> None:
        self._board = board
        self._firmware_modules: dict[str, Any] = {}
        self.modules: dict[str, ModuleType] = {}  # those loaded from files, as in `sys.modules`
        self.path = ["", ".", *(["/sd"] if board.sd else []), "/flash"]
        self.builtins: dict[str, Any] = borrowed(builtins, _AS_ON_THE_PC) | unsimulated("builtins", "help")
        self.builtins |= public(_Builtins(board, self.builtins))
        self.builtins |= language.hooks(board.clock.tick)
        self.builtins |= {"__import__": self._import, "const": lambda value: value}

    def new_globals(self, name: str = "__main__") -> dict[str, Any]:
        return {"__name__": name, "__builtins__": self.builtins}

    def execute(self, source: str | bytes, filename: str, names: dict[str, Any], echo: bool = False) -> None:
        """Run `source`. With `echo`, print its value if it is an expression, as the prompt does."""
        try:
            code = language.compile_script(source, filename, "eval" if echo else "exec")
        except SyntaxError:
            if not echo:
                raise
            return self.execute(source, filename, names)
        self._board.clock.tick(language.STATEMENT_TIME)
        if (value := eval(code, names)) is not None:
            self.builtins["_"] = value
            self._board.print(repr_of(value) + "\n")

    def schedule(self, callback: Callable[[Any], object], argument: object) -> bool:
        """Queue a script's callback. If it raises, the board prints the traceback and carries on."""

        def protected() -> None:
            try:
                callback(argument)
            except Exception as error:
                self._board.print(format_exception(error))

        return self._board.clock.schedule(protected)

    def load(self, name: str) -> Any:
        """The module of this name: the firmware's own, else a file's, else the firmware's with a "u" before it."""
        if name in self.modules:
            return self.modules[name]
        if module := self._firmware_modules.get(name) or firmware_module(name, self._board):
            return self._firmware_modules.setdefault(name, module)
        parent, _, leaf = name.rpartition(".")
        folders = getattr(self.load(parent), "__path__", []) if parent else self.path
        for path in (f"{folder or '.'}/{leaf}" for folder in folders):
            if self._board.filesystem.is_folder(path) or self._board.filesystem.is_file(f"{path}.py"):
                module = self._load_file(name, path)
                if parent:
                    setattr(self.load(parent), leaf, module)
                return module
        if name in ALIASES:
            return self._firmware_modules.setdefault(name, self.load(f"u{name}"))
        raise ImportError(f"no module named '{name}'")

    def _import(
        self, name: str, names: Any = None, local_names: Any = None, wanted: Sequence[str] | None = (), level: int = 0
    ) -> object:
        if level:
            package = names["__name__"].split(".") + ["__init__"] * ("__path__" in names)
            name = ".".join(filter(None, [*package[:-level], name]))
        module = self.load(name)
        for member in wanted or ():
            if member != "*" and not hasattr(module, member):
                if not hasattr(module, "__path__"):
                    raise ImportError(f"cannot import name {member}")
                self.load(f"{name}.{member}")
        return module if wanted else self.load(name.partition(".")[0])

    def _load_file(self, name: str, path: str) -> ModuleType:
        filesystem = self._board.filesystem
        module = self.modules[name] = ModuleType(name)  # 1.11 keeps a module even if running it fails
        vars(module).update(self.new_globals(name))
        if filesystem.is_folder(path):
            module.__path__ = [path]
            path += "/__init__"
        if filesystem.is_file(file := f"{path}.py"):
            module.__file__ = file.removeprefix("./")
            self.execute(filesystem.read(file), module.__file__, vars(module))
        return module
