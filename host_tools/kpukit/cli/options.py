"""Options that several commands take."""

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
