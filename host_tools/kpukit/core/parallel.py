"""Sharing work on many pictures among the cores.

Threads are enough, since Pillow, OpenCV and NumPy let other threads run while they work.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

import numpy  # noqa: F401  (loads BLAS, for the controller to find)
from threadpoolctl import ThreadpoolController

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")

CORES = os.cpu_count() or 1
if hasattr(os, "sched_getaffinity"):  # which knows when this process may use only some of them
    CORES = len(os.sched_getaffinity(0))

_ITEMS_AHEAD = 2  # for each core: enough that none waits, and few enough that a video never fills memory
_THREAD_POOLS = ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """Keep NumPy's matrix products on the calling thread, for as long as the `with` block lasts.

    A picture's products are too small to share out, and on a busy computer BLAS's threads wait on each other.
    """
    return _THREAD_POOLS.limit(limits=1, user_api="blas")


def on_all_cores(work: Callable[[_Item], _Answer], items: Iterable[_Item], cores: int = CORES) -> Iterator[_Answer]:
    """Do as `map` does, with a thread for each core.

    Unlike `ThreadPoolExecutor.map`, this takes only a few items ahead, so `items` may be long or endless.

    Args:
        work: What to do with one item. Let it read the picture too, as decoding is much of the cost.
        items: They are taken on the calling thread.
        cores: How many threads to use.

    Yields:
        What `work` gave for each item, in order.

    Raises:
        Exception: Whatever `work` raised, when that item's turn comes.
    """
    pending: deque[Future[_Answer]] = deque()
    with one_blas_thread(), ThreadPoolExecutor(cores) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > _ITEMS_AHEAD * cores:
                oldest = pending.popleft()
                yield oldest.result()
        for future in pending:
            yield future.result()
