"""The tasks that workers are handed, and reading the samples of one."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import xxhash

from shardwright.example.columns import distinct
from shardwright.example.schema import ClassLabel
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import BadFile, BadFileError, SourceChanged, check_unchanged
from transforms.core.parallel import map_in_order
from transforms.explode.feature_type import Schema
from transforms.explode.ranges import SampleRange
from transforms.weights.assign import AssignedBlock, AssigningReader
from transforms.weights.count import cores_for
from transforms.write.boundaries import Segments, ShardBounds

_Result = TypeVar("_Result")
_TASKS_PER_WORKER = 4
_LARGEST_TASK = 256 << 20
_MOST_SHARDS_IN_A_TASK = 1024
# A task that ends within a block has that block read twice, so it should be several blocks long.
_BLOCKS_WORTH_A_SECOND_READ = 4
_CHEAP_TO_READ_AGAIN = 8 << 20
# One more block is read for every few calls up to four blocks, and beyond that only for many.
_FEW_CALLS, _MANY_CALLS, _MOST_BLOCKS_AT_ONCE = 5, 400, 26


class ShardPlan(NamedTuple):
    name: str
    split: int
    start: int  # Counted within the split.
    stop: int


class ShardRows(NamedTuple):
    """The samples of one block that go to one shard."""

    shard: ShardPlan
    first: int  # The number of the first of them within the split.
    rows: np.ndarray


@dataclass(frozen=True)
class Task:
    """What one worker is handed to write."""

    number: int
    splits: Sequence[str]


@dataclass(frozen=True)
class SourceTask(Task):
    """Some shards, and the segments of the sources that feed them."""

    shards: list[ShardPlan]
    ranges: dict[int, SampleRange]
    segments: Segments
    weights: Mapping[ClassLabel, float]

    @property
    def schema(self) -> Schema:
        return next(iter(self.ranges.values())).schema

    def content_of(self, shard: ShardPlan, job: Job) -> str:
        """Digest all that decides the shard's bytes, so that any later run can tell that it is done.

        Its sources' numbers count from the first, so that it stays done when an earlier file drops out.
        """
        feeding = self._feeding(shard)
        first = feeding[0]
        ranges = [self.ranges[index] for index in dict.fromkeys(self.segments.ranges[feeding].tolist())]
        base = self.first_source(shard)
        facts = (
            job.recipe_digest,
            self._settings,
            shard.name,
            self.splits[shard.split],
            [(int(samples.batch.sources[0]) - base, samples.content, samples.start) for samples in ranges],
            int(self.segments.starts[first]),
            shard.start - int(self.segments.firsts[first, shard.split]),
            shard.stop - shard.start,
        )
        return xxhash.xxh3_128_hexdigest(repr(facts).encode())

    def first_source(self, shard: ShardPlan) -> int:
        """Return the number, among the commit's sources, of the first file that feeds the shard."""
        first = self._feeding(shard)[0]
        return int(self.ranges[int(self.segments.ranges[first])].batch.sources[self.segments.files[first]])

    def read(
        self,
        shards: Sequence[ShardPlan],
        job: Job,
        bad_files: list[BadFile],
        work: Callable[[AssignedBlock, ShardRows], _Result],
        names: Sequence[str] | None = None,
    ) -> Generator[tuple[ShardRows, _Result], None, None]:
        """Do `work`, maybe in other threads, on these shards' rows of each block. A block is read once.

        After a bad file nothing more is yielded, but the other files are still read, to name all bad ones.
        """
        by_split = [[shard for shard in shards if shard.split == split] for split in range(len(self.splits))]
        needed = distinct(*map(self._feeding, shards))
        for group in np.split(needed, np.flatnonzero(np.diff(self.segments.ranges[needed])) + 1):
            samples = self.ranges[int(self.segments.ranges[group[0]])]
            try:
                for shard_rows, result in self._read_range(samples, group, by_split, job, work, names):
                    if not bad_files:
                        yield shard_rows, result
                    del result  # Freed before the next block is read.
            except BadFileError as error:
                if not job.collects_bad_files:
                    raise
                bad_files.append(error.bad_file)

    def _read_range(
        self,
        samples: SampleRange,
        group: np.ndarray,
        by_split: list[list[ShardPlan]],
        job: Job,
        work: Callable[[AssignedBlock, ShardRows], _Result],
        names: Sequence[str] | None,
    ) -> Iterator[tuple[ShardRows, _Result]]:
        classes = samples.schema.weight is not None

        def read_block(span: tuple[int, int]) -> list[tuple[ShardRows, _Result]]:
            start, stop = int(self.segments.starts[span[0]]), int(self.segments.stops[span[1]])
            block = reader.assign(start, stop, names, classes=classes)
            results = [
                (shard_rows, work(block, shard_rows))
                for shard_rows in self._rows_by_shard(samples, block, *span, by_split)
            ]
            for file in block.block.files:
                check_unchanged(file)
            return results

        with (
            AssigningReader(samples, job) as reader,
            reader.blaming_a_lone_file(),
        ):
            blocks = _blocks_at_once(samples)
            spans = self._adjacent(samples, group, blocks)
            for results in map_in_order(read_block, spans, cores_for(samples, job, blocks)):
                while results:  # Popped, so that a block is freed before the next is read.
                    yield results.pop(0)

    def _adjacent(self, samples: SampleRange, group: np.ndarray, blocks: int) -> list[tuple[int, int]]:
        """Return the first and last of each span of adjacent segments that are read together."""
        spans: list[tuple[int, int]] = []
        end = block_end = -1
        grid = samples.layout.grid
        starts, stops = self.segments.starts[group].tolist(), self.segments.stops[group].tolist()
        for segment, start, stop in zip(group.tolist(), starts, stops, strict=True):
            if start == end and start < block_end:
                spans[-1] = (spans[-1][0], segment)
            else:
                spans.append((segment, segment))
                block_end = grid.block_end(start + (blocks - 1) * grid.step)
                if grid.is_divisible:
                    block_end = min(block_end, start + _CHEAP_TO_READ_AGAIN // samples.layout.sample_bytes)
            end = stop
        return spans

    def _rows_by_shard(
        self,
        samples: SampleRange,
        block: AssignedBlock,
        first: int,
        last: int,
        by_split: list[list[ShardPlan]],
    ) -> Iterator[ShardRows]:
        planned = self.segments.counts[first : last + 1].sum(axis=0).tolist()
        if {name: len(rows) for name, rows in block.rows.items()} != {
            name: count for name, count in zip(self.splits, planned, strict=True) if count
        }:
            for file in block.block.files:
                check_unchanged(file)
            raise SourceChanged(f"{samples.batch.path}: its samples differ between two readings. Run again.")
        for split, shards in enumerate(by_split):
            base = int(self.segments.firsts[first, split])
            for shard in shards:
                start, stop = max(shard.start, base), min(shard.stop, base + planned[split])
                if start < stop:
                    yield ShardRows(shard, start, block.rows[self.splits[split]][start - base : stop - base])

    def _feeding(self, shard: ShardPlan) -> np.ndarray:
        return self.segments.feeding(shard.split, shard.start, shard.stop)

    @cached_property
    def _settings(self) -> str:
        features = [replace(feature, optional=False) for feature in self.schema.stored]
        return xxhash.xxh3_128_hexdigest(repr((features, self.schema.label, self.weights)).encode())


def _blocks_at_once(samples: SampleRange) -> int:
    """Say how many blocks to read together, since each feature and expression costs time in each read."""
    grid, derivation = samples.layout.grid, samples.layout.selection.derivation
    if grid.tile or grid.step * samples.layout.sample_bytes > _CHEAP_TO_READ_AGAIN:
        return 1
    calls = len(samples.schema.features) + (len(derivation.program.steps) if derivation else 0)
    return min(_MOST_BLOCKS_AT_ONCE, 1 + max(min(3, calls // _FEW_CALLS), calls // _MANY_CALLS))


def task_bytes(total: int, workers: int) -> int:
    return min(_LARGEST_TASK, total // (workers * _TASKS_PER_WORKER))


def make_tasks(
    shards: Sequence[tuple[ShardBounds, str]],
    ranges: Sequence[SampleRange],
    segments: Segments,
    sizes: np.ndarray,
    template: SourceTask,
    workers: int,
) -> Iterator[SourceTask]:
    """Group named shards, in the order in which they are read, into tasks of about equal size."""
    sample_bytes = (sizes.sum(axis=0) / np.maximum(1, segments.counts.sum(axis=0))).tolist()
    target = task_bytes(int(sizes.sum()), workers)
    plans: list[ShardPlan] = []
    size, number = 0.0, 0
    for index, (bounds, name) in enumerate(shards):
        plans.append(ShardPlan(name, bounds.split, bounds.start, bounds.stop))
        size += (bounds.stop - bounds.start) * sample_bytes[bounds.split]
        if index + 1 < len(shards) and len(plans) < _MOST_SHARDS_IN_A_TASK:
            following = shards[index + 1][0]
            if size < target or not _is_good_end(bounds, following, size, ranges, segments):
                continue
        own = segments.subset(distinct(*(segments.feeding(*plan[1:]) for plan in plans)))
        used = {index: ranges[index] for index in distinct(own.ranges).tolist()}
        yield replace(template, number=number, shards=plans, ranges=used, segments=own)
        plans, size, number = [], 0.0, number + 1


def _is_good_end(
    bounds: ShardBounds,
    following: ShardBounds,
    size: float,
    ranges: Sequence[SampleRange],
    segments: Segments,
) -> bool:
    if following.first_segment == bounds.first_segment and following.split != bounds.split:
        return False
    samples = ranges[segments.ranges[following.first_segment]]
    grid, start = samples.layout.grid, int(segments.starts[following.first_segment])
    block_bytes = min(grid.step, samples.stop - samples.start) * samples.layout.sample_bytes
    if block_bytes <= _CHEAP_TO_READ_AGAIN and not storage.is_remote(samples.batch.path):
        return True
    starts_segment = following.start == segments.firsts[following.first_segment, following.split]
    starts_block = start == samples.start or grid.block_end(start - 1) == start
    return bool(starts_segment and starts_block) or size >= _BLOCKS_WORTH_A_SECOND_READ * block_bytes
