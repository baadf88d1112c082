"""Posts the labels that are in view whenever they change, and have lasted a while. It needs a wifi.txt beside it.

kpukit deploy voc20 --app post_http.py
"""

from kpukit_board import Http

STEADY_FRAMES = 10

server = Http("http://localhost:8000/events")  # for a real board, write the server's address
recent = []  # the labels in each of the last few frames
posted = []


def on_frame(frame):
    labels = sorted(box.label for box in frame.boxes)
    recent.append(labels)
    del recent[:-STEADY_FRAMES]
    if labels != posted and recent.count(labels) == STEADY_FRAMES:
        server.post({"labels": labels})
        posted[:] = labels
