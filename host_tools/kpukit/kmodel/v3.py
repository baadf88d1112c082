"""Reads kmodel v3, the one version that every MaixPy build loads, and checks every address and size in it."""

import struct
from dataclasses import dataclass, replace
from functools import cached_property

from kpukit.core.errors import KpukitError
from kpukit.kmodel import layers as kinds
from kpukit.kmodel.layers import CPU_LAYERS, U8, Convolution, Layer, Tensor
from kpukit.kmodel.registers import Registers
from kpukit.kmodel.shapes import KPU_LINES, Shape
from kpukit.onboard import cardreader

V3_MAGIC, LATER_MAGIC = b"\3\0\0\0", b"LDMK"
HEADER = struct.Struct("<7I")  # version, flags, arch, layers, lowest KPU line, main memory bytes, outputs
CONV_HEAD = struct.Struct("<6I")  # flags, target, then file offsets of registers, weights, batch norm, activation
CONV_ALIGNMENTS = (8, 128, 128, 256)  # of those four offsets
MAX_MAIN_BYTES = 6 << 20  # the whole general RAM

# The registers by which the chip walks through memory, all of which follow from the layer's shape.
_GEOMETRY = (
    *("out_width", "out_height", "total_bytes"),
    *("in_channel_lines", "in_row_lines", "in_pack", "out_channel_lines", "out_row_lines", "out_pack"),
)


@dataclass(frozen=True, eq=False)
class Kmodel:
    layers: tuple[Layer, ...]
    output_ranges: tuple[tuple[int, int], ...]  # address and byte count in main memory
    main_bytes: int
    body_bytes: tuple[int, ...]  # each layer's share of the file
    length: int  # of the file as a board loads it; a card starts here

    @property
    def convolutions(self) -> list[Convolution]:
        return [layer for layer in self.layers if isinstance(layer, Convolution)]

    @property
    def takes_pictures(self) -> bool:
        """MaixPy runs only models that start on the KPU. The C SDK also feeds floats to a fully connected layer."""
        return isinstance(self.layers[0], Convolution)

    @property
    def input_shape(self) -> Shape:
        first = self.layers[0]
        return first.shape.input if isinstance(first, Convolution) else first.reads()[0].shape

    @cached_property
    def shapes(self) -> list[Shape]:
        """Of each layer's output. Layers that know only a count take their shape from what they read."""
        held: dict[int, Shape] = {}
        shapes = []
        for layer in self.layers:
            shapes.append(_output_shape(layer, [held.get(t.address, t.shape) for t in layer.reads()]))
            if written := layer.writes():
                held[written.address] = shapes[-1]
        return shapes

    @cached_property
    def outputs(self) -> list[Tensor]:
        made = {
            (written.address, written.nbytes): replace(written, shape=shape)
            for layer, shape in zip(self.layers, self.shapes, strict=True)
            if (written := layer.writes())
        }
        return [made.get((address, size), Tensor(address, Shape(size), U8)) for address, size in self.output_ranges]


def _output_shape(layer: Layer, inputs: list[Shape]) -> Shape:
    if isinstance(layer, Convolution):
        return layer.shape.output
    if isinstance(layer, kinds.ToKpu):
        return layer.output
    written = layer.writes()
    assert written
    if isinstance(layer, kinds.Flatten | kinds.FullyConnected | kinds.WindowPool | kinds.Resize):
        return written.shape
    joined = inputs[0]
    if isinstance(layer, kinds.Concat):
        joined = joined._replace(channels=sum(shape.channels for shape in inputs))
    return joined if joined.size == written.shape.size else written.shape


def parse(data: bytes, name: str = "The model") -> Kmodel:
    """Bytes past the model's end, such as a card, are ignored. Raises `KpukitError`, starting with `name`."""
    _check_version(data, name)
    try:
        return _parse(data)
    except (ValueError, cardreader.CardError) as fault:
        raise KpukitError(f"{name} is damaged: {fault}. Copy or download it again, or compile it anew.") from None


def _check_version(data: bytes, name: str) -> None:
    if data[:4] == LATER_MAGIC:
        version = int.from_bytes(data[4:8], "little")
        maker = {4: " (from nncase 0.2)", 5: " (from nncase 1.x), which no MaixPy loads"}.get(version, "")
        raise KpukitError(
            f"{name} is a kmodel v{version}{maker}. kpukit runs v3, which every MaixPy build loads. Make one from "
            "the original Keras, TFLite or ONNX network: kpukit compile NETWORK --data DATA --out model.kmodel"
        )
    if data[:4] != V3_MAGIC:
        raise KpukitError(
            f"{name} is {'not a kmodel' if data else 'empty'}. Give a .kmodel or .kfpkg file, such as the "
            "model.kmodel that `kpukit train` or `kpukit compile` writes."
        )


