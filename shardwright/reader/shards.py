"""Reads the shards of one version while other runs append, move shards into place or overwrite.

An overwrite is committed before it replaces any shard. So bytes belong to our version if, after they
were read, the newest manifest still keeps it. Every way of reading rests on that check.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import xxhash

from shardwright.errors import DamageError, ShardwrightError
from shardwright.format.snapshot import Snapshot, StoredShard, read_commit
from shardwright.io import storage
from shardwright.io.storage import FileInfo
from shardwright.tfrecord.reader import read_blocks


def replaced_error(root: str, version: int) -> ShardwrightError:
    return ShardwrightError(
        f"{root}: version {version} was overwritten or deleted after it was opened, "
        "or it was compacted or rolled back. Open the dataset again."
    )


class ShardReader:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._manifests: dict[FileInfo, tuple[str, frozenset[int]]] = {}

    def locate(self, stored: StoredShard) -> FileInfo:
        """Return the file that holds a shard now."""
        return self.locate_all([stored])[0]

    def locate_all(self, shards: Sequence[StoredShard]) -> list[FileInfo]:
        retired = self.snapshot.folder.retired_paths()
        found = [_first_file(self.snapshot.shard_paths(stored, retired)) for stored in shards]
        self.check_version(shards)
        files = []
        for (shard, _), file in zip(shards, found, strict=True):
            if file is None or file.size != shard.bytes:
                cause = f"has {file.size} bytes, and was written with {shard.bytes}" if file else "is missing"
                path = file.path if file else self.snapshot.folder.shard(shard)
                raise DamageError(f"{path}: this shard {cause}. Restore it from a copy.")
            files.append(file)
        return files

    def confirm(self, stored: StoredShard, file: FileInfo) -> None:
        """Raise unless what was just read from `file` is of our version. Usually costs one `stat`."""
        with contextlib.suppress(FileNotFoundError):
            if storage.stat(file.path) == file:
                return
        self.locate(stored)

    def check_version(self, shards: Sequence[StoredShard]) -> None:
        """Raise if an overwrite has dropped any of these shards."""
        runs = {stored.commit.version: stored.commit.run for stored in shards}
        versions = self.snapshot.folder.versions()
        kept = self._manifest(versions[-1])[1].intersection(versions) if versions else frozenset()
        # The run tells our commit from one with its number in a folder that was deleted and made again.
        if any(version not in kept or self._manifest(version)[0] != run for version, run in runs.items()):
            raise replaced_error(self.snapshot.folder.root, self.snapshot.head.version)

    def decoded(
        self, splits: Sequence[str], decode: Callable[[bytes], dict[str, Any]]
    ) -> Iterator[dict[str, Any]]:
        """Yield the samples of these splits, in stored order."""
        for stored in (stored for split in splits for stored in self.snapshot.shards[split]):
            for payloads in self.blocks(stored):
                try:
                    yield from map(decode, payloads)
                except DamageError as error:
                    raise DamageError(f"{self.snapshot.folder.shard(stored.shard)}: {error}.") from None

    def blocks(self, stored: StoredShard, start: int = 0) -> Iterator[list[bytes]]:
        """Yield a shard's payloads from record `start` on, a block at a time."""
        file = self.locate(stored)
        while True:
            try:
                for payloads in self._blocks_in(file, stored, start):
                    start += len(payloads)
                    yield payloads
                return
            except (OSError, DamageError):
                failed, file = file, self.locate(stored)
                if file.path == failed.path:
                    raise

    def _blocks_in(self, file: FileInfo, stored: StoredShard, start: int) -> Iterator[list[bytes]]:
        checksum, records = xxhash.xxh3_64(), 0
        for block in read_blocks(file.path, stored.commit.compression, observe=checksum.update):
            records += block.records
            if records > start:
                self.confirm(stored, file)
                yield list(islice(block.payloads(), max(0, start - block.first), None))
        if records != stored.shard.records or checksum.hexdigest() != stored.shard.checksum:
            raise DamageError(
                f"{file.path}: this is not the shard that was written: its checksum or its number of "
                "records differs from the manifest's. Restore it from a copy."
            )

    def _manifest(self, version: int) -> tuple[str, frozenset[int]]:
        """Return the run that wrote a manifest, and the versions that it consists of."""
        file = storage.stat(self.snapshot.folder.manifest(version))
        if file not in self._manifests:
            commit = read_commit(self.snapshot.folder, version)
            self._manifests[file] = commit.run, frozenset([*commit.kept_versions, version])
        return self._manifests[file]


def _first_file(paths: Sequence[str]) -> FileInfo | None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            return storage.stat(path)
    return None
