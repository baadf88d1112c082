import ast
import dataclasses
from collections import Counter

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kpukit
from kpukit.cli.output import with_flags
from kpukit.cli.settings import settings_options
from kpukit.core.errors import KpukitError
from kpukit.device.bundle import main_py
from kpukit.device.edits import settings_for
from kpukit.device.flashmap import MODEL_ADDRESS
from kpukit.device.settings import Settings, nothing_advice


@click.command()
@settings_options()
def command(settings):
    return settings_for("demo", settings)


def from_flags(text):
    return command.main(text.split(), standalone_mode=False)


def block_of(source):
    """The Settings class that a main.py starts with."""
    names = {}
    exec(ast.unparse(ast.parse(source).body[0]), names)
    return names["Settings"]


def test_no_flags_give_the_defaults_and_main_py_starts_with_them():
    assert from_flags("") == Settings()
    block = block_of(main_py())
    assert block.address == MODEL_ADDRESS
    assert {field.name for field in dataclasses.fields(Settings)} <= set(vars(block))


def test_flags():
    flags = "--on a=b=GO --on c=BACK --pin GO=d3 --pin STOP=IO15 --tx-pin D2 --baud 9600 --vflip --threshold 0.25"
    assert from_flags(flags) == Settings(
        on=(("a=b", "GO"), ("c", "BACK")),
        pins=(("GO", 22), ("STOP", 15)),
        tx_pin=21,
        baud=9600,
        vflip=True,
        threshold=0.25,
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--threshold 50", "from 0 to 1"),
        ("--sure nan", "from 0 to 1"),
        ("--hold 0", "--hold is 0"),
        ("--address 0", "Models belong within"),
        ("--on clip", "has no '='"),
        ("--on clip=", "cannot be a command"),
        ("--on clip=A --on clip=B", "one command"),
        ("--tx-pin 2", "Write D2"),
        ("--tx-pin D1", "USB serial"),
        ("--tx-pin IO40", "the camera"),
        ("--tx-pin IO48", "no IO48"),
        ("--plain", "Add --on"),
        ("--on clip=L --plain", "--tx-pin D2"),
        ("--baud 9600", "--tx-pin D2"),
        ("--on clip=LEFT --pin LETF=D2", "no command"),
        ("--on clip=LEFT --pin LEFT=D2 --tx-pin IO21", "different pins"),
    ],
)
def test_bad_flags_are_explained(flags, words):
    with pytest.raises(KpukitError) as refusal:
        from_flags(flags)
    message = with_flags(str(refusal.value), command)
    assert words in message and "`" not in message


def test_in_python_an_error_names_the_field():
    with pytest.raises(KpukitError, match="`max_boxes` is 0"):
        kpukit.Settings(max_boxes=0)


def test_pins_may_be_named_as_on_the_header():
    named = kpukit.Settings(on=(("clip", "GO"),), tx_pin="D2", pins=(("GO", "io22"),))
    assert (named.tx_pin, named.pins) == (21, (("GO", 22),))


def test_rules_are_checked_against_the_labels():
    settings = Settings(on=(("clip", "LEFT"), ("flower", "RIGHT")))
    with pytest.raises(KpukitError, match=r"'flower'.*'clip', 'Flower'"):
        settings.check(["clip", "Flower"], "detector")
    with pytest.raises(KpukitError, match="an `on` of its own"):
        from_flags("--on clip=LEFT,flower=RIGHT").check(["clip", "flower"], "detector")
    assert settings.check(["clip", "flower"], "classifier") == [nothing_advice(["clip", "flower"])] != [None]
    assert settings.check(["clip", "flower", "empty"], "classifier") == []
    assert settings.check(["clip", "flower"], "detector") == []
    assert nothing_advice(["clip", "Nothing"]) is None


@given(st.text(st.characters(codec="utf-8") | st.sampled_from("'\"\\\n#")))
def test_a_label_stays_text_in_main_py(label):
    source = main_py(Settings(on=((label, "GO"),)))
    assert source.isascii()
    assert block_of(source[: source.index("\nimport ")]).on == [(label, "GO")]


def test_main_py_defines_each_name_once_and_leaves_out_the_pcs_part():
    statements = ast.parse(main_py()).body
    names = [node.name for node in statements if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    names += [
        name.id
        for node in statements
        if isinstance(node, ast.Assign)
        for name in ast.walk(node.targets[0])
        if isinstance(name, ast.Name)
    ]
    assert [name for name, count in Counter(names).items() if count > 1] == []
    assert "boxes_line" in names and "parse_line" not in names


def test_main_py_is_packed_and_keeps_the_names_that_a_traceback_needs():
    source = main_py()
    nodes = list(ast.walk(ast.parse(source)))
    assert not [node for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)]
    assert not [node for node in nodes if getattr(node, "annotation", None) or getattr(node, "returns", None)]
    assert "\n# ---- camera.py\n" in source and "\n def take(self):\n  if self.timeouts==" in source


def test_a_dict_will_do_for_pairs():
    assert Settings(on={"cup": "GO"}, pins={"GO": "D3"}) == Settings(on=(("cup", "GO"),), pins=(("GO", 22),))
