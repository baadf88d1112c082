"""Reads what a user has changed in the main.py beside a model. The file is parsed, and never run."""

import ast
import dataclasses
import difflib
import re
import types
import typing
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.core.shell import quoted
from kpukit.core.text import read_text
from kpukit.device.bundle import FIRMWARE_MARK, SCRIPT_NAME, is_unedited_code, setting_line
from kpukit.device.models import MODEL_NAME
from kpukit.device.scripts.syntax import MAX_SCRIPT_BYTES
from kpukit.device.settings import Settings

# Settings by name. Of a whole `Settings`, only those that differ from their defaults count as given.
GivenSettings = Settings | Mapping[str, Any]

_FIELDS = {field.name: field for field in dataclasses.fields(Settings)}
_MAX_WHOLE_NUMBER = 2**31  # that may stand for a float
_EXAMPLES = {  # of the settings whose defaults would show nothing
    "threshold": 0.6,
    "iou": 0.3,
    "tx_pin": 21,
    "on": (("clip", "LEFT"), ("flower", "RIGHT")),
    "sure": 0.8,
    "pins": (("LEFT", 22), ("RIGHT", 23)),
    "watchdog": 5,
    "only": ("person", "car"),
    "count_line": (160, 0, 160, 240),
    "app": "my.py",
}


def with_app(given: GivenSettings | None, app: str | Path | None) -> GivenSettings:
    """Give some settings, or none, with `app` among them unless it is None."""
    if app is None:
        return given or {}
    return dataclasses.replace(given, app=app) if isinstance(given, Settings) else {**(given or {}), "app": app}


def settings_for(model: str | Path, given: GivenSettings, reporter: Reporter = SILENT) -> Settings:
    """Join the settings edited in a run's main.py with those given now, which win.

    Args:
        model: What the user called the model: a run folder, a file in one, or any other model.
        given: From the command line, or from a program.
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
        lines = [setting_line(name, value) for name, value in taken.items()]
        reporter.say(f"Using from {script}: {', '.join(lines)}")
    for name, value in edits.items():
        if name in chosen and chosen[name] != value:
            reporter.say(f"`{name}` wins over {setting_line(name, value)} in {script}")
    if script and taken.get("app"):
        taken["app"] = script.parent / taken["app"]

    try:
        settings = Settings(**taken, **chosen)
        settings.check_header_pin()
    except KpukitError as error:
        if not taken:
            raise
        raise KpukitError(f"The settings in {script} cannot be used.\n{error}") from None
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
    classes = [node for node in _parse(text, script) if isinstance(node, ast.ClassDef)]
    blocks = [node for node in classes if node.name == "Settings"]
    if len(blocks) != 1 or not is_unedited_code(_without(blocks[0], text)):
        raise KpukitError(
            f"The code in {script} was edited outside `class Settings`, and kpukit's own firmware would drop that "
            f"edit. {_how_to_run(script)} To use kpukit's firmware instead, give the file another name."
        )
    values = dict(_setting(statement, script) for statement in blocks[0].body)
    return _changed(values)


def _script_beside(model: Path) -> Path | None:
    """A main.py belongs to a model of the name that `train` and `deploy --sd` use, and to any in a run folder."""
    if (model / MODEL_NAME).is_file():
        model /= MODEL_NAME
    script = model.parent / SCRIPT_NAME
    belongs = model.stem == "model" or (model.parent / "run.json").is_file()
    if belongs and model.is_file() and script.is_file():
        return script
    return None


def _how_to_run(script: Path) -> str:
    return f"Run it as it is with MaixPy IDE, or try it with: kpukit simulate {quoted(script)} --model MODEL."


def _read(script: Path) -> str:
    """The text, in any encoding that Notepad offers."""
    if script.stat().st_size > MAX_SCRIPT_BYTES:
        raise KpukitError(f"{script} is over {MAX_SCRIPT_BYTES >> 10} KiB, too large for the board. Rename it.")
    text = read_text(script, used=lambda text: FIRMWARE_MARK in text and re.sub(r"#.*", "", text))
    return text.replace("\r\n", "\n")


def _parse(text: str, script: Path) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text).body
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None)
        place = f"{script}, line {line}," if line else script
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
        return name, _as_type(ast.literal_eval(expression), _FIELDS[name].type)
    except (ValueError, TypeError):
        example = setting_line(name, _EXAMPLES.get(name, _FIELDS[name].default))
        raise KpukitError(
            f"{place}: {name} cannot be {ast.unparse(expression)}. Write it like this, in a UTF-8 file: {example}"
        ) from None


def _as_type(value: Any, annotation: Any) -> Any:
    """A literal as a value of that annotation, with lists as tuples. Raises `ValueError` if it is not one."""
    arguments = typing.get_args(annotation)
    if isinstance(annotation, types.UnionType):
        if value is None and types.NoneType in arguments:
            return None
        if isinstance(value, str) and arguments[0] == tuple[str, ...]:  # a lone label needs no list
            value = [value]
        return _as_type(value, arguments[0])  # the board takes only the first, such as a pin's number
    if arguments and isinstance(value, list | tuple):
        any_length = arguments[-1] is Ellipsis
        item_types = [arguments[0]] * len(value) if any_length else arguments
        return tuple(_as_type(item, item_type) for item, item_type in zip(value, item_types, strict=True))
    if annotation is bool and value in (0, 1):
        return bool(value)
    if annotation is float and type(value) is int and abs(value) < _MAX_WHOLE_NUMBER:
        return float(value)
    if type(value) is not annotation:
        raise ValueError(value)
    return value


def _changed(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that differ from their defaults."""
    return {name: value for name, value in values.items() if value != _FIELDS[name].default}
