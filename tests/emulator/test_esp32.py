"""The emulated ESP32, driven by MaixPy's own driver, and what its sockets may reach."""

import socket
import socketserver
import threading
from contextlib import contextmanager
from ipaddress import IPv4Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kpukit
from kpukit.virtual.board import SimulatedBoard
from kpukit.virtual.parts.nina import Nina
from support.real import real

JOIN = """
import network, socket, time
from fpioa_manager import fm
for pin, function in ((25, fm.fpioa.GPIOHS10), (8, fm.fpioa.GPIOHS11), (9, fm.fpioa.GPIOHS12)):
    fm.register(pin, function, force=True)
lines = {'cs': fm.fpioa.GPIOHS10, 'rst': fm.fpioa.GPIOHS11, 'rdy': fm.fpioa.GPIOHS12}
if HARD:
    for pin, function in ((28, fm.fpioa.SPI1_D0), (26, fm.fpioa.SPI1_D1), (27, fm.fpioa.SPI1_SCLK)):
        fm.register(pin, function, force=True)
    lines['spi'] = 1
else:
    for pin, name, function in ((28, 'mosi', 37), (26, 'miso', 38), (27, 'sclk', 39)):
        fm.register(pin, function, force=True)
        lines[name] = function
nic = network.ESP32_SPI(**lines)
print('version', nic.version(), 'analog', nic.adc(), nic.scan())
try:
    nic.connect('home', 'wrong')
except OSError as error:
    print(error)
nic.connect('home', 'secret')
for host in ('localhost', 'sensors.example'):
    try:
        link = socket.socket()
        link.connect(socket.getaddrinfo(host, PORT)[0][-1])
        link.settimeout(5)
        link.send(b'hello\\n')
        print(host, link.recv(6))
        link.close()
    except OSError:
        print(host, 'is out of reach')
"""


@contextmanager
def shouting_server():
    class Shout(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(self.rfile.readline().upper())

    with socketserver.TCPServer(("127.0.0.1", 0), Shout) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture
def look_ups(monkeypatch):
    """The names that were looked up. Each is said to be this PC."""
    names = []
    monkeypatch.setattr(socket, "gethostbyname", lambda name: names.append(name) or "127.0.0.1")
    return names


@pytest.mark.parametrize("hard", [True, False], ids=["SPI1", "bit by bit"])
def test_maixpys_driver_reads_the_inputs_joins_and_talks_to_this_pc(tmp_path, look_ups, hard):
    def prepare(board):
        board.network.password = "secret"

    with shouting_server() as port:
        script = tmp_path / "wifi.py"
        script.write_text(f"HARD, PORT = {hard}, {port}\n{JOIN}")
        run = kpukit.simulate(
            script, firmware=real("standard"), inputs=["A1=1234", "a5 = 4095"], seconds=20, prepare=prepare
        )
    run.check()
    assert run.lines[-5:-1] == [
        "version 1.4.0 analog (0, 1234, 0, 0, 0, 4095) [('kpukit', 3, -50)]",
        "Connect fail:FAILED",
        r"localhost b'HELLO\n'",
        "sensors.example is out of reach",
    ]
    assert look_ups == []
    assert "'sensors.example'" in run.board.notes[-1]


def test_only_allowed_hosts_are_looked_up_or_connected_to(monkeypatch, look_ups):
    opened = []
    monkeypatch.setattr(socket, "socket", lambda *kind: opened.append(kind))
    network = SimulatedBoard().network
    network.allow(["Broker.example"])
    assert network.resolve("other.example") is None
    assert network.resolve("broker.EXAMPLE") == IPv4Address("127.0.0.1")
    assert network.connect(IPv4Address("192.0.2.1"), 80, socket.SOCK_STREAM) is None
    assert (look_ups, opened) == (["broker.example"], [])


def request(nina, command, *parameters):
    body = b"".join(bytes([len(each)]) + each for each in parameters)
    return nina.handle(bytes([0xE0, command, len(parameters), *body, 0xEE]))


def test_a_lost_link_stays_lost_and_a_silent_host_takes_long_to_fail():
    board = SimulatedBoard()
    nina = Nina(board)
    request(nina, 0x11, b"home", b"secret")
    board.clock.now += 5
    assert request(nina, 0x20)[0] == bytes.fromhex("e0 a0 01 01 03 ee")
    board.network.answers = False
    assert request(nina, 0x2D, bytes([127, 0, 0, 1]), b"\0\1", b"\0", b"\0") == (bytes.fromhex("e0 ad 00 ee"), 18)
    board.network.in_range = False
    request(nina, 0x20)
    board.network.in_range = True
    assert request(nina, 0x20)[0] == bytes.fromhex("e0 a0 01 01 06 ee")


def test_a_socket_keeps_what_a_silent_host_has_not_taken_until_its_buffer_is_full():
    board = SimulatedBoard()
    nina = Nina(board)
    request(nina, 0x11, b"home", b"secret")
    board.clock.now += 5

    def send(number, data):
        reply, _ = nina.handle(bytes([0xE0, 0x44, 2, 0, 1, number, *len(data).to_bytes(2), *data, 0xEE]))
        return int.from_bytes(reply[4:6], "little")

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1].to_bytes(2)
        assert request(nina, 0x2D, b"localhost", bytes(4), port, b"\0", b"\0")[0] == bytes.fromhex("e0 ad 00 ee")
        for number in (b"\0", b"\1"):
            request(nina, 0x2D, bytes([127, 0, 0, 1]), port, number, b"\0")
        board.network.answers = False
        assert send(0, b"late") == 4
        assert [send(1, bytes(4000)) for _ in range(3)] == [4000, 1744, 0]
        board.network.answers = True
        assert [request(nina, 0x2F, number)[0][4] for number in (b"\0", b"\1")] == [4, 0]
        nina.close()
        with server.accept()[0] as connection:
            assert connection.recv(10) == b"late"


def test_datagrams_go_on_being_sent_until_a_program_listens():
    board = SimulatedBoard()
    nina = Nina(board)
    request(nina, 0x11, b"home", b"secret")
    board.clock.now += 5

    def send(data):
        nina.handle(bytes([0xE0, 0x46, 2, 0, 1, 0, *len(data).to_bytes(2), *data, 0xEE]))
        return request(nina, 0x39, b"\0")[0][4]

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        address = server.getsockname()
        request(nina, 0x2D, bytes([127, 0, 0, 1]), address[1].to_bytes(2), b"\0", b"\1")
    assert [send(b"lost") for _ in range(3)] == [1, 1, 1]
    request(nina, 0x2B, b"\0")  # has anything come back?
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(address)
        server.settimeout(5)
        assert send(b"heard") == 1
        assert server.recv(10) == b"heard"
    nina.close()


@given(st.integers(0, 255), st.binary(max_size=12))
def test_any_request_gets_a_framed_reply(command, rest):
    reply, _ = Nina(SimulatedBoard()).handle(bytes([0xE0, command]) + rest)
    assert reply is None or (reply[0] in (0xE0, 0xEF) and reply[-1] == 0xEE)
