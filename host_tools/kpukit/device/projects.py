"""The folders that models come in, from MaixHub, aXeleRate and CanMV: which file is the model, and what its card is."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from kpukit.core.errors import KpukitError
from kpukit.data.labels_and_anchors import read_anchors, read_labels
from kpukit.device.scripts.cards import Findings, UsesYolo3, loads_file, read_traces
from kpukit.device.scripts.syntax import script_text
from kpukit.device.scripts.tracer import Trace, trace
from kpukit.kmodel.card_fit import new_card
from kpukit.kmodel.model_file import ModelFile

_ENCRYPTED_SUFFIXES = (".smodel", ".emodel")
_MODEL_SUFFIXES = (".kmodel", ".kfpkg", *_ENCRYPTED_SUFFIXES)  # in the order of choice
_START_SCRIPTS = ("boot.py", "main.py")
_LABEL_FILES = ("labels.txt", "label.txt", "lable.txt", "lables.txt", "classes.txt")
_ANCHOR_FILES = ("anchors.txt", "anchor.txt")
_SESSION_FOLDER = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d")  # aXeleRate's, one for each training of a project
_DEEPEST = 4
_MOST_FILES = 5000
_MOST_SCRIPTS = 40
_MOST_NAMED = 6


@dataclass(frozen=True)
class Project:
    """A folder with a model in it, and perhaps scripts, labels and anchors.

    Attributes:
        folder: Where it is. A zip's is in the cache.
        name: What messages call it.
    """

    folder: Path
    name: str

    @cached_property
    def model(self) -> Path | None:
        """Its one model, or the one of several that its script loads. Raises `KpukitError` if that leaves several."""
        if (of_run := self.folder / "model.kmodel").is_file():
            return of_run
        by_suffix = (self.ending_in(suffix) for suffix in _MODEL_SUFFIXES)
        models = next(filter(None, by_suffix), [])
        if models and models[0].suffix.lower() in _ENCRYPTED_SUFFIXES:  # any one will be refused for what it is
            return models[0]
        if len(models) > 1:
            tasks = [task for each in self._traces for task in each.tasks]
            models = [model for model in models if any(loads_file(task, model) for task in tasks)] or models
        if len(models) > 1:
            names = ", ".join(model.relative_to(self.folder).as_posix() for model in models[:_MOST_NAMED])
            raise KpukitError(
                f"{self.name} holds several models ({names}). Give the one that you mean, with its script if it has "
                "no card: kpukit card MODEL --script SCRIPT --out NEW.kmodel"
            )
        return models[0] if models else None

    def findings(self, file: ModelFile, given: dict[str, Any]) -> Findings:
        """Read what the folder says about its model.

        Args:
            file: The model, as read from `self.model`.
            given: The card's fields that the user has given.

        Raises:
            KpukitError: If a value is unsound or could be several, or the script is for another model.
        """
        model = self.model or self.folder
        folders = [model.parent, self.folder]
        if _SESSION_FOLDER.fullmatch(model.resolve().parent.name):
            folders.append(model.resolve().parents[1])
        configs = [path for folder in dict.fromkeys(folders) for path in sorted(folder.glob("*.json"))]
        known = _lists_in(folders, file, given)
        for config in configs[:_MOST_SCRIPTS]:
            known.fields |= _config_fields(config) or {}
        if self._traces:
            return read_traces(self._traces, model, file.kmodel, given, known)
        if {"labels", "anchors"} <= known.fields.keys():  # with no script to vouch for them, they may be in pixels
            new_card(file.kmodel.input_shape, file.kmodel.outputs[0].shape, **known.fields)
        return known

    def ending_in(self, suffix: str) -> list[Path]:
        """Give its files with this lower-case suffix, those nearest the top first."""
        return [path for path in self._files if path.suffix.lower() == suffix]

    @cached_property
    def _files(self) -> list[Path]:
        """The files nearest the top. Hidden ones, and the copies that macOS adds to a zip, are left out."""
        found: list[Path] = []
        level = [self.folder]
        for _ in range(_DEEPEST):
            entries = (path for folder in level for path in folder.glob("*") if not path.name.startswith((".", "__")))
            level = sorted(islice(entries, _MOST_FILES))
            found += [path for path in level if path.is_file()]
            level = [path for path in level if path.is_dir()]
        return found

    @cached_property
    def _traces(self) -> list[Trace]:
        """The scripts that load a model: those that a board starts by itself, if any of them does."""
        scripts = self.ending_in(".py")
        starting = [path for path in scripts if path.name.lower() in _START_SCRIPTS]
        others = [path for path in scripts if path not in starting]
        for group in (starting, others):
            traces = [_trace_file(path) for path in group[:_MOST_SCRIPTS] if _may_load_model(path)]
            if loading := [each for each in traces if each.tasks]:
                return loading
        return []


def script_findings(script: Path, model: Path, file: ModelFile, given: dict[str, Any]) -> Findings:
    """Read a card's values from a script, and from the label and anchor files beside it.

    Args:
        script: A MaixPy or CanMV script, or aXeleRate's .json configuration.
        model: The model's file, whose name tells it from others in the script.
        file: The model.
        given: The card's fields that the user has given.

    Returns:
        The fields that were found, and notes on them.

    Raises:
        KpukitError: If the script cannot be read or is for another model, or a value is missing or could be several.
    """
    if script.suffix.lower() == ".json" and script.is_file():
        fields = _config_fields(script)
        if fields is None:
            raise KpukitError(f"{script} is not a configuration of aXeleRate's. Give that, or the board's script.")
        return Findings(_lists_in([script.parent, model.parent, model.parent.parent], file, given).fields | fields)
    traced = _trace_file(script)
    if not traced.tasks:
        raise KpukitError(f"{script} loads no model. Give the script that calls kpu.load or load_kmodel.")
    return read_traces([traced], model, file.kmodel, given, _lists_in([script.parent], file, given))


def _may_load_model(script: Path) -> bool:
    """Most other scripts in a folder are drivers, or are for a PC. One of those must not stop the reading."""
    with suppress(OSError), script.open("rb") as stream:
        start = stream.read(1 << 20).replace(b"\0", b"").lower()
        return b"kpu" in start or script.name.lower() in _START_SCRIPTS
    return False


def _trace_file(script: Path) -> Trace:
    """A script's encoding may stay in doubt, if its lists of texts read the same in each."""

    def lists_in(text: str) -> tuple[object, ...]:
        traced = trace(text, script)
        return *traced.lists, *(used for task in traced.tasks for used in task.lists)

    return trace(script_text(script, used=lists_in), script)


