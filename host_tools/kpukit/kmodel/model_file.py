"""A kmodel file as a whole: its bytes, its layers, its card and its record of pictures."""

from dataclasses import dataclass
from typing import Self

from kpukit.core.card import Card
from kpukit.core.errors import KpukitError
from kpukit.core.record import PictureRecord
from kpukit.kmodel.card import read_card, read_record, record_start, with_card
from kpukit.kmodel.public import known_card
from kpukit.kmodel.v3 import Kmodel, parse


@dataclass(frozen=True, eq=False)
class ModelFile:
    """A model that has been read and checked.

    Attributes:
        name: What messages call it.
        data: The whole model, then its card and its record of pictures if it has them.
        kmodel: Its layers.
        card: What its numbers mean, if that is known.
        stored_bytes: Its size before any padding or card was added here.
    """

    name: str
    data: bytes
    kmodel: Kmodel
    card: Card | None
    stored_bytes: int

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "The model") -> Self:
        """Read a kmodel file. The makers' face and 20-class models are given their cards.

        Raises:
            KpukitError: If it is no sound kmodel v3.
            UnusableCard: If only its card is at fault.
        """
        stored_bytes = len(data)
        kmodel = parse(data, name)
        card = read_card(data, kmodel, name)
        padded = data.ljust(kmodel.length, b"\0")
        if card is None and (card := known_card(padded[: kmodel.length])):
            padded = with_card(padded, card)
        return cls(name, padded, kmodel, card, stored_bytes)

    @property
    def board_data(self) -> bytes:
        """All that a board reads: `data` without the record of pictures."""
        return self.data[: record_start(self.data, self.kmodel)]

    @property
    def record(self) -> PictureRecord | None:
        """The pictures that the model learnt from, if it says. Raises `KpukitError` if the record is damaged."""
        return read_record(self.data, self.kmodel, self.name)

    def require_card(self) -> Card:
        """The card, for a job that cannot do without one.

        Raises:
            KpukitError: If there is none. The message says how to add one.
        """
        if self.card is None:
            raise KpukitError(
                f"{self.name} has no card, so its labels and anchors are unknown. Give it one: "
                "kpukit card MODEL --labels A,B --anchors 1.1,2.2,... --out NEW.kmodel (no anchors for a classifier)"
            )
        return self.card
