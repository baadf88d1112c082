"""nncase 0.2 spells a softmax out as five or more nodes. This finds them, and puts v3's own in their place."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from kpukit.kmodel import idioms, layers
from kpukit.kmodel import v4_arithmetic as arithmetic
from kpukit.kmodel.assembly import Inexpressible
from kpukit.kmodel.convolution import F32
from kpukit.kmodel.idioms import BYTES, Window
from kpukit.kmodel.shapes import Shape
from kpukit.kmodel.v4_nodes import Node
from kpukit.kmodel.v4_values import V4Values, Value

_START = ("reduce (max)", "binary (subtract)")
_EXPONENTIALS = (("unary (exp)",), ("quantize", "table_lookup1d", "dequantize"))
_END = ("reduce (sum)", "binary (divide)")
_LOWEST_LOGARITHM = -30  # stands for that of zero
_TABLE_TOLERANCE = 0.02  # by which a table of bytes may miss the exponential


def spelled_softmax(nodes: Sequence[Node]) -> Sequence[Node]:
    """The first of these nodes, if they are the softmax of one vector. Otherwise none."""
    for exponential in _EXPONENTIALS:
        titles = (*_START, *exponential, *_END)
        run = nodes[: len(titles)]
        if tuple(node.title for node in run) != titles:
            continue
        largest, subtract, *_, powers, total, divide = run
        is_chain = all(earlier["target"] in later.sources for earlier, later in pairwise(run))
        reads_twice = subtract["source"] == largest["source"] and divide["source"] == powers["target"]
        if is_chain and reads_twice and largest["target"].length == total["target"].length == 1:
            return run
    return ()


def softmax(values: V4Values, logits: Value) -> Value:
    """The softmax of a vector."""
    source = values.settled(logits).address
    return Value(values.model.run(layers.Softmax, source, logits.length), logits.length, largest=1)


def softmax_by_table(values: V4Values, logits: Value, run: Sequence[Node], table: np.ndarray) -> Value:
    """The softmax whose exponential nncase has rounded to a table of bytes.

    v3 cannot divide, but the softmax of some numbers' logarithms is those numbers over their sum. So logits that are
    bytes get just what the table gives. v3 cannot find the largest of some floats, so those get the true softmax.

    Raises:
        Inexpressible: If the table is not of the exponential.
    """
    _, _, quantize, _, dequantize, _, _ = run
    powers = (table.astype(F32) - dequantize["zero"]) / np.float32(dequantize["scale"])
    exponents = (BYTES.astype(F32) - quantize["zero"]) / np.float32(quantize["scale"])
    if not np.allclose(powers, np.exp(exponents), rtol=0, atol=_TABLE_TOLERANCE):
        raise Inexpressible("it starts a softmax whose table is not of the exponential")
    if logits.line is None or logits.line[0] <= 0:
        return softmax(values, logits)

    model, count = values.model, logits.length
    scale, bias = logits.line
    whole_row = Window((1, 1), kernel=(1, count))
    largest = idioms.pool(model, layers.QuantizedMaxPool, values.address(logits), Shape(1, 1, count), whole_row)
    repeated = model.run(layers.QuantizedResize, largest, 1, 1, 1, count, 1)
    negated = model.run(layers.Dequantize, repeated, count, -scale, -bias)
    shifted = idioms.add(model, values.settled(logits).address, negated, count)
    rounded = arithmetic.quantize(values, quantize, Value(shifted, count))
    logarithms = np.log(powers.clip(np.exp(_LOWEST_LOGARITHM), None))
    return softmax(values, rounded.mapped(lambda _: logarithms))
