"""Logs each new object on the SD card, with a snapshot.

kpukit deploy voc20 --track --app log_events.py
"""

from kpukit_board import EventLog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from apprunner import AppFrame

log = EventLog("label", "id", "score")
# The ids of the last few objects.
logged = []  # type: list[int]


def on_frame(frame: "AppFrame") -> None:
    for box in frame.boxes:
        if box.id is not None and box.id not in logged:
            log.add(box.label, box.id, round(box.score, 2), image=frame.image)
            logged.append(box.id)
    del logged[:-100]
