"""The result of labelling from words."""

from dataclasses import dataclass
from pathlib import Path

from kpukit.core.geometry import Floats
from kpukit.core.progress import counted
from kpukit.data.dataset import Sample, has_objects
from kpukit.labelling.trust import Trust


@dataclass(frozen=True, eq=False)
class FoundPicture:
    """One picture and what was found in it.

    Attributes:
        sample: Its boxes, of which the doubtful ones are marked as ignored.
        scores: Those of its first boxes. Any more were carried from other frames of a video.
        doubt: How likely it is to be wrong. Only the order matters.
    """

    sample: Sample
    scores: Floats
    doubt: float

    @property
    def has_sure_box(self) -> bool:
        """Whether there is anything in it to learn."""
        return has_objects([self.sample])


@dataclass(frozen=True, eq=False)
class Findings:
    """What words and examples found in some pictures.

    Attributes:
        labels: The names of the classes.
        pictures: In the order that they were given, less any that cannot be decoded.
        examples: The pictures of people's that it learnt from.
        thresholds: For each class, the least score of a sure box.
        next_to_label: The pictures whose labels would help most.
        trust: What is wrong.
    """

    labels: tuple[str, ...]
    pictures: list[FoundPicture]
    examples: list[Sample]
    thresholds: Floats
    next_to_label: list[Path]
    trust: Trust

    @property
    def summary(self) -> str:
        """A few sentences that count the boxes."""
        samples = [picture.sample for picture in self.pictures]
        sure = [label for sample in samples for label in sample.classes[~sample.ignored].tolist()]
        counts = ", ".join(f"{sure.count(label):,} {name}" for label, name in enumerate(self.labels))
        with_boxes = sum(picture.has_sure_box for picture in self.pictures)
        sentences = [f"Model-labelled {with_boxes:,} of {counted(len(samples), 'picture')}: {counts}."]
        if doubtful := sum(int(sample.ignored.sum()) for sample in samples):
            sentences.append(f"Doubtful boxes, which count neither as object nor as background: {doubtful:,}.")
        if self.examples:
            sentences.append(f"It learnt from {counted(len(self.examples), 'picture')} that you labelled.")
        return " ".join(sentences)
