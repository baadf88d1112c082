"""Turns a kmodel v4 into a v3 that gives the same outputs, so that nothing else in kpukit need know of v4."""

import struct
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kpukit.core.errors import KpukitError
from kpukit.kmodel import kpu_copies, v3, v4_softmax
from kpukit.kmodel import v4_arithmetic as arithmetic
from kpukit.kmodel import v4_maps as maps
from kpukit.kmodel.assembly import Inexpressible
from kpukit.kmodel.convolution import F32, U8, Tensor
from kpukit.kmodel.idioms import BYTES
from kpukit.kmodel.shapes import LINE_BYTES, Shape
from kpukit.kmodel.v4 import V4_MAGIC, KmodelV4, parse_v4
from kpukit.kmodel.v4_nodes import CONSTANTS, KPU, Node, Place
from kpukit.kmodel.v4_values import PICTURE, V4Values, Value

_UNIT_PIXELS = (BYTES / 255).astype(F32)  # what nncase gives a network that takes floats, unless it is told otherwise
_LEAST_UNIT_SCALE = 200  # of a quantize whose input lay between 0 and about 1
_DAMAGE = (ValueError, ArithmeticError, struct.error)  # what impossible numbers in a file lead to


class NotConvertible(KpukitError):
    """A sound kmodel v4 does something that no v3 can.

    Attributes:
        reason: A clause that names the layer, and says why.
        data: The file.
    """

    reason: str
    data: bytes


def as_v3(data: bytes, name: str = "The model") -> bytes:
    """Convert a file if it is a kmodel v4. Any other is given back as it is.

    Args:
        data: The file.
        name: What messages call it.

    Returns:
        What to read as a kmodel v3.

    Raises:
        KpukitError: If it is a v4 that is damaged, or that cannot be converted.
    """
    return convert(parse_v4(data, name), name) if data.startswith(V4_MAGIC) else data


@np.errstate(all="ignore")
def convert(model: KmodelV4, name: str = "The model") -> bytes:
    """Write the v3 that gives a v4's outputs. Maps that the v4 gives with their channels last come with them first.

    Args:
        model: The v4.
        name: What messages call it.

    Returns:
        A checked kmodel v3, with no card.

    Raises:
        NotConvertible: If v3 cannot express it.
    """
    converter = _Converter(model)
    try:
        data = converter.run()
        v3.read_layers(data)
    except (Inexpressible, *_DAMAGE) as error:
        why = error if isinstance(error, Inexpressible) else f"its sizes or numbers are out of reach ({error})"
        reason = f"{converter.doing}: {why}"
        refusal = NotConvertible(
            f"{name} is a kmodel v4 that cannot be converted to v3, which kpukit runs. The cause is {reason}. "
            "Make a v3 from the original network: kpukit compile NETWORK --data DATA --out model.kmodel. Or keep the "
            "file for its own script, with `kpukit flash`, or with `kpukit simulate` on a `firmware` that loads v4."
        )
        refusal.reason, refusal.data = reason, model.data
        raise refusal from None
    return data


