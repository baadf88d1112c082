from pathlib import Path

import click

from kpukit.cli.output import ConsoleReporter


@click.command("label", short_help="Draw boxes in LabelMe, starting from a model's guesses.")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--model", metavar="MODEL", help="First let this detector draw boxes on the pictures that have no labels."
)
@click.option(
    "--threshold", type=click.FloatRange(0, 1), help="The least score for such a box.  [default: the model's]"
)
@click.option("--open/--no-open", "open_editor", default=True, help="Open LabelMe, or stop after pre-labelling.")
@click.option("--not-classes", is_flag=True, help="Let the model draw in folders that only look like classes.")
def command(folder: Path, model: str | None, threshold: float | None, open_editor: bool, not_classes: bool) -> None:
    """Open the pictures in DIR in LabelMe, which is installed apart: pip install labelme

    Labels that exist already, in any format, are never touched. A model's boxes count in no score until you
    have saved them in LabelMe.
    """
    from kpukit.workflows.label import label

    if model is None and (threshold is not None or not open_editor):
        raise click.UsageError("--threshold and --no-open are for pre-labelling. Add --model.")
    label(
        folder,
        model=model,
        threshold=threshold,
        open_editor=open_editor,
        not_classes=not_classes,
        reporter=ConsoleReporter(),
    )
    click.echo(f'Next: kpukit check "{folder}"')
