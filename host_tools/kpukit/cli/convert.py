from pathlib import Path

import click

from kpukit.cli.check import background_option
from kpukit.cli.output import ConsoleReporter


@click.command("convert", short_help="Copy a data set into VOC, YOLO or COCO format.")
@click.argument("data", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option(
    "--to", required=True, type=click.Choice(["voc", "yolo", "coco"], case_sensitive=False), help="The format to write."
)
@click.option("--make-val", is_flag=True, help="If there is no val split, make the one that training would.")
@background_option
def command(data: Path, out: Path, to: str, make_val: bool, unlabelled_as_background: bool) -> None:
    """Copy the pictures, boxes and splits of DATA into the new folder OUT, in another format."""
    from kpukit.data.convert import convert
    from kpukit.data.load import load_dataset
    from kpukit.data.problems import report_problems
    from kpukit.data.splits import with_validation

    reporter = ConsoleReporter()
    dataset = load_dataset(data, unlabelled_as_background=unlabelled_as_background)
    if make_val:
        dataset = with_validation(dataset, reporter=reporter)
    report_problems(dataset, reporter)
    click.echo(f"Wrote {convert(dataset, out, to, reporter)} in {out}")
