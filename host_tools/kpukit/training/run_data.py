"""Reading the data for a run: dividing it for a new one, or finding an earlier one's own pictures in it."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kpukit.core.card import Card
from kpukit.core.errors import KpukitError, UnreadablePicture
from kpukit.core.parallel import on_all_cores
from kpukit.core.progress import SILENT, Reporter, counted
from kpukit.core.record import PictureRecord
from kpukit.core.shell import quoted
from kpukit.data.agreement import for_agreement
from kpukit.data.class_changes import renamed_into, with_new_names
from kpukit.data.classes import in_model_order
from kpukit.data.dataset import Dataset, Sample, by_split, has_objects
from kpukit.data.holdout import Division, Scan, divide, recall
from kpukit.data.load import load_dataset
from kpukit.data.partly_labelled import PartlyLabelled
from kpukit.data.problems import report_problems
from kpukit.data.splits import check_has_training
from kpukit.data.videos import shares_a_video
from kpukit.kmodel.card import check_room
from kpukit.labelling.record import FoundRecord, recalled
from kpukit.media.pictures import PHOTO_PIXELS
from kpukit.training import unrecorded
from kpukit.training.run import CHECKPOINT, Run

_SAME_VIDEO = "The scored frames are other stretches of the videos that it learnt, so expect less in another place."
_MOST_PHOTOS_KEPT = 1500  # of 230 KB each
_USED_SPLITS = ("train", "val")  # the test split is never looked at


def new_division(dataset: Dataset, data: Path, earlier: Run | None, reporter: Reporter) -> Division:
    """Decide what a new run trains on and is scored on.

    Args:
        dataset: The data.
        data: Where that is, as the user gave it.
        earlier: The run that this one starts from, whose pictures may not score it.
        reporter: Warned of the data's problems, and if there will be no honest score.

    Returns:
        The splits and their record.

    Raises:
        KpukitError: If there is nothing to learn, or the labels do not fit a card.
    """
    if dataset.task == "classifier" and len(dataset.labels) < 2:
        raise KpukitError(f"{data} has one class, so there is nothing to tell it from. Add a folder named nothing.")
    check_room(Card("classifier", dataset.labels))
    scan = _scanned(dataset, reporter)
    if not has_objects(scan.dataset.splits["train"]):
        raise KpukitError(f"The train split of {data} has no labelled object. Label more: kpukit label {quoted(data)}")
    division = divide(scan, _record_of(earlier, data) if earlier else None)
    if division.remark:
        reporter.warn(division.remark)
    if shares_a_video(*division.dataset.splits.values()):
        division = replace(division, remark=f"{_SAME_VIDEO} {division.remark}".strip())
    return division


def pictures_of(run: Run, data: Path, reporter: Reporter) -> Division:
    """Find a run's own splits in its data, whatever has been added since. A run of 0.2.0 is given its record.

    Args:
        run: The run, whose home is locked.
        data: Where its data is now.
        reporter: Warned of the data's problems, and told of pictures that are not used.

    Returns:
        The splits, with the run's class numbers.

    Raises:
        KpukitError: If the data lacks the run's classes, or the pictures that an unfinished run was training on.
    """
    scan = _scanned(_with_classes_of(run, data, reporter), reporter)
    if run.pictures is None:
        division = _recovered_division(run, scan, data) or unrecorded.assume_the_worst(scan)
        if division.record.complete or not run.trained:  # a finished run may yet be shown its data as it was
            run.pictures, run.remark = division.record, division.remark
            run.save()
        return division

    division = recall(scan, run.pictures, run.remark)
    train = division.dataset.splits["train"]
    val = division.dataset.splits["val"]
    if not has_objects(train):
        if not run.trained:
            raise KpukitError(
                f"{data} has none of the pictures that {run.home} was training on. Give the same data, or train anew."
            )
        # Compiling needs training pictures only for calibration, and any will do.
        splits = {"train": scan.dataset.splits["train"], "val": val}
        return replace(division, dataset=replace(scan.dataset, splits=splits))
    gone = len(run.pictures.trained) - len(train)
    if gone:
        reporter.warn(f"The run began with {counted(gone, 'training picture')} that {data} no longer has.")
    if len(scan.dataset.samples) > len(train) + len(val):
        reporter.say(f"The run keeps to the pictures that it began with. To learn others: {_fine_tuning_command(run)}")
    return division


def with_names_of(run: Run, dataset: Dataset, data: Path) -> Dataset:
    """Rename, merge and drop classes as a run did.

    Args:
        run: Any run.
        dataset: The run's own data, or other data. That may have the new names already.
        data: Where it is.

    Returns:
        The data set. In other data, only classes that the run's model lacks are renamed.
    """
    if not run.new_names:
        return dataset
    if data.resolve() == Path(run.data):
        return with_new_names(dataset, run.new_names)
    known = run.plan.card.labels
    new_names = {old: old if old in known else run.new_names.get(old, old) for old in dataset.labels}
    return with_new_names(dataset, new_names)


def _fine_tuning_command(run: Run) -> str:
    return f"kpukit train DATA --weights {quoted(run.home)}"


def _scanned(dataset: Dataset, reporter: Reporter) -> Scan:
    check_has_training(dataset)
    scan = Scan.of(_with_photos_kept(dataset, reporter), _USED_SPLITS, reporter)
    report_problems(scan.dataset, reporter)
    if "train" not in scan.dataset.splits:
        raise KpukitError(f"No training picture in {dataset.root} can be decoded. Copy or download the data again.")
    return scan


def _with_photos_kept(dataset: Dataset, reporter: Reporter) -> Dataset:
    """Decode large photographs once. A run looks at each several times, and a phone's HEIC takes a quarter second."""
    used = [sample for split, sample in dataset.members if split in _USED_SPLITS]
    photos = [sample for sample in used if math.prod(sample.size) > PHOTO_PIXELS][:_MOST_PHOTOS_KEPT]
    if not photos:
        return dataset
    kept = {}
    with reporter.task("Shrinking photographs", len(photos)) as advance:
        for photo, shrunk in zip(photos, on_all_cores(_with_pixels, photos), strict=True):
            kept[photo] = shrunk
            advance(len(kept))
    splits = {split: [kept.get(sample, sample) for sample in samples] for split, samples in dataset.splits.items()}
    return replace(dataset, splits=splits)


