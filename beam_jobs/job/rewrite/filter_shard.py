"""A worker's part of a removal: finds the samples that go from one shard, and copies the others."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from beam_jobs.job.rewrite.copier import Copier, Input, only
from beam_jobs.job.rewrite.tally import count_classes, decoded, measure_features
from shardwright.example.schema import ClassLabel
from shardwright.format.index import pack_positions
from shardwright.format.manifest import Shard
from transforms.core.results import count
from transforms.expressions import Program
from transforms.write.record_blocks import PLACE, RecordBlock
from transforms.write.run_task import Measured, add_statistics


class FilterTask(NamedTuple):
    """Says what to take out of a shard, and what to add up anew from the samples that stay.

    Counts can be subtracted. A minimum cannot, nor can a float sum in which an outlier has drowned the rest.
    """

    shard: Shard
    sources: Sequence[int]  # Those whose samples go, by their numbers in the shard's index.
    measured: Sequence[str]  # The features whose statistics are needed.
    needs_totals: bool


@dataclass
class Filtered:
    """What a shard has lost, and what it keeps."""

    shard: Shard | None  # What takes the old shard's place: itself, a copy in staging, or nothing.
    samples: int = 0  # That go.
    bytes: int = 0  # Their share of the shard's size.
    counts: Counter[ClassLabel] = field(default_factory=Counter)  # Their classes.
    positions: dict[int, str] = field(default_factory=dict)  # By source: those that `where` has matched.
    sources_left: Sequence[int] = ()  # With `where`: those that still have samples here.
    totals_left: Counter[ClassLabel] = field(default_factory=Counter)
    statistics_left: Measured | None = field(default_factory=dict)  # None if padding may hide in the values.


def filter_shard(copier: Copier, task: FilterTask, where: Program | None) -> Filtered:
    shard, dataset = task.shard, copier.dataset
    index = copier.index(Input(shard))
    goes, result = np.isin(index.sources, task.sources), Filtered(shard)
    stays, recounts = ~goes, task.measured or task.needs_totals
    for block in copier.read(Input(shard)) if where or recounts or (dataset.label and goes.any()) else ():
        if where:
            matches = _matches(block, where, copier, shard)
            goes[matches], stays[matches] = True, False
        for going in only([block], goes):
            result.counts.update(count_classes(going, dataset).counts)
        for staying in only([block], stays) if recounts else ():
            if task.needs_totals:
                result.totals_left.update(count_classes(staying, dataset).totals)
            if (measured := measure_features(staying, dataset, task.measured)) is None:
                result.statistics_left = None
            elif result.statistics_left is not None:
                add_statistics(result.statistics_left, measured)
    if where:
        result.sources_left = np.unique(index.sources[stays]).tolist()
        result.positions = _by_source(index.sources[goes], index.positions[goes])
    result.samples = int(goes.sum())
    result.bytes = shard.bytes * int(np.diff(index.offsets)[goes].sum()) // int(index.offsets[-1])
    count("samples_deleted", result.samples)
    if goes.all():
        result.shard = None
    elif goes.any() and copier.staging:
        blocks = only(copier.read(Input(shard)), stays)
        result.shard = copier.write(shard.name, shard.split, blocks, (shard.id, np.packbits(goes).tobytes()))
    return result


def _matches(block: RecordBlock, where: Program, copier: Copier, shard: Shard) -> np.ndarray:
    """Return the places of the records for which the condition is true."""
    reads, places = where.reads(), block.table[:, PLACE]
    names = {name for name, _ in reads}
    columns = decoded(block, (feature for feature in copier.dataset.features if feature.name in names))
    operands = {read: columns[read[0]] for read in reads}
    rows, _ = where.evaluate(operands, len(places), lambda row: f"{shard.name}, record {places[row]}")
    return np.asarray(places[rows])


def _by_source(sources: np.ndarray, positions: np.ndarray) -> dict[int, str]:
    order = np.lexsort((positions, sources))
    numbers, starts = np.unique(sources[order], return_index=True)
    groups = np.split(positions[order], starts[1:])
    return {number: pack_positions(own) for number, own in zip(numbers.tolist(), groups, strict=False)}
