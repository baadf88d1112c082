"""What `label` and `train` share when they are given `find`: from their arguments to boxes that may be used."""

from dataclasses import dataclass, replace
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter
from kpukit.core.shell import quoted
from kpukit.data.class_changes import ClassChanges, renamed_into
from kpukit.data.dataset import Dataset
from kpukit.data.partly_labelled import PartlyLabelled
from kpukit.labelling.findings import Findings
from kpukit.labelling.model_files import check_installed
from kpukit.labelling.page import shown_name, write_page
from kpukit.labelling.search import find_boxes
from kpukit.labelling.words import Wanted, Words, check_same_names, read_words, with_labelled_classes, with_new_classes


@dataclass(frozen=True)
class FindRequest:
    """The arguments that say what to find.

    Attributes:
        words: The phrases of each class.
        finder: The labelling model's folder or name, if it is not the default.
        threshold: The user's own. With one, the boxes are used however little they are trusted.
        changes: Classes to rename, merge and drop, among the data's and those of `words`.
    """

    words: Words
    finder: str | Path | None
    threshold: float | None
    changes: ClassChanges


def read_request(
    find: Wanted | None, finder: str | Path | None, threshold: float | None, changes: ClassChanges
) -> FindRequest | None:
    """Check a job's arguments, before any long work.

    Returns:
        None if nothing is to be found.

    Raises:
        KpukitError: If the words are malformed, the extra is missing, or `finder` is given with no words.
    """
    if find is None:
        if finder is not None:
            raise KpukitError('`finder` is the model that finds things from words. Add them, such as `find="cup"`.')
        return None
    words = read_words(find)
    check_installed()
    return FindRequest(words, finder, threshold, changes)


def classes_for(request: FindRequest, pictures: PartlyLabelled) -> tuple[Words, Dataset, dict[str, str]]:
    """Settle the classes.

    Returns:
        The words of each, the labelled pictures with those classes, and the new name of each class that is kept.

    Raises:
        KpukitError: If the words and the labels disagree, or a class to change is unknown.
    """
    words = with_labelled_classes(request.words, pictures.dataset.labels, pictures.shown)
    new_names = request.changes.new_names(list(words))
    check_same_names(request.words, pictures.shown, new_names)
    words = with_new_classes(words, new_names)
    return words, renamed_into(pictures.dataset, tuple(words), new_names), new_names


def search(request: FindRequest, words: Words, pictures: PartlyLabelled, reporter: Reporter) -> Findings:
    """Label the unlabelled pictures, with the help of the labelled training pictures, whose classes are `words`.

    Raises:
        KpukitError: As `find_boxes` does.
    """
    unlabelled = [sample for _, sample in pictures.unlabelled]
    labelled = pictures.dataset.splits.get("train", [])
    return find_boxes(unlabelled, labelled, words, request.finder, request.threshold, reporter)


def faults_of(findings: Findings, request: FindRequest, *, every_class: bool) -> list[str]:
    """The reasons not to use the boxes. A class that was not found is one only if `every_class` is wanted."""
    trust = findings.trust
    if request.threshold is None:
        return trust.faults + (list(trust.unfound.values()) if every_class else [])
    if any(picture.has_sure_box for picture in findings.pictures):
        return []
    return [f"No box scores {request.threshold:g} or more."]


def show(findings: Findings, page: Path, root: Path, reporter: Reporter) -> None:
    """Write the page of boxes that are going to be used, and tell of them.

    Raises:
        KpukitError: If another file is in the page's way.
    """
    write_page(page, findings, root, reporter)
    trust = findings.trust
    reporter.say(findings.summary)
    for sentence in (*trust.faults, *trust.unfound.values(), *trust.warnings):
        reporter.warn(sentence)
    reporter.say(f"Look them over, the least certain first: {page}")
    reporter.say(f"To make them better, {_advice_to_label(findings, root)}")


def refusal(
    findings: Findings, faults: list[str], page: Path, root: Path, undone: str, reporter: Reporter
) -> KpukitError:
    """Write the page of boxes that are not going to be used.

    Args:
        findings: The boxes.
        faults: What `faults_of` gave.
        page: Where the page goes.
        root: The data's folder, or its video.
        undone: What is not done, such as "Nothing is trained".
        reporter: Hears of the progress.

    Returns:
        The error to raise, which says what to try.
    """
    write_page(page, replace(findings, trust=replace(findings.trust, faults=faults, unfound={})), root, reporter)
    return KpukitError(
        f"{' '.join(faults)} {undone}. See what the model saw: {page}\n"
        'Try other English words, such as `find="cup=mug or teacup"`, or leave out a class that is not there.\n'
        f"Or {_advice_to_label(findings, root)}\n"
        "If the page shows good boxes, add the least score that those have, such as `threshold=0.1`."
    )


def _advice_to_label(findings: Findings, root: Path) -> str:
    names = ", ".join(shown_name(path, root) for path in findings.next_to_label)
    return f"label these with `kpukit label {quoted(root)}`, and run this again: {names}"
