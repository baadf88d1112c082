"""`train` with `find`: labelling the data in memory, so that the user's folder stays as it is."""

from dataclasses import dataclass, replace
from pathlib import Path

from kpukit.api import finding
from kpukit.api.finding import FindRequest
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Dataset, by_split, has_objects
from kpukit.data.partly_labelled import PartlyLabelled
from kpukit.labelling.findings import Findings
from kpukit.labelling.page import page_outputs
from kpukit.labelling.record import FoundRecord, recalled, record_of


@dataclass(frozen=True)
class TrainingData:
    """A new run's data, and what the run must remember to read it so again.

    Attributes:
        dataset: With any boxes that were found, and any classes changed.
        new_names: The run's name for each of the data's classes that it keeps, if any was changed.
        findings: What words found, if anything was looked for.
        found: Those of the boxes that the run uses.
    """

    dataset: Dataset
    new_names: dict[str, str] | None = None
    findings: Findings | None = None
    found: FoundRecord | None = None


def data_from_words(
    pictures: PartlyLabelled, request: FindRequest, page: Path, empty_as_background: bool, reporter: Reporter
) -> TrainingData:
    """Label the pictures that a run will use. Those of the test split are left alone.

    Args:
        pictures: The data.
        request: What to find.
        page: Where the page goes if the boxes cannot be trusted.
        empty_as_background: Whether a picture with no box at all, not even a doubtful one, is used.
        reporter: Hears of the progress.

    Raises:
        KpukitError: If the boxes cannot be trusted, or as `find_boxes` does.
    """
    page_outputs(page)
    words, labelled, new_names = finding.classes_for(request, pictures)
    unlabelled = [(split, sample) for split, sample in pictures.unlabelled if split != "test"]
    changed_names = new_names if request.changes else None
    if not unlabelled:
        reporter.say("Every picture has labels already, so there is nothing to find.")
        return TrainingData(labelled, changed_names, found={})

    findings = finding.search(request, words, PartlyLabelled(labelled, unlabelled), reporter)
    if faults := finding.faults_of(findings, request, every_class=True):
        raise finding.refusal(findings, faults, page, labelled.root, "Nothing is trained", reporter)

    samples = [picture.sample for picture in findings.pictures]
    found = record_of(
        [each for each in samples if has_objects([each]) or (empty_as_background and not each.boxes.size)]
    )
    dataset = replace(labelled, splits=by_split(labelled.members + recalled(unlabelled, found)))
    return TrainingData(dataset, changed_names, findings, found)
