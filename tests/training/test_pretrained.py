"""Fetching the ImageNet weights, from a server on this computer."""

import hashlib
import os

import pytest

from kpukit.core import downloads
from kpukit.training import pretrained
from kpukit.training.pretrained import NAME, WeightsUnavailable, fetch_weights
from support.server import mirror

WEIGHTS = b"weights"


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    monkeypatch.setattr(pretrained, "SHA256", hashlib.sha256(WEIGHTS).hexdigest())
    with mirror(monkeypatch, tmp_path / "cache", WEIGHTS) as server:
        yield server


def test_the_weights_are_downloaded_once_into_the_cache(server, tmp_path):
    assert fetch_weights() == fetch_weights() == tmp_path / "cache" / NAME
    assert (fetch_weights().read_bytes(), len(server.requests)) == (WEIGHTS, 1)


def test_keras_s_copy_is_used_with_no_download_if_it_is_that_network(server, tmp_path, shared):
    copy = tmp_path / "keras" / "models" / NAME
    copy.parent.mkdir(parents=True)
    whole = (shared / "weights" / NAME).read_bytes()
    copy.write_bytes(whole)
    assert (fetch_weights(), len(server.requests)) == (copy, 0)
    for other in (whole[:900_000], (shared / "weights" / "mobilenet_2_5_224_tf_no_top.h5").read_bytes()):
        copy.write_bytes(other)
        assert fetch_weights() == tmp_path / "cache" / NAME


@pytest.mark.parametrize(
    ("status", "words"),
    [(200, "fails its checksum"), (404, r"\.h5 \(404"), (None, r"\.h5 \(timed out\)")],
)
def test_a_failed_download_is_explained_and_leaves_nothing(server, tmp_path, monkeypatch, status, words):
    server.status, server.content = status, b"Please log in to the school's network."
    if status is None:
        monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(WeightsUnavailable, match=f"{words}.*kpukit setup"):
        fetch_weights()
    assert os.listdir(tmp_path / "cache") == []
