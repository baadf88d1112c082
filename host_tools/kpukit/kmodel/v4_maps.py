"""The v4 nodes that move, cut, join or pool maps, in v3's layers. Each function takes a node's input."""

from dataclasses import replace
from math import prod

import numpy as np

from kpukit.kmodel import idioms, kpu_copies, layers
from kpukit.kmodel.assembly import PART, Inexpressible
from kpukit.kmodel.convolution import F32, U8
from kpukit.kmodel.idioms import BYTES, Window
from kpukit.kmodel.shapes import Shape
from kpukit.kmodel.v4_nodes import Dimensions, Node
from kpukit.kmodel.v4_values import PICTURE, V4Padding, V4Values, Value

_AS_THEY_ARE = (0, 1, 2, 3)
_CHANNELS_LAST = (0, 2, 3, 1)
_CHANNELS_FIRST = (0, 3, 1, 2)


def upload(values: V4Values, node: Node, value: Value) -> int:
    """Put maps of bytes in KPU RAM, and give their line. The picture is there already, and can gain rows there."""
    shape = _maps(node["shape"])
    picture = values.picture_shape
    is_picture = value.address == PICTURE and not value.transposed and np.array_equal(value.table, BYTES)  # type: ignore[arg-type]
    if is_picture and not value.padding and shape == picture:
        return values.picture_line
    if is_picture and value.padding and value.padding.shape == picture and picture.pack == 1:
        _, window, fill = value.padding
        above, _ = window.before
        below = shape.height - picture.height - above
        if window == Window((shape.height, picture.width), (above, 0)) and min(above, below) >= 0:
            return kpu_copies.pad_rows(values.model, values.picture_line, picture, above, below, int(fill))
    source = values.settled(values.in_order(value)).address
    line = values.model.new_array()
    values.model.add(layers.Upload(source, line, shape.width, shape.height, shape.channels))
    return line


def transpose(values: V4Values, node: Node, value: Value) -> Value:
    """Reorder the axes. Putting the channels last is put off, and is never done if the result is an output."""
    dimensions, axes = node["shape"], node["axes"]
    if _waits_to_be(value, dimensions) and axes == _CHANNELS_FIRST:
        return replace(value, transposed=None)
    long_axes = [axis for axis in axes if dimensions[axis] > 1]
    in_order = sorted(long_axes)
    value = values.in_order(value)
    if long_axes == in_order:
        return value
    if axes == _CHANNELS_LAST and dimensions[0] == 1:
        return replace(value, transposed=_maps(dimensions))

    # After the axes that stay, two runs of axes may change places.
    first = next(place for place, axis in enumerate(long_axes) if axis != in_order[place])
    second = in_order.index(long_axes[first])
    row_axes, column_axes = in_order[first:second], in_order[second:]
    if long_axes[first:] != column_axes + row_axes:
        raise Inexpressible("v3 cannot put the axes in that order")
    rows, columns = (prod(dimensions[axis] for axis in run) for run in (row_axes, column_axes))
    return values.swapped(value, rows, columns)


def pad_or_slice(values: V4Values, node: Node, value: Value) -> Value:
    """Pad, crop or stride the rows and columns."""
    value, axes = _oriented(values, value, node["shape"])
    stride: Dimensions
    if node.kind == "pad":
        before, stride = node["padding"][::2], (1, 1, 1, 1)
        fill = np.frombuffer(node["value"], node["source"].dtype)[0].item()
    else:
        before, stride, fill = [-start for start in node["begin"]], node["stride"], 0
    sizes, counts, before, stride = (_ordered(each, axes) for each in (node["shape"], node.dimensions, before, stride))
    if counts[:2] != sizes[:2] or any(before[:2]) or min(stride) < 1:
        raise Inexpressible("v3 can pad or slice only rows and columns, and only forwards")
    shape = _maps(sizes)
    window = Window(counts[2:], before[2:], stride=stride[2:])
    transposed = _maps(counts) if value.transposed else None
    walks = zip(window.counts, window.stride, window.before, shape[1:], strict=True)
    if any(before > 0 or (count - 1) * stride - before >= side for count, stride, before, side in walks):
        return replace(value, padding=V4Padding(shape, window, fill), transposed=transposed)
    kind = layers.AveragePool if value.table is None else layers.QuantizedMaxPool
    address = idioms.pool(values.model, kind, values.address(value), shape, window)
    return replace(value, address=address, length=prod(counts), transposed=transposed)


