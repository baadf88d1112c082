"""Writing a data set in another format."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.core.files import check_outside, whole_folder
from kpukit.core.parallel import on_all_cores
from kpukit.core.progress import SILENT, Reporter, counted
from kpukit.data.dataset import Dataset, Sample
from kpukit.data.formats import coco, voc, yolo
from kpukit.data.names import folded
from kpukit.media.pictures import read_header, read_picture, write_picture

WRITERS = {"voc": voc, "yolo": yolo, "coco": coco}


def convert(
    dataset: Dataset, out: Path, to: str, reporter: Reporter = SILENT, *, with_unreviewed: bool = False
) -> Dataset:
    """Write a copy of the pictures, with their labels and splits.

    Args:
        dataset: A detector's data.
        out: A new or empty folder, which appears whole or not at all.
        to: One of `WRITERS`.
        reporter: Hears of the progress, and of what the format cannot hold.
        with_unreviewed: Also copy pictures whose boxes are a model's guesses. In the copy they pass for a person's.

    Returns:
        The copy.

    Raises:
        KpukitError: If there is nothing to convert, or `out` holds anything or is inside the data.
    """
    if to not in WRITERS:
        raise KpukitError(f"{to!r} is not a format that can be written. Use one of {', '.join(WRITERS)}.")
    if dataset.task != "detector":
        raise KpukitError("A folder for each class has no boxes to convert. To draw some, run `kpukit label`.")
    check_outside(out, dataset.root)
    everything = dataset.members if with_unreviewed else _reviewed(dataset, reporter)
    if to == "yolo" and (ignored := sum(int(sample.ignored.sum()) for _, sample in everything)):
        reporter.warn(f"YOLO cannot mark boxes as difficult or crowds, so {ignored:,} of them become ordinary boxes.")
    splits: dict[str, list[Sample]] = {split: [] for split, _ in everything}
    taken = {Path(name).stem: 1 for name in yolo.NAME_LISTS}
    stems = {sample: _fresh_stem(sample.path.stem, taken) for _, sample in everything}

    def copied(member: tuple[str, Sample]) -> tuple[str, Sample]:
        split, sample = member
        copy = _copy(sample.path, scratch / WRITERS[to].picture_folder(split), stems[sample])
        return split, replace(sample, path=copy, reviewed=True)

    with whole_folder(out) as scratch, reporter.task("Copying pictures", len(everything)) as advance:
        for done, (split, sample) in enumerate(on_all_cores(copied, everything), 1):
            splits[split].append(sample)
            advance(done)
        written = Dataset("detector", to, scratch, dataset.labels, splits)
        WRITERS[to].write(written, scratch)
    return written.moved_to(out)


def _reviewed(dataset: Dataset, reporter: Reporter) -> list[tuple[str, Sample]]:
    """The members whose boxes a person vouches for. No other format can mark the rest as guesses."""
    kept = [(split, sample) for split, sample in dataset.members if sample.reviewed]
    advice = "Review them with `kpukit label`, or add --with-unreviewed to copy them as if a person had drawn them."
    if not kept:
        raise KpukitError(f"All the boxes in {dataset.root} are a model's guesses that nobody has reviewed. {advice}")
    if guessed := len(dataset.members) - len(kept):
        reporter.warn(f"Left out {counted(guessed, 'picture')} whose boxes are a model's unreviewed guesses. {advice}")
    return kept


def _fresh_stem(stem: str, taken: dict[str, int]) -> str:
    """A name that no other picture has, and that survives a list file, XML and Windows.

    `taken` holds the names given so far, each with the last number that was put after it.
    """
    stem = re.sub(r'[\x00-\x1f\x85\u2028\u2029\ud800-\udfff\\:*?"<>|]|^\s|\s$', "_", stem)
    fresh = stem
    while folded(fresh) in taken:
        taken[folded(stem)] += 1
        fresh = f"{stem}_{taken[folded(stem)]}"
    taken[folded(fresh)] = 1
    return fresh


def _copy(picture: Path, folder: Path, stem: str) -> Path:
    """Copy a picture. One that other tools might not read, or not turn upright, is saved afresh."""
    folder.mkdir(parents=True, exist_ok=True)
    suffix = picture.suffix.lower()
    if suffix in (".jpg", ".jpeg", ".png", ".bmp") and read_header(picture).orientation == 1:
        return Path(shutil.copyfile(picture, folder / (stem + suffix)))
    copy = folder / f"{stem}.jpg"
    write_picture(copy, read_picture(picture))
    return copy
