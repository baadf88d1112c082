"""A hobby servo on a header pin."""

import utime
from fpioa_manager import fm
from machine import PWM, Timer

from chores import Helper, ms_since, open_helpers

SERVO_PINS = (None, None, 21, 22, 23, 24, 32, 15, 14, 13, 12, 11, 10, 3)  # the IO behind D0 to D13; USB has two
SERVO_SLOTS = (4, 5, 6, 7, 0, 1, 2, 3)  # channels of TIMER1 and then of TIMER0, which a user's own PWM takes first
CHANNELS_PER_TIMER = 4
SERVO_HERTZ = 50
PERCENT_PER_MS = SERVO_HERTZ / 10
FULL_TURN = 180
COMMAND_GPIOS = 16
RESET_PIN_OF_GPIOHS0 = 16  # a reset puts each GPIOHS on an IO, in order from this one


class Servo(Helper):
    """A servo that turns from 0 to 180 degrees.

    Args:
        pin: A name from "D2" to "D13".
        start: Its first angle.
        limits: The least and the greatest angle that it may take.
        pulse_ms: The pulses that turn it to 0 and to 180 degrees.

    Attributes:
        angle: Where it was last sent.

    Raises:
        ValueError: If the pin is not free, or the limits make no sense.
    """

    def __init__(
        self,
        pin: str,
        start: float = 90,
        limits: "tuple[float, float]" = (0, FULL_TURN),
        pulse_ms: "tuple[float, float]" = (0.5, 2.5),
    ) -> None:
        if not 0 <= limits[0] <= limits[1] <= FULL_TURN:
            raise ValueError("A servo's limits are two angles from 0 to 180, the lower first.")
        self.pin = free_servo_pin(pin)
        taken = [servo.slot for servo in open_helpers(Servo)]
        free = [slot for slot in SERVO_SLOTS if slot not in taken]
        if not free:
            raise ValueError("The board can drive 8 servos at most.")
        self.slot = free[0]
        self.limits = limits
        self.pulse_ms = pulse_ms
        self.start = self.angle = self.within_limits(start)
        self.back_ms = None  # type: float | None
        self.timer = Timer(self.slot // CHANNELS_PER_TIMER, self.slot % CHANNELS_PER_TIMER, mode=Timer.MODE_PWM)
        self.pwm = PWM(self.timer, freq=SERVO_HERTZ, duty=self.percent(), pin=self.pin)
        super().__init__()

    def turn(self, angle: float, back_after: "float | None" = None) -> None:
        """Go to an angle, or as near as the limits allow. With `back_after`, go back to `start` after those seconds."""
        self.turned_at = utime.ticks_ms()
        self.back_ms = None if back_after is None else back_after * 1000
        angle = self.within_limits(angle)
        if angle != self.angle:
            self.angle = angle
            self.pwm.duty(self.percent())

    def within_limits(self, angle: float) -> float:
        """The nearest angle that is allowed."""
        lowest, highest = self.limits
        return max(lowest, min(highest, angle))

    def percent(self) -> float:
        """The duty cycle for the present angle."""
        shortest, longest = self.pulse_ms
        return (shortest + (longest - shortest) * self.angle / FULL_TURN) * PERCENT_PER_MS

    def step(self) -> None:
        """Go back to `start` when `back_after` has passed."""
        if self.back_ms is not None and ms_since(self.turned_at) >= self.back_ms:
            self.turn(self.start)

    def close(self) -> None:
        """Stop the pulses, so that the servo goes limp."""
        self.pwm.disable()  # not deinit, which stops the clock of the timer's other channels
        fm.unregister(self.pin)


def free_servo_pin(name: str) -> int:
    """The IO number of a header pin that neither another servo nor kpukit's firmware has."""
    digits = str(name).strip().upper().partition("D")[2]
    pin = SERVO_PINS[int(digits)] if digits.isdigit() and int(digits) < len(SERVO_PINS) else None
    if pin is None:
        raise ValueError('A servo needs a pin from "D2" to "D13", not %r.' % (name,))
    taken = [servo.pin for servo in open_helpers(Servo)]
    taken.append(fm.fpioa.get_Pin_num(fm.fpioa.UART1_TX))
    for index in range(COMMAND_GPIOS):
        if pin != RESET_PIN_OF_GPIOHS0 + index:
            taken.append(fm.fpioa.get_Pin_num(fm.fpioa.GPIOHS0 + index))
    if pin in taken:
        raise ValueError("%s already has a servo, a command or the serial line. Choose another pin." % name)
    return pin
