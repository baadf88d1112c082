import pytest

from kpukit.labelling import cache, search
from support.finder import DiscFinder


@pytest.fixture
def finder(tmp_path, monkeypatch):
    """The stand-in labelling model, with an empty cache of its own."""
    stand_in = DiscFinder()
    monkeypatch.setattr(search, "open_finder", lambda *_: stand_in)
    monkeypatch.setattr(cache, "cache_dir", lambda: tmp_path / "cache")
    monkeypatch.setattr("kpukit.media.keyframes.cache_dir", lambda: tmp_path / "cache")
    return stand_in
