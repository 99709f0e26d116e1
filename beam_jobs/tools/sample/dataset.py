"""Writes chosen records of a dataset as a new dataset, with its own manifest, index and class counts."""

import contextlib
import logging
import uuid
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

import numpy as np

from beam_jobs.job.commit import locks
from beam_jobs.job.commit.publish import publish
from beam_jobs.job.rewrite.copier import Copier, Input, only
from beam_jobs.job.rewrite.merge import shard_bounds
from beam_jobs.job.rewrite.tally import count_classes
from beam_jobs.tools.sample.choose import Chosen
from shardwright.errors import OutputBusyError, UsageError
from shardwright.example.columns import offsets_of
from shardwright.format.folder import Folder, Staging
from shardwright.format.manifest import Commit, Shard, SourceFile
from shardwright.format.snapshot import Snapshot, StoredShard
from shardwright.format.weights import summed, training_splits
from shardwright.io import storage
from transforms.recipe.output import DEFAULT_SHARD_SIZE
from transforms.weights.counters import ClassCounter, ClassCounters, ClassCounts
from transforms.write.record_blocks import PLACE, SOURCE, RecordBlock, by_shard


def write_dataset(source: Snapshot, chosen: Iterator[Chosen], output: str) -> None:
    folder = Folder.at(output)
    staging = folder.staging(None)
    with locks.hold(folder, "run") as check_lock:
        if folder.versions():
            raise OutputBusyError(f"{output}: another run has written here in the meantime.")
        try:
            copy = _Copy(source, staging)
            for split, records in groupby(chosen, lambda item: str(item.file.split)):
                copy.add_split(split, records)
            draft = copy.draft()
            check_lock()
        except BaseException:
            with contextlib.suppress(OSError):
                storage.remove_tree(staging.path)
            raise
        publish(folder, draft)
    if source.label and source.label.stored_as:
        logging.getLogger("shardwright").warning(
            "the records keep their stored weights, which come from the whole dataset's counts."
        )


class _Copy:
    def __init__(self, source: Snapshot, staging: Staging) -> None:
        self._source, head = source, source.head
        # The extra key makes it another recipe, so that convert does not append to a sample.
        recipe = head.recipe | {"sample_of": {"path": source.folder.root, "version": head.version}}
        self._draft = replace(source.empty_commit(), part=None, recipe=recipe, statistics=None)
        self._copier = Copier.of(Snapshot(source.folder, [self._draft]), staging)
        self._shards: list[Shard] = []
        self._sources: dict[str, tuple[int, SourceFile]] = {}
        self._classes: ClassCounters = {}

    def add_split(self, split: str, chosen: Iterator[Chosen]) -> None:
        rows, lengths = [], []
        for file, items in groupby(chosen, lambda item: item.file):
            assert file.owner is not None
            wanted = np.zeros(file.owner.stored.shard.records, bool)
            wanted[[item.number for item in items]] = True
            rows.append((file.owner.stored, wanted))
            lengths.append(np.diff(file.owner.reader.index(file.owner.stored).offsets)[wanted])
        bounds = shard_bounds(map(offsets_of, lengths), sum(map(len, lengths)), DEFAULT_SHARD_SIZE)
        names = self._copier.names(split, len(bounds) - 1, None)
        for number, own in groupby(by_shard(self._blocks(split, rows), bounds), itemgetter(0)):
            self._shards.append(
                self._copier.write(names[number], split, map(itemgetter(1), own), uuid.uuid4())
            )

    def draft(self) -> Commit:
        counts, label = ClassCounts.of(self._classes), self._source.label
        for name, total in summed(counts.totals, training_splits(label, self._source.splits)).items():
            if label and total <= 0:
                raise UsageError(
                    f"in this sample, the weights '{label.times}' of the class {name!r} sum to "
                    f"{total:g}, and a class's total must be positive. Take more records, or another --seed."
                )
        return replace(
            self._draft,
            class_counts={split: list(own.items()) for split, own in counts.items() if own},
            class_totals={split: list(own.items()) for split, own in counts.totals.items()},
            shards=self._shards,
            sources=[source for _, source in self._sources.values()],
        )

    def _blocks(self, split: str, rows: list[tuple[StoredShard, np.ndarray]]) -> Iterator[RecordBlock]:
        """Yield the chosen records with their new places and sources, and count their classes."""
        place = 0
        for (shard, commit), wanted in rows:
            for block in only(
                self._copier.read(Input(shard, removed_sources=commit.removed_sources)), wanted
            ):
                old, where = np.unique(block.table[:, SOURCE], return_inverse=True)
                origins = (self._source.last_seen(commit.sources[number]) for number in old.tolist())
                new = [self._sources.setdefault(each.key, (len(self._sources), each))[0] for each in origins]
                block.table[:, SOURCE] = np.array(new)[where]
                block.table[:, PLACE] = np.arange(place, place := place + len(block.table))
                self._classes.setdefault(split, ClassCounter()).add(count_classes(block, self._source))
                yield block
