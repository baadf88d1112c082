"""Commands that make a kmodel, look into one, or give one a card."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpukit.cli.options import anchors_option, fraction, labels_option, overwrite_option
from kpukit.cli.output import CommandReporter, json_option, print_json, print_table
from kpukit.cli.training import show

if TYPE_CHECKING:
    from kpukit.api.compile import Compiled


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
@json_option
def setup_command(save: Path | None, source: Path | None, as_json: bool) -> None:
    """Fetch the compiler and starting weights, to work offline.

    They are nncase 1.9, in a Python 3.10 of its own, and ImageNet's MobileNet. Other commands fetch them when they
    first need to. For a classroom with no internet, run `kpukit setup --save kpukit.zip` where there is some, then
    `kpukit setup --from kpukit.zip` on each computer.
    """
    from kpukit.api.doctor import setup

    python, weights = setup(save=save, source=source, reporter=CommandReporter())
    if as_json:
        print_json({"python": str(python), "weights": weights and str(weights), "archive": save and str(save)})
        return
    click.echo(f"Compiler: nncase 1.9 works in {python}")
    click.echo(f"Starting weights: {weights or 'none, so training starts from scratch'}")
    click.echo(f"On each other computer: kpukit setup --from {save.name}" if save else "Next: kpukit demo")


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
@json_option
def compile_command(
    net: Path, data: Path | None, out: Path | None, overwrite: bool, as_json: bool, **options: Any
) -> None:
    """Compile NET to a kmodel v3 with its card, and compare that with the float network.

    NET is a .keras, .h5, .tflite or .onnx file, or a run folder that was trained where no compiler could run.
    The network must be one chain of 1x1, 3x3 or 5x5 convolutions, which may end in pooling, Dense layers and softmax.
    A YOLO2 detector needs its --anchors. Class names come from DATA unless you give --labels.
    """
    if net.is_dir() and not (net / "saved_model.pb").exists():
        if any(options.values()):
            raise click.UsageError("A run folder knows its labels, anchors and pixels. Leave those options out.")
        from kpukit.api.compile import finish_run

        return show(finish_run(net, data, out, CommandReporter(), overwrite=overwrite), as_json)
    if data is None:
        raise click.UsageError("Quantising needs pictures like those that the network will see. Give --data.")
    from kpukit.api.compile import compile_file

    _show(compile_file(net, data, out, overwrite=overwrite, reporter=CommandReporter(), **options), as_json)


def _show(made: "Compiled", as_json: bool) -> None:
    from kpukit.evaluation.scores import in_words
    from kpukit.kmodel.estimate import estimate

    card, size, kpu_ms = made.model.file.card, len(made.model.file.board_data), estimate(made.model.kmodel).total_ms
    both = {"float": made.float_scores, "kmodel": made.scores}
    scores = {name: found.headline for name, found in both.items() if found and found.images}
    remark = made.scores.remark if made.scores else ""
    if as_json:
        facts = {"model": str(made.path), "bytes": size, "kpu_ms": round(kpu_ms, 2), "labels": card and card.labels}
        comparison = {"pixels": made.pixels, "images": made.pictures, "error": made.error, "agreement": made.agreement}
        return print_json(facts | comparison | scores | {"remark": remark})
    click.echo(f"Compared on {made.pictures} pictures, with pixels as {made.pixels}:")
    click.echo(f"  difference  {made.error:.1%} of the float output's spread")
    if made.agreement is not None:
        click.echo(f"  same class  {made.agreement:.1%}")
    for name, headline in scores.items():
        click.echo(f"  {name:12}{in_words(headline)}")
    if remark:
        click.echo(remark)
    click.echo(f"{made.path}: {size / 1000:,.0f} KB, about {kpu_ms:.1f} ms on the board")
    click.echo(f'Next: kpukit predict "{made.path}" PICTURE' if card else f'Next: kpukit inspect "{made.path}"')


@click.command("inspect")
@click.argument("model")
@json_option
def inspect_command(model: str, as_json: bool) -> None:
    """Show MODEL's layers, time, memory and card, and which MaixPy builds it fits."""
    from kpukit.api.models import describe
    from kpukit.device.models import read_model

    facts = describe(read_model(model))
    if as_json:
        print_json(facts)
        return
    click.echo(f"{model}: kmodel v{facts['version']}, {facts['bytes']:,} bytes, input {facts['input']}\n")
    rows = [
        (row["index"], row["type"], row["runs_on"], row["shape"], f"{row['bytes']:,}", f"{row['ms']:.3f}")
        for row in facts["layers"]
    ]
    print_table(("#", "layer", "on", "output", "bytes", "ms"), rows, text_columns=3)
    lines = [
        ("Time", f"about {facts['kpu_ms']:.1f} ms a run at 400 MHz, {facts['cpu_ms']:.1f} ms of it on the CPU"),
        ("KPU RAM", f"{_kib(facts['kpu_ram_bytes'])} of 2,048 KiB"),
        ("Main RAM", f"{_kib(facts['main_ram_bytes'])} for the model and its working memory"),
    ]
    lines += _card_lines(facts["card"])
    if pictures := facts["pictures"]:
        lines.append(("Pictures", f"trained on {pictures['trained']:,}, with {pictures['held_out']:,} held out"))
    _print_pairs(lines)
    if facts["layers"][0]["runs_on"] == "KPU":
        builds = [
            (name, f"yes, {_kib(spare)} spare" if spare >= 0 else f"no, {_kib(-spare)} short")
            for name, spare in facts["spare_bytes"].items()
        ]
        click.echo()
        print_table(("MaixPy build", "fits with camera and LCD on (estimated)"), builds, text_columns=2)
    for note in facts["notes"]:
        click.echo(f"\n{note}")


