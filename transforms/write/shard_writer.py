"""Writing one shard into staging, with its record index and checksum."""

import base64
import contextlib
import functools
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xxhash

from shardwright.example.schema import Compression
from shardwright.format.folder import Staging
from shardwright.format.index import INLINE_BYTES, IndexWriter, parse_index
from shardwright.format.manifest import Shard
from shardwright.io import storage
from shardwright.tfrecord.compression import DEFAULT_LEVEL, compressing
from shardwright.tfrecord.framing import Records
from transforms.core.parallel import map_in_order


class ShardWriter:
    """Writes one shard. It appears in staging at `finish`; leaving the context before leaves nothing."""

    def __init__(
        self,
        staging: Staging,
        shard_id: str,
        compression: Compression,
        level: int = DEFAULT_LEVEL,
        cores: int = 1,
    ) -> None:
        self.records = 0
        self._staging = staging
        self._id = shard_id
        self._bytes = 0
        self._sources: set[int] = set()
        self._checksum = xxhash.xxh3_64()
        self._index = IndexWriter()
        self._open = contextlib.ExitStack()
        self._file = self._open.enter_context(storage.create(staging.shard(shard_id)))
        self.write_bytes = self._open.enter_context(
            compressing(self._store, compression, level, functools.partial(map_in_order, cores=cores))
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        reason = error or _Unfinished()
        with contextlib.suppress(_Unfinished):
            self._open.__exit__(type(reason), reason, traceback)

    def write(self, records: Records, sources: np.ndarray | int, positions: np.ndarray) -> None:
        """Add at least one record. `sources` counts in the commit's sources, and `positions` within them."""
        for buffer in records.buffers:
            self.write_bytes(buffer)
        self._index.add(records.lengths, sources, positions)
        self._sources |= {int(np.min(sources)), int(np.max(sources))}
        self.records += len(records.lengths)

    def finish(self, name: str, split: str) -> Shard:
        index = _stored(self._index.finish(), self._id, self._staging)
        self._open.close()
        return Shard(
            name=name,
            split=split,
            id=self._id,
            records=self.records,
            bytes=self._bytes,
            checksum=self._checksum.hexdigest(),
            sources=(min(self._sources), max(self._sources)),
            index=index,
        )

    def _store(self, data: Any) -> None:
        self._checksum.update(data)
        self._file.write(data)
        self._bytes += len(data)


def renumbered(shard: Shard, new_id: str, first_source: int, staging: Staging) -> Shard:
    """Give a staged shard a new id, and an index whose sources start at `first_source`."""
    data = base64.b64decode(shard.index) if shard.index else storage.read_bytes(staging.index(shard.id))
    old, new = parse_index(data, shard.records), IndexWriter()
    new.add(np.diff(old.offsets), old.sources - old.sources[0] + first_source, old.positions)
    index = _stored(new.finish(), new_id, staging)
    storage.move(staging.shard(shard.id), staging.shard(new_id))
    sources = first_source, first_source + shard.sources[1] - shard.sources[0]
    return replace(shard, id=new_id, sources=sources, index=index)


def _stored(index: bytes, shard_id: str, staging: Staging) -> str | None:
    """Return a small index as text for the manifest, and write any other to its file."""
    if len(index) <= INLINE_BYTES:
        return base64.b64encode(index).decode()
    storage.write_bytes(staging.index(shard_id), index)
    return None


class _Unfinished(Exception):
    pass
