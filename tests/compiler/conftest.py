import numpy as np
import pytest

from kpukit.media.pictures import write_picture


@pytest.fixture(scope="module")
def greys(tmp_path_factory):
    """Dark pictures in folder 2 and bright ones in folder 10, which Keras numbers first."""
    folder, random = tmp_path_factory.mktemp("greys"), np.random.default_rng(0)
    for name, level in (("2", 40), ("10", 170)):
        for number in range(10):
            write_picture(folder / name / f"{number}.png", random.integers(level, level + 50, (16, 16, 3), np.uint8))
    return folder
