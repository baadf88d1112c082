"""A pytest plugin whose `maixpy` fixture boots a script on a simulated board. docs/maixpy.md has examples.

pytest loads this in every project where kpukit is installed, so it imports the simulator only when a test asks.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from kpukit.api.simulate import Simulation
    from kpukit.media.sources import CameraSource
    from kpukit.virtual.installing import BoardModels


@pytest.fixture
def maixpy() -> Callable[..., "Simulation"]:
    """`maixpy(script, pictures, model=...)` runs a MaixPy script and gives its LCD frames, UART bytes and pins.

    The test fails if the script raises or would crash the board, unless `check=False`. Other keywords are those of
    `kpukit.simulate`.
    """
    from kpukit.api.simulate import simulate

    def boot(
        script: str | Path | None,
        pictures: "CameraSource | None" = None,
        model: "BoardModels | None" = None,
        *,
        check: bool = True,
        **options: Any,
    ) -> "Simulation":
        run = simulate(script, model, pictures, **options)
        if check and run.failure:
            pytest.fail(run.failure, pytrace=False)
        return run

    return boot
