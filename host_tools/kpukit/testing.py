"""A pytest plugin whose `maixpy` fixture boots a script on a simulated board. docs/maixpy.md has examples."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from kpukit.api.simulate import CameraSource, Simulation
    from kpukit.virtual.maixpy.installing import Models


@pytest.fixture
def maixpy() -> Callable[..., "Simulation"]:
    """`maixpy(script, pictures, model=...)` runs a MaixPy script and gives its LCD frames, UART bytes and pins.

    The test fails if the script raises or would crash the board, unless `check=False`. Other keywords are those of
    `kpukit.api.simulate.simulate`.
    """
    from kpukit.api.simulate import simulate

    def boot(
        script: str | Path | None,
        pictures: "CameraSource | None" = None,
        model: "Models | None" = None,
        *,
        check: bool = True,
        **options: Any,
    ) -> "Simulation":
        run = simulate(script, model, pictures, **options)
        if check and run.failure:
            pytest.fail(run.failure, pytrace=False)
        return run

    return boot
