"""The `kpukit` command. Each subcommand reads its flags, calls one job and prints the result.

Their modules import heavy libraries inside their functions, because `--help` imports them all.
"""

import sys
from difflib import get_close_matches
from importlib import import_module

import click

from kpukit.cli.output import with_flags
from kpukit.core.arm32 import explaining_left_out
from kpukit.core.errors import KpukitError

# The headings of --help. Under each are its commands, in order, with the module that has each as NAME_command.
COMMAND_GROUPS = {
    "Get started": {"demo": "training", "setup": "models", "doctor": "board"},
    "Prepare pictures": {"collect": "data", "label": "data", "synth": "data", "check": "data", "convert": "data"},
    "Train and score a model": {"train": "training", "eval": "training", "compare": "training"},
    "Use a model from elsewhere": {"compile": "models", "card": "models", "inspect": "models"},
    "Use a board": {
        "deploy": "board",
        "monitor": "monitor",
        "flash": "board",
        "pack": "board",
        "get-firmware": "board",
    },
    "Run with no board": {"predict": "running", "simulate": "virtual", "virtual-board": "virtual", "act": "running"},
}
COMMANDS = {name: module for group in COMMAND_GROUPS.values() for name, module in group.items()}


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

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands under their headings, with all the summaries in one column."""
        name_width = max(map(len, COMMANDS))
        for heading, names in COMMAND_GROUPS.items():
            rows = []
            for name in names:
                command = self.get_command(ctx, name)
                assert command
                rows.append((name.ljust(name_width), command.get_short_help_str()))
            with formatter.section(heading):
                formatter.write_dl(rows)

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
            with explaining_left_out():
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


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="To see a command's options, type: kpukit COMMAND --help",
)
@click.version_option(package_name="kpukit")
def cli() -> None:
    """Teach a Maixduino to recognise your own things. Start with: kpukit demo"""


def main() -> None:
    """Run the `kpukit` command."""
    for stream in (sys.stdout, sys.stderr):  # labels come in any script, and Windows pipes default to a code page
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    cli(prog_name="kpukit")
