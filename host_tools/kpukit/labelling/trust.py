"""Whether the labelling model can be trusted on these pictures, judged before it learns from its own boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from kpukit.core.geometry import Floats
from kpukit.core.predictions import Detections
from kpukit.core.progress import counted
from kpukit.data.dataset import Sample, has_objects
from kpukit.evaluation.detector import score_detector
from kpukit.inference.decode import sigmoid
from kpukit.labelling.boxes import propose
from kpukit.labelling.learning import Lesson, learn

# A class's high score, from its words alone. Words for what is not in the pictures seldom reach the first.
_FOUND = 0.25
_CLEARLY_FOUND = 0.4

_CLOSE_RIVAL = 0.7  # of a box's score, which another class reaches if the words cannot tell the two apart
_CONFUSED, _OFTEN_CONFUSED = 0.5, 0.2  # shares of the boxes

_FOLDS = 5
_FEWEST_EXAMPLES = 3  # pictures, for a trial on them to mean anything
_BAD_TRIAL, _WEAK_TRIAL = 0.35, 0.55  # mAP50

_FEW_PICTURES = 20  # with a sure box. Fewer are a fault if they are also a small share of all
_SMALL_SHARE = 0.25
_MOST_PICTURES = 0.5


@dataclass
class Trust:
    """What is wrong with the boxes, in sentences.

    Attributes:
        faults: Reasons not to use any of them.
        unfound: For each class that was not found, by its number, the reason. The other classes may be sound.
        warnings: Reasons to look at them before they are used.
    """

    faults: list[str] = field(default_factory=list)
    unfound: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def weigh_words(self, labels: Sequence[str], high_scores: Floats, untaught: Sequence[int]) -> None:
        """Judge the classes that have only their words, by what they score in the pictures that suit them best."""
        for label in untaught:
            scored = f"even its best boxes score only {high_scores[label]:.2f}"
            if high_scores[label] < _FOUND:
                self.unfound[label] = f"The words did not find {labels[label]}: {scored}."
            elif high_scores[label] < _CLEARLY_FOUND:
                self.warnings.append(f"The model is unsure of {labels[label]}: {scored}.")

    def weigh_confusion(self, labels: Sequence[str], box_logits: Floats) -> None:
        """Judge whether the classes are told apart, from a row of logits for each sure box."""
        if len(labels) < 2 or not len(box_logits):
            return
        best_two = np.argsort(box_logits, axis=1)[:, -2:]
        rival_scores, scores = sigmoid(np.take_along_axis(box_logits, best_two, axis=1)).T
        is_close = rival_scores > _CLOSE_RIVAL * scores
        if is_close.mean() <= _OFTEN_CONFUSED:
            return
        pairs, counts = np.unique(np.sort(best_two[is_close]), axis=0, return_counts=True)
        one, other = (labels[label] for label in pairs[counts.argmax()])
        sentence = f"The words mix up the classes of {is_close.mean():.0%} of the boxes, above all {one} and {other}."
        (self.faults if is_close.mean() > _CONFUSED else self.warnings).append(sentence)

    def weigh_examples(self, trial_map50: float | None, examples: int, words_fail: bool) -> None:
        """Judge what was learnt from people's labels, by what `trial_on_examples` gave."""
        pictures = counted(examples, "labelled picture")
        if trial_map50 is None:
            if words_fail:
                self.faults.append(f"The words find little, and {pictures} cannot make up for that.")
            return
        sentence = (
            f"Tested on each of your {pictures} after learning from others, the model has mAP50 {trial_map50:.2f}."
        )
        if trial_map50 < _BAD_TRIAL:
            self.faults.append(f"{sentence} That is too low.")
        elif trial_map50 < _WEAK_TRIAL:
            self.warnings.append(f"{sentence} So many of its boxes are wrong, and more labelled pictures would help.")

    def weigh_amount(self, with_boxes: int, pictures: int) -> None:
        """Judge how many of the pictures got a sure box."""
        sentence = f"Only {with_boxes:,} of the {counted(pictures, 'picture')} got a sure box."
        if with_boxes < min(_FEW_PICTURES, _SMALL_SHARE * pictures):
            self.faults.append(sentence)
        elif with_boxes < _MOST_PICTURES * pictures:
            self.warnings.append(f"{sentence} That is right only if the others show none of the objects.")


def trial_on_examples(examples: Sequence[Sample], lessons: Sequence[Lesson], labels: tuple[str, ...]) -> float | None:
    """Cross-validate: label each of people's pictures with what the others teach.

    Args:
        examples: The pictures that people labelled.
        lessons: What each teaches.
        labels: The names of the classes.

    Returns:
        The mAP50, with each class that two or more show weighted by how many do. None if there are too few to tell.
    """
    if len(examples) < _FEWEST_EXAMPLES or not has_objects(examples):
        return None
    folds = [
        learn([lesson for index, lesson in enumerate(lessons) if index % _FOLDS != fold])
        for fold in range(min(_FOLDS, len(lessons)))
    ]
    predictions = []
    for index, (sample, lesson) in enumerate(zip(examples, lessons, strict=True)):
        boxes = propose(lesson.evidence.xyxy, folds[index % _FOLDS].logits(lesson.evidence))
        predictions.append(Detections(boxes.xyxy * np.tile(sample.size, 2), boxes.scores, boxes.classes, labels))
    rows = score_detector(examples, predictions, threshold=0.5).classes
    judged = [row for row in rows if row.images > 1]
    if not judged:
        return None
    return float(np.average([row.map50 or 0 for row in judged], weights=[row.images for row in judged]))
