"""The calls that differ between releases of OpenCV."""

import numpy as np
import pytest

from kpukit.media import opencv


@pytest.mark.parametrize("is_old", sorted({True, opencv._IS_OLD}))
def test_looking_up_is_the_same_as_indexing(monkeypatch, is_old):
    monkeypatch.setattr(opencv, "_IS_OLD", is_old)
    rng = np.random.default_rng(0)
    table = rng.integers(256, size=1 << 16, dtype=np.uint8)
    indices = rng.permutation(1 << 16).astype(np.uint16).reshape(64, -1)
    out = np.zeros(indices.shape, np.uint8)
    opencv.look_up(indices, table, out)
    assert np.array_equal(out, table[indices])
