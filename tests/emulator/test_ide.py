"""kpukit's main.py under MaixPy IDE, whose side of the protocol is played as ide_dbg.c expects it."""

import io
import struct
from itertools import repeat

import numpy as np
import pytest
from PIL import Image

from kpukit.board.stream import Reader
from kpukit.device.bundle import main_py
from kpukit.device.flashmap import MODEL_ADDRESS
from kpukit.device.images import read_image
from kpukit.device.settings import Settings
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.emulator.power import Emulator
from kpukit.virtual.halts import Halt
from support.models import detector, squares
from support.real import real

SCRIPT_EXEC, SCRIPT_STOP, FB_ENABLE = 0x05, 0x06, 0x0D
FRAME_SIZE, FRAME_DUMP, SCRIPT_RUNNING, QUERY_STATUS, TX_BUF_LEN, TX_BUF = 0x81, 0x82, 0x87, 0x8D, 0x8E, 0x8F
MOTOR_PIN = 21


class Ide:
    """Each method is a generator, which yields the seconds of board time that it wants to wait."""

    def __init__(self, console):
        self.console = console
        self.terminal = b""

    def connect(self):
        yield 1
        assert (yield from self.number(QUERY_STATUS)) == 0xFFEEBBAA
        self.send(FB_ENABLE, data=struct.pack("<H", 1))

    def send(self, command, length=0, data=b""):
        self.console.feed(struct.pack("<BBI", 0x30, command, length) + data)

    def ask(self, command, length):
        self.console.sent.clear()
        self.send(command, length)
        while len(self.console.sent) < length:
            yield 0.003
        assert len(self.console.sent) == length
        return bytes(self.console.sent)

    def number(self, command):
        return int.from_bytes((yield from self.ask(command, 4)), "little")

    def run(self, script):
        self.terminal = b""
        self.send(SCRIPT_EXEC, len(script.encode()), script.encode())
        while self.console.waiting:
            yield 0.01

    def read_terminal(self, until):
        while not until(self.terminal):
            yield 0.05
            if length := (yield from self.number(TX_BUF_LEN)):
                self.terminal += yield from self.ask(TX_BUF, length)
            assert b"$E" not in self.terminal, self.terminal

    def preview(self):
        length = 0
        while not length:
            yield 0.02
            width, height, length = struct.unpack("<III", (yield from self.ask(FRAME_SIZE, 12)))
            length *= bool(width)
        picture = Image.open(io.BytesIO((yield from self.ask(FRAME_DUMP, length))))
        assert (picture.format, picture.size) == ("JPEG", (width, height))
        return np.asarray(picture.convert("RGB"), int)

    def stop(self):
        self.send(SCRIPT_STOP)
        yield from self.read_terminal(lambda text: b"IDE interrupt" in text and text.endswith(b">>> "))
        assert (yield from self.number(SCRIPT_RUNNING)) == 0


class Finished(Halt):
    pass


def play(board, emulator, steps):
    """Run until the generator `steps` ends."""

    def advance():
        if board.clock.now > 30:
            steps.throw(TimeoutError(bytes(board.console.recent[-500:])))
        seconds = next(steps, None)
        if seconds is None:
            raise Finished
        board.clock.at(board.clock.now + seconds, advance)

    advance()
    with pytest.raises(Finished):
        emulator.run()


def test_run_preview_stop_and_run_again():
    board = SimulatedBoard()
    emulator = Emulator(board, read_image(real("standard")))
    freed = []  # the arguments of each `kpu.deinit`
    emulator.followers.append(lambda calls: calls.watch("deinit", freed.append))
    board.store(MODEL_ADDRESS, detector())
    board.store("/flash/ide_mode.conf", b"")  # as the IDE leaves it, before it resets the board
    script = main_py(Settings(on=(("red", "GO"), ("blue", "GO")), pins=(("GO", MOTOR_PIN),), watchdog=2))
    ide, motor = Ide(board.console), board.pins[MOTOR_PIN]

    def one_run(colour, x, y):
        picture = squares((colour, x, y), ("green", 256, 176))
        board.camera.show(repeat(picture))
        yield from ide.run(script)
        yield from ide.read_terminal(lambda text: text.count(b",GO,") >= 3)
        *_, frame = Reader().feed(ide.terminal)
        assert sorted((box.label, box.x, box.y) for box in frame.boxes) == sorted([(colour, x, y), ("green", 256, 176)])
        assert motor.level == 1
        assert (yield from ide.number(SCRIPT_RUNNING)) == 1

        yield from ide.preview()  # which may be an old one
        preview = yield from ide.preview()
        assert np.median(np.abs(preview - picture)) < 8
        assert np.abs(preview[y + 8, x + 8] - picture[y + 8, x + 8]).max() < 60

        freed.clear()
        yield from ide.stop()
        assert (motor.level, len(freed)) == (0, 1)
        assert b",STOP," in ide.terminal.rpartition(b"$A")[2]
        taken = board.camera.taken
        yield 3  # in which a watchdog that was left on would reset the board
        assert (motor.level, board.camera.taken) == (0, taken)

    def session():
        yield from ide.connect()
        yield from one_run("red", 32, 48)
        yield from one_run("blue", 160, 96)

    play(board, emulator, session())


def test_a_second_run_imports_the_app_afresh():
    board = SimulatedBoard()
    emulator = Emulator(board, read_image(real("standard")))
    board.store(MODEL_ADDRESS, detector())
    board.store("/flash/ide_mode.conf", b"")
    board.store("/flash/word.py", b"WORD = 'first'")
    app = """
from word import WORD
def on_frame(frame):
    frame.command = WORD
def on_stop():
    with open("word.py", "w") as file:
        file.write("WORD = 'second'")
"""
    board.store("/flash/my.py", app.encode())
    board.camera.show(repeat(squares()))
    ide = Ide(board.console)

    def session():
        yield from ide.connect()
        for word in b",first,", b",second,":
            yield from ide.run(main_py(Settings(app="my.py")))
            yield from ide.read_terminal(lambda text, word=word: word in text or b"$FAULT" in text)
            yield from ide.stop()
            assert b"$FAULT" not in ide.terminal
            assert b",STOP," in ide.terminal.rpartition(b"$A")[2]

    play(board, emulator, session())
