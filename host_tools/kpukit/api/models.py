"""Opening a model to run it on the PC, and giving one a card."""

import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kpukit.core.card import Card
from kpukit.core.errors import KpukitError, UnusableCard
from kpukit.core.files import Outputs
from kpukit.core.geometry import Rect
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.labels_and_anchors import GivenAnchors, GivenLabels, read_anchors, read_labels
from kpukit.device.models import FoundModel, changed_card, find_model, has_own_card, read_model
from kpukit.device.packing import without_card
from kpukit.kmodel.card import with_card
from kpukit.kmodel.card_fit import unused_outputs
from kpukit.kmodel.model_file import ModelFile

if TYPE_CHECKING:  # it imports OpenCV, which `card`, `pack` and `flash` do not wait for
    from kpukit.inference.model import Model


def load(model: "str | Path | Model", *, reporter: Reporter = SILENT) -> "Model":
    """Open a model, to run it on the PC just as the board would.

    Args:
        model: A .kmodel, a .kfpkg that holds one, a run folder, a folder or zip from MaixHub, aXeleRate or CanMV, or
            the name of a ready-made model. A model that is loaded already is given back as it is.
        reporter: Is told of a download, and of what was assumed in making a card from a folder's files.

    Returns:
        The model.

    Raises:
        KpukitError: If it does not exist, is no kmodel v3, or is damaged.

    Example:
        >>> model = kpukit.load("runs/cups")
        >>> print(model.predict("desk.jpg"))
    """
    from kpukit.inference.model import Model

    return model if isinstance(model, Model) else Model(read_model(model, reporter))


def card(
    model: "str | Path | Model",
    out: str | Path,
    *,
    script: str | Path | None = None,
    labels: GivenLabels | None = None,
    anchors: GivenAnchors | None = None,
    threshold: float | None = None,
    iou: float | None = None,
    crop: Rect | None = None,
    invert: bool | None = None,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> Card:
    """Write a copy of a model with a new or changed card, so that `predict`, `evaluate` and `deploy` work on it.

    With anchors it is a YOLO2 detector, and without them a classifier. If the model has a card already, what you leave
    out is kept. Changing anything but the labels or the threshold drops its scores, which no longer hold.

    Args:
        model: A .kmodel, a .kfpkg, a folder or zip with one, the name of a ready-made model, or a loaded model.
        out: The .kmodel to write. One that exists is replaced if it has the same weights, or was made from `model`.
        script: The MaixPy or CanMV script that came with the model, or aXeleRate's .json. It is read, and never run.
            It gives whatever you leave out below. A folder's or a zip's own script is found without this.
        labels: The classes in the model's order: a list, names between commas, or a .txt file or data.yaml of them.
        anchors: A detector's widths and heights in grid cells: pairs, a flat list, text, or a .txt file.
        threshold: The score that a box must beat. A new card has 0.5.
        iou: The most that two boxes of one class may overlap. A new card has 0.3.
        crop: The x, y, width and height of the part of the 320x240 camera frame to use. A new card has the largest
            middle part that has the input's shape.
        invert: Whether to swap dark and light, as MNIST models need for ink on paper.
        overwrite: Whether to replace `out` whatever it is.
        reporter: Is told of what was assumed, of what the script does that kpukit does not, and of the camera's flips.

    Returns:
        The card that was written.

    Raises:
        KpukitError: If the card does not fit the model, the script can be read in two ways, or something would be lost
            with `out`.

    Example:
        >>> kpukit.card("mask.kmodel", "masks.kmodel", labels=["no_mask", "mask"], anchors="anchors.txt")
        >>> kpukit.card("m.kmodel", "pets.kmodel", script="boot.py")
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
        name = model.file.name
        found = FoundModel(Path(name), model.file.data, None)
        source: Path | int = zlib.crc32(without_card(found.data))  # it may have no file
    else:
        name = str(model)
        found = find_model(model, reporter)
        source = Path(model).resolve()
    file = _with_any_usable_card(found.data, name)
    data = file.data
    from_script = _script_fields(found, file, script, changes, reporter)
    changed = changed_card(file.kmodel, file.card, changes, from_script, name)
    if unused := unused_outputs(file.kmodel):
        reporter.warn(unused)

    def has_same_weights(path: Path) -> bool:
        return without_card(path.read_bytes()) == without_card(data)

    outputs = Outputs(out.parent, ("card", source), overwrite=overwrite, expendable=has_same_weights)
    outputs.write(out.name, with_card(data, changed))
    return changed


def _with_any_usable_card(data: bytes, name: str) -> ModelFile:
    """A card that cannot be used is dropped, since it is about to be replaced."""
    try:
        return ModelFile.from_bytes(data, name)
    except UnusableCard:
        return ModelFile.from_bytes(without_card(data), name)


def _script_fields(
    found: FoundModel, file: ModelFile, script: str | Path | None, given: dict[str, Any], reporter: Reporter
) -> dict[str, Any]:
    """The card's fields from the script that was given, or else from the model's folder."""
    if script is not None:
        from kpukit.device.projects import script_findings

        findings = script_findings(Path(script), found.path, file, given)
    elif found.project and not has_own_card(file):
        findings = found.project.findings(file, given)
    else:
        return {}
    for note in findings.notes:
        reporter.say(note)
    return findings.fields
