"""Compiling a user's own network, and comparing the kmodel with it.

A network file does not say how its pixels were scaled, nor in which order its classes come. Getting either wrong gives
a model that runs and is wrong, so where the data has labels, the usual choices are tried on the float network.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kpukit.compiler.compile import compile_chain
from kpukit.compiler.environment import ensure_compiler
from kpukit.compiler.networks import Network, open_network
from kpukit.data.dataset import Dataset, Sample
from kpukit.data.frame import FRAME_SIZE
from kpukit.data.load import load_dataset
from kpukit.data.problems import report_problems
from kpukit.data.tree import pictures_under
from kpukit.detection.capture import boxes_from_frame, capture, read_frame
from kpukit.detection.decode import decode
from kpukit.errors import KpukitError
from kpukit.evaluation.classifier import score_classifier
from kpukit.evaluation.detector import FLOOR, score_detector
from kpukit.evaluation.scores import Scores
from kpukit.files import write_atomically
from kpukit.kmodel.card import Card, centre_crop, with_card
from kpukit.kmodel.estimate import estimate
from kpukit.kmodel.shapes import Shape
from kpukit.parallel import on_all_cores
from kpukit.progress import SILENT, Reporter
from kpukit.sim.model import Model

_MEAN, _STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

# What a network may take, as the scale and the shift of pixels / 255.
PIXELS: dict[str, tuple[Any, Any]] = {
    "0..1": (1, 0),
    "0..255": (255, 0),
    "-1..1": (2, -1),
    "imagenet": (1 / _STD, -_MEAN / _STD),
}

_PICTURES = 128  # to calibrate on, and to compare on; four times as many for an input of up to 64×64
_CLEAR_GAIN = 0.05  # in accuracy or mAP50, for the labels to overrule the first guess
_LARGE_ERROR = 0.25
_FAINT_WEIGHTS = 0.04  # a first layer whose weights stay under this divides by 255 itself


@dataclass(frozen=True)
class Compiled:
    path: Path
    model: Model
    pixels: str
    pictures: int  # that the rest was measured on
    error: float  # root mean square difference from the float output, over that output's own spread
    agreement: float | None  # a classifier's share of pictures with the float network's class
    float_scores: Scores | None
    scores: Scores | None


@dataclass(frozen=True)
class _Pictures:
    samples: list[Sample]
    inputs: np.ndarray  # uint8 NCHW, as the board would capture them
    dataset: Dataset

    def score(self, outputs: np.ndarray, card: Card | None) -> Scores | None:
        """None unless the data has labels of the card's kind and names."""
        names = self.dataset.labels
        if not card or card.task != self.dataset.task or not names or not set(names) <= set(card.labels):
            return None
        numbers = np.array([card.labels.index(name) for name in names])
        if card.task == "classifier":
            return score_classifier([int(numbers[sample.label]) for sample in self.samples], outputs, card.labels)
        samples = [replace(sample, classes=numbers[sample.classes]) for sample in self.samples]
        found = [decode(output, card, FLOOR) for output in outputs]
        found = [replace(f, boxes=boxes_from_frame(f.boxes, s.size)) for f, s in zip(found, samples, strict=True)]
        return None if all(sample.ignored.all() for sample in samples) else score_detector(samples, found)


def compile_file(
    path: str | Path,
    data: str | Path,
    out: str | Path | None = None,
    *,
    labels: Sequence[str] = (),
    anchors: Sequence[tuple[float, float]] = (),
    pixels: str | None = None,
    reporter: Reporter = SILENT,
) -> Compiled:
    """Compile a Keras, TFLite or ONNX file. `data` is a data set or a folder of pictures; `pixels` is from `PIXELS`."""
    target = _target(Path(path), out)
    dataset = _open_data(Path(data), reporter)
    network = open_network(Path(path))
    scalings = _scalings(network, pixels)
    ensure_compiler(reporter)
    calibration, held = _take_pictures(dataset, network, reporter)

    def compiled(pixels: str) -> bytes:
        return compile_chain(network.chain(*PIXELS[pixels]), calibration.inputs, reporter=reporter)

    kmodel = compiled(scalings[0])
    cards = _cards(kmodel, dataset, labels, anchors, reporter)
    pixels, card = _best_reading(network, calibration, scalings, cards)
    if pixels != scalings[0]:
        kmodel = compiled(pixels)

    with reporter.task("Comparing with the float network"):
        wanted = _float_outputs(network, held.inputs, pixels)
        outputs = np.array([*on_all_cores(Model(kmodel).run, held.inputs)]).reshape(wanted.shape)
        float_scores, scores = held.score(wanted, card), held.score(outputs, card)
    if card and scores:
        card = replace(
            card,
            scores={name: round(value, 4) for name, value in scores.headline.items()},
            threshold=scores.threshold or card.threshold,
        )
    content = with_card(kmodel, card) if card else kmodel
    write_atomically(target, content)
    error = float(np.sqrt(np.mean((outputs - wanted) ** 2)) / max(wanted.std(), 1e-12))
    agreement = float(np.mean(outputs.argmax(1) == wanted.argmax(1))) if wanted.ndim == 2 else None
    result = Compiled(target, Model(content), pixels, len(outputs), error, agreement, float_scores, scores)
    _warn(result, reporter)
    return result


def _warn(result: Compiled, reporter: Reporter) -> None:
    if result.error > _LARGE_ERROR:
        reporter.warn("The kmodel strays far from the float network. Check --pixels, and give more varied pictures.")
    if not estimate(result.model.kmodel).fits:
        reporter.warn("No MaixPy build has room for this model beside the camera and the LCD. Make it smaller.")


