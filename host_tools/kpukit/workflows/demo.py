"""The whole route on pictures that kpukit draws itself: cards, scenes, training, compiling and the firmware."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from kpukit.compiler.environment import ensure_compiler
from kpukit.data.synth.generate import SHEET, synthesise
from kpukit.data.synth.signs import draw_sign_cards
from kpukit.evaluation.scores import Scores
from kpukit.progress import SILENT, Reporter
from kpukit.training.run import new_folder
from kpukit.workflows.evaluate import evaluate
from kpukit.workflows.simulate import simulate
from kpukit.workflows.train import Trained, train

SCENES = 1500
EPOCHS = 8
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
    folder = new_folder("demo", out)
    ensure_compiler(reporter)
    dataset = synthesise(draw_sign_cards(folder / "cards"), folder / "data", scenes, reporter=reporter)
    trained = train(dataset.root, folder, epochs=epochs, weights="none", reporter=reporter)
    scores = evaluate(trained.model, dataset.root, "test", reporter=reporter)
    with reporter.task("Running the firmware on a simulated board"):
        run = simulate(None, trained.path, [sample.path for sample in dataset.splits["test"]], _SHOWN)
        run.check()
    first, *rest = (Image.fromarray(frame.pixels).quantize(method=Image.Quantize.FASTOCTREE) for frame in run.frames)
    first.save(folder / "lcd.gif", save_all=True, append_images=rest, duration=_SHOWN_MS, loop=0)
    return Demo(trained, scores, run.lines, folder / "lcd.gif", dataset.root / SHEET)
