"""Fetching the ImageNet weights, from a server on this computer."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kpukit.training import pretrained
from kpukit.training.pretrained import NAME, WeightsUnavailable, fetch_weights

WEIGHTS = b"weights"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if self.server.status is None:
            self.server.closing.wait()
            return
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It answers with its `status` and `content`. With no status, it never answers."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.status, server.content = 200, WEIGHTS
    server.requests = 0
    server.closing = threading.Event()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("KPUKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    monkeypatch.setattr(pretrained, "URL", f"http://127.0.0.1:{server.server_port}/{NAME}")
    monkeypatch.setattr(pretrained, "SHA256", hashlib.sha256(WEIGHTS).hexdigest())
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


def test_the_weights_are_downloaded_once_into_the_cache(server, tmp_path):
    assert fetch_weights() == fetch_weights() == tmp_path / "cache" / NAME
    assert (fetch_weights().read_bytes(), server.requests) == (WEIGHTS, 1)


def test_keras_s_copy_is_checked_and_used_with_no_download(server, tmp_path):
    copy = tmp_path / "keras" / "models" / NAME
    copy.parent.mkdir(parents=True)
    copy.write_bytes(b"other")
    with pytest.raises(WeightsUnavailable, match="fail their checksum"):
        fetch_weights()
    copy.write_bytes(WEIGHTS)
    assert (fetch_weights().read_bytes(), server.requests) == (WEIGHTS, 0)


@pytest.mark.parametrize(
    ("status", "words"),
    [(200, "fail their checksum"), (404, r"could not be downloaded \(404"), (None, r"downloaded \(timed out\)")],
)
def test_a_failed_download_is_explained_and_leaves_nothing(server, tmp_path, monkeypatch, status, words):
    server.status, server.content = status, b"Please log in to the school's network."
    if status is None:
        monkeypatch.setattr(pretrained, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(WeightsUnavailable, match=f"{words}.*kpukit setup"):
        fetch_weights()
    assert os.listdir(tmp_path / "cache") == []
