"""Carrying out a task: loading, encoding and writing its shards a block at a time."""

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import xxhash

from shardwright.example.schema import ClassLabel
from shardwright.format.folder import Staging
from shardwright.format.manifest import FeatureStatistics, Shard, from_json, to_json
from shardwright.format.statistics import measure, merge
from shardwright.format.weights import class_weights
from shardwright.io import storage
from shardwright.tfrecord.compression import Write
from shardwright.tfrecord.framing import RECORD_BYTES, Records
from shardwright.tfrecord.writer import encode_records
from transforms.core.context import Job
from transforms.core.errors import BadFile
from transforms.core.results import Written, report_bad_file
from transforms.explode.feature_type import Schema
from transforms.weights.assign import AssignedBlock
from transforms.write.shard_writer import ShardWriter, renumbered
from transforms.write.tasks import ShardPlan, ShardRows, SourceTask

Measured = dict[str, FeatureStatistics]


@dataclass(frozen=True)
class Receipt:
    """The proof in staging that a shard is finished."""

    shard: Shard
    statistics: Measured


class Encoded(NamedTuple):
    records: Records | Callable[[Write], Records]  # A function encodes them as they are written.
    sources: np.ndarray  # For each record, its file's number among the commit's sources,
    positions: np.ndarray  # and its position in that file.
    statistics: Measured


class ShardFiles:
    """The shards of one task in staging: those that an earlier run finished, and those being written.

    `contents` has a digest for each, which names its receipt. Where that digest counts sources from the
    shard's first, `first_source` gives that one's number.
    """

    def __init__(
        self,
        contents: Mapping[ShardPlan, str],
        splits: Sequence[str],
        job: Job,
        first_source: Callable[[ShardPlan], int] = lambda _: 0,
    ) -> None:
        assert job.staging is not None
        self._contents, self._splits, self._staging = contents, splits, job.staging
        # An id also names the shard's index, which holds the sources' numbers.
        self._ids = {
            plan: xxhash.xxh3_128_hexdigest(content.encode(), first_source(plan))
            for plan, content in contents.items()
        }
        self._compressing = job.recipe.output.compression, job.recipe.output.compression_level, job.cores
        self._receipts = {
            plan: found for plan in contents if (found := _receipt(job.staging, contents[plan]))
        }
        for plan, receipt in self._receipts.items():
            if receipt.shard.id != self._ids[plan]:
                shard = renumbered(receipt.shard, self._ids[plan], first_source(plan), job.staging)
                self._keep(plan, replace(receipt, shard=shard))
        self._resumed = len(self._receipts)
        self._open: dict[ShardPlan, tuple[ShardWriter, Measured]] = {}
        self.unfinished = [plan for plan in contents if plan not in self._receipts]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for writer, _ in self._open.values():
            writer.__exit__(None, None, None)

    def write(self, plan: ShardPlan, encoded: Encoded) -> None:
        if plan not in self._open:
            self._open[plan] = ShardWriter(self._staging, self._ids[plan], *self._compressing), {}
        writer, statistics = self._open[plan]
        records = encoded.records(writer.write_bytes) if callable(encoded.records) else encoded.records
        writer.write(records, encoded.sources, encoded.positions)
        add_statistics(statistics, encoded.statistics)
        if writer.records == plan.stop - plan.start:
            receipt = Receipt(writer.finish(plan.name, self._splits[plan.split]), statistics)
            del self._open[plan]
            self._keep(plan, receipt)

    def written(self) -> Written:
        receipts = [self._receipts[plan] for plan in self._ids]
        statistics = merged_statistics({each.shard.split: each.statistics} for each in receipts)
        return Written([each.shard for each in receipts], statistics, self._resumed)

    def _keep(self, plan: ShardPlan, receipt: Receipt) -> None:
        storage.write_bytes(
            self._staging.receipt(self._contents[plan]), to_json(receipt, Receipt), durable=False
        )
        self._receipts[plan] = receipt


