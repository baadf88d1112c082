"""A kmodel file as a whole: its bytes, its layers, its card and its record of pictures."""

import hashlib
from dataclasses import dataclass
from typing import Self

from kpukit.core.card import Card
from kpukit.core.errors import KpukitError
from kpukit.core.record import PictureRecord
from kpukit.kmodel.card import read_card, read_record, record_start, with_card
from kpukit.kmodel.v3 import Kmodel, parse

# Sipeed's face detector is in flash on new boards and in every tutorial, so it is known without a card.
_STOCK_FACE_SHA256 = "e3c6669f96761e697de71f8f33116747025bc185c5238f7760e4bddc0be23a03"
_STOCK_FACE_ANCHORS = ((1.889, 2.5245), (2.9465, 3.94056), (3.99987, 5.3658), (5.155437, 6.92275), (6.718375, 9.01025))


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
        """Read a kmodel file. Sipeed's stock face model is given its card.

        Raises:
            KpukitError: If it is no sound kmodel v3.
            UnusableCard: If only its card is at fault.
        """
        stored_bytes = len(data)
        kmodel = parse(data, name)
        card = read_card(data, kmodel, name)
        if card is None and _is_stock_face(data[: kmodel.length]):
            card = Card("detector", ("face",), anchors=_STOCK_FACE_ANCHORS)
            data = with_card(data, card)
        padded = data.ljust(kmodel.length, b"\0")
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


def _is_stock_face(bare: bytes) -> bool:
    return hashlib.sha256(bare).hexdigest() == _STOCK_FACE_SHA256