def _with_pixels(sample: Sample) -> Sample:
    try:
        return replace(sample, shrunk=sample.read())
    except UnreadablePicture:  # the scan names it
        return sample


def _with_classes_of(run: Run, data: Path, reporter: Reporter) -> Dataset:
    card = run.plan.card
    if run.found is None:
        dataset = load_dataset(data, unlabelled_as_background=run.unlabelled_as_background, reporter=reporter)
        dataset = with_names_of(run, dataset, data)
    else:
        dataset = _with_found_boxes(run, run.found, data, reporter)
    if run.agreement:
        dataset = for_agreement(dataset)
    if dataset.task != card.task or not set(run.plan.data_labels) <= set(dataset.labels):
        raise KpukitError(
            f"{data} does not have the classes that {run.home} was trained on. Give the same data, "
            f"or learn the new classes in a new run: {_fine_tuning_command(run)}"
        )
    return in_model_order(dataset, card.labels, reporter)


def _with_found_boxes(run: Run, found: FoundRecord, data: Path, reporter: Reporter) -> Dataset:
    """The data with the boxes that words found when the run began."""
    pictures = PartlyLabelled.load(data, reporter)
    labelled = renamed_into(pictures.dataset, run.plan.data_labels, run.new_names)
    return replace(labelled, splits=by_split(labelled.members + recalled(pictures.unlabelled, found)))


def _record_of(earlier: Run, data: Path) -> PictureRecord:
    """A run of 0.2.0 has none, so its data is looked for where it was, and else taken to have moved to `data`."""
    if earlier.pictures:
        return earlier.pictures
    for place in dict.fromkeys((Path(earlier.data), data.resolve())):
        with suppress(KpukitError):
            scan = _scanned(_with_classes_of(earlier, place, SILENT), SILENT)
            if division := _recovered_division(earlier, scan, place):
                return division.record
            if place == Path(earlier.data):
                return unrecorded.assume_the_worst(scan).record
    return PictureRecord(complete=False)


def _recovered_division(run: Run, scan: Scan, data: Path) -> Division | None:
    """The splits of a run that 0.2.0 began, if they can be told."""
    from kpukit.training.session import last_figures

    if not run.trained and not (run.folder / CHECKPOINT).exists():  # it has learnt nothing yet
        inherited = _record_of(Run.open(Path(run.weights)), data) if run.weights else None
        return divide(scan, inherited)

    def was_validated_on(samples: list[Sample]) -> bool:
        noted, measured = last_figures(run, samples)
        return unrecorded.same_figures(noted, measured)

    return unrecorded.recover_division(scan, was_validated_on, run)
