"""Reads and writes a shard's index: where each record starts, and its source and position there.

It is a zlib stream of three little-endian int64 for each record: its framed length, and the change in
source number and in position since the record before. Regular shards compress to almost nothing.
"""

import base64
import contextlib
import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from shardwright.errors import DamageError
from shardwright.format.snapshot import Snapshot, StoredShard
from shardwright.io import storage
from shardwright.tfrecord.compression import Inflater, inflate

INLINE_BYTES = 192  # An index up to this size goes in the manifest.
_ROW_BYTES = 24
_ROWS_AT_ONCE = 1 << 15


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
    with _stored_index(snapshot, stored) as data:
        index = parse_index(data, stored.shard.records)
    if removed := stored.commit.removed_sources:
        return index._replace(sources=index.sources - np.searchsorted(removed, index.sources))
    return index


def record_lengths(snapshot: Snapshot, stored: StoredShard) -> Iterator[np.ndarray]:
    """Yield the framed lengths of a shard's records, some at a time, which takes far less time and memory."""
    with _stored_index(snapshot, stored) as data:
        stream = Inflater(io.BytesIO(data), "zlib", None)
        for first in range(0, stored.shard.records, _ROWS_AT_ONCE):
            rows = np.empty((min(_ROWS_AT_ONCE, stored.shard.records - first), 3), "<i8")
            unfilled = rows.data.cast("B")
            while unfilled:
                if not (count := stream.read_into(unfilled)):
                    raise ValueError("it is cut short")
                unfilled = unfilled[count:]
            yield rows[:, 0]
        if stream.read_into(memoryview(bytearray(1))):  # At its end, its checksum is compared.
            raise ValueError("it is too long")


@contextlib.contextmanager
def _stored_index(snapshot: Snapshot, stored: StoredShard) -> Iterator[bytes]:
    shard = stored.shard
    try:
        yield base64.b64decode(shard.index) if shard.index else _read_first(snapshot.index_paths(stored))
    except (FileNotFoundError, ValueError) as error:
        raise DamageError(
            f"{snapshot.folder.shard(shard)}: its record index is missing or damaged ({error}). "
            "Restore it from a copy."
        ) from None


def parse_index(data: bytes, records: int) -> RecordIndex:
    rows = np.frombuffer(inflate(data, records * _ROW_BYTES), "<i8")
    ends, sources, positions = rows.reshape(records, 3).cumsum(axis=0).T
    return RecordIndex(np.concatenate([[0], ends]), sources, positions)


def pack_positions(positions: np.ndarray) -> str:
    """Write ascending positions as text: base64 of a zlib stream of their differences, as in an index."""
    steps = np.diff(positions, prepend=0).astype("<i8")
    return base64.b64encode(isal_zlib.compress(steps.tobytes())).decode()


def unpack_positions(text: str) -> np.ndarray:
    return np.frombuffer(isal_zlib.decompress(base64.b64decode(text)), "<i8").cumsum()


def _read_first(paths: list[str]) -> bytes:
    for path in paths[:-1]:
        with contextlib.suppress(FileNotFoundError):
            return storage.read_bytes(path)
    return storage.read_bytes(paths[-1])
