"""Writing a data set in another format."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Literal

from kpukit.core.errors import KpukitError
from kpukit.core.files import check_new_folder, check_outside, whole_folder
from kpukit.core.parallel import on_all_cores
from kpukit.core.progress import SILENT, Reporter, counted
from kpukit.data.class_changes import ClassChanges, Names, Renames, with_new_names
from kpukit.data.dataset import Dataset, Sample
from kpukit.data.formats import coco, voc, yolo
from kpukit.data.load import load_dataset
from kpukit.data.names import UniqueNames
from kpukit.data.problems import report_problems
from kpukit.data.splits import with_validation
from kpukit.media.pictures import is_plain, read_picture, write_picture

_WRITERS = {"voc": voc, "yolo": yolo, "coco": coco}
_COMMON_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp")


def convert(
    data: str | Path | Dataset,
    out: str | Path,
    to: Literal["voc", "yolo", "coco"],
    *,
    only: Names | None = None,
    drop: Names | None = None,
    rename: Renames | None = None,
    make_val: bool = False,
    with_unreviewed: bool = False,
    unlabelled_as_background: bool = False,
    reporter: Reporter = SILENT,
) -> Dataset:
    """Copy a detector's pictures, boxes and splits into a new folder, in another format.

    Args:
        data: A folder, a zip, a data.yaml, or a data set that is loaded already.
        out: A new or empty folder. It appears whole or not at all.
        to: The format to write.
        only: Keep just these classes, such as "cat, dog".
        drop: Leave out these classes.
        rename: Give classes new names, such as "cat=pet, dog=pet" or {"cat": "pet"}. Those with one name are merged.
        make_val: If there is no "val" split, make the one that training would. YOLO always gets one, since
            Ultralytics cannot train without.
        with_unreviewed: Also copy pictures whose boxes are a model's guesses. In the copy they pass for a person's.
        unlabelled_as_background: Take a picture that has no label file to show no objects. For a loaded data set,
            give this to `load_dataset` instead.
        reporter: Hears of the progress, and of whatever is left out.

    Returns:
        The copy.

    Raises:
        KpukitError: If there are no boxes, a class is unknown, or `out` holds anything or is inside the data.

    Example:
        >>> copy = kpukit.convert("chess.zip", "chess-yolo", to="yolo", make_val=True)
        >>> print(copy.root, copy.labels)
    """
    out = Path(out)
    if to not in _WRITERS:
        raise KpukitError(f"{to!r} is not a format that can be written. Use one of {', '.join(_WRITERS)}.")
    if isinstance(data, Dataset) and unlabelled_as_background:
        raise KpukitError("This data set is loaded already. Give `unlabelled_as_background=True` to `load_dataset`.")
    changes = ClassChanges.read(only, drop, rename)
    check_outside(out, data.root if isinstance(data, Dataset) else Path(data))
    check_new_folder(out)

    if not isinstance(data, Dataset):
        data = load_dataset(data, unlabelled_as_background=unlabelled_as_background)
    if changes:
        data = with_new_names(data, changes.new_names(data.labels))
    dataset = with_validation(data, reporter=reporter) if make_val else data
    report_problems(dataset, reporter)
    if dataset.task != "detector":
        raise KpukitError("A classifier's pictures have no boxes to convert. To draw some, run `kpukit label`.")
    check_outside(out, dataset.root)  # which for a data.yaml is the folder that it is in
    if not with_unreviewed:
        dataset = _reviewed_only(dataset, reporter)
    if to == "yolo":
        dataset = _with_train_and_val(dataset, reporter)
    ignored = sum(int(sample.ignored.sum()) for sample in dataset.samples)
    if ignored and to == "yolo":
        reporter.warn(f"YOLO cannot mark boxes as difficult or crowds, so {ignored:,} of them become ordinary boxes.")

    with whole_folder(out) as scratch:
        copy = _copy_pictures(dataset, scratch, to, reporter)
        _WRITERS[to].write(copy, scratch)
    return copy.moved_to(out)


def _reviewed_only(dataset: Dataset, reporter: Reporter) -> Dataset:
    """The pictures whose boxes a person vouches for. No other format can mark the rest as guesses."""
    reviewed = {sample for sample in dataset.samples if sample.reviewed}
    unreviewed = [sample for sample in dataset.samples if not sample.reviewed]
    advice = (
        "Review them with `kpukit label`, or add `with_unreviewed=True` to copy them as if a person had drawn them."
    )
    if not reviewed:
        raise KpukitError(f"All the boxes in {dataset.root} are a model's guesses that nobody has reviewed. {advice}")
    if unreviewed:
        pictures = counted(len(unreviewed), "picture")
        reporter.warn(f"Left out {pictures} whose boxes are a model's unreviewed guesses. {advice}")
    return dataset.subset(reviewed)


def _with_train_and_val(dataset: Dataset, reporter: Reporter) -> Dataset:
    """The splits that Ultralytics needs. Where they cannot be made, data.yaml gives one folder for both."""
    if {"train", "val"} <= dataset.splits.keys():
        return dataset
    try:
        dataset = with_validation(dataset, reporter=reporter)
    except KpukitError:
        lacking = " and ".join(f"`{split}:`" for split in ("train", "val") if split not in dataset.splits)
        reporter.warn(
            f"Ultralytics needs {lacking} in data.yaml, and there are no pictures to spare. The "
            f"{next(iter(dataset.splits))} pictures are given there too, so its scores will mean nothing."
        )
    else:
        pictures = counted(len(dataset.splits["val"]), "picture")
        reporter.say(f"Ultralytics needs a val split, so it has {pictures} from train.")
    return dataset


def _copy_pictures(dataset: Dataset, root: Path, to: str, reporter: Reporter) -> Dataset:
    """Put each picture where the format keeps it under `root`, with a name of its own, and give the new data set."""
    members = dataset.members
    names = UniqueNames(reserved=[Path(name).stem for name in yolo.NAME_LISTS])
    stems = {sample: names.claim(sample.path.stem) for _, sample in members}

    def copy_member(member: tuple[str, Sample]) -> tuple[str, Sample]:
        split, sample = member
        folder = root / _WRITERS[to].picture_folder(split)
        path = _copy_picture(sample.path, folder, stems[sample])
        return split, replace(sample, path=path, reviewed=True, from_words=False)

    splits: dict[str, list[Sample]] = {}
    with reporter.task("Copying pictures", len(members)) as advance:
        for done, (split, sample) in enumerate(on_all_cores(copy_member, members), 1):
            splits.setdefault(split, []).append(sample)
            advance(done)
    return Dataset("detector", to, root, dataset.labels, splits)


def _copy_picture(picture: Path, folder: Path, stem: str) -> Path:
    """Copy a picture. One that other tools might not read, or not turn upright, is saved afresh."""
    folder.mkdir(parents=True, exist_ok=True)
    suffix = picture.suffix.lower()
    if suffix in _COMMON_SUFFIXES and is_plain(picture):
        copy = folder / f"{stem}{suffix}"
        shutil.copyfile(picture, copy)
    else:
        copy = folder / f"{stem}.jpg"
        write_picture(copy, read_picture(picture))
    return copy
