"""From nncase's v5 file, which no MaixPy loads, to v3, which all do."""

from dataclasses import replace

import numpy as np

from kpukit.compiler.chain import Chain
from kpukit.compiler.refusals import Unsupported
from kpukit.compiler.v5 import read_v5
from kpukit.core.errors import KpukitError
from kpukit.kmodel import idioms, kpu_copies, layers, limits
from kpukit.kmodel.assembly import Assembly, Inexpressible
from kpukit.kmodel.v3 import parse
from kpukit.kmodel.writer import write_chain


def repack(v5: bytes, chain: Chain, scale: np.ndarray, shift: np.ndarray) -> bytes:
    """Write the v3 file for a chain whose stages nncase has compiled.

    Args:
        v5: What nncase made of the stages.
        chain: The whole network.
        scale: Multiplies each channel of the stages' result.
        shift: Is then added to each.

    Returns:
        The kmodel, with the chain's CPU layers and no card.

    Raises:
        KpukitError: If nncase left a stage to the CPU, or a layer's sums can overflow.
    """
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
    front = write_chain(program.convolutions, step * scale, zero * scale + shift)
    dequantize = parse(front).layers[-1]
    if not (chain.cpu_pool or chain.average or chain.dense or chain.softmax):
        return front
    assert isinstance(dequantize, layers.ChannelDequantize)
    model = Assembly()
    line = model.new_array()
    for layer in program.convolutions:
        line, address = kpu_copies.convolve(model, layer, line, download=layer is program.convolutions[-1])
    assert address is not None
    try:
        output = _add_tail(model, chain, address, dequantize.data)
        kpu_copies.break_up_cpu_runs(model)
        return model.write([layers.Tensor(output, chain.output, layers.F32)])
    except Inexpressible as error:
        raise KpukitError(
            f"The K210 cannot run this network: {error}. Use fewer channels or a smaller input."
        ) from None


def _left_to_cpu(layer: str) -> Unsupported:
    return Unsupported(
        layer,
        "nncase left it, or its pooling or padding, to the CPU",
        "Use 3×3 or 1×1 convolutions with ReLU there, on a map of at least 4×4",
    )


def _add_tail(model: Assembly, chain: Chain, address: int, lines: bytes) -> int:
    """Add the chain's CPU layers, and give their result's address. `lines` are each channel's scale and bias."""
    shape = chain.kpu_output
    if pool := chain.cpu_pool:
        window = idioms.Window(pool.output[1:], kernel=(pool.window, pool.window), stride=(pool.stride, pool.stride))
        address = idioms.pool(model, layers.QuantizedMaxPool, address, shape, window)
        shape = pool.output
    address = model.run(layers.ChannelDequantize, address, shape.channels, shape.area, lines)
    if chain.average:
        address = model.run(layers.GlobalAveragePool, address, shape.area, shape.channels)
    scales, biases = np.frombuffer(lines, layers.F32).reshape(-1, 2).T
    bound = float(np.abs([biases, biases + 255 * scales]).max())
    for dense in chain.dense:
        address, bound = idioms.fully_connected(model, address, dense.weights, dense.bias, bound, dense.activation)
    if chain.softmax:
        address = model.run(layers.Softmax, address, chain.output.size)
    return address
