"""All that an app may import. The board gets one file of this name, with only what the app names."""

from chores import close_all, run_background
from eventlog import EventLog
from httpclient import Http
from mqttclient import Mqtt
from pantilt import PanTilt
from servo import Servo

__all__ = ["EventLog", "Http", "Mqtt", "PanTilt", "Servo", "close_all", "run_background"]
