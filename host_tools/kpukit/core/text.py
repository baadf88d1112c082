"""The one place where users' bytes become text."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from kpukit.core.errors import KpukitError

ENCODING_VARIABLE = "KPUKIT_ENCODING"

# What Windows means by "ANSI" in each part of the world, the commonest among K210 users first.
_ANSI: tuple[str, ...] = ("gbk", "cp1252", "cp1251", "cp950", "cp932", "cp949", "cp1250", "cp1254")
_ANSI += ("cp1253", "cp1255", "cp1256", "cp1257", "cp874")
DOS_CODE_PAGES = ("gbk", "cp850", "cp866", "cp950", "cp932", "cp949", "cp852", "cp857", "cp737", "cp874")  # as in zips
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff")
_LIKELY = 0.2  # the most "chaos" in a likely reading, as charset-normalizer measures it
_ANY_CHAOS = 100.0
_ENOUGH_TO_JUDGE = 12  # bytes outside ASCII; with fewer, that measure sometimes rules out the true reading


class UnclearText(KpukitError):
    """Bytes could be several texts, or none. The message may quote a line, so secrets need their own."""


def decode_text(
    data: bytes,
    name: str,
    encoding: str | None = None,
    *,
    used: Callable[[str], object] = str,
    code_pages: Sequence[str] = _ANSI,
) -> str:
    """Turn bytes into text. Valid UTF-8 is always read as UTF-8, and a letter that matters is never guessed.

    Args:
        data: The whole of a file.
        name: What to call it in an error.
        encoding: The code page that the file says it has. By default KPUKIT_ENCODING names it, if that is set.
        used: Picks out what matters in the text. Doubt about the rest, such as a comment, does no harm.
        code_pages: Those that it may have otherwise. By default they are the ones that Notepad saves.

    Returns:
        The text, without a byte order mark. Line endings are as they were.

    Raises:
        UnclearText: If it is not text, or encodings that fit it equally read what is used differently.
    """
    is_wide = data.startswith(_WIDE_MARKS) or b"\0" in data.rstrip(b"\0")  # UTF-16 can pass for UTF-8 otherwise
    if not is_wide:
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
        if encoding := encoding or os.environ.get(ENCODING_VARIABLE):
            return _decode_as(data, name, encoding)

    is_short = not is_wide and len(data.translate(None, bytes(range(128)))) < _ENOUGH_TO_JUDGE
    readings = _readings(data, _WIDE if is_wide else code_pages, _ANY_CHAOS if is_short else _LIKELY)
    # If no encoding fits, the ASCII in it may still be all that is used.
    first, *rivals = readings.values() or [data.decode("ascii", "replace"), data.decode("ascii", "ignore")]
    if all(used(rival) == used(first) for rival in rivals):
        return first
    if not readings:
        raise UnclearText(f"{name} is not text in any usual encoding. Save it as plain text, in UTF-8.")
    raise UnclearText(
        f"{name} is not UTF-8, and could have {_differences(readings)}. "
        f"Save it as UTF-8, or set the variable {ENCODING_VARIABLE} to the right one of these encodings."
    )


def read_text(path: str | Path, used: Callable[[str], object] = str) -> str:
    """Read a user's text file, as `decode_text` does.

    Raises:
        OSError: If it cannot be opened.
        UnclearText: If its encoding is in doubt, and that changes what `used` picks out.
    """
    return decode_text(Path(path).read_bytes(), str(path), used=used)


def _decode_as(data: bytes, name: str, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except (LookupError, UnicodeError):
        raise UnclearText(
            f"{name} is neither UTF-8 nor {encoding!r:.40}. Save it as UTF-8, or correct the encoding's name."
        ) from None


def _readings(data: bytes, encodings: Sequence[str], most_chaos: float) -> dict[str, str]:
    """Each different text that these bytes may be, likely ones first, by the first encoding that gives it."""
    from charset_normalizer import from_bytes  # slow to import, and seldom needed

    matches = from_bytes(data, threshold=most_chaos, cp_isolation=list(encodings), preemptive_behaviour=False)
    match_of = {encoding: match for match in matches for encoding in match.could_be_from_charset}
    possible = [encoding for encoding in encodings if encoding in match_of]
    readings: dict[str, str] = {}
    for encoding in sorted(possible, key=lambda encoding: match_of[encoding].chaos > _LIKELY):
        text = str(match_of[encoding])
        if text not in readings.values():
            readings[encoding] = text
    return readings


def _differences(readings: dict[str, str]) -> str:
    """Where the readings first part, as in: 'café' (cp1252) or 'cafй' (cp1251) in line 3."""
    shared = os.path.commonprefix(list(readings.values()))  # noqa: RUF071 (text, not paths)
    line_number = shared.count("\n") + 1
    start = max(shared.rfind("\n") + 1, len(shared) - 10)
    excerpts = []
    for encoding, text in readings.items():
        excerpt, _, _ = text[start : start + 24].partition("\n")
        excerpts.append(f"{excerpt.strip()!r} ({encoding})")
    return f"{' or '.join(excerpts)} in line {line_number}"
