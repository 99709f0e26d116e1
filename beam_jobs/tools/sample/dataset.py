"""Writes chosen records of a dataset as a new dataset, with its own manifest, index and class counts."""

import contextlib
import logging
import uuid
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, groupby

import numpy as np

from beam_jobs.job import locks
from beam_jobs.job.commit import publish
from beam_jobs.tools.sample.choose import Chosen
from beam_jobs.tools.sample.counts import ClassTally
from shardwright.errors import OutputBusyError
from shardwright.example.columns import batches
from shardwright.format.folder import Folder, Staging
from shardwright.format.index import read_index
from shardwright.format.manifest import Commit, Shard, SourceFile
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from shardwright.tfrecord.writer import frame
from transforms.recipe.names import default_template, shard_name
from transforms.write.shard_writer import ShardWriter

_SHARD_BYTES = 256 << 20
_BLOCK_BYTES = 1 << 20
_BLOCK_RECORDS = 4096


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
        self._source = source
        self._staging = staging
        self._shards: list[Shard] = []
        self._sources: dict[str, tuple[int, SourceFile]] = {}
        self._tally = ClassTally(source) if source.label else None

    def add_split(self, split: str, chosen: Iterator[Chosen]) -> None:
        compression = self._source.head.compression
        template = default_template(compression, numbered_task=False)
        blocks = batches(self._rows(split, chosen), lambda row: len(row[0]), _BLOCK_BYTES, _BLOCK_RECORDS)
        for index, first in enumerate(blocks):
            with ShardWriter(self._staging, uuid.uuid4().hex, compression) as writer:
                size = 0
                for block in chain([first], blocks):
                    payloads, sources, positions = zip(*block, strict=True)
                    records = frame(payloads)
                    writer.write(records, np.array(sources), np.array(positions))
                    if (size := size + int(records.lengths.sum())) >= _SHARD_BYTES:
                        break
                name = shard_name(template, split=split, index=index, stem="", folder="", task=0)
                self._shards.append(writer.finish(name, split))

    def draft(self) -> Commit:
        head = self._source.head
        return replace(
            self._source.empty_commit(),
            part=None,
            # The extra key makes it another recipe, so that convert does not append to a sample.
            recipe=head.recipe | {"sample_of": {"path": self._source.folder.root, "version": head.version}},
            class_counts=self._tally.counts() if self._tally else {},
            class_totals=self._tally.totals() if self._tally else {},
            statistics=None,
            shards=self._shards,
            sources=[source for _, source in self._sources.values()],
        )

    def _rows(self, split: str, chosen: Iterator[Chosen]) -> Iterator[tuple[bytes, int, int]]:
        """Yield each record with the number of its source and its position there, and count its classes."""
        for file, items in groupby(chosen, lambda item: item.file):
            assert file.owner is not None
            stored = file.owner.stored
            index = read_index(self._source, stored)
            for _, number, record in items:
                origin = self._source.last_seen(stored.commit.sources[index.sources[number]])
                source, _ = self._sources.setdefault(origin.key, (len(self._sources), origin))
                if self._tally:
                    self._tally.add(split, record)
                yield record, source, index.positions[number]
