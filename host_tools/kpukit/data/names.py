"""What the names of files and folders mean."""

import re
import unicodedata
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


@lru_cache(maxsize=1024)
def split_named(name: str) -> str | None:
    """The split that a name such as valid, Training, val2017, obj_train_data or imgs_validation stands for."""
    match = _SPLIT.fullmatch(name)
    return match.lastgroup if match else None


def path_parts(written: str) -> list[str]:
    """The folders and name in a path that was written on any system."""
    return [part for part in re.split(r"[\\/]", written.strip()) if part not in ("", ".")]


def folded(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()
