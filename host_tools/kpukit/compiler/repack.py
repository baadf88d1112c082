"""From nncase's v5 file, which no MaixPy loads, to v3, which all do."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kpukit.compiler.chain import Chain, channel_groups
from kpukit.compiler.refusals import Unsupported
from kpukit.compiler.v5 import read_v5
from kpukit.core.errors import KpukitError
from kpukit.kmodel import idioms, kpu_copies, layers, limits
from kpukit.kmodel.assembly import PART, Assembly, Inexpressible
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.writer import write_chain


class _Front(NamedTuple):
    """The KPU's layers, as a whole kmodel and one by one, and the scale and bias of each channel that they give."""

    kmodel: bytes
    convolutions: Sequence[layers.Convolution]
    lines: bytes


def repack(v5_files: Sequence[bytes], chain: Chain, scale: np.ndarray, shift: np.ndarray) -> bytes:
    """Write the v3 file for a chain whose stages nncase has compiled.

    Args:
        v5_files: What nncase made of the stages of each of the chain's parts.
        chain: The whole network.
        scale: Multiplies each channel of the stages' result.
        shift: Is then added to each.

    Returns:
        The kmodel, with the chain's CPU layers and no card.

    Raises:
        KpukitError: If nncase left a stage to the CPU, or a layer's sums can overflow.
    """
    parts = chain.parts()
    groups = channel_groups(len(scale))
    fronts = [
        _front(v5, part, scale[channels], shift[channels])
        for v5, part, channels in zip(v5_files, parts, groups, strict=True)
    ]
    if not (chain.cpu_pool or chain.average or chain.dense or chain.softmax):
        return fronts[0].kmodel
    model = Assembly()
    line = model.new_array()
    for layer in fronts[0].convolutions[:-1]:
        line, _ = kpu_copies.convolve(model, layer, line, download=False)
    try:
        results = [_add_last_stage(model, part, front, line) for part, front in zip(parts, fronts, strict=True)]
        address = results[0] if len(results) == 1 else _concatenate(model, results, groups)
        output = _add_tail(model, chain, address, b"".join(front.lines for front in fronts))
        kpu_copies.break_up_cpu_runs(model)
        return model.write([layers.Tensor(output, chain.output, layers.F32)])
    except Inexpressible as error:
        raise KpukitError(
            f"The K210 cannot run this network: {error}. Use fewer channels or a smaller input."
        ) from None


def _front(v5: bytes, chain: Chain, scale: np.ndarray, shift: np.ndarray) -> _Front:
    """Read what nncase made, and check that it has each of the chain's stages."""
    program = read_v5(v5)
    shapes = chain.shapes()
    compiled_shapes = dict(enumerate(layer.shape for layer in program.convolutions))
    for index, shape in enumerate(shapes):
        if compiled_shapes.get(index) != replace(shape, name=""):
            raise _left_to_cpu(chain.stages[index].name)
    if program.output is None:
        raise _left_to_cpu(chain.stages[-1].name)
    for shape, layer in zip(shapes, program.convolutions, strict=True):
        limits.check_arithmetic(layer, shape.name)

    step, zero = program.output
    kmodel = write_chain(program.convolutions, step * scale, zero * scale + shift)
    dequantize = parse(kmodel).layers[-1]
    assert isinstance(dequantize, layers.ChannelDequantize)
    return _Front(kmodel, program.convolutions, dequantize.data)


def _left_to_cpu(layer: str) -> Unsupported:
    return Unsupported(
        layer,
        "nncase left it, or its pooling or padding, to the CPU",
        "Use 3×3 or 1×1 convolutions with ReLU there, on a map of at least 4×4",
    )


def _add_last_stage(model: Assembly, chain: Chain, front: _Front, line: int) -> int:
    """Run it on the map at a KPU line, with the chain's pools on the CPU. Give the address of the floats."""
    _, address = kpu_copies.convolve(model, front.convolutions[-1], line, download=True)
    assert address is not None
    shape = chain.kpu_output
    if pool := chain.cpu_pool:
        window = idioms.Window(pool.output[1:], kernel=(pool.window, pool.window), stride=(pool.stride, pool.stride))
        address = idioms.pool(model, layers.QuantizedMaxPool, address, shape, window)
        shape = shape._replace(height=pool.output.height, width=pool.output.width)
    address = model.run(layers.ChannelDequantize, address, shape.channels, shape.area, front.lines)
    if chain.average:
        address = model.run(layers.GlobalAveragePool, address, shape.area, shape.channels)
    return address


def _concatenate(model: Assembly, addresses: list[int], groups: list[np.ndarray]) -> int:
    """Join the averages of each group of channels, and give their address."""
    sizes = [len(channels) * layers.F32.itemsize for channels in groups]
    target = model.new_array()
    model.add(layers.Concat(target, len(addresses), b"".join(map(PART.pack, addresses, sizes))))
    return target


def _add_tail(model: Assembly, chain: Chain, address: int, lines: bytes) -> int:
    """Add the dense layers and softmax, and give their result's address. `lines` are each channel's scale and bias."""
    scales, biases = np.frombuffer(lines, layers.F32).reshape(-1, 2).T
    bound = float(np.abs([biases, biases + 255 * scales]).max())
    for dense in chain.dense:
        address, bound = idioms.fully_connected(model, address, dense.weights, dense.bias, bound, dense.activation)
    if chain.softmax:
        address = model.run(layers.Softmax, address, chain.output.size)
    return address
