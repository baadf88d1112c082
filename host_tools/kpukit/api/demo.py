"""The whole route on pictures that kpukit draws itself: cards, scenes, training, compiling and the firmware."""

import io
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from kpukit.api.evaluate import evaluate
from kpukit.api.simulate import simulate
from kpukit.api.synth import SHEET, synth
from kpukit.api.train import Trained, train
from kpukit.compiler.environment import ensure_compiler
from kpukit.compiler.libraries import check_tensorflow
from kpukit.core.files import Outputs, check_new_folder, numbered_folder
from kpukit.core.progress import SILENT, Reporter
from kpukit.data.synth.signs import draw_sign_cards
from kpukit.evaluation.scores import Scores
from kpukit.training.run import FILES, RUNS

SCENES = 1500
EPOCHS = 8
_CARDS, _DATA, _ANIMATION = "cards", "data", "lcd.gif"
_SHOWN = 24
_SHOWN_MS = 900


@dataclass(frozen=True)
class Demo:
    trained: Trained
    scores: Scores  # on scenes that neither training nor validation saw
    serial: list[str]
    animation: Path
    sheet: Path


def demo(out: Path | None = None, scenes: int = SCENES, epochs: int = EPOCHS, reporter: Reporter = SILENT) -> Demo:
    """Draw scenes of sign cards, train and compile a detector, and run the firmware with it on a simulated board.

    Args:
        out: The run folder. By default it is the first free of runs/demo, runs/demo-2 and so on.
        scenes: How many pictures to draw.
        epochs: Passes over them.
        reporter: Hears of the progress.

    Returns:
        The model, its scores, and what the board showed and said.

    Raises:
        KpukitError: Before any work, if something in `out` would be replaced or there is no compiler.
    """
    if out:
        Outputs(out, "demo", overwrite=None).check(*FILES, _ANIMATION)
        check_new_folder(out / _CARDS)
        check_new_folder(out / _DATA)
    check_tensorflow()
    ensure_compiler(reporter)
    folder = out or numbered_folder(RUNS, "demo")
    dataset = synth(draw_sign_cards(folder / _CARDS), folder / _DATA, scenes, reporter=reporter)
    trained = train(dataset.root, folder, epochs=epochs, weights="none", reporter=reporter)
    scores = evaluate(trained.model, dataset.root, "test", reporter=reporter)
    with reporter.task("Running the firmware on a simulated board"):
        run = simulate(None, trained.path, [sample.path for sample in dataset.splits["test"]], _SHOWN)
        run.check()
    first, *rest = (Image.fromarray(frame.pixels).quantize(method=Image.Quantize.FASTOCTREE) for frame in run.frames)
    gif = io.BytesIO()
    first.save(gif, "GIF", save_all=True, append_images=rest, duration=_SHOWN_MS, loop=0)
    animation = Outputs(folder, "demo", overwrite=None).write(_ANIMATION, gif.getvalue())
    return Demo(trained, scores, run.lines, animation, dataset.root / SHEET)
