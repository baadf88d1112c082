"""What the names of files and folders mean, and which names are safe to write."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

Folder = tuple[str, ...]  # the parts of its path

PICTURE_FOLDERS = {"images", "imgs", "jpegimages"}
LABEL_FOLDERS = {"labels", "annotations", "anns", "xml"}

_CONTENTS = r"(?:(?:jpeg)?images?|imgs?|pics?|pictures?|photos?|labels?|annotations?|annots?|anns?|xmls?|jsons?|txts?)"
_TRAIN = "train(?:ing|val)?|entrenamiento|treino|treinamento|训练|訓練|学習|학습"
_VAL = "val(?:id(?:ation|ate|aci[oó]n|a[cç][aã]o)?)?|eval(?:uation)?|验证|驗證|検証|검증"
_TEST = "test(?:ing|e)?|prueba|测试|測試|テスト|테스트"
_SPLIT = re.compile(
    rf"(?:(?:obj|seg|{_CONTENTS})[_ -])?"
    rf"(?:(?P<train>{_TRAIN})|(?P<val>{_VAL})|(?P<test>{_TEST}))"
    rf"[0-9]*(?:[_ -]?(?:data(?:set)?|set|{_CONTENTS}|集|数据集?|图片))?(?:_folder)?",
    re.IGNORECASE,
)
_CAMERA_NAME = re.compile(
    r"(?:img|vid|mvi|mov|pxl|dsc[fn]?|dji|gopr|g[hx]|win|whatsapp video|video|clip|movie)[ _-]*[0-9].*|[0-9]{8}.*",
    re.IGNORECASE,
)
_CONTENTS_WORD = re.compile(_CONTENTS, re.IGNORECASE)
_WORD_BREAK = re.compile(r"[_ .-]+|(?<=[a-z])(?=[A-Z])|(?=[训訓][练練]|[验驗][证證]|[测測][试試])")
_UNSAFE_IN_NAME = re.compile(r'[\x00-\x1f\x85\u2028\u2029\ud800-\udfff\\:*?"<>|]|^\s|\s$')

# What Windows allows in no name, each with the character of Unicode that looks like it.
_LOOKALIKES = str.maketrans('"*:<>?|', "＂＊：＜＞？｜") | {code: ord("␀") + code for code in range(ord(" "))}
_LAST_LOOKALIKES = {".": "．", " ": "␠"}  # Windows drops these from the end of a name
_FULL_WIDTH = ord("Ａ") - ord("A")
_DEVICE = r"(?:con|conin\$|conout\$|prn|aux|nul|(?:com|lpt)[0-9¹²³]) *(?:[./]|$)"  # whatever suffix it has
_RESERVED_CHARACTER = re.compile(rf"(?<![^/])(?={_DEVICE}).|[. ](?=/|$)", re.IGNORECASE | re.ASCII)


@lru_cache(maxsize=1024)
def split_named(name: str) -> str | None:
    """The split that a name such as valid, Training, val2017, obj_train_data or imgs_validation stands for."""
    match = _SPLIT.fullmatch(unicodedata.normalize("NFC", name))
    return match.lastgroup if match else None


def is_camera_name(stem: str) -> bool:
    """Whether a file has a name such as IMG_0042 or 20260131_101500, which says nothing of what it shows."""
    return bool(_CAMERA_NAME.fullmatch(stem))


def first_split_named(names: Iterable[str]) -> str | None:
    """The split of the first of these names that stands for one."""
    for name in names:
        if split := split_named(name):
            return split
    return None


@lru_cache(maxsize=1 << 16)
def subject_and_split(name: str) -> tuple[str, str | None]:
    """What a folder's name is about, and any split in it: fruit_train_xml and fruitTrain give "fruit" and "train"."""
    subject = []
    split = None
    for word in filter(None, _WORD_BREAK.split(name)):
        if split_named(word):
            split = split_named(word)
        elif not _CONTENTS_WORD.fullmatch(word):
            subject.append(word)
    return "_".join(subject), split


def with_splits_spelt_out(folders: Collection[Folder], are_classes: bool = False) -> dict[Folder, Folder]:
    """Give fruit_train/ beside fruit_test/ as fruit/train/ and fruit/test/. Alone, a name like toy_train is no split.

    Args:
        folders: The names on the way to each folder of pictures.
        are_classes: Whether the last names may be classes. Then blood/ beside blood_test/ is not enough.

    Returns:
        The same for each folder, but for such names.
    """
    splits_in: dict[Folder, set[str | None]] = defaultdict(set)  # by parent
    splits_of: dict[tuple[Folder, str], set[str | None]] = defaultdict(set)  # by parent and subject
    for folder in folders:
        for depth, name in enumerate(folder):
            subject, split = subject_and_split(name)
            splits_in[folder[:depth]].add(split)
            splits_of[folder[:depth], folded(subject)].add(split)
    families = {key for key, splits in splits_of.items() if len(splits) > 1 and splits != {None, "train"}}

    def spelt_out(parent: Folder, name: str, may_be_class: bool) -> list[str]:
        subject, split = subject_and_split(name)
        family = parent, folded(subject)
        if not subject:
            return [name]
        if family in families:
            is_doubtful = may_be_class and len(families) == 1 and None in splits_of[family]
            return [name] if is_doubtful else [subject, split or "train"]
        has_other_split = len(splits_in[parent] - {None}) > 1
        return [subject, split] if split and has_other_split and not may_be_class else [name]

    meant = {}
    for folder in folders:
        names = []
        for depth, name in enumerate(folder):
            names += spelt_out(folder[:depth], name, are_classes and depth == len(folder) - 1)
        meant[folder] = tuple(names)
    return meant


def path_parts(written: str) -> list[str]:
    """The folders and name in a path that was written on any system."""
    parts = re.split(r"[\\/]", written.strip())
    return [part for part in parts if part not in ("", ".")]


def for_windows(name: str) -> str:
    """A name or relative path that Windows allows, with full-width look-alikes where they are needed.

    So what?.jpg becomes what？.jpg. Windows takes aux.jpg for a device, so that becomes ａux.jpg.
    """

    def lookalike(match: re.Match[str]) -> str:
        return _LAST_LOOKALIKES.get(match[0]) or chr(ord(match[0]) + _FULL_WIDTH)

    return _RESERVED_CHARACTER.sub(lookalike, name.translate(_LOOKALIKES))


def folded(name: str) -> str:
    """A name as Windows and macOS compare it. It is the same before and after `for_windows`."""
    return unicodedata.normalize("NFC", for_windows(name)).casefold()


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
        if re.match(_DEVICE, safe, re.IGNORECASE):
            safe = f"_{safe}"
        name = safe
        while folded(name) in self._last_number:
            self._last_number[folded(safe)] += 1
            name = f"{safe}_{self._last_number[folded(safe)]}"
        self._last_number[folded(name)] = 1
        return name
