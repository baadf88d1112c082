"""PanTilt in a closed loop: the camera rides on the servos, which take time to move."""

import numpy as np
import pytest

import kpukit
from kpukit.device.settings import HEADER_PINS
from kpukit.virtual.pin_report import servo_angle
from support.helpers import CAMERA, run_with_helpers

SERVO_DEGREES_PER_FRAME = 15  # an SG90 with a small load
# The scene writes the target's place into two white pixels of the top rows, which is all that a detector would give.
FOLLOW = f"""{CAMERA}
class Box:
    w = h = 40
def place(picture, row, size):
    pixels = bytes(picture.to_bytes()[640 * row : 640 * row + 2 * size])
    return pixels.find(b'\\xff') // 2
head = PanTilt('D2', 'D3', **OPTIONS)
for _ in range(FRAMES):
    picture = sensor.snapshot()
    box = Box()
    box.x, box.y = place(picture, 0, 320) - 20, place(picture, 1, 240) - 20
    head.follow(box if box.x >= -20 else None)
    run_background()
close_all()
"""


def follow(folder, targets, image=None, late=2, view=60, signs=(-1, 1), jitter=0, **options):
    """Where the camera points in each frame. A target is the (pan, tilt) that faces it, or None."""
    path = []
    random = np.random.default_rng(0)

    def scene(board):
        facing = np.array([90.0, 90.0])
        for target in targets:
            ordered = np.array([servo_angle(board.pins[HEADER_PINS[pin]].signal) or 90 for pin in ("D2", "D3")])
            facing = facing + np.clip(0.7 * (ordered - facing), -SERVO_DEGREES_PER_FRAME, SERVO_DEGREES_PER_FRAME)
            path.append(facing)
            picture = np.zeros((240, 320, 3), np.uint8)
            if target:
                offset = (target - path[max(0, len(path) - 1 - late)]) * signs * 320 / view
                x, y = np.rint(offset + (160, 120) + random.integers(-jitter, jitter + 1, 2)).astype(int)  # noqa: RUF005
                if 0 <= x < 320 and 0 <= y < 240:
                    picture[0, x] = picture[1, y] = 255
            yield picture

    script = f"OPTIONS, FRAMES = {options}, {len(targets)}\n{FOLLOW}"
    run, _ = run_with_helpers(folder, script, image, prepare=lambda board: board.camera.show(scene(board)))
    return run, np.array(path)


@pytest.mark.parametrize(("late", "view"), [(0, 60), (2, 60), (3, 60), (2, 50), (2, 90)])
def test_it_settles_on_a_target_within_a_second_and_does_not_swing(tmp_path, late, view):
    _, path = follow(tmp_path, [(70, 105)] * 60, late=late, view=view)
    assert np.abs(path[30:] - (70, 105)).max() < 2
    assert path[:, 0].min() > 68.5
    assert path[:, 1].max() < 106.5


def test_it_comes_to_rest_even_with_a_fifth_of_a_second_of_delay(tmp_path):
    _, path = follow(tmp_path, [(70, 105)] * 100, late=6)
    assert np.abs(path[70:] - (70, 105)).max() < 1.5


def test_a_jittering_box_leaves_it_still(tmp_path):
    _, path = follow(tmp_path, [(80, 90)] * 90, jitter=3)
    assert np.ptp(path[45:], axis=0).max() < 0.5


def test_reversed_axes_stop_at_their_limits_and_leave_them_at_once(tmp_path):
    targets = [(115, 75)] * 40 + [(90, 90)] * 25
    limits = {"pan_limits": (80, 100), "tilt_limits": (85, 95)}
    _, path = follow(tmp_path, targets, signs=(1, -1), reverse_pan=True, reverse_tilt=True, **limits)
    assert path[39] == pytest.approx((100, 85), abs=0.1)
    assert path[-1] == pytest.approx((90, 90), abs=1.5)


@pytest.mark.parametrize("image", [None, "minimum"])
def test_it_follows_a_walker_holds_when_they_go_and_then_returns(tmp_path, image):
    walk = [(90 + frame, 90 - frame / 4) for frame in range(40)]  # 30 degrees a second
    run, path = follow(tmp_path, [*walk, *[None] * 55], image, hold=0.5)
    assert np.abs(path[:40] - walk).max() < 10
    assert np.ptp(path[44:52], axis=0).max() < 0.2
    assert path[-1] == pytest.approx((90, 90), abs=0.2)
    assert max(kpukit.servo_angles(run, "D2")) > 120
    assert [run.pins[HEADER_PINS[pin]].signal for pin in ("D2", "D3")] == [None, None]


def test_a_gate_closes_by_itself(tmp_path):
    script = "gate = Servo('d7', start=0, limits=(0, 100))\ngate.turn(170, back_after=1)\nlist(frames(40))"
    run, _ = run_with_helpers(tmp_path, script)
    assert kpukit.servo_angles(run, "D7") == [0, 100, 0]
    (opened, _), (closed, _) = run.pins[15].history[-2:]
    assert closed - opened == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("name", HEADER_PINS)
def test_a_name_is_the_same_pin_as_on_the_pc(tmp_path, name):
    run, _ = run_with_helpers(tmp_path, f"Servo({name!r}, 45)")
    assert kpukit.servo_angles(run, name) == [45]


def test_servos_keep_off_the_firmwares_pins_and_timer(tmp_path):
    script = """
from fpioa_manager import fm
fm.register(21, fm.fpioa.GPIOHS0)
fm.register(22, fm.fpioa.UART1_TX)
for number in (1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 10, 11, 12):
    try:
        Servo('D%d' % number)
    except ValueError as error:
        print(error)
"""
    run, lines = run_with_helpers(tmp_path, script)
    assert [line[:16] for line in lines] == [
        *("A servo needs a ", "D2 already has a", "D3 already has a", "D4 already has a", "The board can dr")
    ]
    timers = {pin.function[:6] for pin in run.pins if pin.pwm}
    assert (timers, run.pins[21].function, run.pins[22].function) == ({"TIMER0", "TIMER1"}, "GPIOHS0", "UART1_TX")
