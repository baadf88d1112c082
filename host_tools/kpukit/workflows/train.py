"""The main job: from labelled pictures to a run folder that holds a scored kmodel."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from kpukit.compiler.environment import CompilerUnavailable, ensure_compiler
from kpukit.data.dataset import Dataset
from kpukit.data.load import load_dataset
from kpukit.data.problems import report_problems
from kpukit.data.splits import with_validation
from kpukit.errors import KpukitError
from kpukit.evaluation.scores import Scores
from kpukit.files import write_atomically
from kpukit.kmodel.bundle import main_py
from kpukit.kmodel.card import with_card
from kpukit.kmodel.estimate import estimate_chain
from kpukit.kmodel.kfpkg import pack_model
from kpukit.kmodel.settings import nothing_advice
from kpukit.progress import SILENT, Reporter, counted
from kpukit.sim.model import Model
from kpukit.training import run as runs
from kpukit.training.layers import WIDTH, Size
from kpukit.training.plan import Plan
from kpukit.training.pretrained import WeightsUnavailable, fetch_weights
from kpukit.training.recipe import Wishes, make_plan, smallness_warning, wants_pretraining
from kpukit.training.run import Run
from kpukit.workflows.evaluate import score, with_conditions

FINISHING_SECONDS = 20  # of --minutes, kept for compiling, scoring and the report


@dataclass(frozen=True)
class Trained:
    folder: Path
    path: Path  # of the kmodel
    model: Model
    scores: Scores  # the kmodel's, on the validation split
    float_scores: dict[str, float]  # the headline figures before quantising


def train(
    data: str | Path,
    out: str | Path | None = None,
    *,
    epochs: int | None = None,
    minutes: float | None = None,
    img: str | int | tuple[int, int] | None = None,
    batch: int | None = None,
    size: Size = "m",
    stock_grid: bool = False,
    weights: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    seed: int = 0,
    unlabelled_as_background: bool = False,
    reporter: Reporter = SILENT,
) -> Trained:
    """Train, compile and score a detector or a classifier, as the data's labels suggest. See `kpukit train --help`."""
    began = time.monotonic()
    source, folder = Path(data).resolve(), None if out is None else Path(out)
    if resume:
        run = Run.open(folder or runs.interrupted_folder(str(source)))
        dataset = _data_of(run, source, reporter)
        reporter.say(f"Resuming {run.folder}, with the settings that it began with.")
    else:
        _check_options(epochs, minutes, batch, size, seed)
        folder = runs.new_folder(
            source.parent.name if source.suffix in (".yaml", ".yml") else source.stem, folder, overwrite
        )
        dataset = _open(Path(data), unlabelled_as_background, reporter)
        shape = "x".join(map(str, img)) if isinstance(img, tuple | list) else None if img is None else str(img)
        plan, earlier = _plan(dataset, Wishes(epochs, shape, batch, size, seed, stock_grid), weights, folder, reporter)
        run = Run(folder, plan, str(source), unlabelled_as_background, minutes, earlier)

    no_compiler = _try_compiler(run, reporter)
    if not run.trained:
        from kpukit.training.session import train_network

        if not resume:
            for name in runs.FILES:
                (run.folder / name).unlink(missing_ok=True)
            run.save()
        _announce(run, dataset, reporter)
        deadline = run.minutes and began + max(60 * run.minutes - FINISHING_SECONDS, 45 * run.minutes)
        try:
            train_network(run, dataset, deadline, reporter)
        except KeyboardInterrupt:
            reporter.say(f'Stopped. To carry on: kpukit train "{data}" --out "{run.folder}" --resume')
            raise
    if no_compiler:
        raise CompilerUnavailable(f"The network is trained and saved, but not compiled. {no_compiler}")
    return _finish(run, dataset, None, reporter)


def finish_run(run: Path, data: Path | None = None, out: Path | None = None, reporter: Reporter = SILENT) -> Trained:
    """Compile and score a trained run, perhaps one from another machine. `out` gets a copy of the kmodel."""
    record = Run.open(run)
    if not record.trained:
        raise KpukitError(f'{run} has not finished training. Carry on: kpukit train DATA --out "{run}" --resume')
    if data is None and not Path(record.data).exists():
        raise KpukitError(f"{run} was trained on {record.data}, which is not here. Say where it is with --data.")
    dataset = _data_of(record, data or Path(record.data), reporter)
    ensure_compiler(reporter)
    return _finish(record, dataset, out, reporter)


def _check_options(epochs: int | None, minutes: float | None, batch: int | None, size: str, seed: int) -> None:
    if epochs is not None and minutes is not None:
        raise KpukitError("--epochs and --minutes both say how long to train. Give one of them.")
    ranges = {"epochs": (epochs, 1, 10**5), "minutes": (minutes, 0.01, 10**4), "batch": (batch, 2, 256)}
    for name, (value, low, high) in (ranges | {"seed": (seed, 0, 10**9)}).items():
        if value is not None and not low <= value <= high:
            raise KpukitError(f"--{name} {value} is out of range. Give {low} to {high:,}, or leave it out.")
    if size not in WIDTH:
        raise KpukitError(f"There is no size {size!r}. Give one of {', '.join(WIDTH)}.")


