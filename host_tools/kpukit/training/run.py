"""A run folder: where it goes, and the record in it from which a run is resumed, compiled or fine-tuned."""

import itertools
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from kpukit.errors import KpukitError
from kpukit.files import write_atomically
from kpukit.training.plan import Plan

FORMAT = 1
RUNS = Path("runs")
RECORD, CHECKPOINT, NETWORK = "run.json", "checkpoint.npz", "model.keras"
KMODEL, PACKAGE, SCRIPT, REPORT = "model.kmodel", "model.kfpkg", "main.py", "report.html"
FILES = (RECORD, CHECKPOINT, NETWORK, KMODEL, PACKAGE, SCRIPT, REPORT)


@dataclass
class Run:
    folder: Path
    plan: Plan
    data: str
    unlabelled_as_background: bool = False
    minutes: float | None = None
    weights: str | None = None  # the earlier run that this one started from
    history: list[dict[str, float]] = field(default_factory=list)  # filled when training ends

    @classmethod
    def open(cls, folder: Path) -> Self:
        path = folder / RECORD
        if not path.is_file():
            raise KpukitError(f"{folder} is not a run folder: it has no {RECORD}. Give one that `kpukit train` made.")
        try:
            saved = json.loads(path.read_bytes())
            if saved.pop("format") > FORMAT:
                raise KpukitError(f"{folder} was made by a newer kpukit. Update this one.")
            return cls(folder, **saved | {"plan": Plan.from_dict(saved["plan"])})
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise KpukitError(f"{path} is damaged ({error}). Restore it, or train again.") from error

    def save(self) -> None:
        record = {"format": FORMAT} | asdict(self)
        del record["folder"]
        write_atomically(self.folder / RECORD, json.dumps(record, indent=1).encode())

    @property
    def trained(self) -> bool:
        return bool(self.history)


def new_folder(name: str, out: Path | None, overwrite: bool = False) -> Path:
    """`out` if nothing there would be lost, else the first free of runs/NAME, runs/NAME-2 and so on."""
    if out is None:
        numbered = (RUNS / (name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
        return next(folder for folder in numbered if not folder.exists())
    if out.exists() and not out.is_dir():
        raise KpukitError(f"{out} is a file. Give --out a folder.")
    if not overwrite and (taken := [file for file in FILES if (out / file).exists()]):
        resume = "--resume to carry on with it, " if RECORD in taken and KMODEL not in taken else ""
        raise KpukitError(
            f"{out} already holds {taken[-1]}. Add {resume}--overwrite to replace it, or give another --out."
        )
    return out


def interrupted_folder(data: str) -> Path:
    """The newest unfinished run on `data`."""
    records = sorted(RUNS.glob(f"*/{RECORD}"), key=lambda path: -path.stat().st_mtime)
    for folder in (record.parent for record in records):
        if not (folder / REPORT).exists() and Run.open(folder).data == data:
            return folder
    raise KpukitError(f"No unfinished run on {data} is in {RUNS}. Name its folder with --out, or leave out --resume.")
