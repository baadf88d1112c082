from pathlib import Path
from typing import Any

import click

from kpukit.cli.output import ConsoleReporter, json_option, print_json, print_table
from kpukit.progress import counted

background_option = click.option(
    "--unlabelled-as-background",
    is_flag=True,
    help="Take pictures with no label file to show no objects. By default they are left out.",
)


@click.command("check", short_help="Show what a data set holds, and list its faults.")
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--sheet",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw a contact sheet of labelled pictures into this .jpg or .png file.",
)
@click.option("--all", "everything", is_flag=True, help="List every problem, not just the first few of each kind.")
@background_option
@json_option
def command(data: Path, sheet: Path | None, everything: bool, unlabelled_as_background: bool, as_json: bool) -> None:
    """Show the format, splits, classes and box sizes of DATA, and list its faults.

    DATA is a folder, zip or data.yaml of Pascal VOC, YOLO, COCO or LabelMe labels, or has a folder for each class.
    Nothing in it is changed. The exit code is 0 if it can be used at all.
    """
    from kpukit.data.check import figures
    from kpukit.data.problems import summarise
    from kpukit.workflows.check import check

    dataset = check(data, sheet=sheet, unlabelled_as_background=unlabelled_as_background, reporter=ConsoleReporter())
    found = figures(dataset)
    if as_json:
        print_json(found)
        return
    _print_figures(found)
    click.echo(f"\nProblems: {len(dataset.problems):,}" if dataset.problems else "\nNo problems found.")
    for line in summarise(dataset.problems, dataset.root, each=None if everything else 5):
        click.echo(f"  {line}")


def _print_figures(found: dict[str, Any]) -> None:
    splits, detector = found["splits"], found["task"] == "detector"
    click.echo(f"Format: {found['format']}, for a {found['task']}. Classes: {len(found['labels'])}.\n")
    columns = {"images": "pictures"} | ({"boxes": "boxes", "backgrounds": "with no box"} if detector else {})
    print_table(["split", *columns.values()], ([name, *map(split.get, columns)] for name, split in splits.items()))
    if found["unreviewed"]:
        click.echo(f"Model-labelled and not yet reviewed: {counted(found['unreviewed'], 'picture')}.")
    if "train" in splits and "val" not in splits:
        click.echo("There is no val split, so training will set part of train aside.")
    click.echo()
    sizes = ["smallest", "median", "largest"] if detector else []
    rows = (
        [row["label"], *row["counts"].values(), *(_size(row["box_size"], which) for which in sizes)]
        for row in found["classes"]
    )
    print_table(["class", *splits, *sizes], rows)
    if detector:
        click.echo("Box sizes are in pixels of the board's 320x240 camera.")


def _size(spread: dict[str, list[float]] | None, which: str) -> str:
    return "{:.0f}x{:.0f}".format(*spread[which]) if spread else "-"
