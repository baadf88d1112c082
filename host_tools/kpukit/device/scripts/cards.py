"""Chooses a card's values from all that a script, and the files beside it, say about a model."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from kpukit.core.card import BOX_VALUES
from kpukit.core.errors import KpukitError
from kpukit.core.progress import counted
from kpukit.data.formats.base import without_numbers
from kpukit.data.labels_and_anchors import read_anchors
from kpukit.device.scripts.calls import NamedList, ScriptTask
from kpukit.device.scripts.capture import fitting_views, flip_flags, framing
from kpukit.device.scripts.tracer import Trace
from kpukit.device.scripts.values import is_plain, options
from kpukit.kmodel.v3 import Kmodel

Anchors = tuple[tuple[float, float], ...]

_LABELS_NAME = re.compile(r"label|lable|class|calss|names?\b", re.IGNORECASE)
_FILE_NAME = re.compile(r".*\.(wav|mp3|jpe?g|bmp|png|txt)", re.IGNORECASE)
_SHOWN_LENGTH = 60


@dataclass
class Findings:
    """What is known of a model from elsewhere than its file.

    Attributes:
        fields: Values for its card, by name.
        notes: What the user should know about them.
    """

    fields: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class UsesYolo3(KpukitError):
    """A script or a configuration is for a YOLOv3 detector."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} decodes the model as YOLOv3, and kpukit decodes YOLO2 only. "
            "Train a model of the same data: kpukit train DATA"
        )


def loads_file(task: ScriptTask, model: Path) -> bool:
    """Whether a script loads this task from a file of the model's name."""
    paths = [source for source in options(task.source) if isinstance(source, str)]
    return any(PurePosixPath(path).name.lower() == model.name.lower() for path in paths)


def read_traces(
    traces: Sequence[Trace], model: Path, kmodel: Kmodel, given: dict[str, Any], known: Findings
) -> Findings:
    """Take a card's values from scripts.

    Args:
        traces: The scripts, of which at least one loads a model.
        model: The model's file, whose name tells it from others in a script.
        kmodel: Its layers, whose shapes do that too.
        given: The card's fields that the user has given. No script is asked for those.
        known: Labels and anchors from elsewhere, for a script that has none.

    Returns:
        The fields that were found, and notes on what was assumed or cannot be copied.

    Raises:
        KpukitError: If no model in the scripts is like this one, or a value is missing or could be several.
    """
    return _Reader(traces, model, kmodel, given, known).read()