def write_task(task: SourceTask, job: Job) -> Written:
    """Write those of a task's shards that no earlier run has finished."""
    bad_files: list[BadFile] = []
    writing_thread = threading.current_thread()
    contents = {plan: task.content_of(plan, job) for plan in task.shards}
    with ShardFiles(contents, task.splits, job, task.first_source) as files:
        label = task.schema.label
        counts = _count_by_shard(task, files.unfinished, job, bad_files)
        weights = {plan: class_weights(classes, label) for plan, classes in counts.items() if label}

        def encode(block: AssignedBlock, shard_rows: ShardRows) -> Encoded:
            # A thread that works ahead encodes at once, and compressing on several cores needs whole blocks.
            later = threading.current_thread() is writing_thread and job.recipe.output.compression == "none"
            own_weights = weights.get(shard_rows.shard, task.weights)
            return encode_piece(block, shard_rows, task.schema, own_weights, job, later=later)

        if files.unfinished and not bad_files:
            with contextlib.closing(task.read(files.unfinished, job, bad_files, encode)) as blocks:
                for shard_rows, encoded in blocks:
                    files.write(shard_rows.shard, encoded)
                    del encoded  # Freed before the next block is read.
        for bad_file in bad_files:  # A sink has no tagged output.
            report_bad_file(bad_file, job)
        largest = max((max(classes.values(), default=0) for classes in counts.values()), default=0)
        return Written() if bad_files else replace(files.written(), largest_count=largest)


def encode_piece(
    block: AssignedBlock,
    shard_rows: ShardRows,
    schema: Schema,
    weights: Mapping[ClassLabel, float],
    job: Job,
    *,
    later: bool = False,
) -> Encoded:
    """Encode and measure one shard's rows of a block. With `later`, encoding may wait for the writer."""
    columns = block.take(shard_rows.rows, schema, weights)
    measured = schema.features if job.recipe.records_statistics else ()
    encode = functools.partial(encode_records, schema.encoded, columns, len(shard_rows.rows))
    # A record that is too large must fail here, where its file gets the blame.
    surely_fits = sum(column.values.nbytes for column in columns.values()) < RECORD_BYTES // 16
    return Encoded(
        encode if later and surely_fits else encode(),
        block.block.for_each_sample(block.block.sources)[shard_rows.rows],
        block.block.positions[shard_rows.rows],
        {
            feature.name: measure(
                feature, columns[feature.name], block.block.padding_of(feature.name, shard_rows.rows)
            )
            for feature in measured
        },
    )


def add_statistics(total: Measured, more: Measured) -> None:
    for name, statistics in more.items():
        total[name] = merge(total[name], statistics) if name in total else statistics


def merged_statistics(parts: Iterable[Mapping[str, Measured]]) -> dict[str, Measured]:
    total: dict[str, Measured] = {}
    for part in parts:
        for split, measured in part.items():
            add_statistics(total.setdefault(split, {}), measured)
    return total


def _count_by_shard(
    task: SourceTask, shards: Sequence[ShardPlan], job: Job, bad_files: list[BadFile]
) -> dict[ShardPlan, Counter[ClassLabel]]:
    """Count each shard's classes, if its weights follow from those alone."""
    if not (shards and task.schema.label and task.schema.label.scope == "shard"):
        return {}

    def count(block: AssignedBlock, shard_rows: ShardRows) -> Counter[ClassLabel]:
        return block.classes.count(shard_rows.rows).counts if block.classes else Counter()

    counts: dict[ShardPlan, Counter[ClassLabel]] = {plan: Counter() for plan in shards}
    for shard_rows, classes in task.read(shards, job, bad_files, count, names=()):
        counts[shard_rows.shard].update(classes)
    return counts


def _receipt(staging: Staging, content: str) -> Receipt | None:
    try:
        receipt: Receipt = from_json(storage.read_bytes(staging.receipt(content)), Receipt)
        shard_id = receipt.shard.id
        has_index = receipt.shard.index is not None or storage.exists(staging.index(shard_id))
        return (
            receipt
            if has_index and storage.stat(staging.shard(shard_id)).size == receipt.shard.bytes
            else None
        )
    except (FileNotFoundError, ValueError):  # A receipt is not synced, so a power cut can leave half of one.
        return None
