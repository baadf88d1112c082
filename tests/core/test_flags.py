"""The library names arguments as Python writes them, and the command line turns those into its flags."""

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.cli.output import with_flags

COMMAND = click.Command(
    "job",
    params=[
        click.Argument(["data"]),
        click.Option(["--overwrite"], is_flag=True),
        click.Option(["--img"]),
        click.Option(["--tx-pin", "-t"]),
        click.Option(["--pin", "pins"]),
    ],
)
FLAGS = {
    "`data`": "DATA",
    "`overwrite=True`": "--overwrite",
    "`tx_pin`": "--tx-pin",
    "`tx_pin=21`": "--tx-pin 21",
    "`pins`": "--pin",
    '`img="160x120"`': "--img 160x120",
    "`img='a/b.png'`": "--img a/b.png",
    '`img="two words"`': '--img "two words"',
    "`unknown=True`": "`unknown=True`",
    "`kpukit label DIR`": "`kpukit label DIR`",
}
PROSE = st.text(st.characters(exclude_characters="`"))


@pytest.mark.parametrize(("argument", "flag"), FLAGS.items())
def test_an_argument_becomes_its_flag(argument, flag):
    assert with_flags(f"Give {argument}.", COMMAND) == f"Give {flag}."


@given(st.lists(st.tuples(PROSE, st.sampled_from(list(FLAGS)))), PROSE)
def test_each_argument_is_reworded_and_all_else_is_kept(parts, ending):
    message = "".join(f"{prose} {argument} " for prose, argument in parts)
    expected = "".join(f"{prose} {FLAGS[argument]} " for prose, argument in parts)
    assert with_flags(message + ending, COMMAND) == expected + ending


def test_the_running_command_is_the_default():
    with click.Context(COMMAND):
        assert with_flags("`tx_pin`") == "--tx-pin"
