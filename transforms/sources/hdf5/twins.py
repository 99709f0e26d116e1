"""Spares the walk of a file that differs from an earlier one only in the values of its plain arrays.

All that a walk learns from such a file comes from the bytes around those arrays. Comparing them is far
quicker than having h5py open it.
"""

import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple

from shardwright.io import storage
from shardwright.io.ranged_file import Ranges
from transforms.sources.common.boxes import Contiguous
from transforms.sources.hdf5.catalog import Catalog, WalkOptions

_MOST_METADATA_BYTES = 64 << 10
_KEPT_FILES = 256


class _Walked(NamedTuple):
    places: Ranges  # Of all that is not a plain array's values.
    metadata: list[bytearray]
    catalog: Catalog


_walked: dict[Hashable, _Walked] = {}  # The latest file of each size.
_lock = threading.Lock()


def catalog_of(path: str, options: WalkOptions, walk: Callable[[], Catalog]) -> Catalog:
    """Return the catalog of an earlier file with the same metadata, or else what `walk` gives."""
    if options.group is not None or storage.is_remote(path):
        return walk()
    with storage.open_ranged(path) as file:

        def read(places: Ranges) -> list[bytearray]:
            return [file.read_at(start, stop - start) for start, stop in places]

        key = file.size, options.decode
        if (twin := _walked.get(key)) and read(twin.places) == twin.metadata:
            return twin.catalog
        before = storage.stat(path)
        catalog = walk()
        places = _around_arrays(catalog, file.size)
        if catalog.from_metadata_alone and sum(b - a for a, b in places) <= _MOST_METADATA_BYTES:
            walked = _Walked(places, read(places), catalog)
            if storage.stat(path) == before:
                _keep(key, walked)
    return catalog


def _keep(key: Hashable, walked: _Walked) -> None:
    with _lock:
        _walked[key] = walked
        if len(_walked) > _KEPT_FILES:
            del _walked[next(iter(_walked))]


def _around_arrays(catalog: Catalog, size: int) -> Ranges:
    layouts = (entry.stored.layout for entry in catalog.entries.values() if entry.stored)
    arrays = {(each.offset, each.offset + each.nbytes) for each in layouts if isinstance(each, Contiguous)}
    places, position = [], 0
    for start, stop in sorted({*arrays, (size, size)}):
        if position < start:
            places.append((position, start))
        position = max(position, stop)
    return places
