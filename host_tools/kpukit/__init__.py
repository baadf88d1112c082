"""Train, simulate and deploy detectors and classifiers for the Kendryte K210."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kpukit.errors import KpukitError

if TYPE_CHECKING:
    from kpukit.board.monitor import watch
    from kpukit.data.boxes import convert_boxes
    from kpukit.data.load import load_dataset
    from kpukit.sim.model import load
    from kpukit.workflows.evaluate import evaluate
    from kpukit.workflows.simulate import simulate
    from kpukit.workflows.train import train

__all__ = ["KpukitError", "convert_boxes", "evaluate", "load", "load_dataset", "simulate", "train", "watch"]

# Imported on first use, so that `import kpukit` and `kpukit --help` stay instant.
_HOMES = {
    "convert_boxes": "kpukit.data.boxes",
    "evaluate": "kpukit.workflows.evaluate",
    "load": "kpukit.sim.model",
    "load_dataset": "kpukit.data.load",
    "simulate": "kpukit.workflows.simulate",
    "train": "kpukit.workflows.train",
    "watch": "kpukit.board.monitor",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'kpukit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
