"""Keeps plain local copies of remote or compressed shards, in a folder that any number of processes share.

A copy is named by its shard's checksum, so it is never stale, and it gets that name only once it is whole.
Locks are `flock`s, which end with their process: what a dead one left is removed by the next that needs room.
"""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Any, Self

from pydantic import ByteSize, TypeAdapter, ValidationError

from shardwright.errors import ShardwrightError, UsageError
from shardwright.format.manifest import Shard
from shardwright.io import storage
from shardwright.io.storage import FileInfo

_OURS = re.compile(r"([0-9a-f]{16}-\d+\.records)(\.part)?")  # Other files are neither counted nor removed.


@dataclass(frozen=True)
class Cache:
    folder: str
    limit: int | None  # In bytes.

    @classmethod
    def at(cls, folder: str | os.PathLike[str], size: int | str | None) -> Self:
        path = storage.absolute(folder)
        if storage.is_remote(path):
            raise UsageError(f"cache is {path}. Give a folder on this machine.")
        try:
            return cls(path, None if size is None else int(TypeAdapter(ByteSize).validate_python(size)))
        except ValidationError:
            raise UsageError(f"cache_size is {size!r}. Give bytes, or a size such as '50GiB'.") from None

    @staticmethod
    def name_of(shard: Shard) -> str:
        return f"{int(shard.checksum, 16):016x}-{shard.bytes}.records"

    def copy_of(
        self, shard: Shard, size: Callable[[], int], blocks: Iterable[Any], keep: Set[str]
    ) -> FileInfo | None:
        """Return a shard's copy, and first write it from `blocks` of `size()` bytes if there is none.

        Returns None if there is no room without removing a copy that `keep` names.
        """
        path = self.path_of(shard)
        if found := _used(path):
            return found
        with self._locked(self.name_of(shard)):
            return _used(path) or self._fill(path, size(), blocks, keep)

    def path_of(self, shard: Shard) -> str:
        return os.path.join(self.folder, self.name_of(shard))

    def _fill(self, path: str, size: int, blocks: Iterable[Any], keep: Set[str]) -> FileInfo | None:
        part = f"{path}.part"
        try:
            with self._locked("room"), self._writing():
                storage.remove(part)
                if not self._make_room(size, keep):
                    return None
                with open(part, "xb") as file:
                    file.truncate(size)  # So that the others count all of it.
            with open(part, "r+b", buffering=0) as file:
                for block in blocks:
                    rest = memoryview(block)
                    with self._writing():
                        while rest := rest[file.write(rest) :]:
                            pass
                # No fsync: after a power cut, the records' checksums show the damage, and it is fetched anew.
            with self._locked("room"), self._writing():
                os.replace(part, path)
                return _used(path)
        finally:
            storage.remove(part)

    def _make_room(self, size: int, keep: Set[str]) -> bool:
        """Remove abandoned parts, and then the copies that were used longest ago."""
        used, removable = 0, []
        for name in os.listdir(self.folder):
            with contextlib.suppress(FileNotFoundError):
                if match := _OURS.fullmatch(name):
                    path = os.path.join(self.folder, name)
                    if match[2] and self._is_free(match[1]):
                        os.unlink(path)
                        continue
                    status = os.stat(path)
                    used += status.st_size
                    if not match[2] and name not in keep:
                        removable.append((status.st_atime_ns, status.st_size, path))
        excess = 0 if self.limit is None else used + size - self.limit
        if excess > sum(own for _, own, _ in removable):
            return False
        for _, own, path in sorted(removable):
            if excess > 0:
                storage.remove(path)
                excess -= own
        return True

    def _is_free(self, name: str) -> bool:
        with contextlib.suppress(BlockingIOError), self._locked(name, fcntl.LOCK_NB):
            return True
        return False

    @contextlib.contextmanager
    def _locked(self, name: str, flags: int = 0) -> Iterator[None]:
        with self._writing():
            os.makedirs(locks := os.path.join(self.folder, ".locks"), exist_ok=True)
            descriptor = os.open(os.path.join(locks, name), os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A fork that was made meanwhile would keep it.
            os.close(descriptor)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ShardwrightError(
                f"{self.folder}: cannot write to the cache ({error.strerror}). "
                "Make room there, give a `cache_size` that fits, or choose another folder."
            ) from None


def _used(path: str) -> FileInfo | None:
    """Return the copy, if it is there, and note the time of this use as its access time."""
    try:
        file = storage.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with contextlib.suppress(OSError):  # It may be another user's.
        os.utime(path, ns=(time.time_ns(), file.mtime_ns))
    return file
