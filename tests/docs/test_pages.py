"""The manual's lists of pages and of models are complete and true."""

import re
from pathlib import Path

import pytest

import kpukit

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
DEVELOPERS_INDEX = DOCS / "dev/architecture.md"


def linked_from(page):
    paths = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    return {(page.parent / path).resolve() for path in paths}


def test_the_readme_lists_every_page_for_users():
    pages = {page.resolve() for page in [*DOCS.glob("*.md"), *DOCS.glob("guides/*.md"), DEVELOPERS_INDEX]}
    assert pages - linked_from(ROOT / "README.md") == set()


def test_the_architecture_page_lists_every_page_for_developers():
    pages = {page.resolve() for page in DOCS.glob("dev/*.md") if page != DEVELOPERS_INDEX}
    assert pages - linked_from(DEVELOPERS_INDEX) == set()


@pytest.mark.parametrize(("name", "words"), [("chess", "with {} labels"), ("traffic-signs", "{} German traffic signs")])
def test_a_ready_made_model_has_as_many_labels_as_its_page_says(name, words):
    labels = set(kpukit.load(name).card.labels) - {"nothing"}
    assert words.format(len(labels)) in (ROOT / "models/README.md").read_text("utf-8")
