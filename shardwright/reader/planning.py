"""Checks the arguments of `batches` and `to_tf`, and makes the `Loader` that they ask for."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.errors import UsageError, size_text
from shardwright.format.weights import weight_shape
from shardwright.reader import choice
from shardwright.reader.labels import IGNORED, Weigher
from shardwright.reader.loader import CHUNK_BYTES, Loader
from shardwright.reader.measuring import Preparer
from shardwright.reader.order import (
    Balanced,
    Buffered,
    Order,
    Shuffled,
    Steps,
    Stored,
    checked_number,
    checked_worker,
)
from shardwright.reader.preparation import ImageSize
from shardwright.reader.projection import Projection
from shardwright.reader.records import Records
from shardwright.reader.shards import ShardReader
from shardwright.reader.windows import Anchors, checked_windows, run_bounds

# Of compressed or remote shards that are not cached, in bytes of records:
_BUFFER_BYTES = 256 << 20  # those that are shuffled together,
_HELD_BYTES = 640 << 20  # those kept in memory, which covers two such buffers,
_HELD_IN_ORDER = 128 << 20  # and those kept if the shards are read in order.


class Planner:
    """Makes projections and loaders for one dataset. `Dataset.batches` explains the arguments."""

    def __init__(self, reader: ShardReader) -> None:
        self._reader, self._snapshot = reader, reader.snapshot
        self._preparer = Preparer(reader)
        # What takes a pass over a split is worked out once, and not for each epoch.
        self.records = functools.cache(functools.partial(Records, reader))
        self._run_bounds = functools.cache(run_bounds)
        self._classes = functools.cache(_classes)
        self._balanced = functools.cache(lambda records: Balanced(*self._classes(records)))
        self._has_gaps = functools.cache(_has_gaps)

    def __reduce__(self) -> tuple[Any, ...]:
        return Planner, (self._reader,)

    def projection(
        self,
        splits: tuple[str, ...],
        features: Sequence[str] | None,
        weights: bool | str,
        decode_images: ImageSize,
        normalise: Sequence[str],
        supervised: bool = False,
        class_index: bool = False,
        window: Any = None,
    ) -> Projection:
        windows = {} if window is None else checked_windows(window)
        if supervised:
            chosen = choice.as_pairs(self._snapshot, splits, features, class_index, windows)
            chosen = replace(chosen, lacks_targets=self._has_gaps(self._reader, splits))
        elif class_index:
            raise UsageError("class_index=True changes the y of supervised=True. Give both.")
        else:
            chosen = choice.as_dicts(self._snapshot, splits, features, weights, windows)
        stored = list(chosen.stored.values())
        return replace(chosen, preparation=self._preparer.prepare(stored, decode_images, normalise))

    def loader(
        self,
        splits: tuple[str, ...],
        projection: Projection,
        batch_size: int,
        drop_remainder: bool,
        shuffle: bool | int,
        seed: int | None,
        worker: tuple[int, int] | None,
        balance: bool,
        within: str | None,
        parallel_reads: int | None,
        *,
        may_buffer: bool = False,
    ) -> Loader:
        """With `may_buffer`, shards that can only be streamed may get the `Buffered` shuffle."""
        if not self._snapshot.features:
            raise UsageError(f"{self._snapshot.folder.root}: the dataset has no samples yet, so no features.")
        batch_size, seed = checked_number("batch_size", batch_size, 1), checked_number("seed", seed or 0)
        shuffle = checked_number("shuffle", shuffle or 0, 0)
        threads = None if parallel_reads is None else checked_number("parallel_reads", parallel_reads, 1)
        index, workers = checked_worker(worker)
        records = self.records(splits)
        anchors = self._anchors(records, projection, within)
        count = records.count if anchors is None else anchors.count
        order: Order = Shuffled(count) if shuffle else Stored()
        if balance:
            classes, weights = self._classes(records)
            rows = anchors.rows(np.arange(count)) if anchors else None
            order = self._balanced(records) if rows is None else Balanced(classes[rows], weights)
            weigher = projection.weigher and replace(projection.weigher, is_balanced=True)
            projection = replace(projection, weigher=weigher)
        held = 0
        if records.is_seekable:
            self._reader.locate_all(records.shards)
        else:
            order, held = _streaming(records, order, shuffle if may_buffer and not anchors else 0)
            # Threads that are further apart than what is held would make each other start a shard again.
            if held and workers * max(CHUNK_BYTES, batch_size * records.record_bytes) > held // 25:
                threads = 1
        steps = Steps(count, batch_size, index, workers, bool(drop_remainder), is_filled=workers > 1)
        return Loader(records, projection, order, steps, seed, anchors, held, threads)

    def _anchors(self, records: Records, projection: Projection, within: str | None) -> Anchors | None:
        if projection.windows:
            feature = None if within is None else choice.feature_named(self._snapshot, within)
            return Anchors(self._run_bounds(records, feature), projection.windows)
        if within is not None:
            raise UsageError("within keeps each window in one episode. Give `window` too.")
        return None


def _has_gaps(reader: ShardReader, splits: Sequence[str]) -> bool:
    """Return True if a sample of these splits lacks a target, as an empty cell of a table does."""
    optional = [f for f in reader.snapshot.features if f.optional and f.name in reader.snapshot.targets]
    blocks = reader.columns(splits, optional) if optional else ()
    return not all(column.presence.all() for block in blocks for column in block.columns.values())


def _classes(records: Records) -> tuple[np.ndarray, np.ndarray]:
    """Read each sample's class, as a place in a table of weights. Return those places and the table."""
    snapshot = records.reader.snapshot
    label = choice.label_of(snapshot)
    feature = choice.feature_named(snapshot, label.feature)
    if label.multilabel or any(length != 1 for length in weight_shape(feature.shape, label)):
        raise UsageError(f"balance=True needs one class for each sample, unlike '{label.feature}'.")
    choice.check_present(snapshot, records.splits, label.feature, "balance")
    weigher = Weigher(label, snapshot.class_weights())
    dtype, blocks = np.min_scalar_type(len(weigher.table)), records.reader.columns(records.splits, [feature])
    found = [(weigher.numbers(b.columns[feature.name]).values - IGNORED).astype(dtype) for b in blocks]
    return np.concatenate([np.empty(0, dtype), *found]), weigher.table


def _streaming(records: Records, order: Order, least_buffer: int) -> tuple[Order, int]:
    """Choose the order of compressed or remote shards, and how many of their bytes stay in memory.

    A shuffle may give way to one in a buffer of `least_buffer` samples or more, unless that is 0.
    """
    cache, size = records.reader.cache, records.count * records.record_bytes
    uncached = size if cache is None else 0 if cache.limit is None else size - cache.limit
    if uncached <= _BUFFER_BYTES:
        return order, _HELD_BYTES
    if isinstance(order, Stored):
        return order, _HELD_IN_ORDER
    if least_buffer and isinstance(order, Shuffled):
        buffer = max(_BUFFER_BYTES // records.record_bytes, least_buffer)
        return Buffered(records.sizes, buffer), max(_HELD_BYTES, 5 * buffer * records.record_bytes // 2)
    if records.is_compressed:
        raise UsageError(
            f"{records.reader.snapshot.folder.root}: shuffling {size_text(size)} of compressed records needs "
            "plain copies. Give open_dataset a `cache` folder, and a `cache_size` that holds them."
        )
    return order, 0
