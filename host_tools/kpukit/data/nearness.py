"""How near two folders are by their names, and the nearest among thousands without comparing with each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import takewhile
from operator import itemgetter
from typing import NamedTuple

from kpukit.data.names import folded, split_named

Folder = tuple[str, ...]  # the parts of its path


class Nearest(NamedTuple):
    """The folders that tie for nearest."""

    shared: int  # as `shared_names` counts
    folders: frozenset[Folder]


def common_depth(paths: Iterable[Folder]) -> int:
    """How many leading folder names all of these have in common."""
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False)))


@lru_cache(maxsize=1 << 16)
def shared_names(one: Folder, other: Folder) -> int:
    """How many names two folders share: those that they begin with, and then any others in any order."""
    depth = common_depth([one, other])
    return depth + len(_meanings(one[depth:]) & _meanings(other[depth:]))


def nearest_of(folders: Iterable[Folder], origin: Folder) -> Nearest:
    """The nearest to `origin` among a few folders, by comparing it with each."""
    shared = {folder: shared_names(origin, folder) for folder in folders}
    most = max(shared.values())
    return Nearest(most, frozenset(folder for folder in shared if shared[folder] == most))


class FolderIndex:
    """Folders, listed by the names in their paths.

    Args:
        folders: At least one.
    """

    def __init__(self, folders: Iterable[Folder]) -> None:
        self._folders = set(folders)
        self._top = min(self._folders)[: common_depth(self._folders)]
        self._known = _meanings(name for folder in self._folders for name in folder)
        self._under: dict[Folder, list[Folder]] = defaultdict(list)  # by each of their parents
        for folder in self._folders:
            for depth in range(len(folder) + 1):
                self._under[folder[:depth]].append(folder)
        self._by_name_below = cache(self._list_by_name)
        self._answer = cache(self._search)

    def nearest(self, origin: Folder) -> Nearest:
        """Find the nearest folders.

        Args:
            origin: Any folder.

        Returns:
            That folder alone if it is among them, or else what `nearest_of` would give.
        """
        if origin in self._folders:
            return Nearest(len(origin), frozenset([origin]))
        # A name that no folder has cannot matter, so all origins that differ only in such names have one answer.
        return self._answer(tuple(name if _meaning(name) in self._known else "" for name in origin))

    def _search(self, origin: Folder) -> Nearest:
        tried: set[Folder] = set()
        most = 0
        for at_most, group in sorted(self._groups(origin), key=itemgetter(0), reverse=True):
            if at_most < most:
                break
            tried.update(group)
            most = max(most, *(shared_names(origin, folder) for folder in group))
        return nearest_of(tried, origin)

    def _groups(self, origin: Folder) -> Iterator[tuple[int, list[Folder]]]:
        """Groups of folders, each with the most names that a member can share if it is in no group with more.

        This is prefix filtering: a folder that lacks the origin's k rarest names shares at most all but k.
        """
        for depth in range(common_depth([origin, self._top]), len(origin) + 1):
            parent = origin[:depth]
            if parent not in self._under:
                return
            by_name = self._by_name_below(parent)
            rarest_first = sorted((by_name[name] for name in _meanings(origin[depth:]) if name in by_name), key=len)
            for lacking, group in enumerate([*rarest_first, self._under[parent]]):
                yield depth + len(rarest_first) - lacking, group

    def _list_by_name(self, parent: Folder) -> dict[str, list[Folder]]:
        by_name = defaultdict(list)
        for folder in self._under[parent]:
            for name in _meanings(folder[len(parent) :]):
                by_name[name].append(folder)
        return by_name


def _meanings(names: Iterable[str]) -> set[str]:
    return set(map(_meaning, names))


@lru_cache(maxsize=1 << 16)
def _meaning(name: str) -> str:
    """The same for Valid and val2017, and for names that differ only by case."""
    return split_named(name) or folded(name)
