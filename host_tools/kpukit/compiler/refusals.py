"""Why a layer cannot run on the chip, and what to use instead."""

import numpy as np

from kpukit.compiler.lowering import Pair
from kpukit.core.errors import KpukitError

MAX_5X5_CHANNELS = 32  # each becomes nine

_PLAIN = "Use 3×3 and 1×1 convolutions, batch normalisation, ReLU, 2×2 pools, and last Flatten, Dense and softmax"
_KERNELS = (
    f"Use plain 3×3 or 1×1 kernels, or 5×5 on up to {MAX_5X5_CHANNELS} channels; two 3×3 layers see as far as 5×5"
)
_INSTEAD = (
    (("activation", "elu", "tanh", "swish", "silu", "mish", "softplus"), "Use ReLU, ReLU6 or LeakyReLU"),
    (("sampl", "resiz", "transpose"), "Take the output at the size it has, or use fewer strides"),
    (("divide", "multiply", "subtract", "lambda"), "Use Rescaling for arithmetic on the pixels"),
    (("normalization",), "Use BatchNormalization"),
    (("globalmax", "reducemax", "reduce_max"), "Use GlobalAveragePooling2D or Flatten"),
    (("quantize",), "Export the float network, since kpukit quantises it"),
)


class Unsupported(KpukitError):
    """A layer that the K210 cannot run."""

    def __init__(self, layer: str, reason: str, instead: str) -> None:
        super().__init__(f"Layer '{layer}' cannot run on the K210: {reason}. {instead}.")


def unknown_layer(layer: str, kind: str) -> Unsupported:
    """The error for a kind of layer that the chip lacks, with advice that goes by the words in `kind`."""
    reason = f"the chip has no {kind}"
    for words, advice in _INSTEAD:
        if any(word in kind.lower() for word in words):
            return Unsupported(layer, reason, advice)
    return Unsupported(layer, reason, _PLAIN)


def unknown_join(layer: str, kind: str) -> Unsupported:
    """The error for a layer that takes several maps, and neither adds them nor concatenates their channels."""
    return Unsupported(layer, f"it joins maps by {kind}", "Add them, or concatenate them along the channels")


def check_convolution(
    layer: str, weights: np.ndarray, channels: int, strides: Pair, groups: int, dilation: Pair
) -> None:
    """Check what can be told of a convolution on `channels` inputs without knowing the map's size.

    Raises:
        Unsupported: If the chip has no such kernel, groups or strides.
    """
    outputs, inputs, rows, columns = weights.shape
    if max(dilation) > 1:
        raise Unsupported(layer, "its kernel is dilated", _KERNELS)
    can_be_halved = rows == columns == 5 and channels == inputs <= MAX_5X5_CHANNELS
    if max(rows, columns) > 3 and not can_be_halved:
        raise Unsupported(layer, f"its kernel is {rows}×{columns}", _KERNELS)
    if groups > 1 and not groups == channels == outputs:
        raise Unsupported(layer, "it is a grouped convolution", "Use a plain one, or a depthwise one of multiplier 1")
    if inputs * groups != channels:
        raise Unsupported(layer, "it works along the picture's rows", "Put Flatten before it")
    if tuple(strides) not in ((1, 1), (2, 2)):
        raise Unsupported(layer, f"its strides are {tuple(strides)}", "Use strides of 1 or 2, alike on both axes")
