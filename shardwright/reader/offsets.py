"""Finds where records lie in their shards, in little memory."""

import functools
import mmap
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from shardwright.example.columns import Column, offsets_of, text_array
from shardwright.example.schema import fixed_size
from shardwright.format.index import record_lengths
from shardwright.format.snapshot import StoredShard
from shardwright.reader.shards import ShardReader
from shardwright.tfrecord.writer import encode_records

_LARGEST_PROBE = 1 << 16  # Elements. Records larger than this are so few that their index is small.


class Offsets:
    """Reads a shard's index when that shard is first needed.

    Shards whose records are equally long take no memory. The others take 4 bytes for each record, in memory
    that forks share, so that the workers of a DataLoader read each index once between them.
    """

    _UNKNOWN, _UNEVEN = 0, -1

    def __init__(self, reader: ShardReader, shards: Sequence[StoredShard]) -> None:
        self._reader, self._shards = reader, shards
        self._firsts = offsets_of(np.array([s.shard.records + 1 for s in shards], np.int64))  # In `_offsets`.
        is_small = all(s.commit.compression == "none" and s.shard.bytes < 2**32 for s in shards)
        self._offsets = _shared_zeros(int(self._firsts[-1]), np.uint32 if is_small else np.int64)
        self._lengths = _shared_zeros(len(shards), np.int64)  # Of each shard's records.

    def load(self, shards: list[int]) -> None:
        if unknown := [shard for shard in shards if self._lengths[shard] == self._UNKNOWN]:
            try:
                with ThreadPoolExecutor() as pool:
                    lengths = list(pool.map(self._load, unknown))
            finally:
                self._reader.check_version([self._shards[shard] for shard in unknown])
            self._lengths[unknown] = lengths

    def of(self, shards: np.ndarray, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the records' starts and ends. They mean nothing for a shard that is not loaded."""
        lengths = self._lengths[shards]
        starts = records * lengths
        ends = starts + lengths
        if len(uneven := np.flatnonzero(lengths == self._UNEVEN)):
            places = self._firsts[shards[uneven]] + records[uneven]
            starts[uneven], ends[uneven] = self._offsets[places], self._offsets[places + 1]
        return starts, ends

    def of_one(self, shard: int, record: int) -> tuple[int, int] | None:
        """Return a record's start and length, if its shard is loaded."""
        if (length := int(self._lengths[shard])) != self._UNEVEN:
            return (record * length, length) if length else None
        place = int(self._firsts[shard]) + record
        start, end = self._offsets[place : place + 2].tolist()
        return start, end - start

    def _load(self, shard: int) -> int:
        """Return the length of all of a shard's records, or else note their offsets."""
        stored = self._shards[shard]
        if (
            stored.commit.compression == "none"
            and stored.shard.bytes == stored.shard.records * self._shortest
        ):
            return self._shortest
        offsets = self._offsets[self._firsts[shard] : self._firsts[shard + 1]]
        common, done, end = None, 0, 0
        for lengths in record_lengths(self._reader.snapshot, stored):
            common = int(lengths[0]) if common is None else common
            if common != self._UNEVEN and (lengths != common).any():
                offsets[: done + 1], common = np.arange(done + 1) * common, self._UNEVEN
            if common == self._UNEVEN:
                offsets[done + 1 : done + 1 + len(lengths)] = lengths.cumsum() + end
            done, end = done + len(lengths), end + int(lengths.sum())
        return common or self._UNEVEN

    @functools.cached_property
    def _shortest(self) -> int:
        """Return the length of the shortest record that the schema allows, or 0 if that is not worked out.

        If a shard's mean length is this, all its records have it, and its index need not be read.
        """
        features = self._reader.snapshot.features
        sizes = [fixed_size(feature.shape) for feature in features]
        if any(f.optional for f in features) or None in sizes or sum(filter(None, sizes)) > _LARGEST_PROBE:
            return 0
        columns = {
            f.name: Column.uniform(text_array([b""] * n) if f.is_text else np.zeros(n, f.dtype), 1, f.shape)  # type: ignore[arg-type, operator]
            for f, n in zip(features, sizes, strict=True)
        }
        return int(encode_records(features, columns, 1).lengths[0])


def _shared_zeros(count: int, dtype: Any) -> np.ndarray:
    """Return zeros that take memory only where they are used, and that forks share."""
    return np.frombuffer(mmap.mmap(-1, max(1, count * np.dtype(dtype).itemsize)), dtype, count)