def _open(data: Path, unlabelled_as_background: bool, reporter: Reporter) -> Dataset:
    dataset = with_validation(load_dataset(data, unlabelled_as_background=unlabelled_as_background), reporter=reporter)
    report_problems(dataset, reporter)
    if dataset.task == "classifier" and len(dataset.labels) < 2:
        raise KpukitError(f"{data} has one class, so there is nothing to tell it from. Add a folder named nothing.")
    for split in ("train", "val") if dataset.task == "detector" else ():
        if all(sample.ignored.all() for sample in dataset.splits[split]):
            raise KpukitError(f"The {split} split of {data} has no labelled object. Label more: kpukit label {data}")
    return dataset


def _data_of(run: Run, data: Path, reporter: Reporter) -> Dataset:
    dataset = _open(data, run.unlabelled_as_background, reporter)
    if (dataset.task, dataset.labels) != (run.plan.card.task, run.plan.card.labels):
        raise KpukitError(
            f"{data} does not have the classes that {run.folder} was trained on. Give the same data, "
            f'or learn the new classes in a new run with --weights "{run.folder}".'
        )
    return dataset


def _plan(
    dataset: Dataset, wishes: Wishes, weights: str | Path | None, folder: Path, reporter: Reporter
) -> tuple[Plan, str | None]:
    """The plan, and the earlier run that it starts from, if any."""
    advice = nothing_advice(dataset.labels) if dataset.task == "classifier" else smallness_warning(dataset)
    if advice:
        reporter.warn(advice)
    choice = str(weights or ("imagenet" if wants_pretraining(dataset) else "none")).lower()
    if weights and choice not in ("imagenet", "none"):
        earlier = _earlier_run(Path(weights), folder)
        return make_plan(dataset, wishes, False, earlier.plan), str(earlier.folder.resolve())
    plan = make_plan(dataset, wishes, choice == "imagenet")
    try:
        if plan.pretrained:
            fetch_weights(reporter)
    except WeightsUnavailable as error:
        if weights:
            raise
        reporter.warn(f"{error} Starting from scratch, which learns less from so few pictures.")
        plan = make_plan(dataset, wishes, False)
    return plan, None


def _earlier_run(weights: Path, folder: Path) -> Run:
    if weights.suffix.lower() in (".pt", ".pth", ".weights", ".onnx"):
        raise KpukitError(
            f"{weights} belongs to another network, whose layers the KPU cannot run. Leave --weights out (small data "
            "starts from ImageNet by itself), or give the folder of an earlier kpukit run."
        )
    earlier = Run.open(weights.parent if weights.is_file() else weights)
    if not earlier.trained:
        raise KpukitError(f"{earlier.folder} has not finished training. Finish it first, with --resume.")
    if earlier.folder.resolve() == folder.resolve():
        raise KpukitError(f"The new run would replace the one that it starts from, {folder}. Give another --out.")
    return earlier


def _try_compiler(run: Run, reporter: Reporter) -> str | None:
    """Find out now, not after the training, whether the run can be compiled here. Gives the advice if not."""
    try:
        ensure_compiler(reporter)
    except CompilerUnavailable as error:
        advice = f'{error} Then, here or on another machine: kpukit compile "{run.folder}" --data DATA'
        reporter.warn(f"No kmodel can be made here, but training goes on and the run is saved. {advice}")
        return advice
    return None


def _announce(run: Run, dataset: Dataset, reporter: Reporter) -> None:
    plan, card = run.plan, run.plan.card
    counts = {split: len(dataset.splits[split]) for split in ("train", "val")}
    start = run.weights or ("ImageNet weights" if plan.pretrained else "scratch")
    grid = ", grid {}x{}".format(*plan.grid) if card.anchors else ""
    epochs = f"{counted(plan.epochs, 'epoch')} of {plan.epoch_pictures:,} pictures"
    reporter.say(
        f"Data: {counts['train']:,} pictures to train on, {counts['val']:,} to validate, "
        f"{counted(len(card.labels), 'class')}.\n"
        f"Network: a {card.task} at {plan.working_size[0]}x{plan.working_size[1]}{grid}, from {start}; "
        f"about {estimate_chain(plan.shapes).total_ms:.1f} ms on the board.\n"
        f"Training for {counted(run.minutes, 'minute') if run.minutes else epochs}, into {run.folder}"
    )


def _finish(run: Run, dataset: Dataset, out: Path | None, reporter: Reporter) -> Trained:
    from kpukit.evaluation.report import write_report
    from kpukit.training.augment import preview
    from kpukit.training.export import FloatModel, compile_run

    card, original = run.plan.card, FloatModel(run)
    bare = compile_run(original, dataset.splits["train"], reporter)
    model = Model(with_card(bare, card))
    samples = dataset.splits["val"]
    scores = score(model, samples, None, reporter)
    figures = {name: round(value, 4) for name, value in scores.headline.items()}
    content = with_card(bare, replace(card, threshold=scores.threshold or card.threshold, scores=figures))
    write_atomically(run.folder / runs.KMODEL, content)
    write_atomically(run.folder / runs.PACKAGE, pack_model(content))
    if not (run.folder / runs.SCRIPT).exists():  # its settings are the user's to edit
        write_atomically(run.folder / runs.SCRIPT, main_py().encode())
    if out:
        write_atomically(out, content)

    model = Model(content)
    scores = with_conditions(scores, model, samples, reporter)
    with reporter.task("Writing the report"):
        unquantised = score(original, samples, scores.threshold, SILENT).headline
        batch = [(example.picture, example.boxes) for example in preview(dataset.splits["train"], run.plan)]
        write_report(run.folder / runs.REPORT, model, scores, samples, unquantised, run.history, batch)
    return Trained(run.folder, out or run.folder / runs.KMODEL, model, scores, unquantised)
