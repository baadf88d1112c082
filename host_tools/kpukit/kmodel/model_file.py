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
    name: str
    data: bytes  # the whole model, then its card and its record of pictures if it has them
    kmodel: Kmodel
    card: Card | None
    stored_bytes: int  # before any padding or card was added here

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "The model") -> Self:
        kmodel, stored_bytes = parse(data, name), len(data)
        card = read_card(data, kmodel, name)
        if card is None and hashlib.sha256(data[: kmodel.length]).hexdigest() == _STOCK_FACE_SHA256:
            card = Card("detector", ("face",), anchors=_STOCK_FACE_ANCHORS)
            data = with_card(data, card)
        return cls(name, data.ljust(kmodel.length, b"\0"), kmodel, card, stored_bytes)

    @property
    def board_data(self) -> bytes:
        """All that a board reads: `data` without the record of pictures."""
        return self.data[: record_start(self.data, self.kmodel)]

    @property
    def record(self) -> PictureRecord | None:
        """The pictures that the model learnt from, if it says. Raises `KpukitError` if the record is damaged."""
        return read_record(self.data, self.kmodel, self.name)

    def require_card(self) -> Card:
        if self.card is None:
            raise KpukitError(
                f"{self.name} has no card, so its labels and anchors are unknown. Give it one: "
                "kpukit card MODEL --labels A,B --anchors 1.1,2.2,... --out NEW.kmodel (no anchors for a classifier)"
            )
        return self.card
