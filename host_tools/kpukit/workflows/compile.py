"""Compiling a user's own network, and comparing the kmodel with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kpukit.compiler.compile import compile_chain
from kpukit.compiler.environment import ensure_compiler
from kpukit.compiler.networks import Network, open_network
from kpukit.data.dataset import Dataset, Sample
from kpukit.data.frame import FRAME_SIZE
from kpukit.data.load import load_dataset
from kpukit.data.problems import report_problems
from kpukit.data.tree import pictures_under
from kpukit.detection.capture import capture, read_frame
from kpukit.errors import KpukitError
from kpukit.evaluation.scores import Scores
from kpukit.files import write_atomically
from kpukit.kmodel.card import new_card, with_card
from kpukit.kmodel.estimate import estimate
from kpukit.kmodel.shapes import Shape
from kpukit.parallel import on_all_cores
from kpukit.progress import SILENT, Reporter
from kpukit.sim.model import Model
from kpukit.workflows.conventions import PIXELS, Pictures, best_convention, likely_cards, likely_scalings

_PICTURES = 128  # to calibrate on, and to compare on; four times as many for an input of up to 64×64
_LARGE_ERROR = 0.25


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
    scalings, cards = likely_scalings(network, pixels), likely_cards(network, dataset, labels, anchors, reporter)
    ensure_compiler(reporter)
    calibration, held = _take_pictures(dataset, network, reporter)
    with reporter.task("Trying the float network"):
        pixels, card = best_convention(network, calibration, scalings, cards)
    kmodel = compile_chain(network.chain(*PIXELS[pixels]), calibration.inputs, reporter=reporter)

    with reporter.task("Comparing with the float network"):
        wanted = network.outputs(held.inputs, *PIXELS[pixels])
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


def _take_pictures(dataset: Dataset, network: Network, reporter: Reporter) -> tuple[Pictures, Pictures]:
    """Some to calibrate on, and others to compare on, each spread over the whole of its split."""
    shape = network.input
    first = next(iter(dataset.splits.values()))
    parts = (first, dataset.splits["val"]) if "val" in dataset.splits else (first[::2], first[1::2] or first)
    count = _PICTURES * (4 if shape.height * shape.width <= 64 * 64 else 1)
    card = new_card(shape, Shape(1), ["any"])

    def take(samples: list[Sample]) -> Pictures:
        chosen = [samples[i] for i in np.linspace(0, len(samples) - 1, min(count, len(samples))).astype(int)]
        inputs = on_all_cores(lambda sample: capture(read_frame(sample.path), card), chosen)
        return Pictures(chosen, np.array([*inputs]), dataset)

    with reporter.task("Reading pictures"):
        return take(parts[0]), take(parts[1])
