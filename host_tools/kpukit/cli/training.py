"""Commands that train, score and compare."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpukit.cli.options import background_option, class_options, find_option, finder_option, fraction, overwrite_option
from kpukit.cli.output import CommandReporter, json_option, print_json, print_table, with_flags
from kpukit.core.shell import quoted

if TYPE_CHECKING:
    from kpukit.evaluation.scores import Scores
    from kpukit.training.finish import Trained

_SERIAL_LINES_SHOWN = 7


@click.command("demo")
@click.option(
    "--out", type=Path, metavar="RUN", help="The run folder.  [default: runs/demo, numbered if that is taken]"
)
@click.option("--scenes", type=click.IntRange(20), help="How many pictures to draw.")
@click.option("--epochs", type=click.IntRange(1), help="Passes over them.")
@json_option
def demo_command(out: Path | None, as_json: bool, **amounts: int | None) -> None:
    """Train and run a model, with no data and no board.

    Draws sign cards and scenes of them, trains and compiles a detector, and runs the firmware on a simulated board.
    """
    from kpukit.api.demo import demo

    given = {name: amount for name, amount in amounts.items() if amount is not None}
    result = demo(out, reporter=CommandReporter(), **given)
    if as_json:
        files = {"animation": str(result.animation), "sheet": str(result.sheet)}
        print_json(_summary(result.trained) | result.scores.as_json() | files)
        return
    click.echo("\nThe simulated board's serial port:")
    for line in result.serial[:_SERIAL_LINES_SHOWN]:
        click.echo(f"  {line}")
    click.echo()
    _show_scores(result.scores)
    click.echo(f"\nWatch its LCD:     {result.animation}")
    click.echo(f"Print the cards:   {result.sheet}\n")
    _show_verdict(result.trained)


@click.command("train")
@click.argument("data")
@click.option("--out", metavar="RUN", help="The run folder.  [default: runs/NAME, numbered if that is taken]")
@find_option
@finder_option
@click.option("--threshold", type=fraction, help="With --find, the least score of a sure box.  [default: by the data]")
@click.option("--epochs", type=int, help="Passes over the data.  [default: an amount of work that suits the data]")
@click.option("--minutes", type=float, help="Fit the whole job into about this time instead.")
@click.option("--img", "--imgsz", metavar="WxH", help="The size that the network works at, up to 320x240.")
@click.option("--batch", type=int, help="Pictures in each step.")
@click.option(
    "--size",
    type=click.Choice(["s", "m", "l"], case_sensitive=False),
    default="m",
    show_default=True,
    help="A smaller network is quicker to train and to run; a larger one learns more.",
)
@click.option(
    "--weights", metavar="W", help="An earlier run to fine-tune, or imagenet, or none.  [default: by the data]"
)
@click.option("--stock-grid", is_flag=True, help="Keep to a grid that MaixPy's own run_yolo2 can decode.")
@click.option("--resume", is_flag=True, help="Carry on with an interrupted run: --out, or the latest on this DATA.")
@click.option("--overwrite", is_flag=True, help="Replace the run that --out already holds, once the new one is done.")
@click.option("--seed", type=int, default=0, show_default=True, help="The same seed and data give the same model.")
@class_options
@background_option
@json_option
def train_command(as_json: bool, **options: Any) -> None:
    """Train a detector or classifier for the board.

    DATA is a folder, zip or data.yaml of labelled boxes, or has a folder of pictures or a video for each class.
    With --find, it may be pictures with no labels, or a video. DATA is never changed.
    """
    from kpukit.api.train import train

    show(train(reporter=CommandReporter(), **options), as_json)


@click.command("eval")
@click.argument("model")
@click.argument("data")
@click.option("--split", help="val, test, train or all; join several with commas.  [default: val, else test, else any]")
@click.option("--threshold", type=fraction, help="The score that a box must beat.  [default: the model's own]")
@click.option("--conditions", is_flag=True, help="Also score under blur, noise and dim light.")
@click.option("--report", type=Path, metavar="FILE", help="The .html report to write.  [default: beside MODEL]")
@click.option("--no-report", is_flag=True, help="Write no report.")
@overwrite_option
@class_options
@background_option
@json_option
def eval_command(report: Path | None, no_report: bool, as_json: bool, **options: Any) -> None:
    """Score a kmodel on labelled pictures, class by class.

    Pictures that it learnt from are left out, unless --split asks for train or all. It also writes a report,
    in which you can look at the pictures that went wrong.
    """
    from kpukit.api.evaluate import evaluate

    if report and no_report:
        raise click.UsageError("--report and --no-report disagree. Give one of them.")
    scores = evaluate(report=report or not no_report, reporter=CommandReporter(), **options)
    if as_json:
        print_json(scores.as_json())
        return
    _show_scores(scores)
    if scores.report:
        click.echo(f"Report: {scores.report}")


@click.command("compare")
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@json_option
def compare_command(runs: tuple[str, ...], as_json: bool) -> None:
    """Set runs side by side: their scores, size and time.

    Each RUN is a run folder, a folder that holds some, or a kmodel. With none, it is the folder runs. Scores can be
    compared only if they are of the same pictures, and this says where they are not.
    """
    from kpukit.api.compare import compare

    reporter = CommandReporter()
    comparison = compare(*runs, reporter=reporter)
    if as_json:
        for run in comparison:
            print_json(run.as_json())
    else:
        print_table(*comparison.table())
        click.echo()
    for note in comparison.notes:
        click.echo(note, err=as_json)


def show(trained: "Trained", as_json: bool) -> None:
    """Print a finished run: its scores, its cost on the board, its files and the verdict."""
    from kpukit.kmodel.card_fit import stock_decoder_fault
    from kpukit.training.run import REPORT

    summary = _summary(trained)
    if as_json:
        print_json(summary)
        return
    click.echo()
    _show_scores(trained.scores)
    kilobytes = summary["bytes"] / 1000
    click.echo(f"{trained.path}: {kilobytes:,.0f} KB, about {summary['kpu_ms']:.1f} ms on the KPU")
    card = trained.model.card
    fault = stock_decoder_fault(card, trained.model.kmodel) if card.anchors else None
    if fault:
        click.echo(f"Only kpukit's firmware decodes it, not MaixPy's run_yolo2: {fault}.")
        click.echo("For a script of your own that calls run_yolo2, train with --stock-grid.")
    click.echo(f"Report: {trained.folder / REPORT}\n")
    _show_verdict(trained)


def _summary(trained: "Trained") -> dict[str, Any]:
    from kpukit.kmodel.estimate import estimate

    model = trained.model
    return {
        "run": str(trained.folder),
        "model": str(trained.path),
        "bytes": len(model.file.board_data),
        "kpu_ms": round(estimate(model.kmodel).total_ms, 2),
        **trained.scores.as_json(),
        "verdict": asdict(trained.verdict) | {"remedies": _remedies(trained)},
    }


def _remedies(trained: "Trained") -> list[str]:
    """They name the flags of `train`, whichever command prints them."""
    return [with_flags(remedy, train_command) for remedy in trained.verdict.remedies]


def _show_verdict(trained: "Trained") -> None:
    """The last lines: what the model is worth, what to try, and how to use it unless it is bad."""
    verdict = trained.verdict
    click.echo(verdict.summary)
    for number, remedy in enumerate(_remedies(trained), 1):
        click.echo(f"  {number}. {remedy}")
    if verdict.grade == "bad":
        return
    path = quoted(trained.path)
    lead = "Next, on the board:" if verdict.grade == "good" else "To try it as it is:"
    click.echo(f"\n{lead} kpukit deploy {path}")
    click.echo(f"Or with no board:   kpukit simulate --model {path} --source PICTURES --save out")


def _show_scores(scores: "Scores") -> None:
    from kpukit.evaluation.scores import in_words

    if scores.images:
        print_table(*scores.table())
        click.echo()
        if scores.accuracy is None:
            click.echo(f"P, R and F1 are at a threshold of {scores.threshold:g}.")
        for condition, figures in scores.conditions.items():
            click.echo(f"Poor camera, {condition + ':':6} {in_words(figures)}")
        click.echo(f"The kmodel on {scores.pictures_in_words}: {scores.headline_in_words}")
    if scores.remark:
        click.echo(scores.remark)
