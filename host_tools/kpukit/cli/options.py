"""Options that several commands take, and the types of their values."""

import math
import re
from collections.abc import Callable

import click

from kpukit.cli.output import with_flags
from kpukit.core.errors import KpukitError

port_option = click.option(
    "--port",
    "-p",
    envvar="KPUKIT_PORT",
    show_envvar=True,
    help="The board's port, such as /dev/ttyUSB0, COM3 or socket://127.0.0.1:5000. By default, kpukit finds it.",
)

overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace a file that is in the way, even one that this command did not make."
)


background_option = click.option(
    "--unlabelled-as-background",
    is_flag=True,
    help="Take pictures with no label file to show no objects. By default they are left out.",
)


find_option = click.option(
    "--find",
    metavar="WORDS",
    multiple=True,
    callback=lambda context, parameter, typed: typed or None,
    help='Draw boxes from English words, such as "cup, red ball" or "cup=mug or teacup". Needs kpukit[find].',
)
finder_option = click.option(
    "--finder",
    metavar="DIR",
    help="The labelling model's folder, or its name on Hugging Face.  [default: OWL-ViT B/32]",
)


def class_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --only, --drop and --rename. Each may be typed several times."""
    options = [
        click.option("--only", metavar="A,B", multiple=True, help="Keep just these classes."),
        click.option("--drop", metavar="A,B", multiple=True, help="Leave out these classes."),
        click.option("--rename", metavar="OLD=NEW", multiple=True, help="Rename a class, or merge some: cat+dog=pet."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _read_early(context: click.Context, parameter: click.Parameter, text: str | None) -> object:
    """Read --labels or --anchors as the job would, so that a mistake counts as a mistyped option."""
    if text is None:
        return None
    from kpukit.data.labels_and_anchors import read_anchors, read_labels

    try:
        return read_labels(text) if parameter.name == "labels" else read_anchors(text)
    except KpukitError as error:
        raise click.UsageError(with_flags(str(error), context.command), context) from error


labels_option = click.option(
    "--labels",
    callback=_read_early,
    metavar="A,B",
    help="The classes in the model's order, or a .txt file or data.yaml of them.",
)
anchors_option = click.option(
    "--anchors",
    callback=_read_early,
    metavar="W,H,...",
    help="A detector's anchors in grid cells, as for init_yolo2, or a .txt file of them.",
)


def address(text: str | int) -> int:
    """A click type for an address in flash, in hexadecimal or decimal."""
    try:
        return int(str(text), 0)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not an address. Write it like 0x500000.") from None


def fraction(text: str) -> float:
    """A click type for numbers from 0 to 1, which `FloatRange` is not, as it lets "nan" through."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise click.BadParameter(f"{text} is not a number from 0 to 1. Write it like 0.4.")
    return value


def rectangle(text: str) -> tuple[int, ...]:
    """A click type for four whole numbers with commas between them."""
    if not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*){3}", text):
        raise click.BadParameter(f"{text!r} is not X,Y,W,H. Write it like 48,8,224,224.")
    return tuple(map(int, text.split(",")))
