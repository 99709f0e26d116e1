"""Sorts records by their places in bounded memory, through files that can be read by bucket of places.

A spill starts with the offsets of each bucket's rows and of its records. The table of rows follows, and then
the records.
"""

import math
import uuid
from collections.abc import Iterator, Sequence

import numpy as np

from shardwright.errors import ShardwrightError
from shardwright.example.columns import offsets_of, take_runs
from shardwright.io import storage
from transforms.write.record_blocks import LENGTH, PLACE, RecordBlock, block_bounds

SPILL_BYTES = 64 << 20
BUCKET_BYTES = 32 << 20
_MANY_SPILLS = 256
_ROW_BYTES = 32

# A spill, and the two offsets at which some buckets begin and end.
_Extent = tuple[str, np.ndarray, np.ndarray]


class SpillWriter:
    """Collects records, and writes a spill whenever it holds enough. `edges` are the buckets' bounds."""

    def __init__(self, prefix: str, edges: np.ndarray) -> None:
        self._prefix, self._edges = prefix, edges
        self._paths: list[str] = []
        self._tables: list[np.ndarray] = []
        self._data = np.empty(SPILL_BYTES * 5 // 4, np.uint8)  # With room for the block that fills a spill.
        self._filled = self._rows = 0

    def add(self, table: np.ndarray, buffers: Sequence[np.ndarray]) -> None:
        size = sum(map(len, buffers))
        if self._filled + self._rows * _ROW_BYTES >= SPILL_BYTES or self._filled + size > len(self._data):
            self._flush()
        if size > len(self._data):
            self._data = np.empty(size, np.uint8)
        np.concatenate(buffers, out=self._data[self._filled : self._filled + size])
        self._tables.append(table)
        self._filled, self._rows = self._filled + size, self._rows + len(table)

    def finish(self) -> list[str]:
        self._flush()
        return self._paths

    def _flush(self) -> None:
        if not self._rows:
            return
        table, blocks = _sorted(RecordBlock(np.concatenate(self._tables), self._data[: self._filled]))
        self._tables, self._filled, self._rows = [], 0, 0
        rows = np.searchsorted(table[:, PLACE], self._edges)
        header = np.stack([rows * _ROW_BYTES, table.nbytes + offsets_of(table[:, LENGTH])[rows]], axis=1)
        self._paths.append(f"{self._prefix}-{len(self._paths)}.shuffle")
        with storage.create(self._paths[-1], durable=False) as file:
            file.writelines([(header + header.nbytes).data, table.data])
            file.writelines(block.data.data for block in blocks)


def share_bytes(size: int) -> int:
    """Return how much of `size` bytes to take in one `read_in_order`, so that all make the fewest reads."""
    return math.isqrt(size * SPILL_BYTES) if size > _MANY_SPILLS * SPILL_BYTES else 0


def read_in_order(
    spills: Sequence[str], edges: np.ndarray, start: int, stop: int, scratch: str
) -> Iterator[RecordBlock]:
    """Yield the records of the buckets that hold the places from `start` to `stop`."""
    buckets = range(int(edges.searchsorted(start, "right")) - 1, int(edges.searchsorted(stop)))
    edges = edges[buckets.start : buckets.stop + 1]
    folder = storage.join(scratch, f"gather-{uuid.uuid4().hex}")
    if is_copied := len(spills) > _MANY_SPILLS:
        # Else the reads, one for each spill and bucket, would grow with the square of the dataset.
        writer = SpillWriter(storage.join(folder, "own"), edges)
        for path in spills:
            first, last = _bucket_offsets(path, buckets)[[0, -1]]
            table, data = _read_extents([(path, first, last)])
            writer.add(table, [data])
        spills, buckets = writer.finish(), range(len(buckets))
        del writer
    offsets = {path: _bucket_offsets(path, buckets) for path in spills}
    for index in range(len(buckets)):
        extents = [(path, own[index], own[index + 1]) for path, own in offsets.items()]
        table, blocks = _sorted(_read_extents(extents))
        if not np.array_equal(table[:, PLACE], np.arange(edges[index], edges[index + 1])):
            raise ShardwrightError(f"{scratch}: the shuffle's files are damaged. Run again.")
        yield from blocks
    if is_copied:
        storage.remove_tree(folder)


def _bucket_offsets(spill: str, buckets: range) -> np.ndarray:
    """Read the offsets at which each of these buckets begins, and the last one ends."""
    offsets = np.empty((len(buckets) + 1, 2), np.int64)
    with storage.open_ranged(spill) as file:
        file.gather([(buckets.start * offsets[0].nbytes, offsets)])
    return offsets


def _read_extents(extents: Sequence[_Extent]) -> RecordBlock:
    """Read the rows and the records of these extents, one after another."""
    table_bytes, data_bytes = np.sum([stop - start for _, start, stop in extents], axis=0)
    buffers = np.empty(table_bytes, np.uint8), np.empty(data_bytes, np.uint8)
    filled = np.zeros(2, np.int64)
    for spill, start, stop in extents:
        if (sizes := stop - start).any():
            with storage.open_ranged(spill) as file:
                file.gather([(int(start[i]), buffers[i][filled[i] : filled[i] + sizes[i]]) for i in (0, 1)])
            filled += sizes
    return RecordBlock(buffers[0].view(np.int64).reshape(-1, _ROW_BYTES // 8), buffers[1])


def _sorted(block: RecordBlock) -> tuple[np.ndarray, Iterator[RecordBlock]]:
    """Return the table in the order of its places, and blocks in that order, each copied when it is due."""
    order, lengths = block.table[:, PLACE].argsort(), block.table[:, LENGTH]
    table = block.table.take(order, axis=0)

    offsets = offsets_of(lengths)
    return table, (
        RecordBlock(table[start:stop], take_runs(block.data, offsets, order[start:stop]))
        for start, stop in block_bounds(offsets_of(table[:, LENGTH]))
    )
