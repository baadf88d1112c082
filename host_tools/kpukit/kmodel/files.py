"""Turns what a user calls MODEL into bytes, layers and a card."""

import hashlib
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Self

from kpukit.data.fingerprints import PictureRecord
from kpukit.errors import KpukitError
from kpukit.kmodel.card import Card, read_card, read_record, record_start, with_card
from kpukit.kmodel.flashmap import FLASH_SIZE
from kpukit.kmodel.kfpkg import is_package, read_package
from kpukit.kmodel.v3 import LATER_MAGIC, V3_MAGIC, Kmodel, parse

# Sipeed's face detector is in flash on new boards and in every tutorial, so it is known without a card.
_STOCK_FACE_SHA256 = "e3c6669f96761e697de71f8f33116747025bc185c5238f7760e4bddc0be23a03"
_STOCK_FACE_ANCHORS = ((1.889, 2.5245), (2.9465, 3.94056), (3.99987, 5.3658), (5.155437, 6.92275), (6.718375, 9.01025))

_OTHER_FILES = dict.fromkeys(
    [".keras", ".h5", ".tflite", ".onnx"], "is not compiled yet. Make a kmodel of it: kpukit compile NET --data DATA"
) | {".smodel": "is encrypted for one board, and nothing else can read it. Give a plain .kmodel."}


@dataclass(frozen=True, eq=False)
class ModelFile:
    name: str
    data: bytes  # the whole model, then its card and its record of pictures if it has them
    kmodel: Kmodel
    card: Card | None
    stored_bytes: int  # before any padding or card was added here

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "The model") -> Self:
        kmodel, stored_bytes = parse(data, name), len(data)
        card = read_card(data, kmodel, name)
        if card is None and hashlib.sha256(data[: kmodel.length]).hexdigest() == _STOCK_FACE_SHA256:
            card = Card("detector", ("face",), anchors=_STOCK_FACE_ANCHORS)
            data = with_card(data, card)
        return cls(name, data.ljust(kmodel.length, b"\0"), kmodel, card, stored_bytes)

    @property
    def board_data(self) -> bytes:
        """All that a board reads: `data` without the record of pictures."""
        return self.data[: record_start(self.data, self.kmodel)]

    @property
    def record(self) -> PictureRecord | None:
        """The pictures that the model learnt from, if it says. Raises `KpukitError` if the record is damaged."""
        return read_record(self.data, self.kmodel, self.name)

    def require_card(self) -> Card:
        if self.card is None:
            raise KpukitError(
                f"{self.name} has no card, so its labels and anchors are unknown. Give it one: "
                "kpukit card MODEL --labels A,B --anchors 1.1,2.2,... --out NEW.kmodel (no anchors for a classifier)"
            )
        return self.card


def ready_made() -> dict[str, Path]:
    """The models that come with kpukit, by name."""
    return {path.stem: path for path in sorted(Path(str(resources.files("kpukit.models"))).glob("*.kmodel"))}


def model_bytes(model: str | Path) -> bytes:
    """The unchecked bytes of a .kmodel, of the one in a .kfpkg or run folder, or of a ready-made model."""
    path = Path(model)
    if (path / "model.kmodel").is_file():
        path /= "model.kmodel"
    elif not path.is_file():
        known = ready_made()
        if str(model) not in known:
            others = f", or one of these names: {', '.join(known)}" if known else ""
            fault = "is a folder with no model.kmodel" if path.is_dir() else "does not exist"
            raise KpukitError(f"{model} {fault}. Give a .kmodel or .kfpkg file{others}.")
        path = known[str(model)]
    if path.suffix == ".keras" and (beside := path.with_suffix(".kmodel")).is_file():
        raise KpukitError(f"{model} is the float network, which the board cannot run. Give {beside}.")
    if other := _OTHER_FILES.get(path.suffix.lower()):
        raise KpukitError(f"{model} {other}")
    if path.stat().st_size > FLASH_SIZE:
        raise KpukitError(f"{model} is larger than the board's 16 MiB of flash. Give a .kmodel or .kfpkg file.")
    content = path.read_bytes()
    return _packaged_model(content, str(model)) if is_package(content) else content


def _packaged_model(package: bytes, name: str) -> bytes:
    models = [entry for entry in read_package(package, name) if entry.data.startswith((V3_MAGIC, LATER_MAGIC))]
    if not models:
        raise KpukitError(f"{name} holds no kmodel. To write it to a board as it is, use `kpukit flash`.")
    if len(models) > 1:
        names = ", ".join(entry.name for entry in models)
        raise KpukitError(f"{name} holds several kmodels ({names}). Unzip it and give the one you mean.")
    return models[0].data


def read_model(model: str | Path) -> ModelFile:
    return ModelFile.from_bytes(model_bytes(model), str(model))