class _Converter:
    """Goes through the nodes in turn, and keeps what each has left at each place of the v4's memories.

    Attributes:
        doing: What it has reached, for a message.
    """

    def __init__(self, model: KmodelV4) -> None:
        self.doing = "its input"
        self._model = model
        self._values = V4Values(model.input_shape)
        self._operands: dict[Place, arithmetic.Operand] = {}
        self._maps: dict[int, int] = {}  # from a line of the v4's KPU RAM to the assembly's
        self._takes_picture = True

    def run(self) -> bytes:
        self._take_input()
        nodes = self._model.nodes
        index = 0
        while index < len(nodes):
            self.doing = f"layer {index}, {nodes[index].title}"
            index += self._step(nodes[index:])
        self.doing = "its outputs"
        # The first output is finished last, since kpukit's firmware finds it by the last layer.
        outputs = [self._output(place) for place in reversed(self._model.outputs)]
        self.doing = "the model as a whole"
        values = self._values
        if self._takes_picture:
            kpu_copies.receive(values.model, values.picture_line, values.picture_shape)
            kpu_copies.break_up_cpu_runs(values.model)
        if not values.model.layers:
            raise Inexpressible("it does nothing")
        return values.model.write(outputs[::-1])

    def _take_input(self) -> None:
        (place, (batch, _, height, _)), *others = self._model.inputs
        if others or batch != 1:
            raise Inexpressible("v3 takes only one input")
        self._takes_picture = place.dtype == U8 or height > 1
        if place.memory == KPU:
            self._maps[place.start // LINE_BYTES] = self._values.picture_line
        elif self._takes_picture:
            self._operands[place] = Value(PICTURE, place.length, BYTES if place.dtype == U8 else _UNIT_PIXELS)
        else:
            self._operands[place] = Value(self._values.model.new_array(), place.length)

    def _step(self, nodes: Sequence[Node]) -> int:
        """Convert the first node, or the first few if they belong together. Give how many."""
        node = nodes[0]
        if run := v4_softmax.spelled_softmax(nodes):
            logits = self._in_order(node["source"])
            if lookups := [each for each in run if each.kind == "table_lookup1d"]:
                result = v4_softmax.softmax_by_table(self._values, logits, run, self._table(lookups[0]))
            else:
                result = v4_softmax.softmax(self._values, logits)
            self._operands[run[-1]["target"]] = result
            return len(run)
        if node.is_on_kpu:
            self._convolve(node)
        elif node.kind == "kpu_upload":
            value = self._value(node["source"], U8)
            self._maps[node["target"].start // LINE_BYTES] = maps.upload(self._values, node, value)
        elif node.kind == "conv2d":
            self._depthwise(node, nodes[1:])
        else:
            self._operands[node["target"]] = self._compute(node)
        return 1

    def _convolve(self, node: Node) -> None:
        layer, target = node["layer"], node["target"]
        if node["batches"] != 1 or layer.registers.source_line not in self._maps:
            raise Inexpressible("it reads several maps, or a part of one")
        source = self._maps[layer.registers.source_line]
        line, address = kpu_copies.convolve(self._values.model, layer, source, download=target.size > 0)
        self._maps[layer.registers.target_line] = line
        if address is not None:
            self._operands[target] = Value(address, target.length, BYTES)

    def _depthwise(self, node: Node, later: Sequence[Node]) -> None:
        """Its activation is left to a quantize that follows, if that alone reads it and clamps as much."""
        sums = arithmetic.depthwise(self._values, node, self._in_order(node["source"]))
        target = node["target"]
        readers = [each for each in later[:1] if each.kind == "quantize" and each["source"] == target]
        clamps = readers and arithmetic.quantized(readers[0], node["clamp"]).tolist() == [0, 255]
        if not clamps or self._is_read(target, later[1:]):
            sums = arithmetic.clamped(self._values, sums, node)
        self._operands[target] = sums

    def _is_read(self, place: Place, nodes: Sequence[Node]) -> bool:
        """Whether what lies at a place now is read by one of these nodes, or is an output."""
        for node in nodes:
            if place in node.sources:
                return True
            if node["target"] == place:
                return False
        return place in self._model.outputs

    def _compute(self, node: Node) -> arithmetic.Operand:
        values = self._values
        source = node.sources[0]
        match node.kind:
            case "memory_copy":
                return self._operand(source)
            case "quantize":
                return self._quantize(node)
            case "dequantize":
                return arithmetic.dequantize(values, node, values.padded(self._value(source, U8)))
            case "table_lookup1d":
                return values.padded(self._value(source, U8)).mapped(self._table(node).take)
            case "unary":
                return arithmetic.unary(node, values.padded(self._value(source, F32)))
            case "binary":
                return arithmetic.binary(values, node, *self._pair(node, F32))
            case "quantized_binary":
                return arithmetic.quantized_binary(values, node, *self._pair(node, U8))
            case "matmul" | "quantized_matmul":
                return arithmetic.matmul(values, node, self._in_order(source), self._constant(node["other"]))
            case "softmax" if node["outer"] == node["beta"] == 1:
                return v4_softmax.softmax(values, self._in_order(source))
            case "transpose" if isinstance(constant := self._operand(source), np.ndarray):
                return constant.reshape(node["shape"]).transpose(node["axes"]).ravel()
            case "transpose":
                return maps.transpose(values, node, self._padded(source))
            case "pad" | "strided_slice":
                return maps.pad_or_slice(values, node, self._padded(source))
            case "reduce":
                return maps.reduce(values, node, self._padded(source))
            case "reduce_window2d":
                return arithmetic.clamped(values, maps.pool(values, node, self._in_order(source)), node)
            case "resize_image":
                return maps.resize(values, node, self._in_order(source))
            case "concat":
                return maps.concat(values, node, [self._in_order(part) for part in node.sources])
        raise Inexpressible("v3 has no such layer")

    def _quantize(self, node: Node) -> Value:
        value = self._value(node["source"], F32)
        takes_other_range = node["zero"] != 0 or node["scale"] < _LEAST_UNIT_SCALE
        result = arithmetic.quantize(self._values, node, value)
        if value.table is _UNIT_PIXELS and takes_other_range:  # such as -1 to 1, which the pixels then span
            return replace(result, table=BYTES)
        return result

    def _output(self, place: Place) -> Tensor:
        value = self._values.settled(self._padded(place))
        return Tensor(value.address, Shape(value.length), place.dtype)

    def _operand(self, place: Place) -> arithmetic.Operand:
        if place.memory == CONSTANTS:
            return np.frombuffer(self._model.constants, place.dtype, place.length, place.start)
        if place not in self._operands:
            raise Inexpressible("it reads an array that no layer wrote as a whole")
        return self._operands[place]

    def _value(self, place: Place, dtype: np.dtype) -> Value:
        value = self._operand(place)
        if not isinstance(value, Value):
            raise Inexpressible("v3 can keep no constant there")
        if value.is_float != (dtype == F32):
            raise ValueError("it takes bytes for floats, or floats for bytes")
        return value

    def _constant(self, place: Place) -> np.ndarray:
        constant = self._operand(place)
        if isinstance(constant, Value):
            raise Inexpressible("v3 needs a constant there")
        return constant

    def _table(self, node: Node) -> np.ndarray:
        return self._constant(node["other"]).view(U8).reshape(len(BYTES))

    def _pair(self, node: Node, dtype: np.dtype) -> list[arithmetic.Operand]:
        return [
            self._values.padded(self._value(place, dtype))
            if isinstance(self._operand(place), Value)
            else self._constant(place)
            for place in node.sources
        ]

    def _padded(self, place: Place) -> Value:
        return self._values.padded(self._value(place, place.dtype))

    def _in_order(self, place: Place) -> Value:
        return self._values.in_order(self._value(place, place.dtype))
