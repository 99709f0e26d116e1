"""Reads and writes a shard's index: where each record starts, and its source and position there.

It is a zlib stream of three little-endian int64 for each record: its framed length, and the change in
source number and in position since the record before. Regular shards compress to almost nothing.
"""

import base64
import contextlib
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from shardwright.errors import DamageError
from shardwright.format.snapshot import Snapshot, StoredShard
from shardwright.io import storage
from shardwright.tfrecord.compression import inflate

INLINE_BYTES = 192  # An index up to this size goes in the manifest.
_ROW_BYTES = 24


class RecordIndex(NamedTuple):
    offsets: np.ndarray  # In the uncompressed shard; one more than there are records.
    sources: np.ndarray  # Into the `sources` of the shard's commit.
    positions: np.ndarray  # The row, or the number of the tile, in that source.


class IndexWriter:
    def __init__(self) -> None:
        self._compressor = isal_zlib.compressobj(1)
        self._pieces: list[bytes] = []
        self._previous = (0, 0)

    def add(self, lengths: np.ndarray, sources: np.ndarray | int, positions: np.ndarray) -> None:
        sources = np.broadcast_to(sources, len(lengths))
        rows = np.empty((len(lengths), 3), "<i8")
        rows[:, 0] = lengths
        rows[:, 1] = np.diff(sources, prepend=self._previous[0])
        rows[:, 2] = np.diff(positions, prepend=self._previous[1])
        self._previous = (int(sources[-1]), int(positions[-1]))
        self._pieces.append(self._compressor.compress(rows.data))

    def finish(self) -> bytes:
        return b"".join([*self._pieces, self._compressor.flush()])


def read_index(snapshot: Snapshot, stored: StoredShard) -> RecordIndex:
    shard = stored.shard
    try:
        data = base64.b64decode(shard.index) if shard.index else _read_first(snapshot.index_paths(stored))
        return parse_index(data, shard.records)
    except (FileNotFoundError, ValueError) as error:
        raise DamageError(
            f"{snapshot.folder.shard(shard)}: its record index is missing or damaged ({error}). "
            "Restore it from a copy."
        ) from None


def parse_index(data: bytes, records: int) -> RecordIndex:
    rows = np.frombuffer(inflate(data, records * _ROW_BYTES), "<i8")
    ends, sources, positions = rows.reshape(records, 3).cumsum(axis=0).T
    return RecordIndex(np.concatenate([[0], ends]), sources, positions)


def _read_first(paths: list[str]) -> bytes:
    for path in paths[:-1]:
        with contextlib.suppress(FileNotFoundError):
            return storage.read_bytes(path)
    return storage.read_bytes(paths[-1])
