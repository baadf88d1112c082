"""`kpukit eval`"""

from typing import TYPE_CHECKING

import click

from kpukit.cli.check import background_option
from kpukit.cli.output import ConsoleReporter, json_option, print_json, print_table

if TYPE_CHECKING:
    from kpukit.evaluation.scores import Scores


@click.command()
@click.argument("model")
@click.argument("data")
@click.option("--split", help="val, test, train or all; join several with commas.  [default: val, else test, else any]")
@click.option("--conditions", is_flag=True, help="Also score under blur, noise and dim light.")
@background_option
@json_option
def command(model: str, data: str, split: str | None, as_json: bool, **options: bool) -> None:
    """Score a kmodel on labelled pictures, class by class.

    Pictures that it learnt from are left out, unless --split asks for train or all.
    """
    from kpukit.workflows.evaluate import evaluate

    scores = evaluate(model, data, split, reporter=ConsoleReporter(), **options)
    if as_json:
        print_json(scores.as_json())
    else:
        show_scores(scores)


def show_scores(scores: "Scores") -> None:
    from kpukit.evaluation.scores import in_words

    if not scores.images:
        click.echo(scores.remark)
        return
    print_table(*scores.table())
    click.echo()
    for condition, figures in scores.conditions.items():
        click.echo(f"Poor camera, {condition + ':':6} {in_words(figures)}")
    click.echo(f"The kmodel on {scores.pictures_in_words}: {in_words(scores.headline)}")
    if scores.remark:
        click.echo(scores.remark)
