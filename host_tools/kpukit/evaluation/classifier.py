"""Scores a classifier."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kpukit.evaluation.scores import ClassScore, Scores


def score_classifier(truth: Sequence[int], probabilities: NDArray[np.floating], labels: tuple[str, ...]) -> Scores:
    said = probabilities.argmax(1)
    confusion = np.zeros((len(labels), len(labels)), np.int64)
    np.add.at(confusion, (np.asarray(truth), said), 1)
    classes = tuple(
        ClassScore(label, count, count, right / max(claimed, 1), right / count)
        for label, right, count, claimed in zip(
            labels, confusion.diagonal().tolist(), confusion.sum(1).tolist(), confusion.sum(0).tolist(), strict=True
        )
        if count
    )
    wrong = said != truth
    return Scores(
        labels, classes, confusion, wrong * probabilities.max(1).astype(float), accuracy=1 - float(wrong.mean())
    )
