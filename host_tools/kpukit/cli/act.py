import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from typing import Any

import click

from kpukit.cli.output import ConsoleReporter, json_option, print_json
from kpukit.cli.settings import settings_options
from kpukit.kmodel.settings import Settings


@click.command()
@click.argument("model")
@click.option("--source", default="0", show_default=True, help="A webcam's number, a video or a folder of pictures.")
@click.option("--port", "-p", help="The robot's serial port, such as COM3. Without it, commands are only printed.")
@settings_options(
    *("threshold", "iou", "hflip", "vflip", "on", "idle", "sure", "hold"),
    baud="Speed of the port.",
    plain="Send only the command word and a newline, each frame.",
)
@click.option("--frames", "count", type=click.IntRange(min=1), help="Stop after this many frames.")
@click.option("--show", is_flag=True, help="Show the camera, what is seen and the command in a window.")
@json_option
def command(
    model: str, source: str, port: str | None, settings: dict[str, Any], count: int | None, show: bool, as_json: bool
) -> None:
    """Send a robot commands from this PC's camera, with no K210.

    The rules and the serial lines are the board's. Ctrl-C stops, and the robot always hears the idle command last.

    Example: kpukit act runs/1/model.kmodel --port COM3 --on clip=LEFT --on flower=RIGHT
    """
    from kpukit.data.preview import Preview
    from kpukit.detection.draw import draw
    from kpukit.sim.model import load
    from kpukit.workflows.act import act

    with suppress(KeyboardInterrupt), _termination_as_ctrl_c(), ExitStack() as stack:
        decisions = stack.enter_context(
            closing(act(load(model), source, Settings(**settings), port, ConsoleReporter()))
        )
        window = stack.enter_context(Preview("kpukit act")) if show else None
        previous = None
        for decision in islice(decisions, count):
            if as_json:
                target = dict(zip(("x", "y", "size"), decision.target, strict=True))
                print_json({"picture": decision.name, "command": decision.command, **target})
            elif decision.command != previous:
                click.echo(f"{decision.name}: {decision.command}")
            previous = decision.command
            if window:
                window.show(draw(decision.frame, decision.prediction), decision.command)
                if window.closed:
                    break


@contextmanager
def _termination_as_ctrl_c() -> Iterator[None]:
    """So that `kill` and a closed terminal also stop the robot."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    fatal = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]  # nohup keeps its effect
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
