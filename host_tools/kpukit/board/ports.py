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

import serial
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from kpukit.core.errors import KpukitError

USB_ID = (0x0403, 0x6010)  # the Maixduino's USB chip imitates an FTDI FT2232, with a port each for the K210 and ESP32
REPL_BAUD = 115_200
FAST_BAUD = 1_500_000  # the most that the USB chip carries, and what MaixPy IDE uses
_BUSY_TRIES = 10
CABLE_ADVICE = "Plug the board in with a USB cable that carries data (many only charge)"
_VIRTUAL_ADVICE = "start `kpukit virtual-board`, and give --port what it prints"


class PortMissing(KpukitError):
    """There is no such port, or no board to pick one from."""


class PortBusy(KpukitError):
    """Another program has the port."""


class PortForbidden(KpukitError):
    """This user may not open the port."""


def board_ports() -> list[str]:
    """The K210's port of every board plugged in: the first of its two."""
    boards: defaultdict[str, list[ListPortInfo]] = defaultdict(list)
    for port in list_ports.comports():
        if (port.vid, port.pid) == USB_ID:
            # Windows' FTDI driver gives no location, and ends the two ports' serial numbers with A and B.
            boards[(port.location or "").partition(":")[0] or (port.serial_number or "")[:-1]].append(port)
    found = []
    for ports in boards.values():
        ports.sort(key=lambda port: (port.location or "", port.serial_number or "", port))
        firsts = ports if len(ports) > 2 else ports[:1]  # more than two: boards that cannot be told apart
        found += [port.device for port in firsts if not re.search(r":\w+\.1$", port.location or "")]  # not an ESP32
    return found


def no_board() -> str:
    """What to say when no port has the Maixduino's USB ID."""
    others = [f"{port.device} ({port.description})" for port in list_ports.comports() if port.vid]
    hint = f" If it is {' or '.join(others)}, name it with --port." if others else ""
    return f"No Maixduino found. {CABLE_ADVICE}.{hint}"


def find_port(port: str | None = None) -> str:
    """`port` if given, or else the port of the one board plugged in. Never a guess between several."""
    if port:
        return port
    found = board_ports()
    if len(found) > 1:
        raise KpukitError(f"Several boards are plugged in: {', '.join(found)}. Choose one with --port.")
    if not found:
        raise PortMissing(f"{no_board()} `kpukit doctor` checks the driver. With no board, {_VIRTUAL_ADVICE}.")
    return found[0]


def is_pty(port: str) -> bool:
    return bool(re.fullmatch(r"/dev/(pts/|ttys)\d+", port))


def open_port(port: str, baud: int = REPL_BAUD, timeout: float = 0.05, *, reads: bool = True) -> serial.Serial:
    """Open a device or a socket:// address for this program alone, with the reset lines at rest.

    Two programs that read one port each get some of its bytes. So if this one `reads`, no other may have it open.
    """
    for _ in range(_BUSY_TRIES):  # a port that has just been closed may take a moment to come free
        try:
            return _open_once(port, baud, timeout, reads)
        except PortBusy:
            time.sleep(0.1)
    return _open_once(port, baud, timeout, reads)


def _open_once(port: str, baud: int, timeout: float, reads: bool) -> serial.Serial:
    if reads and (holder := _holder(port)):
        raise PortBusy(f"{port} is busy: {holder} has it open. Close that program, and try again.")
    try:
        link = serial.serial_for_url(port, baud, do_not_open=True, timeout=timeout, exclusive=True)
        link.dtr = link.rts = False
        link.open()
    except (OSError, ValueError) as error:
        raise _explain(port, error) from error
    return link


def _holder(port: str) -> str | None:
    """Another program that has the port open, even with no lock. Only Linux shows this, and Windows allows none."""
    if sys.platform != "linux":
        return None
    device = os.path.realpath(port)
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it is another user's, or has just ended
            opened = set(_open_files(process))
            made_it = is_pty(device) and opened & {"/dev/ptmx", "/dev/pts/ptmx"}  # socat, say, keeps both ends open
            if device in opened and not made_it and int(process.name) != os.getpid():
                return f"{(process / 'comm').read_text().strip()} (process {process.name})"
    return None


def _open_files(process: Path) -> Iterator[str]:
    for link in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            yield os.readlink(link)


def set_line(link: serial.Serial, line: str, asserted: bool) -> None:
    """Set "dtr" or "rts", if the port has such a line. A pty has none."""
    try:
        setattr(link, line, asserted)
    except OSError as error:
        if error.errno not in (errno.ENOTTY, errno.EINVAL):
            raise


def _explain(port: str, error: Exception) -> KpukitError:
    code = getattr(error, "errno", None)
    # On Windows pyserial gives only text, and "access denied" there means that the port is in use.
    if code in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in str(error):
        return PortBusy(
            f"{port} is busy: another program has it open. Close MaixPy IDE, kflash_gui, any serial terminal "
            "or `kpukit monitor`, and try again."
        )
    if code in (errno.EACCES, errno.EPERM):
        return PortForbidden(f"You have no permission to open {port}. {_permission_advice()}")
    if code in (errno.ENOENT, errno.ENODEV, errno.ENXIO) or re.search("FileNotFoundError|refused|10061", str(error)):
        advice = f"If it was a virtual board's, {_VIRTUAL_ADVICE}" if is_pty(port) or "://" in port else CABLE_ADVICE
        if found := board_ports():
            advice = f"There is a board on {', '.join(found)}"
        return PortMissing(f"The port {port} does not exist. {advice}.")
    return KpukitError(f"{port} cannot be used as a serial port ({error}). `kpukit doctor` lists the ports.")


def _permission_advice() -> str:
    if sys.platform != "linux":
        return "Check the device's owner and mode."
    rule = resources.files("kpukit.flash_files") / "60-maixduino.rules"
    return (
        f"Run `sudo cp {rule} /etc/udev/rules.d/` and plug the board in again; "
        "or join the port's group (`sudo usermod -aG dialout $USER`; uucp on Arch) and log in again."
    )
