"""Getting the labelling model's files: from a folder, from kpukit's cache, or from Hugging Face."""

import re
import shutil
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kpukit.compiler import redistributable
from kpukit.core.errors import KpukitError
from kpukit.core.files import cache_dir, replacing
from kpukit.core.progress import Reporter
from kpukit.labelling.tokenizer import MERGES, VOCABULARY

DEFAULT_FINDER = "google/owlvit-base-patch32"
WEIGHTS = "model.safetensors"
FILES = (VOCABULARY, MERGES, WEIGHTS)

_LIBRARIES = ("onnxruntime", "safetensors", "huggingface_hub")
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]*owl[\w.-]*", re.ASCII | re.IGNORECASE)
_LONGEST_CAUSE = 200  # characters


def check_installed() -> None:
    """Make sure that the extra is there.

    Raises:
        KpukitError: With the line to type, if it is not, or with the link to a library that it needs.
    """
    if not all(map(find_spec, _LIBRARIES)):
        raise KpukitError('Finding things by words needs an extra, which is missing. Type: pip install "kpukit[find]"')
    if redistributable.is_missing():
        raise KpukitError(f"Finding things by words cannot start. {redistributable.ADVICE}")


def model_folder(finder: str | Path | None, reporter: Reporter) -> Path:
    """Find a labelling model's files, and download them if they are not here yet.

    Args:
        finder: A folder that has them, or the model's name on Hugging Face. By default it is `DEFAULT_FINDER`.
        reporter: Told of the size before a download, and then of the progress.

    Returns:
        The folder.

    Raises:
        KpukitError: If the extra is missing, the folder lacks a file, or the download fails.
    """
    check_installed()
    if finder and Path(finder).expanduser().is_dir():
        return _checked(Path(finder).expanduser())
    name = str(finder or DEFAULT_FINDER)
    if not _HUB_NAME.fullmatch(name):
        raise KpukitError(
            f"{name} is no folder, and no OWL-ViT's name on Hugging Face. Give `finder` the folder that holds "
            f"{WEIGHTS}, or a name such as {DEFAULT_FINDER}."
        )
    folder = cached_folder(name)
    if _missing_files(folder):
        _download(name, folder, reporter)
    return folder


def cached_folder(name: str = DEFAULT_FINDER) -> Path:
    """Where a model that has a name is kept."""
    return cache_dir() / "finders" / name.replace("/", "--")


def copy_model(source: Path, target: Path, reporter: Reporter) -> None:
    """Copy a model's files into a folder that kpukit holds. Each appears whole or not at all.

    Raises:
        KpukitError: If `source` lacks one.
    """
    _checked(source)
    with reporter.task("Copying the labelling model"):
        for name in FILES:
            with replacing(target / name) as scratch:
                shutil.copyfile(source / name, scratch)


def _missing_files(folder: Path) -> list[str]:
    return [name for name in FILES if not (folder / name).is_file()]


def _checked(folder: Path) -> Path:
    if missing := _missing_files(folder):
        raise KpukitError(
            f"{folder} has no {' and no '.join(missing)}, so it is not a whole labelling model. "
            f"Download those files from https://huggingface.co/{DEFAULT_FINDER} into it."
        )
    return folder


def _download(name: str, folder: Path, reporter: Reporter) -> None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    try:
        size = get_hf_file_metadata(hf_hub_url(name, WEIGHTS)).size or 0
        reporter.say(f"The labelling model, {name}, is {size / 1e6:,.0f} MB. It is downloaded once, into {folder}")
        with reporter.task("Downloading the labelling model", size) as advance:
            for file in FILES:
                bar = _progress_bar(advance if file == WEIGHTS else lambda done: None)
                hf_hub_download(name, file, local_dir=folder, tqdm_class=bar)
    except Exception as error:  # the hub's client, its HTTP library and its transfer library each have their own kinds
        cause = " ".join(str(error).split())[:_LONGEST_CAUSE].rstrip(".")
        raise KpukitError(
            f"Could not get {name} from Hugging Face ({cause}). Check the network, and run this again. With no "
            "internet, bring it from another computer: `kpukit setup --find --save kpukit.zip` there, and "
            "`kpukit setup --from kpukit.zip` here."
        ) from error


def _progress_bar(advance: Callable[[float], None]) -> Any:
    """A class of progress bar for the hub's client, which draws nothing and tells `advance` of the bytes so far."""
    from huggingface_hub.utils import tqdm

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})
            self._done = options.get("initial", 0)

        def update(self, n: float | None = 1) -> None:
            self._done += n or 0
            advance(self._done)

    return Bar
