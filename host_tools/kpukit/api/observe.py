"""What an app's helpers did in a simulation, for a user's tests."""

import ast
import json
from typing import Any, NamedTuple

from kpukit.api.simulate import Simulation
from kpukit.core.errors import KpukitError
from kpukit.device.settings import pin_number
from kpukit.virtual.pin_report import servo_angle
from kpukit.virtual.pins import PIN_COUNT, Signal

_OUTBOX = "/flash/outbox.txt"  # MOCK_OUTBOX of firmware/helpers/wifilink.py


class SentEvent(NamedTuple):
    """One thing that an app published or posted.

    Attributes:
        to: The MQTT topic, or the URL.
        payload: The bytes that a board would send.
    """

    to: str
    payload: bytes

    def json(self) -> Any:
        """The payload, read as JSON."""
        return json.loads(self.payload)


def sent_events(run: Simulation) -> list[SentEvent]:
    """List what an app's `Mqtt` and `Http` were given on the mock, which has no Wi-Fi.

    Args:
        run: A run without `firmware`. On real firmware the events go to their server.

    Returns:
        The events, the oldest first.

    Raises:
        KpukitError: If the run made no `Mqtt` or `Http` on the mock.

    Example:
        >>> settings = kpukit.Settings(only=("person",), count_line=(160, 0, 160, 240))
        >>> run = kpukit.simulate(model="voc20", source="door.mp4", app="counter.py", settings=settings)
        >>> assert kpukit.sent_events(run)[-1].json() == {"in": 1, "out": 0}
    """
    if _OUTBOX not in run.board.files:
        raise KpukitError("This run kept no events. It must make an Mqtt or an Http, and run without `firmware`.")
    return [SentEvent(*ast.literal_eval(line.decode())) for line in run.board.files[_OUTBOX].splitlines()]


def servo_angles(run: Simulation, pin: str | int) -> list[float]:
    """List where a servo was sent.

    Args:
        run: A run on the mock or on real firmware.
        pin: The servo's pin, such as "D2".

    Returns:
        Each angle that it took, in degrees, for a servo that takes pulses of 0.5 to 2.5 ms.

    Raises:
        KpukitError: If there is no such pin.

    Example:
        >>> run = kpukit.simulate(model="face", source="left.jpg", app="follow.py")
        >>> assert kpukit.servo_angles(run, "D2")[-1] < 90
    """
    angles = (servo_angle(signal) for _, signal in pin_history(run, pin))
    return [angle for angle in angles if angle is not None]


def pin_history(run: Simulation, pin: str | int) -> list[tuple[float, Signal]]:
    """Each signal that a pin carried, and the second at which it began.

    Raises:
        KpukitError: If there is no such pin.
    """
    number = pin_number(pin)
    if not 0 <= number < PIN_COUNT:
        raise KpukitError(f"The board has no pin {pin!r}. Give a name from D2 to D13.")
    return run.pins[number].history
