"""Fetching all that training needs, so that a computer can then work with no internet."""

from dataclasses import dataclass
from pathlib import Path

from kpukit.compiler.archive import restore_archive, save_archive
from kpukit.compiler.environment import ensure_compiler
from kpukit.core.errors import KpukitError
from kpukit.core.files import cache_dir, check_new_folder, whole_folder
from kpukit.core.progress import SILENT, Reporter
from kpukit.labelling.model_files import cached_folder, copy_model, model_folder
from kpukit.training.pretrained import NAME, WeightsUnavailable, fetch_weights


@dataclass(frozen=True)
class Installation:
    """Where `setup` left things.

    Attributes:
        python: The Python 3.10 in which the compiler has just been seen to work.
        weights: The ImageNet starting weights. If they could not be had it is None, and training starts from scratch.
        archive: The file that was saved for other computers, if one was asked for.
        finder: The folder of the labelling model, if it was asked for or came with `source`.

    Example:
        >>> print(kpukit.setup().python)
    """

    python: Path
    weights: Path | None
    archive: Path | None
    finder: Path | None = None


def setup(
    *, save: str | Path | None = None, source: str | Path | None = None, find: bool = False, reporter: Reporter = SILENT
) -> Installation:
    """Fetch the compiler and the starting weights now. Other jobs fetch them when they first need to.

    Args:
        save: A new .zip file to write everything into, for computers with no internet.
        source: Such a file, made on the same operating system, to take everything from. It holds programs, so use
            only your own.
        find: Also fetch the labelling model, with which `label` and `train` find things from words. With `save`, it
            goes into a folder beside the file, such as kpukit-finder beside kpukit.zip. `source` takes it from there.
        reporter: Told of the progress, and warned if the weights cannot be had.

    Returns:
        Where everything is.

    Raises:
        CompilerUnavailable: If the compiler cannot be fetched, or does not start.
        KpukitError: If `save` exists already, or `source` is missing, damaged or for another system, or
            the labelling model cannot be had.

    Example:
        >>> kpukit.setup(save="stick/kpukit.zip")  # where there is internet
        >>> kpukit.setup(source="stick/kpukit.zip")  # on each other computer
    """
    archive = Path(save) if save else None
    if archive and archive.exists():
        raise KpukitError(f"{archive} exists already. Give a new name to `save`, or use `source` to unpack it.")
    if archive and find:
        check_new_folder(_finder_beside(archive))
    if source:
        if not Path(source).is_file():
            raise KpukitError(f"{source} is not a file. Give `source` one that `kpukit setup --save FILE` wrote.")
        restore_archive(Path(source), cache_dir() / NAME, reporter)
    finder = _labelling_model(Path(source) if source else None, find, reporter)
    python = ensure_compiler(reporter)
    try:
        weights = fetch_weights(reporter)
    except WeightsUnavailable as error:
        reporter.warn(str(error))
        weights = None
    if archive:
        save_archive(archive, weights, reporter)
    if archive and find and finder:
        with whole_folder(_finder_beside(archive)) as scratch:
            copy_model(finder, scratch, reporter)
        reporter.say(f"The labelling model is in {_finder_beside(archive)}. Keep that folder beside {archive.name}.")
    return Installation(python, weights, archive, finder)


def _finder_beside(archive: Path) -> Path:
    return archive.with_name(f"{archive.stem}-finder")


def _labelling_model(source: Path | None, find: bool, reporter: Reporter) -> Path | None:
    """Take the labelling model from beside an archive, or else download it if it is wanted."""
    if source and _finder_beside(source).is_dir():
        copy_model(_finder_beside(source), cached_folder(), reporter)
        return cached_folder()
    return model_folder(None, reporter) if find else None
