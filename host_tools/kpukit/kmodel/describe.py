"""All that can be said of a model without running it, as plain data."""

from dataclasses import asdict
from typing import Any

from kpukit.kmodel import limits
from kpukit.kmodel.builds import BUILDS
from kpukit.kmodel.card import stock_decoder_fault
from kpukit.kmodel.estimate import estimate
from kpukit.kmodel.files import ModelFile
from kpukit.kmodel.flashmap import MODELS
from kpukit.kmodel.layers import Convolution, Layer
from kpukit.kmodel.shapes import Pool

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
        "fits": cost.fits if model.takes_pictures else [],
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
