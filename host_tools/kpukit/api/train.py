"""The main job: from labelled pictures to a run folder that holds a scored kmodel."""

import time
from pathlib import Path

from kpukit.api.finding import read_request, show
from kpukit.api.train_from_words import TrainingData, data_from_words
from kpukit.compiler.environment import ensure_compiler
from kpukit.compiler.libraries import check_tensorflow
from kpukit.core.errors import CompilerUnavailable, KpukitError
from kpukit.core.files import check_outside, locked
from kpukit.core.progress import Reporter, counted, interactive_reporter
from kpukit.core.shell import quoted
from kpukit.data.agreement import for_agreement, needs_agreement
from kpukit.data.class_changes import ClassChanges, Names, Renames, with_new_names
from kpukit.data.dataset import Dataset, Sample
from kpukit.data.holdout import Division
from kpukit.data.load import load_dataset
from kpukit.data.partly_labelled import PartlyLabelled
from kpukit.kmodel.card import check_room
from kpukit.kmodel.estimate import estimate_chain
from kpukit.labelling.page import PAGE
from kpukit.labelling.words import Wanted
from kpukit.training import run as runs
from kpukit.training.checks import check_options
from kpukit.training.finish import Trained, finish
from kpukit.training.layers import NetworkSize
from kpukit.training.plan import Plan
from kpukit.training.pretrained import WeightsUnavailable, fetch_weights
from kpukit.training.recipe import TrainOptions, make_plan, smallness_warning, wants_pretraining
from kpukit.training.run import Run
from kpukit.training.run_data import new_division, pictures_of

_FINISHING_SECONDS = 20  # of `minutes`, kept for compiling, scoring and the report
_FILTER_SECONDS = 25  # more, to fit a look-alike filter and compile its layers
_LEAST_TRAINING_SHARE = 0.75  # of `minutes`, where they are too few to spare that
_MOST_FINDING_SHARE = 0.5  # of `minutes`, that the time which `find` took is counted as
_NAMED_WEIGHTS = ("imagenet", "none")
_FOREIGN_WEIGHTS = (".pt", ".pth", ".weights", ".onnx")


