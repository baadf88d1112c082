"""A kmodel file as a whole: its bytes, its layers, its card and its record of pictures."""

from dataclasses import dataclass
from typing import Self

from kpukit.core.card import Card
from kpukit.core.errors import KpukitError
from kpukit.core.record import PictureRecord
from kpukit.core.shell import quoted
from kpukit.kmodel.card import read_card, read_record, record_start, with_card
from kpukit.kmodel.conversion import as_v3
from kpukit.kmodel.public import known_card
from kpukit.kmodel.v3 import Kmodel, parse

_UNNAMED = "The model"


@dataclass(frozen=True, eq=False)
class ModelFile:
    """A model that has been read and checked.

    Attributes:
        name: What messages call it.
        data: The whole model, then its card and its record of pictures if it has them.
        kmodel: Its layers.
        card: What its numbers mean, if that is known.
        stored_bytes: Its size before any padding or card was added here.
        notes: How its card was made from the files that came with it, or why none could be.
        v4: The file that it was converted from, if that was a kmodel v4.
    """

    name: str
    data: bytes
    kmodel: Kmodel
    card: Card | None
    stored_bytes: int
    notes: tuple[str, ...] = ()
    v4: bytes | None = None

    @classmethod
    def from_bytes(cls, data: bytes, name: str = _UNNAMED) -> Self:
        """Read a kmodel file. A v4 is converted to v3. The makers' face and 20-class models are given their cards.

        Raises:
            KpukitError: If it is no sound kmodel v3, nor a v4 that converts.
            UnusableCard: If only its card is at fault.
        """
        stored = data
        data = as_v3(stored, name)
        kmodel = parse(data, name)
        card = read_card(data, kmodel, name)
        padded = data.ljust(kmodel.length, b"\0")
        if card is None and (card := known_card(padded[: kmodel.length])):
            padded = with_card(padded, card)
        return cls(name, padded, kmodel, card, len(stored), v4=None if data is stored else stored)

    @property
    def script_data(self) -> bytes:
        """What someone else's script is to be given. One that was written for a v4 needs that, and not its v3."""
        return self.v4 or self.data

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
            path = "MODEL" if self.name == _UNNAMED else quoted(self.name)
            advice = (
                f"{self.name} has no card, so its labels and anchors are unknown. "
                "Make one from the script that came with it:\n"
                f"  kpukit card {path} --script SCRIPT.py --out NEW.kmodel\n"
                "Or give them yourself, with no anchors for a classifier:\n"
                f"  kpukit card {path} --labels A,B --anchors 1.1,2.2,... --out NEW.kmodel"
            )
            raise KpukitError("\n".join([*self.notes, advice]))
        return self.card
