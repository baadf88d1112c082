"""Compiling a user's own network, and comparing the kmodel with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kpukit.compiler.compile import compile_chain
from kpukit.compiler.conventions import PIXELS, SampleBatch, best_convention, likely_cards, likely_scalings
from kpukit.compiler.environment import ensure_compiler
from kpukit.compiler.libraries import check_tensorflow
from kpukit.compiler.networks import Network, open_network
from kpukit.core.errors import KpukitError, NoLabels
from kpukit.core.files import Outputs, locked
from kpukit.core.geometry import FRAME_SIZE
from kpukit.core.parallel import on_all_cores
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.dataset import Dataset, Sample
from kpukit.data.holdout import Scan
from kpukit.data.load import load_dataset
from kpukit.data.problems import report_problems
from kpukit.device.builds import builds_with_room
from kpukit.evaluation.scores import Scores
from kpukit.inference.capture import capture
from kpukit.inference.model import Model
from kpukit.kmodel.card import check_room, new_card, with_card
from kpukit.kmodel.estimate import estimate
from kpukit.kmodel.shapes import Shape
from kpukit.media.camera import read_frame
from kpukit.media.folders import pictures_under
from kpukit.training import run as runs
from kpukit.training.finish import Trained, finish, with_scores
from kpukit.training.run import Run
from kpukit.training.run_data import pictures_of

_PICTURES = 128  # to calibrate on, and to compare on; four times as many for an input of up to 64×64
_LARGE_ERROR = 0.25
_UNSPLIT = (
    "No honest score can be had, as the data has no val or test split and the network may have learnt all of it. "
    "To get one, run `kpukit eval MODEL NEW_FOLDER` on pictures that it was not trained on."
)


@dataclass(frozen=True)
class Compiled:
    """A user's network as a kmodel, beside the float network."""

    path: Path
    model: Model
    pixels: str
    pictures: int  # that the rest was measured on
    error: float  # root mean square difference from the float output, over that output's own spread
    agreement: float | None  # a classifier's share of pictures with the float network's class
    float_scores: Scores | None
    scores: Scores | None  # None if the labels are not the network's, and of no pictures if none can judge it


