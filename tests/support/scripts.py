"""Short ways to run MaixPy source on the mock, and tables of probes that hold the mock to real firmware."""

import json
import re
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent
from typing import NamedTuple

import pytest

import kpukit
from support.real import real

CAMERA = """
import sensor, image, lcd, time
import KPU as kpu
sensor.reset()
sensor.set_pixformat(sensor.RGB565)
sensor.set_framesize(sensor.QVGA)
"""

on_both = pytest.mark.parametrize("firmware", [None, "standard"], ids=["mock", "real"], indirect=True)


@pytest.fixture(name="firmware")
def firmware_fixture(request):
    """For a test marked `on_both`: None for the mock, and then the path of the real standard image."""
    return real(request.param) if request.param else None


def run(board, *parts, **options):
    """The outcome of the parts as one script."""
    return board.run("\n".join(map(dedent, parts)), **options)


def variables(board, *parts):
    """The globals after a script that must finish."""
    outcome = run(board, *parts)
    assert outcome.kind == "finished", outcome.text
    return board.globals


def ending(board, *parts):
    """The exception line of a script that must raise, or the reason of one that must crash the board."""
    outcome = run(board, *parts)
    assert outcome.kind in ("error", "fault"), outcome
    return outcome.text.strip().splitlines()[-1] if outcome.kind == "error" else f"Fault: {outcome.text}"


class Probe(NamedTuple):
    """A few lines of MaixPy, and what they give: all that they print, or the start of the error that ends them.

    `board` is what the real standard image gives. `mock` is set only where the mock differs. A probe that would crash
    a board, or needs a part that the emulator lacks, has no `board`.
    """

    source: str
    board: str | None
    mock: str | None = None


_DRIVER = """
import gc, json, sys, uio
sys.path.clear()  # or each import would search the flash
def try_all(common):
    with open("/flash/probes") as file:
        for line in file.read().splitlines():
            gc.collect()
            print("<<<")
            try:
                exec(json.loads(line), dict(common))
            except Exception as error:
                text = uio.StringIO()
                sys.print_exception(error, text)
                print("<<<")
                print(text.getvalue().strip().split("\\n")[-1])
            print(">>>")
try_all(globals())
"""
_ANSWER = re.compile(r"<<<\n((?:(?!<<<).)*?)>>>\n", re.DOTALL)
_ERROR = re.compile(r"\w*(Error|Exception|Fault)\b")


class Table:
    """Probes for the mock and the real standard image. Real firmware runs them all in one boot, in order.

    Each sees the variables of `setup`. `picture` is always before the camera. `options` are those of `simulate`.
    """

    def __init__(self, rows, setup="", picture=None, **options):
        self.probes = [Probe(*row) for row in rows]
        self._setup, self._picture, self._options = setup, picture, options
        self.each = pytest.mark.parametrize("probe", self.probes, ids=lambda probe: probe.source[-70:])

    def check_mock(self, probe):
        """Assert that a mock of its own gives what the table says."""
        (answer,) = self.answers([probe], None)
        assert _agrees(answer, probe.board if probe.mock is None else probe.mock), answer

    def check_real(self):
        """Assert that the real image gives what the table says."""
        probes = [probe for probe in self.probes if probe.board is not None]
        answers = self.answers(probes, real("standard"))
        pairs = zip(probes, answers, strict=False)
        wrong = [f"{probe.source}\n    gave {answer!r}" for probe, answer in pairs if not _agrees(answer, probe.board)]
        assert not wrong, "\n".join(wrong)
        assert len(answers) == len(probes), answers[-1]

    def answers(self, probes, firmware):
        """What each probe gave, as far as the one that stopped the run."""
        lines = "".join(json.dumps(dedent(probe.source), ensure_ascii=False) + "\n" for probe in probes)
        with TemporaryDirectory() as folder:
            script = Path(folder, "main.py")
            script.write_text(dedent(self._setup) + _DRIVER, encoding="utf-8")
            Path(folder, "probes").write_bytes(lines.encode())
            pictures = None if self._picture is None else repeat(self._picture)
            run = kpukit.simulate(script, source=pictures, firmware=firmware, seconds=120, **self._options)
        answers = [answer.strip() for answer in _ANSWER.findall("\n".join(run.lines) + "\n")]
        return answers if run.outcome.kind == "finished" else [*answers, f"Fault: {run.outcome.text}"]


def _agrees(answer, expected):
    return answer.startswith(expected) if _ERROR.match(expected) else answer == expected
