"""Broken installations, made by putting a faulty stand-in ahead of the real library, and the versions that we allow."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import kpukit
from kpukit.compiler import libraries, redistributable
from kpukit.core import arm32
from kpukit.core.errors import KpukitError

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
NEEDED = {requirement.name: requirement for requirement in map(Requirement, PROJECT["dependencies"])}
PYTHONS = [classifier.split()[-1] for classifier in PROJECT["classifiers"] if "Python :: 3." in classifier]

RAISES = "raise AttributeError('no _tf_api_names')"
posix = pytest.mark.skipif(sys.platform == "win32", reason="the crashes are POSIX signals")


def dies_of(signal):
    no_core_file = "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    return f"import resource, signal; {no_core_file}; signal.raise_signal(signal.{signal})"


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Install a module that this process, and any that it starts, finds first."""
    packages = tmp_path / "packages"
    packages.mkdir()
    monkeypatch.setenv("KPUKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(packages), prepend=os.pathsep)
    monkeypatch.syspath_prepend(packages)

    def install(module, source):
        (packages / module).mkdir(exist_ok=True)
        (packages / module / "__init__.py").write_text(source)

    return install


def run_kpukit(*arguments):
    return subprocess.run([sys.executable, "-m", "kpukit", *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("module", "subject", "package"),
    [("tensorflow", "training", "tensorflow"), ("numpy", "libraries", "numpy"), ("PIL", "libraries", "pillow")],
)
def test_doctor_names_a_broken_library_and_the_line_to_type(stand_in, tmp_path, module, subject, package):
    stand_in(module, RAISES)
    result = run_kpukit("doctor", "--json", "--port", tmp_path / "no port")
    (check,) = (check for check in json.loads(result.stdout)["checks"] if check["subject"] == subject)
    assert (result.returncode, check["status"]) == (1, "fault")
    assert check["text"].startswith(f"{package} cannot be imported (AttributeError: no _tf_api_names).")
    assert re.search(f'-m pip install --force-reinstall "{package}[<>]', check["text"])


def test_doctor_from_python_stops_at_a_broken_library(stand_in, tmp_path):
    stand_in("numpy", RAISES)
    (finding,) = kpukit.doctor(str(tmp_path / "no port"))
    assert isinstance(finding, kpukit.Finding)
    assert (finding.subject, finding.status) == ("libraries", "fault")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (RAISES, "no _tf_api_names"),
        pytest.param(dies_of("SIGSEGV"), "Python crashed", marks=posix),
        pytest.param(dies_of("SIGILL"), "this processor lacks", marks=posix),
    ],
)
def test_a_broken_tensorflow_is_an_error_and_no_crash(stand_in, source, words):
    stand_in("tensorflow", source)
    result = subprocess.run([sys.executable, "-c", "import kpukit.compiler.backend"], capture_output=True, text=True)
    assert result.returncode == 1
    assert re.match(f"kpukit.core.errors.KpukitError: tensorflow .*{words}", result.stderr.splitlines()[-1])


def test_the_first_cause_is_told_and_not_the_advice_around_it(stand_in):
    stand_in("wrapped", "try:\n import lost_part\nexcept ImportError:\n raise ImportError('Read\\nour\\nwebsite')")
    with pytest.raises(KpukitError, match=r"\(ModuleNotFoundError: No module named 'lost_part'\)"):
        libraries.check_imports({"wrapped": "wrapped"})


