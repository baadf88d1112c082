"""A run folder: where it goes, and the record in it from which a run is resumed, compiled or fine-tuned."""

import base64
import json
import re
import shutil
import zipfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from kpukit.core.errors import KpukitError
from kpukit.core.files import check_writable, numbered_folder, write_atomically
from kpukit.core.record import PictureRecord
from kpukit.labelling.record import FoundRecord, check_record
from kpukit.training.checks import MOST_MINUTES, check_plan, check_types
from kpukit.training.plan import Plan
from kpukit.training.results import RunResults, kpukit_version

# 3 had no `filters_lookalikes` in its plan. 2 also lacked `kpukit`, `training_seconds` and `results`,
# and 1 also lacked `pictures` and `remark`.
FORMAT = 4
RUNS = Path("runs")
RECORD = "run.json"
CHECKPOINT = "checkpoint.npz"
NETWORK = "model.keras"
KMODEL = "model.kmodel"
PACKAGE = "model.kfpkg"
SCRIPT = "main.py"
REPORT = "report.html"
FILES = (RECORD, CHECKPOINT, NETWORK, KMODEL, PACKAGE, SCRIPT, REPORT)
REPLACEMENT = ".replacement"  # where a run that overwrites is trained, so that the old one lasts until it is whole
_OUR_RECORD = re.compile(rb'\s*\{\s*"format":\s*\d+,\s*"plan"')
_DAMAGE = (KpukitError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


@dataclass
class Run:
    """A run, and what its run.json holds. The fields other than `folder` are stored under these names.

    Attributes:
        folder: Where its files are now.
        plan: The network and its schedule.
        data: The full path of its data.
        unlabelled_as_background: As it was given to `train`.
        minutes: As it was given to `train`.
        weights: The folder of the earlier run that this one started from.
        history: The figures of each epoch. It is filled when training ends.
        remark: What was left out of the validation split, or why there is none.
        kpukit: The version that began the run. None if that was before format 3.
        training_seconds: How long the epochs took, over every sitting. None until they are done, or if not noted.
        results: The kmodel's final figures. None until it is compiled, or if that was before format 3.
        pictures: What it learns, and what it holds out. None in a run that kpukit 0.2.0 began.
        new_names: If classes were renamed, merged or dropped, the run's name for each of the data's that it keeps.
        found: The boxes that words found for it, in pictures that have no label file.
        agreement: Whether its validation pictures have boxes that were found from words.
    """

    folder: Path
    plan: Plan
    data: str
    unlabelled_as_background: bool = False
    minutes: float | None = None
    weights: str | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    remark: str = ""
    kpukit: str | None = field(default_factory=kpukit_version)
    training_seconds: float | None = None
    results: RunResults | None = None
    pictures: PictureRecord | None = None
    new_names: dict[str, str] | None = None
    found: FoundRecord | None = None
    agreement: bool = False

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read a run of any format so far.

        Raises:
            KpukitError: If there is no run.json, it is from a newer kpukit, or any value in it is unusable.
        """
        path = folder / RECORD
        if not path.is_file():
            raise KpukitError(f"{folder} is not a run folder: it has no {RECORD}. Give one that `kpukit train` made.")
        try:
            saved = json.loads(path.read_bytes())
            if saved.pop("format") <= FORMAT:
                return cls._from_saved(folder, saved)
        except _DAMAGE as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise KpukitError(f"{path} is damaged ({cause}). Restore it, or train again.") from error
        raise KpukitError(f"{folder} was made by a newer kpukit. Update this one.")

    @classmethod
    def holding(cls, model: Path) -> Self | None:
        """The run whose folder, kmodel or package this is. None if it is no run's, or that cannot be read."""
        try:
            return cls.open(model.parent if model.name in (KMODEL, PACKAGE) else model)
        except KpukitError:
            return None

    @classmethod
    def _from_saved(cls, folder: Path, saved: dict[str, Any]) -> Self:
        pictures = saved.pop("pictures", None)
        plan = Plan.from_dict(saved.pop("plan"))
        saved.setdefault("kpukit", None)
        if saved.get("results") is not None:
            saved["results"] = RunResults(**saved["results"])
        run = cls(folder, plan, **saved)
        check_types(run)
        check_plan(run.plan)
        check_record(run.found or {}, len(plan.data_labels))
        paths = [run.data, run.weights or ""]
        if not run.data or any("\0" in path for path in paths):
            raise ValueError("data and weights must be paths")
        if run.minutes is not None and not 0 < run.minutes <= MOST_MINUTES:
            raise ValueError(f"minutes is {run.minutes}")
        if run.training_seconds is not None and not run.training_seconds >= 0:
            raise ValueError(f"training_seconds is {run.training_seconds}")
        if pictures is not None:
            run.pictures = PictureRecord.from_bytes(base64.b64decode(pictures, validate=True))
        return run

    def save(self) -> None:
        """Write run.json, in today's format."""
        saved = {"format": FORMAT} | asdict(replace(self, pictures=None))
        del saved["folder"]
        if self.pictures:
            saved["pictures"] = base64.b64encode(self.pictures.to_bytes()).decode()
        write_atomically(self.folder / RECORD, json.dumps(saved, indent=1).encode())

    @property
    def trained(self) -> bool:
        """Whether the last epoch is done, and model.keras was written."""
        return bool(self.history)

    @property
    def home(self) -> Path:
        """The folder that the user knows this run by, and where its results end up."""
        return self.folder.parent if self.folder.name == REPLACEMENT else self.folder

    def load_network(self) -> Any:
        """Load model.keras, which imports TensorFlow.

        Returns:
            The Keras model.

        Raises:
            KpukitError: If the file is missing or damaged, or is not the network that run.json describes.
        """
        path = self.folder / NETWORK
        advice = "Copy it again from where the run was trained, or train again."
        if not path.is_file():
            raise KpukitError(f"{path}, the run's trained network, is missing. {advice}")
        from kpukit.compiler.backend import keras

        try:
            with zipfile.ZipFile(path) as archive:
                if member := archive.testzip():
                    raise zipfile.BadZipFile(member)
            network = keras.saving.load_model(path)
        except Exception as error:  # zipfile, h5py and Keras each have several kinds for a damaged file
            raise KpukitError(f"{path} is damaged or cut short. {advice}") from error
        if not _is_planned(network, self.plan):
            raise KpukitError(f"{path} is not the network that {RECORD} describes. {advice}")
        return network

    def replace_old_run(self) -> None:
        """Move a finished run from `REPLACEMENT` to its home. If that is cut short, it is whole still, to try again."""
        if self.folder == self.home:
            return
        for name in (NETWORK, RECORD, KMODEL, PACKAGE, REPORT):
            write_atomically(self.home / name, (self.folder / name).read_bytes())
        (self.home / CHECKPOINT).unlink(missing_ok=True)
        (self.folder / RECORD).unlink()
        shutil.rmtree(self.folder)
        self.folder = self.home


def check_folder(out: Path, overwrite: bool = False) -> None:
    """Make sure that a new run can go in `out`. A main.py there is no hindrance, since one of the user's is kept.

    Raises:
        KpukitError: If it holds a run and `overwrite` is false, or holds files of a run's names that are no run's.
    """
    check_writable(out)
    taken = [name for name in FILES if name != SCRIPT and (out / name).exists()]
    if not taken:
        return
    record = out / RECORD
    if not record.is_file() or not _OUR_RECORD.match(record.read_bytes()):
        raise KpukitError(
            f"{out} holds {taken[-1]}, but is no run of kpukit's, so not even `overwrite=True` replaces it. "
            "Give another `out`, or move that file away."
        )
    if not overwrite:
        resume = "`resume=True` to carry on with it, " if _is_unfinished(latest_in(out)) else ""
        raise KpukitError(
            f"{out} already holds {taken[-1]}. Add {resume}`overwrite=True` to replace it, or give another `out`."
        )


def new_folder(name: str, out: Path | None, overwrite: bool = False, runs: Path = RUNS) -> Path:
    """Find the folder for a new run.

    Args:
        name: What to call it, if `out` is None.
        out: The user's choice.
        overwrite: Whether `out` may hold a run.
        runs: Where run folders go by default.

    Returns:
        `out`, or else the first free of runs/NAME, runs/NAME-2 and so on, which is made so that no other takes it.

    Raises:
        KpukitError: As `check_folder` does.
    """
    if out is None:
        return numbered_folder(runs, name)
    check_folder(out, overwrite)
    return out


def workplace(home: Path) -> Path:
    """An empty place for a new run's files: `home` itself, unless that holds a run. Hold `home` locked."""
    shutil.rmtree(home / REPLACEMENT, ignore_errors=True)
    return home / REPLACEMENT if (home / RECORD).exists() else home


def latest_in(home: Path) -> Path:
    """Where the run that was begun last in `home` has its files."""
    return home / REPLACEMENT if (home / REPLACEMENT / RECORD).is_file() else home


def interrupted_folder(data: str, runs: Path = RUNS) -> Path:
    """Find the newest unfinished run on `data`.

    Raises:
        KpukitError: If there is none, or a damaged run may be the one.
    """
    folders = [latest_in(record.parent) for record in runs.glob(f"*/{RECORD}")]
    damage = None
    for folder in sorted(filter(_is_unfinished, folders), key=_saved_at, reverse=True):
        try:
            run = Run.open(folder)
        except KpukitError as error:
            damage = damage or error
            continue
        if run.data == data:
            return run.home
    raise damage or KpukitError(
        f"No unfinished run on {data} is in {runs}. Name its folder with `out`, or leave out `resume=True`."
    )


def _is_planned(network: Any, plan: Plan) -> bool:
    """Whether a Keras model has the plan's input, and its convolutions by name and number of channels."""
    width, height = plan.card.input_size
    if tuple(network.input_shape[1:]) != (height, width, 3):
        return False
    channels = {layer.name: layer.output.shape[-1] for layer in network.layers if hasattr(layer, "kernel")}
    planned = {layer.name: layer.channels for layer in plan.layers}
    planned["head"] = len(plan.channels)
    return planned.items() <= channels.items()


def _saved_at(folder: Path) -> float:
    return (folder / RECORD).stat().st_mtime


def _is_unfinished(folder: Path) -> bool:
    return folder.name == REPLACEMENT or not (folder / REPORT).exists()
