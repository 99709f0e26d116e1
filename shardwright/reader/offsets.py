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
_MOST_GROUPS = 1 << 22
_GROUP_BYTES = 16 << 10  # No group is made larger than this on average, even if there are then more of them.


class Offsets:
    """A sparse index: where each group of `stride` records starts. The records' headers tell the rest.

    A shard's part is filled when that shard is first needed, unless its records are equally long. Forks
    share the memory, so that the workers of a DataLoader read each shard's stored index once between them.
    """

    _UNKNOWN, _UNEVEN = 0, -1

    def __init__(self, reader: ShardReader, shards: Sequence[StoredShard]) -> None:
        self._reader, self._shards = reader, shards
        records = np.array([stored.shard.records for stored in shards], np.int64)
        count, size = int(records.sum()), sum(stored.shard.bytes for stored in shards)
        self.stride = max(1, min(-(-count // _MOST_GROUPS), _GROUP_BYTES * count // max(size, 1)))
        self._firsts = offsets_of(-(-records // self.stride) + 1)  # Of each shard's part of `_offsets`.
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

    def of(self, shards: np.ndarray, records: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the start and end of each record's group, and how many records come before it there.

        They mean nothing for a shard that is not loaded.
        """
        lengths = self._lengths[shards]
        starts = records * lengths
        ends, skips = starts + lengths, np.zeros_like(starts)
        if len(uneven := np.flatnonzero(lengths == self._UNEVEN)):
            groups, skips[uneven] = np.divmod(records[uneven], self.stride)
            groups += self._firsts[shards[uneven]]
            starts[uneven], ends[uneven] = self._offsets[groups], self._offsets[groups + 1]
        return starts, ends, skips

    def of_one(self, shard: int, record: int) -> tuple[int, int, int] | None:
        """Do as `of` does for one record, but faster. Return None if its shard is not loaded."""
        if (length := int(self._lengths[shard])) != self._UNEVEN:
            return (record * length, (record + 1) * length, 0) if length else None
        group = int(self._firsts[shard]) + record // self.stride
        return int(self._offsets[group]), int(self._offsets[group + 1]), record % self.stride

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
            group = -(-done // self.stride)  # The first that starts among these records.
            if common != self._UNEVEN and (lengths != common).any():
                offsets[:group], common = np.arange(group) * self.stride * common, self._UNEVEN
            if common == self._UNEVEN:
                starts = offsets_of(lengths)[-done % self.stride : -1 : self.stride] + end
                offsets[group : group + len(starts)] = starts
            done, end = done + len(lengths), end + int(lengths.sum())
        offsets[-1] = end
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
