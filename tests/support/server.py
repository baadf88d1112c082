"""A web server on this computer, from which kpukit downloads in place of the internet."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.status is None:
            self.server.closing.wait()
            return
        self.send_response(self.server.status)
        if self.server.promised_length:
            self.send_header("Content-Length", self.server.promised_length)
        self.end_headers()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@contextmanager
def mirror(monkeypatch, cache, content):
    """Every download goes to this server, and into `cache`.

    It answers with its `status` and `content`, and keeps the paths in `requests`. With no status, it never answers.
    """
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.status, server.content, server.promised_length = 200, content, None
    server.requests = []
    server.closing = threading.Event()
    server.url = f"http://127.0.0.1:{server.server_port}/mirror"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("KPUKIT_MIRROR", server.url + "/")
    monkeypatch.setenv("KPUKIT_CACHE", str(cache))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.closing.set()
        server.shutdown()
        server.server_close()
