"""Names the files that are given by mistake for a model or for firmware, by how they start."""

import re
from typing import NamedTuple


class Kind(NamedTuple):
    """A kind of file.

    Attributes:
        start: A pattern for its first bytes.
        name: What to call it, after "is".
        advice: The next step, where that does not depend on what was wanted.
    """

    start: bytes
    name: str
    advice: str = ""


_DOWNLOAD_ITSELF = "Download the file itself: on GitHub, that is the button called Download raw file."
_ASK_FOR_PLAIN = "Nothing else can read it. Ask its maker for a plain .kmodel."

ENCRYPTED_MODEL = Kind(rb"\x13\x27\0\0", "a model that is encrypted for one board", _ASK_FOR_PLAIN)
LOCKED_MODEL = Kind(rb"LDME", "an encrypted model, locked to its vendor's firmware", _ASK_FOR_PLAIN)
_KINDS = (
    Kind(rb"(\xef\xbb\xbf)?version https://git-lfs", "a Git LFS pointer", _DOWNLOAD_ITSELF),
    Kind(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|!--|\?xml)", "a web page", _DOWNLOAD_ITSELF),
    ENCRYPTED_MODEL,
    LOCKED_MODEL,
    Kind(rb"DUDE", "an encrypted model, locked to CorgiDude's firmware", _ASK_FOR_PLAIN),
    Kind(
        rb"\0\0\0\x03\0\0\0[\0\x01]|KMDL\0\0\0",
        "a big-endian model, whose bytes are swapped for kpu.load_flash",
        "Give the .kmodel that it was made from.",
    ),
    Kind(rb"\x7fELF", "an ELF file"),
    # Its mark, a count of segments, the flash's mode and speed, and an entry at 0x40......; alone, or at 0x1000.
    Kind(rb"(?s)(\xff{4096})?\xe9[\x01-\x10][\x00-\x05].{4}\x40", "an ESP32 or ESP8285 program"),
    Kind(rb"PK\x03\x04|Rar!|7z\xbc\xaf|\x1f\x8b\x08", "an archive"),
    Kind(rb"\xff\xd8\xff|\x89PNG|GIF8", "a picture"),
    Kind(rb"\xff{64}|\x00{64}", "blank at its start"),
)


def kind_of(content: bytes) -> Kind | None:
    """Tell what a file is, if it is one of those that are neither a usable model nor a program for the K210."""
    return next((kind for kind in _KINDS if re.match(kind.start, content)), None)
