"""Holds framed records with their places in a dataset, and reads and cuts them without parsing them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from shardwright.errors import DamageError
from shardwright.format.index import read_index
from shardwright.format.snapshot import Snapshot, StoredShard
from shardwright.io import storage
from shardwright.tfrecord.compression import Inflater, StreamError
from shardwright.tfrecord.framing import Records

# The columns of a block's table: where a record goes, its framed length, and where it came from.
PLACE, LENGTH, SOURCE, POSITION = range(4)
_BLOCK_BYTES = 4 << 20


class RecordBlock(NamedTuple):
    """Holds framed records, and a row of a table for each."""

    table: np.ndarray
    data: np.ndarray

    def for_writing(self) -> tuple[Records, np.ndarray, np.ndarray]:
        return Records([self.data], self.table[:, LENGTH]), self.table[:, SOURCE], self.table[:, POSITION]


def block_bounds(offsets: np.ndarray) -> Iterator[tuple[int, int]]:
    """Cut records into blocks that the processor's cache can hold, by their offsets."""
    starts = np.searchsorted(offsets, np.arange(0, offsets[-1], _BLOCK_BYTES)).tolist()
    return pairwise(dict.fromkeys([*starts, len(offsets) - 1]))


def by_shard(blocks: Iterable[RecordBlock], bounds: Sequence[int]) -> Iterator[tuple[int, RecordBlock]]:
    """Cut blocks of consecutive places at the bounds of some shards. Gives each part its shard's number."""
    edges = np.array(bounds)
    for table, data in blocks:
        first, last = edges.searchsorted(table[[0, -1], PLACE], "right") - 1
        for number in range(max(first, 0), min(last + 1, len(edges) - 1)):
            start, stop = (edges[number : number + 2] - table[0, PLACE]).clip(0)
            offset, rows = table[:start, LENGTH].sum(), table[start:stop]
            yield number, RecordBlock(rows, data[offset : offset + rows[:, LENGTH].sum()])


def read_shard(
    snapshot: Snapshot, stored: StoredShard, first_place: int, first_source: int
) -> Iterator[RecordBlock]:
    """Yield a shard's records, and then check its checksum, so that no damage gets a new one."""
    path, checksum = snapshot.folder.shard(stored.shard), xxhash.xxh3_64()
    offsets, sources, positions = read_index(snapshot, stored)
    try:
        with storage.open_stream(path) as file:
            stream = Inflater(file, stored.commit.compression, checksum.update)
            for start, stop in block_bounds(offsets):
                places, lengths = first_place + np.arange(start, stop), np.diff(offsets[start : stop + 1])
                columns = [places, lengths, first_source + sources[start:stop], positions[start:stop]]
                yield RecordBlock(np.stack(columns, axis=1), _read(stream, offsets[stop] - offsets[start]))
            if stream.read_into(memoryview(bytearray(1))) or checksum.hexdigest() != stored.shard.checksum:
                raise StreamError("its checksum is not the manifest's")
    except (StreamError, FileNotFoundError) as error:
        cause = "missing" if isinstance(error, FileNotFoundError) else f"damaged ({error})"
        raise DamageError(f"{path}: this shard is {cause}. Restore it from a copy, or rebuild.") from None


def _read(stream: Inflater, size: int) -> np.ndarray:
    data, filled = np.empty(size, np.uint8), 0
    while filled < size:
        if not (count := stream.read_into(data.data[filled:])):
            raise StreamError("it is cut short")
        filled += count
    return data
