"""Running work on several threads. Compiled code releases the GIL, so threads use all cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def threads() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on a pool that ends with the call, so that a forked child never inherits one."""
    context = copy_context()  # so that the threads, too, report their progress
    pool = ThreadPoolExecutor(threads())
    try:
        return list(pool.map(lambda item: context.copy().run(work, item), items))
    finally:
        pool.shutdown(cancel_futures=True)
