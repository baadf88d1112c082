"""Posts events as JSON to a web server, on a connection each."""

import utime

from sender import Sender, ServerTrouble, json_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from chores import Job

HTTP_SCHEME = "http://"
HTTP_PORT = 80
STATUS_LINE_BYTES = len("HTTP/1.1 200")
TRY_LATER_STATUSES = (408, 429)  # and all from 500


class Http(Sender):
    """Posts to one URL. No message shows its path or the headers, as they may hold a key.

    Args:
        url: Such as "http://192.168.1.20:8000/events". There is no https.
        headers: More headers for each request, as a dict.
        keep: The most events to keep while they cannot be sent.

    Raises:
        ValueError: If the URL or a header cannot be sent.
    """

    def __init__(self, url: str, headers: "dict[str, str] | None" = None, keep: int = 100) -> None:
        if not url.lower().startswith(HTTP_SCHEME):
            raise ValueError("The URL must start with http://. The board has no https.")
        rest = url[len(HTTP_SCHEME) :].partition("#")[0]
        server = rest.partition("/")[0].partition("?")[0]
        target = rest[len(server) :].replace(" ", "%20")
        host, _, port = server.partition(":")
        if "@" in server or (port and not port.isdigit()):
            raise ValueError("Write the URL as http://HOST:PORT/PATH, and put any login in `headers`.")
        lines = ["POST %s HTTP/1.1" % (target if target[:1] == "/" else "/" + target), "Host: " + server]
        lines += ["%s: %s" % header for header in (headers or {}).items()]
        if any("\r" in line or "\n" in line for line in lines):
            raise ValueError("The URL and each header must be one line of text.")
        lines += ["Content-Type: application/json", "Connection: close", "Content-Length: "]
        self.head = "\r\n".join(lines).encode()
        self.url = url
        super().__init__(host, int(port or HTTP_PORT), keep)

    def post(self, data: "Any") -> None:
        """Queue a dict, or anything else that JSON can hold."""
        body = json_bytes(data)
        self.enqueue(self.url, body, self.head + ("%d\r\n\r\n" % len(body)).encode() + body)

    def converse(self) -> "Job":
        """Post the oldest event, and read the status of the answer."""
        while not self.queue:
            yield None
        yield from self.connect()
        yield from self.send(self.take_next())
        asked_at = utime.ticks_ms()
        reply = b""
        while len(reply) < STATUS_LINE_BYTES:
            reply += yield from self.receive(asked_at)
        digits = reply[STATUS_LINE_BYTES - 3 : STATUS_LINE_BYTES]
        if not reply.startswith(b"HTTP/") or not digits.isdigit():
            raise ServerTrouble("%s does not speak HTTP." % self.host)
        status = int(digits)
        if status >= 500 or status in TRY_LATER_STATUSES:
            raise ServerTrouble("the server answered %d. Trying again." % status)
        self.settle_oldest()
        if status >= 300:
            self.dropped += 1
            self.report("the server answered %d, so the event is dropped. Check the URL." % status)
