"""Logs each new object on the SD card, with a snapshot.

kpukit deploy voc20 --track --app log_events.py
"""

from kpukit_board import EventLog

log = EventLog("label", "id", "score")
logged = []  # the ids of the last few objects


def on_frame(frame):
    for box in frame.boxes:
        if box.id is not None and box.id not in logged:
            log.add(box.label, box.id, round(box.score, 2), image=frame.image)
            logged.append(box.id)
    del logged[:-100]
