"""The main job: from labelled pictures to a run folder that holds a scored kmodel."""

import time
from pathlib import Path

from kpukit.compiler.environment import CompilerUnavailable, ensure_compiler
from kpukit.compiler.libraries import check_tensorflow
from kpukit.core.errors import KpukitError
from kpukit.core.files import check_outside, locked
from kpukit.core.progress import SILENT, Reporter, counted
from kpukit.data.dataset import Dataset
from kpukit.data.holdout import Division
from kpukit.data.load import load_dataset
from kpukit.kmodel.card import check_room
from kpukit.kmodel.estimate import estimate_chain
from kpukit.training import run as runs
from kpukit.training.finish import Trained, finish
from kpukit.training.layers import WIDTH, NetworkSize
from kpukit.training.plan import Plan
from kpukit.training.pretrained import WeightsUnavailable, fetch_weights
from kpukit.training.recipe import TrainOptions, make_plan, smallness_warning, wants_pretraining
from kpukit.training.run import Run
from kpukit.training.run_data import new_division, pictures_of

FINISHING_SECONDS = 20  # of --minutes, kept for compiling, scoring and the report
_NAMED_WEIGHTS = ("imagenet", "none")


def train(
    data: str | Path,
    out: str | Path | None = None,
    *,
    epochs: int | None = None,
    minutes: float | None = None,
    img: str | int | tuple[int, int] | None = None,
    batch: int | None = None,
    size: NetworkSize = "m",
    stock_grid: bool = False,
    weights: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    seed: int = 0,
    unlabelled_as_background: bool = False,
    reporter: Reporter = SILENT,
) -> Trained:
    """Train, compile and score a detector or a classifier, as the data's labels suggest.

    Args:
        data: A folder, zip or data.yaml of labelled boxes, or a folder of pictures for each class.
        out: The run folder. By default it is the first free of runs/NAME, runs/NAME-2 and so on.
        epochs: Passes over the data. By default the amount of work suits the data.
        minutes: Fit the whole job into about this time instead.
        img: The size that the network works at, up to 320x240.
        batch: Pictures in each step.
        size: "s", "m" or "l": how wide the network is.
        stock_grid: Keep to a grid that MaixPy's own run_yolo2 can decode.
        weights: An earlier run to fine-tune, or "imagenet", or "none". By default the data decides.
        resume: Carry on with an interrupted run, with its own settings and pictures.
        overwrite: Replace the run in `out`, once the new one is finished.
        seed: The same seed and data give the same model.
        unlabelled_as_background: Take a picture with no label file to show no objects.
        reporter: Told of the progress.

    Returns:
        The model, its scores on pictures that it did not learn, and the verdict on it.

    Raises:
        CompilerUnavailable: If the network is trained and saved, but this machine cannot compile it.
        KpukitError: Before any training, if the data, an option or the run folder cannot be used.
    """
    began = time.monotonic()
    source, home = Path(data).expanduser().resolve(), None if out is None else Path(out)
    if resume:
        home = home or runs.interrupted_folder(str(source), _runs_folder(source))
        Run.open(runs.latest_in(home))  # before locking makes a folder that is not there
        with locked(home):
            run = Run.open(runs.latest_in(home))
            check_tensorflow()
            division = pictures_of(run, source, reporter)
            reporter.say(f"Resuming {home}, with the settings that it began with.")
            return _carry_out(run, division, data, began, reporter)

    _check_options(epochs, minutes, batch, size, seed)
    if home:
        runs.check_folder(home, overwrite)
    check_tensorflow()
    earlier = _earlier_run(weights, home)
    dataset = load_dataset(data, unlabelled_as_background=unlabelled_as_background)
    if home:
        check_outside(home, *([source] if source.is_dir() else {sample.path.parent for sample in dataset.samples}))
    division = new_division(dataset, Path(data), earlier, reporter)
    shape = "x".join(map(str, img)) if isinstance(img, tuple | list) else None if img is None else str(img)
    plan = _plan(
        division.dataset, TrainOptions(epochs, shape, batch, size, seed, stock_grid), weights, earlier, reporter
    )
    check_room(plan.card)

    name = source.parent.name if source.suffix in (".yaml", ".yml") else source.stem
    home = runs.new_folder(name, home, overwrite, _runs_folder(source))
    with locked(home):
        runs.check_folder(home, overwrite)  # another training may have ended there meanwhile
        start = str(earlier.folder.resolve()) if earlier else None
        run = Run(runs.workplace(home), plan, str(source), unlabelled_as_background, minutes, start)
        run.pictures, run.remark = division.record, division.remark
        run.save()
        return _carry_out(run, division, data, began, reporter)