def _parse(data: bytes) -> Kmodel:
    def read(offset: int, count: int) -> bytes:
        if offset + count > len(data):
            raise ValueError(f"it is cut short at {len(data):,} bytes, inside its header")
        return data[offset : offset + count]

    table = cardreader.layer_table(read)
    _, flags, _, _, _, main_bytes, output_count = HEADER.unpack_from(data)
    length = table[-1][1] + table[-1][2]
    if length - len(data) >= 8:  # the vendor's compiler leaves off the last body's padding
        raise ValueError(f"it is cut short, with {len(data):,} of its {length:,} bytes")
    if main_bytes > MAX_MAIN_BYTES:
        raise ValueError(f"it asks for {main_bytes:,} bytes of working memory, more than the chip has")
    layers = []
    for index, (kind, offset, size) in enumerate(table):
        try:
            layers.append(_parse_layer(kind, data[offset : offset + size], offset, 1 if flags & 1 else 2))
            _check_layer(layers[-1], main_bytes)
        except ValueError as fault:
            raise ValueError(f"in layer {index}, {fault}") from None
    if not isinstance(layers[0], Convolution | kinds.FullyConnected):
        raise ValueError(f"it starts with a {layers[0].NAME} layer, which the runtime cannot feed")
    outputs = tuple(struct.iter_unpack("<2I", read(HEADER.size, 8 * output_count)))
    for address, size in outputs:
        _check_tensor(Tensor(address, Shape(size), U8), main_bytes)
    return Kmodel(tuple(layers), outputs, main_bytes, tuple(size for _, _, size in table), length)


def _parse_layer(kind: int, body: bytes, offset: int, weight_bytes: int) -> Layer:
    if offset % 4:
        raise ValueError("the body is not aligned")
    if kind in CPU_LAYERS:
        return CPU_LAYERS[kind].unpack(body)
    if kind != Convolution.TYPE:
        raise ValueError(f"the type is {kind}, which the K210's runtime does not have")
    if len(body) < CONV_HEAD.size:
        raise ValueError("its fields are cut short")
    flags, target, *starts = CONV_HEAD.unpack_from(body)
    if any(start % step or start < offset for start, step in zip(starts, CONV_ALIGNMENTS, strict=True)):
        raise ValueError("its tables are not where the KPU can fetch them")
    registers, weights, batch_norm, activation = (body[start - offset :] for start in starts)
    layer = Convolution.unpack(registers, weights, batch_norm, activation, weight_bytes)
    return replace(layer, target=target) if flags & 1 else layer


def _check_layer(layer: Layer, main_bytes: int) -> None:
    if isinstance(layer, kinds.Concat) and layer.count > cardreader.MAX_LAYERS:
        raise ValueError(f"it joins {layer.count:,} inputs")
    for tensor in filter(None, (*layer.reads(), layer.writes())):
        _check_tensor(tensor, main_bytes)
    if isinstance(layer, Convolution):
        _check_convolution(layer)
    elif isinstance(layer, kinds.ToKpu):
        _check_lines(layer.line, layer.output)
    elif isinstance(layer, kinds.WindowPool):
        _check_pool(layer)
    elif isinstance(layer, kinds.QuantizedAdd) and not all(
        0 <= shift < 64 for shift in (layer.source_shift, layer.other_shift, layer.out_shift)
    ):
        raise ValueError("a shift is out of range")


def _check_tensor(tensor: Tensor, main_bytes: int) -> None:
    if not tensor.nbytes or tensor.address % 8 or tensor.address + tensor.nbytes > main_bytes:
        raise ValueError(
            f"{tensor.nbytes:,} bytes at address {tensor.address:,} are not an aligned part of "
            f"its {main_bytes:,} bytes of working memory"
        )


def _check_lines(line: int, shape: Shape) -> None:
    if line + shape.lines > KPU_LINES:
        raise ValueError(f"a {shape} map runs past the end of KPU RAM")


def _check_convolution(layer: Convolution) -> None:
    r, shape = layer.registers, layer.shape
    expected = Registers.for_shape(shape)
    if any(getattr(r, name) != getattr(expected, name) for name in _GEOMETRY):
        raise ValueError("the sizes in its registers disagree")
    if shape.depthwise and r.in_channels != r.out_channels:
        raise ValueError("a depthwise convolution changes the channel count")
    if r.loads * r.channels_per_load < r.out_channels:
        raise ValueError(f"the KPU would load weights for only some of its {r.out_channels} channels")
    if r.pad_type or r.bypass or r.full_add or layer.activation.shift.max() > 63:
        raise ValueError("it uses a mode of the KPU that no compiler writes")
    _check_lines(r.source_line, shape.input)
    _check_lines(r.target_line, shape.output)
    if r.source_line < r.target_line + shape.output.lines and r.target_line < r.source_line + shape.input.lines:
        raise ValueError("its output overwrites its input in KPU RAM")


def _check_pool(p: kinds.WindowPool) -> None:
    axes = (
        (p.width, p.out_width, p.kernel_width, p.stride_width, p.padding_width),
        (p.height, p.out_height, p.kernel_height, p.stride_height, p.padding_height),
    )
    windows_fit = all(
        stride and pad < min(kernel, n + 1) and (out - 1) * stride - pad < n for n, out, kernel, stride, pad in axes
    )
    if not windows_fit or p.out_channels != p.channels:
        raise ValueError("its windows lie outside its input")
