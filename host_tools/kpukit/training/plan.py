"""Everything that is decided before training starts. A run folder keeps it, so that the run can be taken up again."""

from dataclasses import dataclass
from typing import Any, Self

from kpukit.core.card import BOX_VALUES, Card
from kpukit.core.geometry import Size
from kpukit.device.settings import NOTHING
from kpukit.kmodel.shapes import ConvShape, ConvStep, Pool, Shape, chain_shapes, defer_depthwise_strides
from kpukit.training.layers import PlannedLayer

OBJECTNESS = BOX_VALUES - 1  # its place among the values of one anchor
SHRINKS = (1, 2, 4)
_SHRINK_POOLS = {2: Pool.MEAN_2, 4: Pool.MEAN_4}


@dataclass(frozen=True)
class Plan:
    """The network and its schedule. The fields are stored in run.json under these names.

    Attributes:
        card: The model's card, before it has scores or a threshold of its own.
        shrink: The KPU averages squares of this many pixels a side, before the first trained layer.
        layers: The trained layers before the head.
        batch: Pictures in each step.
        epochs: How many times the run is validated and saved.
        epoch_pictures: Pictures in each epoch.
        seed: Of every random choice.
        negative_share: The share of the pictures that are generated scenes with no object.
        adds_nothing: Whether the card's last label is `nothing`, which is no class of the data.
    """

    card: Card
    shrink: int
    layers: tuple[PlannedLayer, ...]
    batch: int = 8
    epochs: int = 1
    epoch_pictures: int = 1
    seed: int = 0
    negative_share: float = 0.0
    adds_nothing: bool = False

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """Rebuild a plan from what `dataclasses.asdict` gave. `check_plan` says whether it can be used."""
        card = Card(**saved["card"])
        layers = tuple(PlannedLayer(**layer) for layer in saved["layers"])
        values: dict[str, Any] = {**saved, "card": card, "layers": layers}
        return cls(**values)

    @property
    def working_size(self) -> Size:
        """The size of the picture that the first trained layer takes."""
        width, height = self.card.input_size
        return width // self.shrink, height // self.shrink

    @property
    def scale(self) -> float:
        """The network's working pixels to one of the camera's."""
        _, _, view_width, _ = self.card.crop
        return self.working_size[0] / view_width

    @property
    def total_pictures(self) -> int:
        """How many pictures the whole run is shown."""
        return self.epochs * self.epoch_pictures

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
        """Whether the network starts with MobileNet's layers."""
        return self.layers[0].pretrained

    @property
    def channels(self) -> list[tuple[int | None, int | str]]:
        """What each channel of the head means: its anchor, and the number of a box value or the name of a class."""
        if self.card.task == "classifier":
            return [(None, label) for label in self.card.labels]
        values: list[int | str] = [*range(BOX_VALUES), *self.card.labels]
        return [(anchor, value) for anchor in range(len(self.card.anchors)) for value in values]

    @property
    def grid(self) -> Size:
        """The columns and rows of the head's map."""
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
