from pathlib import Path

import click

from kpukit.cli.options import address, overwrite_option
from kpukit.cli.output import json_option, print_json, print_table
from kpukit.kmodel.flashmap import MODEL_ADDRESS, describe


def _placed_model(text: str) -> tuple[str, int]:
    model, at, place = text.rpartition("@")
    if not at:
        raise click.BadParameter(f"{text!r} has no address. Write it like other.kmodel@0x500000.")
    return model, address(place)


@click.command()
@click.argument("model")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The .kfpkg to write.")
@click.option(
    "--address", "start", type=address, default=hex(MODEL_ADDRESS), show_default=True, help="Where MODEL goes in flash."
)
@click.option(
    "--add", type=_placed_model, multiple=True, metavar="MODEL@ADDRESS", help="Another model. May be given many times."
)
@click.option("--firmware", type=click.Path(dir_okay=False, path_type=Path), help="A MaixPy .bin to include.")
@overwrite_option
@json_option
def command(
    model: str,
    out: Path,
    start: int,
    add: tuple[tuple[str, int], ...],
    firmware: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Make a .kfpkg of MODEL, for kflash, kflash_gui or `kpukit flash`."""
    from kpukit.board.packing import pack

    entries = pack([(model, start), *add], out, firmware, overwrite=overwrite)
    if as_json:
        files = [{"name": entry.name, "address": entry.address, "bytes": len(entry.span)} for entry in entries]
        print_json({"package": str(out), "files": files})
        return
    print_table(("file", "flash", "bytes"), [(e.name, describe(e.span), f"{len(e.span):,}") for e in entries], 2)
    click.echo(f"Wrote {out}. Next: kpukit flash {out}")
