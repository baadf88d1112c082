"""Labelling from words, from start to finish: look at the pictures, learn, decide, and judge the result."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kpukit.core.errors import KpukitError
from kpukit.core.geometry import Floats
from kpukit.core.parallel import one_blas_thread
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Sample, has_objects
from kpukit.labelling import choosing
from kpukit.labelling.boxes import Boxes, decide, high_scores, propose, usual_scores, with_best_boxes_sure
from kpukit.labelling.cache import CandidateCache
from kpukit.labelling.calibration import lowered_for_crowds, resized, size_factors
from kpukit.labelling.candidates import Finder
from kpukit.labelling.carrying import carry_boxes
from kpukit.labelling.evidence import Evidence, embed_words, gather
from kpukit.labelling.findings import Findings, FoundPicture
from kpukit.labelling.learning import Lesson, learn, lesson_from_boxes, lesson_from_labels
from kpukit.labelling.model_files import model_folder
from kpukit.labelling.trust import Trust, trial_on_examples
from kpukit.labelling.words import Words

MOST_PICTURES = 3000

# Thresholds, as shares of what a class's best box usually scores.
_SURE = 0.45
_SURE_ENOUGH_TO_TEACH = 0.8
_LEAST_THRESHOLD = 0.01
_MOST_OWN_LESSONS = 500  # pictures


def open_finder(finder: str | Path | None, reporter: Reporter) -> Finder:
    """Load a labelling model. The arguments and errors are those of `model_folder`."""
    folder = model_folder(finder, reporter)
    from kpukit.labelling.owlvit import OwlVit  # which needs the extra

    return OwlVit(folder)


def find_boxes(
    unlabelled: Sequence[Sample],
    labelled: Sequence[Sample],
    words: Words,
    finder: str | Path | None,
    threshold: float | None,
    reporter: Reporter,
) -> Findings:
    """Draw boxes on pictures. Nothing is written but the cache.

    Args:
        unlabelled: At least one picture to label.
        labelled: The training pictures that have labels. Their classes are places in `words`.
        words: The phrases of each class.
        finder: The labelling model's folder or name. None is the default.
        threshold: The least score of a sure box. With None, one is chosen for each class.
        reporter: Hears of the progress.

    Returns:
        The boxes, and what is wrong with them. It is for the caller to heed that.

    Raises:
        KpukitError: If there are over `MOST_PICTURES`, none can be decoded, or the model cannot be had.
    """
    if len(unlabelled) > MOST_PICTURES:
        raise KpukitError(
            f"{len(unlabelled):,} pictures have no labels, and `find` takes at most {MOST_PICTURES:,}. Give a part of "
            "them. A model that is trained on that can label the rest, with `kpukit label DIR --model MODEL`."
        )
    if threshold is not None and not 0 < threshold <= 1:
        raise KpukitError(f"The threshold is {threshold}. Give a score over 0 and up to 1, such as 0.3.")
    model = open_finder(finder, reporter)
    with reporter.task("Loading the labelling model"):
        phrases = embed_words(words, model)
        cache = CandidateCache(model)

    examples = choosing.examples_among(labelled, len(unlabelled))
    cache.fill([sample.path for sample in (*examples, *unlabelled)], reporter)
    examples = [sample for sample in examples if sample.path in cache]
    unlabelled = [sample for sample in unlabelled if sample.path in cache]
    if not unlabelled:
        raise KpukitError("None of the unlabelled pictures can be decoded. Copy them again.")
    with reporter.task("Choosing the boxes"), one_blas_thread():
        evidence = gather([sample.path for sample in (*unlabelled, *examples)], cache, phrases)
        return _Search(tuple(words), unlabelled, examples, evidence).findings(threshold)


class _Search:
    """Holds the logits of every candidate in the unlabelled pictures, as each stage improves them."""

    def __init__(
        self, labels: tuple[str, ...], unlabelled: Sequence[Sample], examples: list[Sample], evidence: list[Evidence]
    ) -> None:
        self._labels = labels
        self._unlabelled = unlabelled
        self._examples = examples
        self._evidence = evidence[: len(unlabelled)]
        self._lessons = list(map(lesson_from_labels, evidence[len(unlabelled) :], examples))
        shown = [label for lesson in self._lessons for label in np.unique(lesson.classes)]
        self._is_taught = np.isin(range(len(labels)), shown)
        self._trust = Trust()
        self._size_factors: Floats = np.ones((len(labels), 2))
        self._take([each.word_logits for each in self._evidence])

    def findings(self, threshold: float | None) -> Findings:
        """Go through the stages. Boxes that are not trusted teach nothing, which would only raise their scores."""
        self._judge_words_and_examples()
        trust = self._trust
        if len(trust.unfound) == len(self._labels):
            trust.faults, trust.unfound = list(trust.unfound.values()), {}
        if not trust.faults:
            self._learn_from(self._lessons + self._own_lessons())

        thresholds = self._thresholds(_SURE) if threshold is None else np.full(len(self._labels), threshold)
        decided = self._decided(thresholds, with_unfound=threshold is not None)
        if trust.faults and threshold is None:
            decided = [boxes._replace(doubtful=np.ones_like(boxes.doubtful)) for boxes in decided]
        elif threshold is None:
            decided = with_best_boxes_sure(decided)
        pictures = self._found_pictures(decided)
        if not trust.faults:
            trust.weigh_amount(sum(each.has_sure_box for each in pictures), len(pictures))
        return Findings(self._labels, pictures, self._examples, thresholds, self._next_to_label(pictures), trust)

    def _judge_words_and_examples(self) -> None:
        high = high_scores(self._proposals, len(self._labels))
        by_words = Trust()
        by_words.weigh_words(self._labels, high, range(len(self._labels)))
        by_words.weigh_confusion(self._labels, self._logits_of_sure_boxes())
        if not self._is_taught.any():
            self._trust = by_words
            if has_objects(self._examples):
                by_words.warnings.append("The model learnt nothing from your labels, as none of its boxes fits one.")
            return
        self._trust.weigh_words(self._labels, high, np.flatnonzero(~self._is_taught).tolist())
        trial = trial_on_examples(self._examples, self._lessons, self._labels)
        self._trust.weigh_examples(trial, len(self._examples), words_fail=bool(by_words.faults or by_words.unfound))
        self._learn_from(self._lessons)

    def _take(self, logits: list[Floats]) -> None:
        self._logits = logits
        self._proposals = [propose(each.xyxy, own) for each, own in zip(self._evidence, logits, strict=True)]

    def _learn_from(self, lessons: list[Lesson]) -> None:
        if lessons:
            corrections = learn(lessons)
            self._take([corrections.logits(each) for each in self._evidence])
            in_examples = [propose(each.evidence.xyxy, corrections.logits(each.evidence)) for each in self._lessons]
            self._size_factors = size_factors(self._examples, in_examples, len(self._labels))

    def _own_lessons(self) -> list[Lesson]:
        """What the surest boxes teach. The objects of one folder look alike, so this finds those that words missed."""
        random = np.random.default_rng(0)
        surest = self._decided(self._thresholds(_SURE_ENOUGH_TO_TEACH))
        clear = [index for index, boxes in enumerate(surest) if len(boxes.sure.scores) or not len(boxes.scores)]
        return [
            lesson_from_boxes(self._evidence[index], self._logits[index], surest[index], random)
            for index in random.permutation(np.array(clear, int))[:_MOST_OWN_LESSONS]
        ]

    def _thresholds(self, share: float) -> Floats:
        thresholds = np.maximum(share * usual_scores(self._proposals, len(self._labels)), _LEAST_THRESHOLD)
        return lowered_for_crowds(thresholds, self._examples, self._proposals)

    def _decided(self, thresholds: Floats, with_unfound: bool = False) -> list[Boxes]:
        left_out = [] if with_unfound else list(self._trust.unfound)
        proposals = [boxes.where(~np.isin(boxes.classes, left_out)) for boxes in self._proposals]
        return decide(proposals, thresholds, any_size=self._is_taught)

    def _logits_of_sure_boxes(self) -> Floats:
        decided = self._decided(self._thresholds(_SURE))
        return np.concatenate([own[boxes.sure.candidates] for own, boxes in zip(self._logits, decided, strict=True)])

    def _found_pictures(self, decided: list[Boxes]) -> list[FoundPicture]:
        pictures = []
        for bare, boxes in zip(self._unlabelled, decided, strict=True):
            xyxy = (resized(boxes, self._size_factors).xyxy * np.tile(bare.size, 2)).astype(np.float32)
            classes = boxes.classes.astype(np.int64)
            sample = Sample(bare.path, bare.size, xyxy, classes, boxes.doubtful, reviewed=False, from_words=True)
            pictures.append(FoundPicture(sample, boxes.scores, choosing.doubt_of(boxes)))
        carried = carry_boxes([each.sample for each in pictures] + self._examples)
        return [replace(each, sample=carried.get(each.sample, each.sample)) for each in pictures]

    def _next_to_label(self, pictures: list[FoundPicture]) -> list[Path]:
        looks = np.array(list(map(choosing.look_of, self._evidence, self._proposals)))
        labelled = [lesson.evidence for lesson in self._lessons]
        labelled_looks = [choosing.look_of(each, propose(each.xyxy, each.word_logits)) for each in labelled]
        doubts = np.array([each.doubt for each in pictures])
        chosen = choosing.next_to_label(looks, doubts, np.reshape(labelled_looks, (-1, looks.shape[1])))
        return [pictures[index].sample.path for index in chosen]
