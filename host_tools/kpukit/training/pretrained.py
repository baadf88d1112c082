"""Starting weights for small data: Keras's ImageNet MobileNet."""

import hashlib
import os
import urllib.request
from pathlib import Path
from typing import Any

from kpukit.core.errors import KpukitError
from kpukit.core.files import cache_dir, write_atomically
from kpukit.core.progress import SILENT, Reporter

# The file that keras.applications.MobileNet(alpha=0.25) uses. Keras's own download has no time-out,
# and a school network that drops packets would hang it.
NAME = "mobilenet_2_5_224_tf_no_top.h5"
URL = f"https://storage.googleapis.com/tensorflow/keras-applications/mobilenet/{NAME}"
SHA256 = "dbdb03ee2a22fd895301636cd328b234bb3a9952358f436d82f46b81e0d5b0bf"


class WeightsUnavailable(KpukitError):
    pass


def fetch_weights(reporter: Reporter = SILENT) -> Path:
    """The ImageNet weights, downloaded if this machine does not have them yet."""
    path = cache_dir() / NAME  # where `kpukit setup --save` finds it
    if not path.is_file():
        by_keras = Path(os.environ.get("KERAS_HOME") or "~/.keras").expanduser() / "models" / NAME
        advice = f"Run `kpukit setup` when online, or copy {NAME} into {by_keras.parent}."
        try:
            content = by_keras.read_bytes() if by_keras.is_file() else _download(reporter)
        except OSError as error:
            raise WeightsUnavailable(f"The ImageNet weights could not be downloaded ({error}). {advice}") from error
        if hashlib.sha256(content).hexdigest() != SHA256:
            raise WeightsUnavailable(f"The ImageNet weights fail their checksum. {advice}")
        write_atomically(path, content)
    return path


def _download(reporter: Reporter) -> bytes:
    with reporter.task("Downloading ImageNet weights (2 MB)"), urllib.request.urlopen(URL, timeout=5) as reply:
        return reply.read()


def load_mobilenet(network: Any, path: Path) -> None:
    """Fill each layer that has a namesake in MobileNet."""
    import h5py

    with h5py.File(path) as file:
        for layer in network.layers:
            if layer.weights and layer.name in file:
                group = file[layer.name]
                layer.set_weights([group[name][()] for name in group.attrs["weight_names"]])
    # MobileNet takes 2x - 1 where ours takes x: double the first kernel and move the -1 into batch norm's mean.
    kernel, mean = network.get_layer("conv1").kernel, network.get_layer("conv1_bn").moving_mean
    mean.assign_add(kernel.numpy().sum((0, 1, 2)))
    kernel.assign(2 * kernel)
