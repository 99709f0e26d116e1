"""Cuts a part's records into fuller shards, in their order or shuffled. The workers do the copying."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, groupby, pairwise
from operator import itemgetter

import numpy as np

from beam_jobs.job.rewrite.copier import Copier, Input
from beam_jobs.job.rewrite.rewriter import Rewriter
from shardwright.format.manifest import Shard
from shardwright.format.snapshot import Snapshot, StoredShard
from shardwright.io import storage
from transforms.recipe.output import DEFAULT_SHARD_SIZE, OutputSpec
from transforms.write import spills
from transforms.write.record_blocks import PLACE, RecordBlock, by_shard
from transforms.write.shuffle import permute

_FULL = 0.9  # Of the size limit. Such a shard is not worth copying.
_RECORDS_AT_ONCE = 1 << 20
_TASK_BYTES = 1 << 30  # At most, so that a lost worker loses little.


@dataclass(frozen=True)
class _Spill:
    """Shards whose records are to be sorted into the buckets of their shuffled places."""

    split: str
    inputs: list[Input]
    edges: np.ndarray  # Of the buckets. The last is the number of records.
    prefix: str


@dataclass(frozen=True)
class _Write:
    """Consecutive new shards, and the old shards or the spills that hold their records."""

    split: str
    names: list[str]
    bounds: list[int]
    inputs: list[Input]
    edges: np.ndarray | None = None
    spills: Sequence[str] = ()


def merge_shards(own: Snapshot, rewriter: Rewriter, shuffle: bool) -> list[Shard]:
    """Return a part's shards, as large as its recipe allows, with the sources of all commits in a row.

    A record's *place* is its number among those of its split that are copied. To shuffle, a first pipeline
    sorts the records into spill files by their new places, and the second writes the shards from those.
    """
    kept, to_spill, to_write = list[Shard](), list[_Spill](), list[_Write]()
    for shards in filter(None, own.shards.values()):
        alone = [] if shuffle else _left_alone(own, shards, rewriter.copier)
        spill_tasks, write_tasks = _tasks(own, shards, len(alone), rewriter, shuffle)
        kept, to_spill, to_write = kept + alone, to_spill + spill_tasks, to_write + write_tasks
    spilled: defaultdict[str, list[str]] = defaultdict(list)
    for task, paths in zip(to_spill, rewriter.map(_spill, to_spill), strict=True):
        spilled[task.split] += paths
    to_write = [replace(task, spills=spilled[task.split]) for task in to_write]
    written = chain(*rewriter.map(partial(_write, scratch=rewriter.scratch), to_write))
    return sorted([*kept, *written], key=lambda shard: own.splits.index(shard.split))


def _tasks(
    own: Snapshot, shards: list[StoredShard], left_alone: int, rewriter: Rewriter, shuffle: bool
) -> tuple[list[_Spill], list[_Write]]:
    """Plan how one split's shards, after those that are left alone, are copied."""
    if not (old := shards[left_alone:]):
        return [], []
    copier, workers, split = rewriter.copier, rewriter.runner.parallelism, old[0].shard.split
    starts = accumulate((len(commit.sources) for commit in own.commits), initial=0)
    first_source = {commit.version: start for commit, start in zip(own.commits, starts, strict=False)}
    places = [0, *accumulate(shard.records for shard, _ in old)]
    inputs = [
        Input(shard, place, first_source[commit.version], commit.removed_sources)
        for (shard, commit), place in zip(old, places, strict=False)
    ]
    records, size = places[-1], sum(_plain_bytes(copier, shard) for shard, _ in old)
    tasks, edges, to_spill = max(workers, size // _TASK_BYTES), None, []
    if shuffle:
        edges = np.array([*range(0, records, max(1, spills.BUCKET_BYTES * records // size)), records])
        prefix = storage.join(rewriter.scratch, str(own.splits.index(split)))
        to_spill = [_Spill(split, inputs[a:b], edges, f"{prefix}-{a}") for a, b in _even_runs(places, tasks)]
        tasks = max(workers, size // (spills.share_bytes(size) or _TASK_BYTES))
    offsets = (
        _shuffled_offsets(copier, inputs) if shuffle else (copier.index(each).offsets for each in inputs)
    )
    bounds = shard_bounds(offsets, *_limits(shards, copier.spec))
    names = copier.names(split, left_alone + len(bounds) - 1, own.head.part)[left_alone:]
    to_write = []
    for a, b in _even_runs(bounds, tasks):
        needed = inputs[bisect_right(places, bounds[a]) - 1 : bisect_left(places, bounds[b])]
        to_write.append(_Write(split, names[a:b], bounds[a : b + 1], [] if shuffle else needed, edges))
    return to_spill, to_write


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


def _spill(copier: Copier, task: _Spill) -> list[str]:
    writer = spills.SpillWriter(task.prefix, task.edges)
    for table, data in (block for source in task.inputs for block in copier.read(source)):
        table[:, PLACE] = permute(table[:, PLACE], int(task.edges[-1]), _seed(copier))
        writer.add(table, [data])
    return writer.finish()


def _write(copier: Copier, task: _Write, scratch: str) -> list[Shard]:
    blocks: Iterable[RecordBlock] = (block for source in task.inputs for block in copier.read(source))
    if task.edges is not None:
        blocks = spills.read_in_order(task.spills, task.edges, task.bounds[0], task.bounds[-1], scratch)
    return [
        copier.write(task.names[number], task.split, map(itemgetter(1), own), task.edges is None)
        for number, own in groupby(by_shard(blocks, task.bounds), itemgetter(0))
    ]


def _seed(copier: Copier) -> int:
    return shuffle.seed if (shuffle := copier.spec.shuffle) else 0


def _shuffled_offsets(copier: Copier, inputs: Sequence[Input]) -> Iterator[np.ndarray]:
    """Yield runs of offsets, from the length of the record that each place is going to get."""
    total = sum(each.shard.records for each in inputs)
    lengths = np.empty(total, np.uint32)
    for each in inputs:
        places = permute(each.first_place + np.arange(each.shard.records), total, _seed(copier))
        lengths[places] = np.diff(copier.index(each).offsets)
    for start in range(0, total, _RECORDS_AT_ONCE):
        yield np.insert(lengths[start : start + _RECORDS_AT_ONCE].cumsum(dtype=np.int64), 0, 0)


def _even_runs(bounds: Sequence[int], count: int) -> Iterator[tuple[int, int]]:
    """Deal the shards between `bounds` into about so many runs with equally many records."""
    shares = [(start + stop) * count // (2 * bounds[-1]) for start, stop in pairwise(bounds)]
    return pairwise([0, *accumulate(Counter(shares).values())])


def _limits(shards: Sequence[StoredShard], spec: OutputSpec) -> tuple[int, float]:
    """Return the most records, and the most bytes before compression, that a shard may hold."""
    records = sum(shard.records for shard, _ in shards)
    if spec.num_shards:
        return -(-records // spec.num_shards), np.inf
    if spec.samples_per_shard:
        return spec.samples_per_shard, np.inf
    return records, spec.size_limit or DEFAULT_SHARD_SIZE


def _left_alone(own: Snapshot, shards: list[StoredShard], copier: Copier) -> list[Shard]:
    """Pick the leading shards that are full, and that keep their names and their sources' numbers."""
    first = own.commits[0]
    if first.removed_sources:
        return []
    most_records, most_bytes = _limits(shards, copier.spec)
    names = copier.names(shards[0].shard.split, len(shards), first.part)
    is_cut_as_asked = len(shards) <= (copier.spec.num_shards or 0) and shards[-1].commit is first

    alone = []
    for (shard, commit), name in zip(shards, names, strict=True):
        is_done = is_cut_as_asked or shard is shards[-1].shard or shard.records >= most_records
        if commit is not first or shard.name != name:
            break
        if not is_done and _plain_bytes(copier, shard) < _FULL * most_bytes:
            break
        alone.append(shard)
    return alone


def _plain_bytes(copier: Copier, shard: Shard) -> int:
    is_plain = copier.dataset.head.compression == "none"
    return shard.bytes if is_plain else int(copier.index(Input(shard)).offsets[-1])
