"""A task: some shards, and the stretches of the sources that feed them. It is what a worker is handed."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import xxhash

from shardwright.example.schema import ClassLabel
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import BadFile, SourceChanged, catch_file_errors, check_unchanged
from transforms.core.parallel import map_in_order
from transforms.explode.block_reader import Block, SampleReader
from transforms.explode.feature_type import Schema
from transforms.explode.ranges import SampleRange
from transforms.weights.count import cores_for
from transforms.write.boundaries import Cut, Segments

_Result = TypeVar("_Result")
_TASKS_PER_WORKER = 4
_LARGEST_TASK = 256 << 20
_MOST_SHARDS_IN_A_TASK = 1024
# A task that ends within a block has that block read twice, so it should be several blocks long.
_BLOCKS_WORTH_A_SECOND_READ = 4
_CHEAP_TO_READ_AGAIN = 8 << 20


class ShardPlan(NamedTuple):
    name: str
    split: int
    start: int  # Counted within the split.
    stop: int


class Piece(NamedTuple):
    """The samples of one block that go to one shard."""

    shard: ShardPlan
    first: int  # The number of the first of them within the split.
    rows: np.ndarray


@dataclass(frozen=True)
class Task:
    number: int
    splits: Sequence[str]
    shards: list[ShardPlan]
    ranges: dict[int, SampleRange]
    segments: Segments
    weights: Mapping[ClassLabel, float]

    @property
    def schema(self) -> Schema:
        return next(iter(self.ranges.values())).schema

    def shard_id(self, shard: ShardPlan, job: Job) -> str:
        """A digest of all that decides the shard's bytes, so that any later run can tell it is done."""
        feeding = self._feeding(shard)
        first = feeding[0]
        ranges = [self.ranges[index] for index in dict.fromkeys(self.segments.ranges[feeding].tolist())]
        facts = (
            job.recipe_digest,
            self._settings,
            shard.name,
            self.splits[shard.split],
            [(samples.file.number, samples.content, samples.start) for samples in ranges],
            int(self.segments.starts[first]),
            shard.start - int(self.segments.firsts[first, shard.split]),
            shard.stop - shard.start,
        )
        return xxhash.xxh3_128_hexdigest(repr(facts).encode())

    def read(
        self,
        shards: Sequence[ShardPlan],
        job: Job,
        bad_files: list[BadFile],
        work: Callable[[Block, Piece], _Result],
        names: Sequence[str] | None = None,
    ) -> Generator[tuple[SampleRange, Piece, _Result], None, None]:
        """Do `work`, maybe in other threads, on each piece of these shards. Each block is read once.

        After a fault nothing more is yielded, but the other files are still read, to name all bad ones.
        """
        by_split = [[shard for shard in shards if shard.split == split] for split in range(len(self.splits))]
        needed = np.unique(np.concatenate([self._feeding(shard) for shard in shards]))
        for group in np.split(needed, np.flatnonzero(np.diff(self.segments.ranges[needed])) + 1):
            samples = self.ranges[int(self.segments.ranges[group[0]])]
            for piece, result in self._read_range(samples, group, by_split, job, bad_files, work, names):
                if not bad_files:
                    yield samples, piece, result
                del result  # Freed before the next block is read.

    def _read_range(
        self,
        samples: SampleRange,
        group: np.ndarray,
        by_split: list[list[ShardPlan]],
        job: Job,
        bad_files: list[BadFile],
        work: Callable[[Block, Piece], _Result],
        names: Sequence[str] | None,
    ) -> Iterator[tuple[Piece, _Result]]:
        classes = samples.schema.weight is not None

        def read_block(run: tuple[int, int]) -> list[tuple[Piece, _Result]]:
            start, stop = int(self.segments.starts[run[0]]), int(self.segments.stops[run[1]])
            block = reader.read(start, stop, names, classes=classes)
            results = [(piece, work(block, piece)) for piece in self._pieces(samples, block, *run, by_split)]
            check_unchanged(samples.file)
            return results

        with catch_file_errors(samples.file, job, bad_files), SampleReader(samples, job.recipe) as reader:
            for results in map_in_order(read_block, self._runs(samples, group), cores_for(samples, job)):
                while results:  # Popped, so that a block is freed before the next is read.
                    yield results.pop(0)

    def _runs(self, samples: SampleRange, group: np.ndarray) -> list[tuple[int, int]]:
        """The first and last of each run of adjacent segments within one block."""
        runs: list[tuple[int, int]] = []
        end = block_end = -1
        starts, stops = self.segments.starts[group].tolist(), self.segments.stops[group].tolist()
        for segment, start, stop in zip(group.tolist(), starts, stops, strict=True):
            if start == end and start < block_end:
                runs[-1] = (runs[-1][0], segment)
            else:
                runs.append((segment, segment))
                block_end = samples.arrays.grid.block_end(start)
            end = stop
        return runs

    def _pieces(
        self, samples: SampleRange, block: Block, first: int, last: int, by_split: list[list[ShardPlan]]
    ) -> Iterator[Piece]:
        planned = self.segments.counts[first : last + 1].sum(axis=0).tolist()
        if {name: len(rows) for name, rows in block.rows.items()} != {
            name: count for name, count in zip(self.splits, planned, strict=True) if count
        }:
            raise SourceChanged(f"{samples.file.path}: its samples differ between two readings. Run again.")
        for split, shards in enumerate(by_split):
            base = int(self.segments.firsts[first, split])
            for shard in shards:
                start, stop = max(shard.start, base), min(shard.stop, base + planned[split])
                if start < stop:
                    yield Piece(shard, start, block.rows[self.splits[split]][start - base : stop - base])

    def _feeding(self, shard: ShardPlan) -> np.ndarray:
        return self._finder.feeding(shard.split, shard.start, shard.stop)

    @cached_property
    def _finder(self) -> "SegmentFinder":
        return SegmentFinder(self.segments)

    @cached_property
    def _settings(self) -> str:
        features = [replace(feature, optional=False) for feature in self.schema.stored]
        return xxhash.xxh3_128_hexdigest(repr((features, self.schema.label, self.weights)).encode())


