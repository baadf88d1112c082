"""Checks of a run's settings, as the user gives them or run.json holds them, so that a bad one is named at once."""

import re
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from kpukit.core.errors import KpukitError
from kpukit.device.settings import NOTHING
from kpukit.kmodel import limits
from kpukit.kmodel.card import check_room
from kpukit.training.layers import WIDTH, PlannedLayer, can_be_filtered
from kpukit.training.plan import SHRINKS, Plan

MOST_MINUTES = 10**4
_OPTION_RANGES = {"epochs": (1, 10**5), "minutes": (0.01, MOST_MINUTES), "batch": (2, 256), "seed": (0, 10**9)}
_PLAN_RANGES = {"batch": (1, 256), "epochs": (1, 10**5), "epoch_pictures": (1, 10**8), "seed": (0, 10**9)}
_LARGEST_NUMBER = 10**30
_MOST_LAYERS = 200
_LAYER_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
_RESERVED_NAMES = ("head", "shrink")


def check_options(
    epochs: int | None, minutes: float | None = None, batch: int | None = None, size: str = "m", seed: int = 0
) -> None:
    """Make sure that these arguments of `train` are in range, and agree.

    Raises:
        KpukitError: Naming the first that is not.
    """
    if epochs is not None and minutes is not None:
        raise KpukitError("`epochs` and `minutes` both say how long to train. Give one of them.")
    given = {"epochs": epochs, "minutes": minutes, "batch": batch, "seed": seed}
    for name, value in given.items():
        low, high = _OPTION_RANGES[name]
        if value is not None and not low <= value <= high:
            raise KpukitError(f"`{name}={value}` is out of range. Give {low} to {high:,}, or leave it out.")
    if size not in WIDTH:
        raise KpukitError(f"There is no size {size!r}. Give one of {', '.join(WIDTH)}.")


def check_types(record: Any) -> None:
    """Make sure that every field of a dataclass, and of those within it, is what its annotation says.

    Raises:
        ValueError: Naming the first field that is not.
    """
    hints = get_type_hints(type(record))
    for each in fields(record):
        value = getattr(record, each.name)
        if not _conforms(value, hints[each.name]):
            raise ValueError(f"{each.name} is {value!r:.40}")


def check_plan(plan: Plan) -> None:
    """Make sure that a plan of the right types can be built, trained and compiled.

    Raises:
        ValueError: Naming a value that is out of range.
        KpukitError: If the KPU cannot run its layers, or its labels do not fit a card.
    """
    card = plan.card
    for name, (low, high) in _PLAN_RANGES.items():
        value = getattr(plan, name)
        if not low <= value <= high:
            raise ValueError(f"{name} is {value}")
    if not 0 <= plan.negative_share < 1:
        raise ValueError(f"negative_share is {plan.negative_share}")
    classifies_negatives = card.task == "classifier" and plan.negative_share > 0
    if (plan.adds_nothing or classifies_negatives) and NOTHING not in map(str.casefold, card.labels):
        raise ValueError(f"its labels lack {NOTHING}")
    if plan.shrink not in SHRINKS or min(plan.working_size) < 1 or card.grey:
        raise ValueError(f"a colour input of {card.input_size} cannot have shrink {plan.shrink}")
    _check_layers(plan)
    check_room(card)


def _check_layers(plan: Plan) -> None:
    names = [layer.name for layer in plan.layers] + list(_RESERVED_NAMES)
    if not plan.layers or len(set(names)) != len(names):
        raise ValueError("its layers must each have a name of their own")
    if len(plan.layers) > _MOST_LAYERS:
        raise ValueError(f"it has over {_MOST_LAYERS} layers")
    frozen_count = sum(layer.frozen for layer in plan.layers)
    for number, layer in enumerate(plan.layers):
        is_frozen_in_turn = layer.frozen == (number < frozen_count)
        earliest_source = 0 if layer.frozen else frozen_count  # the frozen layers hand on only their last map
        skips_in_reach = 0 <= layer.skip <= number + 1 - earliest_source
        if not (_has_sound_sizes(layer) and _LAYER_NAME.fullmatch(layer.name) and is_frozen_in_turn and skips_in_reach):
            raise ValueError(f"layer {layer.name!r} cannot be built")
    may_filter = plan.card.task == "detector" and can_be_filtered(plan.layers, len(plan.card.labels))
    if plan.filters_lookalikes and not may_filter:
        raise ValueError("its layers cannot have a look-alike filter")
    limits.check(plan.shapes)


def _has_sound_sizes(layer: PlannedLayer) -> bool:
    return layer.stride in (1, 2) and layer.kernel in (1, 3) and 1 <= layer.channels <= limits.MAX_CHANNELS


def _conforms(value: Any, hint: Any) -> bool:
    kind = get_origin(hint) or hint
    parts = get_args(hint)
    if kind in (Union, UnionType):
        return any(_conforms(value, part) for part in parts)
    if kind is Literal:
        return value in parts
    if kind in (int, float):  # a bool is no number here, but the NaN of a loss that diverged is one
        return type(value) in (int, kind) and not abs(value) > _LARGEST_NUMBER
    if not isinstance(value, kind):
        return False
    if is_dataclass(value):
        check_types(value)
    elif kind is dict:
        key_hint, item_hint = parts
        return all(_conforms(key, key_hint) and _conforms(item, item_hint) for key, item in value.items())
    elif kind is list or ... in parts:
        return all(_conforms(item, parts[0]) for item in value)
    elif kind is tuple:
        return len(value) == len(parts) and all(map(_conforms, value, parts))
    return True
