from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpukit.cli.card_options import anchors_option, labels_option
from kpukit.cli.options import overwrite_option
from kpukit.cli.output import ConsoleReporter, json_option, print_json
from kpukit.cli.train import show

if TYPE_CHECKING:
    from kpukit.workflows.compile import Compiled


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
def command(net: Path, data: Path | None, out: Path | None, overwrite: bool, as_json: bool, **options: Any) -> None:
    """Compile NET to a kmodel v3 with its card, and compare that with the float network.

    NET is a .keras, .h5, .tflite or .onnx file, or a run folder that was trained where no compiler could run.
    The network must be one chain of 1x1, 3x3 or 5x5 convolutions, which may end in pooling, Dense layers and softmax.
    A YOLO2 detector needs its --anchors. Class names come from DATA unless you give --labels.
    """
    if net.is_dir() and not (net / "saved_model.pb").exists():
        if any(options.values()):
            raise click.UsageError("A run folder knows its labels, anchors and pixels. Leave those options out.")
        from kpukit.workflows.finish import finish_run

        return show(finish_run(net, data, out, ConsoleReporter(), overwrite=overwrite), as_json)
    if data is None:
        raise click.UsageError("Quantising needs pictures like those that the network will see. Give --data.")
    from kpukit.workflows.compile import compile_file

    _show(compile_file(net, data, out, overwrite=overwrite, reporter=ConsoleReporter(), **options), as_json)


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
