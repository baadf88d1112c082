"""The commands that put things on a board, `get-firmware`, and `doctor`, which checks a board."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from kpukit.cli import camera_check, options
from kpukit.cli.options import overwrite_option, port_option
from kpukit.cli.output import CommandReporter, json_option, print_json, print_table, with_flags
from kpukit.cli.settings import settings_options
from kpukit.core.errors import KpukitError
from kpukit.core.files import Outputs
from kpukit.core.shell import quoted
from kpukit.device.flashmap import MODEL_ADDRESS, describe

_DEMO_CARDS = "demo-cards.pdf"
_STATUS_COLOURS = {"ok": "green", "note": "yellow", "fault": "red"}

_FILE = click.Path(dir_okay=False, path_type=Path)
_overwrite_flash_option = click.option(
    "--overwrite", is_flag=True, help="Go on though another model or data in flash is in the way."
)


def _model_at_address(text: str) -> tuple[str, int]:
    model, at_sign, address = text.rpartition("@")
    if not at_sign:
        raise click.BadParameter(f"{text!r} has no address. Write it like other.kmodel@0x500000.")
    return model, options.address(address)


@click.command("pack")
@click.argument("model")
@click.option("--out", type=_FILE, required=True, help="The .kfpkg to write.")
@click.option(
    "--address", type=options.address, default=hex(MODEL_ADDRESS), show_default=True, help="Where MODEL goes in flash."
)
@click.option(
    "--add",
    type=_model_at_address,
    multiple=True,
    metavar="MODEL@ADDRESS",
    help="Another model. May be given many times.",
)
@click.option("--firmware", metavar="IMAGE", help="A MaixPy .bin to include, or the name of a build to download.")
@overwrite_option
@json_option
def pack_command(as_json: bool, **arguments: Any) -> None:
    """Make a .kfpkg of MODEL, for kflash, kflash_gui or `kpukit flash`."""
    from kpukit.api.flash import pack

    package = pack(**arguments, reporter=CommandReporter())
    if as_json:
        print_json(package.as_json())
        return
    rows = [(file.name, describe(file.span), f"{file.size:,}") for file in package.files]
    print_table(("file", "flash", "bytes"), rows, text_columns=2)
    click.echo(f"Wrote {package.path}. Next: kpukit flash {quoted(package.path)}")


@click.command("flash")
@click.argument("file")
@port_option
@click.option("--address", type=options.address, help="Where a bare model or data file goes. A model's is 0x300000.")
@click.option(
    "--force", is_flag=True, help="Allow a model that is not v3, an unknown image, or a package that replaces /flash."
)
@_overwrite_flash_option
@json_option
def flash_command(as_json: bool, **arguments: Any) -> None:
    """Write FILE to the board's flash and read it back.

    FILE is a .kfpkg, a kmodel, a MaixPy .bin, or the name of a build to download, such as minimum.
    To run a model as well, use `kpukit deploy`.
    """
    from kpukit.api.flash import flash

    result = flash(**arguments, reporter=CommandReporter())
    if as_json:
        print_json(result.as_json())
        return
    click.echo(f"Wrote {', '.join(map(str, result.files))}.")
    if result.verified:
        click.echo("Read back and found correct.")
    else:
        click.echo("Not read back: that takes MaixPy 0.5.1 or later on the board, and leaves out the file-system area.")


@click.command("get-firmware")
@click.argument("build", required=False)
@click.option("--out", type=_FILE, help="The .bin to write. By default it is named for its version.")
@port_option
@overwrite_option
@json_option
@click.pass_context
def get_firmware_command(
    context: click.Context, build: str | None, port: str | None, as_json: bool, **arguments: Any
) -> None:
    """Save a MaixPy image, from Sipeed's download or from your own board.

    BUILD is one to download: standard, minimum, minimum_with_ide_support, openmv_kmodel_v4_with_ide_support or
    with_lvgl. With no BUILD, the board's firmware is copied, and the board is restarted.
    """
    from kpukit.api.get_firmware import get_firmware

    if build and context.get_parameter_source("port") is ParameterSource.ENVIRONMENT:
        port = None
    saved = get_firmware(build, port=port, **arguments, reporter=CommandReporter())
    if as_json:
        print_json(saved.as_json())
        return
    title = " ".join(filter(None, (saved.family or "the firmware", saved.version)))
    click.echo(f"Saved {title} as {saved.path}: {saved.size:,} bytes, and its SHA-256 is right.")
    click.echo(f"Next: kpukit simulate SCRIPT --firmware {quoted(saved.path)}, or kpukit flash {quoted(saved.path)}")


@click.command("deploy")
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
@_overwrite_flash_option
@settings_options()
@json_option
def deploy_command(
    model: str,
    port: str | None,
    sd: Path | None,
    check_camera: bool,
    settings: dict[str, Any],
    as_json: bool,
    **arguments: Any,
) -> None:
    """Put MODEL and the firmware on the board, test them and start them.

    MODEL is a .kmodel, a .kfpkg holding one, a run folder or the name of a ready-made model: demo, chess,
    traffic-signs, or face and voc20, which are downloaded once.
    Settings edited in the run's main.py are used, unless a flag says otherwise.
    """
    from kpukit.api.deploy import CAMERA_NEEDS_CABLE, deploy

    if check_camera:
        if sd:
            raise click.UsageError(with_flags(CAMERA_NEEDS_CABLE))
        camera_check.check_sheet_is_free()
        arguments["check_camera"] = camera_check.ask_for_flips
    deployment = deploy(model, port, sd=sd, reporter=CommandReporter(), **arguments, **settings)
    if as_json:
        print_json(deployment.as_json())
    elif sd:
        written = "model.kmodel, main.py and the app" if "app" in settings else "model.kmodel and main.py"
        click.echo(f"Wrote {written} to {sd}. Eject the card, put it in the board and press RESET.")
    else:
        if deployment.self_test:
            click.echo(deployment.self_test)
        port_flag = f" --port {quoted(port)}" if port else ""
        click.echo(f"The board is running {model}. Next: kpukit monitor{port_flag}")
    if model == "demo" and not Path(model).exists():
        _offer_demo_cards()


def _offer_demo_cards() -> None:
    """The demo model knows only its own six signs, so a board that runs it sees nothing until they are printed."""
    from kpukit.data.synth.signs import signs_pdf

    reporter = CommandReporter()
    try:
        path = Outputs(Path(), "deploy demo", overwrite=None).write(_DEMO_CARDS, signs_pdf())
    except KpukitError as error:
        reporter.warn(f"The demo's cards were not saved: {error}")
    else:
        reporter.say(f"Print {path}, or open it on a screen, and show its cards to the camera.")


@click.command("doctor")
@port_option
@json_option
def doctor_command(port: str | None, as_json: bool) -> None:
    """Check the libraries, compiler, ports, driver, permissions, board and firmware.

    It restarts the board and changes nothing on it. The exit status is 1 if there is a fault.
    """
    from kpukit.api.doctor import each_finding

    findings = []
    for finding in each_finding(port):
        finding = replace(finding, text=with_flags(finding.text))
        findings.append(finding)
        if not as_json:
            status = click.style(f"{finding.status:<5}", _STATUS_COLOURS[finding.status])
            click.echo(f"{status}  {finding.subject:<11}  {finding.text}")
    sound = all(finding.status != "fault" for finding in findings)
    if as_json:
        print_json({"ok": sound, "checks": [asdict(finding) for finding in findings]})
    if not sound:
        raise click.exceptions.Exit(1)
