"""Where the report of an evaluation is written: never into the data, nor over a file that is not such a report."""

import itertools
import re
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs, cache_dir, check_outside, check_writable
from kpukit.data.dataset import Dataset
from kpukit.training.run import KMODEL, RECORD, REPORT

_JOB = "eval"  # a report is disposable, so any evaluation may replace that of another
_NOT_FOR_A_NAME = re.compile(r"[^\w.]+")
_LONGEST_PART = 24  # letters of a file's name that come from the model, the data or the splits


def checked_path(path: Path, data: Path, dataset: Dataset, overwrite: bool) -> Path:
    """Make sure that the report can go where the user says.

    Raises:
        KpukitError: If that is no page's name, is in the data, is a run's own report, or has another file.
    """
    path = path.expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise KpukitError(f"{path} is no name for a web page. Give `report` a file name that ends in .html.")
    if path.name.lower() == REPORT and (path.parent / RECORD).exists():
        raise KpukitError(f"{path} is the training's own report, which is never replaced. Give `report` another name.")
    _check_outside_data(path.parent, data, dataset)
    Outputs(path.parent, _JOB, overwrite=overwrite).check(path.name)
    return path


def default_path(model: Path | None, data: Path, dataset: Dataset, split: str | None) -> Path:
    """Choose a place for the report, such as runs/cups/eval-photos-test.html.

    Args:
        model: The model's file or folder, or a ready-made one's name. None if it has none of those.
        data: The data, as the user gave it.
        dataset: The same, loaded.
        split: As the user gave it.

    Returns:
        A path with the model, or else in the current folder, or else in the cache. It is numbered if it is taken.
    """
    folders = [Path()]
    parts = [model.stem if model else "", "eval", data_name(data), split or ""]
    if model and model.exists():
        is_run = (model / RECORD).exists()
        folders.insert(0, model if is_run else model.parent)
        if is_run or (model.name == KMODEL and (model.parent / RECORD).exists()):
            parts[0] = ""
    stem = "-".join(filter(None, (_NOT_FOR_A_NAME.sub("-", part)[:_LONGEST_PART].strip("-.") for part in parts)))
    folder = next((each for each in folders if _is_usable(each, data, dataset)), cache_dir() / "reports")

    outputs = Outputs(folder, _JOB)
    outputs.check()
    names = itertools.chain([f"{stem}.html"], (f"{stem}-{number}.html" for number in itertools.count(2)))
    return folder / next(name for name in names if _is_free(outputs, name))


def write_page(path: Path, page: bytes, overwrite: bool) -> Path:
    """Write a report, so that a later evaluation may replace it unless the user has changed it."""
    return Outputs(path.parent, _JOB, overwrite=overwrite).write(path.name, page)


def data_name(data: Path) -> str:
    """What to call a folder, a zip or a data.yaml."""
    data = data.expanduser().resolve()
    if data.is_dir():
        return data.name
    return data.parent.name if data.suffix.lower() in (".yaml", ".yml") else data.stem


def _check_outside_data(folder: Path, data: Path, dataset: Dataset) -> None:
    """A data.yaml may lie at the top of a whole project, so a run folder below one is no part of its data."""
    data_folders = {sample.path.parent for sample in dataset.samples}
    if data.is_dir():
        data_folders.add(data)
    if not (folder / RECORD).exists():
        data_folders.add(dataset.root)
    check_outside(folder, *sorted(data_folders))


def _is_usable(folder: Path, data: Path, dataset: Dataset) -> bool:
    try:
        _check_outside_data(folder, data, dataset)
        check_writable(folder)
    except KpukitError:
        return False
    return True


def _is_free(outputs: Outputs, name: str) -> bool:
    try:
        outputs.check(name)
    except KpukitError:
        return False
    return True