def _target(network: Path, out: str | Path | None) -> Path:
    target = Path(out) if out else network.parent / f"{network.stem}.kmodel"
    if target.suffix.lower() != ".kmodel" or target.is_dir():
        raise KpukitError(f"{target} is no name for a kmodel. Give --out a file name that ends in .kmodel.")
    if not out and target.exists() and target != network:
        raise KpukitError(f"{target} exists already. Name it with --out to replace it, or give another name.")
    return target


def _open_data(data: Path, reporter: Reporter) -> Dataset:
    try:
        dataset = load_dataset(data)
    except KpukitError:
        if not data.is_dir() or not (paths := pictures_under(data)):
            raise
        reporter.say(f"{data} has no labels to score by, so its pictures are used alone.")
        return Dataset("classifier", "pictures", data, (), {"train": [Sample(path, FRAME_SIZE) for path in paths]})
    report_problems(dataset, reporter)
    return dataset


def _scalings(network: Network, pixels: str | None) -> list[str]:
    """The likeliest first. Building the chain also refuses a network that cannot run, before any slow work."""
    possible = [name for name in PIXELS if name != "imagenet" or network.input.channels == 3]
    if pixels and pixels not in possible:
        raise KpukitError(f"This network cannot take pixels as {pixels}. Choose from {', '.join(possible)}.")
    faint = np.median(abs(network.chain().stages[0].weights).max(axis=(1, 2, 3))) < _FAINT_WEIGHTS
    return [pixels] if pixels else sorted(possible, key=lambda name: not (faint and name == "0..255"))


def _take_pictures(dataset: Dataset, network: Network, reporter: Reporter) -> tuple[_Pictures, _Pictures]:
    """Some to calibrate on, and others to compare on, each spread over the whole of its split."""
    shape = network.input
    first = next(iter(dataset.splits.values()))
    parts = (first, dataset.splits["val"]) if "val" in dataset.splits else (first[::2], first[1::2] or first)
    count = _PICTURES * (4 if shape.height * shape.width <= 64 * 64 else 1)
    card = _card(shape, ("any",))

    def take(samples: list[Sample]) -> _Pictures:
        chosen = [samples[i] for i in np.linspace(0, len(samples) - 1, min(count, len(samples))).astype(int)]
        inputs = on_all_cores(lambda sample: capture(read_frame(sample.path), card), chosen)
        return _Pictures(chosen, np.array([*inputs]), dataset)

    with reporter.task("Reading pictures"):
        return take(parts[0]), take(parts[1])


def _card(shape: Shape, labels: Sequence[str], anchors: Sequence[tuple[float, float]] = ()) -> Card:
    size, grey = (shape.width, shape.height), shape.channels == 1
    return Card(
        "detector" if anchors else "classifier", (*labels,), size, (*anchors,), crop=centre_crop(size), grey=grey
    )


def _cards(
    kmodel: bytes, dataset: Dataset, labels: Sequence[str], anchors: Sequence[tuple[float, float]], reporter: Reporter
) -> list[Card]:
    """A card for each order that the classes may be in, the likeliest first."""
    model = Model(kmodel).kmodel
    output = model.outputs[0].shape
    if output.size > output.channels and not anchors and not labels:
        reporter.warn("The network gives a map, so it gets no card. If it is a YOLO detector, give its --anchors.")
        return []
    orders = [tuple(labels or dataset.labels)]
    if anchors and not orders[0]:
        raise KpukitError("The pictures have no labels to name the detector's classes by. Name them with --labels.")
    if not labels and not anchors:
        if dataset.task == "classifier" and len(dataset.labels) == output.size:
            orders.insert(0, tuple(sorted(dataset.labels)))  # as Keras and torchvision number folders: 1, 10, 2
        else:
            reporter.warn(f"The data does not name the network's {output.size} classes. Name them with --labels.")
            orders = [tuple(map(str, range(output.size)))]
    cards = [_card(model.input_shape, order, anchors) for order in dict.fromkeys(orders)]
    with_card(kmodel, cards[0])  # refuses labels and anchors that do not fit the output
    return cards


def _best_reading(
    network: Network, pictures: _Pictures, scalings: list[str], cards: list[Card]
) -> tuple[str, Card | None]:
    """The scaling and the card under which the float network does best, if labels can tell."""
    best, bar = (scalings[0], cards[0] if cards else None), -1.0
    if cards and cards[0].anchors:  # each picture has many boxes to judge by, and decoding nonsense is slow
        step = -(-len(pictures.samples) // 16)
        pictures = replace(pictures, samples=pictures.samples[::step], inputs=pictures.inputs[::step])
    for pixels in scalings if len(scalings) * len(cards) > 1 else ():
        outputs = _float_outputs(network, pictures.inputs, pixels)
        for card in cards:
            if (scores := pictures.score(outputs, card)) is None:
                return best
            if (figure := scores.accuracy or scores.map50 or 0) > bar:
                best, bar = (pixels, card), figure + (_CLEAR_GAIN if bar < 0 else 0)
        if bar >= 1:
            break
    return best


def _float_outputs(network: Network, inputs: np.ndarray, pixels: str) -> np.ndarray:
    """In the kmodel's layout: a row of scores, or a CHW map, for each picture."""
    scale, shift = (np.reshape(value, (-1, 1, 1)) for value in PIXELS[pixels])
    batches = ((inputs[start : start + 16] / 255 * scale + shift) for start in range(0, len(inputs), 16))
    outputs = np.concatenate([network.run(batch.astype(np.float32)) for batch in batches])
    if outputs[0].size == 1 and network.chain().softmax:  # a sigmoid, which became two classes
        return np.column_stack([1 - outputs.ravel(), outputs.ravel()])
    return outputs.reshape(len(outputs), -1) if outputs[0].size == len(outputs[0]) else outputs
