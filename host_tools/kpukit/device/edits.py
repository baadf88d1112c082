"""Reads what a user has changed in the main.py beside a model. The file is parsed, and never run."""

import ast
import codecs
import dataclasses
import difflib
import types
import typing
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.bundle import FIRMWARE_MARK, SCRIPT_NAME, is_unedited_code, setting_line
from kpukit.device.settings import Settings, flag

MAX_SCRIPT_BYTES = 512 << 10  # the board compiles it in a heap of this size

# Settings by name. Of a whole `Settings`, only those that differ from their defaults count as given.
GivenSettings = Settings | Mapping[str, Any]

_FIELDS = {spec.name: spec for spec in dataclasses.fields(Settings)}
_EXAMPLES = {
    "threshold": 0.6,
    "iou": 0.3,
    "tx_pin": 21,
    "on": (("clip", "LEFT"), ("flower", "RIGHT")),
    "sure": 0.8,
    "pins": (("LEFT", 22), ("RIGHT", 23)),
    "watchdog": 5,
}


def settings_for(model: str | Path, given: GivenSettings, reporter: Reporter = SILENT) -> Settings:
    """Join the settings edited in a run's main.py with those given now, which win.

    Args:
        model: What the user called the model: a run folder, a file in one, or any other model.
        given: From flags, or from a program.
        reporter: Is told which settings were taken from the file, and which of its settings were not.

    Returns:
        The settings for the firmware.

    Raises:
        KpukitError: If the file has a mistake or edited code, or the settings do not go together.
    """
    chosen = _changed(vars(given)) if isinstance(given, Settings) else dict(given)
    script = _script_beside(Path(model))
    edits = read_edits(script, reporter) if script else {}
    taken = {name: value for name, value in edits.items() if name not in chosen}
    if taken:
        reporter.say(f"Using from {script}: {', '.join(setting_line(*edit) for edit in taken.items())}")
    for name, value in edits.items():
        if chosen.get(name, value) != value:
            reporter.say(f"{flag(name)} wins over {setting_line(name, value)} in {script}")
    try:
        settings = Settings(**taken, **chosen)
        settings.check_header_pin()
    except KpukitError as error:
        if not taken:
            raise
        raise KpukitError(f"The settings in {script} cannot be used, as the flags below name them.\n{error}") from None
    return settings


def read_edits(script: Path, reporter: Reporter = SILENT) -> dict[str, Any]:
    """Read the settings at the top of a main.py that any release of kpukit wrote.

    Args:
        script: The file.
        reporter: Is warned if it is some other script, which has no settings to give.

    Returns:
        The settings that differ from their defaults, by name. Their types are checked, but not their limits.

    Raises:
        KpukitError: If it is not valid Python, a setting is unknown or of the wrong kind, or the code was edited.
    """
    text = _read(script)
    if FIRMWARE_MARK not in text:
        reporter.warn(f"{script} is not kpukit's firmware, so it is not used. {_how_to_run(script)}")
        return {}
    blocks = [node for node in _parse(text, script) if isinstance(node, ast.ClassDef) and node.name == "Settings"]
    if len(blocks) != 1 or not is_unedited_code(_without(blocks[0], text)):
        raise KpukitError(
            f"The code in {script} was edited outside `class Settings`, and kpukit's own firmware would drop that "
            f"edit. {_how_to_run(script)} To use kpukit's firmware instead, give the file another name."
        )
    return _changed(dict(_setting(statement, script) for statement in blocks[0].body))


def _script_beside(model: Path) -> Path | None:
    """A main.py belongs to a model of the name that `train` and `deploy --sd` use, and to any in a run folder."""
    if (model / "model.kmodel").is_file():
        model /= "model.kmodel"
    script = model.parent / SCRIPT_NAME
    belongs = model.stem == "model" or (model.parent / "run.json").is_file()
    return script if belongs and model.is_file() and script.is_file() else None


def _how_to_run(script: Path) -> str:
    return f'Run it as it is with MaixPy IDE, or try it with: kpukit simulate "{script}" --model MODEL.'


def _read(script: Path) -> str:
    """The text, in any encoding that Notepad offers."""
    if script.stat().st_size > MAX_SCRIPT_BYTES:
        raise KpukitError(f"{script} is over {MAX_SCRIPT_BYTES >> 10} KiB, too large for the board. Rename it.")
    content = script.read_bytes()
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if wide else "utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")


def _parse(text: str, script: Path) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text).body
    except (SyntaxError, ValueError) as error:
        place = f"{script}, line {line}," if (line := getattr(error, "lineno", None)) else script
        raise KpukitError(f"{place} is not valid Python: {error.args[0]}. Correct it, or undo the edit.") from None


def _without(block: ast.stmt, text: str) -> str:
    lines = text.split("\n")
    del lines[block.lineno - 1 : block.end_lineno]
    return "\n".join(lines)


def _setting(statement: ast.stmt, script: Path) -> tuple[str, Any]:
    place = f"{script}, line {statement.lineno}"
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=expression):
            pass
        case _:
            raise KpukitError(f"{place}, is not a setting. Write each as a name and a value, such as hold = 5")
    if name not in _FIELDS:
        known = difflib.get_close_matches(name, _FIELDS, 1) or _FIELDS
        raise KpukitError(f"{place}: there is no setting named {name}. Use {', '.join(known)}.")
    try:
        return name, _as_kind(ast.literal_eval(expression), _FIELDS[name].type)
    except (ValueError, TypeError):
        example = setting_line(name, _EXAMPLES.get(name, _FIELDS[name].default))
        raise KpukitError(
            f"{place}: {name} cannot be {ast.unparse(expression)}. Write it like this, in a UTF-8 file: {example}"
        ) from None


def _as_kind(value: Any, kind: Any) -> Any:
    """A literal as a value of that annotation, with lists as tuples. Raises `ValueError` if it is not one."""
    parts = typing.get_args(kind)
    if isinstance(kind, types.UnionType):  # something or None
        return None if value is None else _as_kind(value, parts[0])
    if parts and isinstance(value, list | tuple):
        kinds = [parts[0]] * len(value) if parts[-1] is Ellipsis else parts
        return tuple(_as_kind(*each) for each in zip(value, kinds, strict=True))
    if (kind is bool and value in (0, 1)) or (kind is float and type(value) is int and abs(value) < 2**31):
        return kind(value)
    if type(value) is kind and "\N{REPLACEMENT CHARACTER}" not in str(value):
        return value
    raise ValueError(value)


def _changed(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value != _FIELDS[name].default}
