"""The MaixPy images that Sipeed publishes, as flash/images.toml lists them, and fetching one by its build's name."""

import tomllib
from importlib import resources
from pathlib import Path

from kpukit.core.downloads import Download, DownloadFailed, fetch
from kpukit.core.errors import KpukitError
from kpukit.core.files import cache_dir
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.builds import BUILDS

_FILE = resources.files("kpukit.flash_files") / "images.toml"
_LIST = tomllib.loads(_FILE.read_text(encoding="utf-8"))
_PLAIN_BUILD = "standard"  # its file has no build in its name


def _file_name(build: str) -> str:
    ending = "" if build == _PLAIN_BUILD else f"_{build}"
    return f"{_LIST['release']}{ending}.bin"


def _read_downloads() -> dict[str, Download]:
    downloads = {}
    for build, facts in _LIST["builds"].items():
        url = f"{_LIST['folder']}/{_file_name(build)}"
        downloads[build] = Download(f"MaixPy's {build} build", url, facts["sha256"], facts["bytes"])
    return downloads


DOWNLOADS = _read_downloads()


def is_build_name(name: str) -> bool:
    """Tell whether Sipeed has a build of this name, be it one that kpukit can download or not."""
    return name in DOWNLOADS or name in BUILDS


def means_build(given: str | Path) -> bool:
    """Tell whether a user who gives this for a file means one of Sipeed's builds. A file of that name comes first."""
    return is_build_name(str(given)) and not Path(given).is_file()


def fetch_build(build: str, reporter: Reporter = SILENT) -> Path:
    """Find a build's image in the cache, or download it.

    Args:
        build: A name for which `is_build_name` holds.
        reporter: Is told of the download.

    Returns:
        The image's file, whose hash has been checked.

    Raises:
        KpukitError: If it cannot be downloaded. The message gives the other ways to get it.
    """
    other_ways = (
        f"Save {_file_name(build)} from {_LIST['page']} with a browser, and give that file in place of {build}. "
        "Or copy the firmware that your board has, with `kpukit get-firmware`."
    )
    if build not in DOWNLOADS:
        raise KpukitError(f"kpukit has no checksum for the {build} build, so it does not download it. {other_ways}")
    download = DOWNLOADS[build]
    try:
        return fetch(download, cache_dir() / "firmware" / download.name, reporter)
    except DownloadFailed as error:
        raise DownloadFailed(f"{error} {other_ways}") from error
