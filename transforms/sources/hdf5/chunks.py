"""Reads and inflates chunked datasets, because h5py does all its work under one lock."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from isal import igzip_lib

from shardwright.io.ranged_file import RangedFile
from transforms.sources.api import Slices
from transforms.sources.common.slices import on_all_axes, read_slices, sliced_shape
from transforms.sources.common.streams import InflateError
from transforms.sources.hdf5 import shared_chunks
from transforms.sources.hdf5.shared_chunks import SharedChunk, Spool

DEFLATE, SHUFFLE, FLETCHER32 = 1, 2, 3
PIPELINES = {
    (),
    *((*before, DEFLATE, *after) for before in ((), (SHUFFLE,)) for after in ((), (FLETCHER32,))),
    *((FLETCHER32, *before, DEFLATE) for before in ((), (SHUFFLE,))),  # The order of netCDF and PyTables.
}
_BATCH_BYTES = 4 << 20
_GAP_BYTES = 4 << 10  # The chunk index lies between the chunks, in nodes smaller than this.

Corner = tuple[int, ...]
ChunkLocation = tuple[int, int, int]  # A chunk's offset, its size, and a bit for each filter that it skipped.


@dataclass(frozen=True)
class Chunked:
    """The layout of a dataset whose chunks can be read and decoded without the HDF5 library."""

    dtype: np.dtype
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    filters: tuple[int, ...]  # One of filters.PIPELINES.

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize


class _ChunkPart(NamedTuple):
    """Says what a read takes from one chunk."""

    corner: Corner
    source: Slices
    target: Slices
    whole: tuple[bool, ...]  # On each axis.


class ChunkReader:
    """Reads slices of one dataset. Only readers of the same version of it have the same `identity`.

    `library_read` gets every chunk that is missing or does not decode, so HDF5 has the last word on those.
    """

    def __init__(
        self,
        identity: Hashable,
        layout: Chunked,
        file: RangedFile,
        locate: Callable[[list[Corner]], Mapping[Corner, ChunkLocation]],
        library_read: Callable[[Slices], np.ndarray],
    ) -> None:
        self._identity = identity
        self._layout = layout
        self._file = file
        self._locate = locate
        self._library_read = library_read

    def read(self, slices: Slices) -> np.ndarray:
        layout = self._layout
        slices = on_all_axes(slices, layout.shape)
        result = np.empty(sliced_shape(slices), layout.dtype)
        if not result.size:
            return result
        axes = [_axis_cuts(*axis) for axis in zip(slices, layout.chunks, layout.shape, strict=True)]
        cuts = list(map(_ChunkPart, *(itertools.product(*part) for part in zip(*axes, strict=True))))
        places = self._locate([cut.corner for cut in cuts])
        wholes, parts = {}, []
        for cut in cuts:
            if cut.corner not in places:
                result[cut.target] = self._library_read(_moved(cut.source, cut.corner))
            elif all(cut.whole):
                wholes[cut.corner] = cut
            elif layout.filters or places[cut.corner][1] != layout.chunk_bytes:
                parts.append(cut)
            else:
                offset = places[cut.corner][0]
                result[cut.target] = read_slices(self._file, offset, layout.dtype, layout.chunks, cut.source)
        if parts:
            self._read_parts(parts, places, len(cuts) // len(axes[0][0]) * layout.chunk_bytes, result)
        for corner, data in self._fetch({corner: places[corner] for corner in wholes}):
            cut = wholes[corner]
            result[cut.target] = self._decode(corner, data, places[corner][2])[cut.source]
        return result

    def _read_parts(
        self, cuts: list[_ChunkPart], places: Mapping[Corner, ChunkLocation], band: int, result: np.ndarray
    ) -> None:
        """Read parts of chunks. `band`, the size of the chunks that one row touches, can be gigabytes."""
        room = max(shared_chunks.MEMORY_BYTES, shared_chunks.BANDS * band)
        spooled = room > shared_chunks.MEMORY_BYTES
        cache = shared_chunks.on_disk if spooled else shared_chunks.in_memory
        spool = functools.cache(Spool)
        waiting: deque[tuple[_ChunkPart, SharedChunk, bool]] = deque()
        for cut in cuts:
            new = SharedChunk(math.prod(sliced_shape(self._extent(cut.corner))), self._layout.chunk_bytes)
            taken = math.prod(sliced_shape(cut.source))
            waiting.append((cut, cache.claim((self._identity, cut.corner), new, taken, room), False))
        while waiting:
            cut, chunk, passed_over = waiting.popleft()
            if not chunk.lock.acquire(blocking=passed_over):  # Another thread is at it: go on with the next.
                waiting.append((cut, chunk, True))
                continue
            try:
                part = chunk.part(cut.source)
                if part is None:
                    offset, size, skipped = places[cut.corner]
                    values = self._decode(cut.corner, memoryview(self._file.read_at(offset, size)), skipped)
                    chunk.keep(values, spool() if spooled else None)
                    part = values[cut.source]
            finally:
                chunk.lock.release()
            result[cut.target] = part

    def _fetch(self, places: dict[Corner, ChunkLocation]) -> Iterator[tuple[Corner, memoryview]]:
        """Fetch chunks a batch at a time, with neighbours in the file as one range."""
        ordered = sorted(places, key=places.__getitem__)
        while ordered:
            runs: list[list[Corner]] = []
            end = total = count = 0
            for corner in ordered:
                offset, size, _ = places[corner]
                if total >= _BATCH_BYTES:
                    break
                if not runs or not 0 <= offset - end <= min(_GAP_BYTES, total // 8):
                    runs.append([])
                runs[-1].append(corner)
                end, total, count = offset + size, total + size, count + 1
            del ordered[:count]
            spans = [(places[run[0]][0], sum(places[run[-1]][:2])) for run in runs]
            pieces = [(start, np.empty(stop - start, np.uint8).data) for start, stop in spans]
            self._file.gather(pieces)
            for run, (start, data) in zip(runs, pieces, strict=True):
                for corner in run:
                    offset, size, _ = places[corner]
                    yield corner, data[offset - start : offset - start + size]

    def _decode(self, corner: Corner, data: memoryview, skipped: int) -> np.ndarray:
        layout = self._layout
        plain = None if skipped else unfilter(data, layout.filters, layout.dtype.itemsize, layout.chunk_bytes)
        if plain is None:
            return self._library_read(self._extent(corner))
        return np.ndarray(layout.chunks, layout.dtype, plain)

    def _extent(self, corner: Corner) -> Slices:
        axes = zip(corner, self._layout.chunks, self._layout.shape, strict=True)
        return tuple(slice(start, min(start + step, length)) for start, step, length in axes)


def _axis_cuts(axis: slice, step: int, length: int) -> tuple[list[Any], ...]:
    """Return a list for each member of _ChunkPart, along one axis."""
    corners = list(range(axis.start - axis.start % step, axis.stop, step))
    spans = [(corner, max(corner, axis.start), min(corner + step, axis.stop)) for corner in corners]
    return (
        corners,
        [slice(start - corner, stop - corner) for corner, start, stop in spans],
        [slice(start - axis.start, stop - axis.start) for _, start, stop in spans],
        [(start, stop) == (corner, min(corner + step, length)) for corner, start, stop in spans],
    )


def _moved(slices: Slices, corner: Corner) -> Slices:
    return tuple(slice(axis.start + by, axis.stop + by) for axis, by in zip(slices, corner, strict=True))


def unfilter(data: memoryview, filters: tuple[int, ...], itemsize: int, size: int) -> memoryview | None:
    """Decode a chunk to `size` bytes; None if it fails a checksum or is not what the filters make."""
    for step in reversed(filters):
        if step == DEFLATE:
            inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
            try:
                data = memoryview(inflater.decompress(data, size + 8))
            except InflateError:
                return None
            if not inflater.eof:  # Only at the end has the stream's own checksum been compared.
                return None
        elif step == SHUFFLE:
            data = _unshuffle(data, itemsize)
        elif _passes_fletcher32(data):
            data = data[:-4]
        else:
            return None
    return data if len(data) == size else None


def _unshuffle(data: memoryview, width: int) -> memoryview:
    if width == 1:
        return data
    shuffled = np.frombuffer(data, np.uint8)
    plain = np.empty_like(shuffled)
    size = len(shuffled) - len(shuffled) % width
    plain[size:] = shuffled[size:]
    planes, items = shuffled[:size].reshape(width, -1), plain[:size].reshape(-1, width)
    if width > 8:
        items[...] = planes.T
    else:
        for position, plane in enumerate(planes):
            items[:, position] = plane
    return plain.data


def _passes_fletcher32(data: memoryview) -> bool:
    body = bytes(data[:-4])
    words = np.frombuffer(body + b"\0" * (len(body) % 2), ">u2").astype(np.uint64)
    low = int(words.sum())
    high = int((words.cumsum() % 0xFFFF).sum())
    # The sums are in ones' complement: only all-zero data gives 0.
    expected = ((high - 1) % 0xFFFF + 1 << 16 | (low - 1) % 0xFFFF + 1) if low else 0
    return expected == int.from_bytes(data[-4:], "little")
