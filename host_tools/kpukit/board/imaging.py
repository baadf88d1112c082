"""Copying the firmware image out of a board's flash, through the prompt of that same firmware."""

import base64
from collections.abc import Iterator

from kpukit.board.repl import Repl, fast_stream, open_repl
from kpukit.core.errors import KpukitError
from kpukit.core.progress import SILENT, Reporter
from kpukit.device.flashmap import FIRMWARE
from kpukit.device.images import MAX_IMAGE_BYTES, stored_image, stored_length
from kpukit.device.kfpkg import ENCRYPTED_FLAG
from kpukit.device.releases import DOWNLOADS
from kpukit.onboard import agent

# A request then adds about a twentieth to the time, and a piece that the line damages is soon sent again.
PIECE_BYTES = 8 << 10


class CannotCopy(KpukitError):
    """The board answers, but its firmware cannot be had from it."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"The board's firmware cannot be copied: {cause}. "
            f"To download one of Sipeed's builds instead, give its name: {', '.join(DOWNLOADS)}."
        )


def copy_image(port: str, reporter: Reporter = SILENT) -> bytes:
    """Read the image that a board starts, and restart the board. Nothing on it is changed.

    Args:
        port: The board's port.
        reporter: Is told of progress, and warned if the line fails at the fast speed.

    Returns:
        The image without its wrapping. It matches the SHA-256 that is stored with it.

    Raises:
        KpukitError: If the board does not answer, or its firmware is too old to read flash, encrypted or damaged.
    """
    with open_repl(port) as repl:
        if not repl.call(agent.can_read_flash):
            raise CannotCopy("it is too old to read its own flash, as MaixPy 0.5.1 and later can")
        flash = bytearray(_read_piece(repl, 0))
        length = _check_header(flash)

        def remaining_pieces() -> Iterator[bytes]:
            for offset in range(len(flash), length, PIECE_BYTES):
                yield _read_piece(repl, offset)

        with reporter.task(f"Copying the board's firmware ({length / 1e6:.1f} MB)", length) as progress:
            for piece in fast_stream(repl, remaining_pieces, reporter, "where a megabyte takes two minutes"):
                flash += piece
                progress(min(len(flash), length))
        repl.restart()
    image = stored_image(flash)
    if image is None:
        raise CannotCopy("what was read does not match the SHA-256 that is stored with it")
    return image


def _read_piece(repl: Repl, offset: int) -> bytes:
    return base64.b64decode(repl.call(agent.read_flash, FIRMWARE.start + offset, PIECE_BYTES))


def _check_header(flash: bytearray) -> int:
    """How many bytes there are to copy, once the header shows that they are worth the wait."""
    length = stored_length(flash)
    if length is None or length > MAX_IMAGE_BYTES:
        raise CannotCopy("its flash does not start with an image")
    if flash[0] & ENCRYPTED_FLAG:
        raise CannotCopy("it is encrypted with AES, and runs only on that chip")
    return length
