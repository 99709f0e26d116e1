"""Assigning a range's samples to splits, and counting them, their bytes and their classes.

Only labels, keys, what `where` needs and the features whose size varies are read.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shardwright.example.columns import distinct, offsets_of
from shardwright.example.schema import ClassLabel
from transforms.core.context import Job
from transforms.core.parallel import map_in_order
from transforms.core.pickling import Stored
from transforms.explode.ranges import SampleRange
from transforms.recipe.model import Recipe
from transforms.weights.assign import AssignedBlock, AssigningReader
from transforms.weights.counters import ClassCounters, ClassCounts, add_class_counts
from transforms.weights.record_size import fixed_record_bytes, record_bytes
from transforms.weights.splits import check_split_count, with_default_split

# Shards are cut between segments, so they come within about this fraction of their size limit.
_SEGMENTS_PER_SHARD = 32
_ENOUGH_TO_JUDGE_MIXING, _BADLY_MIXED = 30, 0.1
_LARGE_BLOCK = 40 << 20
_BYTES_TO_COUNT_A_SAMPLE = 48  # In arrays of positions, sizes and classes.


@dataclass(frozen=True)
class RangeCounts:
    """What each split gets of a range, by segment: adjacent samples that the planner does not look into."""

    bounds: np.ndarray
    samples: dict[str, np.ndarray]  # For each split, its samples in each segment.
    sizes: dict[str, np.ndarray]  # Likewise, the most that their records take.
    classes: ClassCounters
    neighbours: int  # Pairs of consecutive samples with one label each,
    class_changes: int  # and those among them whose labels differ.
    filtered: int = 0  # Samples that `where` drops.
    # For each split, the size of each sample. Only for one reading, and only where a shuffle needs them.
    sample_sizes: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class CountedRange:
    samples: SampleRange
    counts: RangeCounts
    sample_sizes: Stored[dict[str, np.ndarray]] | None = None  # Those of all its blocks.


def assign_splits(samples: SampleRange, job: Job) -> Iterator[CountedRange]:
    """Assign a range's samples to splits, and count what each split gets."""
    samples = with_default_split(samples, job.recipe)
    fixed_size = fixed_record_bytes(samples.schema)
    with AssigningReader(samples, job) as reader, reader.blaming_a_lone_file():

        def count_blocks(edges: list[int]) -> RangeCounts:
            return _count_blocks(reader, edges, samples, job.recipe, fixed_size)

        ends = [samples.start, *(end for _, end in samples.layout.grid.blocks(samples.start, samples.stop))]
        step = _blocks_at_once(samples, job.recipe)
        spans = (ends[first : first + step + 1] for first in range(0, len(ends) - 1, step))
        counted: list[RangeCounts] = []
        classes: ClassCounters = {}
        for block in map_in_order(count_blocks, spans, cores_for(samples, job)):
            counted.append(replace(block, classes={}))
            add_class_counts(classes, block.classes, samples.layout.selection.label or "")
        result = CountedRange(samples, _join(counted, classes))
    if any(block.sample_sizes for block in counted):
        sizes = {
            split: np.concatenate([block.sample_sizes[split] for block in counted if split in block.samples])
            for split in result.counts.samples
        }
        result = replace(result, sample_sizes=Stored.in_scratch(sizes, job.scratch, f"{samples.order}.sizes"))
    yield result


def cores_for(samples: SampleRange, job: Job, blocks_at_once: int = 1) -> int:
    """Say how many cores may work ahead on a range. That holds several blocks, so not for large ones."""
    step = samples.layout.grid.step * blocks_at_once
    return (
        1
        if step >= samples.stop - samples.start or step * samples.layout.sample_bytes > _LARGE_BLOCK
        else job.cores
    )


