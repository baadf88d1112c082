"""What Google's Teachable Machine exports: a zip of one network and its labels.txt, or that zip unpacked."""

from pathlib import Path

from kpukit.compiler.chain import Chain
from kpukit.core.errors import KpukitError
from kpukit.data.archive import unpacked

_NETWORKS = ("keras_model.h5", "model_unquant.tflite", "model.tflite")  # the most exact first
_LABELS = "labels.txt"
_HIDDEN_LAYER = (100, 1280)  # the weights of the first of the two Dense layers that it trains
_ADVICE = "In Teachable Machine, export the model as Tensorflow (Keras) or Tensorflow Lite"


def is_teachable(chain: Chain) -> bool:
    """Whether a network ends as Teachable Machine's do. They take pixels from -1 to 1, which no file of theirs says."""
    return chain.average and chain.softmax and len(chain.dense) == 2 and chain.dense[0].weights.shape == _HIDDEN_LAYER


def network_and_labels(source: Path) -> tuple[Path, Path | None]:
    """Find the network in what the user gave.

    Args:
        source: An export's zip or folder, or any network file.

    Returns:
        The network's file, and its labels.txt if it is an export that has one.

    Raises:
        KpukitError: If a zip is damaged or too large, or it or a folder is no such export.
    """
    network = source
    if source.is_file() and source.suffix.lower() == ".zip":
        network = _only_export(source)
    if network.is_dir():
        network = _network_in(network)
    labels = network.parent / _LABELS
    has_labels = network.name in _NETWORKS and labels.is_file()
    return network, labels if has_labels else None


def _network_in(folder: Path) -> Path:
    """An export's network. A SavedModel is left for `open_network` to refuse."""
    for name in _NETWORKS:
        if (folder / name).is_file():
            return folder / name
    if (folder / "saved_model.pb").exists():
        return folder
    raise KpukitError(
        f"{folder} is not a run folder, since it has no run.json, and it holds none of {', '.join(_NETWORKS)}. "
        f"Give a folder that `kpukit train` made, or a network's own file. {_ADVICE}."
    )


def _only_export(archive: Path) -> Path:
    """The folder that holds a zip's network. It lies deeper if the export was unpacked and zipped again."""
    folders = {path.parent for path in unpacked(archive).rglob("*") if path.name in _NETWORKS and path.is_file()}
    if not folders:
        raise KpukitError(f"{archive} holds none of {', '.join(_NETWORKS)}. {_ADVICE}.")
    if len(folders) > 1:
        raise KpukitError(f"{archive} holds several networks. Unpack it, and give the folder of one.")
    return folders.pop()
