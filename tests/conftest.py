import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from kpukit.cli import cli
from kpukit.core.files import cache_dir

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws literals from whichever of our modules are loaded, so a test would vary with those before it.
providers._get_local_constants = providers.Constants
# A shell's background job starts with Ctrl-C ignored, and passes that on to the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def tests_are_kept_apart(tmp_path_factory):
    """`label` looks for labels in the folders above its own, as far as the temporary folder. Other tests' are there."""
    tempfile.tempdir = str(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """The tests have a cache of their own. They share only the large downloads with the user's, by links."""
    if sys.platform == "win32":  # where making a link needs an administrator
        yield
        return
    users, own = cache_dir().absolute(), tmp_path_factory.mktemp("kpukit-cache")
    for name in ("compiler", "finders"):
        (users / name).mkdir(parents=True, exist_ok=True)
        (own / name).symlink_to(users / name)
    for weights in users.glob("*.h5"):
        (own / weights.name).symlink_to(weights)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KPUKIT_CACHE", str(own))
        yield
    for weights in own.glob("*.h5"):
        if not weights.is_symlink():  # a test has downloaded them
            shutil.copyfile(weights, users / weights.name)


@pytest.fixture(scope="session")
def shared():
    """Public data sets and models, kept beside the checkout because they are not ours to ship."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the public data in ../shared")
    return folder


@pytest.fixture(scope="session")
def run_cli():
    """Run `kpukit ARGS...` in this process. A traceback fails the test; an expected failure is in the result."""
    return lambda *args, **options: CliRunner().invoke(cli, [str(a) for a in args], catch_exceptions=False, **options)
