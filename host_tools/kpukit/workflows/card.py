"""Gives a kmodel a card, or changes the one that it has."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kpukit.board.packing import without_card
from kpukit.errors import KpukitError
from kpukit.files import Outputs
from kpukit.kmodel.card import Card, UnusableCard, check_takes_picture, new_card, with_card
from kpukit.kmodel.files import ModelFile, model_bytes
from kpukit.kmodel.v3 import parse

_KEEP_SCORES = {"labels", "threshold"}  # neither changes mAP or accuracy


def give_card(model: str | Path, out: Path, *, overwrite: bool = False, **changes: Any) -> Card:
    """Write a model with a new or changed card.

    Args:
        model: Any MODEL.
        out: The .kmodel to write. One that exists is replaced if it has the same weights, or was made from `model`.
        overwrite: Replace whatever `out` is.
        **changes: Fields of `Card`. The others stay as they were, or take their defaults.

    Returns:
        The card that was written.

    Raises:
        KpukitError: If the card does not fit the model, or something would be lost with `out`.
    """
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
        card = replace(card, scores={}, remark="")

    def same_weights(path: Path) -> bool:
        return without_card(path.read_bytes()) == without_card(data)

    outputs = Outputs(out.parent, ("card", Path(model).resolve()), overwrite=overwrite, spare=same_weights)
    outputs.write(out.name, with_card(data, card))
    return card
