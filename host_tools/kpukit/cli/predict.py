import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from kpukit.cli.card_options import fraction
from kpukit.cli.options import overwrite_option
from kpukit.cli.output import json_option, print_json
from kpukit.errors import KpukitError
from kpukit.progress import counted


@click.command()
@click.argument("model")
@click.argument("sources", metavar="PICTURE...", nargs=-1, required=True)
@click.option("--threshold", type=fraction, help="The score that a box must beat.  [default: the model's]")
@click.option("--iou", type=fraction, help="Boxes of a class that overlap more are merged.  [default: the model's]")
@click.option("--save", type=click.Path(file_okay=False, path_type=Path), help="A folder for the pictures, drawn on.")
@overwrite_option
@click.option("--show", is_flag=True, help="Show each picture, drawn on, in a window. Q closes it.")
@click.option("--frames", "limit", type=click.IntRange(1), help="Stop after this many pictures or frames.")
@json_option
def command(
    model: str,
    sources: tuple[str, ...],
    threshold: float | None,
    iou: float | None,
    save: Path | None,
    overwrite: bool,
    show: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """Run MODEL on pictures, as the board would.

    A PICTURE may also be a folder, a video, or a webcam's number (0 is the first). Boxes are x, y, w, h in the
    picture's own pixels, from its top left corner. With --json there is a line for each picture.
    """
    from kpukit.data.preview import Preview
    from kpukit.sim.model import load
    from kpukit.workflows.predict import predict

    outcomes = predict(load(model), sources, threshold=threshold, iou=iou, save=save, overwrite=overwrite, limit=limit)
    faults, done = [], 0
    with ExitStack() as stack:
        window = stack.enter_context(Preview("kpukit predict")) if show else None
        for outcome in outcomes:
            if isinstance(outcome, KpukitError):
                faults.append(str(outcome))
                continue
            done += 1
            _print(outcome.name, outcome.prediction.as_json(), outcome.saved, as_json)
            if window:
                last = outcome.drawn(), outcome.name
                window.show(*last)
                if window.closed:
                    break
        while window and done and not window.closed:
            window.show(*last)
            time.sleep(0.05)
    if save and done:
        click.echo(f"Saved {counted(done, 'picture')} in {save}", err=True)
    if faults:
        raise KpukitError("\n".join(faults))


def _print(name: str, found: dict[str, Any], saved: Path | None, as_json: bool) -> None:
    if as_json:
        print_json({"picture": name, **found} | ({"saved": str(saved)} if saved else {}))
    elif "boxes" not in found:
        click.echo(f"{name}: {found['label']} {found['score']:.3f}")
    else:
        boxes = found["boxes"]
        click.echo(f"{name}: {len(boxes) or 'no'} box{'es' * (len(boxes) != 1)}")
        width = max((len(box["label"]) for box in boxes), default=0)
        for box in boxes:
            place = "  ".join(f"{side} {box[side]:6.1f}" for side in "xywh")
            click.echo(f"  {box['label']:{width}}  {box['score']:.3f}  {place}")