def train(
    data: str | Path,
    out: str | Path | None = None,
    *,
    find: Wanted | None = None,
    finder: str | Path | None = None,
    threshold: float | None = None,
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
    only: Names | None = None,
    drop: Names | None = None,
    rename: Renames | None = None,
    unlabelled_as_background: bool = False,
    reporter: Reporter | None = None,
) -> Trained:
    """Train, compile and score a detector or a classifier, as the data's labels suggest.

    With `find`, pictures that have no labels are model-labelled first. The data is not changed, and the run folder
    gets the page boxes.html, which shows those boxes.

    Args:
        data: A folder, zip or data.yaml of labelled boxes, or a folder of pictures or a video for each class.
            With `find`, it may also be pictures with no labels, or a video.
        out: The run folder. By default it is the first free of runs/NAME, runs/NAME-2 and so on.
        find: Draw boxes from English words, such as "cup, red ball". A class may have other words than its name, as
            in "cup=mug or teacup" or {"cup": ["mug", "teacup"]}. This needs `kpukit[find]`.
        finder: The labelling model for `find`: a folder that has it, or the name of an OWL-ViT on Hugging Face.
        threshold: For `find`, the least score of a sure box. By default one is chosen for each class.
        epochs: Passes over the data. By default the amount of work suits the data.
        minutes: Fit the whole job into about this time instead. If `find` is slow, training still gets half.
        img: The size that the network works at, up to 320x240: "160x120", (160, 120), or the width alone.
        batch: Pictures in each step.
        size: "s", "m" or "l": how wide the network is. A smaller one is quicker, and a larger one learns more.
        stock_grid: Keep to a grid that MaixPy's own run_yolo2 can decode.
        weights: An earlier run to fine-tune, or "imagenet", or "none". By default the data decides.
        resume: Carry on with an interrupted run, with its own settings and pictures.
        overwrite: Replace the run in `out`, once the new one is finished.
        seed: The same seed and data give the same model.
        only: Keep just these classes, such as "cat, dog".
        drop: Leave out these classes.
        rename: Give classes new names, such as "cat=pet, dog=pet" or {"cat": "pet"}. Those with one name are merged.
        unlabelled_as_background: Take a picture with no label file to show no objects. With `find`, that is only
            where nothing is found.
        reporter: Told of the progress. By default that is shown in a terminal or a notebook, and not in a pipe or a
            log. Give `kpukit.Reporter()` for silence.

    Returns:
        The model, its scores on pictures that it did not learn, and the verdict on it.

    Raises:
        CompilerUnavailable: If the network is trained and saved, but this machine cannot compile it.
        KpukitError: Before any training, if the data, an option or the run folder cannot be used, or if `find`
            finds too little that it can trust.

    Example:
        >>> trained = kpukit.train("photos", "runs/cups", minutes=3)
        >>> print(trained.path, trained.scores.map50)
        >>> trained = kpukit.train("clip.mp4", find="cup, red ball")
    """
    began = time.monotonic()
    if reporter is None:
        reporter = interactive_reporter()
    source = Path(data).expanduser().resolve()
    home = None if out is None else Path(out)
    if resume:
        return _resume(data, source, home, began, reporter)

    check_options(epochs, minutes, batch, size, seed)
    changes = ClassChanges.read(only, drop, rename)
    request = read_request(find, finder, threshold, changes)
    if threshold is not None and not request:
        raise KpukitError("`threshold` is for the boxes that `find` draws. A run chooses its own. Leave it out.")
    if home:
        runs.check_folder(home, overwrite)
    check_tensorflow()
    earlier = _earlier_run(weights, home)
    name = source.parent.name if source.suffix in (".yaml", ".yml") else source.stem
    if request:
        pictures = PartlyLabelled.load(Path(data), reporter)
        _check_outside_data(home, source, [sample for _, sample in pictures.dataset.members + pictures.unlabelled])
        page_if_refused = home / PAGE if home else _runs_folder(source) / f"{name}-{PAGE}"
        loaded = data_from_words(pictures, request, page_if_refused, unlabelled_as_background, reporter)
        if minutes:
            began = max(began, time.monotonic() - 60 * minutes * _MOST_FINDING_SHARE)
    else:
        loaded = _labelled_data(data, changes, unlabelled_as_background, reporter)
        _check_outside_data(home, source, loaded.dataset.samples)
    agreement = needs_agreement(loaded.dataset)
    division = new_division(
        for_agreement(loaded.dataset) if agreement else loaded.dataset, Path(data), earlier, reporter
    )
    options = TrainOptions(epochs, _img_as_text(img), batch, size, seed, stock_grid)
    plan = _plan(division.dataset, options, weights, earlier, reporter)
    check_room(plan.card)

    home = runs.new_folder(name, home, overwrite, _runs_folder(source))
    with locked(home):
        runs.check_folder(home, overwrite)  # another training may have ended there meanwhile
        run = Run(
            runs.workplace(home),
            plan,
            data=str(source),
            unlabelled_as_background=unlabelled_as_background,
            minutes=minutes,
            weights=str(earlier.folder.resolve()) if earlier else None,
            remark=division.remark,
            pictures=division.record,
            new_names=loaded.new_names,
            found=loaded.found,
            agreement=agreement,
        )
        run.save()
        if loaded.findings:
            show(loaded.findings, home / PAGE, loaded.dataset.root, reporter)
        return _train_and_finish(run, division, data, began, reporter)


def _labelled_data(
    data: str | Path, changes: ClassChanges, unlabelled_as_background: bool, reporter: Reporter
) -> TrainingData:
    dataset = load_dataset(data, unlabelled_as_background=unlabelled_as_background, reporter=reporter)
    if not changes:
        return TrainingData(dataset)
    new_names = changes.new_names(dataset.labels)
    return TrainingData(with_new_names(dataset, new_names), new_names)


def _resume(data: str | Path, source: Path, home: Path | None, began: float, reporter: Reporter) -> Trained:
    if home is None:
        home = runs.interrupted_folder(str(source), _runs_folder(source))
    Run.open(runs.latest_in(home))  # before locking makes a folder that is not there
    with locked(home):
        run = Run.open(runs.latest_in(home))
        check_tensorflow()
        division = pictures_of(run, source, reporter)
        reporter.say(f"Resuming {home}, with the settings that it began with.")
        return _train_and_finish(run, division, data, began, reporter)


def _train_and_finish(run: Run, division: Division, data: str | Path, began: float, reporter: Reporter) -> Trained:
    compiler_advice = _try_compiler(run, reporter)
    try:
        if not run.trained:
            from kpukit.training.session import train_network

            _announce(run, division.dataset, reporter)
            train_network(run, division.dataset, _deadline(began, run), reporter)
        if compiler_advice:
            raise CompilerUnavailable(f"The network is trained and saved, but not compiled. {compiler_advice}")
        return finish(run, division, reporter)
    except KeyboardInterrupt:
        reporter.say(f"Stopped. To carry on: kpukit train {quoted(data)} --out {quoted(run.home)} --resume")
        raise


