"""Bounds the time that a pickle's dicts and sets take, since keys of one hash make it quadratic.

The unpickler would insert any number of keys in one step that nothing can interrupt. So the screen replaces
each such opcode by a call of `Pace.fill`, which looks at the clock on the way.
"""

import time
from typing import Any

from shardwright.errors import SourceError

# The limit on CPU time. Sound pickles take less than a tenth of it.
FREE_SECONDS = 2.0
SECONDS_PER_MIB = 2.0

# Each puts the items since the mark in a list, wraps that in a tuple, and hands it to `persistent_load`.
REPLACEMENTS = {
    b"": b"",
    b"u": b"l\x86Q",  # SETITEMS: (target, items)
    b"\x90": b"lN\x87Q",  # ADDITEMS: (target, items, None)
    b"d": b"l\x85Q",  # DICT: (items,)
    b"\x91": b"lQ",  # FROZENSET: items, with no tuple
}

_STEP = 512  # Items between two looks at the clock.


class Pace:
    """Refuses a pickle that takes far more CPU time than the bytes read so far explain."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + FREE_SECONDS

    def allow(self, size: int) -> None:
        self._deadline += SECONDS_PER_MIB * size / (1 << 20)

    def check(self) -> None:
        if time.thread_time() > self._deadline:
            raise SourceError(
                "loading it takes far longer than its size explains, as when the keys of a dict or set share "
                "one hash. Fetch it again, or save the arrays as HDF5 or NPZ."
            )

    def fill(self, request: Any) -> Any:
        """Do the work of one of the opcodes in REPLACEMENTS."""
        if type(request) is list:
            return frozenset(self._add(set(), request))
        if len(request) == 2:
            return self.set_items(*request)
        return self.set_items({}, *request) if len(request) == 1 else self._add(*request[:2])

    def set_items(self, target: Any, items: list[Any]) -> Any:
        """Insert keys and values, which alternate."""
        if len(items) > _STEP:
            for start in range(0, len(items), _STEP):
                self.check()
                self.set_items(target, items[start : start + _STEP])
            return target
        rest = iter(items)
        for key in rest:
            target[key] = next(rest)
        return target

    def _add(self, target: Any, items: list[Any]) -> Any:
        for count, item in enumerate(items, 1):
            target.add(item)
            if not count % _STEP:
                self.check()
        return target
