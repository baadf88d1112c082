"""Turns the camera to follow a face, with a pan servo on D2 and a tilt servo on D3.

kpukit deploy face --app follow_face.py
"""

from kpukit_board import PanTilt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from apprunner import AppFrame

head = PanTilt("D2", "D3")  # if it turns away from you, add reverse_pan=True or reverse_tilt=True


def on_frame(frame: "AppFrame") -> None:
    nearest = max(frame.boxes, key=lambda box: box.w * box.h) if frame.boxes else None
    head.follow(nearest)
