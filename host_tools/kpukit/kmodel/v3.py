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

V3_MAGIC = b"\3\0\0\0"
LATER_MAGIC = b"LDMK"
HEADER = struct.Struct("<7I")  # version, flags, arch, layers, lowest KPU line, main memory bytes, outputs
OUTPUT_ENTRY = struct.Struct("<2I")  # address, bytes
LAYER_ENTRY = struct.Struct("<2I")  # type, bytes of its body
EIGHT_BIT_WEIGHTS = 1  # among the header's flags
COPIES_OUTPUT = 1  # among a convolution's flags: its output also goes to main memory
ALIGNMENT = 8  # of bodies in the file, and of arrays in main memory
CONV_HEAD = struct.Struct("<6I")  # flags, target, then file offsets of registers, weights, batch norm, activation
CONV_ALIGNMENTS = (8, 128, 128, 256)  # of those four offsets
MAX_MAIN_BYTES = 6 << 20  # the whole general RAM

# The registers by which the chip walks through memory, all of which follow from the layer's shape.
_GEOMETRY = (
    "out_width",
    "out_height",
    "total_bytes",
    "in_channel_lines",
    "in_row_lines",
    "in_pack",
    "out_channel_lines",
    "out_row_lines",
    "out_pack",
)
_LATER_VERSIONS = {5: " (from nncase 1.x), which no MaixPy loads"}
_MAX_SHIFT = 63


@dataclass(frozen=True, eq=False)
class Kmodel:
    """The layers of a model.

    Attributes:
        layers: In the order that they run.
        output_ranges: The address and byte count of each output, in main memory.
        main_bytes: The working memory that it asks for.
        body_bytes: Each layer's share of the file.
        length: Of the file as a board loads it. A card starts here.
    """

    layers: tuple[Layer, ...]
    output_ranges: tuple[tuple[int, int], ...]
    main_bytes: int
    body_bytes: tuple[int, ...]
    length: int

    @property
    def convolutions(self) -> list[Convolution]:
        """The layers that run on the KPU."""
        return [layer for layer in self.layers if isinstance(layer, Convolution)]

    @property
    def takes_pictures(self) -> bool:
        """MaixPy runs only models that start on the KPU. The C SDK also feeds floats to a fully connected layer."""
        return isinstance(self.layers[0], Convolution)

    @property
    def lost_activations(self) -> list[int]:
        """The fully connected layers whose ReLU or ReLU6 MaixPy leaves out. CanMV and the C SDK apply it."""
        return [
            index
            for index, layer in enumerate(self.layers)
            if self.takes_pictures and isinstance(layer, kinds.FullyConnected) and layer.activation
        ]

    @property
    def input_shape(self) -> Shape:
        """The shape that the first layer takes."""
        first = self.layers[0]
        if isinstance(first, Convolution):
            return first.shape.input
        return first.reads()[0].shape

    @cached_property
    def shapes(self) -> list[Shape]:
        """The shape of each layer's output. Layers that know only a count take their shape from what they read."""
        by_address: dict[int, Shape] = {}
        shapes = []
        for layer in self.layers:
            inputs = [by_address.get(tensor.address, tensor.shape) for tensor in layer.reads()]
            shape = _output_shape(layer, inputs)
            shapes.append(shape)
            if written := layer.writes():
                by_address[written.address] = shape
        return shapes

    @cached_property
    def outputs(self) -> list[Tensor]:
        """Each output, as the last layer to write it left it. One that no layer writes is plain bytes."""
        by_range = {}
        for layer, shape in zip(self.layers, self.shapes, strict=True):
            if written := layer.writes():
                by_range[written.address, written.nbytes] = replace(written, shape=shape)
        outputs = []
        for address, size in self.output_ranges:
            plain_bytes = Tensor(address, Shape(size), U8)
            outputs.append(by_range.get((address, size), plain_bytes))
        return outputs


def parse(data: bytes, name: str = "The model") -> Kmodel:
    """Read and check a kmodel v3.

    Args:
        data: The file. Bytes past the model's end, such as a card, are ignored.
        name: What messages call it.

    Raises:
        KpukitError: If it is of another version, is no kmodel, or is damaged.
    """
    _check_version(data, name)
    try:
        return read_layers(data)
    except ValueError as error:
        raise KpukitError(f"{name} is damaged: {error}. Copy or download it again, or compile it anew.") from None


def tensors_of(layer: Layer) -> list[Tensor]:
    """All that a layer reads or writes in main memory."""
    written = layer.writes()
    return [*layer.reads(), written] if written else layer.reads()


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


def _check_version(data: bytes, name: str) -> None:
    if data[:4] == LATER_MAGIC:
        version = int.from_bytes(data[4:8], "little")
        maker = _LATER_VERSIONS.get(version, "")
        raise KpukitError(
            f"{name} is a kmodel v{version}{maker}. kpukit runs v3, which every MaixPy build loads. Make one from "
            "the original Keras, TFLite or ONNX network: kpukit compile NETWORK --data DATA --out model.kmodel"
        )
    if data[:4] != V3_MAGIC:
        raise KpukitError(
            f"{name} is {'not a kmodel' if data else 'empty'}. Give a .kmodel or .kfpkg file, such as the "
            "model.kmodel that `kpukit train` or `kpukit compile` writes."
        )


