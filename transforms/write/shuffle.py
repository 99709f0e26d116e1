"""A shuffle of each split across all its shards, in bounded memory.

A seeded permutation gives every sample its final place. Scatter tasks encode samples in source order and
spill them in files, each sorted into buckets of places. Gather tasks join one bucket of all spills at a time.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import xxhash

from shardwright.errors import ShardwrightError
from shardwright.example.columns import Column, binary_array, offsets_of
from shardwright.io import storage
from shardwright.tfrecord.framing import Records
from transforms.core.context import Job
from transforms.core.errors import BadFile
from transforms.explode.ranges import SampleRange
from transforms.weights.assign import AssignedBlock
from transforms.weights.splits import mix
from transforms.write.boundaries import Segments, ShardBounds, cut_by_size
from transforms.write.run_task import (
    Encoded,
    Measured,
    ShardFiles,
    TaskResult,
    add_statistics,
    encode_piece,
    merged_statistics,
)
from transforms.write.tasks import ShardPlan, ShardRows, SourceTask, Task, make_tasks, task_bytes

_SPILL_BYTES = 64 << 20
_BUCKET_BYTES = 32 << 20
_ROUNDS = 12
# Narrower halves make a Feistel network's permutations measurably uneven.
_LEAST_HALF_BITS = 4
# What a spill holds of each record, before the records of its bucket: place, length, source and position.
_TABLE_COLUMNS = 4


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

    ids: dict[ShardPlan, str]
    buckets: dict[ShardPlan, range]
    spills: Sequence[str] = ()
    statistics: dict[str, Measured] = field(default_factory=dict)  # The first task carries those of all.


def permute(numbers: np.ndarray, total: int, seed: int) -> np.ndarray:
    """Map numbers through a seeded permutation of range(total): a cycle-walking Feistel network."""
    half = max(_LEAST_HALF_BITS, ((total - 1).bit_length() + 1) // 2)
    keys = mix(mix(np.array([seed], np.uint64)) + np.arange(_ROUNDS, dtype=np.uint64))
    places = numbers.astype(np.uint64)
    outside = np.arange(len(places))
    while len(outside):
        left, right = places[outside] >> half, places[outside] & (1 << half) - 1
        for key in keys:
            left, right = right, left ^ mix(right + key) >> 64 - half
        places[outside] = left << half | right
        outside = outside[places[outside] >= total]
    return places.astype(np.int64)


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
    buckets = {}
    for plan in plans:
        starts = range(plan.start, plan.stop, max(1, _BUCKET_BYTES // sample_bytes[plan.split]))
        buckets[plan] = range(len(edges), len(edges) + len(starts))
        edges += (bases[plan.split] + start for start in starts)
    target = max(1, task_bytes(int(sizes.sum()), job.workers))
    parts = [(bounds, "") for bounds in cut_by_size(segments, sizes, target, [(0, len(segments))])]
    all_edges = np.array([*edges, bases[-1]])
    for task in make_tasks(parts, ranges, segments, sizes, template, job.workers):
        yield Scatter(task.number, task.splits, task, totals, all_edges)

    contents = [(samples.file.number, samples.content, samples.start, samples.stop) for samples in ranges]
    everything = xxhash.xxh3_128_hexdigest(repr((job.recipe_digest, ranges[0].schema, contents)).encode())
    ends = itertools.accumulate((plan.stop - plan.start) * sample_bytes[plan.split] for plan in plans)
    for number, group in itertools.groupby(zip(plans, ends, strict=True), lambda item: item[1] // target):
        own = [plan for plan, _ in group]
        ids = {plan: xxhash.xxh3_128_hexdigest(repr((everything, plan)).encode()) for plan in own}
        yield Gather(number, template.splits, ids, {plan: buckets[plan] for plan in own})


def scatter(work: Scatter, job: Job) -> Iterator[Scattered | BadFile]:
    task, shuffle = work.samples, job.recipe.output.shuffle
    assert shuffle is not None
    bases = [0, *itertools.accumulate(work.totals)]

    def encode(block: AssignedBlock, shard_rows: ShardRows) -> tuple[Encoded, np.ndarray]:
        split = shard_rows.shard.split
        seed = xxhash.xxh64_intdigest(task.splits[split].encode(), shuffle.seed)
        places = permute(
            np.arange(shard_rows.first, shard_rows.first + len(shard_rows.rows)), work.totals[split], seed
        )
        return encode_piece(block, shard_rows, task.schema, task.weights, job), bases[split] + places

    spills: list[str] = []
    tables: list[np.ndarray] = []
    buffers: list[np.ndarray] = []

    def flush() -> None:
        spills.append(storage.join(job.scratch or "", f"{task.number}-{len(spills)}.shuffle"))
        _write_spill(spills[-1], tables, buffers, work.edges)

    statistics: dict[str, Measured] = {}
    bad_files: list[BadFile] = []
    held = 0
    with contextlib.closing(task.read(task.shards, job, bad_files, encode)) as blocks:
        for samples, shard_rows, (encoded, places) in blocks:
            sources = np.full(len(places), samples.file.number)
            tables.append(np.stack([places, encoded.records.lengths, sources, encoded.positions], axis=1))
            buffers += (np.frombuffer(buffer, np.uint8) for buffer in encoded.records.buffers)
            add_statistics(statistics.setdefault(task.splits[shard_rows.shard.split], {}), encoded.statistics)
            held += int(encoded.records.lengths.sum()) + tables[-1].nbytes
            if held >= _SPILL_BYTES:
                flush()
                held = 0
    if tables:
        flush()
    yield from bad_files
    if not bad_files:
        yield Scattered(task.number, spills, statistics)


def with_spills(
    _: bytes, job: Job, tasks: Iterable[Task], scattered: Sequence[Scattered]
) -> Iterator[Gather]:
    """Give the Gather tasks their spills. Gives nothing if a bad file has stopped a Scatter task."""
    planned = list(tasks)
    done = sorted({part.number: part for part in scattered}.items(), reverse=True)
    if len(done) < sum(isinstance(task, Scatter) for task in planned):
        return
    spills = sorted(spill for _, part in done for spill in part.spills)
    statistics = merged_statistics(part.statistics for _, part in done)
    for task in planned:
        if isinstance(task, Gather):
            yield replace(task, spills=spills, statistics=statistics)
            statistics = {}


def gather(work: Gather, job: Job) -> TaskResult:
    with ShardFiles(work.ids, work.splits, job) as files:
        for plan in files.unfinished:
            buckets = work.buckets[plan]
            bounds = {spill: _read_bounds(spill, buckets) for spill in work.spills}
            written = 0
            for index in range(len(buckets)):
                table, data = _sorted(
                    *_read_bucket({spill: own[index : index + 2] for spill, own in bounds.items()})
                )
                files.write(plan, Encoded(Records([data], table[:, 1]), table[:, 3], {}), table[:, 2])
                written += len(table)
            if written != plan.stop - plan.start:
                raise ShardwrightError(f"{job.scratch}: the shuffle's files are damaged. Run again.")
        return replace(files.result(work.number), statistics=work.statistics)


def _sorted(table: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = table[:, 0].argsort()
    records = binary_array(data, offsets_of(table[:, 1])).take(order)
    return table[order], Column.uniform(records, len(records)).text_buffers()[0]


def _write_spill(path: str, tables: list[np.ndarray], buffers: list[np.ndarray], edges: np.ndarray) -> None:
    """Write and empty both lists. The file starts with each bucket's first row and first byte."""
    table, data = np.concatenate(tables), np.concatenate(buffers)
    tables.clear()
    buffers.clear()
    table, data = _sorted(table, data)
    rows = np.searchsorted(table[:, 0], edges)
    offsets = offsets_of(table[:, 1])[rows]
    header = np.stack([rows, offsets + rows * table[0].nbytes + len(edges) * 16], axis=1)
    with storage.create(path, durable=False) as file:
        file.write(header.data)
        for bucket in np.flatnonzero(np.diff(rows)):
            file.write(table[rows[bucket] : rows[bucket + 1]].data)
            file.write(data[offsets[bucket] : offsets[bucket + 1]].data)


def _read_bounds(spill: str, buckets: range) -> np.ndarray:
    bounds = np.empty((len(buckets) + 1, 2), np.int64)
    with storage.open_ranged(spill) as file:
        file.gather([(buckets.start * bounds[0].nbytes, bounds)])
    return bounds


def _read_bucket(bounds: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    rows, size = sum(stop - start for start, stop in bounds.values())  # type: ignore[misc]
    table = np.empty((rows, _TABLE_COLUMNS), np.int64)
    data = np.empty(size - table.nbytes, np.uint8)
    table_left, data_left = table, data
    for spill, ((first_row, start), (end_row, stop)) in bounds.items():
        if first_row < end_row:
            own_table, table_left = np.split(table_left, [end_row - first_row])
            own_data, data_left = np.split(data_left, [stop - start - own_table.nbytes])
            with storage.open_ranged(spill) as file:
                file.gather([(int(start), own_table), (int(start) + own_table.nbytes, own_data)])
    return table, data
