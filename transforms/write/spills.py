"""The files of a shuffle: encoded records, sorted by their final places, that can be read by bucket.

A file starts with the offsets of each bucket's rows and of its records. The table of rows follows, and then
the records.
"""

from collections.abc import Sequence

import numpy as np

from shardwright.example.columns import Column, binary_array, offsets_of
from shardwright.io import storage

SPILL_BYTES = 64 << 20
# What a row of the table holds of its record.
PLACE, LENGTH, SOURCE, POSITION = range(4)
_ROW_BYTES = 32

# A spill, and the two offsets at which some buckets begin and end.
Extent = tuple[str, np.ndarray, np.ndarray]


class SpillWriter:
    """Collects records, and writes a spill whenever it holds enough."""

    def __init__(self, prefix: str, edges: np.ndarray) -> None:
        self._prefix, self._edges = prefix, edges
        self._paths: list[str] = []
        self._tables: list[np.ndarray] = []
        self._buffers: list[np.ndarray] = []
        self._held = 0

    def add(self, table: np.ndarray, buffers: Sequence[np.ndarray]) -> None:
        self._tables.append(table)
        self._buffers += buffers
        self._held += table.nbytes + sum(map(len, buffers))
        if self._held >= SPILL_BYTES:
            self._flush()

    def finish(self) -> list[str]:
        if self._held:
            self._flush()
        return self._paths

    def _flush(self) -> None:
        table, data = np.concatenate(self._tables), np.concatenate(self._buffers)
        self._tables, self._buffers, self._held = [], [], 0
        table, data = in_order(table, data)
        rows = np.searchsorted(table[:, PLACE], self._edges)
        header = np.stack([rows * _ROW_BYTES, table.nbytes + offsets_of(table[:, LENGTH])[rows]], axis=1)
        self._paths.append(f"{self._prefix}-{len(self._paths)}.shuffle")
        with storage.create(self._paths[-1], durable=False) as file:
            for array in (header + header.nbytes, table, data):
                file.write(array.data)


def bucket_offsets(spill: str, buckets: range) -> np.ndarray:
    """Read the offsets at which each of these buckets begins, and the last one ends."""
    offsets = np.empty((len(buckets) + 1, 2), np.int64)
    with storage.open_ranged(spill) as file:
        file.gather([(buckets.start * offsets[0].nbytes, offsets)])
    return offsets


def read_extents(extents: Sequence[Extent]) -> tuple[np.ndarray, np.ndarray]:
    """Read the rows and the records of these extents, one after another."""
    table_bytes, data_bytes = np.sum([stop - start for _, start, stop in extents], axis=0)
    buffers = np.empty(table_bytes, np.uint8), np.empty(data_bytes, np.uint8)
    filled = np.zeros(2, np.int64)
    for spill, start, stop in extents:
        if (sizes := stop - start).any():
            with storage.open_ranged(spill) as file:
                file.gather([(int(start[i]), buffers[i][filled[i] : filled[i] + sizes[i]]) for i in (0, 1)])
            filled += sizes
    return buffers[0].view(np.int64).reshape(-1, _ROW_BYTES // 8), buffers[1]


def in_order(table: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = table[:, PLACE].argsort()
    if len(table) and (table[:, LENGTH] == table[0, LENGTH]).all():
        return table.take(order, axis=0), data.reshape(len(table), -1).take(order, axis=0).reshape(-1)
    records = binary_array(data, offsets_of(table[:, LENGTH])).take(order)
    return table.take(order, axis=0), Column.uniform(records, len(records)).text_buffers()[0]
