"""Starting weights for small data: Keras's ImageNet MobileNet."""

import os
from pathlib import Path
from typing import Any

from kpukit.core.downloads import Download, DownloadFailed, fetch
from kpukit.core.errors import KpukitError
from kpukit.core.files import cache_dir
from kpukit.core.progress import SILENT, Reporter

# The file that keras.applications.MobileNet(alpha=0.25) uses. Keras's own download has no time-out,
# and a school network that drops packets would hang it.
NAME = "mobilenet_2_5_224_tf_no_top.h5"
URL = f"https://storage.googleapis.com/tensorflow/keras-applications/mobilenet/{NAME}"
SHA256 = "dbdb03ee2a22fd895301636cd328b234bb3a9952358f436d82f46b81e0d5b0bf"
SIZE = 2_108_140


class WeightsUnavailable(KpukitError):
    """The ImageNet weights are not on this computer, and could not be downloaded."""


def fetch_weights(reporter: Reporter = SILENT) -> Path:
    """Find the ImageNet weights in the cache. If need be, copy them there from Keras's folder, or download them.

    Raises:
        WeightsUnavailable: If the download fails, or gives another file.
    """
    path = cache_dir() / NAME  # where a saved copy of the tools finds it
    if path.is_file():
        return path

    keras_folder = Path(os.environ.get("KERAS_HOME") or "~/.keras").expanduser() / "models"
    keras_copy = keras_folder / NAME
    download = Download("the ImageNet weights", URL, SHA256, SIZE)
    try:
        return fetch(download, path, reporter, copy=keras_copy if keras_copy.is_file() else None)
    except DownloadFailed as error:
        advice = f"Run `kpukit setup` when online, or copy {NAME} into {keras_folder}."
        raise WeightsUnavailable(f"{error} {advice}") from error


def load_mobilenet(network: Any, path: Path) -> None:
    """Fill each layer of a Keras model that has a namesake in the MobileNet weights at `path`."""
    import h5py

    with h5py.File(path) as file:
        for layer in network.layers:
            if layer.weights and layer.name in file:
                group = file[layer.name]
                layer.set_weights([group[name][()] for name in group.attrs["weight_names"]])

    # MobileNet takes 2x - 1 where ours takes x: double the first kernel and move the -1 into batch norm's mean.
    kernel = network.get_layer("conv1").kernel
    mean = network.get_layer("conv1_bn").moving_mean
    mean.assign_add(kernel.numpy().sum(axis=(0, 1, 2)))
    kernel.assign(2 * kernel)
