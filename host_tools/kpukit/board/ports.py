"""Finding the K210's serial port, opening it, and saying exactly why it will not open."""

import errno
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import cast

import serial
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from kpukit.board.connections import PtyPort, SocketPort
from kpukit.core.errors import KpukitError
from kpukit.core.shell import quoted

USB_ID = (0x0403, 0x6010)  # the Maixduino's USB chip imitates an FTDI FT2232, with a port each for the K210 and ESP32
REPL_BAUD = 115_200
FAST_BAUD = 1_500_000  # the most that the USB chip carries, and what MaixPy IDE uses

_PORTS_PER_BOARD = 2
_ESP32_LOCATION = re.compile(r":\w+\.1$")  # the USB chip's second interface
_PTY_NAME = re.compile(r"/dev/(pts/|ttys)\d+")
_PTY_MASTERS = {"/dev/ptmx", "/dev/pts/ptmx"}
_BUSY_TRIES = 10
_BUSY_PAUSE_SECONDS = 0.1

_BUSY_CODES = (errno.EBUSY, errno.EAGAIN)
_FORBIDDEN_CODES = (errno.EACCES, errno.EPERM)
_MISSING_CODES = (errno.ENOENT, errno.ENODEV, errno.ENXIO)
_NO_SUCH_LINE_CODES = (errno.ENOTTY, errno.EINVAL)
# On Windows, and for a socket, pyserial gives only text. There, "access denied" means that the port is in use.
_BUSY_TEXT = "PermissionError"
_MISSING_TEXT = re.compile("FileNotFoundError|refused|10061")

_CABLE_ADVICE = "Plug the board in with a USB cable that carries data (many only charge)"
_VIRTUAL_ADVICE = "start `kpukit virtual-board`, and give `port` what it prints"


class PortMissing(KpukitError):
    """There is no such port, or no board to pick one from."""


class PortBusy(KpukitError):
    """Another program has the port."""


class PortForbidden(KpukitError):
    """This user may not open the port."""


def board_ports() -> list[str]:
    """Give the K210's port of every board that is plugged in, which is the first of the board's two."""
    boards: defaultdict[str, list[ListPortInfo]] = defaultdict(list)
    for port in list_ports.comports():
        if (port.vid, port.pid) == USB_ID:
            boards[_board_key(port)].append(port)
    found = []
    for ports in boards.values():
        found += _k210_ports(ports)
    return found


def find_port(port: str | None = None) -> str:
    """Choose the port to use, and never guess between several.

    Args:
        port: The one that the user named, if any.

    Returns:
        `port`, or else the port of the one board that is plugged in.

    Raises:
        KpukitError: If none is named, and there is no board or more than one.
    """
    if port:
        return port
    found = board_ports()
    if len(found) > 1:
        raise KpukitError(f"Several boards are plugged in: {', '.join(found)}. Choose one with `port`.")
    if not found:
        raise PortMissing(f"{no_board()} `kpukit doctor` checks the driver. With no board, {_VIRTUAL_ADVICE}.")
    return found[0]


def no_board() -> str:
    """Give the message for when no port has the Maixduino's USB ID."""
    usb_ports = [port for port in list_ports.comports() if port.vid]
    names = " or ".join(f"{port.device} ({port.description})" for port in usb_ports)
    hint = f" If it is {names}, name it with `port`." if names else ""
    return f"No Maixduino found. {_CABLE_ADVICE}.{hint}"


def no_answer(port: str) -> str:
    """Give the message for when a port opens, but no K210 answers on it."""
    return (
        f"No K210 answers on {port}. A Maixduino has two ports, and one of them is its ESP32: try the other with "
        "`port`. Otherwise try another cable or USB socket, and take off anything wired to D0 and D1."
    )


def is_pty(port: str) -> bool:
    """Tell whether a port is a pseudo-terminal, as the virtual board's is."""
    return bool(_PTY_NAME.fullmatch(port))


def open_port(port: str, baud: int = REPL_BAUD, timeout: float = 0.05, *, reads: bool = True) -> serial.Serial:
    """Open a port for this program alone, with the reset lines at rest.

    Args:
        port: A device, or a socket:// address.
        baud: Its speed.
        timeout: The seconds that a read may wait.
        reads: Whether this program will read it. If so, no other may have it open, as each would get some bytes.

    Returns:
        The open port.

    Raises:
        KpukitError: If it will not open. It is a `PortMissing`, `PortBusy` or `PortForbidden` where one fits.
    """
    for _ in range(_BUSY_TRIES):  # a port that has just been closed may take a moment to come free
        try:
            return _open_once(port, baud, timeout, reads)
        except PortBusy:
            time.sleep(_BUSY_PAUSE_SECONDS)
    return _open_once(port, baud, timeout, reads)


