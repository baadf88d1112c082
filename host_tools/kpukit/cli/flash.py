import click

from kpukit.cli.options import address, port_option
from kpukit.cli.output import ConsoleReporter, json_option, print_json


@click.command()
@click.argument("file")
@port_option
@click.option("--address", "start", type=address, help="Where a bare model or data file goes. A model's is 0x300000.")
@click.option(
    "--force", is_flag=True, help="Allow a model that is not v3, an unknown image, or a package that replaces /flash."
)
@click.option("--overwrite", is_flag=True, help="Go on though another model or data in flash is in the way.")
@json_option
def command(file: str, port: str | None, start: int | None, force: bool, overwrite: bool, as_json: bool) -> None:
    """Write FILE to the board's flash and read it back.

    FILE is a .kfpkg, a kmodel or a MaixPy .bin. To run a model as well, use `kpukit deploy`.
    """
    from kpukit.board.flashing import flash_safely, refuse_script
    from kpukit.board.packing import entries_to_flash

    refuse_script(file, start)
    entries = entries_to_flash(file, start, force)
    verified = flash_safely(entries, port, overwrite, ConsoleReporter())
    if as_json:
        print_json({"files": [{"name": e.name, "address": e.address} for e in entries], "verified": verified})
        return
    click.echo(f"Wrote {', '.join(map(str, entries))}.")
    unread = "Not read back: that takes MaixPy 0.5.1 or later on the board, and leaves out the file-system area."
    click.echo("Read back and found correct." if verified else unread)
