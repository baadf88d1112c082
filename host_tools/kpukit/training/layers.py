"""The networks, as plain lists of layers that can be checked against the chip before TensorFlow is loaded.

A dense 3x3 convolution costs the KPU no more time than a 1x1, so networks trained from scratch are plain chains of
them. What bounds their width is the PC's training time, not the board.
"""

from dataclasses import dataclass
from typing import Literal

NetworkSize = Literal["s", "m", "l"]
WIDTH = {"s": 0.67, "m": 1.0, "l": 1.5}
THUMBNAIL = 64  # pixels: pictures this small hold too little detail for ImageNet's features, or to halve at once

# MobileNetV1 at alpha 0.25: output channels and stride of each depthwise and 1x1 pair.
_MOBILENET = [(16, 1), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), *[(128, 1)] * 5, (256, 2), (256, 1)]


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


Layers = tuple[PlannedLayer, ...]


class LayerStack:
    """Lays layers end to end, keeping track of the map's size."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.layers: list[PlannedLayer] = []
        self.size = size
        self.channels = 3

    @property
    def can_halve(self) -> bool:
        return min(self.size) >= 8  # the KPU needs at least 4x4

    def dense(self, channels: float, *, halve: bool = False) -> None:
        stride, pool = self._halving(halve)
        self._add(PlannedLayer(f"conv_{len(self.layers) + 1}", 8 * round(channels / 8), stride=stride, pool=pool))

    def mobilenet(self, pairs: int) -> None:
        """MobileNet's first layer and `pairs` blocks, under Keras's names so that its weights can be found."""
        stride, pool = self._halving(True)
        self._add(PlannedLayer("conv1", 8, stride=stride, pool=pool, pretrained=True))
        for number, (channels, step) in enumerate(_MOBILENET[:pairs], 1):
            stride, pool = self._halving(step == 2)
            self._add(PlannedLayer(f"conv_dw_{number}", self.channels, depthwise=True, stride=stride, pretrained=True))
            self._add(PlannedLayer(f"conv_pw_{number}", channels, kernel=1, pool=pool, pretrained=True))

    def _halving(self, wanted: bool) -> tuple[int, bool]:
        if not (wanted and self.can_halve):
            return 1, False
        odd = bool(self.size[0] % 2 or self.size[1] % 2)
        self.size = (self.size[0] // 2, self.size[1] // 2)
        return (1, True) if odd else (2, False)

    def _add(self, layer: PlannedLayer) -> None:
        self.layers.append(layer)
        self.channels = layer.channels


def fine_detector(size: tuple[int, int], width: float, pretrained: bool) -> Layers:
    """Cells of 8 pixels, which see 127 across. For the same work, this depth beats fewer and wider layers."""
    chain = _front(size, width, pretrained)
    for _ in range(7):
        chain.dense(40 * width)
    return tuple(chain.layers)


def detector(size: tuple[int, int], width: float, pretrained: bool) -> Layers:
    """Cells of 16 pixels. The layers before them are what tells like objects apart by their detail."""
    chain = _front(size, width, pretrained)
    for _ in range(3 - pretrained):
        chain.dense(40 * width)
    for number in range(4):
        chain.dense(72 * width, halve=number == 0)
    return tuple(chain.layers)


def coarse_detector(size: tuple[int, int], width: float, pretrained: bool, classes: int) -> Layers:
    """Cells of 32 pixels, which see the whole frame."""
    if pretrained:
        chain = LayerStack(size)
        chain.mobilenet(11 if classes < 9 else 10)  # to keep within 6 ms with a larger head
    else:
        chain = _front(size, width, False)
        chain.dense(40 * width)
        chain.dense(64 * width, halve=True)
        chain.dense(64 * width)
    for number in range(5):
        chain.dense(80 * width, halve=number == 0)
    return tuple(chain.layers)


def classifier(size: tuple[int, int], width: float, pretrained: bool) -> Layers:
    chain = LayerStack(size)
    if pretrained:
        chain.mobilenet(len(_MOBILENET) - (size[0] > 240))  # the last block would take the whole frame past 6 ms
        return tuple(chain.layers)
    channels = 24 if max(size) <= THUMBNAIL else 12
    chain.dense(channels * width, halve=max(size) > THUMBNAIL)
    while chain.can_halve:
        channels = min(2 * channels, 128)
        chain.dense(channels * width, halve=True)
        chain.dense(channels * width)
    return tuple(chain.layers)


def _front(size: tuple[int, int], width: float, pretrained: bool) -> LayerStack:
    """As far as cells of 8 pixels."""
    chain = LayerStack(size)
    if pretrained:
        chain.mobilenet(5)
    else:
        for channels in (16, 24, 40):
            chain.dense(channels * width, halve=True)
    return chain
