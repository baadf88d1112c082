"""Commands that gather, label, check and convert pictures."""

from pathlib import Path
from typing import Any

import click

from kpukit.cli.options import background_option, port_option
from kpukit.cli.output import CommandReporter, json_option, print_json, print_table
from kpukit.core.progress import counted

VIDEO_INTERVAL = 0.5


@click.command("collect")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--source", help="A webcam's number, a video file, or `board`.  [default: 0; with --port, board]")
@click.option("--class", "label", metavar="NAME", help="Save into DIR/NAME, as a class for a classifier.")
@click.option(
    "--every",
    metavar="SECONDS",
    type=click.FloatRange(0, 86400),
    help=f"Save on a timer; 0 saves every frame.  [default: {VIDEO_INTERVAL} for a video, else the space bar only]",
)
@click.option("--pick", is_flag=True, help="Play a video at its own speed and save only on the space bar.")
@click.option("--count", type=click.IntRange(1), help="Stop after this many pictures.")
@click.option("--preview/--no-preview", default=True, help="Show a window where there is a desktop.")
@port_option
def collect_command(
    folder: Path,
    source: str | None,
    label: str | None,
    every: float | None,
    pick: bool,
    count: int | None,
    preview: bool,
    port: str | None,
) -> None:
    """Save pictures from a webcam, a video or the board's camera.

    They go into DIR, on the space bar or a timer. Pictures already there are never replaced. Q or Ctrl-C stops.
    """
    from kpukit.api.collect import BOARD, collect, next_step
    from kpukit.media.video import is_webcam

    port_typed = click.get_current_context().get_parameter_source("port") is click.core.ParameterSource.COMMANDLINE
    source = source or (BOARD if port_typed else "0")
    if every is None and not pick and source != BOARD and not is_webcam(source):
        every = VIDEO_INTERVAL
    saved = collect(
        folder, source, label=label, every=every, count=count, preview=preview, port=port, reporter=CommandReporter()
    )
    click.echo(f"Saved {counted(len(saved), 'picture')} in {folder / (label or '')}")
    if saved:
        click.echo(next_step(folder, label))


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
def label_command(
    folder: Path, model: str | None, threshold: float | None, open_editor: bool, not_classes: bool
) -> None:
    """Open the pictures in DIR in LabelMe, which is installed apart: pip install labelme

    Labels that exist already, in any format, are never touched. A model's boxes count in no score until you
    have saved them in LabelMe.
    """
    from kpukit.api.label import label

    if model is None and (threshold is not None or not open_editor):
        raise click.UsageError("--threshold and --no-open are for pre-labelling. Add --model.")
    label(
        folder,
        model=model,
        threshold=threshold,
        open_editor=open_editor,
        not_classes=not_classes,
        reporter=CommandReporter(),
    )
    click.echo(f'Next: kpukit check "{folder}"')


@click.command("synth", short_help="Make a labelled data set from one picture of each card.")
@click.argument("cards", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option(
    "--count", type=click.IntRange(10, 200_000), help="How many scenes.  [default: 200 a class, at least 1000]"
)
@click.option(
    "--backgrounds",
    type=click.Path(path_type=Path),
    help="A folder of your own photographs to put the cards on. They must not show the cards.",
)
@click.option(
    "--turn",
    type=click.IntRange(0, 180),
    default=20,
    show_default=True,
    help="The most degrees that a card is turned. Use 180 for cards that lie any way round, but never for arrows.",
)
@click.option(
    "--smallest",
    metavar="PIXELS",
    type=click.IntRange(8, 180),
    default=26,
    show_default=True,
    help="How small the farthest cards are in the 320x240 frame.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Another seed gives other scenes.")
def synth_command(
    cards: Path, out: Path, count: int | None, backgrounds: Path | None, turn: int, smallest: int, seed: int
) -> None:
    """Draw labelled scenes of the cards in CARDS into the new folder OUT, with a sheet of the cards to print.

    CARDS holds a picture named after each class (stop.png), or a folder of pictures for each.
    """
    from kpukit.api.synth import SHEET, synth

    dataset = synth(
        cards, out, count, seed, backgrounds=backgrounds, turn=turn, smallest=smallest, reporter=CommandReporter()
    )
    click.echo(f"Wrote {dataset} in {out}")
    click.echo(f"Classes: {', '.join(dataset.labels)}")
    click.echo(f'Print {out / SHEET}, and train: kpukit train "{out}"')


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
def check_command(
    data: Path, sheet: Path | None, everything: bool, unlabelled_as_background: bool, as_json: bool
) -> None:
    """Show the format, splits, classes and box sizes of DATA, and list its faults.

    DATA is a folder, zip or data.yaml of Pascal VOC, YOLO, COCO or LabelMe labels, or has a folder for each class.
    Nothing in it is changed. The exit code is 0 if it can be used at all.
    """
    from kpukit.api.check import check
    from kpukit.data.check import figures
    from kpukit.data.problems import summarise

    dataset = check(data, sheet=sheet, unlabelled_as_background=unlabelled_as_background, reporter=CommandReporter())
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
def convert_command(
    data: Path, out: Path, to: str, make_val: bool, with_unreviewed: bool, unlabelled_as_background: bool
) -> None:
    """Copy the pictures, boxes and splits of DATA into the new folder OUT, in another format."""
    from kpukit.api.convert import convert
    from kpukit.core.files import check_new_folder, check_outside
    from kpukit.data.load import load_dataset
    from kpukit.data.problems import report_problems
    from kpukit.data.splits import with_validation

    check_outside(out, data)
    check_new_folder(out)
    reporter = CommandReporter()
    dataset = load_dataset(data, unlabelled_as_background=unlabelled_as_background)
    if make_val:
        dataset = with_validation(dataset, reporter=reporter)
    report_problems(dataset, reporter)
    written = convert(dataset, out, to, reporter, with_unreviewed=with_unreviewed)
    click.echo(f"Wrote {written} in {out}")
