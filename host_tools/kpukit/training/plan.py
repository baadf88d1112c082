"""Everything that is decided before training starts. A run folder keeps it, so that the run can be taken up again."""

from dataclasses import dataclass
from typing import Any, Self

from kpukit.core.card import BOX_VALUES, Card
from kpukit.core.geometry import Size
from kpukit.device.settings import NOTHING
from kpukit.kmodel.shapes import ConvShape
from kpukit.training.kpu_shapes import kpu_shapes
from kpukit.training.layers import PlannedLayer, PlannedLayers, lookalike_filter

OBJECTNESS = BOX_VALUES - 1  # its place among the values of one anchor
SHRINKS = (1, 2, 4)

# A plan that does not mark its frozen layers has MobileNetV1's, of which this share was frozen, and at least so many.
_UNMARKED_FROZEN_SHARE = 0.4
_FEWEST_UNMARKED_FROZEN = 7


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
        filters_lookalikes: Whether the trained detector gets a filter for things that only look like its classes.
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
    filters_lookalikes: bool = False

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """Rebuild a plan from what `dataclasses.asdict` gave. `check_plan` says whether it can be used."""
        card = Card(**saved["card"])
        layers = tuple(PlannedLayer(**layer) for layer in _with_frozen_marked(saved["layers"]))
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
    def has_mobilenet_v1(self) -> bool:
        """Whether those are MobileNetV1's, as in a run that kpukit 0.2.0 began, and not V2's."""
        return self.layers[0].name == "conv1"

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
        halvings = sum((layer.stride == 2) + layer.pool for layer in self.layers)
        width, height = self.working_size
        return width >> halvings, height >> halvings

    @property
    def cell_width(self) -> float:
        """The working pixels across one cell of the grid."""
        return self.working_size[0] / self.grid[0]

    @property
    def filter_layers(self) -> PlannedLayers:
        """The layers of the look-alike filter, if there is one."""
        if not self.filters_lookalikes:
            return ()
        return lookalike_filter(self.layers, len(self.card.labels), len(self.channels))

    @property
    def shapes(self) -> list[ConvShape]:
        """The exported network as the KPU will run it.

        Raises:
            KpukitError: If the compiler would refuse a layer.
        """
        return kpu_shapes(self.card.input_size, self.shrink, self.layers, len(self.channels), self.filter_layers)


def _with_frozen_marked(layers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A checkpoint has the optimiser's state only for layers that learn, so an older run must freeze the same ones."""
    pretrained = sum(bool(layer.get("pretrained")) for layer in layers)
    frozen = min(pretrained, max(_FEWEST_UNMARKED_FROZEN, round(_UNMARKED_FROZEN_SHARE * pretrained)))
    return [{"frozen": number < frozen} | layer for number, layer in enumerate(layers)]
