"""Joins the firmware's modules into one main.py, which MaixPy IDE can also run, with the settings on top."""

import ast
import dataclasses
from collections.abc import Iterator
from functools import cache
from importlib import resources

from kpukit.kmodel.settings import HEADER_PINS, Settings

_ENTRY_MODULE, _ENTRY_FUNCTION = "app", "main"
_DEFAULTS = Settings()


def main_py(settings: Settings = _DEFAULTS) -> str:
    """The text of main.py. It is plain ASCII, so no editor or code page can spoil it."""
    return f"{_settings_block(settings)}\n\n{_program()}\n\n\n{_ENTRY_FUNCTION}(Settings)\n"


def _settings_block(settings: Settings) -> str:
    lines = [
        "# kpukit firmware: camera -> KPU -> LCD, serial lines and commands. Labels and anchors come from the model.",
        "# Change the settings here, or with the flags of `kpukit deploy`. Pins are IO numbers:",
        "# " + " ".join(f"{name}={number}" for name, number in HEADER_PINS.items()),
        "\n\nclass Settings:",
    ]
    for spec in dataclasses.fields(settings):
        value = getattr(settings, spec.name)
        if isinstance(value, tuple):
            value = list(value)  # easier to add to by hand
        text = hex(value) if spec.name == "address" else ascii(value)
        lines.append(f"    {spec.name + ' = ' + text:<22}  # {spec.metadata['about']}")
    return "\n".join(lines) + "\n"


@dataclasses.dataclass(frozen=True)
class _Definition:
    """A top-level statement, with the comments above it and without its annotations."""

    module: str
    node: ast.stmt
    text: str

    @property
    def names(self) -> set[str]:
        if isinstance(self.node, ast.FunctionDef | ast.ClassDef):
            return {self.node.name}
        if isinstance(self.node, ast.Import | ast.ImportFrom):
            return {alias.asname or alias.name for alias in self.node.names}
        return _names(self.node, ast.Store)


@cache
def _program() -> str:
    """All that the entry function reaches. What only the PC calls is left out, since the board compiles the rest."""
    definitions = list(_definitions(_ENTRY_MODULE, set()))
    wanted: set[str] = set()
    more = {_ENTRY_FUNCTION}
    while more:
        wanted |= more
        more = {name for each in definitions if each.names & more for name in _names(each.node, ast.Load)} - wanted
    kept = [each for each in definitions if each.names & wanted]
    imports = [each for each in kept if isinstance(each.node, ast.Import | ast.ImportFrom)]
    text = "\n".join(sorted({each.text for each in imports}, key=lambda line: (line.startswith("from"), line.lower())))
    previous = None
    for each in (each for each in kept if each not in imports):
        if previous is None or previous.module != each.module:
            text += f"\n\n\n# ---- {each.module} ----\n\n"
        else:
            text += "\n" if isinstance(previous.node, ast.Assign) and isinstance(each.node, ast.Assign) else "\n\n\n"
        text += each.text
        previous = each
    return text


def _definitions(module: str, seen: set[str]) -> Iterator[_Definition]:
    """A module's statements, after those of the firmware modules that it imports from."""
    seen.add(module)
    folder = resources.files("kpukit.firmware")
    source = _without_annotations((folder / f"{module}.py").read_text(encoding="ascii"))
    lines = source.splitlines()
    end = 0
    for node in ast.parse(source).body:
        start, end = end, node.end_lineno or end
        if isinstance(node, ast.ImportFrom) and node.module and (folder / f"{node.module}.py").is_file():
            if node.module not in seen:
                yield from _definitions(node.module, seen)
        else:
            yield _Definition(module, node, "\n".join(lines[start:end]).strip("\n"))


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, context)}


def _without_annotations(source: str) -> str:
    """MicroPython ignores annotations, yet holds them in its heap while it compiles."""
    lines = source.splitlines()
    cuts = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.arg) and node.annotation:
            cuts.append((node.lineno - 1, node.col_offset + len(node.arg), node.end_col_offset))
        elif isinstance(node, ast.FunctionDef) and node.returns:
            cuts.append((node.returns.lineno - 1, node.returns.col_offset - len(" -> "), node.returns.end_col_offset))
    for row, left, right in sorted(cuts, reverse=True):
        lines[row] = lines[row][:left] + lines[row][right:]
    return "\n".join(line.partition("  # type: ")[0] for line in lines)
