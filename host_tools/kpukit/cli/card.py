import re
from pathlib import Path
from typing import Any

import click

from kpukit.cli.output import json_option, print_json
from kpukit.cli.predict import fraction

_SCRIPT_LIST = re.compile(r"""\s*(?:\w+\s*=\s*)?[\[(]\s*(["'].*)[\])]\s*""", re.DOTALL)  # labels = ["a", "b"]


def _labels(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[str, ...]:
    """Names between commas, or a file of them: one a line, or all on one line as MaixHub writes them."""
    from kpukit.data.formats.base import BadLabels, class_name, read_lines

    if text is None:
        return ()
    try:
        lines = read_lines(Path(text)) if text.lower().endswith((".txt", ".names")) else [text]
        return tuple(map(class_name, _names([line for line in lines if line])))
    except BadLabels as fault:
        raise click.BadParameter(f"{fault}. Give names like cat,dog or a .txt file with one on each line.") from None


def _names(lines: list[str]) -> list[str]:
    listed = _SCRIPT_LIST.fullmatch(" ".join(lines))
    if len(lines) > 1 and not listed:
        return lines
    names = (listed[1] if listed else "".join(lines)).strip().removesuffix(",").split(",")
    return [name.strip().strip("\"'") for name in names]


def _anchors(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[tuple[float, float], ...]:
    """Numbers as they are copied from a script: with commas, spaces or brackets between them."""
    try:
        sides = [float(part) for part in re.findall(r"[^\s,;()\[\]{}]+", (text or "").rpartition("=")[2])]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers. Write it like 1.08,1.19,3.42,4.41.") from None
    if len(sides) % 2:
        raise click.BadParameter(f"That is {len(sides)} numbers. Give a width and a height for each anchor.")
    return tuple(zip(sides[::2], sides[1::2], strict=True))


def _crop(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*){3}", text):
        raise click.BadParameter(f"{text!r} is not X,Y,W,H. Write it like 48,8,224,224.")
    return tuple(map(int, text.split(",")))


labels_option = click.option(
    "--labels", callback=_labels, metavar="A,B", help="The classes in the model's order, or a .txt file of them."
)
anchors_option = click.option(
    "--anchors", callback=_anchors, metavar="W,H,...", help="A detector's anchors in grid cells, as for init_yolo2."
)


@click.command()
@click.argument("model")
@labels_option
@anchors_option
@click.option("--threshold", type=fraction, help="The score that a box must beat.  [default: 0.5]")
@click.option("--iou", type=fraction, help="Boxes of a class that overlap more are merged.  [default: 0.3]")
@click.option(
    "--crop",
    type=_crop,
    metavar="X,Y,W,H",
    help="The part of the 320x240 camera frame to use.  [default: the largest middle part of the input's shape]",
)
@click.option("--invert/--no-invert", default=None, help="Swap dark and light, as MNIST models need for ink on paper.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The .kmodel to write.")
@json_option
def command(model: str, out: Path, as_json: bool, **options: Any) -> None:
    """Give someone else's MODEL labels and anchors, so that predict, eval and deploy work on it.

    With anchors it is a YOLO2 detector, and without them a classifier. Both are checked against the model's output.
    If MODEL has a card already, what you leave out is kept.
    """
    from dataclasses import asdict

    from kpukit.workflows.card import give_card

    changes = {name: value for name, value in options.items() if value not in (None, ())}
    card = give_card(model, out, **changes)
    if as_json:
        print_json({"model": str(out), **asdict(card)})
        return
    count = len(card.labels)
    click.echo(f"Wrote {out}, a {card.task} of {count} class{'es' * (count != 1)}. Next: kpukit predict {out} PICTURE")