def _blocks_at_once(samples: SampleRange, recipe: Recipe) -> int:
    """Say how many blocks to count together: several, if counting reads little of each sample."""
    layout, schema, selection = samples.layout, samples.schema, samples.layout.selection
    names = {*(schema.varying if recipe.output.size_limit else ()), selection.key}
    names |= {schema.label.feature, schema.label.times} if schema.label else set()
    derived = [f for f in schema.features if f.name in names and f.name not in selection.features]
    if layout.grid.tile or any(feature.shape for feature in derived):
        return 1
    sources = [selection.features.get(name) if isinstance(name, str) else name for name in names]
    if selection.derivation:
        reads = selection.derivation.program.reads([name for name in names if isinstance(name, str)])
        sources += [selection.operands[name] for name, _ in reads]
    rows = max(1, math.prod(selection.lengths))
    read = sum(layout.fields[each.field].nbytes // (1 if each.per_file else rows) for each in sources if each)
    # A format may have to read whole rows for one column, as of a record array.
    whole_rows = _LARGE_BLOCK // max(1, layout.grid.step * layout.sample_bytes)
    return max(1, min(whole_rows, layout.sample_bytes // (read + _BYTES_TO_COUNT_A_SAMPLE)))


def _count_blocks(
    reader: AssigningReader,
    edges: list[int],
    samples: SampleRange,
    recipe: Recipe,
    fixed_size: int | None,
) -> RangeCounts:
    """Count adjacent blocks, which are read as one, to the result that each alone would give."""
    schema, limit, start, stop = samples.schema, recipe.output.size_limit, edges[0], edges[-1]
    block = reader.assign(start, stop, schema.varying if limit else ())
    kept, blocks = block.block.kept, np.subtract(edges, start)
    files = distinct(block.block.bounds_read, blocks)
    sizes = np.zeros(stop - start, np.int64)
    if len(kept):
        sizes[kept] = fixed_size or (
            record_bytes(schema, block.block.columns, distinct(kept.searchsorted(files)))
            if limit
            else samples.layout.sample_bytes
        )
    bounds = _segment_bounds(sizes, files, max(1, limit // _SEGMENTS_PER_SHARD)) if limit else files
    counts, totals = {}, {}
    for split, rows in block.rows.items():
        ends = np.searchsorted(rows, kept.searchsorted(bounds))
        counts[split] = np.diff(ends)
        totals[split] = np.diff(ends * fixed_size if fixed_size else offsets_of(sizes[kept[rows]])[ends])
    classes: ClassCounters = {}
    for split, rows in block.rows.items() if block.classes else ():
        assert block.classes is not None
        # How a sum of floats is rounded depends on where it is cut.
        cuts = rows.searchsorted(kept.searchsorted(blocks if block.classes.times is not None else blocks[:0]))
        for part in filter(len, np.split(rows, cuts)):
            add_class_counts(classes, {split: block.classes.count(part)}, block.classes.label.feature)
    needs_sizes = limit and recipe.output.shuffle and not fixed_size
    each = {split: sizes[kept[rows]].astype(np.uint32) for split, rows in block.rows.items() if needs_sizes}
    return RangeCounts(
        start + bounds, counts, totals, classes, *_mixing(block), stop - start - len(kept), each
    )


def _segment_bounds(sizes: np.ndarray, files: np.ndarray, segment_bytes: int) -> np.ndarray:
    """Cut samples of these sizes into segments, anew at each file. A larger sample stands alone."""
    ends = offsets_of(sizes)
    if np.diff(ends[files]).max() < segment_bytes:
        return files
    buckets = (ends[1:] - np.repeat(ends[files[:-1]], np.diff(files))) // segment_bytes
    return distinct(files, np.flatnonzero((np.diff(buckets) > 0) | (sizes[:-1] > segment_bytes)) + 1)


def _mixing(block: AssignedBlock) -> tuple[int, int]:
    """Count the pairs of consecutive samples with one label each, and those whose labels differ."""
    codes = block.classes.codes if block.classes and not block.classes.label.multilabel else None
    if codes is None or codes.shape is None or math.prod(codes.shape) != 1:
        return 0, 0
    return len(codes) - 1, int(np.count_nonzero(codes.values[1:] != codes.values[:-1]))


def mixing_warnings(ranges: Sequence[CountedRange], counts: ClassCounts) -> list[str]:
    """Warn if the class changes from one sample to the next far less often than it would by chance."""
    classes = sum(map(Counter, counts.values()), Counter[ClassLabel]())
    neighbours = sum(each.counts.neighbours for each in ranges)
    changes = sum(each.counts.class_changes for each in ranges)
    total = classes.total()
    by_chance = neighbours * (1 - sum((count / total) ** 2 for count in classes.values())) if total else 0
    if by_chance < _ENOUGH_TO_JUDGE_MIXING or changes >= by_chance * _BADLY_MIXED:
        return []
    return [
        "the samples are sorted by class, or nearly so, which a reader's shuffle buffer cannot undo. "
        "Mix them with --shuffle (`output: {shuffle: {seed: 0}}`)."
    ]


def _join(blocks: list[RangeCounts], classes: ClassCounters) -> RangeCounts:
    splits = list(dict.fromkeys(split for block in blocks for split in block.samples))
    check_split_count(len(splits))

    def joined(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        filled = [(own, np.zeros(len(b.bounds) - 1, np.int64)) for own, b in zip(parts, blocks, strict=True)]
        return {split: np.concatenate([own.get(split, zeros) for own, zeros in filled]) for split in splits}

    return RangeCounts(
        np.concatenate([*(block.bounds[:-1] for block in blocks), blocks[-1].bounds[-1:]]),
        joined([block.samples for block in blocks]),
        joined([block.sizes for block in blocks]),
        classes,
        sum(block.neighbours for block in blocks),
        sum(block.class_changes for block in blocks),
        sum(block.filtered for block in blocks),
    )
