"""Sharing work on many pictures among the cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

import numpy  # noqa: F401  (loads BLAS, for the controller to find)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_THREAD_POOLS = ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """A picture's products are too small to share out, and on a busy computer BLAS's threads wait on each other."""
    return _THREAD_POOLS.limit(limits=1, user_api="blas")


def on_all_cores(work: Callable[[Item], Result], items: Iterable[Item], cores: int = CORES) -> Iterator[Result]:
    """`map` on a thread for each core, in order, taking only a few items ahead. Let `work` read the picture too."""
    pending: deque[Future[Result]] = deque()
    with one_blas_thread(), ThreadPoolExecutor(cores) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * cores:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
