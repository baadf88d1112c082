"""Giving a data set the class numbers of a model, which may list the same names in another order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter, listed
from kpukit.data.dataset import Dataset, Sample, by_split, has_objects

UNKNOWN = -1  # the number of a class that the model lacks


def class_numbers(labels: Sequence[str], model_labels: Sequence[str]) -> NDArray[np.int64]:
    """The model's number for each of the data's classes, or `UNKNOWN`.

    Names are matched exactly, or else without regard to letter case and outer spaces.
    """
    loose_numbers = {_loosely(name): number for number, name in enumerate(model_labels)}
    numbers = []
    for name in labels:
        if name in model_labels:
            numbers.append(model_labels.index(name))
        else:
            numbers.append(loose_numbers.get(_loosely(name), UNKNOWN))
    return np.array(numbers, np.int64)


def renumbered(sample: Sample, numbers: NDArray[np.int64]) -> Sample | None:
    """Give one sample a model's class numbers.

    Args:
        sample: A picture with the data's own numbers.
        numbers: What `class_numbers` gave.

    Returns:
        The sample, less its boxes of unknown classes. None if the whole picture is of an unknown class.
    """
    label = None if sample.label is None else int(numbers[sample.label])
    if label == UNKNOWN:
        return None
    classes = numbers[sample.classes]
    known = classes != UNKNOWN
    return replace(
        sample, boxes=sample.boxes[known], classes=classes[known], ignored=sample.ignored[known], label=label
    )


def with_classes(dataset: Dataset, labels: Sequence[str], numbers: NDArray[np.int64]) -> Dataset:
    """A data set with other labels, where `numbers` has the place in those of each of its own, or `UNKNOWN`."""
    members = [(split, kept) for split, sample in dataset.members if (kept := renumbered(sample, numbers))]
    return replace(dataset, labels=tuple(labels), splits=by_split(members))


def in_model_order(dataset: Dataset, model_labels: Sequence[str], reporter: Reporter) -> Dataset:
    """Give a data set a model's class numbers, matched by name.

    Args:
        dataset: The data.
        model_labels: The model's classes, in order.
        reporter: Warned of classes that the model lacks, which are left out.

    Returns:
        The data set, with the model's labels as its own.

    Raises:
        KpukitError: If it shows none of the model's classes.
    """
    numbers = class_numbers(dataset.labels, model_labels)
    reordered = with_classes(dataset, model_labels, numbers)
    if not has_objects(reordered.samples):
        raise KpukitError(
            f"These pictures hold none of the model's classes ({listed(model_labels)}); "
            f"the data has {listed(dataset.labels)}. "
            'If the same things have other names, match them up: `rename="DATA_NAME=MODEL_NAME"`.'
        )
    unknown = [name for name, number in zip(dataset.labels, numbers, strict=True) if number == UNKNOWN]
    if unknown:
        reporter.warn(f"The model has no class {listed(unknown)}, so those labels are left out.")
    return reordered


def _loosely(name: str) -> str:
    return name.casefold().strip()
