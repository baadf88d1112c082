"""nncase's compiler and simulator, each run in the worker process."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kpukit.compiler.environment import ensure_compiler, run_worker
from kpukit.compiler.programs import error_message
from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter


class NncaseRun(NamedTuple):
    """What nncase's simulator gave.

    Attributes:
        outputs: float32, one for each picture.
        seconds: CPU time for each picture on one thread, without starting up or loading the model.
    """

    outputs: np.ndarray
    seconds: np.ndarray


def compile_v5(network: bytes, pictures: np.ndarray, reporter: Reporter = SILENT) -> bytes:
    """Compile an ONNX or TFLite graph that takes pixels / 255 to a kmodel v5, calibrating on uint8 NCHW `pictures`.

    Raises:
        KpukitError: If nncase cannot be set up, or fails.
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "network").write_bytes(network)
        _work("compile", Path(folder), pictures, reporter)
        return Path(folder, "model.kmodel").read_bytes()


def simulate_v5(kmodel: bytes, pictures: np.ndarray, reporter: Reporter = SILENT) -> NncaseRun:
    """Run and time nncase's own simulator on a v5 file and uint8 NCHW `pictures`.

    Raises:
        KpukitError: If nncase cannot be set up, or fails.
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.kmodel").write_bytes(kmodel)
        _work("simulate", Path(folder), pictures, reporter)
        with np.load(Path(folder, "results.npz")) as results:
            return NncaseRun(results["outputs"], results["seconds"])


def _work(job: str, folder: Path, pictures: np.ndarray, reporter: Reporter) -> None:
    np.save(folder / "pictures.npy", pictures)
    python = ensure_compiler(reporter)
    with reporter.task("Running nncase"):
        result = run_worker(python, job, folder)
    if result.returncode and "Allocator" in result.stderr:
        raise KpukitError(
            "This network's largest maps so nearly fill the KPU's 2 MiB that nncase cannot place them. "
            "Use fewer channels in the first layers, padding='same', or a smaller input."
        )
    if result.returncode:
        raise KpukitError(
            f"nncase could not {job} this network: {error_message(result)}. "
            "Check the compiler with `kpukit doctor`; if it is sound, report this with the network."
        )
