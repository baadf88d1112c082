"""Two servos that turn the camera towards a box.

A box says where the target was some frames ago, as pictures take time to arrive and servos to move. Adding its offset
to today's angle would count each move several times, and swing. So it is added to the angle of that earlier frame.
"""

import utime

from chores import ms_since
from servo import Servo

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PICTURE_MIDDLE_X, PICTURE_MIDDLE_Y = 160, 120
LATE_FRAMES = 3  # from an order to a servo until a picture shows the move
SHARE_PER_FRAME = 0.25  # of the way to the target
STILL_PIXELS = 4  # boxes jitter by about this much
HOMING_DEGREES = 1.5  # in each frame


class Axis:
    """One servo of the two, and where it pointed in the last few frames."""

    def __init__(self, pin: str, limits: "tuple[float, float]", degrees_per_pixel: float) -> None:
        self.servo = Servo(pin, sum(limits) / 2, limits)
        self.degrees_per_pixel = degrees_per_pixel
        self.earlier = [self.servo.angle] * LATE_FRAMES

    def chase(self, pixels: int) -> None:
        """Turn towards a target that is so far from the picture's middle."""
        pixels -= max(-STILL_PIXELS, min(STILL_PIXELS, pixels))
        target = self.earlier[0] + pixels * self.degrees_per_pixel
        self.move(SHARE_PER_FRAME * (target - self.servo.angle) if pixels else 0)

    def rest(self, most_degrees: float) -> None:
        """Turn towards the centre, by no more than so much."""
        self.move(max(-most_degrees, min(most_degrees, self.servo.start - self.servo.angle)))

    def move(self, degrees: float) -> None:
        """Turn by so much, and remember the angle before. Call it once in each frame."""
        self.earlier.pop(0)
        self.earlier.append(self.servo.angle)
        self.servo.turn(self.servo.angle + degrees)


class PanTilt:
    """Keeps a box in the middle of the picture. The camera must ride on the servos.

    Args:
        pan: The pin of the servo that turns left and right, such as "D2", or None.
        tilt: The pin of the one that turns up and down, or None.
        pan_limits: Its least and greatest angle. The centre is half-way between them.
        tilt_limits: The same for the other.
        reverse_pan: Set this if a greater angle turns the camera right.
        reverse_tilt: Set this if a greater angle turns the camera up.
        hold: The seconds to wait for a lost target, before going back to the centre.
        view: The degrees that the lens sees from left to right.

    Raises:
        ValueError: If a pin is not free, or the limits make no sense.
    """

    def __init__(
        self,
        pan: "str | None",
        tilt: "str | None" = None,
        pan_limits: "tuple[float, float]" = (10, 170),
        tilt_limits: "tuple[float, float]" = (45, 135),
        reverse_pan: bool = False,
        reverse_tilt: bool = False,
        hold: float = 2,
        view: float = 60,
    ) -> None:
        scale = view / (2 * PICTURE_MIDDLE_X)
        self.axes = (
            Axis(pan, pan_limits, scale if reverse_pan else -scale) if pan else None,
            Axis(tilt, tilt_limits, -scale if reverse_tilt else scale) if tilt else None,
        )
        self.hold_ms = int(hold * 1000)
        self.seen_at = utime.ticks_ms()

    def follow(self, box: "Any") -> None:
        """Call this in every frame, with a box that has `x`, `y`, `w` and `h`, or with None if there is no target."""
        if box is None:
            most_degrees = HOMING_DEGREES if ms_since(self.seen_at) >= self.hold_ms else 0
            for axis in self.axes:
                if axis:
                    axis.rest(most_degrees)
            return
        self.seen_at = utime.ticks_ms()
        offsets = box.x + box.w // 2 - PICTURE_MIDDLE_X, box.y + box.h // 2 - PICTURE_MIDDLE_Y
        for axis, pixels in zip(self.axes, offsets):
            if axis:
                axis.chase(pixels)

    def angles(self) -> "list[float | None]":
        """The pan and the tilt, in degrees."""
        return [axis.servo.angle if axis else None for axis in self.axes]
