"""Joins the firmware's modules into one main.py, which MaixPy IDE can also run, with the settings on top.

Its last line is a stamp: two checksums by which any later kpukit can tell whether the file, or its code, was edited.
"""

import ast
import dataclasses
import io
import re
import tokenize
import zlib
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any

from kpukit.device.settings import HEADER_PINS, Settings

_ENTRY_MODULE, _ENTRY_FUNCTION = "app", "main"
_DEFAULTS = Settings()
_STAMP = "# Checksums by which kpukit notices edits: text {text:08X}, code {code:08X}\n"
_STAMP_PATTERN = re.compile(r"^# Checksums by which kpukit notices edits: text ([0-9A-F]{8}), code ([0-9A-F]{8})", re.M)
_TEXT_OF_0_2_0, _CODE_OF_0_2_0 = 0xAA9EF41A, 0x4699D064  # that release wrote no stamp
_MEANINGLESS_TOKENS = (tokenize.COMMENT, tokenize.NL, tokenize.ENDMARKER)
_LAYOUT_TOKENS = (tokenize.INDENT, tokenize.DEDENT, tokenize.NEWLINE)

SCRIPT_NAME = "main.py"
FIRMWARE_MARK = '"HELLO,%d,%s,%08X"'  # is in the code of every release, whatever its comments and settings


def main_py(settings: Settings = _DEFAULTS) -> str:
    """Make main.py.

    Args:
        settings: What to write at its top.

    Returns:
        Its text, which is plain ASCII, so that no editor or code page can spoil it.
    """
    text = f"{_settings_block(settings)}\n\n{_code()}\n"
    return text + _STAMP.format(text=_text_checksum(text), code=_own_code_checksum())


def is_unedited_script(text: str) -> bool:
    """Tell whether a main.py is just as some release of kpukit wrote it, so that nothing is lost by replacing it.

    Args:
        text: The file's text. Its kind of line ends and a byte order mark make no difference.

    Returns:
        False if a setting, the code or even a comment was changed, or if the script is not kpukit's.
    """
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    stamp = _STAMP_PATTERN.search(text)
    if stamp is None:
        return _text_checksum(text) == _TEXT_OF_0_2_0
    return _text_checksum(text[: stamp.start()] + text[stamp.end() :]) == int(stamp[1], 16)


def is_unedited_code(code: str) -> bool:
    """Tell whether a main.py does just what some release of kpukit made it do.

    Args:
        code: Its text without the Settings class. It must be valid Python. Comments and spacing make no difference.

    Returns:
        False if any statement was added, removed or changed.
    """
    stamped = [int(code_checksum, 16) for _, code_checksum in _STAMP_PATTERN.findall(code)]
    return _code_checksum(code) in (*stamped, _own_code_checksum(), _CODE_OF_0_2_0)


def setting_line(name: str, value: Any) -> str:
    """Write one setting as main.py has it.

    Args:
        name: A field of `Settings`.
        value: Its value.

    Returns:
        The assignment, in ASCII.
    """
    if isinstance(value, tuple):
        value = list(value)  # easier to add to by hand
    return f"{name} = {hex(value) if name == 'address' else ascii(value)}"


def _text_checksum(text: str) -> int:
    return zlib.crc32(text.strip().encode(errors="replace"))


def _code_checksum(code: str) -> int:
    words = [
        tokenize.tok_name[token.type] if token.type in _LAYOUT_TOKENS else token.string
        for token in tokenize.generate_tokens(io.StringIO(code).readline)
        if token.type not in _MEANINGLESS_TOKENS
    ]
    return _text_checksum(" ".join(words))


@cache
def _own_code_checksum() -> int:
    return _code_checksum(_code())


def _code() -> str:
    return f"{_program()}\n\n\n{_ENTRY_FUNCTION}(Settings)\n"


def _settings_block(settings: Settings) -> str:
    lines = [
        "# kpukit firmware: camera -> KPU -> LCD, serial lines and commands. Labels and anchors come from the model.",
        "# Change the settings here, or with the flags of `kpukit deploy`. Pins are IO numbers:",
        "# " + " ".join(f"{name}={number}" for name, number in HEADER_PINS.items()),
        "\n\nclass Settings:",
    ]
    for spec in dataclasses.fields(settings):
        line = setting_line(spec.name, getattr(settings, spec.name))
        lines.append(f"    {line:<22}  # {spec.metadata['about']}")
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
