"""Lists of class names, such as classes.txt, and which number each name has."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.data.formats.base import BadLabels, class_name, read_lines, without_numbers, without_wrapping

Names = dict[int, str]  # by class number

_IGNORE = "__ignore__"  # LabelMe's lists begin with these two
_BACKGROUND = "_background_"
_COMMENT = re.compile(r"(#|//).*[^\W\d]")  # with no letter, as in # or #1, it is a class
_COMMAS = ",，;"
_SCRIPT_LIST = re.compile(r"(?:\w+\s*=\s*)?\[(.+)\]")  # labels = ["a", "b"]
_QUOTED = re.compile(r"""(["'])(.+)\1""")


def read(path: Path, used: Collection[int] = ()) -> Names:
    """Read a list with a class on each line, or all on one line between commas.

    Tools differ in whether a blank line, a comment or LabelMe's first two lines take up a number. The numbers that
    the labels use decide.

    Args:
        path: The file.
        used: The class numbers in the labels that go with it.

    Returns:
        The name of each number.

    Raises:
        KpukitError: If it cannot be read, or the labels fit two ways of numbering it.
    """
    try:
        lines = read_lines(path, _without_comments)
        entries = _entries(lines)
        numberings = _numberings(entries)
    except BadLabels as error:
        raise KpukitError(f"{path} cannot be read: {error}.") from error

    fitting = [names for names in numberings if names.keys() >= set(used)] or numberings[:1]
    for number in sorted(used):
        meanings = list(dict.fromkeys(names.get(number) for names in fitting))
        if len(meanings) > 1:
            odd = next(entry for entry in entries if not _is_class(entry))
            line = f"the line {odd!r}" if odd else "the blank line"
            raise KpukitError(
                f"In {path}, class {number} could be {meanings[0]!r} or {meanings[1]!r}, as {line} may or may not "
                "have a number. Remove that line if it has none, or else put a name such as unused in its place."
            )
    return fitting[0]


def text(names: Sequence[str]) -> str:
    """The list that `read` takes for these names. They are in quotes only if they would be misread without."""
    if _entries(list(names)) == list(names) and all(_is_class(name) and not _QUOTED.fullmatch(name) for name in names):
        return "".join(f"{name}\n" for name in names)
    return "".join(f'"{name}"\n' for name in names)


def disagreement(one: Names, other: Names, used: Collection[int]) -> int | None:
    """The first used number to which two lists give names that differ by more than case and spacing."""
    for number in sorted(used):
        if number in one and number in other and _letters(one[number]) != _letters(other[number]):
            return number
    return None


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def _without_comments(content: str) -> list[str]:
    return [line for line in content.splitlines() if not _COMMENT.match(line.strip())]


def _entries(lines: list[str]) -> list[str]:
    """One entry for each place in the list, with blank lines and comments between them still in their places."""
    trimmed = "\n".join(without_wrapping(lines)).strip().split("\n")
    entries = [line.rstrip(_COMMAS).strip() or line for line in trimmed]
    written = [entry for entry in entries if _is_class(entry)]

    if len(written) > 1 and (unnumbered := without_numbers(written)) != written:
        return unnumbered
    if len(written) != 1:
        return entries

    (line,) = written
    is_one_in_quotes = re.fullmatch(r'".+"', line) and not re.search(f'.."[{_COMMAS}] *"..', line)
    if is_one_in_quotes:
        return entries
    script_list = _SCRIPT_LIST.fullmatch(line)
    pieces = re.split(f"[{_COMMAS}]", script_list[1] if script_list else line)
    return [piece.strip() for piece in pieces] if len(pieces) > 1 or script_list else entries


def _numberings(entries: list[str]) -> list[Names]:
    """Each way in which tools number these entries, the plainest first."""
    only_classes = list(filter(_is_class, entries))
    no_comments = [entry for entry in entries if not _COMMENT.match(entry)]
    from_background = [entry for entry in no_comments if entry != _IGNORE]
    numberings = []
    for counted in (only_classes, from_background, no_comments):
        numberings.append({number: _name(entry) for number, entry in enumerate(counted) if _is_class(entry)})
    return numberings


def _is_class(entry: str) -> bool:
    return entry not in ("", _IGNORE, _BACKGROUND) and not _COMMENT.match(entry)


def _name(entry: str) -> str:
    quoted = _QUOTED.fullmatch(entry)
    return class_name(quoted[2] if quoted else entry)
