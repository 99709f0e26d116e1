"""Limits the size of what a pickle holds, since it can name one object many times."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from shardwright.errors import SourceError
from transforms import limits
from transforms.sources.pickle.screen import Budget

_POINTER_BYTES = 8
_SEQUENCES = (list, tuple)


def check_size(value: Any, budget: Budget) -> None:
    """Refuse what is nested too deeply, or would be too large with each repeated part written out."""
    level = {1: [value]}  # The objects at one depth, by how many ways lead to them.
    total = 0
    for _ in range(limits.NESTING + 2):
        containers: dict[int, Any] = {}
        ways: defaultdict[int, int] = defaultdict(int)
        for repeats, items in level.items():
            size, inner = _measure(items)
            total += repeats * size
            for container in inner:
                containers[id(container)] = container
                ways[id(container)] += repeats
        budget.check(total)
        if not containers:
            return
        level = defaultdict(list)
        for key, repeats in ways.items():
            level[repeats] += _items(containers[key])
    raise SourceError(f"it is nested more than {limits.NESTING} deep, or holds itself. Flatten it.")


def _measure(items: list[Any]) -> tuple[int, list[Any]]:
    """Return the bytes of the items themselves, and those of them that hold others."""
    kinds = set(map(type, items))

    def those(*wanted: type) -> list[Any]:
        found = {kind for kind in kinds if issubclass(kind, wanted)}
        return list(itertools.compress(items, map(found.__contains__, map(type, items)))) if found else []

    arrays = those(np.ndarray, np.void)
    size = _POINTER_BYTES * len(items) + sum(map(len, those(str, bytes, bytearray)))
    size += sum(array.nbytes for array in arrays if not array.dtype.hasobject)
    size += sum(_POINTER_BYTES * abs((steps.stop - steps.start) // steps.step) for steps in those(range))
    return size, those(list, tuple, dict) + [array for array in arrays if array.dtype.hasobject]


def _items(container: Any) -> Iterable[Any]:
    if isinstance(container, dict):
        return [*container, *container.values()]
    return container if isinstance(container, _SEQUENCES) else np.asarray(container).reshape(-1).tolist()
