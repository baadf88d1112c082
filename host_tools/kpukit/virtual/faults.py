"""Things that can be made to go wrong on the virtual board."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from kpukit.core.errors import KpukitError

EVENT_FAULTS = {
    "no-board": "a reset gets no answer",
    "wrong-port": "a reset gets one frame from some other device",
    "stub-error": "the ROM rejects a piece of the flashing stub",
    "fast-baud": "the line goes dead on a switch to more than 115200 baud",
    "write-checksum": "a chunk is rejected for its checksum",
    "write-silence": "a chunk gets no reply",
    "write-busy": "the flash is busy, until the next reset",
    "write-error": "a chunk fails to be written",
    "bad-flash": "a chunk is accepted, but stored with one bit wrong",
}
BYTE_FAULTS = {
    "noise": "one bit flips in the Nth byte to cross the cable",
    "unplug": "the cable is out for a second from the Nth byte on, and the board loses power",
}
FAULT_KINDS = EVENT_FAULTS | BYTE_FAULTS


@dataclass(frozen=True)
class InjectedFault:
    """One thing that is to go wrong.

    Attributes:
        kind: A key of FAULT_KINDS.
        occasion: When it strikes, counted from 1. None is every time.
    """

    kind: str
    occasion: int | None = None

    @classmethod
    def parse(cls, text: str) -> "InjectedFault":
        """Read KIND or KIND:N.

        Raises:
            KpukitError: If the kind is unknown, or N is wrong or is needed and missing.
        """
        kind, colon, number = text.partition(":")
        if kind not in FAULT_KINDS:
            raise KpukitError(f"There is no fault {kind!r}. Choose from: {', '.join(FAULT_KINDS)}.")
        if not colon and kind in EVENT_FAULTS:
            return cls(kind)
        if not number.isdecimal() or int(number) < 1:
            raise KpukitError(f"The fault {text!r} does not say when to strike. Count from 1, as in {kind}:2.")
        return cls(kind, int(number))


class InjectedFaults:
    """Counts the occasions for each kind of fault, and says when one is due.

    Attributes:
        planned: The faults that are to strike.
        occasions: How many chances each kind has had.
        struck: How often each kind has struck.
    """

    def __init__(self, faults: Iterable[InjectedFault] = ()) -> None:
        self.planned = list(faults)
        self.occasions: Counter[str] = Counter()
        self.struck: Counter[str] = Counter()

    def strikes(self, kind: str) -> bool:
        """Count one occasion, and say whether it is struck."""
        return bool(self.strikes_among(kind, 1))

    def strikes_among(self, kind: str, count: int) -> list[int]:
        """Count the next `count` occasions, and say which are struck, numbered from 0."""
        first = self.occasions[kind] + 1
        self.occasions[kind] += count
        struck = []
        for fault in self.planned:
            index = 0 if fault.occasion is None else fault.occasion - first
            if fault.kind == kind and 0 <= index < count:
                struck.append(index)
                self.struck[kind] += 1
        return sorted(struck)