def compile_file(
    path: str | Path,
    data: str | Path,
    out: str | Path | None = None,
    *,
    labels: Sequence[str] = (),
    anchors: Sequence[tuple[float, float]] = (),
    pixels: str | None = None,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> Compiled:
    """Compile a Keras, TFLite or ONNX file, and score it on the data's val split, or else its test split.

    Args:
        path: The network.
        data: A data set, or a folder of typical pictures.
        out: The .kmodel to write. By default it is beside the network.
        labels: The names of its classes, if they are not the data's.
        anchors: A YOLO2 detector's, in grid cells.
        pixels: The values that it takes, from `PIXELS`. By default they are found by trying.
        overwrite: Whether to replace a file that this job did not write.
        reporter: Told of the progress.

    Returns:
        The kmodel, and how it compares with the network.

    Raises:
        KpukitError: If the network or the data cannot be used, or `out` is in the way.
    """
    path = Path(path)
    target = Path(out) if out else path.with_name(f"{path.stem}.kmodel")
    if path.suffix.lower() == ".kmodel":
        raise KpukitError(f"{path} is compiled already. Give the network that it was made from.")
    written = kmodel_outputs(target, path, overwrite)
    dataset = _open_data(Path(data), reporter)
    network = open_network(path)
    scalings, cards = likely_scalings(network, pixels), likely_cards(network, dataset, labels, anchors, reporter)
    for each in cards:
        check_room(each)
    ensure_compiler(reporter)
    split, fair, remark = _fair_pictures(dataset, reporter)
    calibration, held = _take_pictures(dataset, fair, network, reporter)
    with reporter.task("Trying the float network"):
        pixels, card = best_convention(network, calibration, scalings, cards)
    kmodel = compile_chain(network.chain(*PIXELS[pixels]), calibration.inputs, reporter=reporter)

    with reporter.task("Comparing with the float network"):
        wanted = network.outputs(held.inputs, *PIXELS[pixels])
        outputs = np.array([*on_all_cores(Model(kmodel).run, held.inputs)]).reshape(wanted.shape)
        threshold = None
        if split == "test" and card and card.anchors:  # the test split chooses nothing
            trial = calibration.score(network.outputs(calibration.inputs, *PIXELS[pixels]), card)
            threshold = trial.threshold if trial else card.threshold
        float_scores, scores = held.score(wanted, card, threshold), held.score(outputs, card, threshold)
    if card and held.has_labels_of(card):
        if fair and scores:
            scores = replace(
                scores, remark=f"Scored on {scores.images} pictures of the {split} split. {remark}".strip()
            )
        else:
            chosen = scores.threshold if scores else 0.0
            float_scores, scores = None, replace(Scores.none(card.labels, remark or _UNSPLIT), threshold=chosen)
        card = with_scores(card, scores)
    content = with_card(kmodel, card) if card else kmodel
    written.write(target.name, content)
    error = float(np.sqrt(np.mean((outputs - wanted) ** 2)) / max(wanted.std(), 1e-12))
    agreement = float(np.mean(outputs.argmax(1) == wanted.argmax(1))) if wanted.ndim == 2 else None
    result = Compiled(target, Model(content), pixels, len(outputs), error, agreement, float_scores, scores)
    _warn(result, reporter)
    return result


def _warn(result: Compiled, reporter: Reporter) -> None:
    if result.error > _LARGE_ERROR:
        reporter.warn("The kmodel strays far from the float network. Check --pixels, and give more varied pictures.")
    if not builds_with_room(estimate(result.model.kmodel).main_ram_bytes):
        reporter.warn("No MaixPy build has room for this model beside the camera and the LCD. Make it smaller.")


def _open_data(data: Path, reporter: Reporter) -> Dataset:
    try:
        dataset = load_dataset(data)
    except NoLabels:
        if not data.is_dir() or not (paths := pictures_under(data)):
            raise
        reporter.say(f"{data} has no labels to score by, so its pictures are used alone.")
        return Dataset("classifier", "pictures", data, (), {"train": [Sample(path, FRAME_SIZE) for path in paths]})
    report_problems(dataset, reporter)
    return dataset


def _fair_pictures(dataset: Dataset, reporter: Reporter) -> tuple[str, list[Sample], str]:
    """The split to score on, its pictures that can judge a network trained on "train", and a remark on the rest."""
    remark = _UNSPLIT
    for split in ("val", "test"):
        if split in dataset.splits:
            scan = Scan.of(dataset, ("train", split), reporter)
            sifted = scan.sift(scan.dataset.splits.get(split, []), scan.dataset.splits.get("train", []))
            remark = sifted.remark
            if sifted.scorable:
                return split, sifted.scorable, remark
    return "", [], remark


def _take_pictures(
    dataset: Dataset, fair: list[Sample], network: Network, reporter: Reporter
) -> tuple[SampleBatch, SampleBatch]:
    """Some to calibrate on, and others to compare on, each spread over the whole of its split."""
    shape = network.input
    first = next(iter(dataset.splits.values()))
    parts = (first, fair) if fair else (first[::2], first[1::2] or first)
    count = _PICTURES * (4 if shape.height * shape.width <= 64 * 64 else 1)
    card = new_card(shape, Shape(1), ["any"])

    def take(samples: list[Sample]) -> SampleBatch:
        chosen = [samples[i] for i in np.linspace(0, len(samples) - 1, min(count, len(samples))).astype(int)]
        inputs = on_all_cores(lambda sample: capture(read_frame(sample.path), card), chosen)
        return SampleBatch(chosen, np.array([*inputs]), dataset)

    with reporter.task("Reading pictures"):
        return take(parts[0]), take(parts[1])


def finish_run(
    folder: Path,
    data: Path | None = None,
    out: Path | None = None,
    reporter: Reporter = SILENT,
    *,
    overwrite: bool = False,
) -> Trained:
    """Compile and score a trained run, perhaps one from another machine.

    Args:
        folder: The run folder.
        data: Where its data is now, if that has moved.
        out: A .kmodel file that gets a copy of the model.
        reporter: Told of the progress.
        overwrite: Whether `out` may replace a file that this job did not write.

    Returns:
        The model, scored on the pictures that the run held out.

    Raises:
        KpukitError: If the run is unfinished, damaged or in use, its data is not found, or `out` is in the way.
    """
    Run.open(folder)  # before locking makes a folder that is not there
    if out and out.resolve() == (folder / runs.KMODEL).resolve():
        out = None
    outputs = out and kmodel_outputs(out, folder, overwrite)
    with locked(folder):
        run = Run.open(runs.latest_in(folder))
        run = run if run.trained else Run.open(folder)
        if not run.trained:
            raise KpukitError(
                f'{folder} has not finished training. Carry on: kpukit train DATA --out "{folder}" --resume'
            )
        if data is None and not Path(run.data).exists():
            raise KpukitError(f"{folder} was trained on {run.data}, which is not here. Say where it is with --data.")
        check_tensorflow()
        division = pictures_of(run, data or Path(run.data), reporter)
        ensure_compiler(reporter)
        trained = finish(run, division, reporter)
    if out and outputs:
        return replace(trained, path=outputs.write(out.name, trained.model.file.data))
    return trained


def kmodel_outputs(out: Path, source: Path, overwrite: bool) -> Outputs:
    """Make sure that a compiled model can be written to `out`. Only compiling the same `source` replaces a file.

    Returns:
        What to write it with.

    Raises:
        KpukitError: If the name does not end in .kmodel, or something else is there and `overwrite` is false.
    """
    if out.suffix.lower() != ".kmodel":
        raise KpukitError(f"{out} is no name for a kmodel. Give --out a file name that ends in .kmodel.")
    outputs = Outputs(out.parent, ("compile", source.resolve()), overwrite=overwrite)
    outputs.check(out.name)
    return outputs
