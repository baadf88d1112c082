"""A pytest plugin whose `maixpy` fixture boots a script on a simulated board, and whose `app` fixture tries an app.

docs/maixpy.md and docs/apps.md have examples.

pytest loads this in every project where kpukit is installed, so it imports the simulator only when a test asks.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from kpukit.api.run_app import AppRun
    from kpukit.api.simulate import Simulation
    from kpukit.media.sources import CameraSource
    from kpukit.virtual.installing import BoardModels


def pytest_addoption(parser: pytest.Parser) -> None:
    """Give pytest the option that runs a whole suite on real firmware."""
    parser.getgroup("kpukit").addoption(
        "--kpukit-firmware",
        metavar="IMAGE",
        help="Run the maixpy fixture's scripts on this real MaixPy or CanMV image, and not on the mock.",
    )


@pytest.fixture
def maixpy(pytestconfig: pytest.Config) -> Callable[..., "Simulation"]:
    """`maixpy(script, pictures, model=...)` runs a MaixPy script and gives its LCD frames, UART bytes and pins.

    The test fails if the script raises or would crash the board, unless `check=False`. `firmware` is a real image
    to run on, or None for the mock; left out, it is that of pytest's --kpukit-firmware. Other keywords are those of
    `kpukit.simulate`.
    """
    from kpukit.api.simulate import simulate

    suites_firmware = _suites_firmware(pytestconfig)

    def boot(
        script: str | Path | None,
        pictures: "CameraSource | None" = None,
        model: "BoardModels | None" = None,
        *,
        firmware: str | Path | None = suites_firmware,
        check: bool = True,
        **options: Any,
    ) -> "Simulation":
        run = simulate(script, model, pictures, firmware=firmware, **options)
        if check and run.failure:
            pytest.fail(run.failure, pytrace=False)
        return run

    return boot


@pytest.fixture
def app() -> Callable[..., "AppRun"]:
    """`app("my.py", frames, track=True)` runs an app on the boxes of each frame, with no model.

    It is `kpukit.run_app`. The test fails if the app raises, unless `check=False`.
    """
    from kpukit.api.run_app import run_app

    return run_app


def _suites_firmware(config: pytest.Config) -> str | Path | None:
    """A build's name, or a file. A file's path is made whole, since a test may change the current folder."""
    given: str | None = config.getoption("kpukit_firmware", None)
    if not given:
        return None
    path = config.invocation_params.dir / Path(given).expanduser()
    return path if path.exists() else given
