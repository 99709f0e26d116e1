"""Checks the arguments of `batches` and `to_tf`, and makes the `Loader` that they ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    checked_number,
    checked_worker,
    stored_order,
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


@dataclass(frozen=True)
class Arguments:
    """What to hand out. `Dataset.batches` explains each."""

    features: Sequence[str] | None = None
    weights: bool | str = False
    supervised: bool = False
    class_index: bool = False
    decode_images: ImageSize = False
    normalise: Sequence[str] = ()
    window: Any = None


@dataclass(frozen=True)
class Ordering:
    """In which order and steps. `Dataset.batches` explains each."""

    batch_size: int
    drop_remainder: bool
    shuffle: bool | int
    seed: int | None
    worker: tuple[int, int] | None
    balance: bool
    within: str | None
    parallel_reads: int | None
    may_buffer: bool = False  # Shards that can only be streamed may get the `Buffered` shuffle.


class Planner:
    """Makes projections and loaders for one dataset. What takes a pass over a split is worked out once."""

    def __init__(self, reader: ShardReader) -> None:
        self._reader, self._snapshot = reader, reader.snapshot
        self._preparer = Preparer(reader)
        self._known: dict[tuple[Any, ...], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Planner, (self._reader,)

    def records(self, splits: Sequence[str]) -> Records:
        key = ("records", *splits)
        return self._known.get(key) or self._known.setdefault(key, Records(self._reader, splits))

    def projection(self, splits: Sequence[str], given: Arguments) -> Projection:
        windows = {} if given.window is None else checked_windows(given.window)
        if given.supervised:
            chosen = choice.as_pairs(self._snapshot, splits, given.features, given.class_index, windows)
            chosen = replace(chosen, lacks_targets=self._lacks_targets(splits))
        elif given.class_index:
            raise UsageError("class_index=True changes the y of supervised=True. Give both.")
        else:
            chosen = choice.as_dicts(self._snapshot, splits, given.features, given.weights, windows)
        preparation = self._preparer.prepare(
            list(chosen.stored.values()), given.decode_images, given.normalise
        )
        return replace(chosen, preparation=preparation)

    def loader(self, splits: Sequence[str], given: Arguments, ordering: Ordering) -> Loader:
        if not self._snapshot.features:
            raise UsageError(f"{self._snapshot.folder.root}: the dataset has no samples yet, so no features.")
        batch_size, seed = (
            checked_number("batch_size", ordering.batch_size, 1),
            checked_number("seed", ordering.seed or 0),
        )
        checked_number("shuffle", ordering.shuffle or 0, 0)
        threads = (
            None
            if ordering.parallel_reads is None
            else checked_number("parallel_reads", ordering.parallel_reads, 1)
        )
        worker, workers = checked_worker(ordering.worker)
        projection, records = self.projection(splits, given), self.records(splits)
        anchors = self._anchors(records, projection, ordering.within)
        count = records.count if anchors is None else anchors.count
        order: Order = Shuffled(count) if ordering.shuffle else stored_order
        if ordering.balance:
            order = self._balanced(records, anchors)
            projection = replace(
                projection, weigher=projection.weigher and replace(projection.weigher, is_balanced=True)
            )
        stream_bytes = 0
        if records.is_seekable:
            self._reader.locate_all(records.shards)
        else:
            order, stream_bytes = self._streaming(records, order, ordering, is_windowed=anchors is not None)
            # Threads that are further apart than what is held would make each other start a shard again.
            if (
                stream_bytes
                and workers * max(CHUNK_BYTES, batch_size * records.record_bytes) > stream_bytes // 25
            ):
                threads = 1
        steps = Steps(
            count, batch_size, worker, workers, bool(ordering.drop_remainder), is_filled=workers > 1
        )
        return Loader(records, projection, order, steps, seed, anchors, stream_bytes, threads)

    def _lacks_targets(self, splits: Sequence[str]) -> bool:
        """Return True if a sample of these splits lacks a target, as an empty cell of a table does."""
        names = choice.targets_of(self._snapshot)
        optional = [
            feature for feature in self._snapshot.features if feature.optional and feature.name in names
        ]
        if optional and (key := ("lacks targets", *splits)) not in self._known:
            blocks = self._reader.columns(splits, optional)
            self._known[key] = not all(c.presence.all() for block in blocks for c in block.columns.values())
        return bool(optional) and self._known[key]

    def _streaming(
        self, records: Records, order: Order, ordering: Ordering, *, is_windowed: bool
    ) -> tuple[Order, int]:
        """Choose the order of compressed or remote shards, and how many of their bytes stay in memory."""
        cache, size = self._reader.cache, records.count * records.record_bytes
        uncached = size if cache is None else 0 if cache.limit is None else size - cache.limit
        if uncached <= _BUFFER_BYTES:
            return order, _HELD_BYTES
        if order is stored_order:
            return order, _HELD_IN_ORDER
        if ordering.may_buffer and isinstance(order, Shuffled) and not is_windowed:
            buffer = max(1, _BUFFER_BYTES // records.record_bytes, int(ordering.shuffle))
            held = max(_HELD_BYTES, 5 * buffer * records.record_bytes // 2)
            return Buffered(records.sizes, buffer), held
        if records.is_compressed:
            raise UsageError(
                f"{self._snapshot.folder.root}: shuffling {size_text(size)} of compressed records needs "
                "plain copies. Give open_dataset a `cache` folder, and a `cache_size` that holds them."
            )
        return order, 0

    def _anchors(self, records: Records, projection: Projection, within: str | None) -> Anchors | None:
        if not projection.windows:
            if within is not None:
                raise UsageError("within keeps each window in one episode. Give `window` too.")
            return None
        if (key := ("runs", within, *records.splits)) not in self._known:
            feature = None if within is None else choice.feature_named(self._snapshot, within)
            self._known[key] = run_bounds(records, feature)
        return Anchors(self._known[key], projection.windows)

    def _balanced(self, records: Records, anchors: Anchors | None) -> Balanced:
        label = choice.label_of(self._snapshot)
        feature = choice.feature_named(self._snapshot, label.feature)
        if label.multilabel or any(length != 1 for length in weight_shape(feature.shape, label)):
            raise UsageError(f"balance=True needs one class for each sample, unlike '{label.feature}'.")
        choice.check_present(self._snapshot, records.splits, label.feature, "balance")
        weigher = Weigher(label, self._snapshot.class_weights())
        if (key := ("classes", *records.splits)) not in self._known:
            dtype = np.min_scalar_type(len(weigher.table))
            blocks = self._reader.columns(records.splits, [feature])
            found = [
                (weigher.numbers(b.columns[feature.name]).values - IGNORED).astype(dtype) for b in blocks
            ]
            self._known[key] = np.concatenate([np.empty(0, dtype), *found])
        if anchors is not None:
            return Balanced(self._known[key][anchors.rows(np.arange(anchors.count))], weigher.table)
        if (order_key := ("balanced", *records.splits)) not in self._known:
            self._known[order_key] = Balanced(self._known[key], weigher.table)
        return self._known[order_key]