def set_line(connection: serial.Serial, line: str, asserted: bool) -> None:
    """Set the line "dtr" or "rts", if the port has such a line. A pty has none."""
    try:
        setattr(connection, line, asserted)
    except OSError as error:
        if error.errno not in _NO_SUCH_LINE_CODES:
            raise


def _board_key(port: ListPortInfo) -> str:
    """What a board's two ports have in common."""
    usb_socket, _, _ = (port.location or "").partition(":")
    # Windows' FTDI driver gives no location, and ends the two ports' serial numbers with A and B.
    return usb_socket or (port.serial_number or "")[:-1]


def _k210_ports(ports: list[ListPortInfo]) -> list[str]:
    """Those that may be a K210's, of ports with one `_board_key`."""
    candidates = sorted(ports, key=_port_order)
    if len(ports) <= _PORTS_PER_BOARD:  # more are of boards that cannot be told apart
        candidates = candidates[:1]
    return [port.device for port in candidates if not _ESP32_LOCATION.search(port.location or "")]


def _port_order(port: ListPortInfo) -> tuple[str, str, ListPortInfo]:
    return port.location or "", port.serial_number or "", port


def _open_once(port: str, baud: int, timeout: float, reads: bool) -> serial.Serial:
    program = _program_using(port) if reads else None
    if program:
        raise PortBusy(f"{port} is busy: {program} has it open. Close that program, and try again.")
    try:
        connection = _unopened(port)
        connection.baudrate = baud
        connection.timeout = timeout
        connection.exclusive = True
        connection.dtr = False
        connection.rts = False
        connection.open()
    except (OSError, ValueError) as error:
        raise _explain(port, error) from error
    return connection


def _unopened(port: str) -> serial.Serial:
    connection: serial.Serial
    if port.lower().startswith("socket://"):
        connection = cast(serial.Serial, SocketPort())
    elif is_pty(os.path.realpath(port)):
        connection = PtyPort()
    else:
        return serial.serial_for_url(port, do_not_open=True)
    connection.port = port
    return connection


def _program_using(port: str) -> str | None:
    """Another program that has the port open, even with no lock. Only Linux shows this, and Windows allows none."""
    if sys.platform != "linux":
        return None
    device = os.path.realpath(port)
    for process in Path("/proc").glob("[0-9]*"):
        if int(process.name) == os.getpid():
            continue
        with suppress(OSError):  # it is another user's, or has just ended
            opened = set(_open_files(process))
            is_bridge = is_pty(device) and opened & _PTY_MASTERS  # socat, say, keeps both ends open
            if device in opened and not is_bridge:
                name = (process / "comm").read_text().strip()
                return f"{name} (process {process.name})"
    return None


def _open_files(process: Path) -> Iterator[str]:
    for descriptor in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            yield os.readlink(descriptor)


def _explain(port: str, error: Exception) -> KpukitError:
    code = getattr(error, "errno", None)
    if code in _BUSY_CODES or _BUSY_TEXT in str(error):
        return PortBusy(
            f"{port} is busy: another program has it open. Close MaixPy IDE, kflash_gui, any serial terminal "
            "or `kpukit monitor`, and try again."
        )
    if code in _FORBIDDEN_CODES:
        return PortForbidden(f"You have no permission to open {port}. {_permission_advice()}")
    if code in _MISSING_CODES or _MISSING_TEXT.search(str(error)):
        return PortMissing(f"The port {port} does not exist. {_missing_port_advice(port)}.")
    return KpukitError(f"{port} cannot be used as a serial port ({error}). `kpukit doctor` lists the ports.")


def _missing_port_advice(port: str) -> str:
    found = board_ports()
    if found:
        return f"There is a board on {', '.join(found)}"
    if is_pty(port) or "://" in port:
        return f"If it was a virtual board's, {_VIRTUAL_ADVICE}"
    return _CABLE_ADVICE


def _permission_advice() -> str:
    if sys.platform != "linux":
        return "Check the device's owner and mode."
    rule = resources.files("kpukit.flash_files") / "60-maixduino.rules"
    return (
        f"Run `sudo cp {quoted(str(rule))} /etc/udev/rules.d/` and plug the board in again; "
        "or join the port's group (`sudo usermod -aG dialout $USER`; uucp on Arch) and log in again."
    )
