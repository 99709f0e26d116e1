"""Reads any sample of a split by its number, without TensorFlow."""

import bisect
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, SupportsIndex

from shardwright.errors import DamageError, UsageError
from shardwright.format.folds import fold_of
from shardwright.format.index import RecordIndex, read_index
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from shardwright.io.storage import FileInfo
from shardwright.reader.preparation import Preparation
from shardwright.reader.projection import Projection
from shardwright.reader.shards import ShardReader, replaced_error
from shardwright.tfrecord.reader import unframe


class Origin(NamedTuple):
    path: str  # Of the source file, where it was last seen.
    row: int  # Or the number of the tile.


class RandomAccess:
    """Gives samples by number. It holds no open file, so it is safe across threads and forks.

    A pickle holds only the folder, the version and the arguments; the manifest is read again on first use.
    """

    def __init__(
        self,
        reader: ShardReader,
        splits: list[str],
        features: Sequence[str] | None,
        weights: bool | str,
        preparation: Preparation,
    ) -> None:
        head = reader.snapshot.head
        if head.compression != "none":
            raise UsageError(
                f"{reader.snapshot.folder.root}: {head.compression} shards can only be read from their "
                "start. Use `samples`, or convert with `compression: none`."
            )
        self._folder, self._version, self._run = reader.snapshot.folder, head.version, head.run
        self._splits, self._features, self._weights = splits, features, weights
        self._fold, self._preparation = reader.snapshot.fold, preparation
        self._opened = self._open(reader)

    def __len__(self) -> int:
        return self._opened.starts[-1]

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        return self._opened.sample(*self._opened.place(index))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def origin(self, index: SupportsIndex) -> Origin:
        """Return the source file and the row that a sample came from."""
        return self._opened.origin(*self._opened.place(index))

    def __repr__(self) -> str:
        # Grain compares this text when it restores a checkpoint.
        split = self._splits if self._splits[1:] else self._splits[0]
        fold = "" if self._fold is None else f", fold={self._fold}"
        return f"RandomAccess({self._folder.root!r}, version={self._version}{fold}, split={split!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    @cached_property
    def _opened(self) -> "_OpenSplit":
        snapshot = Snapshot.load(self._folder, self._version) if self._folder.versions() else None
        if snapshot is None or snapshot.head.run != self._run:
            raise replaced_error(self._folder.root, self._version)
        snapshot = snapshot if self._fold is None else fold_of(snapshot, self._fold)
        return self._open(ShardReader(snapshot))

    def _open(self, reader: ShardReader) -> "_OpenSplit":
        projection = Projection.of(reader.snapshot, self._splits, self._features, self._weights)
        return _OpenSplit(reader, self._splits, replace(projection, preparation=self._preparation))


class _OpenSplit:
    def __init__(self, reader: ShardReader, splits: list[str], projection: Projection) -> None:
        self._reader = reader
        self._shards = [stored for split in splits for stored in reader.snapshot.shards[split]]
        self._decode: Callable[[bytes], dict[str, Any]] = projection.decoder()
        self._indexes: dict[int, RecordIndex] = {}
        self._files: dict[int, FileInfo] = {}
        self.starts = list(accumulate((stored.shard.records for stored in self._shards), initial=0))

    def place(self, index: SupportsIndex) -> tuple[int, int]:
        """Return the number of a sample's shard, and of its record in that shard."""
        number, total = operator.index(index), self.starts[-1]
        if not -total <= number < total:
            raise IndexError(f"there is no sample {number}: the split has {total}")
        number %= total
        shard = bisect.bisect_right(self.starts, number) - 1
        return shard, number - self.starts[shard]

    def sample(self, shard: int, record: int) -> dict[str, Any]:
        stored = self._shards[shard]
        file = self._files.get(shard) or self._locate(shard)
        try:
            payload = self._read(shard, record, file)
        except (OSError, DamageError):
            file = self._locate(shard)  # It has moved, or this raises the deeper cause, or it fails again.
            payload = self._read(shard, record, file)
        self._reader.confirm(stored, file)
        return self._decode(payload)

    def origin(self, shard: int, record: int) -> Origin:
        index = self._index(shard)
        source = self._shards[shard].commit.sources[index.sources[record]]
        return Origin(self._reader.snapshot.last_seen(source).path, int(index.positions[record]))

    def _locate(self, shard: int) -> FileInfo:
        file = self._files[shard] = self._reader.locate(self._shards[shard])
        return file

    def _read(self, shard: int, record: int, file: FileInfo) -> bytes:
        start, end = self._index(shard).offsets[record : record + 2].tolist()
        with storage.open_ranged(file.path) as opened:
            return unframe(opened.read_at(start, end - start), file.path, record, start)  # type: ignore[arg-type]

    def _index(self, shard: int) -> RecordIndex:
        if shard not in self._indexes:
            stored = self._shards[shard]
            try:
                index = read_index(self._reader.snapshot, stored)
            finally:
                self._reader.check_version([stored])
            self._indexes[shard] = index
        return self._indexes[shard]
