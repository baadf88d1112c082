"""What `import kpukit` promises: every job and type, documented, and with no wait."""

import inspect
import re
import runpy
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import kpukit
from kpukit.cli import COMMANDS

ROOT = Path(__file__).parents[2]
REFERENCE = runpy.run_path(str(ROOT / "docs/reference.py"))
FUNCTIONS = {name: member for name, member in REFERENCE["public"]().items() if inspect.isfunction(member)}
JOB_OF_COMMAND = {"eval": "evaluate", "monitor": "watch"}


def test_each_command_is_a_function():
    assert {JOB_OF_COMMAND.get(command, command.replace("-", "_")) for command in COMMANDS} <= set(FUNCTIONS)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_documents_its_arguments_result_errors_and_an_example(name):
    sections = REFERENCE["sections"](FUNCTIONS[name])
    documented = set(re.findall(r"^\**(\w+):", sections.get("Args", ""), re.MULTILINE))
    assert documented == set(inspect.signature(FUNCTIONS[name]).parameters)
    assert "Returns" in sections or "Yields" in sections
    assert f"kpukit.{name}(" in sections["Example"]
    assert "Raises" in sections or name == "doctor"  # which gives its faults as findings


def classes_in(annotation):
    """Our own classes that an annotation mentions, however deeply."""
    inner = annotation if isinstance(annotation, list) else typing.get_args(annotation)
    ours = inspect.isclass(annotation) and annotation.__module__.startswith("kpukit")
    return ({annotation} if ours else set()).union(*map(classes_in, inner))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_type_that_a_function_takes_or_gives_is_at_the_top_level(name):
    annotations = list(inspect.unwrap(FUNCTIONS[name]).__annotations__.values())
    assert classes_in(annotations) <= set(REFERENCE["public"]().values())


def test_the_reference_is_current():
    assert REFERENCE["PAGE"].read_text("utf-8") == REFERENCE["page"](), "run `make docs`"


def test_every_name_in_the_manual_is_there_after_a_bare_import():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    text = "".join(page.read_text("utf-8") for page in pages)
    names = set(re.findall(r"(?<![\w/.-])(?<!-m )kpukit(?:\.[A-Za-z_]\w*)+", text)) - {"kpukit.zip"}
    assert "kpukit.onboard.protocol.parse_line" in names
    code = "import kpukit\nassert 'numpy' not in __import__('sys').modules\n" + "\n".join(sorted(names))
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr == ""


def test_a_mistyped_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="deplyo"):
        kpukit.deplyo  # noqa: B018
