"""Finding Python 3.10 and installing nncase, with stand-ins for pyenv, uv's download and the package index."""

import hashlib
import json
import os
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import uv

import kpukit
from kpukit.compiler import environment, programs
from kpukit.compiler.environment import ensure_compiler
from kpukit.core.errors import CompilerUnavailable
from kpukit.training import pretrained

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")

REAL_UV = uv.find_uv_bin()
WORKING = "def test_target(name): return True"


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture(scope="module")
def real_python():
    return ensure_compiler().resolve()


class Computer:
    """One with no internet, no cache, and only a pyenv shim that fails."""

    def __init__(self, folder, monkeypatch, python):
        self.folder, self.python = folder, python
        script(folder / "shims" / "python3.10", "echo 'pyenv: python3.10: command not found' >&2; exit 127")
        self.uv_downloads_by("echo 'error: no route to the download' >&2; exit 2")
        monkeypatch.setattr(uv, "find_uv_bin", lambda: folder / "uv")
        monkeypatch.setattr(pretrained, "URL", (folder / "no weights").as_uri())
        for name in [name for name in os.environ if name.startswith(("PIP_", "KPUKIT_", "UV_"))]:
            monkeypatch.delenv(name)
        places = {"KPUKIT_CACHE": "cäche", "PYENV_ROOT": "pyenv", "PIP_FIND_LINKS": "wheels", "KERAS_HOME": "keras"}
        for name, value in (places | {"PATH": "shims", "UV_PYTHON_INSTALL_DIR": "uv pythons"}).items():
            monkeypatch.setenv(name, str(folder / value))
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)

    def uv_downloads_by(self, commands):
        """The real uv finds Pythons, and these shell commands stand in for its download."""
        script(self.folder / "uv", f'if [ "$2" = find ]; then exec "{REAL_UV}" "$@"; fi\n{commands}')

    def install_python(self, path, python=None):
        link = self.folder / path
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(python or self.python)
        return link

    def offer_python(self):
        home = self.folder / "download"
        script(home / "bin" / "python3.10", f'exec "{self.python}" "$@"')
        self.uv_downloads_by(f'/bin/mkdir -p "$6" && /bin/cp -R "{home}" "$6/$7"')

    def offer_nncase(self, source=WORKING):
        (self.folder / "wheels").mkdir()
        for name, version in (requirement.split("==") for requirement in environment.REQUIREMENTS):
            with zipfile.ZipFile(self.folder / "wheels" / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
                wheel.writestr(f"{name}.py", source)
                info = f"{name}-{version}.dist-info"
                wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
                wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
                wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def computer(tmp_path, monkeypatch, real_python):
    return Computer(tmp_path, monkeypatch, real_python)


@pytest.mark.parametrize("place", ["pyenv/versions/3.10.13/bin/python3.10", "later/python3.10"])
def test_python_is_found_past_a_failing_shim(computer, monkeypatch, place):
    python = computer.install_python(place)
    monkeypatch.setenv("PATH", str(computer.folder / "later"))
    monkeypatch.setenv("PATH", str(computer.folder / "shims"), prepend=os.pathsep)
    assert programs.find_python(environment.python_downloads(), environment.SILENT) == python


def test_another_python_under_that_name_is_passed_over(computer, monkeypatch):
    computer.install_python("first/python3.10", os.path.realpath(sys.executable))
    python = computer.install_python("later/python3.10")
    monkeypatch.setenv("PATH", os.pathsep.join(str(computer.folder / name) for name in ("first", "later")))
    assert programs.find_python(environment.python_downloads(), environment.SILENT) == python


def test_setup_from_python(computer):
    python = computer.install_python("pyenv/versions/3.10.13/bin/python3.10")
    computer.offer_nncase()
    assert kpukit.setup() == kpukit.Installation(python, weights=None, archive=None)
    with pytest.raises(kpukit.KpukitError, match="Give `source`"):
        kpukit.setup(source=str(computer.folder / "missing.zip"))


def test_two_at_once_install_once_and_later_need_no_index(computer, monkeypatch):
    python = computer.install_python("pyenv/versions/3.10.13/bin/python3.10")
    computer.offer_nncase()
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: ensure_compiler(), range(2))) == [python, python]
    monkeypatch.delenv("PIP_FIND_LINKS")
    assert ensure_compiler() == python


def test_no_python_to_be_had(computer, run_cli):
    result = run_cli("setup")
    assert result.exit_code == 1
    assert "no route to the download" in result.stderr and "install Python 3.10" in result.stderr


@pytest.mark.parametrize(("named", "cause"), [(sys.executable, r"it is CPython 3\.1[^0]"), ("nowhere", "No such file")])
def test_a_named_python_that_will_not_do(computer, monkeypatch, named, cause):
    monkeypatch.setenv("KPUKIT_NNCASE_PYTHON", named)
    with pytest.raises(CompilerUnavailable, match=f"KPUKIT_NNCASE_PYTHON.*{cause}"):
        ensure_compiler()


@pytest.mark.skipif(sys.platform != "linux", reason="a Mac has Rosetta")
def test_another_processor(computer, monkeypatch):
    monkeypatch.setattr(programs.platform, "machine", lambda: "aarch64")
    with pytest.raises(CompilerUnavailable, match="only for x86-64"):
        ensure_compiler()


def test_a_failed_install_leaves_nothing_behind(computer):
    computer.offer_python()
    with pytest.raises(CompilerUnavailable, match=r"No matching distribution.*kpukit setup"):
        ensure_compiler()
    assert not environment.packages().exists()


def test_a_missing_system_library(computer):
    computer.offer_python()
    computer.offer_nncase("raise ImportError('libgomp.so.1: cannot open shared object file')")
    with pytest.raises(CompilerUnavailable, match="apt install libgomp1"):
        ensure_compiler()


def test_an_archive_sets_up_a_computer_with_no_internet(computer, run_cli, monkeypatch):
    computer.offer_python()
    computer.offer_nncase()
    (computer.folder / "cäche").mkdir()
    (computer.folder / "cäche" / pretrained.NAME).write_bytes(b"weights")
    monkeypatch.setattr(pretrained, "SHA256", hashlib.sha256(b"weights").hexdigest())
    archive = computer.folder / "kpukit.zip"
    assert run_cli("setup", "--save", archive).exit_code == 0
    assert "exists already" in run_cli("setup", "--save", archive).stderr

    pupil = Computer(computer.folder / "pupil", monkeypatch, computer.python)
    facts = json.loads(run_cli("setup", "--from", archive, "--json").stdout)
    assert facts["python"].startswith(str(pupil.folder))
    assert (pupil.folder / "cäche" / pretrained.NAME).read_bytes() == b"weights"

    archive.write_bytes(archive.read_bytes()[:500])
    assert "not a whole archive" in run_cli("setup", "--from", archive).stderr
    assert "Warning" not in run_cli("setup").stderr  # the damaged archive took nothing away
