"""The flashing stub inside kflash, run on the emulated chip, and the virtual board's `Rom` held to it."""

import random
import re
import struct
import zlib
from pathlib import Path

import kflash
import numpy as np
import pytest

from kpukit.device.flashmap import BLOCK, FLASH_SIZE, SECTOR
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.faults import InjectedFaults
from kpukit.virtual.halts import SOFT_RESET, Reset
from kpukit.virtual.rom import Rom
from support.bench import Bench

RAM = 0x80000000
OLD_FLASH = random.Random(0).randbytes(BLOCK + 1) * 256
DATA = b"\xc0\xdb\xdc\xdd and so on"
TOO_LONG = random.Random(1).randbytes(BLOCK + 4)


def request(command, address=0, data=b"", length=None, crc_error=0):
    body = struct.pack("<II", address, len(data) if length is None else length) + data
    return struct.pack("<HHI", command, 0, zlib.crc32(body) ^ crc_error) + body


def bare(command):
    return bytes([command]) + bytes(12)


def baud(rate, **options):
    return request(0xD6, data=struct.pack("<I", rate), **options)


def slip(frame):
    return b"\xc0" + frame.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc") + b"\xc0"


def stub_program():
    source = Path(kflash.__file__).read_text(encoding="utf-8")
    return zlib.decompress(bytes.fromhex(re.search(r"ISP_PROG = '([0-9a-f]+)'", source)[1]))


class RealStub:
    """`ask` gives what a PC hears, which is nothing of what comes at another speed than it asked at."""

    def __init__(self, bench):
        self.bench, self.board = bench, bench.board
        self.board.console.capacity = 2 * BLOCK
        bench.run_for(0.1)  # as kflash waits for it to start

    def ask(self, frame):
        console = self.board.console
        speed = console.byte_time
        console.sent.clear()
        console.feed(slip(frame))
        self.bench.run_until(lambda: console.sent, seconds=10, step=0.02)
        self.bench.run_for(0.02)
        return bytes(console.sent) if console.byte_time == pytest.approx(speed, rel=0.03) else b""


class VirtualStub:
    def __init__(self):
        self.board = SimulatedBoard()
        self.rom = Rom(self.board.write_flash, self.board.console.write, InjectedFaults())
        assert self.ask(request(0xC3, RAM, stub_program()[:1024])) == slip(b"\xc3\xe0")
        assert self.ask(request(0xC5, RAM)) == b""

    def ask(self, frame):
        self.board.console.sent.clear()
        self.rom.receive(slip(frame))
        return bytes(self.board.console.sent)


# Each request in turn, the replies to it, and what it writes where.
CONVERSATION = [
    (bare(0xD2), "d2e0", {}),
    (bare(0xC2), "c200", {}),
    (bare(0xDA), "da00", {}),
    (request(0x1D2), "d200", {}),
    # Before a chip is chosen.
    (request(0xD4, 0x300000, DATA), "d4e3", {}),
    (request(0xD8, 0x300000, length=SECTOR), "d8e3", {}),
    (bare(0xD9), "d9e3", {}),
    (request(0xD6, data=b"abc"), "d6e1", {}),
    (baud(115200), "d6e0", {}),
    (baud(1500000, crc_error=1), "", {}),
    (bare(0xD2), "d2e0", {}),
    (request(0xD7, 2), "d7e3", {}),
    (request(0xD7, 1, crc_error=1), "d7e0", {}),
    (bare(0xD9), "d9e0", {}),
    # Writes.
    (request(0xD4, 0x300000, DATA, crc_error=1), "d4e2", {}),
    (request(0xD4, 0x300000, DATA, length=40), "d4e2", {}),
    (request(0xD4, 0x300000, DATA, length=2), "d4e2", {}),
    (request(0xD4, 0x300000, DATA)[:6], "d4e2", {}),
    (request(0xD4, 0x300000), "d4e0", {}),
    (request(0xD4, FLASH_SIZE - 3, DATA), "d4e0", {FLASH_SIZE - 3: DATA[:3], 0: DATA[3:]}),
    (request(0xD4, 0x300000, TOO_LONG), "d4e0 d2e1", {0x300000: TOO_LONG}),
    # Erases.
    (request(0xD8, 0x401000, length=SECTOR, crc_error=1), "d8e2", {}),
    (request(0xD8, 0x401001, length=SECTOR), "d8e1", {}),
    (request(0xD8, 0x401000, length=5), "d8e1", {}),
    (request(0xD8, 0x401000, length=0), "d8e1", {}),
    (request(0xD8, 0, length=4 * FLASH_SIZE + SECTOR), "d8e1", {}),
    (request(0xD8, 0x507000, length=0x2A000), "d8e0", {0x507000: b"\xff" * 0x2A000}),
    (request(0xD3, 0x601000, length=SECTOR), "d3e0", {0x601000: b"\xff" * SECTOR}),
    (request(0xD8, 0xFFF000, length=2 * SECTOR), "d8e0", dict.fromkeys((0, 0xFFF000), b"\xff" * SECTOR)),
    (request(0xD8), "d8e0", {0: b"\xff" * FLASH_SIZE}),
    (bare(0xD9), "d9e0", {}),
    (bare(0xD5), "d5e0", {}),
]


def converse(stub):
    expected = bytearray(OLD_FLASH[:FLASH_SIZE])
    stub.board.flash[:] = expected
    for frame, replies, writes in CONVERSATION:
        assert stub.ask(frame) == b"".join(slip(bytes.fromhex(reply)) for reply in replies.split()), frame[:16].hex()
        for address, data in writes.items():
            expected[address : address + len(data)] = data
        is_right = stub.board.flash == expected  # which pytest would take minutes to explain
        assert is_right, np.flatnonzero(np.frombuffer(stub.board.flash, "u1") != np.frombuffer(expected, "u1"))


def test_the_real_stub_keeps_what_is_round_a_write_though_it_erases_whole_blocks():
    erased = []
    with Bench(stub_program(), on_change=erased.append) as bench:
        converse(RealStub(bench))
        with pytest.raises(Reset) as reset:
            bench.run_for(10)
    assert reset.value.cause == SOFT_RESET
    starts = [span.start for span in erased if len(span) == BLOCK]
    assert starts[:4] == [FLASH_SIZE - BLOCK, 0, 0x300000, 0x310000]


def test_the_virtual_board_answers_and_writes_as_the_real_stub_does():
    stub = VirtualStub()
    converse(stub)
    assert stub.rom.rebooted