class _Reader:
    def __init__(
        self, traces: Sequence[Trace], model: Path, kmodel: Kmodel, given: dict[str, Any], known: Findings
    ) -> None:
        self._traces = traces
        self._given = given
        self._known = known.fields
        self._name = " with ".join(trace.name for trace in traces)
        self._output = kmodel.outputs[0].shape
        self._input_size = (kmodel.input_shape.width, kmodel.input_shape.height)
        self._tasks = self._tasks_for(model)
        self._found = Findings()

    def read(self) -> Findings:
        for trace in self._traces:
            if trace.faulty_lines:
                self._note(f"Line {trace.faulty_lines[0]} of {trace.name} is not valid Python. The rest was read.")
        if any(task.is_yolo3 for task in self._tasks):
            raise UsesYolo3(self._name)
        if calls := [arguments for task in self._tasks for arguments in task.yolo]:
            self._read_decoding(calls)
        if "labels" not in self._given:
            self._read_labels()
        self._read_capture()
        for name, known in self._known.items():
            if self._found.fields.get(name, known) != known and len(known) == len(self._found.fields[name]):
                self._note(f"The {name} are those in {self._name}. Others came with the model: {_shown(known)}.")
        return self._found

    def _tasks_for(self, model: Path) -> list[ScriptTask]:
        """The script's uses of this model: those that name its file, or else those that its shapes allow."""
        tasks = [task for trace in self._traces for task in trace.tasks]
        named = [task for task in tasks if loads_file(task, model)] or tasks
        fitting = [task for task in named if self._fits(task)]
        if not fitting:
            width, height = self._input_size
            raise KpukitError(
                f"{self._name} is for another model: it runs none that takes {width}x{height} pictures and gives "
                f"{self._output}. Give the script that came with this one, or give `labels` and `anchors`."
            )
        return [task for task in fitting if task.views] or fitting

    def _fits(self, task: ScriptTask) -> bool:
        if task.views and not fitting_views(task, self._input_size):
            return False
        if self._output.area == 1:
            return not task.yolo
        counts = [len(anchors) for arguments in task.yolo for anchors in _anchors_in(arguments)]
        return not counts or any(self._output.channels % count == 0 for count in counts)

    def _read_decoding(self, calls: list[dict[str, Any]]) -> None:
        anchors = [each for arguments in calls for each in _anchors_in(arguments)]
        self._settle("anchors", anchors or [self._known.get("anchors")])
        if not (self._found.fields.get("anchors") or "anchors" in self._given):
            raise KpukitError(f"{self._name} gets its anchors in a way that cannot be followed. Give `anchors`.")
        for name, parameter in (("threshold", "threshold"), ("iou", "nms_value")):
            values = [value for arguments in calls for value in options(arguments.get(parameter))]
            numbers = [value for value in values if isinstance(value, int | float)]
            self._settle(name, numbers)
            if not numbers and name not in self._given:
                self._note(f"The {name} in {self._name} cannot be followed, so the usual one is used.")

    def _read_labels(self) -> None:
        anchors = self._given.get("anchors") or self._found.fields.get("anchors")
        count = self._output.channels // len(anchors) - BOX_VALUES if anchors else self._output.size
        if count < 1:
            raise KpukitError(f"The model's {self._output} output has no classes in its boxes, and kpukit needs one.")
        looked_up = _label_lists(each for task in self._tasks for each in task.lists)
        named = _label_lists(each for trace in self._traces for each in trace.lists if _LABELS_NAME.search(each.name))
        elsewhere = [self._known["labels"]] if "labels" in self._known else []
        with_spare = [labels[:-1] for labels in looked_up]  # a last name for "none of these"
        for lists in (looked_up, with_spare, elsewhere, named):
            if fitting := [labels for labels in lists if len(labels) == count]:
                self._settle("labels", [self._distinct(labels) for labels in fitting])
                if lists is with_spare:
                    self._note(f"{self._name} has one label more than the model has classes. Its last is left out.")
                elif looked_up and lists is not looked_up:
                    self._note(
                        f"{self._name} has {counted(len(looked_up[0]), 'label')} for {counted(count, 'class')}, "
                        f"so these are used instead: {_shown(fitting[0])}."
                    )
                return
        may_be_classifier = self._output.area == 1
        if (wrong := looked_up or elsewhere) and (anchors or may_be_classifier):
            raise KpukitError(
                f"The model has {counted(count, 'class')}, but {counted(len(wrong[0]), 'label')} came with it "
                f"({_shown(wrong[0])}). Give the script that was made for this model, or give `labels`."
            )
        is_classifier = may_be_classifier and any(task.takes_best for task in self._tasks)
        if not (anchors or is_classifier):
            raise KpukitError(
                f"{self._name} does not use the model as a YOLO2 detector or as a classifier, which are the kinds "
                "that can have a card. If it is one of them, give `labels`."
            )
        labels = ("object",) if count == 1 else tuple(map(str, range(count)))
        self._found.fields["labels"] = labels
        self._note(f"{self._name} names no classes, so they are called: {_shown(labels)}. Give `labels` to name them.")

    def _distinct(self, labels: tuple[str, ...]) -> tuple[str, ...]:
        """A script may show two classes by one name, as ImageNet's two cranes. A card must tell them apart."""
        seen: Counter[str] = Counter()
        names = []
        for label in labels:
            seen[label] += 1
            names.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
        if repeats := [name for name in names if name not in labels]:
            self._note(f"Classes that share a name in {self._name} were numbered: {_shown(repeats)}.")
        return tuple(names)

    def _read_capture(self) -> None:
        uses = [(task, view) for task in self._tasks for view in fitting_views(task, self._input_size)]
        from_camera = [(task, view) for task, view in uses if view.area] or uses
        views = [view for _, view in from_camera]
        self._settle("invert", [view.invert for view in views])
        if "crop" not in self._given:
            framings = [each for task, view in from_camera if (each := framing(task, view, self._input_size))]
            self._settle("crop", [each["crop"] for each in framings])
            if framings:
                self._found.fields |= framings[0]
            else:
                self._note(
                    f"{self._name} does not give the model a plain, fixed part of the camera frame. "
                    "The middle is used. Give `crop` for another part."
                )
        if filters := sorted({name for view in views for name in view.filters}):
            self._note(f"{self._name} also calls {', '.join(filters)} on the picture. kpukit does not.")
        if flips := " or ".join(sorted({flip_flags(view) for view in views} - {""})):
            self._note(f"{self._name} flips the camera. If yours is mounted the same way: kpukit deploy MODEL {flips}")

    def _settle(self, name: str, readings: Iterable[Any]) -> None:
        """Take a field's value, unless the user gave it. There must be no more than one."""
        different = list(dict.fromkeys(reading for reading in readings if reading is not None))
        if name in self._given or not different:
            return
        if len(different) > 1:
            choices = " or ".join(f"({_shown(reading)})" for reading in different)
            raise KpukitError(f"In {self._name}, this model's {name} could be {choices}. Say which with `{name}`.")
        self._found.fields[name] = different[0]

    def _note(self, text: str) -> None:
        if text not in self._found.notes:
            self._found.notes.append(text)


def _anchors_in(arguments: dict[str, Any]) -> list[Anchors]:
    """The anchors that a call of `init_yolo2` may have. MaixPy and CanMV both count them in cells of the last layer."""
    readings = []
    for sides in options(arguments.get("anchor")):
        if isinstance(sides, list | tuple) and sides and is_plain(sides):
            with suppress(KpukitError):
                readings.append(read_anchors(sides))
    return [anchors for anchors in readings if anchors]


def _label_lists(lists: Iterable[NamedList]) -> list[tuple[str, ...]]:
    """The lists that may be labels. Sounds to play are not, and a list that is called so goes before any other."""
    possible = [each for each in lists if not all(_FILE_NAME.fullmatch(text) for text in each.texts)]
    likely = [each for each in possible if _LABELS_NAME.search(each.name)] or possible
    labels = []
    for each in likely:
        texts = [text.strip() for text in each.texts]
        while texts and not texts[-1]:  # a file's last lines
            texts.pop()
        labels.append(tuple(text or str(number) for number, text in enumerate(without_numbers(texts))))
    return labels


def _shown(value: Any) -> str:
    if not isinstance(value, tuple | list):
        return f"{value:g}" if isinstance(value, float) else str(value)
    text = ",".join(map(_shown, value))
    return text if len(text) <= _SHOWN_LENGTH else f"{text[:_SHOWN_LENGTH]}..."
