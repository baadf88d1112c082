"""`label` with `find`: writing the boxes that words found as LabelMe files, beside the pictures."""

from collections.abc import Sequence
from pathlib import Path

from kpukit.api import finding
from kpukit.api.finding import FindRequest
from kpukit.core.errors import UnreadablePicture
from kpukit.core.files import write_new
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Member, Sample
from kpukit.data.formats import labelme
from kpukit.data.formats.base import LabelledShape
from kpukit.data.partly_labelled import PartlyLabelled
from kpukit.data.survey import Survey
from kpukit.labelling.page import PAGE, page_outputs
from kpukit.media.pictures import read_header


def label_from_words(
    folder: Path, unlabelled: Sequence[Path], surveys: Sequence[Survey], request: FindRequest, reporter: Reporter
) -> tuple[list[Path], tuple[str, ...]]:
    """Draw boxes, and write the page that shows them. Files that words gave before are replaced, if unchanged.

    Args:
        folder: An absolute path.
        unlabelled: The pictures in it that need boxes.
        surveys: What `surveys_around` gave for it.
        request: What to find.
        reporter: Hears of the progress, and of what is doubtful.

    Returns:
        The label files that were written, and the classes.

    Raises:
        KpukitError: If the boxes cannot be trusted. Then only the page is written.
    """
    page = folder / PAGE
    page_outputs(page)
    pictures = PartlyLabelled(_labelled_in(folder, surveys).dataset, _bare_members(unlabelled, reporter))
    if not pictures.unlabelled:
        reporter.say("Every picture has labels already, so there is nothing to find.")
        return [], ()
    words, labelled, _ = finding.classes_for(request, pictures)
    findings = finding.search(request, words, PartlyLabelled(labelled, pictures.unlabelled), reporter)
    if faults := finding.faults_of(findings, request, every_class=False):
        raise finding.refusal(findings, faults, page, folder, "No label file is written", reporter)

    samples = [picture.sample for picture in findings.pictures]
    paths = [sample.path.with_suffix(".json") for sample in samples]
    for earlier in filter(labelme.is_as_found, paths):
        earlier.unlink()
    written = []
    for sample, path in zip(samples, paths, strict=True):
        if not len(sample.boxes):
            continue  # an empty file would teach that whatever the model missed is background
        if write_new(path, _label_file(sample, findings.labels)):
            written.append(path)
        else:
            reporter.warn(f"The boxes of {sample.path.name} are not saved, since another {path.name} is in the way.")
    finding.show(findings, page, folder, reporter)
    return written, findings.labels


def _labelled_in(folder: Path, surveys: Sequence[Survey]) -> PartlyLabelled:
    """The folder's pictures, as the nearest of the surveys that find the most labels for them reads them."""

    def labels_found(found: Survey) -> int:
        return sum(picture.is_relative_to(folder) for picture in found.annotations)

    pictures = PartlyLabelled.of_survey(max(surveys, key=labels_found))
    inside = {sample for sample in pictures.dataset.samples if sample.path.is_relative_to(folder)}
    return PartlyLabelled(pictures.dataset.subset(inside), [])


def _bare_members(pictures: Sequence[Path], reporter: Reporter) -> list[Member]:
    members = []
    for picture in pictures:
        try:
            members.append(("train", Sample(picture, read_header(picture).size)))
        except UnreadablePicture as error:
            reporter.warn(str(error))
    return members


def _label_file(sample: Sample, labels: Sequence[str]) -> bytes:
    rows = zip(sample.boxes.astype(float).round(1).tolist(), sample.classes, sample.ignored.tolist(), strict=True)
    shapes = [LabelledShape(labels[label], xyxy, doubtful) for xyxy, label, doubtful in rows]
    return labelme.unreviewed_file(sample.path, sample.size, shapes, from_words=True)
