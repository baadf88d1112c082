"""The two models that come from the chip's and the board's makers, and are in every tutorial. They need no card."""

import hashlib
from dataclasses import dataclass

from kpukit.core.card import Card
from kpukit.core.downloads import Download

_GITHUB = "https://raw.githubusercontent.com"
_VOC_LABELS = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog",
    "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip


@dataclass(frozen=True)
class PublicModel:
    """A model that kpukit knows.

    Attributes:
        download: Its makers' file, at a commit that will not change.
        sha256: The hash of the kmodel in that file, padded to the length that its header gives.
        card: Its labels and anchors, from its makers' example.
    """

    download: Download
    sha256: str
    card: Card


PUBLIC_MODELS = {
    "face": PublicModel(
        Download(
            "Sipeed's face detector",
            f"{_GITHUB}/sipeed/MaixPy-v1_scripts/8d7c5f98ba654d226f433d31718d852674cab08d"
            "/machine_vision/models/face_model_at_0x300000.kfpkg",
            "ac3791805f138dd6a8b1858a6e67bac028fb89edeceda08824de6016d9a5227c",
            336_533,
        ),
        "e3c6669f96761e697de71f8f33116747025bc185c5238f7760e4bddc0be23a03",
        Card(
            "detector",
            ("face",),
            anchors=((1.889, 2.5245), (2.9465, 3.94056), (3.99987, 5.3658), (5.155437, 6.92275), (6.718375, 9.01025)),
        ),
    ),
    "voc20": PublicModel(
        Download(
            "Kendryte's detector of 20 everyday things",
            f"{_GITHUB}/kendryte/nncase/f92c085ec6355ae04258df5b76ec7570f784129d"
            "/examples/20classes_yolo/k210/kpu_20classes_example/yolo.kmodel",
            "33219de6ffa0b24b8c41a82d09888070c72be68356ca457f3b722d25fdff95ab",
            1_352_588,
        ),
        "37a27cfdabea609751b0cffbf566e5562e5bef352edc640cfe41805701d2b0a2",
        Card(
            "detector", _VOC_LABELS, anchors=((1.08, 1.19), (3.42, 4.41), (6.63, 11.38), (9.42, 5.11), (16.62, 10.52))
        ),
    ),
}


def known_card(bare: bytes) -> Card | None:
    """The card of a kmodel that has none, if it is one of PUBLIC_MODELS."""
    sha256 = hashlib.sha256(bare).hexdigest()
    return next((model.card for model in PUBLIC_MODELS.values() if model.sha256 == sha256), None)
