"""Paths in the commands that messages suggest."""

import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest

from kpukit.core import shell
from support.models import detector


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize(
    "path", ["runs/猫", "my runs", "Tom's", "a&b", "cups(2)", "$HOME", 'a"b', "`ls`", "a\\", "*", ""]
)
def test_a_shell_reads_back_the_same_path(path):
    script = f"printf '[%s]' {shell.quoted(path)}"
    assert subprocess.check_output(["sh", "-c", script], encoding="utf-8") == f"[{path}]"


@pytest.mark.parametrize(
    ("path", "typed"),
    [(r"C:\runs\a-1", r"C:\runs\a-1"), (r"C:\Tom Li\a", r'"C:\Tom Li\a"'), ("a&b", '"a&b"'), ("a,b", '"a,b"')],
)
def test_windows_gets_double_quotes_where_it_needs_any(monkeypatch, path, typed):
    monkeypatch.setattr(shell, "sys", SimpleNamespace(platform="win32"))
    assert shell.quoted(path) == typed


def test_the_next_step_can_be_pasted(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.kmodel").write_bytes(detector())
    _, _, command = run_cli("pack", "a.kmodel", "--out", "my model.kfpkg").stdout.partition("Next: ")
    assert shlex.split(command) == ["kpukit", "flash", "my model.kfpkg"]