def _deadline(began: float, run: Run) -> float | None:
    """When the last epoch should end, by `time.monotonic`."""
    if not run.minutes:
        return None
    seconds = 60 * run.minutes
    finishing = _FINISHING_SECONDS + _FILTER_SECONDS * run.plan.filters_lookalikes
    return began + max(seconds - finishing, _LEAST_TRAINING_SHARE * seconds)


def _runs_folder(source: Path) -> Path:
    """Where run folders go by default: runs, or beside the data if that would be inside it."""
    if runs.RUNS.resolve().is_relative_to(source):
        return source.parent / runs.RUNS
    return runs.RUNS


def _check_outside_data(home: Path | None, source: Path, samples: list[Sample]) -> None:
    if home:
        check_outside(home, *({source} if source.is_dir() else {sample.path.parent for sample in samples}))


def _img_as_text(img: str | int | tuple[int, int] | None) -> str | None:
    if isinstance(img, tuple | list):
        return "x".join(map(str, img))
    return None if img is None else str(img)


def _plan(
    dataset: Dataset, options: TrainOptions, weights: str | Path | None, earlier: Run | None, reporter: Reporter
) -> Plan:
    """Plan the run and fetch its starting weights. If nobody asked for those and they are not to be had, do without."""
    if dataset.task == "detector" and (warning := smallness_warning(dataset)):
        reporter.warn(warning)
    if earlier:
        return make_plan(dataset, options, pretrained=False, earlier=earlier.plan)

    pretrained = str(weights).lower() == "imagenet" if weights else wants_pretraining(dataset, options.size)
    plan = make_plan(dataset, options, pretrained)
    if not plan.pretrained:
        return plan
    try:
        fetch_weights(reporter)
    except WeightsUnavailable as error:
        if weights:
            raise
        reporter.warn(f"{error} Starting from scratch, which learns less from so few pictures.")
        return make_plan(dataset, options, pretrained=False)
    return plan


def _earlier_run(weights: str | Path | None, home: Path | None) -> Run | None:
    """The run to fine-tune, if `weights` names one."""
    if not weights or str(weights).lower() in _NAMED_WEIGHTS:
        return None
    weights = Path(weights)
    if weights.suffix.lower() in _FOREIGN_WEIGHTS:
        raise KpukitError(
            f"{weights} belongs to another network, whose layers the KPU cannot run. Leave `weights` out (small data "
            "starts from ImageNet by itself), or give the folder of an earlier kpukit run."
        )
    earlier = Run.open(weights.parent if weights.is_file() else weights)
    if not earlier.trained:
        raise KpukitError(f"{earlier.folder} has not finished training. Finish it first, with `resume=True`.")
    if home and earlier.folder.resolve() == home.resolve():
        raise KpukitError(f"The new run would replace the one that it starts from, {home}. Give another `out`.")
    earlier.load_network()  # a damaged one is found before anything is written
    return earlier


def _try_compiler(run: Run, reporter: Reporter) -> str | None:
    """Find out now, not after the training, whether the run can be compiled here. Gives the advice if not."""
    try:
        ensure_compiler(reporter)
    except CompilerUnavailable as error:
        advice = f"{error} Then, here or on another machine: kpukit compile {quoted(run.home)} --data DATA"
        reporter.warn(f"No kmodel can be made here, but training goes on and the run is saved. {advice}")
        return advice
    return None


def _announce(run: Run, dataset: Dataset, reporter: Reporter) -> None:
    plan = run.plan
    train_count = len(dataset.splits["train"])
    val_count = len(dataset.splits["val"])
    classes = counted(len(plan.data_labels), "class")

    network = "a {} at {}x{}".format(plan.card.task, *plan.working_size)
    if plan.card.anchors:
        network += ", grid {}x{}".format(*plan.grid)
    start = "ImageNet weights" if plan.pretrained else "scratch"
    board_ms = estimate_chain(plan.shapes).total_ms

    if run.minutes:
        length = counted(run.minutes, "minute")
    else:
        length = f"{counted(plan.epochs, 'epoch')} of {plan.epoch_pictures:,} pictures"
    reporter.say(
        f"Data: {train_count:,} pictures to train on, {val_count:,} to validate, {classes}.\n"
        f"Network: {network}, from {run.weights or start}; about {board_ms:.1f} ms on the board.\n"
        f"Training for {length}, into {run.home}"
    )
    if run.agreement and val_count:
        reporter.say("The validation pictures are model-labelled, so each score below is only agreement.")