def _kib(count: int) -> str:
    return f"{-(-count // 1024):,} KiB"


def _card_lines(card: dict[str, Any] | None) -> list[tuple[str, str]]:
    if not card:
        return []
    x, y, w, h = card["crop"]
    capture = [f"{w}x{h} at {x},{y} of the camera frame", *["grey"] * card["grey"], *["inverted"] * card["invert"]]
    lines = [("Task", card["task"]), ("Labels", ", ".join(card["labels"])), ("Capture", ", ".join(capture))]
    if card["anchors"]:
        lines.append(("Anchors", ", ".join(f"{side:g}" for anchor in card["anchors"] for side in anchor)))
        lines.append(("Decoding", f"threshold {card['threshold']:g}, IoU {card['iou']:g}"))
    if card["scores"]:
        lines.append(("Scores", ", ".join(f"{name} {score:.3g}" for name, score in card["scores"].items())))
    if card["remark"]:
        lines.append(("" if card["scores"] else "Scores", card["remark"]))
    return lines


def _print_pairs(lines: list[tuple[str, str]]) -> None:
    click.echo()
    for title, text in lines:
        click.echo(f"{title:10}{text}")


def _crop(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*){3}", text):
        raise click.BadParameter(f"{text!r} is not X,Y,W,H. Write it like 48,8,224,224.")
    return tuple(map(int, text.split(",")))


@click.command("card")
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
def card_command(model: str, out: Path, overwrite: bool, as_json: bool, **options: Any) -> None:
    """Give someone else's MODEL labels and anchors, so that predict, eval and deploy work on it.

    With anchors it is a YOLO2 detector, and without them a classifier. Both are checked against the model's output.
    If MODEL has a card already, what you leave out is kept.
    """
    from dataclasses import asdict

    from kpukit.api.models import give_card

    changes = {name: value for name, value in options.items() if value not in (None, ())}
    card = give_card(model, out, overwrite=overwrite, **changes)
    if as_json:
        print_json({"model": str(out), **asdict(card)})
        return
    count = len(card.labels)
    click.echo(f"Wrote {out}, a {card.task} of {count} class{'es' * (count != 1)}. Next: kpukit predict {out} PICTURE")