@pytest.mark.parametrize(("lost", "words"), [("msvcp140.dll", "Redistributable is missing.*https://"), ("", "-m pip")])
def test_windows_is_told_of_the_redistributable_only_if_it_is_missing(stand_in, monkeypatch, lost, words):
    def load(library):
        if library == lost:
            raise FileNotFoundError(library)

    monkeypatch.setattr(redistributable, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(redistributable, "ctypes", SimpleNamespace(CDLL=load))
    stand_in("native", "raise ImportError('DLL load failed while importing native')")
    with pytest.raises(KpukitError, match=words):
        libraries.check_imports({"native": "native"})


def test_a_sound_tensorflow_is_tried_once_and_again_after_an_install(stand_in, tmp_path, monkeypatch):
    log = tmp_path / "imports"
    stand_in("tensorflow", f"open({str(log)!r}, 'a').write('x')")
    stand_in("keras", "")
    monkeypatch.delitem(sys.modules, "tensorflow", raising=False)

    def imports_after_a_new_start():
        libraries._import_each.cache_clear()
        libraries.check_tensorflow()
        return len(log.read_text())

    assert [imports_after_a_new_start(), imports_after_a_new_start()] == [1, 1]
    os.utime(tmp_path / "packages", (0, 0))
    assert imports_after_a_new_start() == 2


def test_only_tensorflows_advice_to_use_compat_v1_is_dropped(monkeypatch):
    from kpukit.compiler.backend import tf

    logged = []
    monkeypatch.setattr(tf.get_logger(), "callHandlers", logged.append)
    tf.get_logger().warning("The name %s is deprecated. Please use %s instead.", "tf.nn.a", "tf.compat.v1.nn.a")
    tf.get_logger().warning("Memory is short.")
    assert [record.getMessage() for record in logged] == ["Memory is short."]


def test_no_tensorflow_is_told_from_a_broken_one(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(libraries.TensorFlowMissing, match=f"Python {PYTHONS[0]} to {PYTHONS[-1]}"):
        libraries.check_tensorflow()


def test_every_dependency_has_a_floor_and_a_ceiling():
    operators = {name: {bound.operator for bound in requirement.specifier} for name, requirement in NEEDED.items()}
    assert [name for name, found in operators.items() if found not in ({">=", "<"}, {"=="})] == ["pip"]
    assert "2.6.0" not in NEEDED["numpy"].specifier


def test_doctor_tries_every_library_that_it_does_not_itself_run_on():
    tried = {*libraries.everyday().values(), *libraries.TRAINING.values()}
    assert set(NEEDED) - tried == {"click", "filelock", "lazy-loader", "platformdirs", "pip", "uv"}


@pytest.mark.parametrize("processor", ["armv6l", "armv7l", "armv8l"])
def test_32_bit_arm_gets_the_libraries_that_doctor_expects_there(monkeypatch, processor):
    machine = {"sys_platform": "linux", "platform_machine": processor}
    left_out = {name for name, each in NEEDED.items() if each.marker and not each.marker.evaluate(machine)}
    assert left_out | {"h5py"} == {*arm32.LEFT_OUT.values(), "keras", "tensorflow"}  # h5py comes with Keras
    monkeypatch.setattr(arm32, "is_arm32", lambda: True)
    assert not left_out & set(libraries.everyday().values())


@pytest.mark.parametrize("python", PYTHONS)
def test_each_python_has_one_pin_for_each_dependency_within_its_bounds(python):
    machine = {"python_version": python, "python_full_version": f"{python}.0"}
    machine |= {"sys_platform": "linux", "platform_machine": "x86_64"}
    lines = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    pins = [pin for pin in pins if pin.marker is None or pin.marker.evaluate(machine)]
    extras = PROJECT["optional-dependencies"]
    for wanted in map(Requirement, PROJECT["dependencies"] + extras["emulator"] + extras["dev"]):
        is_for_linux = wanted.marker is None or wanted.marker.evaluate(machine)
        if is_for_linux and wanted.name not in ("pip", "h5py", "kpukit"):  # the Makefile leaves these unpinned
            ((bound,),) = (pin.specifier for pin in pins if pin.name == canonicalize_name(wanted.name))
            assert bound.version in wanted.specifier


@pytest.mark.parametrize(("version", "status"), [((3, 10), 1), ((3, 11), 0), ((3, 14), 0), ((3, 15), 1)])
def test_make_stops_with_advice_on_a_python_that_cannot_train(version, status):
    script = ROOT / ".ci" / "pythons.py"
    code = f"import runpy, sys; check = runpy.run_path({str(script)!r})['check']; sys.version_info = {version}; check()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, "make demo PYTHON=python3.14" in result.stderr) == (status, bool(status))


def test_the_readme_names_the_supported_pythons():
    assert f"Python {PYTHONS[0]} to {PYTHONS[-1]} and make" in (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_wheel_holds_every_package():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
    found = set()
    for package, folder in setuptools["package-dir"].items():
        for path in (ROOT / folder).rglob("*.py"):
            found.add(".".join([package, *path.parent.relative_to(ROOT / folder).parts]))
    assert found <= set(setuptools["packages"])
