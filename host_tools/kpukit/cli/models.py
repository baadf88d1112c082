"""Commands that set the compiler up, make a kmodel, look into one, or give one a card."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpukit.cli.options import anchors_option, background_option, fraction, labels_option, overwrite_option, rectangle
from kpukit.cli.output import CommandReporter, json_option, print_json, print_table
from kpukit.cli.training import show
from kpukit.core.progress import counted
from kpukit.core.shell import quoted

if TYPE_CHECKING:
    from kpukit.api.compile import Compiled
    from kpukit.api.inspect import Inspection
    from kpukit.core.card import Card


@click.command("setup")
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
@click.option(
    "--find", is_flag=True, help="Also fetch the labelling model. --save puts it in a folder beside the file."
)
@json_option
def setup_command(save: Path | None, source: Path | None, find: bool, as_json: bool) -> None:
    """Fetch the compiler and starting weights, to work offline.

    They are nncase 1.9, in a Python 3.10 of its own, and ImageNet's MobileNet. Other commands fetch them when they
    first need to. For a classroom with no internet, run `kpukit setup --save kpukit.zip` where there is some, then
    `kpukit setup --from kpukit.zip` on each computer.
    """
    from kpukit.api.setup import setup

    installation = setup(save=save, source=source, find=find, reporter=CommandReporter())
    if as_json:
        paths = asdict(installation)
        print_json({name: str(path) if path else None for name, path in paths.items()})
        return
    click.echo(f"Compiler: nncase 1.9 works in {installation.python}")
    click.echo(f"Starting weights: {installation.weights or 'none, so training starts from scratch'}")
    if installation.finder:
        click.echo(f"Labelling model: {installation.finder}")
    click.echo(f"On each other computer: kpukit setup --from {quoted(save.name)}" if save else "Next: kpukit demo")


@click.command("compile", short_help="Make a kmodel from a run folder, or from your own network.")
@click.argument("net", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    help="A data set, or a folder of typical pictures, to calibrate and compare on.  [default: a run's own]",
)
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="The .kmodel to write.  [default: beside NET]"
)
@labels_option
@anchors_option
@click.option(
    "--pixels",
    type=click.Choice(["0..1", "0..255", "-1..1", "imagenet"]),
    help="The values that the network takes.  [default: found from its first layer and DATA's labels]",
)
@overwrite_option
@background_option
@json_option
def compile_command(net: Path, as_json: bool, **options: Any) -> None:
    """Compile NET to a kmodel v3 with its card, and compare that with the float network.

    NET is a .keras, .h5, .tflite or .onnx file, the zip or folder that Teachable Machine exports, or a run folder that
    was trained where no compiler could run. The network is made of 1x1, 3x3 or 5x5 convolutions, with or without skip
    connections, and may end in pooling, Dense layers and softmax.
    A YOLO2 detector needs its --anchors. Class names come from DATA unless you give --labels.
    """
    from kpukit.api.compile import Compiled, compile

    result = compile(net, reporter=CommandReporter(), **options)
    if not isinstance(result, Compiled):
        show(result, as_json)
    elif as_json:
        print_json(result.as_json())
    else:
        _show_compiled(result)


@click.command("inspect")
@click.argument("model")
@json_option
def inspect_command(model: str, as_json: bool) -> None:
    """Show MODEL's layers, time, memory and card, and which MaixPy builds it fits."""
    from kpukit.api.inspect import inspect

    inspection = inspect(model)
    if as_json:
        print_json(inspection.as_json())
        return
    click.echo(f"{model}: kmodel v{inspection.version}, {inspection.bytes:,} bytes, input {inspection.input}\n")
    _show_layers(inspection)
    click.echo()
    for title, text in _summary_lines(inspection):
        click.echo(f"{title:10}{text}")
    if inspection.version == 4 or inspection.layers[0].runs_on == "KPU":
        click.echo()
        _show_builds(inspection)
    for note in inspection.notes:
        click.echo(f"\n{note}")


