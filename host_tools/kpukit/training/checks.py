"""Checks of what is read from a run.json, so that a bad value is named at once and not met in the middle of a job."""

import re
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from kpukit.device.settings import NOTHING
from kpukit.kmodel import limits
from kpukit.kmodel.card import check_room
from kpukit.training.plan import Plan

_PLAN_RANGES = {"batch": (1, 256), "epochs": (1, 10**5), "epoch_pictures": (1, 10**8), "seed": (0, 10**9)}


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


def _conforms(value: Any, hint: Any) -> bool:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return any(_conforms(value, part) for part in parts)
    if kind is Literal:
        return value in parts
    if kind in (int, float):
        return type(value) in (int, kind) and not abs(value) > 10**30
    if not isinstance(value, kind):
        return False
    if is_dataclass(value):
        check_types(value)
    elif kind is dict:
        return all(_conforms(key, parts[0]) and _conforms(item, parts[1]) for key, item in value.items())
    elif kind is list or ... in parts:
        return all(_conforms(item, parts[0]) for item in value)
    elif kind is tuple:
        return len(value) == len(parts) and all(map(_conforms, value, parts))
    return True


def check_plan(plan: Plan) -> None:
    """Make sure that a plan of the right types can be built, trained and compiled.

    Raises:
        ValueError: Naming a value that is out of range.
        KpukitError: If the KPU cannot run its layers, or its labels do not fit a card.
    """
    for name, (low, high) in _PLAN_RANGES.items():
        if not low <= getattr(plan, name) <= high:
            raise ValueError(f"{name} is {getattr(plan, name)}")
    if not 0 <= plan.negative_share < 1:
        raise ValueError(f"negative_share is {plan.negative_share}")
    teaches_nothing = plan.adds_nothing or (plan.negative_share and plan.card.task == "classifier")
    if teaches_nothing and NOTHING not in map(str.casefold, plan.card.labels):
        raise ValueError(f"its labels lack {NOTHING}")
    if plan.shrink not in (1, 2, 4) or min(plan.working_size) < 1 or plan.card.grey:
        raise ValueError(f"a colour input of {plan.card.input_size} cannot have shrink {plan.shrink}")
    names = [layer.name for layer in plan.layers]
    if not names or len({*names, "head", "shrink"}) != len(names) + 2:
        raise ValueError("its layers must each have a name of their own")
    for layer in plan.layers:
        if not re.fullmatch(r"[A-Za-z]\w*", layer.name, re.ASCII) or layer.stride not in (1, 2) or layer.channels < 1:
            raise ValueError(f"layer {layer.name!r} cannot be built")
    limits.check(plan.shapes)
    check_room(plan.card)
