"""Everything that is decided before training starts. A run folder keeps it, so that the run can be taken up again."""

from dataclasses import dataclass
from typing import Any, Self

from kpukit.core.card import BOX_VALUES, Card
from kpukit.device.settings import NOTHING
from kpukit.kmodel.shapes import ConvShape, ConvStep, Pool, Shape, chain_shapes, defer_depthwise_strides
from kpukit.training.layers import PlannedLayer

_SHRINK_POOLS = {2: Pool.MEAN_2, 4: Pool.MEAN_4}


@dataclass(frozen=True)
class Plan:
    card: Card
    shrink: int  # the KPU averages squares of this many pixels a side before the first trained layer
    layers: tuple[PlannedLayer, ...]
    batch: int = 8
    epochs: int = 1
    epoch_pictures: int = 1
    seed: int = 0
    negative_share: float = 0.0  # of the pictures, which are generated scenes with no object
    adds_nothing: bool = False  # the card's last label is `nothing`, which is no class of the data

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        nested: dict[str, Any] = {
            "card": Card(**saved["card"]),
            "layers": tuple(PlannedLayer(**x) for x in saved["layers"]),
        }
        return cls(**saved | nested)

    @property
    def working_size(self) -> tuple[int, int]:
        return self.card.input_size[0] // self.shrink, self.card.input_size[1] // self.shrink

    @property
    def data_labels(self) -> tuple[str, ...]:
        """The classes of the data set, which come first on the card."""
        return self.card.labels[:-1] if self.adds_nothing else self.card.labels

    @property
    def nothing_class(self) -> int:
        """The number of the class that a classifier's negative examples teach."""
        return [label.casefold() for label in self.card.labels].index(NOTHING)

    @property
    def pretrained(self) -> bool:
        return self.layers[0].pretrained

    @property
    def channels(self) -> list[tuple[int | None, int | str]]:
        """What each channel of the head means: its anchor, and the number of a box value or the name of a class."""
        if self.card.task == "classifier":
            return [(None, label) for label in self.card.labels]
        values: list[int | str] = [*range(BOX_VALUES), *self.card.labels]
        return [(anchor, value) for anchor in range(len(self.card.anchors)) for value in values]

    @property
    def grid(self) -> tuple[int, int]:
        last = self.shapes[-1].output
        return last.width, last.height

    @property
    def shapes(self) -> list[ConvShape]:
        """The exported network as the KPU will run it."""
        steps = []
        if self.shrink > 1:
            steps.append(ConvStep("shrink", 3, kernel=1, pool=_SHRINK_POOLS[self.shrink]))
        for layer in self.layers:
            stride = Pool.TOP_LEFT_2 if layer.stride == 2 else Pool.NONE
            pool = Pool.MAX_2 if layer.pool else stride
            steps.append(ConvStep(layer.name, layer.channels, layer.kernel, layer.depthwise, pool))
        steps.append(ConvStep("head", len(self.channels), kernel=1))
        width, height = self.card.input_size
        return chain_shapes(Shape(3, height, width), defer_depthwise_strides(steps))