def _carry_out(run: Run, division: Division, data: str | Path, began: float, reporter: Reporter) -> Trained:
    no_compiler = _try_compiler(run, reporter)
    try:
        if not run.trained:
            from kpukit.training.session import train_network

            _announce(run, division.dataset, reporter)
            deadline = run.minutes and began + max(60 * run.minutes - FINISHING_SECONDS, 45 * run.minutes)
            train_network(run, division.dataset, deadline, reporter)
        if no_compiler:
            raise CompilerUnavailable(f"The network is trained and saved, but not compiled. {no_compiler}")
        return finish(run, division, reporter)
    except KeyboardInterrupt:
        reporter.say(f'Stopped. To carry on: kpukit train "{data}" --out "{run.home}" --resume')
        raise


def _runs_folder(source: Path) -> Path:
    """Where run folders go by default: runs, or beside the data if that would be inside it."""
    return source.parent / runs.RUNS if runs.RUNS.resolve().is_relative_to(source) else runs.RUNS


def _check_options(epochs: int | None, minutes: float | None, batch: int | None, size: str, seed: int) -> None:
    if epochs is not None and minutes is not None:
        raise KpukitError("--epochs and --minutes both say how long to train. Give one of them.")
    ranges = {"epochs": (epochs, 1, 10**5), "minutes": (minutes, 0.01, 10**4), "batch": (batch, 2, 256)}
    for name, (value, low, high) in (ranges | {"seed": (seed, 0, 10**9)}).items():
        if value is not None and not low <= value <= high:
            raise KpukitError(f"--{name} {value} is out of range. Give {low} to {high:,}, or leave it out.")
    if size not in WIDTH:
        raise KpukitError(f"There is no size {size!r}. Give one of {', '.join(WIDTH)}.")


def _plan(
    dataset: Dataset, wishes: TrainOptions, weights: str | Path | None, earlier: Run | None, reporter: Reporter
) -> Plan:
    if dataset.task == "detector" and (advice := smallness_warning(dataset)):
        reporter.warn(advice)
    if earlier:
        return make_plan(dataset, wishes, False, earlier.plan)
    pretrained = str(weights).lower() == "imagenet" if weights else wants_pretraining(dataset)
    plan = make_plan(dataset, wishes, pretrained)
    try:
        if plan.pretrained:
            fetch_weights(reporter)
    except WeightsUnavailable as error:
        if weights:
            raise
        reporter.warn(f"{error} Starting from scratch, which learns less from so few pictures.")
        plan = make_plan(dataset, wishes, False)
    return plan


def _earlier_run(weights: str | Path | None, home: Path | None) -> Run | None:
    if not weights or str(weights).lower() in _NAMED_WEIGHTS:
        return None
    weights = Path(weights)
    if weights.suffix.lower() in (".pt", ".pth", ".weights", ".onnx"):
        raise KpukitError(
            f"{weights} belongs to another network, whose layers the KPU cannot run. Leave --weights out (small data "
            "starts from ImageNet by itself), or give the folder of an earlier kpukit run."
        )
    earlier = Run.open(weights.parent if weights.is_file() else weights)
    if not earlier.trained:
        raise KpukitError(f"{earlier.folder} has not finished training. Finish it first, with --resume.")
    if home and earlier.folder.resolve() == home.resolve():
        raise KpukitError(f"The new run would replace the one that it starts from, {home}. Give another --out.")
    earlier.load_network()  # a damaged one is found before anything is written
    return earlier


def _try_compiler(run: Run, reporter: Reporter) -> str | None:
    """Find out now, not after the training, whether the run can be compiled here. Gives the advice if not."""
    try:
        ensure_compiler(reporter)
    except CompilerUnavailable as error:
        advice = f'{error} Then, here or on another machine: kpukit compile "{run.home}" --data DATA'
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
        f"{counted(len(plan.data_labels), 'class')}.\n"
        f"Network: a {card.task} at {plan.working_size[0]}x{plan.working_size[1]}{grid}, from {start}; "
        f"about {estimate_chain(plan.shapes).total_ms:.1f} ms on the board.\n"
        f"Training for {counted(run.minutes, 'minute') if run.minutes else epochs}, into {run.home}"
    )
