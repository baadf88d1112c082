"""Fetching ahead all that training needs."""

from pathlib import Path

from kpukit.compiler.archive import restore_archive, save_archive
from kpukit.compiler.environment import ensure_compiler
from kpukit.errors import KpukitError
from kpukit.files import cache_dir
from kpukit.progress import SILENT, Reporter
from kpukit.training.pretrained import NAME, WeightsUnavailable, fetch_weights


def setup(
    *, save: Path | None = None, source: Path | None = None, reporter: Reporter = SILENT
) -> tuple[Path, Path | None]:
    """Return the compiler's Python, and the starting weights if they can be had. `save` and `source` are archives."""
    if save and save.exists():
        raise KpukitError(f"{save} exists already. Give a new name to --save, or use --from to unpack it.")
    if source:
        restore_archive(source, cache_dir() / NAME, reporter)
    python, weights = ensure_compiler(reporter), None
    try:
        weights = fetch_weights(reporter)
    except WeightsUnavailable as error:
        reporter.warn(str(error))
    if save:
        save_archive(save, weights, reporter)
    return python, weights
