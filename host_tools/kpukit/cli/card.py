import re
from pathlib import Path
from typing import Any

import click

from kpukit.cli.card_options import anchors_option, fraction, labels_option
from kpukit.cli.options import overwrite_option
from kpukit.cli.output import json_option, print_json


def _crop(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*){3}", text):
        raise click.BadParameter(f"{text!r} is not X,Y,W,H. Write it like 48,8,224,224.")
    return tuple(map(int, text.split(",")))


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
@overwrite_option
@json_option
def command(model: str, out: Path, overwrite: bool, as_json: bool, **options: Any) -> None:
    """Give someone else's MODEL labels and anchors, so that predict, eval and deploy work on it.

    With anchors it is a YOLO2 detector, and without them a classifier. Both are checked against the model's output.
    If MODEL has a card already, what you leave out is kept.
    """
    from dataclasses import asdict

    from kpukit.workflows.card import give_card

    changes = {name: value for name, value in options.items() if value not in (None, ())}
    card = give_card(model, out, overwrite=overwrite, **changes)
    if as_json:
        print_json({"model": str(out), **asdict(card)})
        return
    count = len(card.labels)
    click.echo(f"Wrote {out}, a {card.task} of {count} class{'es' * (count != 1)}. Next: kpukit predict {out} PICTURE")
