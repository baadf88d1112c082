"""The networks, as plain lists of layers that can be checked against the chip before TensorFlow is loaded.

A full 3x3 convolution costs the KPU no more time than a 1x1, so networks trained from scratch are plain chains of
them. What bounds their width is the PC's training time, not the board.

Each network is made from the same three things: the `size` of the picture that it works at, a `width` from `WIDTH`
that multiplies its channels, and whether it starts with MobileNet's `pretrained` layers.
"""

from dataclasses import dataclass
from typing import Literal

from kpukit.core.geometry import Size

NetworkSize = Literal["s", "m", "l"]
WIDTH = {"s": 0.67, "m": 1.0, "l": 1.5}
THUMBNAIL = 64  # pixels: pictures this small hold too little detail for ImageNet's features, or to halve at once

_SMALLEST_MAP = 4  # pixels a side that the KPU needs
_CHANNEL_STEP = 8

# MobileNetV1 at alpha 0.25: the output channels and the stride of each block, which is a depthwise and a 1x1 layer.
_MOBILENET_CHANNELS = (16, 32, 32, 64, 64, 128, 128, 128, 128, 128, 128, 256, 256)
_MOBILENET_STRIDES = (1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1)


@dataclass(frozen=True)
class PlannedLayer:
    """A convolution with batch norm and ReLU: one KPU layer."""

    name: str
    channels: int
    kernel: int = 3
    depthwise: bool = False
    stride: int = 1
    pool: bool = False  # a 2x2 max pool, the only way that the KPU halves an odd size
    pretrained: bool = False


PlannedLayers = tuple[PlannedLayer, ...]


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
        rounded = _CHANNEL_STEP * round(channels / _CHANNEL_STEP)
        for _ in range(count):
            stride, pool = self._stride_and_pool(halve)
            self._add(PlannedLayer(f"conv_{len(self.layers) + 1}", rounded, stride=stride, pool=pool))

    def add_mobilenet(self, blocks: int) -> None:
        """Add MobileNet's first layer and some of its blocks, under Keras's names so that its weights can be found."""
        stride, pool = self._stride_and_pool(halve=True)
        self._add(PlannedLayer("conv1", 8, stride=stride, pool=pool, pretrained=True))
        for index in range(blocks):
            number = index + 1
            channels_in = self.layers[-1].channels
            channels_out = _MOBILENET_CHANNELS[index]
            stride, pool = self._stride_and_pool(halve=_MOBILENET_STRIDES[index] == 2)
            self._add(PlannedLayer(f"conv_dw_{number}", channels_in, depthwise=True, stride=stride, pretrained=True))
            self._add(PlannedLayer(f"conv_pw_{number}", channels_out, kernel=1, pool=pool, pretrained=True))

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


def fine_detector(size: Size, width: float, pretrained: bool) -> PlannedLayers:
    """Cells of 8 pixels, which see 127 across. For the same work, this depth beats fewer and wider layers."""
    stack = _stem(size, width, pretrained)
    stack.add_conv3x3(40 * width, count=7)
    return stack.layers


def detector(size: Size, width: float, pretrained: bool) -> PlannedLayers:
    """Cells of 16 pixels. The layers before them are what tells like objects apart by their detail."""
    stack = _stem(size, width, pretrained)
    stack.add_conv3x3(40 * width, count=2 if pretrained else 3)
    stack.add_conv3x3(72 * width, halve=True)
    stack.add_conv3x3(72 * width, count=3)
    return stack.layers


def coarse_detector(size: Size, width: float, pretrained: bool, classes: int) -> PlannedLayers:
    """Cells of 32 pixels, which see the whole frame."""
    if pretrained:
        stack = LayerStack(size)
        stack.add_mobilenet(11 if classes < 9 else 10)  # to keep within 6 ms with a larger head
    else:
        stack = _stem(size, width, pretrained=False)
        stack.add_conv3x3(40 * width)
        stack.add_conv3x3(64 * width, halve=True)
        stack.add_conv3x3(64 * width)
    stack.add_conv3x3(80 * width, halve=True)
    stack.add_conv3x3(80 * width, count=4)
    return stack.layers


def classifier(size: Size, width: float, pretrained: bool) -> PlannedLayers:
    """MobileNet, or else pairs of layers that halve the map for as long as the KPU allows."""
    stack = LayerStack(size)
    if pretrained:
        blocks = len(_MOBILENET_CHANNELS)
        if size[0] > 240:  # the last block would take the whole frame past 6 ms
            blocks -= 1
        stack.add_mobilenet(blocks)
        return stack.layers

    is_thumbnail = max(size) <= THUMBNAIL
    channels = 24 if is_thumbnail else 12
    stack.add_conv3x3(channels * width, halve=not is_thumbnail)
    while stack.can_halve:
        channels = min(2 * channels, 128)
        stack.add_conv3x3(channels * width, halve=True)
        stack.add_conv3x3(channels * width)
    return stack.layers


def _stem(size: Size, width: float, pretrained: bool) -> LayerStack:
    """The first layers of a detector, as far as cells of 8 pixels."""
    stack = LayerStack(size)
    if pretrained:
        stack.add_mobilenet(5)
    else:
        for channels in (16, 24, 40):
            stack.add_conv3x3(channels * width, halve=True)
    return stack
