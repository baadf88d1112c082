import errno
import json
import os
import select
import socket
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import serial
from serial.tools.list_ports_common import ListPortInfo

from kpukit.api import doctor
from kpukit.board import ports, repl
from kpukit.board.link import Link, Unplugged
from kpukit.core.errors import KpukitError
from kpukit.onboard import agent
from support.board import virtual_board


def usb(device, location=None, number=None, ids=ports.USB_ID):
    port = ListPortInfo(device, skip_link_detection=True)
    port.location, port.serial_number, (port.vid, port.pid) = location, number, ids
    return port


@pytest.mark.parametrize(
    ("plugged", "found"),
    [
        ([], []),
        ([usb("/dev/ttyUSB1", "1-2.1:1.1"), usb("/dev/ttyUSB0", "1-2.1:1.0")], ["/dev/ttyUSB0"]),
        ([usb("/dev/ttyUSB0", "1-2:1.1"), usb("/dev/ttyUSB3", "1-2:1.0")], ["/dev/ttyUSB3"]),
        ([usb("/dev/ttyUSB1", "1-2:1.1")], []),
        ([usb("COM9", None, "XYB"), usb("COM10", None, "XYA")], ["COM10"]),
        ([usb("/dev/cu.usbserial-11", "20-1.1"), usb("/dev/cu.usbserial-10", "20-1.1")], ["/dev/cu.usbserial-10"]),
        ([usb(f"/dev/ttyUSB{n}", f"1-{n // 2}:1.{n % 2}", "same") for n in range(4)], ["/dev/ttyUSB0", "/dev/ttyUSB2"]),
        ([usb(f"COM{n}") for n in range(3, 7)], ["COM3", "COM4", "COM5", "COM6"]),
        ([usb("/dev/ttyACM0", ids=(0x2341, 0x43))], []),
    ],
)
def test_the_k210_port_is_found_and_never_guessed(monkeypatch, plugged, found):
    monkeypatch.setattr("serial.tools.list_ports.comports", lambda: plugged)
    assert ports.board_ports() == found
    if len(found) == 1:
        assert ports.find_port() == found[0]
    else:
        with pytest.raises(KpukitError, match=", ".join(found) or "No Maixduino found"):
            ports.find_port()


def test_a_missing_port(run_cli, model, tmp_path):
    result = run_cli("flash", model, "--port", tmp_path / "ttyNone")
    assert result.exit_code == 1
    assert "does not exist" in result.stderr


def test_a_file_is_not_a_port(run_cli, model):
    assert "cannot be used as a serial port" in run_cli("monitor", "--port", model).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pty")
def test_a_port_that_is_about_to_come_free_is_waited_for(monkeypatch):
    with virtual_board() as virtual, ports.open_port(virtual.port) as holder:
        monkeypatch.setattr(ports, "time", SimpleNamespace(sleep=lambda _: holder.close()))
        with ports.open_port(virtual.port) as link:
            assert (link.is_open, holder.is_open) == (True, False)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pty")
def test_a_busy_port(run_cli, model):
    with virtual_board() as virtual, ports.open_port(virtual.port):
        assert "is busy" in run_cli("flash", model, "--port", virtual.port).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("is_bridge", [False, True])
def test_a_program_that_holds_the_port_with_no_lock_is_named(monkeypatch, is_bridge):
    monkeypatch.setattr(ports, "_BUSY_TRIES", 0)
    near, far = os.openpty()
    port = os.ttyname(far)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[far, near][: 1 + is_bridge]) as other:
        ports.open_port(port, reads=False).close()
        with nullcontext() if is_bridge else pytest.raises(ports.PortBusy, match=rf"cat \(process {other.pid}\)"):
            ports.open_port(port).close()
    os.close(near)
    os.close(far)


def test_a_socket_gives_all_that_has_arrived_in_one_read():
    with socket.create_server(("127.0.0.1", 0)) as server:
        link = Link(f"socket://127.0.0.1:{server.getsockname()[1]}")
        with server.accept()[0] as board:
            board.sendall(b"!" + bytes(1000))
            assert select.select([link._serial], [], [], 5)[0]
            assert link.read() == b"!" + bytes(1000)
            assert link.read() == b""
        with pytest.raises(Unplugged):
            link.read_until(b"more", 5)
        link.close()


