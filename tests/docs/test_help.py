import re

from kpukit.cli import COMMAND_GROUPS, COMMANDS


def listed_groups(run_cli):
    """Each heading of --help after the options, with the text under it."""
    sections = re.findall(r"^(\w.*):\n((?:  .*\n)+)", run_cli("--help").stdout, re.MULTILINE)
    return {heading: text for heading, text in sections if heading != "Options"}


def test_commands_are_grouped_by_job(run_cli):
    groups = {heading: re.findall(r"^  (\S+)", text, re.MULTILINE) for heading, text in listed_groups(run_cli).items()}
    assert groups == {heading: list(names) for heading, names in COMMAND_GROUPS.items()}
    assert [name for names in groups.values() for name in names] == list(COMMANDS)  # so none is listed twice
    assert groups["Get started"][0] == "demo"
    assert groups["Use a board"][:2] == ["deploy", "monitor"]


def test_each_command_is_listed_with_a_whole_sentence(run_cli):
    listed = "".join(listed_groups(run_cli).values())
    assert "..." not in listed
    assert listed.count(".\n") == len(COMMANDS)


def test_a_mistyped_command_gets_the_nearest(run_cli):
    result = run_cli("deplyo", "demo")
    assert (result.exit_code, "Did you mean 'deploy'?" in result.stderr) == (2, True)
