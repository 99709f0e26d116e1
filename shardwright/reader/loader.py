"""Reads the steps of an epoch: it joins an order, the records and a projection."""

import collections
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from shardwright.example.columns import Column
from shardwright.reader.order import Order, Steps, epoch_key
from shardwright.reader.projection import WEIGHTS, Projection
from shardwright.reader.records import Records
from shardwright.reader.streams import Streams
from shardwright.reader.windows import Anchors

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

CHUNK_BYTES = 4 << 20  # Steps are read this much at a time, which spreads the cost of a call over many.
_HELD_WINDOW_BYTES = 256 << 20  # Of a split this small, the windows' features are decoded once and kept.
_MOST_THREADS = 4


@dataclass(frozen=True)
class Loader:
    records: Records
    projection: Projection
    order: Order
    steps: Steps
    seed: int
    anchors: Anchors | None = None  # With windows: the rows that are samples.
    stream_bytes: int = 0  # How much of compressed or remote shards to keep in memory. 0: fetch by range.
    threads: int | None = None
    with_shapes: bool = True  # Give "<name>/shape" for ragged features.
    with_times: bool = False  # Give dates and durations as such, and not as counts.
    _streams: dict[int, Streams] = field(default_factory=dict, init=False)  # By process: they hold files.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_held_rows"} | {"_streams": {}}

    @property
    def steps_in_chunk(self) -> int:
        """Return how many steps are read together."""
        rows = 1 + sum(len(window.offsets) for window in self.projection.windows.values())
        fitting = CHUNK_BYTES // (self.records.record_bytes * rows)
        return max(1, min(fitting, self.projection.preparation.most_at_once) // self.steps.batch_size)

    def batches(self, steps: range, epoch: int) -> list[Any]:
        """Return the batch of each of these ascending steps."""
        columns, valid, count = self._columns(steps, epoch)
        if len(steps) == 1:
            return [self._batch(columns, valid)]
        parts = [
            slice(start, min(count, start + self.steps.batch_size))
            for start in range(0, count, self.steps.batch_size)
        ]
        if not self.projection.is_ragged:
            joined = self._batch(columns, valid)
            return [_rows_of(joined, part) for part in parts]
        widths = {key: self.projection.width(key) or 1 for key in self.projection.outputs}
        return [
            self._batch(
                {key: columns[key].slice(part.start * n, part.stop * n) for key, n in widths.items()},
                None if valid is None else valid[part],
            )
            for part in parts
        ]

    def joined(self, steps: range, epoch: int) -> Any:
        """Return the samples of these steps as one batch."""
        columns, valid, _ = self._columns(steps, epoch)
        return self._batch(columns, valid)

    def _batch(self, columns: dict[str, Column], valid: np.ndarray | None) -> Any:
        return self.projection.batch(columns, valid, with_shapes=self.with_shapes, with_times=self.with_times)

    def _columns(self, steps: range, epoch: int) -> tuple[dict[str, Column], np.ndarray | None, int]:
        projection = self.projection
        positions, valid = self.steps.positions(steps)
        numbers = self.order(positions, epoch_key(self.seed, epoch))
        rows = numbers if self.anchors is None else self.anchors.rows(numbers)
        columns = self._finished(rows, projection.parsed) if projection.parsed else {}
        if projection.windows:
            places = {key: (rows[:, None] + w.offsets).ravel() for key, w in projection.windows.items()}
            if (near := self._held_rows) is None:
                wanted = np.unique(np.concatenate(list(places.values())))
                near = self._finished(wanted, projection.parsed_in_windows)
                places = {key: wanted.searchsorted(own) for key, own in places.items()}
            columns |= {key: near[w.feature].take(places[key]) for key, w in projection.windows.items()}
            if projection.label_window:
                columns[WEIGHTS] = near[WEIGHTS].take(places[projection.label_window])
        return columns, valid, len(rows)

    @cached_property
    def _held_rows(self) -> dict[str, Column] | None:
        records, projection = self.records, self.projection
        if projection.preparation.images or records.count * records.record_bytes > _HELD_WINDOW_BYTES:
            return None
        features = projection.parsed_in_windows
        blocks = [
            projection.finish(features, b.columns) for b in records.reader.columns(records.splits, features)
        ]
        return {name: Column.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    def _finished(self, rows: np.ndarray, features: list[Any]) -> dict[str, Column]:
        streams = None
        if self.stream_bytes:
            streams = self._streams.setdefault(os.getpid(), Streams(self.records.reader, self.stream_bytes))
        return self.projection.finish(features, self.records.read(rows, features, streams))


class ReadAhead:
    """Threads that work on the next few items while the caller uses the latest."""

    def __init__(self, threads: int | None, spare_cores: int = 0) -> None:
        self._threads = threads or max(1, min(_MOST_THREADS, (os.cpu_count() or 1) - spare_cores))
        self._pool = ThreadPoolExecutor(self._threads, "shardwright-reader")
        # Started now, since a thread inherits its creator's floating-point mode, and TensorFlow's own
        # threads round subnormal numbers to zero.
        started = threading.Barrier(self._threads)
        for _ in range(self._threads):
            self._pool.submit(started.wait)

    def map(self, read: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        pending: collections.deque[Future[_Result]] = collections.deque()
        try:
            for item in items:
                pending.append(self._pool.submit(read, item))
                if len(pending) > self._threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def _rows_of(batch: Any, rows: slice) -> Any:
    if isinstance(batch, dict):
        return {key: array[rows] for key, array in batch.items()}
    return tuple([_rows_of(part, rows) for part in batch]) if isinstance(batch, tuple) else batch[rows]