def read_layers(data: bytes) -> Kmodel:
    """As `parse`, for a file that is known to be a v3. A fault raises ValueError, whose text is a clause."""

    def read(offset: int, count: int) -> bytes:
        if offset + count > len(data):
            raise ValueError(f"it is cut short at {len(data):,} bytes, inside its header")
        return data[offset : offset + count]

    try:
        table = cardreader.layer_table(read)
    except cardreader.CardError as error:
        raise ValueError(str(error)) from None
    _, flags, _, _, _, main_bytes, output_count = HEADER.unpack_from(data)
    _, last_offset, last_size = table[-1]
    length = last_offset + last_size
    if length - len(data) >= ALIGNMENT:  # the vendor's compiler leaves off the last body's padding
        raise ValueError(f"it is cut short, with {len(data):,} of its {length:,} bytes")
    if main_bytes > MAX_MAIN_BYTES:
        raise ValueError(f"it asks for {main_bytes:,} bytes of working memory, more than the chip has")

    weight_bytes = 1 if flags & EIGHT_BIT_WEIGHTS else 2
    layers = []
    for index, (kind, offset, size) in enumerate(table):
        try:
            layer = _parse_layer(kind, data[offset : offset + size], offset, weight_bytes)
            _check_layer(layer, main_bytes)
        except ValueError as error:
            raise ValueError(f"in layer {index}, {error}") from None
        layers.append(layer)
    if not isinstance(layers[0], Convolution | kinds.FullyConnected):
        raise ValueError(f"it starts with a {layers[0].NAME} layer, which the runtime cannot feed")

    output_table = read(HEADER.size, OUTPUT_ENTRY.size * output_count)
    outputs = tuple(OUTPUT_ENTRY.iter_unpack(output_table))
    for address, size in outputs:
        _check_tensor(Tensor(address, Shape(size), U8), main_bytes)
    body_bytes = tuple(size for _, _, size in table)
    return Kmodel(tuple(layers), outputs, main_bytes, body_bytes, length)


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
    for start, alignment in zip(starts, CONV_ALIGNMENTS, strict=True):
        if start % alignment or start < offset:
            raise ValueError("its tables are not where the KPU can fetch them")
    registers, weights, batch_norm, activation = (body[start - offset :] for start in starts)
    layer = Convolution.unpack(registers, weights, batch_norm, activation, weight_bytes)
    return replace(layer, target=target) if flags & COPIES_OUTPUT else layer


def _check_layer(layer: Layer, main_bytes: int) -> None:
    if isinstance(layer, kinds.Concat) and layer.count > cardreader.MAX_LAYERS:
        raise ValueError(f"it joins {layer.count:,} inputs")
    for tensor in tensors_of(layer):
        _check_tensor(tensor, main_bytes)
    if isinstance(layer, Convolution):
        _check_convolution(layer)
    elif isinstance(layer, kinds.ToKpu):
        _check_lines(layer.line, layer.output)
    elif isinstance(layer, kinds.WindowPool):
        _check_pool(layer)
    elif isinstance(layer, kinds.QuantizedAdd):
        shifts = layer.source_shift, layer.other_shift, layer.out_shift
        if min(shifts) < 0 or max(shifts) > _MAX_SHIFT:
            raise ValueError("a shift is out of range")


def _check_tensor(tensor: Tensor, main_bytes: int) -> None:
    if not tensor.nbytes or tensor.address % ALIGNMENT or tensor.end > main_bytes:
        raise ValueError(
            f"{tensor.nbytes:,} bytes at address {tensor.address:,} are not an aligned part of "
            f"its {main_bytes:,} bytes of working memory"
        )


def _check_lines(line: int, shape: Shape) -> None:
    if line + shape.lines > KPU_LINES:
        raise ValueError(f"a {shape} map runs past the end of KPU RAM")


def _check_convolution(layer: Convolution) -> None:
    registers, shape = layer.registers, layer.shape
    expected = Registers.for_shape(shape)
    if any(getattr(registers, name) != getattr(expected, name) for name in _GEOMETRY):
        raise ValueError("the sizes in its registers disagree")
    if shape.depthwise and registers.in_channels != registers.out_channels:
        raise ValueError("a depthwise convolution changes the channel count")
    if registers.loads * registers.channels_per_load < registers.out_channels:
        raise ValueError(f"the KPU would load weights for only some of its {registers.out_channels} channels")
    has_unused_mode = registers.pad_type or registers.bypass or registers.full_add
    if has_unused_mode or layer.activation.shift.max() > _MAX_SHIFT:
        raise ValueError("it uses a mode of the KPU that no compiler writes")

    _check_lines(registers.source_line, shape.input)
    _check_lines(registers.target_line, shape.output)
    source_end = registers.source_line + shape.input.lines
    target_end = registers.target_line + shape.output.lines
    if registers.source_line < target_end and registers.target_line < source_end:
        raise ValueError("its output overwrites its input in KPU RAM")


def _check_pool(pool: kinds.WindowPool) -> None:
    across = pool.width, pool.out_width, pool.kernel_width, pool.stride_width, pool.padding_width
    down = pool.height, pool.out_height, pool.kernel_height, pool.stride_height, pool.padding_height
    pads = isinstance(pool, kinds.QuantizedMaxPool) and pool.kernel_width == pool.kernel_height == 1
    if not (_windows_fit(*across, pads) and _windows_fit(*down, pads)) or pool.out_channels != pool.channels:
        raise ValueError("its windows lie outside its input")


def _windows_fit(side: int, count: int, kernel: int, stride: int, padding: int, pads: bool) -> bool:
    """Whether each of `count` windows along one axis holds some of the input.

    A pool that `pads` gives 0 for a window before the input, or just after it.
    """
    last_start = (count - 1) * stride - padding
    if pads:
        return stride > 0 and last_start <= side
    return min(stride, kernel) > 0 and padding < kernel and padding <= side and last_start < side
