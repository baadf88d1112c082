from typing import Any

import click

from kpukit.cli.output import json_option, print_json, print_table


@click.command()
@click.argument("model")
@json_option
def command(model: str, as_json: bool) -> None:
    """Show MODEL's layers, time, memory and card, and which MaixPy builds it fits."""
    from kpukit.kmodel.describe import describe
    from kpukit.kmodel.files import read_model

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
