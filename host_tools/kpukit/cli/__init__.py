"""The `kpukit` command. Each subcommand reads its flags, calls one job and prints the result.

Their modules import heavy libraries inside their functions, because `--help` imports them all.
"""

import sys
from difflib import get_close_matches
from importlib import import_module

import click

from kpukit.cli.output import with_flags
from kpukit.core.errors import KpukitError

# Each command, in the order that --help lists them, and the module that has it as NAME_command.
COMMANDS = {
    "demo": "training",
    "setup": "models",
    "collect": "data",
    "label": "data",
    "synth": "data",
    "check": "data",
    "convert": "data",
    "train": "training",
    "compile": "models",
    "eval": "training",
    "compare": "training",
    "predict": "running",
    "inspect": "models",
    "card": "models",
    "simulate": "virtual",
    "get-firmware": "board",
    "pack": "board",
    "flash": "board",
    "deploy": "board",
    "monitor": "monitor",
    "act": "running",
    "virtual-board": "virtual",
    "doctor": "board",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"kpukit.cli.{COMMANDS[cmd_name]}")
        command = getattr(module, f"{cmd_name.replace('-', '_')}_command")
        command.short_help = command.get_short_help_str(sys.maxsize)  # the first sentence, which click would cut short
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in COMMANDS and not ctx.resilient_parsing and (close := get_close_matches(name, COMMANDS, 1)):
            ctx.fail(f"No such command {name!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        """The one error boundary: expected failures become a message, and bugs keep their traceback."""
        try:
            return super().invoke(ctx)
        except KpukitError as error:
            command = self.get_command(ctx, ctx.invoked_subcommand or "")
            raise click.ClickException(with_flags(str(error), command or self)) from error
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has gone
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(
                f"{where}{error.strerror or error}. Check the path, its permissions and the free disk space."
            ) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="kpukit")
def cli() -> None:
    """From labelled pictures to a Maixduino that recognises your things. Start with: kpukit demo"""


def main() -> None:
    """Run the `kpukit` command."""
    for stream in (sys.stdout, sys.stderr):  # labels come in any script, and Windows pipes default to a code page
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    cli(prog_name="kpukit")
