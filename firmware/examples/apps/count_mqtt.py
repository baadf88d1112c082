"""Counts people who cross the middle of the picture, and publishes the totals. It needs a wifi.txt beside it.

kpukit deploy voc20 --only person --count-line 160,0,160,240 --app count_mqtt.py
"""

from kpukit_board import Mqtt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from apprunner import AppFrame

broker = Mqtt("localhost")  # for a real board, write the broker's address


def on_frame(frame: "AppFrame") -> None:
    for crossing in frame.crossings:
        entered, left = frame.counts[crossing.label]
        broker.publish("door/" + crossing.label, {"in": entered, "out": left}, retain=True)
