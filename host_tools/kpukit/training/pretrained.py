"""Starting weights for small data: Keras's ImageNet MobileNetV2."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from kpukit.core.downloads import Download, DownloadFailed, fetch
from kpukit.core.errors import KpukitError
from kpukit.core.files import cache_dir
from kpukit.core.progress import SILENT, Reporter
from kpukit.training.layers import FILTER, MOBILENET, PlannedLayers
from kpukit.training.plan import Plan

# The file that keras.applications.MobileNetV2(alpha=0.35) uses. Keras's own download has no time-out,
# and a school network that drops packets would hang it.
NAME = "mobilenet_v2_weights_tf_dim_ordering_tf_kernels_0.35_224_no_top.h5"
URL = f"https://storage.googleapis.com/tensorflow/keras-applications/mobilenet_v2/{NAME}"
SHA256 = "df1c3db1d0d9193719c4c70f707c56f7021f999f825bdc57454c275cf6def19f"
SIZE = 2_019_640
_WEIGHT_COUNT = 410_208  # as Keras counts that network's parameters


class WeightsUnavailable(KpukitError):
    """The ImageNet weights are not on this computer, and could not be downloaded."""


def fetch_weights(reporter: Reporter = SILENT) -> Path:
    """Find the ImageNet weights in kpukit's cache or in Keras's folder, or else download them into the cache.

    Raises:
        WeightsUnavailable: If the download fails, or gives another file.
    """
    cached = cache_dir() / NAME  # where a saved copy of the tools finds it
    keras_folder = Path(os.environ.get("KERAS_HOME") or "~/.keras").expanduser() / "models"
    for path in (cached, keras_folder / NAME):
        if _is_mobilenet(path):
            return path
    try:
        return fetch(Download("the ImageNet weights", URL, SHA256, SIZE), cached, reporter)
    except DownloadFailed as error:
        advice = f"Run `kpukit setup` when online, or put a whole copy of {NAME} into {keras_folder}."
        raise WeightsUnavailable(f"{error} {advice}") from error


def load_mobilenet(network: Any, plan: Plan, path: Path) -> None:
    """Fill the plan's pretrained layers in its Keras model from the file at `path`."""
    load_layers(network, plan.layers, path)

    # MobileNet takes 2x - 1 where ours takes x: double the first kernel and move the -1 into batch norm's mean.
    first, first_norm = map(network.get_layer, _keras_names(plan.layers[:1]))
    first_norm.moving_mean.assign_add(first.kernel.numpy().sum(axis=(0, 1, 2)))
    first.kernel.assign(2 * first.kernel)


def load_layers(network: Any, layers: PlannedLayers, path: Path) -> None:
    """Give those of `layers` that are MobileNet's their weights in a Keras model, from the file at `path`.

    They are matched by order, as Keras does it, since its file has other names for them than its network.
    """
    saved = dict(zip(_keras_names(MOBILENET), _layer_weights(path), strict=True))
    for name in _keras_names(layers):
        for weight, array in zip(network.get_layer(name).weights, saved[name.removeprefix(FILTER)], strict=True):
            weight.assign(array[..., : weight.shape[-1]])  # the last layer keeps only some of its channels


def _keras_names(layers: PlannedLayers) -> list[str]:
    """Of the convolution and the batch norm of each pretrained layer."""
    return [name for layer in layers if layer.pretrained for name in (layer.name, f"{layer.name}_bn")]


def _is_mobilenet(path: Path) -> bool:
    """A copy is judged by what it holds and not by its hash, which changes whenever Keras saves it again."""
    try:
        layers = _layer_weights(path)
    except (OSError, KeyError):
        return False
    return sum(array.size for arrays in layers for array in arrays) == _WEIGHT_COUNT


def _layer_weights(path: Path) -> list[list[np.ndarray]]:
    """The arrays of each layer that has any, in the network's order."""
    import h5py

    with h5py.File(path) as file:
        groups = [file[name] for name in file.attrs["layer_names"]]
        layers = [[group[name][()] for name in group.attrs["weight_names"]] for group in groups]
    return [arrays for arrays in layers if arrays]
