"""Keeps inflated chunks that a read needed only part of, for the reads that need the rest."""

import contextlib
import os
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable

import numpy as np

from shardwright.io.ranged_file import LocalFile
from transforms.sources.api import Slices
from transforms.sources.common.slices import Contiguous, bytes_of

MEMORY_BYTES = 256 << 20
BANDS = 4  # How many rows of chunks may be in use at once.


class Spool:
    """Keeps chunks in a nameless temporary file, which lasts for as long as one of them is needed."""

    def __init__(self) -> None:
        with tempfile.NamedTemporaryFile(prefix="shardwright-") as named:
            self._descriptor = os.dup(named.fileno())
            self.file = LocalFile(named.name)
        weakref.finalize(self, os.close, self._descriptor)
        weakref.finalize(self, self.file.close)
        self._size = 0

    def add(self, values: np.ndarray) -> Contiguous:
        place = Contiguous(self._size, values.dtype, values.shape)
        data = bytes_of(np.ascontiguousarray(values)).data
        while data:
            written = os.pwrite(self._descriptor, data, self._size)
            data, self._size = data[written:], self._size + written
        return place


class SharedChunk:
    """Keeps one inflated chunk. Hold `lock` to fill it."""

    def __init__(self, elements: int, nbytes: int) -> None:
        self.unread = elements
        self.nbytes = nbytes
        self.lock = threading.Lock()
        self._kept: np.ndarray | tuple[Spool, Contiguous] | None = None

    def keep(self, values: np.ndarray, spool: Spool | None) -> None:
        if spool is None:
            self._kept = values
            return
        with contextlib.suppress(OSError):  # With no room on the disk, it is just inflated again.
            self._kept = spool, spool.add(values)

    def part(self, slices: Slices) -> np.ndarray | None:
        if isinstance(self._kept, tuple):
            spool, place = self._kept
            return place.read(spool.file, slices)
        return None if self._kept is None else self._kept[slices]


class SharedChunks:
    """Caches each chunk until all of it is read, or it has been idle longest and room is short."""

    def __init__(self) -> None:
        self._chunks: OrderedDict[Hashable, SharedChunk] = OrderedDict()
        self._nbytes = 0
        self._lock = threading.Lock()

    def claim(self, key: Hashable, new: SharedChunk, elements: int, room: int) -> SharedChunk:
        """Return the chunk with this key, or else `new`, of which `elements` now count as read."""
        with self._lock:
            if chunk := self._chunks.pop(key, None):
                self._nbytes -= chunk.nbytes
            chunk = chunk or new
            chunk.unread -= elements
            if chunk.unread > 0:
                self._chunks[key] = chunk
                self._nbytes += chunk.nbytes
                while self._nbytes > room:
                    self._nbytes -= self._chunks.popitem(last=False)[1].nbytes
            return chunk


in_memory = SharedChunks()
on_disk = SharedChunks()
