import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kpukit.cli.options import port_option
from kpukit.cli.output import ConsoleReporter, json_option, print_json
from kpukit.cli.settings import settings_options
from kpukit.files import Outputs

if TYPE_CHECKING:
    import numpy as np

_SHEET = Path("board-camera.png")


@click.command()
@click.argument("model")
@port_option
@click.option("--sd", type=click.Path(path_type=Path), metavar="DIR", help="Write to this SD card instead; no cable.")
@click.option("--check-camera", is_flag=True, help="Show a picture from the board, and ask which way up is right.")
@click.option(
    "--backups",
    type=click.Path(file_okay=False, path_type=Path),
    default="board-backups",
    show_default=True,
    help="Where the files that get replaced are saved first.",
)
@click.option("--force", is_flag=True, help="Go on though the board seems to have too little memory.")
@click.option("--overwrite", is_flag=True, help="Go on though another model or data in flash is in the way.")
@settings_options()
@json_option
def command(
    model: str,
    port: str | None,
    sd: Path | None,
    check_camera: bool,
    backups: Path,
    force: bool,
    overwrite: bool,
    settings: dict[str, Any],
    as_json: bool,
) -> None:
    """Put MODEL and the firmware on the board, test them and start them.

    MODEL is a .kmodel, a .kfpkg holding one, a run folder or the name of a ready-made model.
    Settings edited in the run's main.py are used, unless a flag says otherwise.
    """
    from kpukit.board.deploy import deploy, deploy_to_card

    reporter = ConsoleReporter()
    if sd and check_camera:
        raise click.UsageError("--check-camera needs the cable, and --sd uses none. Give --hflip or --vflip instead.")
    if check_camera:
        _sheet_outputs().check(_SHEET.name)
    if sd:
        deploy_to_card(model, sd, settings, backups=backups, force=force, reporter=reporter)
        report = {"sd": str(sd)}
        text = f"Wrote model.kmodel and main.py to {sd}. Eject the card, put it in the board and press RESET."
    else:
        choose = _ask_for_flips if check_camera else None
        done = deploy(
            model,
            port,
            settings,
            backups=backups,
            choose_flips=choose,
            force=force,
            overwrite=overwrite,
            reporter=reporter,
        )
        report = asdict(done)
        text = f"{done.self_test}\n" if done.self_test else ""
        text += f"The board is running {model}. Next: kpukit monitor" + (f" --port {port}" if port else "")
    if as_json:
        print_json(report)
    else:
        click.echo(text)


def _sheet_outputs() -> Outputs:
    return Outputs(_SHEET.parent, "check-camera", overwrite=None)


def _ask_for_flips(picture: "np.ndarray") -> tuple[bool, bool] | None:
    from PIL import Image

    from kpukit.board.camera import ALL_FLIPS, flip_sheet
    from kpukit.data.pictures import encode

    _sheet_outputs().write(_SHEET.name, encode(Image.fromarray(flip_sheet(picture)), _SHEET.suffix))
    click.echo(f"{_SHEET} shows the camera's picture four ways. In the right one, writing reads normally.", err=True)
    if not sys.stdin.isatty():
        click.echo("If that is not the first, deploy again with the flags above it.", err=True)
        return None
    click.launch(str(_SHEET))
    return ALL_FLIPS[click.prompt("Which is right", type=click.IntRange(1, len(ALL_FLIPS)), err=True) - 1]
