"""Renaming, merging and dropping classes, as `only`, `drop` and `rename` ask."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kpukit.core.errors import KpukitError
from kpukit.core.progress import listed
from kpukit.data.classes import UNKNOWN, class_numbers, with_classes
from kpukit.data.dataset import Dataset, has_objects
from kpukit.data.formats.base import BadLabels, class_name

Names = str | Sequence[str]  # "cat, dog", or a list of such
Renames = str | Sequence[str] | Mapping[str, str]  # "cat=pet, dog=pet", a list of such, or {"cat": "pet"}

_BETWEEN_ITEMS = re.compile("[,;，；、\n]")
_BECOMES = re.compile("=>|->|[=＝]")


@dataclass(frozen=True)
class ClassChanges:
    """What a user wants done with classes. It holds names as they were typed, which `new_names` looks up.

    Attributes:
        only: The classes to keep, by their old names or their new ones. With none, all are kept.
        drop: The classes to leave out, in the same way.
        rename: Pairs of an old name and a new one. Classes with the same new name become one.
    """

    only: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()

    @classmethod
    def read(cls, only: Names | None = None, drop: Names | None = None, rename: Renames | None = None) -> Self:
        """Read a job's three arguments.

        Raises:
            KpukitError: If one is empty or malformed.
        """
        return cls(_names(only, "only"), _names(drop, "drop"), tuple(_pairs(rename)))

    def __bool__(self) -> bool:
        return bool(self.only or self.drop or self.rename)

    def new_names(self, labels: Sequence[str]) -> dict[str, str]:
        """Work out what becomes of some classes. Letter case does not matter in the names that were typed.

        Args:
            labels: The classes of a data set or a model.

        Returns:
            The new name of each class that is kept, by its old one, in the same order.

        Raises:
            KpukitError: If a name is no class's, a class is given two new names, or no class is left.
        """
        renamed: dict[str, str] = {}
        for typed, new in self.rename:
            for old in _renamed_classes(typed, labels):
                if renamed.setdefault(old, new) != new:
                    raise KpukitError(f"`rename` makes {old} both {renamed[old]} and {new}. Give it one new name.")
        names = {old: renamed.get(old, old) for old in labels}

        kept = _classes_meant(self.only, names, "only") if self.only else set(labels)
        kept -= _classes_meant(self.drop, names, "drop")
        if not kept:
            raise KpukitError(f"No class is left of {listed(labels)}. Name fewer in `drop`.")
        return {old: new for old, new in names.items() if old in kept}


def with_new_names(dataset: Dataset, new_names: Mapping[str, str]) -> Dataset:
    """Rename, merge and drop a data set's classes. Its files are not changed.

    Args:
        dataset: The data.
        new_names: The new name of each class to keep. A detector's other boxes go, and their pictures stay.
            A classifier's other pictures go.

    Returns:
        The data set with its new classes.

    Raises:
        KpukitError: If no picture shows a class that is kept.
    """
    labels = tuple(dict.fromkeys(new_names[old] for old in dataset.labels if old in new_names))
    changed = renamed_into(dataset, labels, new_names)
    if not has_objects(changed.samples):
        raise KpukitError(f"No picture in {dataset.root} shows {listed(new_names)}. Keep a class that it has.")
    about_old_names = ("similar-labels", "garbled-name") if len(labels) < len(dataset.labels) else ()
    return replace(changed, problems=tuple(each for each in changed.problems if each.kind not in about_old_names))


def renamed_into(dataset: Dataset, labels: Sequence[str], new_names: Mapping[str, str] | None = None) -> Dataset:
    """A data set with these labels, which its classes have after any renaming. Its other classes are dropped."""
    names = dataset.labels if new_names is None else [new_names.get(old) for old in dataset.labels]
    numbers = [labels.index(name) if name in labels else UNKNOWN for name in names]
    return with_classes(dataset, labels, np.array(numbers, np.int64))


def items_of(given: Names) -> list[str]:
    """The parts of some text, or of several, between commas or semicolons. Empty ones are left out."""
    texts = [given] if isinstance(given, str) else given
    items = [item.strip() for text in texts for item in _BETWEEN_ITEMS.split(str(text))]
    return [item for item in items if item]


def sides_of(item: str) -> list[str]:
    """The parts of an item such as "cat = pet" on each side of its equals signs."""
    return [side.strip() for side in _BECOMES.split(item)]


def checked_name(typed: str, argument: str) -> str:
    """A class's name as a label file would give it.

    Raises:
        KpukitError: If it cannot be one. The message names `argument`.
    """
    try:
        return class_name(typed)
    except BadLabels as error:
        raise KpukitError(f"In `{argument}`, {error}. Give a short, plain name.") from None


def _names(given: Names | None, argument: str) -> tuple[str, ...]:
    if given is None or given in ((), []):
        return ()
    if not (names := items_of(given)):
        raise KpukitError(f"`{argument}` names no class. Write it like cat,dog.")
    return tuple(checked_name(name, argument) for name in names)


def _pairs(rename: Renames | None) -> Iterable[tuple[str, str]]:
    if isinstance(rename, Mapping):
        pairs = [[old, new] for old, new in rename.items()]
    else:
        pairs = [sides_of(item) for item in items_of(rename or ())]
    for pair in pairs:
        if len(pair) != 2 or not all(pair):
            raise KpukitError(
                f"`rename` has {'='.join(pair)!r}, which is not OLD=NEW. "
                "Write it like cat=kitten, or to merge classes, cat+dog=pet."
            )
        old, new = pair
        yield checked_name(old, "rename"), checked_name(new, "rename")


def _renamed_classes(typed: str, labels: Sequence[str]) -> list[str]:
    """The classes on the left of an equals sign: one, or several with plus signs between them."""
    is_one_name = class_numbers([typed], labels)[0] != UNKNOWN
    names = [typed] if is_one_name else [name.strip() for name in typed.split("+")]
    numbers = class_numbers(names, labels).tolist()
    if UNKNOWN in numbers:
        raise _no_such_class(names[numbers.index(UNKNOWN)], labels, "rename")
    return [labels[number] for number in numbers]


def _classes_meant(typed: Sequence[str], new_names: dict[str, str], argument: str) -> set[str]:
    """The old names of the classes that some names mean. A new name stands for all that were merged into it."""
    labels, new_labels = list(new_names), list(new_names.values())
    meant = set()
    for name in typed:
        as_new, as_old = class_numbers([name], new_labels)[0], class_numbers([name], labels)[0]
        if as_new != UNKNOWN:
            meant |= {old for old, new in new_names.items() if new == new_labels[as_new]}
        elif as_old != UNKNOWN:
            meant.add(labels[as_old])
        else:
            raise _no_such_class(name, labels, argument)
    return meant


def _no_such_class(name: str, labels: Sequence[str], argument: str) -> KpukitError:
    return KpukitError(
        f"`{argument}` names {name!r}, which is no class here. Choose from {listed(labels)}, with commas between."
    )
