"""A worker's part of a removal: finds the samples that go from one shard, and copies the others."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from beam_jobs.job.rewrite.copier import Copier, Input, only
from beam_jobs.job.rewrite.tally import count_classes, decoded, measure_features
from shardwright.format.index import pack_positions
from shardwright.format.manifest import Shard
from transforms.core.results import count
from transforms.expressions import Program
from transforms.weights.counters import ClassCounter
from transforms.write.record_blocks import PLACE, RecordBlock
from transforms.write.run_task import Measured, add_statistics


class FilterTask(NamedTuple):
    shard: Shard
    sources: Sequence[int] = ()  # Those whose samples go, by their numbers in the shard's index.
    measured: Sequence[str] = ()  # Features to measure again, since a minimum cannot be subtracted.


@dataclass
class Filtered:
    shard: Shard | None  # What takes the old shard's place: itself, a copy in staging, or nothing.
    samples: int = 0  # That go,
    bytes: int = 0  # their share of the shard's size,
    classes: ClassCounter = field(default_factory=ClassCounter)  # and their classes.
    statistics: Measured | None = field(default_factory=dict)  # Of what stays. None if that cannot be told.
    positions: dict[int, str] = field(default_factory=dict)  # By source: those that `where` has matched.
    sources_left: Sequence[int] = ()  # With `where`: those that still have samples here.


def filter_shard(copier: Copier, where: Program | None, task: FilterTask) -> Filtered:
    shard, source = task.shard, Input(task.shard)
    index = copier.index(source)
    goes, result = np.isin(index.sources, task.sources), Filtered(shard)
    if where or task.measured or (copier.dataset.label and goes.any()):
        stays = ~goes
        for block in copier.read(source):
            if where:
                matches = _matches(block, where, copier, shard)
                goes[matches], stays[matches] = True, False
            for part in only([block], goes):
                result.classes.add(count_classes(part, copier.dataset))
            for part in only([block], stays) if task.measured else ():
                if (measured := measure_features(part, copier.dataset, task.measured)) is None:
                    result.statistics = None
                elif result.statistics is not None:
                    add_statistics(result.statistics, dict(measured))
    if where:
        result.sources_left = np.unique(index.sources[~goes]).tolist()
        result.positions = _by_source(index.sources[goes], index.positions[goes])
    result.samples = int(goes.sum())
    count("samples_deleted", result.samples)
    result.bytes = shard.bytes * int(np.diff(index.offsets)[goes].sum()) // int(index.offsets[-1])
    if goes.all():
        result.shard = None
    elif goes.any() and copier.staging:
        blocks = only(copier.read(source), ~goes)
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
