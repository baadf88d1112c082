"""The virtual board as a plain serial terminal sees it."""

import json
import socket
import subprocess
import sys
from contextlib import closing

import pytest
import serial

import kpukit
from kpukit.device.flashmap import MODEL_ADDRESS
from kpukit.media.pictures import write_picture
from support.board import virtual_board
from support.models import squares


@pytest.fixture
def terminal():
    """Types keys, and gives what the board answers up to the expected ending."""
    files = {"/flash/boot.py": b"print('booting')", "/flash/main.py": b"print('running')\nwhile True: pass"}
    with virtual_board(files=files) as virtual, serial.serial_for_url(virtual.port, timeout=10) as port:

        def type_in(keys, ending=b">>> "):
            port.write(keys)
            answer = port.read_until(ending)
            assert answer.endswith(ending), answer
            return answer

        type_in(b"\x03")
        type_in(b"'ready'.upper()\r", b"'READY'\r\n>>> ")
        yield type_in


def test_the_prompt(terminal):
    assert terminal(b"6 * 8\x7f7\r") == b"6 * 8\b \b7\r\n42\r\n>>> "
    assert b"42" in terminal(b"\x1b[A\r")
    assert terminal(b"for n in range(2):\r  print(n)\r\r").endswith(b"... \r\n0\r\n1\r\n>>> ")
    assert b"NameError" in terminal(b"unknown\r")
    assert terminal(b"\x05" + b"n += 1\r" * 900 + b"print(n)\x04").endswith(b"901\r\n>>> ")


def test_a_soft_reboot_runs_both_scripts_and_ctrl_c_stops_them(terminal):
    assert terminal(b"\x04", b"running\r\n").endswith(b"[MaixPy] init end\r\nbooting\r\nrunning\r\n")
    assert b"KeyboardInterrupt" in terminal(b"\x03")


def test_the_raw_repl(terminal):
    terminal(b"\x01", b"raw REPL; CTRL-B to exit\r\n>")
    assert terminal(b"x = 2\nprint(x)\x04", b"\x04>") == b"OK2\r\n\x04\x04>"
    assert terminal(b"x / 0\x04", b"\x04>").startswith(b"OK\x04Traceback")
    assert terminal(b"\x04", b"exit\r\n>").endswith(b"booting\r\nraw REPL; CTRL-B to exit\r\n>")
    assert b"running" in terminal(b"import machine; machine.reset()\x04", b"running")


def test_the_socket_is_on_loopback_and_hangs_up_on_a_browser():
    with virtual_board(has_maixpy=False) as virtual:
        host, number = virtual.cable._listener.getsockname()
        assert host == "127.0.0.1"
        with socket.create_connection((host, number), timeout=10) as client:
            client.sendall(b"POST / HTTP/1.1\r\n\r\n")
            assert client.recv(100) == b""


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--fault gremlins", "Choose from"),
        ("--fault unplug", "unplug:2"),
        ("--source absent", "does not exist"),
        ("--maixpy 6", "such as 0.6.3, or none"),
    ],
)
def test_bad_options(run_cli, options, words):
    assert words in run_cli("virtual-board", *options.split()).stderr


def test_a_tcp_port_in_use(run_cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --tcp-port" in run_cli("virtual-board", "--tcp-port", taken.getsockname()[1]).stderr


def test_python_can_start_a_board_and_watch_it(model, tmp_path):
    board = kpukit.virtual_board(squares(("blue", 16, 16)), model=kpukit.load(model), save_flash=tmp_path / "flash.bin")
    with board as virtual, closing(kpukit.watch(virtual.port)) as frames:
        assert [box.label for box in next(frames).boxes] == ["blue"]
    assert (tmp_path / "flash.bin").read_bytes().startswith(model.read_bytes(), MODEL_ADDRESS)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"source": []}, "`source` is empty"),
        ({"source": iter([squares()])}, "Give a list"),
        ({"maixpy": "latest"}, "not a version"),
        ({"faults": "unplug"}, "unplug:2"),
        ({"sd": "absent"}, "absent is not a folder"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(kpukit.KpukitError, match=words), kpukit.virtual_board(**options):
        pass


@pytest.mark.skipif(sys.platform == "win32", reason="terminate() gives a Windows process no time to save")
def test_the_command_prints_its_port_and_serves_it(run_cli, model, tmp_path):
    write_picture(tmp_path / "a.png", squares(("blue", 16, 16)))
    options = ["--source", "a.png", "--model", model, "--save-flash", "flash.bin"]
    with subprocess.Popen([sys.executable, "-m", "kpukit", "virtual-board", *options], stdout=subprocess.PIPE) as board:
        try:
            result = run_cli("monitor", "--port", board.stdout.readline().decode().strip(), "--json", "--frames", 1)
        finally:
            board.terminate()
    assert board.returncode == 0
    assert json.loads(result.stdout)["boxes"][0]["label"] == "blue"
    assert (tmp_path / "flash.bin").read_bytes().startswith(model.read_bytes(), MODEL_ADDRESS)
