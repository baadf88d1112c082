"""Finding the K210's serial port, opening it, and saying exactly why it will not open."""

import errno
import re
import sys
import time
from collections import defaultdict
from importlib import resources

import serial
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from kpukit.errors import KpukitError

USB_ID = (0x0403, 0x6010)  # the Maixduino's USB chip imitates an FTDI FT2232, with a port each for the K210 and ESP32
REPL_BAUD = 115_200
_BUSY_TRIES = 10
CABLE_ADVICE = "Plug the board in with a USB cable that carries data (many only charge)"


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
        raise PortMissing(f"{no_board()} `kpukit doctor` checks the driver.")
    return found[0]


def open_port(port: str, baud: int = REPL_BAUD, timeout: float = 0.05) -> serial.Serial:
    """Open a device or a socket:// address for this program alone, with the reset lines at rest."""
    for _ in range(_BUSY_TRIES):  # a port that has just been closed may take a moment to come free
        try:
            return _open_once(port, baud, timeout)
        except PortBusy:
            time.sleep(0.1)
    return _open_once(port, baud, timeout)


def _open_once(port: str, baud: int, timeout: float) -> serial.Serial:
    try:
        link = serial.serial_for_url(port, baud, do_not_open=True, timeout=timeout, exclusive=True)
        link.dtr = link.rts = False
        link.open()
    except (OSError, ValueError) as error:
        raise _explain(port, error) from error
    return link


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
        found = board_ports()
        advice = f"There is a board on {', '.join(found)}" if found else CABLE_ADVICE
        return PortMissing(f"The port {port} does not exist. {advice}.")
    return KpukitError(f"{port} cannot be used as a serial port ({error}). `kpukit doctor` lists the ports.")


def _permission_advice() -> str:
    if sys.platform != "linux":
        return "Check the device's owner and mode."
    rule = resources.files("kpukit.flash") / "60-maixduino.rules"
    return (
        f"Run `sudo cp {rule} /etc/udev/rules.d/` and plug the board in again; "
        "or join the port's group (`sudo usermod -aG dialout $USER`; uucp on Arch) and log in again."
    )
