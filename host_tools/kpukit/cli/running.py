"""Commands that run a model on the PC."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpukit.cli.endings import termination_as_ctrl_c
from kpukit.cli.options import fraction, overwrite_option
from kpukit.cli.output import CommandReporter, json_option, print_json
from kpukit.cli.settings import settings_options
from kpukit.core.errors import KpukitError, UnreadablePicture
from kpukit.core.progress import counted
from kpukit.device.settings import Settings

if TYPE_CHECKING:
    from kpukit.api.act import Decision
    from kpukit.inference.results import Result


@click.command("predict")
@click.argument("model")
@click.argument("sources", metavar="PICTURE...", nargs=-1, required=True)
@click.option("--threshold", type=fraction, help="The score that a box must beat.  [default: the model's]")
@click.option("--iou", type=fraction, help="Boxes of a class that overlap more are merged.  [default: the model's]")
@click.option("--only", metavar="A,B", help="Keep only the boxes with these labels.")
@click.option("--track", is_flag=True, help="Give each box an id that its object keeps from frame to frame.")
@click.option("--count-line", metavar="X1,Y1,X2,Y2", help="Track, and count what crosses this line, each way.")
@click.option("--save", type=click.Path(path_type=Path), help="A folder for the drawn pictures, or an .mp4 or .gif.")
@click.option("--fps", type=float, help="The saved video's frames a second.  [default: the source's; 10 for pictures]")
@overwrite_option
@click.option("--show", is_flag=True, help="Show each picture, drawn on, in a window. Q closes it.")
@click.option("--frames", type=click.IntRange(1), help="Stop after this many pictures or frames.")
@json_option
def predict_command(model: str, sources: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Run MODEL on pictures, as the board would.

    A PICTURE may also be a folder, a video, or a webcam's number (0 is the first). Boxes are x, y, w, h in the
    picture's own pixels, from its top left corner, and so is --count-line. With --json there is a line for each
    picture.

    Example: kpukit predict demo clip.mp4 --only stop --count-line 160,0,160,240 --save counted.mp4
    """
    from kpukit.api.models import load
    from kpukit.api.predict import predict

    unreadable: list[UnreadablePicture] = []
    done = 0
    loaded = load(model, reporter=CommandReporter())
    results = predict(loaded, sources, stream=True, on_unreadable=unreadable.append, **options)
    try:
        with _told_of_failure(results):
            for result in results:
                done += 1
                if as_json:
                    _print_as_json(result)
                else:
                    _print_as_text(result)
    finally:  # Ctrl-C is how a webcam's count ends
        if done and options["count_line"] and not as_json:
            _print_counts(result)
    if options["save"] and done:
        click.echo(f"Saved {counted(done, 'picture')} in {options['save']}", err=True)
    if unreadable:
        raise KpukitError("\n".join(map(str, unreadable)))


@contextmanager
def _told_of_failure(results: Generator["Result"]) -> Iterator[None]:
    """Pass Ctrl-C or an error on to the run, which would otherwise end as if it had done enough, and save its video."""
    try:
        yield
    except BaseException as error:
        results.throw(error)


def _print_as_json(result: "Result") -> None:
    line = {"picture": result.name, **result.as_json()}
    if result.saved:
        line["saved"] = str(result.saved)
    print_json(line)


def _print_as_text(result: "Result") -> None:
    found = result.as_json()
    if "boxes" not in found:
        click.echo(f"{result.name}: {found['label']} {found['score']:.3f}")
        return
    boxes = found["boxes"]
    noun = "box" if len(boxes) == 1 else "boxes"
    click.echo(f"{result.name}: {len(boxes) or 'no'} {noun}")
    width = max((len(box["label"]) for box in boxes), default=0)
    for box in boxes:
        place = "  ".join(f"{side} {box[side]:6.1f}" for side in "xywh")
        track_id = f"  id {box['id']}" if "id" in box else ""
        click.echo(f"  {box['label']:{width}}  {box['score']:.3f}  {place}{track_id}")
    for crossing in result.crossings:
        click.echo(
            f"  {crossing.label} {crossing.id} crossed the line, going {_directions(result)[crossing.direction]}"
        )


def _print_counts(result: "Result") -> None:
    crossed = {label: totals for label, totals in result.counts.items() if any(totals)}
    click.echo("Crossed the line:" if crossed else "Nothing crossed the line.")
    one_way, other_way = _directions(result)
    for label, (first, second) in crossed.items():
        click.echo(f"  {label}: {first} going {one_way}, {second} going {other_way}")


def _directions(result: "Result") -> tuple[str, str]:
    from kpukit.core.counting import direction_names

    assert result.count_line, "only a result with a line has counts"
    return direction_names(result.count_line)


@click.command("act")
@click.argument("model")
@click.option("--source", default="0", show_default=True, help="A webcam's number, a video or a folder of pictures.")
@click.option("--port", "-p", help="The robot's serial port, such as COM3. Without it, commands are only printed.")
@settings_options(
    *("threshold", "iou", "hflip", "vflip", "on", "idle", "sure", "hold", "only", "track", "count_line"),
    baud="Speed of the port.",
    plain="Send only the command word and a newline, each frame.",
)
@click.option("--frames", type=click.IntRange(min=1), help="Stop after this many frames.")
@click.option("--show", is_flag=True, help="Show the camera, what is seen and the command in a window.")
@json_option
def act_command(model: str, source: str, settings: dict[str, Any], as_json: bool, **options: Any) -> None:
    """Send a robot commands from this PC's camera, with no K210.

    The rules and the serial lines are the board's. Ctrl-C stops, and the robot always hears the idle command last.

    Example: kpukit act runs/1/model.kmodel --port COM3 --on clip=LEFT --on flower=RIGHT
    """
    from kpukit.api.act import act

    with suppress(KeyboardInterrupt), termination_as_ctrl_c():
        decisions = act(model, source, settings=Settings(**settings), reporter=CommandReporter(), **options)
        with closing(decisions):
            _print_decisions(decisions, as_json)


def _print_decisions(decisions: Iterable["Decision"], as_json: bool) -> None:
    """Print every decision as JSON, or else each change of command and each crossing."""
    previous = None
    for decision in decisions:
        if as_json:
            x, y, size = decision.target
            line = {"picture": decision.name, "command": decision.command, "x": x, "y": y, "size": size}
            is_tracked = getattr(decision.prediction, "ids", None) is not None
            print_json(line | decision.prediction.as_json() if is_tracked else line)
        elif decision.command != previous:
            click.echo(f"{decision.name}: {decision.command}")
        for crossing in () if as_json else decision.crossings:
            first, second = decision.counts[crossing.label]
            click.echo(f"{decision.name}: {crossing.label} #{crossing.id} crossed, which makes {first}/{second}")
        previous = decision.command
