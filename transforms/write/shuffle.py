"""A shuffle of each split across all its shards, in bounded memory.

A seeded permutation gives every sample its final place. Scatter tasks encode samples in source order and
spill them in files, each sorted into buckets of places. Gather tasks join one bucket of all spills at a time.
Without the permutation, the same tasks let many workers share the work on a few shards.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import xxhash

from shardwright.example.columns import offsets_of
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import BadFile
from transforms.core.results import Written
from transforms.explode.ranges import SampleRange
from transforms.recipe.output import OutputSpec, Shuffle
from transforms.weights.assign import AssignedBlock
from transforms.weights.count import CountedRange
from transforms.weights.splits import mix
from transforms.write import spills
from transforms.write.boundaries import Segments, ShardBounds, cut_by_size
from transforms.write.record_blocks import by_shard
from transforms.write.run_task import (
    Encoded,
    Measured,
    ShardFiles,
    add_statistics,
    encode_piece,
    merged_statistics,
)
from transforms.write.tasks import ShardPlan, ShardRows, SourceTask, Task, make_tasks, task_bytes

_ROUNDS = 12
# Narrower halves make a Feistel network's permutations measurably uneven.
_LEAST_HALF_BITS = 4
_TABLED_HALF_BITS = 16
_MOST_SIZES = 1 << 21


@dataclass(frozen=True)
class Scatter(Task):
    """Samples to encode and spill. The `shards` of `samples` only say which."""

    samples: SourceTask
    totals: list[int]  # The samples of each split.
    edges: np.ndarray  # Of the buckets, in places counted through all splits.


@dataclass(frozen=True)
class Scattered:
    number: int
    spills: list[str]
    statistics: dict[str, Measured]  # By split.


@dataclass(frozen=True)
class Gather(Task):
    """Shards to join from the spills."""

    contents: dict[ShardPlan, str]  # A digest for each shard.
    bounds: list[int]  # The places at which they start, and the last one ends.
    edges: np.ndarray
    spills: Sequence[str] = ()
    statistics: dict[str, Measured] = field(default_factory=dict)  # The first task carries those of all.

    def write(self, job: Job) -> Written:
        """Join the buckets of the shards, and write them."""
        plans = list(self.contents)
        with ShardFiles(self.contents, self.splits, job) as files:
            if unfinished := set(files.unfinished):
                start = self.bounds[plans.index(files.unfinished[0])]
                blocks = spills.read_in_order(
                    self.spills, self.edges, start, self.bounds[-1], job.scratch or ""
                )
                for number, block in by_shard(blocks, self.bounds):
                    if plans[number] in unfinished:
                        files.write(plans[number], Encoded(*block.for_writing(), {}))
            return replace(files.written(), statistics=self.statistics)


def permute(numbers: np.ndarray, total: int, seed: int) -> np.ndarray:
    """Map numbers through a seeded permutation of range(total): a cycle-walking Feistel network."""
    half = max(_LEAST_HALF_BITS, ((total - 1).bit_length() + 1) // 2)
    places = numbers.astype(np.int64)
    outside = np.arange(len(places))
    while len(outside):
        left, right = places[outside] >> half, places[outside] & (1 << half) - 1
        for scramble in _rounds(half, seed):
            left, right = right, left ^ scramble(right)
        places[outside] = left << half | right
        outside = outside[places[outside] >= total]
    return places


@functools.lru_cache(maxsize=4)
def _rounds(half: int, seed: int) -> list[Callable[[np.ndarray], np.ndarray]]:
    """Return the function of each round: a look-up, where a table of all its values is small."""

    def scramble(key: np.uint64, numbers: np.ndarray) -> np.ndarray:
        return (mix(numbers.view(np.uint64) + key) >> 64 - half).view(np.int64)

    keys = mix(mix(np.array([seed], np.uint64)) + np.arange(_ROUNDS, dtype=np.uint64))
    if half > _TABLED_HALF_BITS:
        return [functools.partial(scramble, key) for key in keys]
    return [scramble(key, np.arange(1 << half, dtype=np.int64)).take for key in keys]


def _places(numbers: np.ndarray, total: int, split: str, shuffle: Shuffle) -> np.ndarray:
    """Return where the shuffle puts these samples of a split."""
    return permute(numbers, total, xxhash.xxh64_intdigest(split.encode(), shuffle.seed))


def within_size_limit(
    shards: Sequence[ShardBounds], ranges: Sequence[CountedRange], splits: Sequence[str], output: OutputSpec
) -> list[ShardBounds]:
    """Cut a split anew by its shuffled samples' sizes, if shards of equal counts would be too large."""
    result: list[ShardBounds] = []
    for number, split in enumerate(splits):
        own = sorted((shard for shard in shards if shard.split == number), key=lambda shard: shard.start)
        if own[1:] and output.size_limit and output.shuffle and any(each.sample_sizes for each in ranges):
            starts, total = [shard.start for shard in own], own[-1].stop
            # Sizes are summed between these places, which bounds the memory.
            edges = np.union1d(np.arange(0, total, -(-total // _MOST_SIZES)), [*starts, total])
            ends = offsets_of(_shuffled_sizes(ranges, split, edges, output.shuffle))
            if np.diff(ends[edges.searchsorted([*starts, total])]).max() > output.size_limit:
                cuts = [0]
                while (at := cuts[-1]) < len(edges) - 1:
                    cuts.append(
                        max(at + 1, int(ends.searchsorted(ends[at] + output.size_limit, "right")) - 1)
                    )
                own = [ShardBounds(0, number, *span) for span in itertools.pairwise(edges[cuts].tolist())]
        result += own
    return sorted(result)


def _shuffled_sizes(
    ranges: Sequence[CountedRange], split: str, edges: np.ndarray, shuffle: Shuffle
) -> np.ndarray:
    """Sum the sizes of the samples that the shuffle puts between each two edges."""
    totals, first = np.zeros(len(edges) - 1, np.int64), 0
    for counted in ranges:
        if counted.sample_sizes and split in counted.counts.samples:
            sizes = counted.sample_sizes.load()[split].astype(np.int64)
            places = _places(np.arange(first, first := first + len(sizes)), int(edges[-1]), split, shuffle)
            np.add.at(totals, edges.searchsorted(places, "right") - 1, sizes)
    return totals


def plan_shuffle(
    shards: Sequence[tuple[ShardBounds, str]],
    ranges: Sequence[SampleRange],
    segments: Segments,
    sizes: np.ndarray,
    template: SourceTask,
    job: Job,
) -> Iterator[Task]:
    totals = segments.counts.sum(axis=0).tolist()
    bases = [0, *itertools.accumulate(totals)]
    sample_bytes = (sizes.sum(axis=0) // totals).tolist()
    plans = sorted((ShardPlan(name, *bounds[1:]) for bounds, name in shards), key=lambda plan: plan[1:])
    edges: list[int] = []
    for plan in plans:
        # Small shards share a bucket, since each bucket costs a read of every spill.
        base, step = bases[plan.split], max(1, spills.BUCKET_BYTES // sample_bytes[plan.split])
        if not plan.start or base + plan.stop - edges[-1] > step:
            edges += range(base + plan.start, base + plan.stop, step)
    target = max(1, task_bytes(int(sizes.sum()), job.workers))
    parts = [(bounds, "") for bounds in cut_by_size(segments, sizes, target, [(0, len(segments))])]
    all_edges = np.array([*edges, bases[-1]])
    for task in make_tasks(parts, ranges, segments, sizes, template, job.workers):
        yield Scatter(task.number, task.splits, task, totals, all_edges)

    contents = [(int(r.batch.sources[0]), r.content, r.start, r.stop) for r in ranges]
    everything = xxhash.xxh3_128_hexdigest(repr((job.recipe_digest, ranges[0].schema, contents)).encode())
    size = int(sizes.sum())
    target = max(target, min(size // job.workers, spills.share_bytes(size)))
    ends = itertools.accumulate((plan.stop - plan.start) * sample_bytes[plan.split] for plan in plans)
    for number, group in itertools.groupby(zip(plans, ends, strict=True), lambda item: item[1] // target):
        own = [plan for plan, _ in group]
        digests = {plan: xxhash.xxh3_128_hexdigest(repr((everything, plan)).encode()) for plan in own}
        bounds = [bases[own[0].split] + own[0].start, *(bases[plan.split] + plan.stop for plan in own)]
        yield Gather(number, template.splits, digests, bounds, all_edges)


def scatter(work: Scatter, job: Job) -> Iterator[Scattered | BadFile]:
    task, shuffle = work.samples, job.recipe.output.shuffle
    bases = [0, *itertools.accumulate(work.totals)]

    def encode(block: AssignedBlock, shard_rows: ShardRows) -> tuple[Encoded, np.ndarray]:
        split = shard_rows.shard.split
        places = np.arange(shard_rows.first, shard_rows.first + len(shard_rows.rows))
        if shuffle:
            places = _places(places, work.totals[split], task.splits[split], shuffle)
        return encode_piece(block, shard_rows, task.schema, task.weights, job), bases[split] + places

    writer = spills.SpillWriter(storage.join(job.scratch or "", str(task.number)), work.edges)
    statistics: dict[str, Measured] = {}
    bad_files: list[BadFile] = []
    with contextlib.closing(task.read(task.shards, job, bad_files, encode)) as blocks:
        for shard_rows, (encoded, places) in blocks:
            assert not callable(encoded.records)
            table = np.stack([places, encoded.records.lengths, encoded.sources, encoded.positions], axis=1)
            writer.add(table, [np.frombuffer(buffer, np.uint8) for buffer in encoded.records.buffers])
            add_statistics(statistics.setdefault(task.splits[shard_rows.shard.split], {}), encoded.statistics)
    yield from bad_files
    if not bad_files:
        yield Scattered(task.number, writer.finish(), statistics)


def with_spills(_: bytes, job: Job, tasks: Iterable[Task], scattered: Sequence[Scattered]) -> Iterator[Task]:
    """Give the Gather tasks their spills. Gives nothing if a bad file has stopped a Scatter task."""
    planned = list(tasks)
    done = sorted({part.number: part for part in scattered}.items(), reverse=True)
    if len(done) < sum(isinstance(task, Scatter) for task in planned):
        return
    paths = sorted(path for _, part in done for path in part.spills)
    statistics = merged_statistics(part.statistics for _, part in done)
    for task in planned:
        if isinstance(task, Gather):
            yield replace(task, spills=paths, statistics=statistics)
            statistics = {}
        elif isinstance(task, SourceTask):
            yield task
