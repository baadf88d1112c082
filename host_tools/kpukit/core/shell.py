"""Paths and other words, as they are typed in a command that a message suggests."""

import re
import shlex
import sys
from pathlib import Path

_PLAIN_ON_POSIX = re.compile(r"[\w./:+-]+")
_PLAIN_ON_WINDOWS = re.compile(r"[\w./:+\\-]+")
_LIVE_IN_DOUBLE_QUOTES = re.compile(r'["$`!\\]')  # for a POSIX shell


def quoted(word: str | Path) -> str:
    """Put quotes round a word, if this system's shell would otherwise split or change it.

    Args:
        word: One argument of a command, such as a path.

    Returns:
        What to type. The quotes are double where those will do, as both of Windows's shells take them.
    """
    text = str(word)
    if sys.platform == "win32":
        return text if _PLAIN_ON_WINDOWS.fullmatch(text) else f'"{text}"'
    if _PLAIN_ON_POSIX.fullmatch(text):
        return text
    return shlex.quote(text) if _LIVE_IN_DOUBLE_QUOTES.search(text) else f'"{text}"'
