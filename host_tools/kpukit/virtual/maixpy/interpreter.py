"""MicroPython's built-in names and its import system."""

import builtins
import sys
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, ModuleType
from typing import Any, Literal, NoReturn

from kpukit.virtual.maixpy import language, restrictions
from kpukit.virtual.maixpy.arguments import Buffered, buffer_of, string
from kpukit.virtual.maixpy.binding import Members, Part, public, unsimulated
from kpukit.virtual.maixpy.filesystem import File, mount_of
from kpukit.virtual.maixpy.memory import Allocation
from kpukit.virtual.maixpy.mod_os import FOLDER_MODE
from kpukit.virtual.maixpy.modules import ALIASES, firmware_module
from kpukit.virtual.maixpy.printing import repr_of, text_of
from kpukit.virtual.maixpy.state import BoardState


class Interpreter:
    """Runs source text on a board, from one reset until the next.

    Attributes:
        builtins: The names that every script has.
    """

    def __init__(self, board: BoardState) -> None:
        self._board = board
        self._firmware_modules: dict[str, Any] = {}
        names = restrictions.MODULE_NAMES["builtins"]
        self.builtins = {name: value for name, value in vars(builtins).items() if name in names}
        self.builtins |= unsimulated("builtins", "help")
        self.builtins |= public(_Builtins(board, self.builtins))
        self.builtins |= language.hooks(board.clock.tick)
        self.builtins["__import__"] = self._import

    def new_globals(self, name: str = "__main__") -> Members:
        """The variables that a module called `name` starts with."""
        return {"__name__": name, "__builtins__": self.builtins}

    def execute(self, source: str | bytes, filename: str, variables: Members, echo: bool = False) -> None:
        """Run `source` with `variables` as its globals. With `echo`, print an expression's value as the prompt does."""
        try:
            code = language.compile_script(source, filename, "eval" if echo else "exec")
        except SyntaxError:
            if not echo:
                raise
            return self.execute(source, filename, variables)
        self._board.clock.tick(language.STATEMENT_TIME)
        value = eval(code, variables)
        if value is not None:
            self.builtins["_"] = value
            self._board.print(repr_of(value) + "\n")

    def load(self, name: str) -> Any:
        """The module of this name: the firmware's own, else a file's, else the firmware's with a "u" before it.

        Raises:
            ImportError: If there is none.
        """
        if name in self._board.modules:
            return self._board.modules[name]
        module = self._from_firmware(name) or self._from_files(name)
        if module:
            return module
        if name not in ALIASES:
            raise ImportError(f"no module named '{name}'")
        self._firmware_modules[name] = self.load(f"u{name}")
        return self._firmware_modules[name]

    def _import(
        self,
        name: str,
        global_names: Any = None,
        local_names: Any = None,
        members: Sequence[str] | None = (),
        level: int = 0,
    ) -> object:
        """What an `import` statement calls."""
        if level:
            name = _absolute_name(name, global_names, level)
        module = self.load(name)
        if not members:
            top_package, _, _ = name.partition(".")
            return self.load(top_package)
        for member in members:
            if member == "*" or hasattr(module, member):
                continue
            if not hasattr(module, "__path__"):
                raise ImportError(f"cannot import name {member}")
            self.load(f"{name}.{member}")
        return module

    def _from_firmware(self, name: str) -> Any:
        if name in self._firmware_modules:
            return self._firmware_modules[name]
        module = firmware_module(name, self._board, self.builtins)
        if module:
            self._firmware_modules[name] = module
        return module

    def _from_files(self, name: str) -> ModuleType | None:
        parent, _, leaf = name.rpartition(".")
        folders = getattr(self.load(parent), "__path__", []) if parent else self._board.search_path
        for folder in folders:
            path = f"{folder or '.'}/{leaf}"
            if self._kind_of(path) == "folder" or self._kind_of(f"{path}.py") == "file":
                module = self._run_module(name, path)
                if parent:
                    setattr(self.load(parent), leaf, module)
                return module
        return None

    def _run_module(self, name: str, path: str) -> ModuleType:
        module = ModuleType(name)
        self._board.modules[name] = module  # 1.11 keeps a module even if running it fails
        vars(module).update(self.new_globals(name))
        file = f"{path}.py"
        if self._kind_of(path) == "folder":
            module.__path__ = [path]
            file = f"{path}/__init__.py"
        if self._kind_of(file) == "file":
            module.__file__ = file.removeprefix("./")
            drive, rest = self._script_drive(file)
            source = drive.open(rest, "r").read() if drive else self._board.filesystem.read(file)
            self.execute(source, module.__file__, vars(module))
        return module

    def _kind_of(self, path: str) -> Literal["file", "folder"] | None:
        """What `import` finds at a path."""
        drive, rest = self._script_drive(path)
        if drive:
            try:
                return "folder" if drive.stat(rest)[0] & FOLDER_MODE else "file"
            except OSError:
                return None
        if path.startswith("/flash/"):  # spiffs_vfs_import_stat looks up an empty name for any whole path
            return None
        if self._board.filesystem.is_folder(path):
            return "folder"
        return "file" if self._board.filesystem.is_file(path) else None

    def _script_drive(self, path: str) -> tuple[Any, str]:
        """The script's own drive that a path is on, if any, and the rest of the path."""
        mount = mount_of(path) if path.startswith("/") else ""
        return self._board.script_drives.get(mount), path.removeprefix(mount)


