"""Copies a split's records into fuller shards, on several cores, in their order or shuffled."""

import contextlib
import os
import tempfile
import threading
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import accumulate, groupby, pairwise, takewhile
from operator import itemgetter
from typing import TypeVar

import numpy as np
import xxhash

from shardwright.format.folder import Staging
from shardwright.format.index import read_index
from shardwright.format.manifest import Shard
from shardwright.format.snapshot import Snapshot, StoredShard
from shardwright.io import storage
from transforms.core.parallel import usable_cores
from transforms.recipe.names import default_template, shard_name
from transforms.recipe.output import DEFAULT_SHARD_SIZE, OutputSpec
from transforms.write.record_blocks import PLACE, RecordBlock, by_shard, read_shard
from transforms.write.shard_writer import ShardWriter

_FULL = 0.9  # Of the size limit. Such a shard is not worth copying.
_RECORDS_AT_ONCE = 1 << 20
_MOST_THREADS = 8  # More would only wait for the disk, and each holds records.

_Result = TypeVar("_Result")
_Read = Callable[[int, int], Iterator[RecordBlock]]  # Gives blocks that cover the places from, to.


def shard_bounds(offsets: Iterable[np.ndarray], most_records: int, most_bytes: float) -> list[int]:
    """Cut runs of records, given by their offsets, into shards as full as both limits allow."""
    bounds, first, room = [0], 0, most_bytes
    for run in offsets:
        start = 0  # Of the open shard in this run.
        while True:
            fitting = int(run.searchsorted(run[start] + room, "right")) - 1
            stop = max(start, bounds[-1] - first + 1, min(fitting, bounds[-1] - first + most_records))
            if stop >= len(run) - 1:
                break
            bounds.append(first + stop)
            start, room = stop, most_bytes
        first, room = first + len(run) - 1, room - (run[-1] - run[start])
    return [*bounds, first] if first else bounds


