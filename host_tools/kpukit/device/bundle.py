"""Makes main.py, which MaixPy IDE can also run: the settings on top, and the firmware's code below.

Its last line is a stamp: two checksums by which any later kpukit can tell whether the file, or its code, was edited.
"""

import dataclasses
import io
import re
import tokenize
import zlib
from functools import cache
from pathlib import Path
from typing import Any

from kpukit.device.linker import excerpt, program
from kpukit.device.settings import HEADER_PINS, Settings

SCRIPT_NAME = "main.py"
FIRMWARE_MARK = "HELLO,%d,%s,%08X"  # is in the code of every release, whatever its comments and settings

_DEFAULTS = Settings()
_STAMP = "# Checksums by which kpukit notices edits: text {text:08X}, code {code:08X}\n"
_STAMP_PATTERN = re.compile(r"^# Checksums by which kpukit notices edits: text ([0-9A-F]{8}), code ([0-9A-F]{8})", re.M)
_TEXT_OF_0_2_0 = 0xAA9EF41A  # that release wrote no stamp
_CODE_OF_0_2_0 = 0x4699D064
_MEANINGLESS_TOKENS = (tokenize.COMMENT, tokenize.NL, tokenize.ENDMARKER)
_LAYOUT_TOKENS = (tokenize.INDENT, tokenize.DEDENT, tokenize.NEWLINE)


def main_py(settings: Settings = _DEFAULTS) -> str:
    """Make main.py.

    Args:
        settings: What to write at its top.

    Returns:
        Its text, which is plain ASCII, so that no editor or code page can spoil it.
    """
    text = f"{_settings_block(settings)}\n\n{program()}\n"
    return text + _STAMP.format(text=_text_checksum(text), code=_own_code_checksum())


def rehearsal_py(settings: Settings) -> str:
    """Make a main.py in which firmware/rehearsal.py takes the place of the model."""
    code, start = program().rstrip().rsplit("\n", 1)
    stand_ins = [*excerpt("rehearsal", ["GivenModel", "GivenVision"]), "StoredModel=GivenModel", "Vision=GivenVision"]
    return "\n".join([_settings_block(settings), code, *stand_ins, start, ""])


def runs_an_app(text: str) -> bool:
    """Tell whether a script is kpukit's main.py, with an app named in its settings."""
    return FIRMWARE_MARK in text and bool(re.search(r"""^ +app *= *["']""", text, re.M))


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
    unstamped = text[: stamp.start()] + text[stamp.end() :]
    return _text_checksum(unstamped) == int(stamp[1], 16)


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
    literal = hex(value) if name == "address" else ascii(value)
    return f"{name} = {literal}"


def _text_checksum(text: str) -> int:
    return zlib.crc32(text.strip().encode(errors="replace"))


def _code_checksum(code: str) -> int:
    """Of the tokens alone, so that comments and spacing make no difference."""
    words = []
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        if token.type in _LAYOUT_TOKENS:
            words.append(tokenize.tok_name[token.type])
        elif token.type not in _MEANINGLESS_TOKENS:
            words.append(token.string)
    return _text_checksum(" ".join(words))


@cache
def _own_code_checksum() -> int:
    return _code_checksum(program())


def _settings_block(settings: Settings) -> str:
    pins = " ".join(f"{name}={number}" for name, number in HEADER_PINS.items())
    lines = [
        "# kpukit firmware: camera -> KPU -> LCD, serial lines and commands. kpukit/firmware/ has it with comments.",
        "# Labels and anchors come from the model. Change the settings here, or with the flags of `kpukit deploy`.",
        f"# Pins are IO numbers: {pins}",
        "\n\nclass Settings:",
    ]
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if field.name == "app" and value:
            value = Path(value).name  # it lies beside main.py
        line = setting_line(field.name, value)
        lines.append(f"    {line:<22}  # {field.metadata['about']}")
    return "\n".join(lines) + "\n"
