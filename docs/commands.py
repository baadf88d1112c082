"""Writes commands.md from the commands' own help. `make docs` runs it, and a test checks that it has been run."""

from pathlib import Path

import click

from kpukit.cli import COMMAND_GROUPS, COMMANDS, cli

PAGE = Path(__file__).with_name("commands.md")
INTRODUCTION = """# Commands

`DATA` is a folder, a zip or a `data.yaml` in [any supported format](data.md). `MODEL` is a `.kmodel`, a `.kfpkg` that
holds one, a run folder, or the name of a [ready-made model](../models/README.md).

Results go to standard output. Progress and warnings go to standard error. With `--json`, standard output holds only
JSON. A command that fails prints the cause and the next step. It exits with status 1, or 2 for a mistyped option.
"""


def page() -> str:
    top = click.Context(
        cli, info_name="kpukit", terminal_width=110, help_option_names=cli.context_settings["help_option_names"]
    )
    contents = ""
    for heading, names in COMMAND_GROUPS.items():
        links = ", ".join(f"[{name}](#{name})" for name in names)
        contents += f"- {heading}: {links}\n"
    sections = [INTRODUCTION, contents]
    for name in COMMANDS:
        command = cli.get_command(top, name)
        assert command
        sections.append(f"## {name}\n\n```text\n{command.get_help(click.Context(command, top, name))}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
