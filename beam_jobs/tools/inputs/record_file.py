"""Reads one TFRecord file, and holds what a manifest or a sidecar says about it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from beam_jobs.tools.inputs.tfds import Declared
from shardwright.errors import DamageError
from shardwright.example.schema import Compression
from shardwright.format.numpytf_meta import Meta
from shardwright.format.snapshot import Snapshot, StoredShard
from shardwright.reader.shards import ShardReader
from shardwright.tfrecord.reader import count_records, find_compression, read_blocks


class Owner(NamedTuple):
    """The dataset that a file belongs to, and the file's entry in its manifest."""

    reader: ShardReader
    stored: StoredShard

    @property
    def snapshot(self) -> Snapshot:
        return self.reader.snapshot


@dataclass(frozen=True)
class RecordFile:
    """A TFRecord file that a tool was given."""

    path: str
    split: str | None = None
    expected: int | None = None  # The number of records, if a manifest or a sidecar states it.
    witness: str = ""  # What states it, for messages.
    declared: Mapping[str, Declared] = field(default_factory=dict)
    meta: Meta | None = None
    owner: Owner | None = None

    def compression(self) -> Compression:
        return self.owner.stored.commit.compression if self.owner else find_compression(self.path)

    def count(self) -> int:
        """Return the stated number of records, or else the number found."""
        return count_records(self.path) if self.expected is None else self.expected

    def records(self) -> Iterator[bytes]:
        """Yield each payload, and raise DamageError at the end if there were more or fewer than stated."""
        if self.owner:
            yield from chain.from_iterable(self.owner.reader.blocks(self.owner.stored))
            return
        found = end = 0
        for block in read_blocks(self.path):
            found, end = block.first + block.records, block.offset + len(block.data)
            yield from block.payloads()
        if problem := self.count_problem(found, end):
            raise DamageError(problem)

    def count_problem(self, found: int, end: int) -> str | None:
        if self.expected in (None, found):
            return None
        return (
            f"{self.path}: record {found} at offset {end}: the file ends here, "
            f"and {self.witness} gives it {self.expected} records."
        )
