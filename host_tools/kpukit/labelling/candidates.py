"""What the labelling model makes of a picture before it is told any word."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Floats, Picture, Size, Xyxy

Embeddings = NDArray[np.float32]  # a unit vector in each row


class Candidates(NamedTuple):
    """A box for each patch of a picture, and a description of what is in it. Most are of nothing.

    Attributes:
        xyxy: The boxes, in fractions of the picture's width and height.
        embeddings: What each shows. A phrase that describes it has an embedding close to this.
        shifts: With `scales`, what turns that closeness into a logit.
        scales: See `shifts`.
    """

    xyxy: Xyxy
    embeddings: Embeddings
    shifts: Floats
    scales: Floats

    def logits(self, phrases: Embeddings) -> Floats:
        """How well each box fits each phrase, with a row for each box."""
        return (self.embeddings @ phrases.T + self.shifts[:, None]) * self.scales[:, None]


class Finder(Protocol):
    """A labelling model."""

    @property
    def identity(self) -> str:
        """A name for its folder in the cache, which changes whenever its answers would."""

    @property
    def input_size(self) -> Size:
        """The most pixels of a picture that it can use."""

    def look(self, picture: Picture) -> Candidates:
        """Describe a picture. Several threads may call this at once."""

    def embed(self, phrases: list[str]) -> Embeddings:
        """Describe some phrases."""
