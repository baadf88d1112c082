"""The jobs that open a model: `load`, `inspect` and `card`."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from kpukit.core.card import Card
from kpukit.core.errors import KpukitError, UnusableCard
from kpukit.core.files import Outputs
from kpukit.device.builds import BUILDS, builds_with_room
from kpukit.device.flashmap import MODELS
from kpukit.device.models import model_bytes, read_model
from kpukit.device.packing import without_card
from kpukit.inference.model import Model
from kpukit.kmodel import limits
from kpukit.kmodel.card import check_takes_picture, new_card, stock_decoder_fault, with_card
from kpukit.kmodel.estimate import estimate
from kpukit.kmodel.layers import Convolution, Layer
from kpukit.kmodel.model_file import ModelFile
from kpukit.kmodel.shapes import Pool
from kpukit.kmodel.v3 import parse


def load(model: str | Path) -> Model:
    """Open a .kmodel, a .kfpkg that holds one, a run folder, or a ready-made model by its name."""
    return Model(read_model(model))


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


_POOLS = {
    Pool.MAX_2: "max pool 2",
    Pool.MEAN_2: "mean pool 2",
    Pool.MAX_4: "max pool 4",
    Pool.MEAN_4: "mean pool 4",
    Pool.TOP_LEFT_2: "stride 2",
    Pool.TOP_RIGHT_2: "stride 2 (odd columns)",
    Pool.TOP_LEFT_4: "stride 4",
    Pool.MEAN_2_STRIDE_1: "mean pool 2, stride 1",
    Pool.MAX_2_STRIDE_1: "max pool 2, stride 1",
}


def describe(file: ModelFile) -> dict[str, Any]:
    """Shapes are channels, height, width. `kpu_ms` is one whole run, of which `cpu_ms` is spent in CPU layers."""
    model, cost, record = file.kmodel, estimate(file.kmodel), file.record
    layers: list[dict[str, Any]] = [
        {
            "index": index,
            "type": _title(layer),
            "runs_on": "KPU" if isinstance(layer, Convolution) else "CPU",
            "shape": model.shapes[index],
            "bytes": model.body_bytes[index],
            "ms": round(cost.layer_ms[index], 3),
        }
        for index, layer in enumerate(model.layers)
    ]
    return {
        "version": 3,
        "bytes": file.stored_bytes,
        "input": model.input_shape,
        "outputs": [output.shape for output in model.outputs],
        "layers": layers,
        "kpu_ms": round(cost.total_ms, 2),
        "cpu_ms": round(sum(layer["ms"] for layer in layers if layer["runs_on"] == "CPU"), 2),
        "kpu_ram_bytes": cost.kpu_ram_bytes,
        "main_ram_bytes": cost.main_ram_bytes,
        "fits": builds_with_room(cost.main_ram_bytes) if model.takes_pictures else [],
        "spare_bytes": {name: build.spare_bytes(cost.main_ram_bytes) for name, build in BUILDS.items()},
        "card": file.card and asdict(file.card),
        "pictures": record and {"trained": len(record.trained), "held_out": len(record.held_out)},
        "notes": _notes(file),
    }


def _title(layer: Layer) -> str:
    if not isinstance(layer, Convolution):
        return layer.NAME
    shape = layer.shape
    title = f"{'depthwise' if shape.depthwise else 'convolution'} {shape.kernel}x{shape.kernel}"
    return f"{title}, {_POOLS[shape.pool]}" if shape.pool else title


def _notes(file: ModelFile) -> list[str]:
    model, card = file.kmodel, file.card
    notes = [
        f"Layer {index} is outside the KPU's known limits: {fault}."
        for index, layer in enumerate(model.layers)
        if isinstance(layer, Convolution)
        for fault in limits.faults(layer.shape)
    ]
    if len(file.board_data) > len(MODELS):
        notes.append(f"It is larger than the {len(MODELS) >> 20} MiB of flash that is free for models.")
    if not model.takes_pictures:
        notes.append("MaixPy cannot run it, as its first layer is not on the KPU. Kendryte's C SDK can.")
    elif card is None:
        notes.append("It has no card. For predict, eval and deploy, give it labels and anchors with `kpukit card`.")
    elif card.task == "detector" and (fault := stock_decoder_fault(card, model)):
        notes.append(f"Only kpukit's firmware can decode it, not MaixPy's own run_yolo2: {fault}.")
    return notes
