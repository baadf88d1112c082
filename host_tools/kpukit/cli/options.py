"""Options that several commands take."""

import math
import re
from pathlib import Path

import click

port_option = click.option(
    "--port",
    "-p",
    envvar="KPUKIT_PORT",
    show_envvar=True,
    help="The board's port, such as /dev/ttyUSB0, COM3 or socket://127.0.0.1:5000. Unless set, it is found.",
)

overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace a file that is in the way, even one that this command did not make."
)


def address(text: str | int) -> int:
    try:
        return int(str(text), 0)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not an address. Write it like 0x500000.") from None


background_option = click.option(
    "--unlabelled-as-background",
    is_flag=True,
    help="Take pictures with no label file to show no objects. By default they are left out.",
)


def fraction(text: str) -> float:
    """A click type for numbers from 0 to 1, which `FloatRange` is not, as it lets "nan" through."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise click.BadParameter(f"{text} is not a number from 0 to 1. Write it like 0.4.")
    return value


_SCRIPT_LIST = re.compile(r"""\s*(?:\w+\s*=\s*)?[\[(]\s*(["'].*)[\])]\s*""", re.DOTALL)  # labels = ["a", "b"]


def _lines(text: str) -> list[str]:
    """Those of the file that `text` names, or else `text` itself."""
    from kpukit.data.formats.base import read_lines

    lines = read_lines(Path(text)) if text.lower().endswith((".txt", ".names")) else [text]
    return [line for line in lines if line]


def _labels(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[str, ...]:
    """Names between commas, or a file of them: one a line, all on one line as MaixHub writes them, or a data.yaml."""
    if text is None:
        return ()
    from kpukit.data.formats import data_yaml
    from kpukit.data.formats.base import BadLabels, class_name

    if text.lower().endswith(data_yaml.SUFFIXES):
        if names := data_yaml.read(Path(text)).names:
            return tuple(names.values())
        raise click.BadParameter(f"{text} has no `names:`. Give names like cat,dog.")
    try:
        return tuple(map(class_name, _names(_lines(text))))
    except BadLabels as fault:
        raise click.BadParameter(f"{fault}. Give names like cat,dog or a .txt file with one on each line.") from None


def _names(lines: list[str]) -> list[str]:
    listed = _SCRIPT_LIST.fullmatch(" ".join(lines))
    if len(lines) > 1 and not listed:
        return lines
    names = re.split("[,，]", (listed[1] if listed else "".join(lines)).strip().removesuffix(","))
    return [name.strip().strip("\"'") for name in names]


def _anchors(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[tuple[float, float], ...]:
    """Numbers with commas, spaces or brackets between them, or a file of them."""
    if text is None:
        return ()
    from kpukit.data.formats.base import BadLabels

    advice = "Write it like 1.08,1.19,3.42,4.41."
    try:
        sides = [float(part) for part in re.findall(r"[^\s,，;()\[\]{}]+", " ".join(_lines(text)).rpartition("=")[2])]
    except BadLabels as fault:
        raise click.BadParameter(f"{fault}. {advice}") from None
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers. {advice}") from None
    if len(sides) % 2:
        raise click.BadParameter(f"That is {len(sides)} numbers. Give a width and a height for each anchor.")
    return tuple(zip(sides[::2], sides[1::2], strict=True))


labels_option = click.option(
    "--labels",
    callback=_labels,
    metavar="A,B",
    help="The classes in the model's order, or a .txt file or data.yaml of them.",
)
anchors_option = click.option(
    "--anchors",
    callback=_anchors,
    metavar="W,H,...",
    help="A detector's anchors in grid cells, as for init_yolo2, or a .txt file of them.",
)
