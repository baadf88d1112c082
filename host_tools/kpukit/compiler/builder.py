"""Turns a network's layers, given one by one in any framework's terms, into a `Chain` that the KPU can run.

The KPU only has convolutions that keep the map's size. So the map on the chip may be larger than the network's: the
network's lies in its top-left corner, and the rest is a margin that no later layer may read. A `valid` convolution is
a full one whose result is then moved up and left, by a depthwise layer that copies each value to its neighbour.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from kpukit.compiler.chain import MEANS, STRIDE_2, Chain, CpuPool, Dense, Stage
from kpukit.compiler.fitting import fitted
from kpukit.compiler.lowering import Pair, as_kpu_kernel, halves, identity, is_better_halved, mover
from kpukit.compiler.refusals import Unsupported, check_convolution, unknown_layer
from kpukit.compiler.skips import Join, joined, without_bottlenecks
from kpukit.kmodel.limits import MAX_CHANNEL_VALUES, MIN_SIDE
from kpukit.kmodel.shapes import Pool, Shape

Values = np.ndarray | float
Padding = Literal["same", "valid"] | tuple[int, int, int, int]  # top, left, bottom, right

_POOLS = {  # by kind, window and strides
    ("max", (2, 2), (2, 2)): Pool.MAX_2,
    ("max", (4, 4), (4, 4)): Pool.MAX_4,
    ("max", (2, 2), (1, 1)): Pool.MAX_2_STRIDE_1,
    ("mean", (2, 2), (2, 2)): Pool.MEAN_2,
    ("mean", (4, 4), (4, 4)): Pool.MEAN_4,
    ("mean", (2, 2), (1, 1)): Pool.MEAN_2_STRIDE_1,
}


class _Affine(NamedTuple):
    scale: np.ndarray
    shift: np.ndarray


class Builder:
    """Takes a network's layers in turn. Each method raises `Unsupported` for a layer that the chip cannot run.

    Attributes:
        layer: The name that a refusal gives. Set it before adding each layer.
        channels: Of the network's map so far, or the number of values once it is flat.
        size: The rows and columns of that map.
    """

    def __init__(self, channels: int, size: Pair) -> None:
        self.layer = "input"
        if channels not in (1, 3):
            raise self.refuse(f"it takes {channels} channels", "Take grey or RGB pictures, with channels last in Keras")
        self.channels = channels
        self.size = np.array(size)
        self._chain = Chain(Shape(channels, *size))
        self._size_on_chip = np.array(size)
        self._has_skips = False
        self._padding = np.zeros(4, int)  # zeros waiting for the next convolution
        self._affine: _Affine | None = None  # waiting for a layer that can take it in
        self._order: np.ndarray | None = None  # once flat: where each of the network's values lies on the board

    @property
    def flat(self) -> bool:
        """Whether the map has become a row of values, after which only the CPU works on it."""
        return self._order is not None

    def refuse(self, reason: str, instead: str) -> Unsupported:
        """The error for the present layer."""
        return Unsupported(self.layer, reason, instead)

    def unknown(self, kind: str) -> Unsupported:
        """The error for a kind of layer that has no method here."""
        return unknown_layer(self.layer, kind)

    def join(self, kind: Join, branches: Sequence[Callable[[], None]]) -> None:
        """Add or concatenate the results of branches. Each is a function that adds its layers to the present map."""
        name = self.layer
        self._flush_affine()
        trunk = self._chain.stages
        start = self.channels, self.size, self._size_on_chip, self._padding
        stages, widths, sizes = [], [], set()
        for add_layers in branches:
            self._chain.stages = []
            self.channels, self.size, self._size_on_chip, self._padding = start
            add_layers()
            self.layer = name
            self._expect_more()
            if self.flat:
                raise self.refuse("it joins rows of values, and not maps", "Join before Flatten or the global pool")
            self._flush_affine()
            stages.append(self._chain.stages)
            widths.append(self.channels)
            sizes.add(tuple(self.size))
        if len(sizes) > 1 or (kind == "add" and len(set(widths)) > 1):
            raise self.refuse("it joins maps of different shapes", "Give its branches the same size")
        self._chain.stages = trunk + joined(name, kind, stages, start[0])
        self._has_skips = True
        self.channels = widths[0] if kind == "add" else sum(widths)

    def edges(self, padding: Padding, kernel: np.ndarray, stride: int) -> np.ndarray:
        """The padding that a window gets on the present map, as top, left, bottom and right."""
        if padding == "valid":
            return np.zeros(4, int)
        if padding != "same":
            return np.array(padding)
        last_start = (self.size - 1) // stride * stride
        total = np.maximum(last_start + kernel - self.size, 0)
        before = total // 2
        return np.concatenate([before, total - before])

    def pad(self, top: int, left: int, bottom: int, right: int) -> None:
        """Add zeros round the map. A convolution must come next."""
        self._flush_affine()
        self._padding = np.add(self._padding, (top, left, bottom, right))

    def convolution(
        self, weights: np.ndarray, bias: Values, strides: Pair, padding: Padding, groups: int, dilation: Pair
    ) -> None:
        """Add a convolution, whose `weights` are out, in / groups, row, column."""
        kernel = np.array(weights.shape[2:])
        if self.flat and kernel.max() == 1 and groups == 1:
            return self.dense(weights[:, :, 0, 0], bias)
        check_convolution(self.layer, weights, self.channels, strides, groups, dilation)
        stride = strides[0]
        edges = self.edges(padding, kernel, stride) + self._padding
        self._padding = np.zeros(4, int)
        has_room_for_halves = self._size_on_chip.prod() <= MAX_CHANNEL_VALUES
        if kernel.max() > 3 or (has_room_for_halves and is_better_halved(weights, self.channels, edges)):
            copies, weights = halves(weights)
            first_edges = np.minimum(edges, 1)
            self._convolve(copies, 0, 1, first_edges)
            edges = edges - first_edges
        self._convolve(weights, bias, stride, edges, depthwise=groups > 1)

    def pointwise(self, weights: np.ndarray, bias: Values) -> None:
        """Add a 1×1 convolution, whose `weights` are out, in."""
        self.convolution(weights[:, :, None, None], bias, (1, 1), "valid", 1, (1, 1))

    def dense(self, weights: np.ndarray, bias: Values) -> None:
        """Add a fully connected layer, whose `weights` are out, in. On a map it works on each position alone."""
        self._expect_more()
        if self._order is None:
            return self.pointwise(weights, bias)
        bias = np.zeros(len(weights)) + bias
        if self._affine:
            bias = bias + weights @ self._affine.shift
            weights = weights * self._affine.scale
            self._affine = None
        in_board_order = weights[:, self._order.argsort()]
        self._chain.dense.append(Dense(self.layer, in_board_order, bias))
        self.channels = len(weights)
        self._order = np.arange(self.channels)

    def affine(self, scale: Values = 1.0, shift: Values = 0.0) -> None:
        """Multiply and shift each channel. It is folded into the layer before if it can be, or else the next."""
        self._expect_more()
        if not {np.size(scale), np.size(shift)} <= {1, self.channels}:
            raise self.refuse("it scales by position and not by channel", "Normalise over the channel axis")
        scale = np.zeros(self.channels) + np.ravel(scale)
        shift = np.zeros(self.channels) + np.ravel(shift)
        if self._affine:
            shift = self._affine.shift * scale + shift
            scale = self._affine.scale * scale
            self._affine = None
        last = self._last_stage()
        if dense := self._linear_dense():
            dense.rescale_outputs(scale, shift)
        elif last and last.can_absorb(scale):
            last.rescale_outputs(scale, shift)
        elif not (np.allclose(scale, 1) and np.allclose(shift, 0)):
            self._affine = _Affine(scale, shift)

    def batch_norm(self, gamma: Values, beta: Values, mean: np.ndarray, variance: np.ndarray) -> None:
        """Add batch normalisation. `variance` has the layer's epsilon in it."""
        scale = gamma / np.sqrt(variance)
        self.affine(scale, beta - mean * scale)

    def relu(self, slope: float = 0.0, ceiling: float = math.inf) -> None:
        """Add a ReLU, which may be leaky or have a ceiling, but not both."""
        self._expect_more()
        if not 0 <= slope < 1 or (slope and ceiling < math.inf) or ceiling <= 0:
            raise self.unknown("such activation")
        self._flush_affine()
        if self.flat:
            if slope or ceiling not in (6, math.inf):
                raise self.refuse("a Dense layer on the board has only ReLU and ReLU6", "Use one of those")
            self._open_dense().activation = "relu6" if ceiling == 6 else "relu"
            return
        last = self._last_stage()
        if not last or not last.linear or last.pool in MEANS:
            last = self._add_copy()
        last.slope, last.ceiling = slope, ceiling

    def pool(self, kind: Literal["max", "mean"], window: Pair, strides: Pair, padding: Padding) -> None:
        """Add a pool. A mean of the whole map is a global average."""
        window, strides = (window[0], window[1]), (strides[0], strides[1])
        stride = strides[0]
        edges = self.edges(padding, np.array(window), stride)
        if kind == "mean" and window == tuple(self.size) and not edges.any():
            return self.global_average()
        if window == (3, 3) and strides in ((1, 1), (2, 2)) and not self.flat:
            return self._max_3x3(stride, edges) if kind == "max" else self._mean_3x3(stride, edges)
        self._expect_more()
        pool = _POOLS.get((kind, window, strides))
        if self.flat or not pool:
            reason = f"it pools {window[0]}×{window[1]} with stride {stride}"
            raise self.refuse(reason, "Use a 2×2 or 4×4 pool of that same stride, or 3×3 with stride 1 or 2")
        pads_as_kpu_does = stride == 1 and tuple(edges) == (0, 0, 1, 1) and not self._margin.any()
        if edges.any() and not pads_as_kpu_does:
            raise self.refuse(f"it pads a map of {self.size[1]}×{self.size[0]}", "Use padding='valid'")
        if self._affine and self._affine.scale.min() <= 0:  # only a positive scale can wait until after a pool
            self._flush_affine()
        last = self._last_stage()
        if not last or last.pool:
            last = self._add_identity()
        last.pool = pool
        self.size = (self.size + edges[2:] - pool.window) // stride + 1
        self._size_on_chip = self._size_on_chip // stride

    def global_average(self) -> None:
        """Take the mean of each channel."""
        self._expect_more()
        if not self.flat:
            self._leave_kpu()
            self._chain.average = True
            self._order = np.arange(self.channels)
            self.size = np.ones(2, int)

    def flatten(self, channels_last: bool) -> None:
        """Make the map a row of values. Nothing moves on the board: the next dense layer's weights are reordered."""
        if self.flat:
            return
        self._expect_more()
        self._leave_kpu()
        area = self.size.prod()
        places = np.arange(self.channels * area).reshape(self.channels, *self.size)
        if channels_last:
            places = places.transpose(1, 2, 0)
        self._order = places.ravel()
        if self._affine:
            channel = self._order // area
            self._affine = _Affine(self._affine.scale[channel], self._affine.shift[channel])
        self.channels = places.size
        self.size = np.ones(2, int)

    def reshape(self, sides: tuple[int, ...], channels_last: bool) -> None:
        """Reshape to `sides`, without the batch. A YOLO head that only splits its channels by anchor is no change."""
        map_sides = sides[:2] if channels_last else sides[-2:]
        if self.flat or len(sides) == 1 or self.size.prod() == 1:
            self.flatten(channels_last)
        elif tuple(map_sides) != tuple(self.size):
            raise self.refuse("it moves values across the map", "Use Flatten, or leave the map as it is")

    def softmax(self) -> None:
        """End the network with a softmax."""
        self._expect_more()
        if self.size.prod() == 1:
            self.flatten(channels_last=True)
        if not self.flat:
            raise self.refuse("it takes the softmax of a map", "Put GlobalAveragePooling2D or Flatten before it")
        self._flush_affine()
        self._chain.softmax = True

    def log(self) -> None:
        """Take the logarithm of the softmax. The board leaves it out, and so gives scores from 0 to 1."""
        if not self._chain.softmax:
            raise self.refuse("it takes a logarithm, and not of a softmax", "End the network at the layer before")

    def sigmoid(self) -> None:
        """End the network with the sigmoid of one value, as the softmax of zero and that value: a score a class."""
        if not self.flat or self.channels != 1:
            raise self.refuse(
                "a sigmoid runs only as the single output of a two-class network",
                "Use ReLU inside the network, softmax to end a classifier, and no activation to end a detector",
            )
        self._flush_affine()
        last = self._open_dense()
        last.weights = np.insert(last.weights, 0, 0, axis=0)
        last.bias = np.insert(last.bias, 0, 0)
        self._chain.softmax = True

    def finish(self) -> Chain:
        """The chain of all the layers that were added."""
        self._flush_affine()
        is_reordered = self._order is not None and (np.diff(self._order) != 1).any()
        if self._padding.any() or is_reordered:
            raise self.refuse("the board cannot pad or reorder an output", "End the network at the layer before")
        if not self.flat:
            self._leave_kpu()
        stages = without_bottlenecks(self._chain.stages) if self._has_skips else self._chain.stages
        return replace(self._chain, stages=fitted(stages, self._chain.input))

    @property
    def _margin(self) -> np.ndarray:
        """The rows and columns on the chip that are not the network's."""
        return self._size_on_chip - self.size

    def _convolve(
        self, weights: np.ndarray, bias: Values, stride: int, edges: np.ndarray, depthwise: bool = False
    ) -> None:
        """Add one stage, for a kernel of up to 3×3."""
        if stride == 2 and (self._size_on_chip % 2).any():
            height, width = self._size_on_chip
            reason = f"it has stride 2 on a map of {width}×{height}, and the KPU strides only even sizes"
            raise self.refuse(reason, "Use stride 1 and MaxPooling2D(2) there, or an input size that stays even")
        kernel = np.array(weights.shape[2:])
        before, after = edges[:2], edges[2:]
        size = (self.size + before + after - kernel) // stride + 1
        size_on_chip = self._size_on_chip // stride
        move = np.where(kernel == 3, 1, 0) - before  # the KPU always pads a kernel of three by one
        overhang = (size - 1) * stride + kernel - before - self.size  # how far the last window passes the map's end
        overhangs_too_far = (overhang > np.where(kernel > 1, 1, 0)).any()
        if self.flat or move.min() < 0 or overhangs_too_far or (size > size_on_chip).any():
            raise self.refuse("its padding makes the map larger", "Pad a 3×3 kernel by at most 1, and a 1×1 not at all")

        reads_margin = overhang.max() > 0
        reads_padding = before.any() or reads_margin
        if self._affine and self._affine.shift.any() and reads_padding:
            self._flush_affine()  # a shift does not reach the padding, so it cannot go into the bias
        if reads_margin:
            self._zero_margin()

        pool = STRIDE_2 if stride == 2 else Pool.NONE
        bias = np.zeros(len(weights)) + bias
        stage = Stage(self.layer, as_kpu_kernel(weights), bias, depthwise=depthwise, pool=pool, move=(move[0], move[1]))
        if self._affine:
            stage.rescale_inputs(*self._affine)
            self._affine = None
        self._chain.stages.append(stage)
        self.channels = len(weights)
        self.size, self._size_on_chip = size, size_on_chip

    def _mean_3x3(self, stride: int, edges: np.ndarray) -> None:
        """It is a depthwise convolution, unless its windows at the edge have fewer values."""
        if edges.any():
            raise self.refuse("it averages fewer values at the map's edge", "Use padding='valid'")
        weights = np.full((self.channels, 1, 3, 3), 1 / 9)
        self.convolution(weights, 0, (stride, stride), "valid", self.channels, (1, 1))

    def _max_3x3(self, stride: int, edges: np.ndarray) -> None:
        """It is two 2×2 pools. To pad the top and left, the map moves between them, and zeros come in."""
        last = self._last_stage()
        follows_relu = last is not None and last.slope == 0 and not last.bypassing.any() and not self._affine
        needs_zeros = edges[:2].any() or self._padding.any()
        if needs_zeros and not follows_relu:
            raise self.refuse("it pads a map that may be negative", "Put a ReLU directly before it")
        edges = edges + self._padding
        self._padding = np.zeros(4, int)
        size = (self.size + edges[:2] + edges[2:] - 3) // stride + 1
        if edges.max() > 1 or (edges.any() and self._margin.any()) or (size > self._size_on_chip // stride).any():
            raise self.refuse(f"it pads a map of {self.size[1]}×{self.size[0]}", "Use padding='valid'")
        self.pool("max", (2, 2), (1, 1), "valid")
        if edges[:2].any():
            self._add_copy((-edges[0], -edges[1]))
        self.pool("max", (2, 2), (stride, stride), "valid")
        self.size = size

    def _leave_kpu(self) -> None:
        """Have the CPU crop the margin away, and do a last max pool or stride that is too small for the KPU."""
        last = self._last_stage() or self._add_identity()
        output = Shape(self.channels, *self.size.tolist())
        if self._size_on_chip.min() < MIN_SIDE and last.pool in (STRIDE_2, Pool.MAX_2, Pool.MAX_4):
            window = 1 if last.pool == STRIDE_2 else last.pool.window
            self._chain.cpu_pool = CpuPool(output, window, last.pool.stride)
            last.pool = Pool.NONE
        elif self._margin.any():
            self._chain.cpu_pool = CpuPool(output)

    def _expect_more(self) -> None:
        if self._chain.softmax:
            raise self.refuse("it comes after the softmax or sigmoid", "Make that the network's last layer")
        if self._padding.any():
            raise self.refuse("it comes after padding", "Put ZeroPadding2D directly before a convolution")

    def _last_stage(self) -> Stage | None:
        if self.flat or not self._chain.stages:
            return None
        return self._chain.stages[-1]

    def _linear_dense(self) -> Dense | None:
        """The last dense layer, if it has no activation yet."""
        if self._chain.dense and self._chain.dense[-1].activation == "none":
            return self._chain.dense[-1]
        return None

    def _open_dense(self) -> Dense:
        """A last dense layer with no activation. If there is none, one that changes nothing is added."""
        if not self._linear_dense():
            self.dense(np.eye(self.channels), 0)
        return self._chain.dense[-1]

    def _add_copy(self, move: Pair = (0, 0)) -> Stage:
        stage = mover(self.layer, self.channels, move)
        self._chain.stages.append(stage)
        return stage

    def _add_identity(self) -> Stage:
        stage = identity(self.layer, self.channels)
        self._chain.stages.append(stage)
        return stage

    def _flush_affine(self) -> None:
        """Give a waiting scale and shift a layer of their own."""
        if self._affine and self.flat:
            self._open_dense()
        elif self._affine:
            self._add_copy().rescale_outputs(*self._affine)
            self._affine = None

    def _zero_margin(self) -> None:
        """Fill the margin with zeros, by pushing it off the map and coming back."""
        rows, columns = self._margin
        for direction in (-1, 1):
            for step in range(max(rows, columns)):
                up = direction if step < rows else 0
                left = direction if step < columns else 0
                self._add_copy((up, left))
