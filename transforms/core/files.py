"""Source files, and telling whether their content is what it was."""

import posixpath
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xxhash

from shardwright.format.manifest import Stamp
from shardwright.io import storage
from transforms.core.parallel import map_in_order

_PIECE = 64 << 20
_BUFFER = 1 << 20
_REMOTE_BUFFER = 16 << 20


@dataclass(frozen=True)
class InputFile:
    """A source file of this run. Its `key` is its path below `root`, and names it in the dataset."""

    root: str
    key: str
    stamp: Stamp
    split: str | None = None  # From {split} in its path.
    number: int = 0  # Its place among the files of this run.

    @property
    def path(self) -> str:
        return storage.join(self.root, self.key)

    def with_longer_key(self) -> Self:
        if storage.parent(self.root) == self.root:  # Told apart by the bucket's name.
            scheme, _, bucket = self.root.partition("://")
            if not bucket:
                return self
            return replace(self, root=f"{scheme}://", key=f"{bucket}/{self.key}")
        return replace(
            self, root=storage.parent(self.root), key=f"{posixpath.basename(self.root)}/{self.key}"
        )


def current_stamp(path: str) -> Stamp:
    info = storage.stat(path)
    return Stamp(info.size, info.mtime_ns, info.etag)


def with_fingerprint(path: str, stamp: Stamp, cores: int = 1) -> Stamp:
    """Add the file's fingerprint, unless it has an etag, which saves downloading it once more."""
    return stamp if stamp.etag else replace(stamp, fingerprint=fingerprint(path, cores))


def is_untouched(recorded: Stamp, now: Stamp) -> bool:
    return (recorded.size, recorded.mtime_ns, recorded.etag) == (now.size, now.mtime_ns, now.etag)


def has_same_content(recorded: Stamp, path: str, now: Stamp) -> bool:
    if recorded.size != now.size:
        return False
    if recorded.etag and recorded.etag == now.etag:
        return True
    return recorded.fingerprint is not None and recorded.fingerprint == fingerprint(path)


def fingerprint(path: str, cores: int = 1) -> str:
    """Hash every byte: XXH3-128 of the XXH3-128 digests of the file's 64 MiB pieces."""
    with storage.open_ranged(path) as file:

        def digest(start: int) -> bytes:
            stop = min(start + _PIECE, file.size)
            buffer = np.empty(
                min(_REMOTE_BUFFER if storage.is_remote(path) else _BUFFER, stop - start), np.uint8
            )
            state = xxhash.xxh3_128()
            for offset in range(start, stop, len(buffer)):
                part = buffer[: stop - offset]
                file.gather([(offset, part)])
                state.update(part.data)
            return state.digest()

        starts = range(0, file.size, _PIECE)
        return xxhash.xxh3_128_hexdigest(b"".join(map_in_order(digest, starts, min(cores, len(starts)))))
