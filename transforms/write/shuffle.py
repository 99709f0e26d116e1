"""A shuffle of each split across all its shards, in bounded memory.

A seeded permutation gives every sample its final place. Scatter tasks encode samples in source order and
spill them in runs, each sorted into buckets of places. Gather tasks join one bucket of all runs at a time.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xxhash

from shardwright.errors import ShardwrightError
from shardwright.example.columns import Column, binary_array, offsets_of
from shardwright.io import storage
from shardwright.tfrecord.framing import Records
from transforms.core.context import Job
from transforms.explode.block_reader import Block
from transforms.explode.ranges import SampleRange
from transforms.weights.splits import mix
from transforms.write.boundaries import Cut, Segments, cut_by_size
from transforms.write.run_task import Encoded, ShardFiles, TaskResult, add_statistics, encode_piece
from transforms.write.tasks import Piece, ShardPlan, Task, make_tasks, task_bytes

_RUN_BYTES = 64 << 20
_BUCKET_BYTES = 32 << 20
_ROUNDS = 12
# Narrower halves make a Feistel network's permutations measurably uneven.
_LEAST_HALF_BITS = 4
# What a run holds of each record, before the records of its bucket: place, length, source and position.
_TABLE_COLUMNS = 4


@dataclass(frozen=True)
class Scatter:
    task: Task
    totals: list[int]  # The samples of each split.
    edges: np.ndarray  # Of the buckets, in places counted through all splits.


@dataclass(frozen=True)
class Gather:
    number: int
    splits: Sequence[str]
    ids: dict[ShardPlan, str]
    buckets: dict[ShardPlan, range]
    runs: Sequence[str] = ()


@dataclass(frozen=True)
class Scattered:
    runs: list[str]
    result: TaskResult


def permute(numbers: np.ndarray, total: int, seed: int) -> np.ndarray:
    """Where a seeded permutation of range(total) takes these numbers: a cycle-walking Feistel network."""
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
    shards: Sequence[tuple[Cut, str]],
    ranges: Sequence[SampleRange],
    segments: Segments,
    sizes: np.ndarray,
    template: Task,
    job: Job,
) -> Iterator[Scatter | Gather]:
    totals = segments.counts.sum(axis=0).tolist()
    bases = [0, *itertools.accumulate(totals)]
    sample_bytes = (sizes.sum(axis=0) // totals).tolist()
    plans = sorted((ShardPlan(name, *cut[1:]) for cut, name in shards), key=lambda plan: plan[1:])
    edges: list[int] = []
    buckets = {}
    for plan in plans:
        starts = range(plan.start, plan.stop, max(1, _BUCKET_BYTES // sample_bytes[plan.split]))
        buckets[plan] = range(len(edges), len(edges) + len(starts))
        edges += (bases[plan.split] + start for start in starts)
    target = max(1, task_bytes(int(sizes.sum()), job.workers))
    stretches = [(cut, "") for cut in cut_by_size(segments, sizes, target, [(0, len(segments))])]
    all_edges = np.array([*edges, bases[-1]])
    for task in make_tasks(stretches, ranges, segments, sizes, template, job.workers):
        yield Scatter(task, totals, all_edges)

    contents = [(samples.file.number, samples.content, samples.start, samples.stop) for samples in ranges]
    everything = xxhash.xxh3_128_hexdigest(repr((job.recipe_digest, ranges[0].schema, contents)).encode())
    ends = itertools.accumulate((plan.stop - plan.start) * sample_bytes[plan.split] for plan in plans)
    for number, group in itertools.groupby(zip(plans, ends, strict=True), lambda item: item[1] // target):
        own = [plan for plan, _ in group]
        ids = {plan: xxhash.xxh3_128_hexdigest(repr((everything, plan)).encode()) for plan in own}
        yield Gather(number, template.splits, ids, {plan: buckets[plan] for plan in own})


def scatter(work: Scatter, job: Job) -> Scattered:
    task, shuffle = work.task, job.recipe.output.shuffle
    assert shuffle is not None
    bases = [0, *itertools.accumulate(work.totals)]

    def encode(block: Block, piece: Piece) -> tuple[Encoded, np.ndarray]:
        split = piece.shard.split
        seed = xxhash.xxh64_intdigest(task.splits[split].encode(), shuffle.seed)
        places = permute(np.arange(piece.first, piece.first + len(piece.rows)), work.totals[split], seed)
        return encode_piece(block, piece, task.schema, task.weights, job), bases[split] + places

    runs: list[str] = []
    tables: list[np.ndarray] = []
    buffers: list[np.ndarray] = []

    def spill() -> None:
        runs.append(storage.join(job.scratch or "", f"{task.number}-{len(runs)}.shuffle"))
        _write_run(runs[-1], tables, buffers, work.edges)

    result, held = TaskResult(-1 - task.number), 0
    with contextlib.closing(task.read(task.shards, job, result.bad_files, encode)) as pieces:
        for samples, piece, (encoded, places) in pieces:
            sources = np.full(len(places), samples.file.number)
            tables.append(np.stack([places, encoded.records.lengths, sources, encoded.positions], axis=1))
            buffers += (np.frombuffer(buffer, np.uint8) for buffer in encoded.records.buffers)
            add_statistics(
                result.statistics.setdefault(task.splits[piece.shard.split], {}), encoded.statistics
            )
            held += int(encoded.records.lengths.sum()) + tables[-1].nbytes
            if held >= _RUN_BYTES:
                spill()
                held = 0
    if tables:
        spill()
    return Scattered(runs, result)


def with_runs(gathers: Iterable[Gather], scattered: Sequence[Scattered]) -> Iterator[Gather]:
    """Nothing, if a bad file has left the runs incomplete."""
    runs = sorted({run for part in scattered for run in part.runs})
    if not any(part.result.bad_files for part in scattered):
        yield from (replace(work, runs=runs) for work in gathers)


def gather(work: Gather, job: Job) -> TaskResult:
    with ShardFiles(work.ids, work.splits, job) as files:
        for plan in files.unfinished:
            buckets = work.buckets[plan]
            bounds = {run: _read_bounds(run, buckets) for run in work.runs}
            written = 0
            for index in range(len(buckets)):
                table, data = _sorted(
                    *_read_bucket({run: own[index : index + 2] for run, own in bounds.items()})
                )
                files.write(plan, Encoded(Records([data], table[:, 1]), table[:, 3], {}), table[:, 2])
                written += len(table)
            if written != plan.stop - plan.start:
                raise ShardwrightError(f"{job.scratch}: the shuffle's files are damaged. Run again.")
        return files.result(work.number)


def _sorted(table: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = table[:, 0].argsort()
    records = binary_array(data, offsets_of(table[:, 1])).take(order)
    return table[order], Column.uniform(records, len(records)).text_buffers()[0]


def _write_run(path: str, tables: list[np.ndarray], buffers: list[np.ndarray], edges: np.ndarray) -> None:
    """Empties both lists. The file starts with each bucket's first row and first byte."""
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


def _read_bounds(run: str, buckets: range) -> np.ndarray:
    bounds = np.empty((len(buckets) + 1, 2), np.int64)
    with storage.open_ranged(run) as file:
        file.gather([(buckets.start * bounds[0].nbytes, bounds)])
    return bounds


def _read_bucket(bounds: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    rows, size = sum(stop - start for start, stop in bounds.values())  # type: ignore[misc]
    table = np.empty((rows, _TABLE_COLUMNS), np.int64)
    data = np.empty(size - table.nbytes, np.uint8)
    table_left, data_left = table, data
    for run, ((first_row, start), (end_row, stop)) in bounds.items():
        if first_row < end_row:
            own_table, table_left = np.split(table_left, [end_row - first_row])
            own_data, data_left = np.split(data_left, [stop - start - own_table.nbytes])
            with storage.open_ranged(run) as file:
                file.gather([(int(start), own_table), (int(start) + own_table.nbytes, own_data)])
    return table, data
