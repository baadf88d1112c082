from pathlib import Path

import click

from kpukit.cli.options import port_option
from kpukit.cli.output import ConsoleReporter
from kpukit.progress import counted

VIDEO_INTERVAL = 0.5


@click.command()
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
def command(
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
    from kpukit.data.sources import is_webcam
    from kpukit.workflows.collect import BOARD, collect, next_step

    port_typed = click.get_current_context().get_parameter_source("port") is click.core.ParameterSource.COMMANDLINE
    source = source or (BOARD if port_typed else "0")
    if every is None and not pick and source != BOARD and not is_webcam(source):
        every = VIDEO_INTERVAL
    saved = collect(
        folder, source, label=label, every=every, count=count, preview=preview, port=port, reporter=ConsoleReporter()
    )
    click.echo(f"Saved {counted(len(saved), 'picture')} in {folder / (label or '')}")
    if saved:
        click.echo(next_step(folder, label))