def _lists_in(folders: list[Path], file: ModelFile, given: dict[str, Any]) -> Findings:
    """The labels and anchors of the model's own card, or else those in the usual files of these folders."""
    if file.card:
        return Findings({"labels": file.card.labels, "anchors": file.card.anchors})
    found = Findings()
    for name, file_names, read in (("labels", _LABEL_FILES, read_labels), ("anchors", _ANCHOR_FILES, read_anchors)):
        paths = [path for folder in folders for path in sorted(folder.glob("*.*")) if path.name.lower() in file_names]
        if paths and name not in given:
            try:
                found.fields[name] = read(paths[0])
            except KpukitError as error:
                found.notes.append(f"{paths[0].name} was not used. {error}")
    return found


def _config_fields(path: Path) -> dict[str, Any] | None:
    """The card's fields in an aXeleRate configuration, or None if the file is something else."""
    try:
        content = json.loads(script_text(path))
    except (KpukitError, ValueError, RecursionError):
        return None
    match content:
        case {"model": {"type": "Detector", "anchors": [[[*_], *_], *_]}}:
            raise UsesYolo3(path.name)
        case {"model": {"type": "Detector", "anchors": list(anchors), "labels": list(labels)}}:
            return {"labels": read_labels([str(label) for label in labels]), "anchors": read_anchors(anchors)}
        case {"model": {"type": "Classifier", "labels": list(labels)}}:  # none, if they are the names of folders
            return {"labels": read_labels([str(label) for label in labels])} if labels else {}
    return None
