"""The flash chip and the LCD's controller, each against a plain model that works a byte or a pixel at a time."""

import random
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.device.flashmap import FLASH_SIZE
from kpukit.virtual.clock import Clock
from kpukit.virtual.halts import Crash
from kpukit.virtual.parts.lcd import St7789
from kpukit.virtual.parts.nor_flash import NorFlash
from kpukit.virtual.screen import Screen

ERASES = {0x20: 1 << 12, 0x52: 1 << 15, 0xD8: 1 << 16}
TOP = FLASH_SIZE - (2 << 16)
CELLS = bytearray(FLASH_SIZE)  # shared, as it takes longer to make than a test does
NOISE = random.Random(0).randbytes(FLASH_SIZE - TOP)


def command(flash, *data, count=0):
    flash.select(True)
    flash.send(bytes(data))
    answer = flash.receive(count // 2) + flash.receive(count - count // 2)
    flash.select(False)
    return answer


operations = st.tuples(
    st.booleans(),
    st.sampled_from([0x02, 0x02, 0x32, *ERASES]),
    st.integers(TOP, FLASH_SIZE - 1),
    st.integers(1, 600).map(lambda length: random.Random(length).randbytes(length)),
)


@given(st.lists(operations, max_size=8))
def test_flash_only_clears_bits_until_it_is_erased_and_only_when_enabled(steps):
    CELLS[TOP:] = NOISE
    expected, changed = bytearray(NOISE), []
    flash = NorFlash(CELLS, changed.append)
    for is_enabled, code, address, data in steps:
        before = bytes(expected)
        changed.clear()
        if is_enabled:
            command(flash, 0x06)
        command(flash, code, *address.to_bytes(3), *(b"" if code in ERASES else data))
        offset = address - TOP
        if is_enabled and code in ERASES:
            start = offset & -ERASES[code]
            expected[start : start + ERASES[code]] = b"\xff" * ERASES[code]
        elif is_enabled:
            latched = {offset & -256 | (offset + index) % 256: byte for index, byte in enumerate(data)}
            for place, byte in latched.items():
                expected[place] &= byte
        different = np.flatnonzero(np.frombuffer(CELLS[TOP:], "u1") != np.frombuffer(expected, "u1"))
        assert not len(different)
        places = TOP + np.flatnonzero(np.frombuffer(before, "u1") != np.frombuffer(expected, "u1"))
        assert not len(places) or (places[0] in changed[0] and places[-1] in changed[0])


@given(st.sampled_from([0x03, 0x0B, 0x3B, 0x6B, 0xBB, 0xEB]), st.integers(1, 300), st.integers(0, 400))
def test_each_kind_of_read_wraps_round_the_end(code, from_end, count):
    CELLS[:400], CELLS[-300:] = NOISE[300:700], NOISE[:300]
    answer = command(NorFlash(CELLS), code, *(FLASH_SIZE - from_end).to_bytes(3), count=count)
    assert answer == NOISE[300 - from_end :][:count]


def test_the_flash_chips_status_and_identity():
    flash = NorFlash(CELLS)
    assert command(flash, 0x9F, count=3) == b"\xc8\x40\x18"
    command(flash, 0x31, 2)
    assert command(flash, 0x35, count=1) == b"\0"
    command(flash, 0x06)
    assert command(flash, 0x05, count=1) == b"\2"
    command(flash, 0x01, 0, 2)
    assert command(flash, 0x05, count=1) + command(flash, 0x35, count=2) == b"\0\2\2"
    with pytest.raises(Crash, match="command 0x77"):
        command(flash, 0x77)


class Panel:
    def __init__(self):
        self.screen, self.is_data = Screen(Clock()), False
        self.lcd = St7789(self.screen, lambda: self.is_data, lambda pixels: None)

    def send(self, code, data, piece=1 << 20):
        self.is_data = False
        self.lcd.send(bytes([code]))
        self.is_data = True
        for start in range(0, len(data), piece):
            self.lcd.send(data[start : start + piece])

    def paint(self, x, y, width, height, data, piece=1 << 20):
        self.send(0x2A, struct.pack(">HH", x, x + width - 1), piece)
        self.send(0x2B, struct.pack(">HH", y, y + height - 1), piece)
        self.send(0x2C, data, piece)


places = st.one_of(st.integers(0, 5), st.integers(225, 245), st.integers(305, 330))


@given(places, places, st.integers(1, 20), st.integers(1, 20), st.integers(0, 900), st.sampled_from([1, 3, 64, 900]))
def test_the_lcd_fills_its_window_row_by_row_however_the_bytes_come(x, y, width, height, length, piece):
    panel = Panel()
    panel.paint(x, y, width, height, NOISE[:length], piece)
    expected = np.zeros((400, 400, 2), np.uint8)
    for index in range(min(length // 2, width * height)):
        expected[y + index // width, x + index % width] = list(NOISE[2 * index : 2 * index + 2])
    assert panel.screen.canvas.tobytes() == expected[:240, :320].tobytes()


@pytest.mark.parametrize(
    ("direction", "shape", "column"),
    [
        (0xA8, (240, 320), 1),
        (0x00, (320, 240), 1),
        (0x60, (240, 320), 1),
        (0xC0, (320, 240), 1),
        (0x20, (240, 320), 318),
    ],
)
def test_the_lcd_turns_and_mirrors(direction, shape, column):
    panel = Panel()
    panel.send(0x36, bytes([direction]))
    panel.paint(1, 2, 1, 1, b"\xff\xff")
    assert panel.screen.canvas.shape == shape
    assert np.argwhere(panel.screen.canvas).tolist() == [[2, column]]


def test_a_window_that_ends_before_it_starts_paints_nothing():
    panel = Panel()
    panel.paint(9, 9, -3, -3, b"\xff" * 8)
    assert not panel.screen.canvas.any()