class SegmentFinder:
    def __init__(self, segments: Segments) -> None:
        self._used = [np.flatnonzero(counts) for counts in segments.counts.T]
        self._firsts = [segments.firsts[used, split] for split, used in enumerate(self._used)]

    def feeding(self, split: int, start: int, stop: int) -> np.ndarray:
        """The segments that hold these samples of a split."""
        firsts = self._firsts[split]
        return self._used[split][firsts.searchsorted(start, "right") - 1 : firsts.searchsorted(stop)]


def task_bytes(total: int, workers: int) -> int:
    return min(_LARGEST_TASK, total // (workers * _TASKS_PER_WORKER))


def make_tasks(
    shards: Sequence[tuple[Cut, str]],
    ranges: Sequence[SampleRange],
    segments: Segments,
    sizes: np.ndarray,
    template: Task,
    workers: int,
) -> Iterator[Task]:
    """Group named cuts, in the order of their windows, into tasks of about equal size."""
    finder = SegmentFinder(segments)
    bare = [replace(samples, tally=None) for samples in ranges]
    sample_bytes = (sizes.sum(axis=0) / np.maximum(1, segments.counts.sum(axis=0))).tolist()
    target = task_bytes(int(sizes.sum()), workers)
    plans: list[ShardPlan] = []
    size, number = 0.0, 0
    for index, (cut, name) in enumerate(shards):
        plans.append(ShardPlan(name, cut.split, cut.start, cut.stop))
        size += (cut.stop - cut.start) * sample_bytes[cut.split]
        if index + 1 < len(shards) and len(plans) < _MOST_SHARDS_IN_A_TASK:
            following = shards[index + 1][0]
            if size < target or not _is_good_end(cut, following, size, ranges, segments):
                continue
        own = segments.subset(np.unique(np.concatenate([finder.feeding(*plan[1:]) for plan in plans])))
        used = {index: bare[index] for index in np.unique(own.ranges).tolist()}
        yield replace(template, number=number, shards=plans, ranges=used, segments=own)
        plans, size, number = [], 0.0, number + 1


def _is_good_end(
    cut: Cut, following: Cut, size: float, ranges: Sequence[SampleRange], segments: Segments
) -> bool:
    if following.window == cut.window and following.split != cut.split:
        return False
    samples = ranges[segments.ranges[following.window]]
    grid, start = samples.arrays.grid, int(segments.starts[following.window])
    block_bytes = min(grid.step, samples.stop - samples.start) * samples.arrays.sample_bytes
    if block_bytes <= _CHEAP_TO_READ_AGAIN and not storage.is_remote(samples.file.path):
        return True
    starts_segment = following.start == segments.firsts[following.window, following.split]
    starts_block = start == samples.start or grid.block_end(start - 1) == start
    return bool(starts_segment and starts_block) or size >= _BLOCKS_WORTH_A_SECOND_READ * block_bytes