def test_a_socket_comes_back_at_its_address_when_the_cable_does():
    with virtual_board() as virtual:
        virtual.cable.unplug(0.1)
        virtual.cable.wait_until_plugged()
        with repl.open_repl(virtual.url) as prompt:
            assert prompt.call(agent.can_read_flash)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pty")
def test_a_pty_that_refuses_the_fast_speed_as_on_macos(monkeypatch):
    refused = []

    def refuse(port, baud):
        refused.append(baud)
        raise OSError(errno.ENOTTY, "Inappropriate ioctl for device")

    monkeypatch.delattr("termios.B1500000", raising=False)
    monkeypatch.setattr(serial.Serial, "BAUDRATE_CONSTANTS", {})
    monkeypatch.setattr(serial.Serial, "_set_special_baudrate", refuse)
    with virtual_board() as virtual, repl.open_repl(str(virtual.cable.path)) as prompt:
        prompt.link.set_baud(ports.FAST_BAUD)
        assert refused == [1_500_000]


def test_a_new_baud_rate_lasts_until_the_board_restarts():
    with virtual_board() as virtual, repl.open_repl(virtual.port) as prompt:
        for step, baud in ((partial(prompt.set_baud, ports.FAST_BAUD), 1_500_000), (prompt.enter, 115_200)):
            step()
            assert prompt.link._serial.baudrate == round(10 / virtual.board.console.byte_time) == baud


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (serial.SerialException(errno.EACCES, "could not open port"), ports.PortForbidden),
        (serial.SerialException(errno.EBUSY, "could not open port"), ports.PortBusy),
        (serial.SerialException("could not open port 'COM3': PermissionError(13, 'Zugriff')"), ports.PortBusy),
        (serial.SerialException("could not open port 'COM3': FileNotFoundError(2, 'Datei')"), ports.PortMissing),
    ],
)
def test_each_refusal_of_the_system_is_named(monkeypatch, error, kind):
    def refuse(self):
        raise error

    monkeypatch.setattr(serial.Serial, "open", refuse)
    monkeypatch.setattr(ports, "_BUSY_TRIES", 0)
    with pytest.raises(kind):
        ports.open_port("a-port")


def test_a_reset_drives_the_lines_as_the_maixduino_is_wired(monkeypatch):
    link = Link("loop://")
    states = []
    monkeypatch.setattr("time.sleep", lambda _: states.append((int(link._serial.dtr), int(link._serial.rts))))
    link.reset()
    assert states == [(0, 0), (1, 0), (1, 0), (0, 1), (0, 1), (0, 0), (1, 0), (1, 0), (0, 0)]


def examine(run_cli, *options):
    result = run_cli("doctor", "--json", *options, env={"KPUKIT_CACHE": "cache"})
    checks = {check["subject"]: check for check in json.loads(result.stdout)["checks"]}
    faults = {subject: check["text"] for subject, check in checks.items() if check["status"] == "fault"}
    assert result.exit_code == bool(faults)
    return checks, faults


def test_doctor_passes_a_sound_board_and_changes_nothing(run_cli):
    with virtual_board(files={"/flash/main.py": b"pass"}) as virtual:
        checks, faults = examine(run_cli, "--port", virtual.port)
    assert not faults
    assert "0.6.3" in checks["firmware"]["text"]
    assert "kpukit setup" in checks["compiler"]["text"]
    assert virtual.board.files == {"/flash/main.py": b"pass"}


@pytest.mark.parametrize(
    ("options", "subject", "words"),
    [
        ({"version": (0, 5, 0)}, "firmware", "too old"),
        ({"camera": None}, "camera", "ribbon"),
        ({"faults": ["no-board"]}, "board", "try the other with --port."),
    ],
)
def test_doctor_names_the_fault(run_cli, monkeypatch, options, subject, words):
    if subject == "board":
        monkeypatch.setattr(repl, "PROMPT_SECONDS", 0.1)
    with virtual_board(**options) as virtual:
        _, faults = examine(run_cli, "--port", virtual.port)
    assert list(faults) == [subject]
    assert words in faults[subject]


def test_doctor_sees_a_board_that_has_no_driver(run_cli, monkeypatch, tmp_path):
    (tmp_path / "1-2").mkdir()
    (tmp_path / "1-2" / "uevent").write_text("DEVTYPE=usb_device\nPRODUCT=403/6010/500\n")
    monkeypatch.setattr(doctor, "USB_DEVICES", tmp_path)
    assert list(examine(run_cli)[1]) == ["driver", "port"]
