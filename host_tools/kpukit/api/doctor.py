"""Checking a computer and its boards.

It must be able to report a broken NumPy, so whatever needs that is imported only after the libraries have been tried.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from kpukit.board import ports
from kpukit.compiler import libraries
from kpukit.compiler.environment import ensure_compiler, packages
from kpukit.core.errors import KpukitError

if TYPE_CHECKING:
    from kpukit.board.health import Health
    from kpukit.board.repl import Repl


USB_DEVICES = Path("/sys/bus/usb/devices")
_ROOM_FOR_MAIN_PY = 64 << 10
_DRIVER_ADVICE = {
    "linux": "Run `sudo modprobe ftdi_sio`. If the ports appear and then vanish, remove the brltty package.",
    "win32": "If Device Manager shows an unknown USB device, install FTDI's VCP driver from ftdichip.com.",
    "darwin": "macOS has the driver; remove any older FTDI one, and allow the accessory to connect.",
}


@dataclass(frozen=True)
class Finding:
    """The result of one of `doctor`'s checks.

    Attributes:
        subject: What was checked, such as "compiler", "port" or "camera".
        status: "ok", "note" for something that is worth knowing, or "fault" for something that must be mended.
        text: What was found, and for a fault what to do.

    Example:
        >>> faults = [finding.text for finding in kpukit.doctor() if finding.status == "fault"]
    """

    subject: str
    status: Literal["ok", "note", "fault"]
    text: str


def doctor(port: str | None = None) -> list[Finding]:
    """Check the libraries, the compiler and the boards. Each board is restarted, and nothing on it is changed.

    Args:
        port: The one board to check, in place of all that are plugged in.

    Returns:
        A finding for each check. A broken everyday library is the last, as the other checks need them all.

    Example:
        >>> for finding in kpukit.doctor():
        ...     print(finding.status, finding.subject, finding.text)
    """
    return list(each_finding(port))


def each_finding(port: str | None = None) -> Iterator[Finding]:
    """As `doctor`, but give each finding as soon as it is made."""
    try:
        libraries.check_imports(libraries.everyday())
    except KpukitError as error:
        yield Finding("libraries", "fault", str(error))
        return
    yield Finding("libraries", "ok", "NumPy, Pillow and the rest can be imported.")
    yield _training()
    yield _compiler()
    found = [port] if port else ports.board_ports()
    if not port:
        yield _driver(found)
    if not found:
        yield Finding("port", "fault", ports.no_board())
    for each in found:
        yield from _board(each)


def _training() -> Finding:
    try:
        libraries.find_tensorflow()
        libraries.check_imports(libraries.TRAINING)
    except libraries.TensorFlowMissing as error:
        return Finding("training", "note", str(error))
    except KpukitError as error:
        return Finding("training", "fault", str(error))
    return Finding("training", "ok", "TensorFlow and Keras can be imported.")


def _compiler() -> Finding:
    if not packages().is_dir():
        return Finding("compiler", "note", "Not fetched yet. The first training does it, or run `kpukit setup` now.")
    try:
        return Finding("compiler", "ok", f"nncase runs in {ensure_compiler()}.")
    except KpukitError as error:
        return Finding("compiler", "fault", str(error))


def _driver(found: list[str]) -> Finding:
    if found:
        return Finding("driver", "ok", "The board's USB chip has its serial ports.")
    advice = _DRIVER_ADVICE.get(sys.platform, "It needs a driver for FTDI's FT2232.")
    product = "PRODUCT={:x}/{:x}/".format(*ports.USB_ID)
    if any(product in device.read_text() for device in USB_DEVICES.glob("*/uevent")):
        return Finding("driver", "fault", f"A board is on the USB bus, but has no serial port. {advice}")
    if sys.platform == "linux":  # where a board with no driver would have shown on the bus
        return Finding("driver", "note", "Cannot be checked without a board.")
    return Finding("driver", "note", f"Cannot be checked without a board. {advice}")


def _board(port: str) -> Iterator[Finding]:
    from kpukit.board.health import open_maixpy
    from kpukit.board.repl import NoPrompt

    try:
        ports.open_port(port).close()
    except KpukitError as error:
        subject = "permissions" if isinstance(error, ports.PortForbidden) else "port"
        yield Finding(subject, "fault", str(error))
        return
    yield Finding("port", "ok", f"{port} is free.")
    yield Finding("permissions", "ok", f"You may open {port}.")
    try:
        with open_maixpy(port) as (repl, health):
            yield Finding("board", "ok", "The K210 answers.")
            yield Finding("firmware", "ok", f"{health.family} {health.version}.")
            yield from _room(health)
            yield _camera(repl)
            repl.restart()
    except KpukitError as error:
        subject = "board" if isinstance(error, NoPrompt) else "firmware"
        yield Finding(subject, "fault", str(error))


def _room(health: "Health") -> Iterator[Finding]:
    from kpukit.board.health import heap_advice

    room = f"{health.room_bytes // 1024:,} KiB for a model and its working memory."
    if health.python_heap_bytes == health.usual_python_heap_bytes:
        yield Finding("memory", "ok", room)
    else:
        advice = f"You can set it back. {heap_advice(health.usual_python_heap_bytes)}"
        yield Finding("memory", "note", f"{room} Python's heap was set to {health.python_heap_bytes:,} bytes. {advice}")
    free = f"{health.file_bytes // 1024:,} KiB free in /flash."
    if health.file_bytes >= _ROOM_FOR_MAIN_PY:
        yield Finding("files", "ok", free)
    else:
        yield Finding("files", "fault", f"{free} Remove a file with uos.remove at the board's prompt.")


def _camera(repl: "Repl") -> Finding:
    from kpukit.board.camera import NO_FLIPS, start_camera

    try:
        start_camera(repl, NO_FLIPS)
    except KpukitError as error:
        return Finding("camera", "fault", str(error))
    return Finding("camera", "ok", "The camera answers.")
