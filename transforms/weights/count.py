"""Assigning a range's samples to splits, and counting them, their bytes and their classes.

Only labels, keys and the features whose size varies are read.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from shardwright.example.columns import Column
from shardwright.example.schema import ClassLabel, Feature
from shardwright.example.wire import varint
from shardwright.tfrecord.framing import FRAME_BYTES
from transforms.core.context import Job
from transforms.core.errors import BadFile, catch_file_errors
from transforms.core.parallel import map_in_order
from transforms.explode.block_reader import Block, SampleReader
from transforms.explode.feature_type import Schema, item_bytes
from transforms.explode.ranges import SampleRange
from transforms.recipe.model import Recipe
from transforms.weights.labels import check_class_count
from transforms.weights.splits import check_split_count, split_of_file

# Shards are cut between segments, so they come within about this fraction of their size limit.
_SEGMENTS_PER_SHARD = 32
_LONGEST_VARINT = {"bool": 1, "uint8": 2, "uint16": 3, "uint32": 5}
_LARGE_BLOCK = 40 << 20


@dataclass(frozen=True)
class Tally:
    """A range in segments: runs of samples, within one block, that the planner does not look into."""

    bounds: np.ndarray
    counts: dict[str, np.ndarray]  # For each split, its samples in each segment.
    sizes: dict[str, np.ndarray]  # Likewise, the most that their records take.
    classes: dict[str, Counter[ClassLabel]]
    neighbours: int  # Pairs of consecutive samples with one label each,
    class_changes: int  # and those among them whose labels differ.


def tally(samples: SampleRange | BadFile, job: Job) -> SampleRange | BadFile:
    if isinstance(samples, BadFile):
        return samples
    recipe = job.recipe
    samples = replace(samples, split=samples.split or split_of_file(samples.file.key, recipe))
    bad_files: list[BadFile] = []
    with catch_file_errors(samples.file, job, bad_files), SampleReader(samples, recipe) as reader:

        def tally_block(bounds: tuple[int, int]) -> Tally:
            return _tally_block(reader, *bounds, samples, recipe)

        blocks = samples.arrays.grid.blocks(samples.start, samples.stop)
        tallies: list[Tally] = []
        classes: dict[str, Counter[ClassLabel]] = {}
        for block in map_in_order(tally_block, blocks, cores_for(samples, job)):
            tallies.append(replace(block, classes={}))
            for split, counts in block.classes.items():
                classes.setdefault(split, Counter()).update(counts)
                check_class_count(classes[split], samples.arrays.selection.label or "")
        return replace(samples, tally=_join(tallies, classes))
    return bad_files[0]


def cores_for(samples: SampleRange, job: Job) -> int:
    """Working ahead keeps several blocks in memory, so it is for small blocks only."""
    step = samples.arrays.grid.step
    return (
        1
        if step >= samples.stop - samples.start or step * samples.arrays.sample_bytes > _LARGE_BLOCK
        else job.cores
    )


def _tally_block(reader: SampleReader, start: int, stop: int, samples: SampleRange, recipe: Recipe) -> Tally:
    schema, limit = samples.schema, recipe.output.size_limit
    varying = [f.name for f in schema.features if f.is_text or None in f.shape]
    block = reader.read(start, stop, varying if limit else ())
    size = _record_bytes(schema, block.columns) if limit or not varying else samples.arrays.sample_bytes
    sizes = np.broadcast_to(size, stop - start)
    cuts = _cuts(sizes, max(1, limit // _SEGMENTS_PER_SHARD)) if limit else np.array([0, stop - start])
    counts, totals = {}, {}
    for split, rows in block.rows.items():
        ends = np.searchsorted(rows, cuts)
        counts[split] = np.diff(ends)
        totals[split] = np.diff(np.concatenate([[0], sizes[rows].cumsum()])[ends])
    classes = {split: block.classes.count(rows) for split, rows in block.rows.items() if block.classes}
    return Tally(start + cuts, counts, totals, classes, *_mixing(block))


def _cuts(sizes: np.ndarray, segment_bytes: int) -> np.ndarray:
    """A sample larger than a segment stands alone."""
    buckets = sizes.cumsum() // segment_bytes
    inner = np.flatnonzero((np.diff(buckets) > 0) | (sizes[:-1] > segment_bytes)) + 1
    return np.concatenate([[0], inner, [len(sizes)]])


def _mixing(block: Block) -> tuple[int, int]:
    codes = block.classes.codes if block.classes else None
    if codes is None or codes.shape is None or math.prod(codes.shape) != 1:
        return 0, 0
    return len(codes) - 1, int(np.count_nonzero(codes.values[1:] != codes.values[:-1]))


def _join(tallies: list[Tally], classes: dict[str, Counter[ClassLabel]]) -> Tally:
    splits = list(dict.fromkeys(split for block in tallies for split in block.counts))
    check_split_count(len(splits))
    none = [np.zeros(len(block.bounds) - 1, np.int64) for block in tallies]
    return Tally(
        np.concatenate([*(block.bounds[:-1] for block in tallies), tallies[-1].bounds[-1:]]),
        {
            s: np.concatenate([b.counts.get(s, zeros) for b, zeros in zip(tallies, none, strict=True)])
            for s in splits
        },
        {
            s: np.concatenate([b.sizes.get(s, zeros) for b, zeros in zip(tallies, none, strict=True)])
            for s in splits
        },
        classes,
        sum(block.neighbours for block in tallies),
        sum(block.class_changes for block in tallies),
    )


def _record_bytes(schema: Schema, columns: Mapping[str, Column]) -> int | np.ndarray:
    """An upper bound for each sample's framed record. It is loose mainly for integers in lists."""
    total: int | np.ndarray = 0
    for feature in schema.encoded:
        if feature is schema.weight and schema.label:
            column = columns[schema.label.feature]
        elif feature.name in columns or not (feature.is_text or None in feature.shape):
            column = columns.get(feature.name)  # type: ignore[assignment]
        else:  # The extent of a tile: at most 32 lengths.
            total = total + len(feature.name) + 160
            continue
        total = total + _feature_bytes(feature, column)
    return total + FRAME_BYTES + _field_overhead(total)


def _feature_bytes(feature: Feature, column: Column | None) -> int | np.ndarray:
    size: int | np.ndarray
    if column is not None and None in feature.shape:
        size = np.diff(column.offsets)
    else:
        size = math.prod(length or 0 for length in feature.shape)
    if feature.is_text and column is not None:
        text = np.diff(column.text_buffers()[1][column.offsets])
        size = text + size * _field_overhead(text)
    elif feature.list_kind == "int64_list":
        size = size * _LONGEST_VARINT.get(feature.dtype, 10)
    elif feature.list_kind == "float_list":
        size = size * (8 if feature.dtype.startswith("complex") else 4)
    else:
        size = size * item_bytes(feature.dtype)
    key = len(feature.value_key.encode())
    if feature.encoding == "tensor" or feature.shape_key:
        size = size + 10 * len(feature.shape) + 24 + (key if feature.shape_key else 0)
    return size + key + 5 * _field_overhead(size + key + 30)


def _field_overhead(size: int | np.ndarray) -> int:
    return 1 + len(varint(int(np.max(size))))
