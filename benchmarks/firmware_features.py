"""What each feature adds to a frame of main.py's, on a real firmware image.

    python benchmarks/firmware_features.py IMAGE MODEL PICTURE

MODEL is a detector. Each helper's app has an event in every tenth frame. The times are the emulated board's.
"""

import socketserver
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from firmware_stages import measure

from kpukit.cli.output import print_table
from kpukit.device.models import read_model

_JOINING_FRAMES = 150  # in which Wi-Fi connects
_APP = "from kpukit_board import {kind}\nhelper = {kind}({arguments})\ndef on_frame(frame):\n    {call}\n"
_EVENT = "if frame.number % 10 == 0: helper."
_HELPERS = {
    "PanTilt": ("'D2', 'D3'", "helper.follow(frame.boxes[0])"),
    "EventLog": ("'count'", _EVENT + "add(len(frame.boxes))"),
    "Mqtt": ("'localhost', {port}", _EVENT + "publish('count', len(frame.boxes))"),
    "Http": ("'http://localhost:{port}/'", _EVENT + "post(len(frame.boxes))"),
}
_MQTT_CONNECT, _MQTT_PUBLISH = 1, 3


class _Agreeable(socketserver.BaseRequestHandler):
    """Says yes to each HTTP request, and to MQTT's connection and short messages."""

    def handle(self) -> None:
        while data := self.request.recv(4096):
            if data.startswith(b"POST"):
                self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            elif data[0] >> 4 == _MQTT_CONNECT:
                self.request.sendall(b"\x20\x02\x00\x00")
            elif data[0] >> 4 == _MQTT_PUBLISH:
                packet_id = data[4 + data[3] :][:2]  # after the topic
                self.request.sendall(b"\x40\x02" + packet_id)


def features(model: str, folder: Path, port: int) -> dict[str, dict[str, Any]]:
    """The options of `measure` for each row. The apps are written to `folder`."""
    rules = tuple((label, "GO") for label in read_model(model).require_card().labels)
    (folder / "empty.py").write_text("def on_frame(frame):\n    pass\n")
    rows: dict[str, dict[str, Any]] = {
        "none": {},
        "--track": {"settings": {"track": True}},
        "--count-line": {"settings": {"count_line": (160, 0, 160, 240)}},
        "--tx-pin": {"settings": {"tx_pin": 21}},
        "--on": {"settings": {"on": rules}},
        "an empty app": {"app": folder / "empty.py"},
    }
    (folder / "wifi.txt").write_text("name=home\npassword=benchmark\n")
    (folder / "card").mkdir()
    for kind, (arguments, call) in _HELPERS.items():
        app = folder / f"with_{kind.lower()}.py"
        app.write_text(_APP.format(kind=kind, arguments=arguments.format(port=port), call=call))
        rows[kind] = {"app": app}
    rows["EventLog"]["sd"] = folder / "card"
    rows["Mqtt"]["warm_up"] = rows["Http"]["warm_up"] = _JOINING_FRAMES
    return rows


def main(image: str, model: str, picture: str) -> None:
    """Print the table."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Agreeable) as server,
    ):
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rows = features(model, Path(scratch), server.server_address[1])
        figures = {name: measure(image, model, picture, **options) for name, options in rows.items()}
        server.shutdown()
    plain_ms = figures["none"]["all but the spare"]
    table = [
        (name, f"{row['all but the spare'] - plain_ms:.1f}", f"{row['frames a second']:.1f}")
        for name, row in figures.items()
    ]
    print_table(("", f"ms added to {plain_ms:.1f}", "frames a second"), table)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
