from pathlib import Path

import click

from kpukit.cli.output import ConsoleReporter


@click.command("synth", short_help="Make a labelled data set from one picture of each card.")
@click.argument("cards", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option(
    "--count", type=click.IntRange(10, 200_000), help="How many scenes.  [default: 200 a class, at least 1000]"
)
@click.option(
    "--backgrounds",
    type=click.Path(path_type=Path),
    help="A folder of your own photographs to put the cards on. They must not show the cards.",
)
@click.option(
    "--turn",
    type=click.IntRange(0, 180),
    default=20,
    show_default=True,
    help="The most degrees that a card is turned. Use 180 for cards that lie any way round, but never for arrows.",
)
@click.option(
    "--smallest",
    metavar="PIXELS",
    type=click.IntRange(8, 180),
    default=26,
    show_default=True,
    help="How small the farthest cards are in the 320x240 frame.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Another seed gives other scenes.")
def command(
    cards: Path, out: Path, count: int | None, backgrounds: Path | None, turn: int, smallest: int, seed: int
) -> None:
    """Draw labelled scenes of the cards in CARDS into the new folder OUT, with a sheet of the cards to print.

    CARDS holds a picture named after each class (stop.png), or a folder of pictures for each.
    """
    from kpukit.data.synth.generate import SHEET, synthesise

    dataset = synthesise(
        cards, out, count, seed, backgrounds=backgrounds, turn=turn, smallest=smallest, reporter=ConsoleReporter()
    )
    click.echo(f"Wrote {dataset} in {out}")
    click.echo(f"Classes: {', '.join(dataset.labels)}")
    click.echo(f'Print {out / SHEET}, and train: kpukit train "{out}"')
