"""What the names of files and folders mean, and which names are safe to write."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

PICTURE_FOLDERS = {"images", "imgs", "jpegimages"}
LABEL_FOLDERS = {"labels", "annotations", "anns", "xml"}

_CONTENTS = r"(?:images?|imgs?|labels?|annotations?|annots?|anns?)"
_SPLIT = re.compile(
    rf"(?:(?:obj|seg|{_CONTENTS})[_ -])?"
    r"(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id(?:ation|ate)?)?)|(?P<test>test(?:ing)?))"
    rf"[0-9]*(?:[_ -]?(?:data(?:set)?|set|{_CONTENTS}))?(?:_folder)?",
    re.IGNORECASE,
)
_UNSAFE_IN_NAME = re.compile(r'[\x00-\x1f\x85\u2028\u2029\ud800-\udfff\\:*?"<>|]|^\s|\s$')


@lru_cache(maxsize=1024)
def split_named(name: str) -> str | None:
    """The split that a name such as valid, Training, val2017, obj_train_data or imgs_validation stands for."""
    match = _SPLIT.fullmatch(name)
    return match.lastgroup if match else None


def first_split_named(names: Iterable[str]) -> str | None:
    """The split of the first of these names that stands for one."""
    for name in names:
        if split := split_named(name):
            return split
    return None


def path_parts(written: str) -> list[str]:
    """The folders and name in a path that was written on any system."""
    parts = re.split(r"[\\/]", written.strip())
    return [part for part in parts if part not in ("", ".")]


def folded(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


class UniqueNames:
    """Gives out file names that differ on every system, and that survive a list file, XML and Windows.

    Args:
        reserved: Names that are never given.
    """

    def __init__(self, reserved: Iterable[str]) -> None:
        self._last_number = {folded(name): 1 for name in reserved}  # that was put after each name that is taken

    def claim(self, wanted: str) -> str:
        """Take the name `wanted`, or if it is taken, the same with a number after it."""
        safe = _UNSAFE_IN_NAME.sub("_", wanted)
        name = safe
        while folded(name) in self._last_number:
            self._last_number[folded(safe)] += 1
            name = f"{safe}_{self._last_number[folded(safe)]}"
        self._last_number[folded(name)] = 1
        return name
