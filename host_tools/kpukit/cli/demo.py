"""`kpukit demo`"""

from pathlib import Path

import click

from kpukit.cli.eval import show_scores
from kpukit.cli.output import ConsoleReporter, json_option, print_json
from kpukit.cli.train import show_verdict, summary


@click.command()
@click.option(
    "--out", type=Path, metavar="RUN", help="The run folder.  [default: runs/demo, numbered if that is taken]"
)
@click.option("--scenes", type=click.IntRange(20), help="How many pictures to draw.")
@click.option("--epochs", type=click.IntRange(1), help="Passes over them.")
@json_option
def command(out: Path | None, as_json: bool, **amounts: int | None) -> None:
    """Try the whole route, with no data and no board.

    Draws sign cards and scenes of them, trains and compiles a detector, and runs the firmware on a simulated board.
    """
    from kpukit.workflows.demo import demo

    result = demo(out, reporter=ConsoleReporter(), **{name: n for name, n in amounts.items() if n})
    if as_json:
        files = {"animation": str(result.animation), "sheet": str(result.sheet)}
        print_json(summary(result.trained) | result.scores.as_json() | files)
        return
    click.echo("\nThe simulated board's serial port:\n  " + "\n  ".join(result.serial[:7]) + "\n")
    show_scores(result.scores)
    click.echo(f"\nWatch its LCD:     {result.animation}")
    click.echo(f"Print the cards:   {result.sheet}\n")
    show_verdict(result.trained)
