"""Commands that gather, label, check and convert pictures."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpukit.cli.options import background_option, class_options, find_option, finder_option, fraction, port_option
from kpukit.cli.output import CommandReporter, json_option, print_json, print_table, with_flags
from kpukit.core.progress import counted
from kpukit.core.shell import quoted

if TYPE_CHECKING:
    from kpukit.data.summary import DataReport

_PROBLEMS_OF_A_KIND = 5


@click.command("collect")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--source", help="A webcam's number, a video file, or `board`.  [default: 0; with --port, board]")
@click.option("--class", "label", metavar="NAME", help="Save into DIR/NAME, as a class for a classifier.")
@click.option(
    "--every",
    metavar="SECONDS",
    type=click.FloatRange(0, 86400),
    help="Save on a timer; 0 saves every frame.  [default: 0.5 for a video, else the space bar only]",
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
    from kpukit.api.collect import collect

    port_source = click.get_current_context().get_parameter_source("port")
    if not source and port_source is click.core.ParameterSource.ENVIRONMENT:
        port = None  # only a port that was typed makes the board the source
    saved = collect(
        folder,
        source or None,
        label=label,
        every=every,
        pick=pick,
        count=count,
        preview=preview,
        port=port,
        reporter=CommandReporter(),
    )
    click.echo(f"Saved {counted(len(saved), 'picture')} in {folder / (label or '')}")
    if saved:
        click.echo(_step_after_collecting(folder, label))


def _step_after_collecting(folder: Path, label: str | None) -> str:
    from kpukit.device.settings import NOTHING, nothing_advice

    if label is None:
        command = f"kpukit label {quoted(folder)} --find WORDS"
        return f"Next, unless these are backgrounds for synth, draw the boxes: {command}"
    classes = [path.name for path in folder.iterdir()]
    if nothing_advice(classes):
        return (
            f"Next, run this again for each other class, and with --class {NOTHING} for views with none of them, "
            "so that the model learns your own empty scene."
        )
    return f"Next, collect another class with --class, or train: kpukit train {quoted(folder)}"


@click.command("label", short_help="Draw boxes from words, with a detector, or in LabelMe.")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@find_option
@finder_option
@click.option(
    "--model", metavar="MODEL", help="First let this detector draw boxes on the pictures that have no labels."
)
@click.option("--threshold", type=fraction, help="The least score for a model's box.  [default: chosen for you]")
@class_options
@click.option(
    "--open/--no-open", "open_editor", default=None, help="Open LabelMe afterwards.  [default: unless --find is given]"
)
@click.option("--not-classes", is_flag=True, help="Let the model draw in folders that only look like classes.")
def label_command(
    folder: Path,
    model: str | None,
    find: tuple[str, ...] | None,
    threshold: float | None,
    open_editor: bool | None,
    **options: Any,
) -> None:
    """Draw boxes on the pictures in DIR, or on the frames of a video.

    --find draws them from words, and writes a page that shows them. Otherwise DIR opens in LabelMe, which you install
    separately: pip install labelme

    Your own labels, in any format, are never touched. A model's boxes are unreviewed until you have saved them in
    LabelMe, and no score takes them as the truth.
    """
    from kpukit.api.label import label
    from kpukit.data.videos import frames_folder

    if model is None and find is None and (threshold is not None or open_editor is False):
        raise click.UsageError("--threshold and --no-open are for pre-labelling. Add --model or --find.")
    label(
        folder,
        find=find,
        model=model,
        threshold=threshold,
        open_editor=open_editor,
        reporter=CommandReporter(),
        **options,
    )
    labelled = frames_folder(folder) if folder.is_file() else folder
    if find:
        click.echo(f"To correct the boxes: kpukit label {quoted(labelled)}")
    click.echo(f"Next: kpukit {'train' if find else 'check'} {quoted(labelled)}")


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
    click.echo(f"Print {out / SHEET}, and train: kpukit train {quoted(out)}")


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

    DATA is a folder, zip or data.yaml of labels from Pascal VOC, YOLO, COCO, LabelMe, CVAT, Label Studio, Edge Impulse,
    CreateML, VoTT or a CSV table. Or it has a folder for each class.
    Nothing in it is changed. The exit code is 0 if it can be used at all.
    """
    from kpukit.api.check import check

    report = check(data, sheet=sheet, unlabelled_as_background=unlabelled_as_background, reporter=CommandReporter())
    if as_json:
        values = report.as_json()
        for problem in values["problems"]:
            problem["message"] = with_flags(problem["message"])
        print_json(values)
        return
    dataset = report.dataset
    click.echo(f"Format: {dataset.format}, for a {dataset.task}. Classes: {len(dataset.labels)}.\n")
    _print_splits(report)
    click.echo()
    _print_classes(report)
    click.echo()
    _print_problems(report, everything)


def _print_splits(report: "DataReport") -> None:
    splits = report.splits
    if report.dataset.task == "detector":
        rows = [(name, split.images, split.boxes, split.backgrounds) for name, split in splits.items()]
        print_table(["split", "pictures", "boxes", "with no box"], rows)
    else:
        print_table(["split", "pictures"], [(name, split.images) for name, split in splits.items()])
    if report.unreviewed:
        click.echo(f"Model-labelled and not yet reviewed: {counted(report.unreviewed, 'picture')}.")
    if "train" in splits and "val" not in splits:
        click.echo("There is no val split, so training will set part of train aside.")


def _print_classes(report: "DataReport") -> None:
    header = ["class", *report.splits]
    rows = [[each.label, *each.counts.values()] for each in report.classes]
    if report.dataset.task != "detector":
        print_table(header, rows)
        return
    for row, each in zip(rows, report.classes, strict=True):
        if each.box_size:
            row += [f"{width:.0f}x{height:.0f}" for width, height in each.box_size]
        else:
            row += ["-", "-", "-"]
    print_table([*header, "smallest", "median", "largest"], rows)
    click.echo("Box sizes are in pixels of the board's 320x240 camera.")


def _print_problems(report: "DataReport", everything: bool) -> None:
    from kpukit.data.problems import summarise

    problems = report.problems
    click.echo(f"Problems: {len(problems):,}" if problems else "No problems found.")
    most_of_a_kind = None if everything else _PROBLEMS_OF_A_KIND
    for line in summarise(problems, report.dataset.root, most_of_a_kind):
        click.echo(f"  {with_flags(line)}")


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
@class_options
@background_option
def convert_command(out: Path, **options: Any) -> None:
    """Copy the pictures, boxes and splits of DATA into the new folder OUT, in another format."""
    from kpukit.api.convert import convert

    written = convert(out=out, reporter=CommandReporter(), **options)
    click.echo(f"Wrote {written} in {out}")
