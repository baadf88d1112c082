"""Turns a network's layers, told one by one in any framework's order, into a `Chain` that the KPU can run.

The KPU only has convolutions that keep the map's size. So the map on the chip may be larger than the network's: the
network's lies in its top-left corner, and the rest is litter that no later layer may read. A `valid` convolution is a
full one whose result is then moved up and left, by a depthwise layer that copies each value to its neighbour.
"""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from kpukit.compiler.chain import MEANS, STRIDE_2, Chain, Dense, Stage, Window
from kpukit.compiler.lowering import Pair, halves, identity, lower, mover
from kpukit.compiler.refusals import Unsupported, check_convolution, unknown_layer
from kpukit.kmodel.limits import MIN_SIDE
from kpukit.kmodel.shapes import Pool, Shape

Values = np.ndarray | float
Padding = Literal["same", "valid"] | tuple[int, int, int, int]  # top, left, bottom, right

_POOLS = {
    ("mean" if pool in MEANS else "max", *[pool.window] * 2, *[pool.stride] * 2): pool
    for pool in (Pool.MAX_2, Pool.MAX_4, Pool.MAX_2_STRIDE_1, *MEANS)
}


class Builder:
    """Set `layer` to each layer's name before telling of it, so that a refusal can name it."""

    def __init__(self, channels: int, size: Pair) -> None:
        self.layer = "input"
        if channels not in (1, 3):
            raise self.refuse(f"it takes {channels} channels", "Take grey or RGB pictures, with channels last in Keras")
        self.channels, self.size = channels, np.array(size)
        self._chain = Chain(Shape(channels, *size))
        self._held = np.array(size)  # the size of the map on the chip
        self._moves: dict[int, Pair] = {}
        self._padding = np.zeros(4, int)  # zeros waiting for the next convolution
        self._affine: tuple[np.ndarray, np.ndarray] | None = None  # a scale and a shift waiting for a layer
        self._order: np.ndarray | None = None  # once flat: where each of the network's values lies on the board

    @property
    def flat(self) -> bool:
        return self._order is not None

    def refuse(self, reason: str, instead: str) -> Unsupported:
        return Unsupported(self.layer, reason, instead)

    def unknown(self, kind: str) -> Unsupported:
        """The refusal of a kind of layer that has no method here."""
        return unknown_layer(self.layer, kind)

    def branched(self) -> Unsupported:
        return self.refuse(
            "it is part of a branch or a skip connection, which the KPU lacks",
            "Use a plain chain of layers, such as MobileNetV1",
        )

    def pad(self, top: int, left: int, bottom: int, right: int) -> None:
        self._settle()
        self._padding += (top, left, bottom, right)

    def convolution(
        self, weights: np.ndarray, bias: Values, strides: Pair, padding: Padding, groups: int, dilation: Pair
    ) -> None:
        """`weights` are out, in / groups, row, column."""
        kernel, stride = np.array(weights.shape[2:]), strides[0]
        if self.flat and kernel.max() == 1 and groups == 1:
            return self.dense(weights[:, :, 0, 0], bias)
        check_convolution(self.layer, weights, self.channels, strides, groups, dilation)
        edges, self._padding = self.edges(padding, kernel, stride) + self._padding, np.zeros(4, int)
        # Moving the result takes two maps of its size before any pool, so a wide first layer copies its input instead.
        widens = (kernel == 3).all() and not edges[:2].any() and self.channels <= min(3, len(weights) // 4)
        if kernel.max() == 5 or widens:
            (copies, weights), near = halves(weights), np.minimum(edges, 1)
            self._convolve(copies, 0, 1, near)
            edges = edges - near
        self._convolve(weights, bias, stride, edges, depthwise=groups > 1)

    def _convolve(
        self, weights: np.ndarray, bias: Values, stride: int, edges: np.ndarray, depthwise: bool = False
    ) -> None:
        if stride == 2 and (self._held % 2).any():
            raise self.refuse(
                f"it has stride 2 on a map of {self._held[1]}×{self._held[0]}, and the KPU strides only even sizes",
                "Use stride 1 and MaxPooling2D(2) there, or an input size that stays even",
            )
        kernel = np.array(weights.shape[2:])
        size = (self.size + edges[:2] + edges[2:] - kernel) // stride + 1
        move = (kernel == 3) - edges[:2]
        overhang = (size - 1) * stride + kernel - edges[:2] - self.size
        if self.flat or move.min() < 0 or (overhang > (kernel > 1)).any() or (size > self._held // stride).any():
            raise self.refuse("its padding makes the map larger", "Pad a 3×3 kernel by at most 1, and a 1×1 not at all")
        if self._affine and self._affine[1].any() and (edges[:2].any() or overhang.max() > 0):
            self._settle()  # a shift does not reach the padding, so it cannot go into the bias
        if overhang.max() > 0:
            self._sweep()

        if kernel.max() > 1:  # a kernel of 1 or 2 taps starts at the centre of the KPU's 3
            weights = np.pad(weights, [(0, 0), (0, 0), *((int(k < 3), int(k == 1)) for k in kernel)])
        pool = STRIDE_2 if stride == 2 else Pool.NONE
        stage = Stage(self.layer, weights, np.zeros(len(weights)) + bias, depthwise=depthwise, pool=pool)
        if self._affine:
            stage.rescale_inputs(*self._affine)
        self._moves[len(self._chain.stages)] = (move[0], move[1])
        self._chain.stages.append(stage)
        self.channels, self.size, self._held, self._affine = len(weights), size, self._held // stride, None

    def affine(self, scale: Values = 1.0, shift: Values = 0.0) -> None:
        """Multiply and shift each channel, as batch normalisation does."""
        self._expect_more()
        if not {np.size(scale), np.size(shift)} <= {1, self.channels}:
            raise self.refuse("it scales by position and not by channel", "Normalise over the channel axis")
        scale, shift = (np.zeros(self.channels) + np.ravel(values) for values in (scale, shift))
        if self._affine:
            scale, shift = self._affine[0] * scale, self._affine[1] * scale + shift
        self._affine = None
        if self._chain.dense and (dense := self._chain.dense[-1]).activation == "none":
            dense.weights, dense.bias = dense.weights * scale[:, None], dense.bias * scale + shift
        elif (last := self._last()) and last.linear and (scale.min() > 0 or last.pool in (Pool.NONE, STRIDE_2)):
            last.rescale_outputs(scale, shift)
        elif not (np.allclose(scale, 1) and np.allclose(shift, 0)):
            self._affine = scale, shift

    def batch_norm(self, gamma: Values, beta: Values, mean: np.ndarray, variance: np.ndarray) -> None:
        """`variance` has the layer's epsilon in it."""
        scale = gamma / np.sqrt(variance)
        self.affine(scale, beta - mean * scale)

    def relu(self, slope: float = 0.0, ceiling: float = math.inf) -> None:
        self._expect_more()
        if not 0 <= slope < 1 or (slope and ceiling < math.inf) or ceiling <= 0:
            raise self.unknown("such activation")
        self._settle()
        if self.flat:
            if slope or ceiling not in (6, math.inf):
                raise self.refuse("a Dense layer on the board has only ReLU and ReLU6", "Use one of those")
            self._open_dense().activation = "relu6" if ceiling == 6 else "relu"
            return
        last = self._last()
        if not last or not last.linear or last.pool in MEANS:
            last = self._copy()
        last.slope, last.ceiling = slope, ceiling

    def pool(self, kind: Literal["max", "mean"], window: Pair, strides: Pair, padding: Padding) -> None:
        self._expect_more()
        edges = self.edges(padding, np.array(window), strides[0])
        if kind == "mean" and tuple(window) == tuple(self.size) and not edges.any():
            return self.global_average()
        size, stride = window[0], strides[0]
        if self.flat or not (pool := _POOLS.get((kind, *window, *strides))):
            raise self.refuse(
                f"it pools {window[0]}×{window[1]} with stride {stride}", "Use a 2×2 or 4×4 pool of that same stride"
            )
        if edges.any() and (stride > 1 or tuple(edges) != (0, 0, 1, 1) or (self.size != self._held).any()):
            raise self.refuse(f"it pads a map of {self.size[1]}×{self.size[0]}", "Use padding='valid'")
        if self._affine and self._affine[0].min() <= 0:
            self._settle()
        last = self._last()
        if not last or last.pool:
            last = self._identity()
        last.pool = pool
        self.size, self._held = (self.size + edges[2:] - size) // stride + 1, self._held // stride

    def global_average(self) -> None:
        self._expect_more()
        if not self.flat:
            self._leave_kpu()
            self._chain.average, self._order, self.size = True, np.arange(self.channels), np.ones(2, int)

    def flatten(self, channels_last: bool) -> None:
        if self.flat:
            return
        self._expect_more()
        self._leave_kpu()
        places = np.arange(self.channels * self.size.prod()).reshape(self.channels, *self.size)
        self._order = (places.transpose(1, 2, 0) if channels_last else places).ravel()
        if self._affine:
            channel = self._order // self.size.prod()
            self._affine = self._affine[0][channel], self._affine[1][channel]
        self.channels, self.size = places.size, np.ones(2, int)

    def reshape(self, sides: tuple[int, ...], channels_last: bool) -> None:
        """`sides` leave out the batch. A YOLO head that only splits its channels by anchor changes nothing."""
        if self.flat or len(sides) == 1 or self.size.prod() == 1:
            self.flatten(channels_last)
        elif tuple(sides[:2] if channels_last else sides[-2:]) != tuple(self.size):
            raise self.refuse("it moves values across the map", "Use Flatten, or leave the map as it is")

    def dense(self, weights: np.ndarray, bias: Values) -> None:
        """`weights` are out, in."""
        self._expect_more()
        if self._order is None:
            return self.convolution(weights[:, :, None, None], bias, (1, 1), "valid", 1, (1, 1))
        bias = np.zeros(len(weights)) + bias
        if self._affine:
            weights, bias, self._affine = weights * self._affine[0], bias + weights @ self._affine[1], None
        self._chain.dense.append(Dense(self.layer, weights[:, self._order.argsort()], bias))
        self.channels, self._order = len(weights), np.arange(len(weights))

    def softmax(self) -> None:
        self._expect_more()
        if self.size.prod() == 1:
            self.flatten(channels_last=True)
        if not self.flat:
            raise self.refuse("it takes the softmax of a map", "Put GlobalAveragePooling2D or Flatten before it")
        self._settle()
        self._chain.softmax = True

    def sigmoid(self) -> None:
        """A last sigmoid of one value is the softmax of zero and that value, which gives each class its score."""
        if not self.flat or self.channels != 1:
            raise self.refuse(
                "a sigmoid runs only as the single output of a two-class network",
                "Use ReLU inside the network, softmax to end a classifier, and no activation to end a detector",
            )
        self._settle()
        last = self._open_dense()
        last.weights, last.bias = np.pad(last.weights, ((1, 0), (0, 0))), np.pad(last.bias, (1, 0))
        self._chain.softmax = True

    def finish(self) -> Chain:
        self._settle()
        if self._padding.any() or (self._order is not None and (np.diff(self._order) != 1).any()):
            raise self.refuse("the board cannot pad or reorder an output", "End the network at the layer before")
        if not self.flat:
            self._leave_kpu()
        return replace(self._chain, stages=lower(self._chain.stages, self._moves))

    def _leave_kpu(self) -> None:
        """Have the CPU crop the litter away, and do a last max pool or stride that is too small for the KPU."""
        last = self._last() or self._identity()
        output = Shape(self.channels, *map(int, self.size))
        if self._held.min() < MIN_SIDE and last.pool in (STRIDE_2, Pool.MAX_2, Pool.MAX_4):
            self._chain.window = Window(output, 1 if last.pool == STRIDE_2 else last.pool.window, last.pool.stride)
            last.pool = Pool.NONE
        elif (self.size != self._held).any():
            self._chain.window = Window(output)

    def _last(self) -> Stage | None:
        return self._chain.stages[-1] if self._chain.stages and not self.flat else None

    def _expect_more(self) -> None:
        if self._chain.softmax:
            raise self.refuse("it comes after the softmax or sigmoid", "Make that the network's last layer")
        if self._padding.any():
            raise self.refuse("it comes after padding", "Put ZeroPadding2D directly before a convolution")

    def edges(self, padding: Padding, kernel: np.ndarray, stride: int) -> np.ndarray:
        """The padding that a window gets on the present map, as top, left, bottom and right."""
        if padding == "same":
            total = np.maximum((self.size - 1) // stride * stride + kernel - self.size, 0)
            return np.array([*total // 2, *total - total // 2])
        return np.zeros(4, int) if padding == "valid" else np.array(padding)

    def _copy(self, move: Pair = (0, 0)) -> Stage:
        self._chain.stages.append(mover(self.layer, self.channels, move))
        return self._chain.stages[-1]

    def _identity(self) -> Stage:
        self._chain.stages.append(identity(self.layer, self.channels))
        return self._chain.stages[-1]

    def _open_dense(self) -> Dense:
        """The last Dense layer if it has no activation yet, else a new one that changes nothing."""
        if not self._chain.dense or self._chain.dense[-1].activation != "none":
            self.dense(np.eye(self.channels), 0)
        return self._chain.dense[-1]

    def _settle(self) -> None:
        """Give a waiting scale and shift a layer of their own."""
        if self._affine and self.flat:
            self._open_dense()
        elif self._affine:
            self._copy().rescale_outputs(*self._affine)
            self._affine = None

    def _sweep(self) -> None:
        """Turn the litter into zeros, by pushing it off the map and coming back."""
        litter = self._held - self.size
        for direction in (-1, 1):
            for step in range(litter.max()):
                self._copy((direction * (litter[0] > step), direction * (litter[1] > step)))