def _absolute_name(name: str, global_names: Members, level: int) -> str:
    """The whole name in a relative import with `level` dots, made by the module that has `global_names`."""
    importer = global_names["__name__"].split(".")
    if "__path__" in global_names:
        importer.append("__init__")
    parts = importer[:-level]
    if name:
        parts.append(name)
    return ".".join(parts)


class _Bytearray(bytearray):
    """Holds its share of the GC heap."""

    allocation: Allocation

    def __repr__(self) -> str:
        return f"bytearray({bytes(self)!r})"

    __str__ = __repr__


_Bytearray.__name__ = "bytearray"  # as messages name it


class _Builtins(Part):
    """The built-in functions that differ from CPython's."""

    def __init__(self, board: BoardState, all_builtins: Members) -> None:
        super().__init__(board)
        self._all_builtins = all_builtins
        self.bytearray = _stand_in(bytearray, self._bytearray)
        self.memoryview = _stand_in(memoryview, buffer_of)
        self.slice = _stand_in(slice, _no_slice)
        self.repr = repr_of

    def const(self, value: int) -> int:
        return value

    def open(self, file: str, mode: str = "r", buffering: int = -1, encoding: str | None = None) -> File:
        return self._board.filesystem.open(file, mode, self._board.gc_heap)

    def print(self, *values: object, sep: str = " ", end: str = "\n", file: Any = None) -> None:
        write = file.write if file else self._board.print
        text = string(sep).join(map(text_of, values))
        write(text + string(end))

    def input(self, prompt: str = "", /) -> str:
        self._board.print(prompt)
        typed = b""
        while (key := self._board.read_console(1)) not in b"\r\n":
            typed += key
        line = string(typed)
        self._board.print(f"{line}\n")
        return line

    def next(self, iterator: Any, /) -> object:
        """It takes no default."""
        return next(iterator)

    def iter(self, values: Iterable[Any], /) -> object:
        """It takes no sentinel."""
        return iter(values)

    def reversed(self, values: Any, /) -> object:
        """It takes a dict for a sequence, and looks up its indices."""
        if isinstance(values, dict):
            return (values[index] for index in reversed(range(len(values))))
        return reversed(values)

    def getattr(self, owner: object, name: str, /, *default: object) -> object:
        try:
            return restrictions.checked_attribute(owner, name)
        except AttributeError:
            if not default:
                raise
            return default[0]

    def hasattr(self, owner: object, name: str, /) -> bool:
        absent = object()
        return self.getattr(owner, name, absent) is not absent

    def sorted(self, values: Iterable[Any], /, **options: Any) -> list[Any]:
        result = list(values)
        restrictions.sort(result, **options)
        return result

    def compile(self, source: str, filename: str, mode: str, /) -> CodeType:
        return language.compile_script(source, filename, mode)

    def exec(self, source: Any, global_names: Any = None, local_names: Any = None, /) -> None:
        self._evaluate(source, "exec", global_names, local_names)

    def eval(self, source: Any, global_names: Any = None, local_names: Any = None, /) -> object:
        return self._evaluate(source, "eval", global_names, local_names)

    def execfile(self, path: str, /) -> None:
        code = language.compile_script(self._board.filesystem.read(path), path)
        self._evaluate(code, "exec", None, None)

    def _evaluate(self, source: Any, mode: str, global_names: Members | None, local_names: Any) -> object:
        """As on the board, the code sees the caller's globals and never a function's locals."""
        if global_names is None:
            global_names = sys._getframe(2).f_globals  # of the script, which called our caller
        global_names.setdefault("__builtins__", self._all_builtins)
        if not isinstance(source, CodeType):
            text = source.lstrip() if mode == "eval" else source
            source = language.compile_script(text, "<string>", mode)
        return eval(source, global_names, local_names)

    def _bytearray(self, source: Any = 0) -> _Bytearray:
        if isinstance(source, Buffered | str):
            source = buffer_of(source)
        if isinstance(source, int):
            size = source
        else:
            source = bytes(source)
            size = len(source)
        allocation = self._board.gc_heap.claim(size)
        array = _Bytearray(source)
        array.allocation = allocation
        return array


def _no_slice(*_: object) -> NoReturn:
    raise TypeError("cannot create 'slice' instances")


def _stand_in(real_class: type, construct: Callable[..., object]) -> type:
    """A class that constructs with `construct`, yet passes for `real_class` in `isinstance`."""
    methods: Members = {
        "__call__": lambda _, *args: construct(*args),
        "__instancecheck__": lambda _, value: isinstance(value, real_class),
    }
    metaclass = type("type", (type,), methods)
    return metaclass(real_class.__name__, (), {})
