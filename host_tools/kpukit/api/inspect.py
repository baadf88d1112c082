"""Looking into a kmodel: its layers, its cost on the board and its card. Nothing slow is imported for it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from kpukit.core.card import Card
from kpukit.core.progress import counted
from kpukit.device.builds import BUILDS, builds_with_room
from kpukit.device.flashmap import MODELS
from kpukit.device.models import read_model
from kpukit.kmodel import limits
from kpukit.kmodel.card_fit import stock_decoder_fault, unused_outputs
from kpukit.kmodel.conversion import NotConvertible
from kpukit.kmodel.estimate import estimate, estimate_v4, layer_ms
from kpukit.kmodel.layers import Convolution, Layer
from kpukit.kmodel.model_file import ModelFile
from kpukit.kmodel.shapes import Pool, Shape
from kpukit.kmodel.v3 import Kmodel
from kpukit.kmodel.v4 import KmodelV4, parse_v4

if TYPE_CHECKING:
    from kpukit.inference.model import Model

_POOL_NAMES = {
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


class LayerSummary(NamedTuple):
    """One layer of a model.

    Attributes:
        type: What it does, such as "convolution 3x3, stride 2".
        runs_on: "KPU" or "CPU".
        shape: Of its output.
        bytes: Its share of the file.
        ms: Its estimated time on the board, in milliseconds.

    Example:
        >>> for layer in kpukit.inspect("chess").layers:
        ...     print(layer.type, layer.shape, layer.ms)
    """

    type: str
    runs_on: Literal["KPU", "CPU"]
    shape: Shape
    bytes: int
    ms: float


@dataclass(frozen=True, repr=False)
class Inspection:
    """What is in a kmodel, and what it costs on the board. Times are estimates, at 400 MHz.

    Attributes:
        version: Of the kmodel format, 3 or 4. The layers, time and memory of a v4 are those of the file as it is.
        converts: Whether kpukit can run it: true for a v3, and for a v4 that can be converted to one.
        bytes: The size of the file.
        input: The shape that it takes.
        outputs: The shape of each output.
        layers: In the order that they run.
        kpu_ms: The time of one whole run, in milliseconds.
        cpu_ms: The part of that time which CPU layers take.
        kpu_ram_bytes: The most that it uses of the KPU's 2 MiB.
        main_ram_bytes: What it needs of the heap, for itself and its working memory.
        fits: The MaixPy builds that have room for it beside the camera and the LCD.
        spare_bytes: The room that is left in each build. It is below zero where the model does not fit.
        card: Its labels, anchors and scores, or None if it has no card.
        pictures: How many it was "trained" on and how many were "held_out", or None if it does not say.
        notes: Whatever else its user should know.

    Example:
        >>> inspection = kpukit.inspect("chess")
        >>> print(inspection.kpu_ms, inspection.fits)
    """

    version: int
    converts: bool
    bytes: int
    input: Shape
    outputs: list[Shape]
    layers: list[LayerSummary]
    kpu_ms: float
    cpu_ms: float
    kpu_ram_bytes: int
    main_ram_bytes: int
    fits: list[str]
    spare_bytes: dict[str, int]
    card: Card | None
    pictures: dict[str, int] | None
    notes: list[str]

    def __repr__(self) -> str:
        layers = counted(len(self.layers), "layer")
        return f"<Inspection: input {self.input}, {layers}, {self.bytes:,} bytes, about {self.kpu_ms:.1f} ms>"

    def as_json(self) -> dict[str, Any]:
        """The same as plain data, as `inspect --json` prints it."""
        layers = [{"index": index, **layer._asdict()} for index, layer in enumerate(self.layers)]
        return asdict(self) | {"layers": layers}


def inspect(model: "str | Path | Model") -> Inspection:
    """List a model's layers, estimate its time and memory on the board, and read its card.

    Args:
        model: A .kmodel, a .kfpkg, a run folder, the name of a ready-made model, or a loaded model.

    Returns:
        All that the file tells.

    Raises:
        KpukitError: If it is no kmodel v3 or v4, or is damaged.

    Example:
        >>> for note in kpukit.inspect("mask.kmodel").notes:
        ...     print(note)
    """
    try:
        file = read_model(model)
    except NotConvertible as refusal:
        return _inspect_v4(parse_v4(refusal.data), None, [str(refusal)])
    if file.v4:
        return _inspect_v4(parse_v4(file.v4), file, [_conversion_note(file.kmodel), *_notes(file)])
    kmodel = file.kmodel
    cost = estimate(kmodel)
    layers = _summaries(kmodel)
    pictures = None
    if record := file.record:
        pictures = {"trained": len(record.trained), "held_out": len(record.held_out)}
    return Inspection(
        version=3,
        converts=True,
        bytes=file.stored_bytes,
        input=kmodel.input_shape,
        outputs=[output.shape for output in kmodel.outputs],
        layers=layers,
        kpu_ms=round(cost.total_ms, 2),
        cpu_ms=_cpu_ms(layers),
        kpu_ram_bytes=cost.kpu_ram_bytes,
        main_ram_bytes=cost.main_ram_bytes,
        fits=builds_with_room(cost.main_ram_bytes) if kmodel.takes_pictures else [],
        spare_bytes={name: build.spare_bytes(cost.main_ram_bytes) for name, build in BUILDS.items()},
        card=file.card,
        pictures=pictures,
        notes=_notes(file),
    )


def _inspect_v4(model: KmodelV4, converted: ModelFile | None, notes: list[str]) -> Inspection:
    cost = estimate_v4(model)
    layers = [
        LayerSummary(
            type=_title(node["layer"]) if node.is_on_kpu else node.title,
            runs_on="KPU" if node.is_on_kpu else "CPU",
            shape=shape,
            bytes=node.body_bytes,
            ms=round(ms, 3),
        )
        for node, shape, ms in zip(model.nodes, model.shapes, cost.layer_ms, strict=True)
    ]
    spare_bytes = {name: build.spare_bytes(cost.main_ram_bytes) for name, build in BUILDS.items() if build.kmodel_v4}
    return Inspection(
        version=4,
        converts=converted is not None,
        bytes=len(model.data),
        input=model.input_shape,
        outputs=model.output_shapes,
        layers=layers,
        kpu_ms=round(cost.total_ms, 2),
        cpu_ms=_cpu_ms(layers),
        kpu_ram_bytes=cost.kpu_ram_bytes,
        main_ram_bytes=cost.main_ram_bytes,
        fits=[name for name, spare in spare_bytes.items() if spare >= 0],
        spare_bytes=spare_bytes,
        card=converted.card if converted else None,
        pictures=None,
        notes=notes,
    )


def _conversion_note(kmodel: Kmodel) -> str:
    cost = estimate(kmodel)
    outputs = ", ".join(str(output.shape) for output in kmodel.outputs)
    builds = builds_with_room(cost.main_ram_bytes) if kmodel.takes_pictures else []
    return (
        f"It converts to v3, which predict, eval, card, pack and deploy then use. That gives {outputs} in about "
        f"{cost.total_ms:.1f} ms, needs {cost.main_ram_bytes >> 10:,} KiB, and fits: {', '.join(builds) or 'no build'}."
    )


def _cpu_ms(layers: list[LayerSummary]) -> float:
    return round(sum(layer.ms for layer in layers if layer.runs_on == "CPU"), 2)


def _summaries(kmodel: Kmodel) -> list[LayerSummary]:
    return [
        LayerSummary(
            type=_title(layer),
            runs_on="KPU" if isinstance(layer, Convolution) else "CPU",
            shape=shape,
            bytes=size,
            ms=round(layer_ms(layer), 3),
        )
        for layer, shape, size in zip(kmodel.layers, kmodel.shapes, kmodel.body_bytes, strict=True)
    ]


def _title(layer: Layer) -> str:
    if not isinstance(layer, Convolution):
        return layer.NAME
    shape = layer.shape
    kind = "depthwise" if shape.depthwise else "convolution"
    title = f"{kind} {shape.kernel}x{shape.kernel}"
    return f"{title}, {_POOL_NAMES[shape.pool]}" if shape.pool else title


def _notes(file: ModelFile) -> list[str]:
    kmodel, card = file.kmodel, file.card
    notes = list(file.notes)
    if (unused := unused_outputs(kmodel)) and unused not in notes:
        notes.append(unused)
    for index, layer in enumerate(kmodel.layers):
        if isinstance(layer, Convolution):
            for excess in limits.faults(layer.shape):
                notes.append(f"Layer {index} is outside the KPU's known limits: {excess}.")
    for index in kmodel.lost_activations:
        notes.append(
            f"MaixPy leaves out the ReLU of layer {index}, a fully connected one, and so does kpukit's simulator. "
            "CanMV applies it, and gives other results. For a model that is right on both, use `kpukit compile`."
        )
    if len(file.board_data) > len(MODELS):
        notes.append(f"It is larger than the {len(MODELS) >> 20} MiB of flash that is free for models.")
    if not kmodel.takes_pictures:
        notes.append("MaixPy cannot run it, as its first layer is not on the KPU. Kendryte's C SDK can.")
    elif card is None:
        notes.append("It has no card. For predict, eval and deploy, give it labels and anchors with `kpukit card`.")
    elif card.task == "detector" and (fault := stock_decoder_fault(card, kmodel)):
        notes.append(f"Only kpukit's firmware can decode it, not MaixPy's own run_yolo2: {fault}.")
    return notes
