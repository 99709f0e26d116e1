"""Telling whether a file's content is what it was."""

from dataclasses import replace

import numpy as np
import xxhash

from shardwright.format.manifest import Stamp
from shardwright.io import storage
from transforms.core.parallel import map_in_order

_PIECE = 64 << 20
_BUFFER = 1 << 20
_REMOTE_BUFFER = 16 << 20


def current_stamp(path: str) -> Stamp:
    info = storage.stat(path)
    return Stamp(info.size, info.mtime_ns, info.etag)


def with_fingerprint(path: str, stamp: Stamp, cores: int = 1) -> Stamp:
    """An object store's etag follows the content already, and saves downloading the file once more."""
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
    """XXH3-128 of the XXH3-128 digests of the file's 64 MiB pieces. Every byte counts."""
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
