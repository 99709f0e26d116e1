"""Using a machine's cores and memory well, inside one worker."""

import contextlib
import ctypes
import functools
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_THREAD_NAME = "shardwright-block"
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8

_mapping_threads: set[int] = set()


@functools.cache
def usable_cores() -> int:
    """Count the cores that this process may use, by its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *_cgroup_quotas()]))


def map_in_order(
    function: Callable[[_Item], _Result], items: Iterable[_Item], cores: int
) -> Iterator[_Result]:
    """Map `function` over `items`, working ahead on those of `cores` that no other caller is using.

    So one large file keeps every core busy, and many files at once need no extra threads or memory.
    """
    if cores <= 1 or threading.current_thread().name.startswith(_THREAD_NAME):
        yield from map(function, items)
        return
    caller = threading.get_ident()
    outermost = caller not in _mapping_threads
    _mapping_threads.add(caller)
    pending: deque[Future[_Result]] = deque()
    try:
        for item in items:
            share = math.ceil(min(cores, usable_cores()) / max(1, len(_mapping_threads)))
            if share == 1 and not pending:
                yield function(item)
                continue
            pending.append(_pool(os.getpid()).submit(function, item))
            while len(pending) > (share + 1 if share > 1 else 0):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if outermost:
            _mapping_threads.discard(caller)
        # The caller is about to close what these are reading.
        wait([future for future in pending if not future.cancel()])


def reuse_freed_memory() -> None:
    """Have glibc keep freed blocks for reuse: faulting in fresh pages costs more than filling them.

    This affects the whole process, so only processes that exist for the job call it.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def release_freed_memory() -> None:
    """Return to the system what glibc has kept. Python's own objects could not reuse it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's threads. A forked child inherits the pool without them, hence the id."""
    return ThreadPoolExecutor(usable_cores(), _THREAD_NAME)


def _cgroup_quotas() -> Iterator[int]:
    top = Path("/sys/fs/cgroup")
    limits = [[top / "cpu/cpu.cfs_quota_us", top / "cpu/cpu.cfs_period_us"], [top / "cpu.max"]]
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        limits += [[top / folder / "cpu.max"] for folder in (own, *own.parents)]
    for files in limits:
        with contextlib.suppress(OSError, ValueError):  # No such file, or "max".
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                yield math.ceil(quota / period)
