"""Reads any samples of a split by their numbers, as a column for each feature."""

import bisect
import contextlib
import functools
import mmap
import resource
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardwright.errors import DamageError
from shardwright.example.columns import Column, offsets_of
from shardwright.example.schema import Feature
from shardwright.io import storage
from shardwright.io.storage import FileInfo
from shardwright.reader.cache import Cache
from shardwright.reader.offsets import Offsets
from shardwright.reader.shards import ShardReader
from shardwright.reader.streams import Streams
from shardwright.tfrecord.decode import BadRecordError, decode_records
from shardwright.tfrecord.framing import record_after
from shardwright.tfrecord.reader import RecordError, unframe

# Each map keeps a file descriptor. Further shards are read with a system call for each record.
_MOST_MAPS = min(4096, max(0, resource.getrlimit(resource.RLIMIT_NOFILE)[0]) // 8 or 4096)

# Some rows of a read: those rows, the buffer that has their records, and where they start and end in it.
_Piece = tuple[np.ndarray, Any, np.ndarray, np.ndarray]


class Records:
    """Numbers the samples of some splits through, and reads any of them. Threads and forks can share it.

    Plain local shards and cached copies are memory-mapped. Remote ones are fetched by range or, like
    compressed ones, taken from `Streams`. Both checksums of every record are checked.
    """

    def __init__(self, reader: ShardReader, splits: Sequence[str]) -> None:
        self.reader, self.splits = reader, splits
        self.shards = reader.shards_of(splits)
        self.sizes = np.array([stored.shard.records for stored in self.shards], np.int64)
        self.starts = offsets_of(self.sizes)
        self._start_list = self.starts.tolist()
        self.count = int(self.starts[-1])
        self.is_seekable = all(map(reader.is_seekable, self.shards))
        self.is_compressed = any(stored.commit.compression != "none" for stored in self.shards)
        self._keep = {Cache.name_of(stored.shard) for stored in self.shards} if reader.cache else set()
        self._files: dict[int, FileInfo | None] = {}  # None: compressed, and not cached.
        self._maps: dict[int, tuple[FileInfo, mmap.mmap]] = {}
        self._offsets = Offsets(reader, self.shards)
        self._is_sparse = self._offsets.stride > 1

    def __str__(self) -> str:
        snapshot = self.reader.snapshot
        fold = "" if snapshot.fold is None else f", fold={snapshot.fold}"
        split = list(self.splits) if self.splits[1:] else self.splits[0]
        return f"{snapshot.folder.root!r}, version={snapshot.head.version}{fold}, split={split!r}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Records, (self.reader, self.splits)

    @functools.cached_property
    def record_bytes(self) -> int:
        """Return the mean size of a record before compression. If compressed, the first shard tells it."""
        shards = self.shards[:1] if self.is_compressed else self.shards
        records = sum(stored.shard.records for stored in shards)
        return max(1, sum(map(self.reader.plain_size, shards)) // max(1, records))

    def place(self, numbers: Any) -> tuple[Any, Any]:
        """Return each sample's shard, and the number of its record in that shard."""
        shards = self.starts.searchsorted(numbers, "right") - 1
        return shards, numbers - self.starts[shards]

    def read(
        self,
        numbers: np.ndarray,
        features: Sequence[Feature],
        streams: Streams | None = None,
        *,
        mapped: bool = True,
    ) -> dict[str, Column]:
        """Read at least one sample. With `mapped=False`, no file stays open."""
        shards, records = self.place(numbers)
        with contextlib.suppress(OSError, DamageError):
            return self._read(shards, records, features, streams, mapped)
        # A shard has moved or a cached copy was bad. Else this finds the deeper cause, or fails again.
        self._files, self._maps = {}, {}
        for shard in np.unique(shards):
            self.reader.discard_if_damaged(self.shards[shard])
        return self._read(shards, records, features, streams, mapped)

    def payload(self, number: int) -> bytes | None:
        """Read one record, several times as fast as `read` does. Return None where `read` is needed."""
        shard = bisect.bisect_right(self._start_list, number) - 1
        record = number - self._start_list[shard]
        if (file := self._files.get(shard)) is not None and (place := self._offsets.of_one(shard, record)):
            with contextlib.suppress(OSError, DamageError), storage.open_ranged(file.path) as opened:
                start, end, skip = place
                data = bytes(opened.read_at(start, end - start))
                self.reader.confirm(self.shards[shard], file)
                framed = record_after(skip, data) if self._is_sparse else data
                return unframe(framed, file.path, record, start)
        return None

    def _read(
        self,
        shards: np.ndarray,
        records: np.ndarray,
        features: Sequence[Feature],
        streams: Streams | None,
        mapped: bool,
    ) -> dict[str, Column]:
        touched = np.flatnonzero(np.bincount(shards)).tolist()
        root = self.reader.snapshot.folder.root
        if unknown := [shard for shard in touched if shard not in self._files]:
            self._files.update(zip(unknown, storage.map_requests(root, self._find, unknown), strict=True))
        files = {shard: self._files.get(shard) or self._find(shard, cached=False) for shard in touched}
        streamed = {s for s, file in files.items() if not file or (streams and storage.is_remote(file.path))}
        self._offsets.load([shard for shard in touched if shard not in streamed])
        starts, ends, skips = self._offsets.of(shards, records)
        buffers: list[Any] = []
        slots = np.zeros(touched[-1] + 1, np.int64)
        others = []
        for shard, file in files.items():
            if mapped and file and (view := self._map(shard, file)):
                slots[shard] = len(buffers)
                buffers.append(view)
            else:
                others.append(shard)
        which = slots[shards]

        def fetch(shard: int) -> list[_Piece]:
            rows = np.flatnonzero(shards == shard)
            if (file := files[shard]) and shard not in streamed:
                return [self._gather(shard, file, rows, starts[rows], ends[rows])]
            skips[rows] = 0
            return list(self._stream(shard, rows, records, streams or Streams(self.reader, 0)))

        for pieces in storage.map_requests(root, fetch, others) if len(others) > 1 else map(fetch, others):
            for rows, buffer, own_starts, own_ends in pieces:
                which[rows], starts[rows], ends[rows] = len(buffers), own_starts, own_ends
                buffers.append(buffer)
        try:
            return decode_records(buffers, which, starts, ends, features, skips if self._is_sparse else None)
        except BadRecordError as error:
            stored, record = self.shards[shards[error.row]], int(records[error.row])
            offset = int(self.reader.index(stored).offsets[record])
            raise RecordError(self.reader.locate(stored).path, record, offset, error.cause) from None

    def _find(self, shard: int, *, cached: bool = True) -> FileInfo | None:
        """Find a file that has the shard's records without compression."""
        stored = self.shards[shard]
        if cached and (copy := self.reader.cached(stored, self._keep)):
            return copy
        return self.reader.locate(stored) if stored.commit.compression == "none" else None

    def _map(self, shard: int, file: FileInfo) -> mmap.mmap | None:
        known = self._maps.get(shard)
        if known is None:
            if len(self._maps) >= _MOST_MAPS or storage.is_remote(file.path) or not file.size:
                return None
            with open(file.path, "rb") as opened:
                try:
                    known = self._maps[shard] = file, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
                except (OSError, ValueError):  # Some mounted file systems cannot map.
                    return None
        # Before each read: touching the map of a file that has been cut short would kill the process.
        if storage.stat(file.path) != known[0]:
            raise DamageError(f"{file.path}: this shard changes while it is read.")
        return known[1]

    def _gather(
        self, shard: int, file: FileInfo, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray
    ) -> _Piece:
        bounds = offsets_of(ends - starts)
        buffer = np.empty(bounds[-1], np.uint8)
        places = zip(starts.tolist(), bounds.tolist(), bounds[1:].tolist(), strict=False)
        storage.gather(file.path, [(start, buffer.data[first:end]) for start, first, end in places])
        self.reader.confirm(self.shards[shard], file)
        return rows, buffer, bounds[:-1], bounds[1:]

    def _stream(
        self, shard: int, rows: np.ndarray, records: np.ndarray, streams: Streams
    ) -> Iterator[_Piece]:
        rows = rows[records[rows].argsort()]
        wanted = records[rows]
        for block, part in streams.blocks(self.shards[shard], wanted):
            inside = wanted[part] - block.first
            yield rows[part], block.data, block.bounds[inside], block.bounds[inside + 1]
