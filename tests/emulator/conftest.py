from contextlib import ExitStack

import pytest

from support.bench import Program, Remote


@pytest.fixture
def closing_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(closing_stack):
    """Makes a `Program`, which is freed after the test."""
    return lambda *arguments, **options: closing_stack.enter_context(Program(*arguments, **options))


@pytest.fixture
def remote(closing_stack):
    """Makes a `Remote`, likewise."""
    return lambda **options: closing_stack.enter_context(Remote(**options))


@pytest.fixture
def chip(remote):
    """A `Remote` with nothing wired to it but flash."""
    return remote()
