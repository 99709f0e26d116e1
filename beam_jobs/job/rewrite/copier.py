"""Copies stored records into new shards, for `delete`, `--drop-gone`, `compact` and `sample`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import xxhash

from shardwright.format.folder import Staging
from shardwright.format.index import RecordIndex, read_index
from shardwright.format.manifest import Part, Shard
from shardwright.format.snapshot import Snapshot, StoredShard
from transforms.recipe.names import default_template, shard_name
from transforms.recipe.output import OutputSpec
from transforms.write.record_blocks import LENGTH, PLACE, RecordBlock, read_shard
from transforms.write.shard_writer import ShardWriter


class Input(NamedTuple):
    """A shard to read, and how to number its records and their sources."""

    shard: Shard
    first_place: int = 0
    first_source: int = 0
    removed_sources: Sequence[int] = ()  # Its commit's, to close the gaps that they left.


@dataclass(frozen=True)
class Copier:
    """Reads one version's shards, and writes new ones to staging. It is small enough to send to workers."""

    dataset: Snapshot  # With the recipe and schema only.
    staging: Staging | None  # None in a dry run.
    version: int
    cores: int = 1  # For compressing one shard.

    @classmethod
    def of(cls, dataset: Snapshot, staging: Staging | None, cores: int = 1) -> Self:
        return cls(Snapshot(dataset.folder, [dataset.empty_commit()]), staging, dataset.head.version, cores)

    @property
    def spec(self) -> OutputSpec:
        return OutputSpec.model_validate(self.dataset.head.recipe.get("output", {}))

    def names(self, split: str, count: int, part: Part | None) -> list[str]:
        """Name a split's shards as a conversion does, unless they are named after their sources."""
        head = self.dataset.head
        own = None if "sample_of" in head.recipe else self.spec.names
        template = own or default_template(head.compression, numbered_task=bool(part))
        task = part.task if part else 0
        return [
            shard_name(template, split=split, index=i, stem="", folder="", task=task) for i in range(count)
        ]

    def index(self, source: Input) -> RecordIndex:
        return read_index(self.dataset, self._stored(source))

    def read(self, source: Input) -> Iterator[RecordBlock]:
        """Yield a shard's records a block at a time, and fail at its end if its checksum is wrong."""
        return read_shard(self.dataset, self._stored(source), source.first_place, source.first_source)

    def write(self, name: str, split: str, blocks: Iterable[RecordBlock], origin: object) -> Shard:
        """Stage a shard of at least one record. Its id digests `origin`: whatever decides its bytes."""
        assert self.staging is not None
        shard_id = xxhash.xxh3_128_hexdigest(repr((self.version, name, origin)).encode())
        compression, level = self.dataset.head.compression, self.spec.compression_level
        with ShardWriter(self.staging, shard_id, compression, level, self.cores) as writer:
            for block in blocks:
                writer.write(*block.for_writing())
            return writer.finish(name, split)

    def _stored(self, source: Input) -> StoredShard:
        commit = replace(self.dataset.head, run="", removed_sources=list(source.removed_sources))
        return StoredShard(source.shard, commit)


def only(blocks: Iterable[RecordBlock], wanted: np.ndarray) -> Iterator[RecordBlock]:
    """Keep the records whose places are True in `wanted`."""
    for block in blocks:
        keep = wanted[block.table[:, PLACE]]
        if keep.all():
            yield block
        elif keep.any():
            yield RecordBlock(block.table[keep], block.data[np.repeat(keep, block.table[:, LENGTH])])
