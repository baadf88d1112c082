"""Opening a model to run it on the PC, and giving one a card."""

import zlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kpukit.core.card import Card
from kpukit.core.errors import KpukitError, UnusableCard
from kpukit.core.files import Outputs
from kpukit.core.geometry import Rect
from kpukit.data.labels_and_anchors import GivenAnchors, GivenLabels, read_anchors, read_labels
from kpukit.device.models import model_bytes, read_model
from kpukit.device.packing import without_card
from kpukit.kmodel.card import check_takes_picture, new_card, with_card
from kpukit.kmodel.model_file import ModelFile
from kpukit.kmodel.v3 import parse

if TYPE_CHECKING:  # it imports OpenCV, which `card`, `pack` and `flash` do not wait for
    from kpukit.inference.model import Model

_KEEP_SCORES = {"labels", "threshold"}  # neither changes mAP or accuracy


def load(model: "str | Path | Model") -> "Model":
    """Open a model, to run it on the PC just as the board would.

    Args:
        model: A .kmodel, a .kfpkg that holds one, a run folder, or the name of a ready-made model. A model that is
            loaded already is given back as it is.

    Returns:
        The model.

    Raises:
        KpukitError: If it does not exist, is no kmodel v3, or is damaged.

    Example:
        >>> model = kpukit.load("runs/cups")
        >>> print(model.predict("desk.jpg"))
    """
    from kpukit.inference.model import Model

    return model if isinstance(model, Model) else Model(read_model(model))


def card(
    model: "str | Path | Model",
    out: str | Path,
    *,
    labels: GivenLabels | None = None,
    anchors: GivenAnchors | None = None,
    threshold: float | None = None,
    iou: float | None = None,
    crop: Rect | None = None,
    invert: bool | None = None,
    overwrite: bool = False,
) -> Card:
    """Write a copy of a model with a new or changed card, so that `predict`, `evaluate` and `deploy` work on it.

    With anchors it is a YOLO2 detector, and without them a classifier. If the model has a card already, what you leave
    out is kept. Changing anything but the labels or the threshold drops its scores, which no longer hold.

    Args:
        model: A .kmodel, a .kfpkg, a run folder, the name of a ready-made model, or a loaded model.
        out: The .kmodel to write. One that exists is replaced if it has the same weights, or was made from `model`.
        labels: The classes in the model's order: a list, names between commas, or a .txt file or data.yaml of them.
        anchors: A detector's widths and heights in grid cells: pairs, a flat list, text, or a .txt file.
        threshold: The score that a box must beat. A new card has 0.5.
        iou: The most that two boxes of one class may overlap. A new card has 0.3.
        crop: The x, y, width and height of the part of the 320x240 camera frame to use. A new card has the largest
            middle part that has the input's shape.
        invert: Whether to swap dark and light, as MNIST models need for ink on paper.
        overwrite: Whether to replace `out` whatever it is.

    Returns:
        The card that was written.

    Raises:
        KpukitError: If the card does not fit the model, or something would be lost with `out`.

    Example:
        >>> kpukit.card("mask.kmodel", "masks.kmodel", labels=["no_mask", "mask"], anchors="anchors.txt")
        >>> kpukit.card("runs/chess", "strict.kmodel", threshold=0.7)
    """
    given = {
        "labels": read_labels(labels) or None,
        "anchors": read_anchors(anchors) or None,
        "threshold": threshold,
        "iou": iou,
        "crop": crop,
        "invert": invert,
    }
    changes = {field: value for field, value in given.items() if value is not None}
    out = Path(out)
    if out.suffix.lower() != ".kmodel":
        raise KpukitError(f"{out} must end in .kmodel, or MaixPy will not load it. `kpukit pack` makes a .kfpkg of it.")
    if crop is not None and len(crop) != 4:
        raise KpukitError("`crop` is x, y, width and height. Give four numbers, like (48, 8, 224, 224).")
    if not isinstance(model, str | Path):
        data, name = model.file.data, model.file.name
        source: Path | int = zlib.crc32(without_card(data))  # it may have no file
    else:
        data, name = model_bytes(model), str(model)
        source = Path(model).resolve()
    changed = _changed_card(data, name, changes)

    def has_same_weights(path: Path) -> bool:
        return without_card(path.read_bytes()) == without_card(data)

    outputs = Outputs(out.parent, ("card", source), overwrite=overwrite, expendable=has_same_weights)
    outputs.write(out.name, with_card(data, changed))
    return changed


def _changed_card(data: bytes, name: str, changes: dict[str, Any]) -> Card:
    """The card in `data` with these fields changed, or a new one if it has none that can be used."""
    kmodel = parse(data, name)
    check_takes_picture(kmodel)
    try:
        old = ModelFile.from_bytes(data, name).card
    except UnusableCard:
        old = None
    labels = changes.get("labels", old.labels if old else ())
    anchors = changes.get("anchors", old.anchors if old else ())
    if not labels:
        raise KpukitError(f'{name} has no labels yet. Give `labels="A,B"`, and for a detector `anchors` too.')
    fresh = new_card(kmodel.input_shape, kmodel.outputs[0].shape, labels, anchors)
    changed = replace(old or fresh, task=fresh.task, **changes)
    if changes.keys() <= _KEEP_SCORES:
        return changed
    return replace(changed, scores={}, remark="")
