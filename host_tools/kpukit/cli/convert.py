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
@click.option(
    "--with-unreviewed", is_flag=True, help="Also copy a model's boxes that nobody has reviewed. They lose that mark."
)
@background_option
def command(
    data: Path, out: Path, to: str, make_val: bool, with_unreviewed: bool, unlabelled_as_background: bool
) -> None:
    """Copy the pictures, boxes and splits of DATA into the new folder OUT, in another format."""
    from kpukit.data.convert import convert
    from kpukit.data.load import load_dataset
    from kpukit.data.problems import report_problems
    from kpukit.data.splits import with_validation
    from kpukit.files import check_new_folder, check_outside

    check_outside(out, data)
    check_new_folder(out)
    reporter = ConsoleReporter()
    dataset = load_dataset(data, unlabelled_as_background=unlabelled_as_background)
    if make_val:
        dataset = with_validation(dataset, reporter=reporter)
    report_problems(dataset, reporter)
    written = convert(dataset, out, to, reporter, with_unreviewed=with_unreviewed)
    click.echo(f"Wrote {written} in {out}")
