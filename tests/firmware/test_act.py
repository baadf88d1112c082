"""`kpukit act`, with a loopback socket for the robot."""

import json
import signal
import socket
import subprocess
import sys

import cv2
import pytest

from kpukit.cli.endings import termination_as_ctrl_c
from kpukit.media.pictures import write_picture
from kpukit.onboard import protocol
from kpukit.virtual.maixpy.board import Board
from support import models
from support.firmware import heard, run_main

RED, GREEN = (models.squares((colour, 96, 32), side=160) for colour in ("red", "green"))
PICTURES = [RED, RED, models.squares(), GREEN, GREEN]
FLAGS = ("--on", "red=LEFT", "--on", "green=RIGHT", "--hold", 2)


@pytest.fixture
def robot():
    """Its port, and a function giving all that it heard."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(5)

        def listen():
            with server.accept()[0] as link, link.makefile("rb") as stream:
                return stream.read()

        yield f"socket://127.0.0.1:{server.getsockname()[1]}", listen


@pytest.fixture
def folder(tmp_path):
    for index, picture in enumerate(PICTURES):
        write_picture(tmp_path / f"{index}.png", picture)
    (tmp_path / "classifier.kmodel").write_bytes(models.classifier())
    (tmp_path / "detector.kmodel").write_bytes(models.detector())
    return tmp_path


@pytest.mark.parametrize("task", ["classifier", "detector"])
def test_it_commands_and_steers_as_the_board_does(run_cli, robot, folder, task):
    port, listen = robot
    model = folder / f"{task}.kmodel"
    result = run_cli("act", model, "--source", folder, "--port", port, *FLAGS, "--hflip", "--json")
    board = Board(PICTURES, model=model.read_bytes())
    run_main(board, on=(("red", "LEFT"), ("green", "RIGHT")), hold=2, hflip=True)
    sent = [protocol.parse_line(line)[1:] for line in listen().splitlines()]
    assert sent == [action[1:] for action in heard(board.console, protocol.Action)] + [("STOP", 0, 0, 0)]
    printed = [json.loads(line)["command"] for line in result.stdout.splitlines()]
    assert printed == ["STOP", "LEFT", "STOP", "STOP", "RIGHT"]


def test_a_video_to_plain_words(run_cli, robot, folder):
    video = cv2.VideoWriter(str(folder / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (320, 240))
    for picture in PICTURES:
        video.write(picture[..., ::-1].copy())
    video.release()
    port, listen = robot
    arguments = ("--source", folder / "clip.avi", "--port", port, "--plain", "--frames", 2)
    result = run_cli("act", folder / "classifier.kmodel", *arguments, *FLAGS)
    assert listen() == b"STOP\nSTOP\nLEFT\nSTOP\n"
    assert result.stdout == "clip_00000: STOP\nclip_00001: LEFT\n"


def test_a_fault_stops_the_robot(run_cli, robot, folder):
    (folder / "2.png").write_bytes(b"no picture")
    port, listen = robot
    result = run_cli("act", folder / "classifier.kmodel", "--source", folder, "--port", port, "--plain", *FLAGS)
    assert result.exit_code == 1 and "2.png" in result.stderr
    assert listen().endswith(b"LEFT\nSTOP\n")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_being_ended_stops_the_robot(run_cli, robot, folder, monkeypatch, ending):
    def frames(source):
        yield from [("red", RED)] * 2
        signal.raise_signal(ending)
        yield "green", GREEN

    monkeypatch.setattr("kpukit.media.sources.frames", frames)
    port, listen = robot
    assert run_cli("act", folder / "classifier.kmodel", "--port", port, "--plain", *FLAGS).exit_code == 0
    assert listen().endswith(b"LEFT\nSTOP\n")


def test_a_second_signal_does_not_stop_the_tidying():
    tidied = []
    with pytest.raises(KeyboardInterrupt), termination_as_ctrl_c():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            tidied.append(True)
    assert tidied


# What Windows does when a console closes: it calls the handlers in a new thread, and then ends the program.
ACT_UNTIL_THE_CONSOLE_CLOSES = """
import ctypes, itertools, os, sys, threading
from kpukit.cli import cli
from kpukit.media import sources
from kpukit.media.pictures import read_picture

def close_console():
    ctypes.windll.kernel32.CtrlRoutine(2)
    os._exit(1)

def frames(source):
    for number in itertools.count():
        if number == 3:
            threading.Thread(target=close_console).start()
        yield "red", read_picture(source)

sources.frames = frames
cli()
"""


@pytest.mark.skipif(sys.platform != "win32", reason="other systems send a signal")
def test_closing_the_console_stops_the_robot(robot, folder):
    port, listen = robot
    write_picture(folder / "red.png", RED)
    arguments = "act", folder / "classifier.kmodel", "--source", folder / "red.png", "--port", port, "--plain", *FLAGS
    command = [sys.executable, "-c", ACT_UNTIL_THE_CONSOLE_CLOSES, *map(str, arguments)]
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
    assert listen().endswith(b"LEFT\nSTOP\n")


@pytest.mark.parametrize(("flags", "words"), [((), "--on red=LEFT"), (("--on", "Red=GO"), "one of: 'red'")])
def test_bad_rules_are_explained(run_cli, folder, flags, words):
    result = run_cli("act", folder / "detector.kmodel", "--source", folder, *flags)
    assert result.exit_code == 1 and words in result.stderr
