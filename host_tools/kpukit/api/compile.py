"""Compiling a user's own network, and comparing the kmodel with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kpukit.compiler.compile import compile_chain
from kpukit.compiler.conventions import PIXELS, best_convention, fits_classes, likely_cards, likely_scalings
from kpukit.compiler.environment import ensure_compiler
from kpukit.compiler.libraries import check_tensorflow
from kpukit.compiler.networks import Network, open_network
from kpukit.compiler.samples import NO_SPLIT, SampleBatch, ScoringSplit, open_data, read_batches, scoring_split
from kpukit.compiler.teachable import network_and_labels
from kpukit.core.card import Card
from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs, locked
from kpukit.core.parallel import on_all_cores
from kpukit.core.progress import SILENT, Reporter
from kpukit.core.shell import quoted
from kpukit.data.dataset import Dataset
from kpukit.data.labels_and_anchors import GivenAnchors, GivenLabels, read_anchors, read_labels
from kpukit.device.builds import builds_with_room
from kpukit.evaluation.scores import Scores
from kpukit.inference.model import Model
from kpukit.kmodel.card import check_room, with_card
from kpukit.kmodel.estimate import estimate
from kpukit.training import run as runs
from kpukit.training.finish import Trained, finish, with_scores
from kpukit.training.run import Run
from kpukit.training.run_data import pictures_of

_LARGE_ERROR = 0.25


@dataclass(frozen=True, repr=False)
class Compiled:
    """Your own network as a kmodel, and how it compares with the float network.

    Attributes:
        path: The .kmodel that was written.
        model: The same, loaded.
        pixels: The values that the network was found or said to take, such as "0..1".
        pictures: How many pictures the two were compared on.
        error: The root mean square difference between their outputs, as a share of the float output's spread.
        agreement: The share of pictures that both put in the same class. It is None unless it is a classifier.
        float_scores: The float network's scores, or None if no honest score can be had.
        scores: The kmodel's. It is None if the data has no labels of the network's classes. If only learnt pictures
            have them, it has no figures, and its `remark` says so.

    Example:
        >>> compiled = kpukit.compile("lenet.keras", "digits")
        >>> if isinstance(compiled, kpukit.Compiled):
        ...     print(compiled.error, compiled.agreement)
    """

    path: Path
    model: Model
    pixels: str
    pictures: int
    error: float
    agreement: float | None
    float_scores: Scores | None
    scores: Scores | None

    def __repr__(self) -> str:
        return f"<Compiled {self.path}: pixels {self.pixels}, {self.error:.1%} from the float network>"

    def as_json(self) -> dict[str, Any]:
        """The same as plain data, as `compile --json` prints it."""
        file = self.model.file
        facts: dict[str, Any] = {
            "model": str(self.path),
            "bytes": len(file.board_data),
            "kpu_ms": round(estimate(file.kmodel).total_ms, 2),
            "labels": file.card.labels if file.card else None,
            "pixels": self.pixels,
            "images": self.pictures,
            "error": self.error,
            "agreement": self.agreement,
        }
        for name, scores in (("float", self.float_scores), ("kmodel", self.scores)):
            if scores and scores.images:
                facts[name] = scores.headline
        facts["remark"] = self.scores.remark if self.scores else ""
        return facts


def compile(
    network: str | Path,
    data: str | Path | None = None,
    out: str | Path | None = None,
    *,
    labels: GivenLabels | None = None,
    anchors: GivenAnchors | None = None,
    pixels: str | None = None,
    overwrite: bool = False,
    unlabelled_as_background: bool = False,
    reporter: Reporter = SILENT,
) -> Compiled | Trained:
    """Compile a float network to a kmodel v3 with its card, and compare the two.

    A network file is scored on the data's val split, or else its test split. A run folder is scored on the pictures
    that the run held out, and knows its own labels, anchors and pixels.

    Args:
        network: A .keras, .h5, .tflite or .onnx file, the zip or folder that Teachable Machine exports, or a run
            folder that was trained where no compiler could run.
        data: A data set, or a folder of typical pictures. A run folder needs it only if its data has moved.
        out: The .kmodel to write. By default it is beside the file, or in the folder.
        labels: The classes in the network's order, if they are not the data's or the export's: a list, names between
            commas, or a .txt file or data.yaml of them.
        anchors: A YOLO2 detector's widths and heights in grid cells: pairs, a flat list, text, or a .txt file.
        pixels: The values that the network takes: "0..1", "0..255", "-1..1" or "imagenet". By default they are found
            from its first layer and the data's labels.
        overwrite: Whether `out` may replace a file that this job did not write.
        unlabelled_as_background: Take a picture with no label file to show no objects. A run keeps its own choice.
        reporter: Told of the progress, and of any warning.

    Returns:
        `Compiled` for a file, and for a run folder `Trained`, as `train` gives. Each has `path`, `model` and `scores`.

    Raises:
        KpukitError: If the chip cannot run the network, the network or the data cannot be used, or `out` is in the way.
        CompilerUnavailable: If nncase cannot run on this computer.

    Example:
        >>> compiled = kpukit.compile("yolo.onnx", "chess", anchors=[(0.6, 1.3), (0.8, 1.6), (1.2, 2.5)])
        >>> print(compiled.path, compiled.scores)
    """
    path = Path(network)
    data = Path(data) if data else None
    out = Path(out) if out else None
    names, sizes = read_labels(labels), read_anchors(anchors)
    if not path.exists():
        raise KpukitError(f"{path} does not exist. Give a run folder, or a .keras, .h5, .tflite or .onnx file.")
    if (path / runs.RECORD).exists():
        if names or sizes or pixels:
            raise KpukitError("A run folder knows its labels, anchors and pixels. Leave those options out.")
        return _finish_run(path, data, out, reporter, overwrite=overwrite)

    if path.suffix.lower() == ".kmodel":
        raise KpukitError(f"{path} is compiled already. Give the network that it was made from.")
    file, labels_file = network_and_labels(path)
    if data is None:
        raise KpukitError(
            "The compiler needs pictures like those that the network will see, such as its training pictures. "
            "Give `data`, a folder of them."
        )
    out = out or (path / runs.KMODEL if path.is_dir() else path.with_name(f"{path.stem}.kmodel"))
    outputs = _kmodel_outputs(out, path, overwrite)
    names = names or read_labels(labels_file)
    dataset = open_data(data, unlabelled_as_background, reporter)
    compiled = _compile_file(file, dataset, out, names, sizes, pixels, reporter)
    outputs.write(out.name, compiled.model.file.data)
    _warn(compiled, reporter)
    return compiled


def _compile_file(
    path: Path,
    dataset: Dataset,
    out: Path,
    labels: Sequence[str],
    anchors: Sequence[tuple[float, float]],
    pixels: str | None,
    reporter: Reporter,
) -> Compiled:
    """Make the kmodel that is to be written to `out`. All that can be refused quickly is checked first."""
    network = open_network(path)
    scalings = likely_scalings(network, pixels)
    cards = likely_cards(network, dataset, labels, anchors, reporter)
    for candidate in cards:
        check_room(candidate)
    ensure_compiler(reporter)

    split = scoring_split(dataset, reporter)
    calibration, comparison = read_batches(dataset, split, network.input, reporter)
    with reporter.task("Trying the float network"):
        pixels, card = best_convention(network, calibration, scalings, cards)
    scale, shift = PIXELS[pixels]
    kmodel = compile_chain(network.chain(scale, shift), calibration.inputs, reporter=reporter)

    with reporter.task("Comparing with the float network"):
        float_outputs = network.outputs(comparison.inputs, scale, shift)
        runs_of_kmodel = on_all_cores(Model(kmodel).run, comparison.inputs)
        outputs = np.array(list(runs_of_kmodel)).reshape(float_outputs.shape)
        threshold = None
        if split.name == "test" and card and card.task == "detector":  # the test split chooses nothing
            threshold = _best_threshold(network, pixels, calibration, card)
        float_scores = comparison.score(float_outputs, card, threshold)
        scores = comparison.score(outputs, card, threshold)
    if not labels and not fits_classes(network, float_scores, reporter):
        card = float_scores = scores = None
    if card and comparison.has_labels_of(card):
        scores = _with_remark(scores, split, card)
        float_scores = float_scores if scores.images else None
        card = with_scores(card, scores)

    return Compiled(
        path=out,
        model=Model(with_card(kmodel, card) if card else kmodel),
        pixels=pixels,
        pictures=len(outputs),
        error=_relative_error(outputs, float_outputs),
        agreement=_agreement(outputs, float_outputs) if card and card.task == "classifier" else None,
        float_scores=float_scores,
        scores=scores,
    )


def _best_threshold(network: Network, pixels: str, pictures: SampleBatch, card: Card) -> float | None:
    outputs = network.outputs(pictures.inputs, *PIXELS[pixels])
    scores = pictures.score(outputs, card)
    return scores.threshold if scores else card.threshold


def _with_remark(scores: Scores | None, split: ScoringSplit, card: Card) -> Scores:
    """Say what was scored. Figures from pictures that the network may have learnt give way to the reason for that."""
    if scores and split.samples:
        remark = f"Scored on {scores.images} pictures of the {split.name} split. {split.remark}"
        return replace(scores, remark=remark.strip())
    no_figures = Scores.none(card.labels, split.remark or NO_SPLIT)
    return replace(no_figures, threshold=scores.threshold if scores else 0.0)


def _relative_error(outputs: np.ndarray, float_outputs: np.ndarray) -> float:
    mean_square = np.mean((outputs - float_outputs) ** 2)
    spread = max(float_outputs.std(), 1e-12)
    return float(np.sqrt(mean_square) / spread)


def _agreement(outputs: np.ndarray, float_outputs: np.ndarray) -> float:
    rows = len(outputs), -1
    same_class = outputs.reshape(rows).argmax(1) == float_outputs.reshape(rows).argmax(1)
    return float(same_class.mean())


def _warn(compiled: Compiled, reporter: Reporter) -> None:
    if compiled.error > _LARGE_ERROR:
        reporter.warn("The kmodel strays far from the float network. Check `pixels`, and give more varied pictures.")
    cost = estimate(compiled.model.kmodel)
    if not builds_with_room(cost.main_ram_bytes):
        reporter.warn("No MaixPy build has room for this model beside the camera and the LCD. Make it smaller.")


def _finish_run(folder: Path, data: Path | None, out: Path | None, reporter: Reporter, *, overwrite: bool) -> Trained:
    """Compile and score a trained run, perhaps one from another computer. `out` gets a copy of its kmodel."""
    if out and out.resolve() == (folder / runs.KMODEL).resolve():
        out = None
    outputs = _kmodel_outputs(out, folder, overwrite) if out else None
    with locked(folder):
        run = Run.open(runs.latest_in(folder))
        if not run.trained:  # a newer training was cut short, and the one before it may be whole
            run = Run.open(folder)
        if not run.trained:
            raise KpukitError(
                f"{folder} has not finished training. Carry on: kpukit train DATA --out {quoted(folder)} --resume"
            )
        if data is None and not Path(run.data).exists():
            raise KpukitError(f"{folder} was trained on {run.data}, which is not here. Say where it is with `data`.")
        check_tensorflow()
        division = pictures_of(run, data or Path(run.data), reporter)
        ensure_compiler(reporter)
        trained = finish(run, division, reporter)
    if out and outputs:
        copy = outputs.write(out.name, trained.model.file.data)
        return replace(trained, path=copy)
    return trained


def _kmodel_outputs(out: Path, source: Path, overwrite: bool) -> Outputs:
    """Make sure that a kmodel can be written to `out`. Only compiling the same `source` replaces a file unasked."""
    if out.suffix.lower() != ".kmodel":
        raise KpukitError(f"{out} is no name for a kmodel. Give `out` a file name that ends in .kmodel.")
    outputs = Outputs(out.parent, ("compile", source.resolve()), overwrite=overwrite)
    outputs.check(out.name)
    return outputs