@click.command("card")
@click.argument("model")
@click.option(
    "--script",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The script that came with MODEL, such as boot.py. It is read for whatever you leave out, and never run.",
)
@labels_option
@anchors_option
@click.option("--threshold", type=fraction, help="The score that a box must beat.  [default: 0.5]")
@click.option("--iou", type=fraction, help="Boxes of a class that overlap more are merged.  [default: 0.3]")
@click.option(
    "--crop",
    type=rectangle,
    metavar="X,Y,W,H",
    help="The part of the 320x240 camera frame to use.  [default: the largest middle part of the input's shape]",
)
@click.option("--invert/--no-invert", default=None, help="Swap dark and light, as MNIST models need for ink on paper.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The .kmodel to write.")
@overwrite_option
@json_option
def card_command(model: str, out: Path, as_json: bool, **options: Any) -> None:
    """Give someone else's MODEL labels and anchors, so that predict, eval and deploy work on it.

    With anchors it is a YOLO2 detector, and without them a classifier. Both are checked against the model's output.
    If MODEL has a card already, what you leave out is kept. MODEL may be a folder or zip from MaixHub, aXeleRate or
    CanMV, whose own script is then read.
    """
    from kpukit.api.models import card

    written = card(model, out, reporter=CommandReporter(), **options)
    if as_json:
        print_json({"model": str(out), **asdict(written)})
        return
    classes = counted(len(written.labels), "class")
    click.echo(f"Wrote {out}, a {written.task} of {classes}. Next: kpukit predict {quoted(out)} PICTURE")


def _show_compiled(compiled: "Compiled") -> None:
    from kpukit.evaluation.scores import in_words

    facts = compiled.as_json()
    click.echo(f"Compared on {compiled.pictures} pictures, with pixels as {compiled.pixels}:")
    click.echo(f"  difference  {compiled.error:.1%} of the float output's spread")
    if compiled.agreement is not None:
        click.echo(f"  same class  {compiled.agreement:.1%}")
    for name in ("float", "kmodel"):
        if name in facts:
            click.echo(f"  {name:12}{in_words(facts[name])}")
    if facts["remark"]:
        click.echo(facts["remark"])
    path = compiled.path
    click.echo(f"{path}: {facts['bytes'] / 1000:,.0f} KB, about {facts['kpu_ms']:.1f} ms on the board")
    model = quoted(path)
    click.echo(f"Next: kpukit predict {model} PICTURE" if facts["labels"] else f"Next: kpukit inspect {model}")


def _show_layers(inspection: "Inspection") -> None:
    rows = []
    for index, layer in enumerate(inspection.layers):
        rows.append((index, layer.type, layer.runs_on, layer.shape, f"{layer.bytes:,}", f"{layer.ms:.3f}"))
    print_table(("#", "layer", "on", "output", "bytes", "ms"), rows, text_columns=3)


def _show_builds(inspection: "Inspection") -> None:
    rows = []
    for build, spare in inspection.spare_bytes.items():
        fits = f"yes, {_kib(spare)} spare" if spare >= 0 else f"no, {_kib(-spare)} short"
        rows.append((build, fits))
    print_table(("MaixPy build", "fits with camera and LCD on"), rows, text_columns=2)


def _summary_lines(inspection: "Inspection") -> Iterator[tuple[str, str]]:
    yield "Time", f"about {inspection.kpu_ms:.1f} ms a run at 400 MHz, {inspection.cpu_ms:.1f} ms of it on the CPU"
    yield "KPU RAM", f"{_kib(inspection.kpu_ram_bytes)} of 2,048 KiB"
    yield "Main RAM", f"{_kib(inspection.main_ram_bytes)} for the model and its working memory"
    if inspection.card:
        yield from _card_lines(inspection.card)
    if pictures := inspection.pictures:
        yield "Pictures", f"trained on {pictures['trained']:,}, with {pictures['held_out']:,} held out"


def _card_lines(card: "Card") -> Iterator[tuple[str, str]]:
    yield "Task", card.task
    yield "Labels", ", ".join(card.labels)
    x, y, w, h = card.crop
    capture = f"{w}x{h} at {x},{y} of the camera frame"
    if card.grey:
        capture += ", grey"
    if card.invert:
        capture += ", inverted"
    if any(card.padding):
        above, below = card.padding
        capture += f", with {above} black rows above and {below} below"
    if card.shift_y:
        capture += f"; boxes are moved {'down' if card.shift_y > 0 else 'up'} {abs(card.shift_y)} pixels"
    yield "Capture", capture
    if card.anchors:
        yield "Anchors", ", ".join(f"{width:g}, {height:g}" for width, height in card.anchors)
        yield "Decoding", f"threshold {card.threshold:g}, IoU {card.iou:g}"
    if card.scores:
        yield "Scores", ", ".join(f"{name} {score:.3g}" for name, score in card.scores.items())
    if card.remark:
        title = "" if card.scores else "Scores"
        yield title, card.remark


def _kib(count: int) -> str:
    return f"{math.ceil(count / 1024):,} KiB"
