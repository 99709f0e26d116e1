"""Reads the shards of one version while other runs append, move shards into place or overwrite.

An overwrite is committed before it replaces any shard. So bytes belong to our version if, after they
were read, the newest manifest still keeps it. Every way of reading rests on that check.
"""

import contextlib
from collections.abc import Iterator, Sequence, Set
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xxhash

from shardwright.errors import DamageError, ShardwrightError
from shardwright.example.columns import Column
from shardwright.example.schema import Feature
from shardwright.format.folder import Folder
from shardwright.format.folds import fold_of
from shardwright.format.index import RecordIndex, read_index
from shardwright.format.snapshot import Snapshot, StoredShard, read_commit
from shardwright.io import storage
from shardwright.io.storage import FileInfo
from shardwright.reader.cache import Cache
from shardwright.tfrecord.decode import BadRecordError, decode_records
from shardwright.tfrecord.reader import RecordBuffer, RecordError, count_records, read_blocks


class Block(NamedTuple):
    samples: int
    columns: dict[str, Column]


def replaced_error(root: str, version: int) -> ShardwrightError:
    return ShardwrightError(
        f"{root}: version {version} was overwritten or deleted after it was opened, "
        "or changed by `compact`, `rollback` or `delete`. Open the dataset again."
    )


class ShardReader:
    """Finds and streams the shards of one version. Its pickle only names that version."""

    def __init__(self, snapshot: Snapshot, cache: Cache | None = None) -> None:
        self.snapshot = snapshot
        self.cache = cache
        self._runs: dict[FileInfo, frozenset[str]] = {}  # By the newest manifest.

    def __reduce__(self) -> tuple[Any, ...]:
        snapshot = self.snapshot
        return _reopen, (snapshot.folder, snapshot.head.version, snapshot.head.run, snapshot.fold, self.cache)

    def locate(self, stored: StoredShard) -> FileInfo:
        """Return the file that holds a shard now."""
        return self.locate_all([stored])[0]

    def locate_all(self, shards: Sequence[StoredShard]) -> list[FileInfo]:
        retired = self.snapshot.folder.retired_paths()
        found = [_first_file(self.snapshot.shard_paths(stored, retired)) for stored in shards]
        self.check_version(shards)
        files = []
        for (shard, _), file in zip(shards, found, strict=True):
            if file is None or file.size != shard.bytes:
                cause = f"has {file.size} bytes, and was written with {shard.bytes}" if file else "is missing"
                path = file.path if file else self.snapshot.folder.shard(shard)
                raise DamageError(f"{path}: this shard {cause}. Restore it from a copy.")
            files.append(file)
        return files

    def confirm(self, stored: StoredShard, file: FileInfo) -> None:
        """Raise unless what was just read from `file` is of our version. Usually costs one `stat`."""
        with contextlib.suppress(FileNotFoundError):
            if storage.stat(file.path) == file:
                return
        self.locate(stored)

    def check_version(self, shards: Sequence[StoredShard]) -> None:
        """Raise if the newest version no longer has these shards."""
        try:
            kept = self._kept_runs()
        except (FileNotFoundError, DamageError):  # `expire` may have removed a manifest just now.
            kept = self._kept_runs()
        if not kept.issuperset(stored.commit.run for stored in shards):
            raise replaced_error(self.snapshot.folder.root, self.snapshot.head.version)

    def shards_of(self, splits: Sequence[str]) -> list[StoredShard]:
        return [stored for split in splits for stored in self.snapshot.shards[split]]

    def is_seekable(self, stored: StoredShard) -> bool:
        """Return True for a plain shard on this machine, in which any record is quick to reach."""
        return stored.commit.compression == "none" and not storage.is_remote(self.snapshot.folder.root)

    def index(self, stored: StoredShard) -> RecordIndex:
        try:
            return read_index(self.snapshot, stored)
        finally:
            self.check_version([stored])

    def plain_size(self, stored: StoredShard) -> int:
        """Return a shard's size before compression."""
        is_plain = stored.commit.compression == "none"
        return stored.shard.bytes if is_plain else int(self.index(stored).offsets[-1])

    def cached(self, stored: StoredShard, keep: Set[str]) -> FileInfo | None:
        """Return the cache's copy of a remote or compressed shard, if it fits beside the copies to `keep`."""
        if self.cache is None or self.is_seekable(stored):
            return None
        blocks = (block.data for block in self.buffers(stored))
        return self.cache.copy_of(stored.shard, partial(self.plain_size, stored), blocks, keep)

    def discard_if_damaged(self, stored: StoredShard) -> None:
        """Remove the cache's copy of a shard, unless all its records are there and sound."""
        if self.cache:
            with contextlib.suppress(OSError, DamageError):
                if count_records(self.cache.path_of(stored.shard), "none") == stored.shard.records:
                    return
            storage.remove(self.cache.path_of(stored.shard))

    def columns(
        self, splits: Sequence[str], features: Sequence[Feature], most: int = 4096
    ) -> Iterator[Block]:
        """Yield the samples of these splits in stored order, at `most` so many at a time."""
        shards = self.shards_of(splits)
        keep = {Cache.name_of(stored.shard) for stored in shards}
        for stored in shards:
            for block in self._buffers_by_cache(stored, keep):
                for first in range(0, block.records, most):
                    bounds = block.bounds[first : first + most + 1]
                    starts, ends = bounds[:-1], bounds[1:]
                    try:
                        columns = decode_records([block.data], np.zeros_like(starts), starts, ends, features)
                    except BadRecordError as error:
                        place = block.first + first + error.row, block.offset + int(starts[error.row])
                        path = self.snapshot.folder.shard(stored.shard)
                        raise RecordError(path, *place, error.cause) from None
                    yield Block(len(starts), columns)

    def blocks(self, stored: StoredShard) -> Iterator[list[bytes]]:
        """Yield a shard's payloads, a block at a time."""
        return (list(block.payloads()) for block in self.buffers(stored))

    def buffers(self, stored: StoredShard, start: int = 0) -> Iterator[RecordBuffer]:
        """Yield a shard's framed records from number `start` on. At its end, compare it with the manifest."""
        file = self.locate(stored)
        while True:
            try:
                for block in self._buffers_in(file, stored, start):
                    start += block.records
                    yield block
                return
            except (OSError, DamageError):
                failed, file = file, self.locate(stored)
                if file.path == failed.path:
                    raise

    def _buffers_by_cache(self, stored: StoredShard, keep: Set[str]) -> Iterator[RecordBuffer]:
        done = 0
        if copy := self.cached(stored, keep):
            with contextlib.suppress(OSError, DamageError):
                for block in read_blocks(copy.path, "none"):
                    done += block.records
                    yield block
            if done == stored.shard.records:
                return
            self.discard_if_damaged(stored)
        yield from self.buffers(stored, done)

    def _buffers_in(self, file: FileInfo, stored: StoredShard, start: int) -> Iterator[RecordBuffer]:
        checksum, records = xxhash.xxh3_64(), 0
        for block in read_blocks(file.path, stored.commit.compression, observe=checksum.update):
            records += block.records
            if records > start:
                self.confirm(stored, file)
                skipped = max(0, start - block.first)
                cut = int(block.bounds[skipped])
                bounds = block.bounds[skipped:] - cut
                yield RecordBuffer(block.data[cut:], bounds, block.first + skipped, block.offset + cut)
        if records != stored.shard.records or checksum.hexdigest() != stored.shard.checksum:
            raise DamageError(
                f"{file.path}: this is not the shard that was written: its checksum or its number of "
                "records differs from the manifest's. Restore it from a copy."
            )

    def _kept_runs(self) -> frozenset[str]:
        """Name the runs that wrote the newest version. Unlike version numbers, they never repeat."""
        folder = self.snapshot.folder
        if not (versions := folder.versions()):
            return frozenset()
        newest = storage.stat(folder.manifest(versions[-1]))
        if newest not in self._runs:
            head = read_commit(folder, versions[-1])
            now = self.snapshot if head.run == self.snapshot.head.run else Snapshot.ending_in(folder, head)
            self._runs[newest] = frozenset(commit.run for commit in now.commits)
        return self._runs[newest]


def _reopen(folder: Folder, version: int, run: str, fold: int | None, cache: Cache | None) -> ShardReader:
    snapshot = Snapshot.load(folder, version) if folder.versions() else None
    if snapshot is None or snapshot.head.run != run:
        raise replaced_error(folder.root, version)
    return ShardReader(snapshot if fold is None else fold_of(snapshot, fold), cache)


def _first_file(paths: Sequence[str]) -> FileInfo | None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            return storage.stat(path)
    return None
