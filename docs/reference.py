"""Writes reference.md from the docstrings of all that `import kpukit` gives. `make docs` runs it."""

import ast
import inspect
import math
import re
import textwrap
from pathlib import Path
from typing import Any

import kpukit

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Python reference

Everything that `import kpukit` gives. [Python](python.md) shows how to use it.
"""
_SECTION_TITLE = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Example):\n", re.MULTILINE)
_ENTRY_START = re.compile(r"^(?=\S)", re.MULTILINE)
_PROMPT = re.compile(r"^(>>>|\.\.\.) ?", re.MULTILINE)


def public() -> dict[str, Any]:
    """Each function and class by its name, the functions first."""
    members = {name: getattr(kpukit, name) for name in kpukit.__all__}
    functions = {name: member for name, member in members.items() if inspect.isfunction(member)}
    classes = {name: member for name, member in members.items() if inspect.isclass(member)}
    return functions | classes


def sections(member: Any) -> dict[str, str]:
    """The parts of a docstring by their titles. The text before them has the title ""."""
    opening, *rest = _SECTION_TITLE.split(inspect.getdoc(member) or "")
    titles, bodies = rest[::2], rest[1::2]
    return {"": opening.strip()} | {
        title: textwrap.dedent(body).strip() for title, body in zip(titles, bodies, strict=True)
    }


def signature(function: Any, width: float = math.inf) -> str:
    """The call as its source declares it, with a line for each argument if one line would pass `width`."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    arguments = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(definition.args))
    arguments = arguments.replace("=", " = ").replace("'", '"')
    result = f" -> {ast.unparse(definition.returns)}" if definition.returns else ""
    if len(definition.name + arguments + result) > width:
        arguments = "\n    " + re.sub(r", (?=\*|\w+: )", ",\n    ", arguments) + ",\n"
    return f"{definition.name}({arguments}){result}"


def markdown(member: Any) -> list[str]:
    """A docstring as paragraphs of Markdown."""
    paragraphs = []
    for title, body in sections(member).items():
        if title == "Example":
            paragraphs.append(f"```python\n{_PROMPT.sub('', body)}\n```")
        elif title in ("Args", "Attributes", "Raises"):
            entries = [" ".join(entry.split()).partition(": ") for entry in _ENTRY_START.split(body) if entry]
            bullets = [f"- `{name}`: {text}" for name, _, text in entries]
            paragraphs += [f"**{title}**", "\n".join(bullets)]
        else:
            paragraphs.append(f"**{title}:** {body}" if title else body)
    return paragraphs


def members_of(cls: type) -> list[str]:
    """A bullet for each public method and property of a class, with the first paragraph of its docstring."""
    bullets = []
    for name, member in inspect.getmembers(cls):
        function = member.fget if isinstance(member, property) else member
        module = getattr(function, "__module__", None) or ""
        if name.startswith("_") or not inspect.isroutine(function) or not module.startswith("kpukit"):
            continue
        call = name if isinstance(member, property) else signature(function)
        summary = sections(function)[""].partition("\n\n")[0].replace("\n", " ")
        bullets.append(f"- `{call}`: {summary}")
    return ["**Methods and properties**", "\n".join(bullets)] if bullets else []


def page() -> str:
    """The whole reference."""
    everything = public()
    paragraphs = [INTRODUCTION.strip(), " · ".join(f"[{name}](#{anchor(name)})" for name in everything)]
    for name, member in everything.items():
        if inspect.isfunction(member):
            paragraphs += [f"## {name}", f"```text\n{signature(member, width=100)}\n```", *markdown(member)]
        else:
            paragraphs += [f"## class {name}", *markdown(member), *members_of(member)]
    return "\n\n".join(paragraphs) + "\n"


def anchor(name: str) -> str:
    """Where a name's heading is on the page."""
    return f"class-{name.lower()}" if name[0].isupper() else name


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