def reduce(values: V4Values, node: Node, value: Value) -> Value:
    """The mean or the largest value of each map."""
    value, axes = _oriented(values, value, node["shape"])
    sizes, counts = (_ordered(node[name], axes) for name in ("shape", "out_shape"))
    kept = next((place for place in range(4) if counts[place] != sizes[place]), 4)
    channels, channel_size = prod(sizes[:kept]), prod(sizes[kept:])
    if prod(counts) != channels or (value.transposed and channels != value.transposed.channels):
        raise Inexpressible("v3 can reduce only whole maps")
    value = replace(value, transposed=None)
    if node["operation"] != "mean":
        return _max_pool(
            values, node, value, Shape(channels, 1, channel_size), Window((1, 1), kernel=(1, channel_size))
        )
    address = values.model.run(layers.GlobalAveragePool, values.settled(value).address, channel_size, channels)
    return Value(address, channels, largest=value.bound)


def pool(values: V4Values, node: Node, value: Value) -> Value:
    """The mean or the largest value of each window."""
    if node["dilation"] != (1, 1):
        raise Inexpressible("v3's pools have no dilation")
    shape = _maps(node["shape"])
    window = Window(_ordered(node.dimensions, (2, 3)), node["padding"][::2], node["kernel"], node["stride"])
    if node["operation"] != "mean":
        return _max_pool(values, node, value, shape, window)
    address = idioms.pool(values.model, layers.AveragePool, values.settled(value).address, shape, window)
    return Value(address, node["target"].length, largest=value.bound)


def resize(values: V4Values, node: Node, value: Value) -> Value:
    """Resize by taking the nearest value."""
    if node["operation"] != "nearest":
        raise Inexpressible("v3 resizes only by the nearest value")
    kind = layers.Resize if value.table is None else layers.QuantizedResize
    address = values.model.run(kind, values.address(value), *_maps(node["shape"])[::-1], *node["size"][::-1])
    return replace(value, address=address, length=node["target"].length)


def concat(values: V4Values, node: Node, parts: list[Value]) -> Value:
    """Join arrays end to end, as joining maps by channel does."""
    if node["outer"] != 1:
        raise Inexpressible("v3 joins arrays only end to end")
    is_float = parts[0].is_float
    item_bytes = (F32 if is_float else U8).itemsize
    table = b"".join(PART.pack(values.settled(part).address, part.length * item_bytes) for part in parts)
    target = values.model.new_array()
    values.model.add((layers.Concat if is_float else layers.QuantizedConcat)(target, len(parts), table))
    length = sum(part.length for part in parts)
    return Value(target, length, None if is_float else BYTES, largest=max(part.bound for part in parts))


def _max_pool(values: V4Values, node: Node, value: Value, shape: Shape, window: Window) -> Value:
    if node["operation"] != "max":
        raise Inexpressible("v3 pools only by the mean or the largest value")
    if value.table is None or (value.table[1:] < value.table[:-1]).any():
        raise Inexpressible("v3 can take the largest only of bytes, and here it follows floats")
    address = idioms.pool(values.model, layers.QuantizedMaxPool, values.address(value), shape, window)
    return replace(value, address=address, length=node["target"].length)


def _maps(dimensions: Dimensions) -> Shape:
    batch, channels, height, width = dimensions
    return Shape(batch * channels, height, width)


def _ordered(sizes: Dimensions | None, axes: tuple[int, ...]) -> Dimensions:
    assert sizes
    return tuple(sizes[axis] for axis in axes)


def _waits_to_be(value: Value, dimensions: Dimensions) -> bool:
    """Whether a value is maps whose channels are yet to be put last, which would give it these dimensions."""
    return value.transposed is not None and _ordered(dimensions, _CHANNELS_FIRST) == (1, *value.transposed)


def _oriented(values: V4Values, value: Value, dimensions: Dimensions) -> tuple[Value, tuple[int, ...]]:
    """A node's input, and which of the node's axes are its batch, channels, rows and columns as it lies in memory."""
    if _waits_to_be(value, dimensions):
        return value, _CHANNELS_FIRST
    return values.in_order(value), _AS_THEY_ARE
