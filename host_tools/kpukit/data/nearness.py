"""How near two folders are by their names, and the nearest among thousands without comparing with each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from operator import itemgetter
from typing import NamedTuple

from kpukit.data.names import Folder, folded, split_named, subject_and_split


class Nearest(NamedTuple):
    """The folders that tie for nearest."""

    shared: int  # as `shared_names` counts
    folders: frozenset[Folder]


def common_depth(folders: Iterable[Folder]) -> int:
    """How many leading names all of these folders have in common."""
    depth = 0
    for names in zip(*folders, strict=False):
        if len(set(names)) > 1:
            break
        depth += 1
    return depth


@lru_cache(maxsize=1 << 16)
def shared_names(one: Folder, other: Folder) -> int:
    """How many names two folders share: those that they begin with, and then any others in any order."""
    depth = common_depth([one, other])
    shared_below = _meanings(one[depth:]) & _meanings(other[depth:])
    return depth + len(shared_below)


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
        self._known_names: set[str] = set()
        self._by_ancestor: dict[Folder, list[Folder]] = defaultdict(list)
        for folder in self._folders:
            self._known_names |= _meanings(folder)
            for depth in range(len(folder) + 1):
                self._by_ancestor[folder[:depth]].append(folder)
        self._cached_by_name = cache(self._by_name)
        self._cached_search = cache(self._search)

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
        simplified = tuple(name if _meaning(name) in self._known_names else "" for name in origin)
        return self._cached_search(simplified)

    def _search(self, origin: Folder) -> Nearest:
        tried: set[Folder] = set()
        most_shared = 0
        best_first = sorted(self._groups(origin), key=itemgetter(0), reverse=True)
        for upper_bound, group in best_first:
            if upper_bound < most_shared:
                break
            tried.update(group)
            most_shared = max(most_shared, nearest_of(group, origin).shared)
        return nearest_of(tried, origin)

    def _groups(self, origin: Folder) -> Iterator[tuple[int, list[Folder]]]:
        """Groups of folders, each with the most names that a member can share if it is in no group with more.

        This is prefix filtering: a folder that lacks the origin's k rarest names shares at most all but k.
        """
        first_depth = common_depth([origin, self._top])
        for depth in range(first_depth, len(origin) + 1):
            ancestor = origin[:depth]
            if ancestor not in self._by_ancestor:
                return
            by_name = self._cached_by_name(ancestor)
            groups = [by_name[name] for name in _meanings(origin[depth:]) if name in by_name]
            groups.sort(key=len)
            if_none_lacking = depth + len(groups)
            groups.append(self._by_ancestor[ancestor])
            for lacking, group in enumerate(groups):
                yield if_none_lacking - lacking, group

    def _by_name(self, ancestor: Folder) -> dict[str, list[Folder]]:
        """The folders under `ancestor`, by each name that they have below it."""
        by_name = defaultdict(list)
        for folder in self._by_ancestor[ancestor]:
            for name in _meanings(folder[len(ancestor) :]):
                by_name[name].append(folder)
        return by_name


def _meanings(names: Iterable[str]) -> set[str]:
    return set(map(_meaning, names))


@lru_cache(maxsize=1 << 16)
def _meaning(name: str) -> str:
    """The same for Valid and val2017, for xml_day1 and images_day1, and for names that differ only by case."""
    subject, split = subject_and_split(name)
    return split_named(name) or folded(f"{subject} {split or ''}".strip() or name)
