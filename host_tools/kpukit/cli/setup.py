from pathlib import Path

import click

from kpukit.cli.output import ConsoleReporter, json_option, print_json


@click.command()
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write everything into this new .zip file, for computers with no internet.",
)
@click.option(
    "--from",
    "source",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Take everything from such a file, made on the same operating system. It holds programs, so use your own.",
)
@json_option
def command(save: Path | None, source: Path | None, as_json: bool) -> None:
    """Fetch the compiler and starting weights, to work offline.

    They are nncase 1.9, in a Python 3.10 of its own, and ImageNet's MobileNet. Other commands fetch them when they
    first need to. For a classroom with no internet, run `kpukit setup --save kpukit.zip` where there is some, then
    `kpukit setup --from kpukit.zip` on each computer.
    """
    from kpukit.workflows.setup import setup

    python, weights = setup(save=save, source=source, reporter=ConsoleReporter())
    if as_json:
        print_json({"python": str(python), "weights": weights and str(weights), "archive": save and str(save)})
        return
    click.echo(f"Compiler: nncase 1.9 works in {python}")
    click.echo(f"Starting weights: {weights or 'none, so training starts from scratch'}")
    click.echo(f"On each other computer: kpukit setup --from {save.name}" if save else "Next: kpukit demo")
