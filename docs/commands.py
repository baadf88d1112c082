"""Writes commands.md from the commands' own help. `make docs` runs it, and a test checks that it has been run."""

from pathlib import Path

import click

from kpukit.cli import COMMANDS, cli

PAGE = Path(__file__).with_name("commands.md")
INTRODUCTION = """# Commands

`DATA` is a folder, zip or `data.yaml` in [any supported format](data.md). `MODEL` is a `.kmodel`, a `.kfpkg` that holds
one, a run folder, or the name of a [ready-made model](../models/README.md).

Results go to standard output, and progress and warnings to standard error. With `--json`, standard output is JSON
alone. A failure prints its cause and the next step, and exits with status 1 (2 for a mistyped option).
"""


def page() -> str:
    top = click.Context(
        cli, info_name="kpukit", terminal_width=110, help_option_names=cli.context_settings["help_option_names"]
    )
    sections = [INTRODUCTION, " · ".join(f"[{name}](#{name})" for name in COMMANDS) + "\n"]
    for name in COMMANDS:
        command = cli.get_command(top, name)
        assert command
        sections.append(f"## {name}\n\n```text\n{command.get_help(click.Context(command, top, name))}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
