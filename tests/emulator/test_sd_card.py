"""The SD card's SPI protocol. `Driver` sends and reads in the order of MaixPy's sdcard.c."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.virtual.parts.fat import FatDisk
from kpukit.virtual.parts.sd_card import SdCard


def block(seed):
    return random.Random(seed).randbytes(512)


class MemoryDisk:
    sectors = 2048

    def __init__(self):
        self.reads = []
        self.written = {}

    def read(self, sector):
        self.reads.append(sector)
        return block(sector)

    def write(self, sector, data):
        self.written[sector] = data


class Driver:
    def __init__(self, disk, piece=512):
        self.card = SdCard(disk)
        self.piece = piece

    def send(self, data):
        for start in range(0, len(data), self.piece):
            self.card.send(data[start : start + self.piece])

    def receive(self, count):
        return b"".join(self.card.receive(min(self.piece, count - start)) for start in range(0, count, self.piece))

    def response(self):
        return next((byte for _ in range(16) for byte in self.receive(1) if byte != 0xFF), 0xFF)

    def command(self, number, argument=0, crc=0):
        self.card.select(True)
        self.send(bytes([0x40 | number]) + argument.to_bytes(4, "big") + bytes([crc]))
        return self.response()

    def end(self):
        self.card.select(False)
        self.send(b"\xff")

    def ask(self, number, argument=0, crc=0, extra=0):
        reply = bytes([self.command(number, argument, crc)]) + self.receive(extra)
        self.end()
        return reply

    def start(self):
        self.card.select(False)
        self.send(b"\xff" * 10)
        assert self.ask(0, crc=0x95) == b"\x01"
        assert self.ask(8, 0x1AA, crc=0x87, extra=4) == b"\x01\x00\x00\x01\xaa"
        assert self.ask(55) == b"\x01"
        assert self.ask(41, 0x40000000) == b"\x00"
        assert self.ask(58, extra=4) == b"\x00\xc0\xff\x80\x00"
        return self

    def read(self, sector, count):
        assert self.command(17 if count == 1 else 18, sector) == 0
        blocks = []
        while len(blocks) < count and self.response() == 0xFE:
            blocks.append(self.receive(512))
            self.receive(2)
        self.end()
        if count > 1:
            assert self.ask(12) == b"\x00"
        return blocks

    def send_block(self, token, data):
        for part in (bytes([0xFF, token]), data, bytes([0xFF, token])):
            self.send(part)
        verdict, busy = self.receive(2)
        assert busy != 0
        return verdict & 0x1F


@pytest.fixture
def disk():
    return MemoryDisk()


def test_the_card_starts_again_and_again_and_gives_its_size():
    disk = FatDisk({})
    driver = Driver(disk).start().start()
    reply = driver.ask(9, extra=20)
    csd = reply[2:18]
    assert (reply[:2], reply[-1], csd[0] >> 6) == (b"\x00\xfe", 0xFF, 1)
    size = (csd[7] & 0x3F) << 16 | csd[8] << 8 | csd[9]
    assert (size + 1) * 1024 << (csd[5] & 0x0F) == disk.sectors * 512
    assert driver.ask(10, extra=19)[5:10] == b"KPUSD"
    assert driver.read(0, 1)[0].endswith(b"\x55\xaa")


@given(st.integers(0, 2044), st.integers(1, 4), st.integers(1, 512))
def test_a_read_takes_only_the_sectors_asked_for(first, count, piece):
    disk = MemoryDisk()
    sectors = list(range(first, first + count))
    assert Driver(disk, piece).start().read(first, count) == [block(sector) for sector in sectors]
    assert disk.reads == sectors


def test_a_block_ends_in_its_crc(disk):
    disk.read = lambda sector: b"\xff" * 512
    assert Driver(disk).start().ask(17, extra=516)[-3:] == b"\x7f\xa1\xff"  # the SD specification's own example


@given(st.integers(0, 2040), st.integers(1, 3), st.integers(1, 512))
def test_single_writes_follow_each_other_without_letting_go(first, count, piece):
    disk = MemoryDisk()
    driver = Driver(disk, piece).start()
    blocks = {sector: block(sector) for sector in range(first, first + count)}
    for sector, data in blocks.items():
        assert driver.command(24, sector) == 0
        assert driver.send_block(0xFE, data) == 0x05
    assert disk.written == blocks


@pytest.mark.parametrize("stop", [Driver.end, lambda driver: driver.send(b"\xfd")], ids=["letting go", "token"])
def test_a_write_of_many_blocks(disk, stop):
    driver = Driver(disk).start()
    driver.ask(23, 2)
    assert driver.command(25, 7) == 0
    assert [driver.send_block(0xFC, block(seed)) for seed in (1, 2)] == [0x05, 0x05]
    stop(driver)
    driver.card.select(True)
    driver.send_block(0xFC, bytes(512))
    assert disk.written == {7: block(1), 8: block(2)}
    assert driver.read(3, 1) == [block(3)]


def test_a_write_cut_off_by_a_reset_changes_nothing(disk):
    driver = Driver(disk).start()
    driver.command(24, 5)
    driver.send(b"\xff\xfe" + bytes(500))
    assert driver.start().read(5, 1) == [block(5)]
    assert disk.written == {}


def test_a_card_that_is_not_selected_is_deaf_and_silent(disk):
    driver = Driver(disk).start()
    driver.command(18, 0)
    driver.end()
    driver.send(b"\x51\x00\x00\x00\x00\x00")
    assert driver.receive(4) == b"\xff" * 4
    assert disk.reads == []


def test_sectors_past_the_end_are_errors(disk):
    driver = Driver(disk).start()
    assert [driver.ask(command, 2048) for command in (17, 18, 24, 25)] == [b"\x40"] * 4
    assert driver.read(2047, 2) == [block(2047)]
    driver.command(25, 2047)
    assert [driver.send_block(0xFC, block(0)) for _ in range(2)] == [0x05, 0x0D]
    assert list(disk.written) == [2047]


def test_unknown_and_early_commands_are_illegal(disk):
    driver = Driver(disk)
    assert driver.ask(17) == b"\x05"
    assert driver.start().ask(63) == b"\x04"
