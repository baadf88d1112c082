"""Finding Python 3.10 and installing nncase, with stand-ins for pyenv, uv's download and the package index."""

import hashlib
import json
import os
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import uv

import kpukit
from kpukit.compiler import environment, programs, redistributable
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
        for requirement in environment.REQUIREMENTS:
            self.offer_wheel(requirement, {requirement.partition("==")[0] + ".py": source})

    def offer_wheel(self, requirement, files):
        name, version = requirement.split("==")
        stem = f"{name.replace('-', '_')}-{version}"
        (self.folder / "wheels").mkdir(exist_ok=True)
        with zipfile.ZipFile(self.folder / "wheels" / f"{stem}-py3-none-any.whl", "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)
            wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{stem}.dist-info/RECORD", "")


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


@pytest.fixture
def arm(computer, monkeypatch):
    """That computer, with an Arm processor."""
    if sys.platform != "linux":
        pytest.skip("a Mac has Rosetta")
    monkeypatch.setattr(programs.platform, "machine", lambda: "aarch64")
    computer.offer_python()
    return computer


def test_arm_linux_is_told_how_to_get_qemu(arm):
    with pytest.raises(CompilerUnavailable, match=r"only for x86-64.*apt install qemu-user"):
        ensure_compiler()


def test_arm_linux_runs_the_compiler_in_qemu(arm):
    log = arm.folder / "emulated"
    script(arm.folder / "shims" / "qemu-x86_64", f'echo "$@" >>"{log}"; exec "$@"')
    arm.offer_nncase()
    python = ensure_compiler()
    assert log.read_text().splitlines()[-1].startswith(f"{python} -IXutf8 {environment.worker.__file__}")


def test_arm_linux_with_qemu_and_no_libraries(arm):
    script(arm.folder / "shims" / "qemu-x86_64", 'exec "$@"')
    arm.offer_nncase("raise ImportError('libz.so.1: cannot open shared object file')")
    with pytest.raises(CompilerUnavailable, match="zlib1g:amd64"):
        ensure_compiler()


def test_arm_linux_runs_a_named_python_as_it_is(arm, monkeypatch):
    arm.offer_nncase()
    monkeypatch.setenv("KPUKIT_NNCASE_PYTHON", str(arm.python))
    assert ensure_compiler() == arm.python


@pytest.fixture
def windows(computer, monkeypatch):
    """That computer, where the installer takes itself to be on Windows and nncase wants OpenMP beside it."""
    monkeypatch.setattr(environment, "sys", SimpleNamespace(platform="win32", executable=sys.executable))
    computer.offer_python()
    wants_openmp = "import os; assert open(os.path.dirname(__file__) + '/libomp140.x86_64.dll').read() == 'Intel'"
    computer.offer_nncase(f"{wants_openmp}\n{WORKING}")
    library = "intel_openmp-2023.2.4.data/data/Library/bin/libiomp5md.dll"
    computer.offer_wheel(environment.OPENMP, {library: "Intel", "intel_openmp-2023.2.4.dist-info/LICENSE.txt": "terms"})
    return computer


def test_windows_gets_openmp_with_its_licence_even_in_an_older_cache(windows):
    python = ensure_compiler()
    assert (environment.packages() / "intel-openmp-LICENSE.txt").read_text() == "terms"
    (environment.packages() / "libomp140.x86_64.dll").unlink()
    assert ensure_compiler() == python


def test_an_archive_for_windows_carries_openmp(windows, monkeypatch):
    kpukit.setup(save=windows.folder / "kpukit.zip")
    pupil = Computer(windows.folder / "pupil", monkeypatch, windows.python)
    assert kpukit.setup(source=windows.folder / "kpukit.zip").python.is_relative_to(pupil.folder)


def test_a_compiler_that_lacks_the_redistributable(computer, monkeypatch):
    computer.offer_python()
    computer.offer_nncase("raise ImportError('DLL load failed while importing _nncase')")
    monkeypatch.setattr(redistributable, "is_missing", lambda: True)
    with pytest.raises(CompilerUnavailable, match=r"Redistributable is missing.*vc_redist\.x64\.exe"):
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