class _Threads:
    """Does some work for each run of shards, side by side. An error or a signal stops all of them."""

    def __init__(self) -> None:
        self.count = min(usable_cores(), _MOST_THREADS)
        self._stop = threading.Event()

    def map(self, work: Callable[[range], list[_Result]], bounds: Sequence[int], runs: int) -> list[_Result]:
        """Deal the shards between `bounds` into about so many even runs, and join the results of these."""
        shares = [(start + stop) * runs // (2 * bounds[-1]) for start, stop in pairwise(bounds)]
        edges = [0, *accumulate(Counter(shares).values())]
        with ThreadPoolExecutor(self.count) as pool:
            try:
                futures = [pool.submit(work, range(*run)) for run in pairwise(edges)]
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                self._stop.set()
                raise
        return [result for future in futures for result in future.result()]

    def until_stopped(self, blocks: Iterable[RecordBlock]) -> Iterator[RecordBlock]:
        for block in blocks:
            if self._stop.is_set():
                raise InterruptedError
            yield block


class ShardMerger:
    """Cuts a part's records into shards anew, as large as its recipe allows."""

    def __init__(self, own: Snapshot, spec: OutputSpec, staging: Staging, shuffle: bool) -> None:
        self._own, self._spec, self._staging, self._shuffle = own, spec, staging, shuffle
        starts = accumulate((len(commit.sources) for commit in own.commits), initial=0)
        self._first_source = {c.version: start for c, start in zip(own.commits, starts, strict=False)}
        self._threads = _Threads()

    def merge(self, split: str) -> list[Shard]:
        everything = self._own.shards[split]
        most_records, most_bytes = self._limits(everything)
        kept = [] if self._shuffle else self._left_alone(everything, most_records, most_bytes)
        if not (old := everything[len(kept) :]):
            return [stored.shard for stored in kept]
        starts = [0, *accumulate(stored.shard.records for stored in old)]
        digest = xxhash.xxh3_128(repr(([stored.shard.id for stored in everything], self._shuffle)).encode())

        def read(start: int, stop: int) -> Iterator[RecordBlock]:
            for number in range(bisect_right(starts, start) - 1, bisect_left(starts, stop)):
                first_source = self._first_source[old[number].commit.version]
                yield from read_shard(self._own, old[number], starts[number], first_source)

        def write(read: _Read, bounds: Sequence[int], runs: int) -> list[Shard]:
            def write_run(run: range) -> list[Shard]:
                own = bounds[run.start : run.stop + 1]
                blocks = by_shard(self._threads.until_stopped(read(own[0], own[-1])), own)
                return [
                    self._write(split, len(kept) + run[number], digest.digest(), map(itemgetter(1), shard))
                    for number, shard in groupby(blocks, itemgetter(0))
                ]

            return [stored.shard for stored in kept] + self._threads.map(write_run, bounds, runs)

        if not self._shuffle:
            offsets = (read_index(self._own, stored).offsets for stored in old)
            return write(read, shard_bounds(offsets, most_records, most_bytes), self._threads.count)
        size = sum(map(self._plain_bytes, old))
        bounds = self._shuffled_bounds(old, starts, most_records, most_bytes)
        with self._shuffled(read, starts, size) as (read_shuffled, runs):
            return write(read_shuffled, bounds, runs)

    def _shuffled_bounds(
        self, old: Sequence[StoredShard], starts: Sequence[int], most_records: int, most_bytes: float
    ) -> list[int]:
        """Cut the shuffled order into shards, by the length of the record that each place is going to get."""
        from transforms.write.shuffle import permute

        total, seed = starts[-1], self._spec.shuffle.seed if self._spec.shuffle else 0
        lengths = np.empty(total, np.uint32)
        for stored, (start, stop) in zip(old, pairwise(starts), strict=True):
            lengths[permute(np.arange(start, stop), total, seed)] = np.diff(
                read_index(self._own, stored).offsets
            )
        runs = (lengths[start : start + _RECORDS_AT_ONCE] for start in range(0, total, _RECORDS_AT_ONCE))
        return shard_bounds(
            (np.insert(run.cumsum(dtype=np.int64), 0, 0) for run in runs), most_records, most_bytes
        )

    @contextlib.contextmanager
    def _shuffled(self, read: _Read, starts: Sequence[int], size: int) -> Iterator[tuple[_Read, int]]:
        """Spill the records of the shards at `starts`, to read them shuffled, and best in so many runs."""
        # These bring in pyarrow and the rest of the job.
        from transforms.write import spills
        from transforms.write.shuffle import permute

        total, seed = starts[-1], self._spec.shuffle.seed if self._spec.shuffle else 0
        edges = np.array([*range(0, total, max(1, spills.BUCKET_BYTES * total // size)), total])
        scratch = None if storage.is_remote(self._staging.path) else self._staging.scratch("compact")
        if scratch:
            os.makedirs(scratch, exist_ok=True)

        def spill(run: range) -> list[str]:
            writer = spills.SpillWriter(os.path.join(folder, str(run.start)), edges)
            for table, data in self._threads.until_stopped(read(starts[run.start], starts[run.stop])):
                table[:, PLACE] = permute(table[:, PLACE], total, seed)
                writer.add(table, [data])
            return writer.finish()

        with tempfile.TemporaryDirectory(prefix="shardwright-", dir=scratch) as folder:
            paths = self._threads.map(spill, starts, self._threads.count)
            runs = max(self._threads.count, size // (spills.share_bytes(size) or size))
            yield (lambda start, stop: spills.read_in_order(paths, edges, start, stop, folder)), runs

    def _write(self, split: str, index: int, digest: bytes, blocks: Iterable[RecordBlock]) -> Shard:
        name, compression = self._name(split, index), self._own.head.compression
        shard_id = xxhash.xxh3_128_hexdigest(digest + name.encode())
        level, cores = self._spec.compression_level, usable_cores()
        with ShardWriter(self._staging, shard_id, compression, level, cores) as writer:
            for block in blocks:
                writer.write(*block.for_writing())
            return writer.finish(name, split)

    def _limits(self, old: Sequence[StoredShard]) -> tuple[int, float]:
        """Return the most records, and the most bytes before compression, that a shard may hold."""
        spec, records = self._spec, sum(stored.shard.records for stored in old)
        if spec.num_shards:
            return -(-records // spec.num_shards), np.inf
        if spec.samples_per_shard:
            return spec.samples_per_shard, np.inf
        return records, spec.size_limit or DEFAULT_SHARD_SIZE

    def _left_alone(self, old: list[StoredShard], most_records: int, most_bytes: float) -> list[StoredShard]:
        """Pick the leading shards that are full. Only the first commit's keep their sources' numbers."""

        def stays(stored: StoredShard) -> bool:
            return stored.commit is self._own.commits[0] and (
                stored is old[-1]
                or stored.shard.records >= most_records
                or self._plain_bytes(stored) >= _FULL * most_bytes
            )

        is_cut_as_asked = len(old) <= (self._spec.num_shards or 0) and len(self._own.commits) == 1
        return old if is_cut_as_asked else list(takewhile(stays, old))

    def _plain_bytes(self, stored: StoredShard) -> int:
        is_plain = stored.commit.compression == "none"
        return stored.shard.bytes if is_plain else int(read_index(self._own, stored).offsets[-1])

    def _name(self, split: str, index: int) -> str:
        head = self._own.head
        template = self._spec.names or default_template(head.compression, numbered_task=bool(head.part))
        task = head.part.task if head.part else 0
        return shard_name(template, split=split, index=index, stem="", folder="", task=task)
