"""Posts the labels that are in view whenever they change, and have lasted a while. It needs a wifi.txt beside it.

kpukit deploy voc20 --app post_http.py
"""

from kpukit_board import Http

TYPE_CHECKING = False
if TYPE_CHECKING:
    from apprunner import AppFrame

STEADY_FRAMES = 10

server = Http("http://localhost:8000/events")  # for a real board, write the server's address
recent = []  # type: list[list[str]]
posted = []  # type: list[str]


def on_frame(frame: "AppFrame") -> None:
    labels = sorted(box.label for box in frame.boxes)
    recent.append(labels)
    del recent[:-STEADY_FRAMES]
    if labels != posted and recent.count(labels) == STEADY_FRAMES:
        server.post({"labels": labels})
        posted[:] = labels
