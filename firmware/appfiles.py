"""Runs an app's files as they are, but with a `print` that cannot disturb the serial protocol.

MaixPy lets nothing replace a built-in name or `import`, and /flash has no folders for packages. So a drive of our own
comes first in `sys.path`. Each module on it is one line, which hands the new module back here to be filled.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from appconsole import AppConsole

APP_DRIVE = "/kpukit"
LOADER_MODULE = "kpukit_loader"
RENAMED_APP = "kpukit_app.py"
START_UP_FILES = ("boot.py", "main.py", "cover.boot.py", "cover.main.py")
LONGEST_FILE_NAME = 60  # with its folders
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
FILE_STAT = (0x8000, 0, 0, 0, 0, 0, 0, 0, 0, 0)
FOLDER_STAT = (0x4000, 0, 0, 0, 0, 0, 0, 0, 0, 0)


def stored_app_name(name: str) -> str:
    """An app's name on the board. It is its own, unless MaixPy would run that file, or a drive cannot spell it."""
    is_ascii = len(name.encode()) == len(name)
    fits = is_ascii and len(name) <= LONGEST_FILE_NAME and name.lower() not in START_UP_FILES
    return name if fits else RENAMED_APP


class AppFiles:
    """The modules in the folder where main.py started. `mount`, `umount`, `stat` and `open` make it a drive.

    Attributes:
        names: The name that a traceback gives to each file that has been run.
    """

    def __init__(self, console: "AppConsole") -> None:
        self.console = console
        self.folder = os.getcwd() + "/"
        self.names = []  # type: list[str]
        self.compiled = {}  # type: dict[str, Any]
        self.earlier_modules = set(sys.modules)

    def attach(self) -> None:
        """Make `import` look here first."""
        os.mount(self, APP_DRIVE)  # type: ignore[attr-defined]
        sys.path.insert(0, APP_DRIVE)
        sys.modules[LOADER_MODULE] = self  # type: ignore[assignment]
        sys.modules["sys"] = AppSys(self.console)  # type: ignore[assignment]

    def detach(self) -> None:
        """Undo `attach`, and forget the app's modules, so that the IDE's next Run reads them afresh."""
        for name in set(sys.modules) - self.earlier_modules:
            del sys.modules[name]
        if APP_DRIVE in sys.path:
            os.umount(APP_DRIVE)  # type: ignore[attr-defined]
            sys.path.remove(APP_DRIVE)

    def run(self, variables: "dict[str, Any]", name: str) -> None:
        """Run a file, with these as its globals."""
        self.names.append(name)
        code = self.compiled.pop(name, None) or self.code_of(name)
        variables["print"] = self.console.print
        variables["__file__"] = name
        exec(code, variables)

    def compile_early(self, name: str) -> None:
        """Compile a file now for `run`, if it is there and sound. If not, `run` will say so."""
        try:
            self.compiled[name] = self.code_of(name)
        except (OSError, SyntaxError, MemoryError):
            pass

    def code_of(self, name: str) -> "Any":
        """Compile a file."""
        with open(self.folder + stored_app_name(name), "rb") as file:
            source = file.read()
        if source.startswith(BYTE_ORDER_MARK):
            source = source[len(BYTE_ORDER_MARK) :]
        return compile(source, name, "exec")

    def mount(self, read_only: bool, format_it: bool) -> None:
        """There is nothing to prepare."""

    def umount(self) -> None:
        """There is nothing to finish."""

    def stat(self, path: str) -> "tuple[int, ...]":
        """Tell a module from a package. Raises OSError if it is neither."""
        is_module = path.endswith("py") and "." in path
        os.stat(self.folder + path[1:] + ("" if is_module else "/__init__.py"))
        return FILE_STAT if is_module else FOLDER_STAT

    def open(self, path: str, mode: str) -> "Any":
        """The line that stands for a module."""
        import uio  # here, since the PC imports this file too

        return uio.StringIO("__import__(%r).run(globals(), %r)" % (LOADER_MODULE, path[1:]))


class AppSys:
    """What `import sys` gives an app: the same, but for where its output goes."""

    def __init__(self, console: "AppConsole") -> None:
        self.stdout = self.stderr = console
        self.print_exception = console.print_exception

    def __getattr__(self, name: str) -> "Any":
        return getattr(sys, name)
