"""Gives a kmodel a card, or changes the one that it has."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kpukit.errors import KpukitError
from kpukit.files import write_atomically
from kpukit.kmodel.card import Card, UnusableCard, check_takes_picture, new_card, with_card
from kpukit.kmodel.files import ModelFile, model_bytes
from kpukit.kmodel.v3 import parse

_KEEP_SCORES = {"labels", "threshold"}  # neither changes mAP or accuracy


def give_card(model: str | Path, out: Path, **changes: Any) -> Card:
    """Write `model` to `out` with these fields of `Card`. Other fields stay as they were, or take their defaults."""
    if out.suffix.lower() != ".kmodel":
        raise KpukitError(f"{out} must end in .kmodel, or MaixPy will not load it. `kpukit pack` makes a .kfpkg of it.")
    data = model_bytes(model)
    kmodel, old = parse(data, str(model)), None
    check_takes_picture(kmodel)
    with suppress(UnusableCard):
        old = ModelFile.from_bytes(data, str(model)).card
    if not old and "labels" not in changes:
        raise KpukitError(f"{model} has no labels yet. Give --labels A,B, and for a detector --anchors too.")
    known: dict[str, Any] = {"labels": old.labels, "anchors": old.anchors} | changes if old else changes
    fresh = new_card(kmodel.input_shape, kmodel.outputs[0].shape, known["labels"], known.get("anchors", ()))
    card = replace(old or fresh, task=fresh.task, **changes)
    if old and not changes.keys() <= _KEEP_SCORES:
        card = replace(card, scores={})
    write_atomically(out, with_card(data, card))
    return card
