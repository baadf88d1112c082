"""The networks, as plain lists of layers that can be checked against the chip before TensorFlow is loaded.

A full 3x3 convolution costs the KPU no more time than a 1x1, so the layers that start from scratch are plain chains of
them. What bounds their width is the PC's training time, not the board.

A network is made from the `size` of the picture that it works at, and a `width` from `WIDTH` that multiplies the
channels of its new layers. docs/dev/recipe.md has the evidence for each.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from kpukit.core.geometry import Size
from kpukit.kmodel.limits import MAX_CHANNELS

NetworkSize = Literal["s", "m", "l"]
WIDTH = {"s": 0.67, "m": 1.0, "l": 1.5}
THUMBNAIL = 64  # pixels: pictures this small hold too little detail for ImageNet's features, or to halve at once
FILTER = "filter_"  # the names of the look-alike filter's layers start with it
FILTER_SOURCE = "block_12_project"  # the layer whose result the filter takes

_SMALLEST_MAP = 4  # pixels a side that the KPU needs
_CHANNEL_STEP = 8

# MobileNetV2 at alpha 0.35: the output channels of each block, and the blocks that halve the map.
_MOBILENET_CHANNELS = (8, 8, 8, 16, 16, 16, 24, 24, 24, 24, 32, 32, 32, 56, 56, 56, 112)
_MOBILENET_HALVING = (1, 3, 6, 13)
_MOBILENET_FIRST_CHANNELS = 16
_MOBILENET_EXPANSION = 6
_BLOCK_LAYERS = 3
_FROZEN_BLOCKS = 6  # the first are the costliest to train, and the most general. They end at cells of 8 pixels
_DETECTOR_BLOCKS = 13  # all that work on cells of 16 pixels or less
_FILTER_BLURS = 2  # so that the filter judges five cells across, which is about one large object


@dataclass(frozen=True)
class PlannedLayer:
    """A convolution with batch norm. The fields are stored in run.json under these names.

    Attributes:
        name: Of its convolution in model.keras.
        channels: That it gives.
        kernel: The kernel's side.
        depthwise: Whether each channel is convolved alone.
        stride: 1 or 2.
        pool: Whether a 2x2 pool follows, the only way that the KPU halves an odd size.
        pretrained: Whether it starts from ImageNet's weights. Its ReLU then stops at 6.
        frozen: Whether training leaves it as it is. Only a network's first layers can be.
        linear: Whether it has no ReLU. Its pool is then a mean, and not a max.
        skip: If it is not 0, the map from before this many layers, of which it is the last, is added to its result.
    """

    name: str
    channels: int
    kernel: int = 3
    depthwise: bool = False
    stride: int = 1
    pool: bool = False
    pretrained: bool = False
    frozen: bool = False
    linear: bool = False
    skip: int = 0


PlannedLayers = tuple[PlannedLayer, ...]
Map = TypeVar("Map")  # a feature map, or whatever stands for one


def feature_maps(
    source: Map,
    layers: Sequence[PlannedLayer],
    convolve: Callable[[PlannedLayer, Map], Map],
    add: Callable[[PlannedLayer, Map, Map], Map],
) -> list[Map]:
    """Go through some layers in order, and along their skip connections.

    Args:
        source: What the first layer takes.
        layers: The layers.
        convolve: Gives what a layer makes of a map.
        add: Gives the sum of the map that skipped to a layer, and that layer's result.

    Returns:
        `source`, and then the map after each layer.
    """
    maps = [source]
    for layer in layers:
        result = convolve(layer, maps[-1])
        maps.append(add(layer, maps[-layer.skip], result) if layer.skip else result)
    return maps


class LayerStack:
    """Lays layers end to end, keeping track of the map's size."""

    def __init__(self, size: Size) -> None:
        self.layers: PlannedLayers = ()
        self._size = size

    @property
    def can_halve(self) -> bool:
        """Whether half of the map is still large enough for the KPU."""
        return min(self._size) >= 2 * _SMALLEST_MAP

    def add_conv3x3(self, channels: float, *, halve: bool = False, count: int = 1) -> None:
        """Add `count` full 3x3 convolutions, with `channels` rounded to a multiple of 8. Each may halve the map."""
        for _ in range(count):
            stride, pool = self._stride_and_pool(halve)
            self._add(PlannedLayer(f"conv_{len(self.layers) + 1}", _rounded(channels), stride=stride, pool=pool))

    def add_conv1x1(self, channels: float) -> None:
        """Add a 1x1 convolution, with `channels` rounded to a multiple of 8."""
        self._add(PlannedLayer(f"conv_{len(self.layers) + 1}", _rounded(channels), kernel=1))

    def add_bottleneck(self, channels: float) -> None:
        """Add a 3x3 convolution with no ReLU, and halve the map by a mean if the KPU allows."""
        halves = self.can_halve
        self._stride_and_pool(halves)  # only to keep track of the size, since a mean halves any map
        self._add(PlannedLayer(f"conv_{len(self.layers) + 1}", _rounded(channels), pool=halves, linear=True))

    def add_mobilenet(self, blocks: int, *, widen: bool = True) -> None:
        """Add MobileNetV2's first layer, so many of its blocks, and if asked, the wide layer that follows them."""
        stride, pool = self._stride_and_pool(halve=True)
        first = PlannedLayer("first", _MOBILENET_FIRST_CHANNELS, stride=stride, pool=pool, pretrained=True, frozen=True)
        self._add(first)
        for number in range(blocks):
            self._add_mobilenet_block(number)
        if widen and blocks < len(_MOBILENET_CHANNELS):
            self._add_expansion(blocks)
        elif widen:  # it has 1,280 channels, which is more than the KPU can give at once
            self._add(PlannedLayer("last", MAX_CHANNELS, kernel=1, pretrained=True))

    def _add_mobilenet_block(self, number: int) -> None:
        channels_in = self.layers[-1].channels
        channels_out = _MOBILENET_CHANNELS[number]
        if number > 0:
            self._add_expansion(number)
        halves = number in _MOBILENET_HALVING
        stride, pool = self._stride_and_pool(halves)
        self._add(_block_layer(number, "depthwise", self.layers[-1].channels, depthwise=True, stride=stride))
        skip = _BLOCK_LAYERS if channels_in == channels_out and not halves else 0
        self._add(_block_layer(number, "project", channels_out, kernel=1, pool=pool, linear=True, skip=skip))

    def _add_expansion(self, number: int) -> None:
        self._add(_block_layer(number, "expand", _MOBILENET_EXPANSION * self.layers[-1].channels, kernel=1))

    def _stride_and_pool(self, halve: bool) -> tuple[int, bool]:
        """Halve the map if that is wanted and possible: by a stride where its sides are even, and else by a pool."""
        if not (halve and self.can_halve):
            return 1, False
        width, height = self._size
        self._size = (width // 2, height // 2)
        if width % 2 or height % 2:
            return 1, True
        return 2, False

    def _add(self, layer: PlannedLayer) -> None:
        self.layers = (*self.layers, layer)


def mobilenet_detector(size: Size, width: float) -> PlannedLayers:
    """Cells of 16 pixels, after all of MobileNet's blocks that work at that size."""
    stack = _mobilenet_stem(size, _DETECTOR_BLOCKS, 64 * width)
    stack.add_conv3x3(64 * width, count=3)
    return stack.layers


def coarse_mobilenet_detector(size: Size, width: float) -> PlannedLayers:
    """Cells of 32 pixels, after the very same blocks, so that the two score alike where either would do.

    The layers up to its bottleneck are narrow, to leave time and room for a `lookalike_filter` beside them.
    """
    stack = LayerStack(size)
    stack.add_mobilenet(_DETECTOR_BLOCKS, widen=False)
    stack.add_conv1x1(96 * width)
    stack.add_bottleneck(40 * width)
    stack.add_conv3x3(80 * width, count=4)
    return stack.layers


def can_be_filtered(layers: PlannedLayers, classes: int) -> bool:
    """Whether these are a `coarse_mobilenet_detector`'s, on a picture that is large enough for all its halvings.

    The filter also needs a layer after the last halving for each time that the number of classes doubles.
    """
    after_source = layers[len(up_to(FILTER_SOURCE, layers)) :]
    halvings = [layer for layer in after_source if layer.pool or layer.stride == 2]
    if len(halvings) != 1 or not halvings[0].linear or halvings[0].pretrained:
        return False
    return classes <= 2 ** (len(layers) - len(up_to(halvings[0].name, layers)))


def up_to(name: str, layers: PlannedLayers) -> PlannedLayers:
    """The layers as far as the one of this name, and that one too. If there is none, all of them."""
    names = [layer.name for layer in layers]
    return layers[: names.index(name) + 1] if name in names else layers


def lookalike_filter(detector: PlannedLayers, classes: int, head_channels: int) -> PlannedLayers:
    """A branch that leaves a coarse MobileNet detector after `FILTER_SOURCE`, and whose result is added to the head's.

    It is the rest of MobileNet's blocks, and then the arithmetic that `lookalikes` explains.

    Args:
        detector: Layers that `can_be_filtered`.
        classes: How many it has.
        head_channels: What its head gives.
    """
    first = len(up_to(FILTER_SOURCE, detector))
    halving = [layer.pool for layer in detector].index(True, first)
    expand, depthwise, project, *blocks = MOBILENET[first:-1]
    features = blocks[-1].channels
    blurs = [PlannedLayer(f"blur_{count}", features, depthwise=True, linear=True) for count in range(_FILTER_BLURS)]
    signs = PlannedLayer("signs", 2 * features, kernel=1)
    doubts = PlannedLayer("doubts", classes, kernel=1)
    head = PlannedLayer("head", head_channels, kernel=1, linear=True)

    # The compiler merges the two branches layer by layer. So each of the detector's layers is matched by a narrow one,
    # since a wide one beside a 3x3 kernel would take nine times the weights.
    copy = PlannedLayer("copy", project.channels, kernel=1, depthwise=True, linear=True)
    copies = [replace(copy, name=f"copy_{count}", pool=count == halving) for count in range(first, halving + 1)]
    rounds = range(len(detector) - halving - 1)
    least = [PlannedLayer(f"least_{count}", math.ceil(classes / 2**count), kernel=1) for count in rounds]
    branch = (expand, depthwise, project, *copies, *blocks, *blurs, signs, doubts, *least, head)
    return tuple(replace(layer, name=FILTER + layer.name) for layer in branch)


def fine_mobilenet_detector(size: Size, width: float) -> PlannedLayers:
    """Cells of 8 pixels, after only MobileNet's first blocks."""
    stack = _mobilenet_stem(size, _FROZEN_BLOCKS, 40 * width)
    stack.add_conv3x3(40 * width, count=6)
    return stack.layers


def mobilenet_classifier(size: Size) -> PlannedLayers:
    """All of MobileNet."""
    stack = LayerStack(size)
    stack.add_mobilenet(len(_MOBILENET_CHANNELS))
    return stack.layers


def fine_detector(size: Size, width: float) -> PlannedLayers:
    """Cells of 8 pixels, which see 127 across. For the same work, this depth beats fewer and wider layers."""
    stack = _stem(size, width)
    stack.add_conv3x3(40 * width, count=7)
    return stack.layers


def detector(size: Size, width: float) -> PlannedLayers:
    """Cells of 16 pixels. The layers before them are what tells like objects apart by their detail."""
    stack = _stem(size, width)
    stack.add_conv3x3(40 * width, count=3)
    stack.add_conv3x3(72 * width, halve=True)
    stack.add_conv3x3(72 * width, count=3)
    return stack.layers


def coarse_detector(size: Size, width: float) -> PlannedLayers:
    """Cells of 32 pixels, which see the whole frame."""
    stack = _stem(size, width)
    stack.add_conv3x3(40 * width)
    stack.add_conv3x3(64 * width, halve=True)
    stack.add_conv3x3(64 * width)
    stack.add_conv3x3(80 * width, halve=True)
    stack.add_conv3x3(80 * width, count=4)
    return stack.layers


def classifier(size: Size, width: float) -> PlannedLayers:
    """Pairs of layers that halve the map for as long as the KPU allows."""
    stack = LayerStack(size)
    is_thumbnail = max(size) <= THUMBNAIL
    channels = 24 if is_thumbnail else 12
    stack.add_conv3x3(channels * width, halve=not is_thumbnail)
    while stack.can_halve:
        channels = min(2 * channels, 128)
        stack.add_conv3x3(channels * width, halve=True)
        stack.add_conv3x3(channels * width)
    return stack.layers


def _stem(size: Size, width: float) -> LayerStack:
    """The first layers of a detector that starts from scratch, as far as cells of 8 pixels."""
    stack = LayerStack(size)
    for channels in (16, 24, 40):
        stack.add_conv3x3(channels * width, halve=True)
    return stack


def _mobilenet_stem(size: Size, blocks: int, channels: float) -> LayerStack:
    """The first layers of a detector that starts from ImageNet, narrowed to the channels of the layers after them."""
    stack = LayerStack(size)
    stack.add_mobilenet(blocks)
    stack.add_conv1x1(channels)
    return stack


def _block_layer(number: int, part: str, channels: int, **options: Any) -> PlannedLayer:
    frozen = number < _FROZEN_BLOCKS
    return PlannedLayer(f"block_{number}_{part}", channels, pretrained=True, frozen=frozen, **options)


def _rounded(channels: float) -> int:
    return _CHANNEL_STEP * round(channels / _CHANNEL_STEP)


MOBILENET = mobilenet_classifier((_SMALLEST_MAP, _SMALLEST_MAP))  # all its layers, on a map too small to be halved
