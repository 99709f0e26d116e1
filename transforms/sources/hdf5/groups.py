"""Hashes what one group of an HDF5 file holds, so that the group can count as a file."""

import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
import xxhash

from shardwright.io import storage

_SLAB_BYTES = 16 << 20


def group_fingerprint(file: str, group: str) -> str:
    """Hash all that a group holds, so that it stays unchanged when other groups are added to its file."""
    state = xxhash.xxh3_128()
    with storage.open_stream(file) as stream:
        try:
            with h5py.File(stream, "r") as opened:
                for piece in _content(opened, group, set()):
                    state.update(piece)
        except (OSError, KeyError, TypeError, ValueError, RuntimeError):
            # What cannot be hashed counts as changed whenever the file is.
            state.update(repr(storage.stat(file)).encode())
    return state.hexdigest()


def _content(parent: Any, name: str, seen: set[Any]) -> Iterator[bytes]:
    link = parent.get(name, getlink=True)
    if isinstance(link, h5py.ExternalLink):  # The other file is watched by itself.
        yield repr((link.filename, link.path)).encode()
        return
    item = parent[name]
    if item.id in seen:
        return
    seen.add(item.id)
    yield repr([(key, _plain(item.attrs[key])) for key in sorted(item.attrs)]).encode()
    if isinstance(item, h5py.Group):
        for member in sorted(item):
            yield repr(member).encode()
            yield from _content(item, member, seen)
    elif isinstance(item, h5py.Dataset):
        yield repr((item.dtype, item.shape, item.chunks, _plain(item.fillvalue))).encode()
        yield from _stored_values(item)


def _stored_values(dataset: Any) -> Iterator[bytes]:
    if dataset.is_virtual or dataset.external:
        raise TypeError("its values lie elsewhere")
    if not dataset.id.get_storage_size():
        return
    if dataset.chunks and not dataset.dtype.hasobject:  # As stored, which needs no filter and no inflating.
        offsets: list[tuple[int, ...]] = []
        dataset.id.chunk_iter(lambda chunk: offsets.append(chunk.chunk_offset))
        for offset in sorted(offsets):
            yield repr(offset).encode() + dataset.id.read_direct_chunk(offset)[1]
        return
    step = max(1, _SLAB_BYTES // max(1, math.prod(dataset.shape[1:]) * dataset.dtype.itemsize))
    slabs = (slice(row, row + step) for row in range(0, len(dataset), step)) if dataset.shape else [()]
    for slices in slabs:
        values = np.asarray(dataset[slices])
        yield repr(_plain(values)).encode() if values.dtype.hasobject else values.tobytes()


def _plain(value: Any) -> Any:
    """Turn arrays into lists, whose `repr` leaves out no value."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
