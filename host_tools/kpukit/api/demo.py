"""The whole route on pictures that kpukit draws itself: signs, scenes, training, compiling and the firmware."""

from dataclasses import dataclass
from pathlib import Path

from kpukit.api.evaluate import evaluate
from kpukit.api.simulate import simulate
from kpukit.api.synth import SHEET, synth
from kpukit.api.train import train
from kpukit.compiler.environment import ensure_compiler
from kpukit.compiler.libraries import check_tensorflow
from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs, check_new_folder, numbered_folder
from kpukit.core.progress import Reporter, interactive_reporter
from kpukit.data.synth.signs import draw_signs
from kpukit.evaluation.scores import Scores, in_words
from kpukit.media.recording import Recording
from kpukit.training.checks import check_options
from kpukit.training.finish import Trained
from kpukit.training.run import FILES, RUNS

SCENES = 1500
FEWEST_SCENES = 20
EPOCHS = 8

_ARTWORK = "cards"
_DATA = "data"
_ANIMATION = "lcd.gif"
_ANIMATION_FRAMES = 24
_FRAME_MS = 900


@dataclass(frozen=True, repr=False)
class Demo:
    """What the demo made.

    Attributes:
        trained: The run, with its model.
        scores: The kmodel's scores, on scenes that neither training nor validation saw.
        serial: The lines that the simulated board sent on its serial port.
        animation: A GIF of what its LCD showed.
        sheet: The signs, to print and hold before a real board.

    Example:
        >>> result = kpukit.demo()
        >>> print(result.scores.map50, result.animation)
    """

    trained: Trained
    scores: Scores
    serial: list[str]
    animation: Path
    sheet: Path

    def __repr__(self) -> str:
        return f"<Demo in {self.trained.folder}: {in_words(self.scores.headline)}>"


def demo(
    out: str | Path | None = None, *, scenes: int = SCENES, epochs: int = EPOCHS, reporter: Reporter | None = None
) -> Demo:
    """Draw scenes of signs, train and compile a detector, and run the firmware with it on a simulated board.

    It needs no data and no board.

    Args:
        out: The run folder. By default it is the first free of runs/demo, runs/demo-2 and so on.
        scenes: How many pictures to draw.
        epochs: Passes over them.
        reporter: Told of the progress. By default that is shown in a terminal or a notebook, and not in a pipe or a
            log. Give `kpukit.Reporter()` for silence.

    Returns:
        The model, its scores, and what the board showed and sent.

    Raises:
        KpukitError: Before any work, if an amount is out of range, something in `out` would be replaced, or there
            is no compiler.

    Example:
        >>> result = kpukit.demo("runs/first-try")
        >>> print(result.trained.path)
    """
    if reporter is None:
        reporter = interactive_reporter()
    if scenes < FEWEST_SCENES:
        raise KpukitError(f"`scenes={scenes}` is too few to train and test on. Give {FEWEST_SCENES} or more.")
    check_options(epochs)
    out = None if out is None else Path(out)
    if out:
        Outputs(out, "demo", overwrite=None).check(*FILES, _ANIMATION)
        check_new_folder(out / _ARTWORK)
        check_new_folder(out / _DATA)
    check_tensorflow()
    ensure_compiler(reporter)
    folder = out or numbered_folder(RUNS, "demo")
    dataset = synth(draw_signs(folder / _ARTWORK), folder / _DATA, scenes, reporter=reporter)
    trained = train(dataset.root, folder, epochs=epochs, weights="none", reporter=reporter)
    scores = evaluate(trained.model, dataset.root, "test", reporter=reporter)

    test_pictures = [sample.path for sample in dataset.splits["test"]]
    with reporter.task("Running the firmware on a simulated board"):
        run = simulate(None, trained.path, test_pictures, _ANIMATION_FRAMES)
        run.check()
    animation = folder / _ANIMATION
    with Recording(animation, "demo", fps=1000 / _FRAME_MS, overwrite=None) as film:
        for frame in run.frames:
            film.add(frame.pixels)
    return Demo(trained, scores, run.lines, animation, dataset.root / SHEET)
