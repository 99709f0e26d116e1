"""Hashes the content of files, folders and groups, and tells whether it is what it was."""

import base64
import contextlib
import functools
import hashlib
import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xxhash
from zlib_ng import zlib_ng

from shardwright.errors import SourceError
from shardwright.format.manifest import Stamp
from shardwright.io import storage
from shardwright.io.remote import REQUESTS_AT_ONCE
from transforms.core.files import ROWS_MARK, SMALL_FILE, is_of_folder, members_of
from transforms.core.groups import file_and_group
from transforms.core.parallel import map_in_order
from transforms.sources.api import Checksummed
from transforms.sources.registry import detect_format, formats

FINGERPRINT_PIECE = 64 << 20
_BUFFER = 1 << 20
_REMOTE_BUFFER = 16 << 20
_USUAL_PART_SIZES = [size << 20 for size in (8, 5, 16, 50, 64, 100, 128, 10, 15, 32, 256, 512, 1024)]


class RunningFingerprint:
    """Hashes a file's first `size` bytes as they go by. Those that come out of turn are passed over."""

    def __init__(self) -> None:
        self.size = 0
        self._pieces, self._piece = b"", xxhash.xxh3_128()
        self._lock = threading.Lock()

    def add(self, offset: int, data: memoryview) -> None:
        with self._lock:
            while offset <= self.size < offset + len(data):
                part = data[self.size - offset :][: FINGERPRINT_PIECE - self.size % FINGERPRINT_PIECE]
                self._piece.update(part)
                self.size += len(part)
                if not self.size % FINGERPRINT_PIECE:
                    self._pieces, self._piece = self._pieces + self._piece.digest(), xxhash.xxh3_128()

    def hexdigest(self) -> str:
        last = self._piece.digest() if self.size % FINGERPRINT_PIECE else b""
        return xxhash.xxh3_128_hexdigest(self._pieces + last)


def with_fingerprint(path: str, stamp: Stamp, cores: int = 1) -> Stamp:
    """Add the file's fingerprint, unless it is a large object whose etag is a hash of its content already."""
    if (
        stamp.etag
        and stamp.size > SMALL_FILE
        and not is_of_folder(stamp)
        and file_and_group(path)[1] is None
        and storage.stored_md5(path)
    ):
        return stamp
    return replace(stamp, fingerprint=fingerprint(path, cores))


def has_same_content(recorded: Stamp, path: str, now: Stamp) -> bool:
    if (recorded.fingerprint or "").startswith(ROWS_MARK):  # Only the join can compare those.
        return False
    if recorded.size != now.size and file_and_group(path)[1] is None:
        return False
    if recorded.etag and recorded.etag == now.etag:
        return True
    if recorded.fingerprint is None:
        return recorded.etag is not None and _has_etag(path, now, recorded.etag)
    return recorded.fingerprint == fingerprint(path)


def fingerprint(path: str, cores: int = 1) -> str:
    """Hash every byte: XXH3-128 of the XXH3-128 digests of the file's 64 MiB pieces.

    A folder's fingerprint is a hash of the names and fingerprints of its members.
    """
    path, group = file_and_group(path)
    if group is not None:
        hash_group = None
        with contextlib.suppress(SourceError):  # A file that has become unreadable has changed.
            hash_group = formats()[detect_format(path)].hash_group
        if hash_group:
            return hash_group(path, group)
        return xxhash.xxh3_128_hexdigest(f"{fingerprint(path, cores)} {group}".encode())
    try:
        return _file_fingerprint(path, 1 if storage.is_in_archive(path) else cores)  # In order, for its CRC.
    except IsADirectoryError:
        paths = [file.path for file in members_of(path)]
    digests = map_in_order(_file_fingerprint, paths, REQUESTS_AT_ONCE if storage.is_remote(path) else cores)
    members = [(member[len(path) :], digest) for member, digest in zip(paths, digests, strict=True)]
    return xxhash.xxh3_128_hexdigest(repr(members).encode())


def fingerprint_and_check(path: str, spans: Sequence[Checksummed], cores: int) -> str:
    """Return a file's fingerprint, and in the same read confirm those spans that have their CRC."""
    return _file_fingerprint(path, 1 if storage.is_in_archive(path) else cores, spans)


def _file_fingerprint(path: str, cores: int = 1, spans: Sequence[Checksummed] = ()) -> str:
    with storage.open_ranged(path) as file:
        if 0 < file.size <= SMALL_FILE:
            return small_fingerprint(file.read_at(0, file.size))

        def digest(start: int) -> tuple[bytes, dict[Checksummed, int]]:
            stop = min(start + FINGERPRINT_PIECE, file.size)
            buffer = np.empty(
                min(_REMOTE_BUFFER if storage.is_remote(path) else _BUFFER, stop - start), np.uint8
            )
            state = xxhash.xxh3_128()
            crcs = {span: 0 for span in spans if span.start < stop and start < span.stop}
            for offset in range(start, stop, len(buffer)):
                part = buffer[: stop - offset]
                file.gather([(offset, part)])
                state.update(part.data)
                for span, crc in crcs.items():
                    own = part[max(0, span.start - offset) : max(0, span.stop - offset)]
                    crcs[span] = zlib_ng.crc32(own.data, crc)
            return state.digest(), crcs

        starts = range(0, file.size, FINGERPRINT_PIECE)
        pieces = list(map_in_order(digest, starts, min(cores, len(starts))))
    for span in spans:
        crc = 0
        for start, (_, crcs) in zip(starts, pieces, strict=True):
            if span in crcs:
                size = min(span.stop, start + FINGERPRINT_PIECE) - max(span.start, start)
                crc = zlib_ng.crc32_combine(crc, crcs[span], size)
        if crc == span.crc32:
            span.confirm()
    return xxhash.xxh3_128_hexdigest(b"".join(piece for piece, _ in pieces))


def small_fingerprint(data: bytes | bytearray) -> str:
    """Return the fingerprint of a file that is one piece."""
    return xxhash.xxh3_128_hexdigest(xxhash.xxh3_128_digest(data))


def md5_etags(path: str, stamp: Stamp) -> tuple[str, str]:
    """Return the etags that S3 and GCS would give the file, uploaded whole."""
    digest = storage.stored_md5(path) or _md5_of_parts(path, stamp, max(1, stamp.size))
    return digest.hex(), base64.b64encode(digest).decode()


def _has_etag(path: str, stamp: Stamp, etag: str) -> bool:
    """Tell whether a store would give the file this etag, uploaded whole or in parts of a usual size."""
    size, (digest, _, count) = stamp.size, etag.partition("-")
    if not count:
        return etag in md5_etags(path, stamp)
    sizes = (min(part, size) for part in _USUAL_PART_SIZES if str(-(-size // part)) == count)
    digests = (hashlib.md5(_md5_of_parts(path, stamp, part), usedforsecurity=False) for part in sizes)
    return any(found.hexdigest() == digest for found in digests)


@functools.lru_cache(maxsize=len(_USUAL_PART_SIZES))  # One file may be compared with many sources.
def _md5_of_parts(path: str, _stamp: Stamp, part_size: int) -> bytes:
    digests = []
    with storage.open_ranged(path) as file:
        for start in range(0, file.size, part_size):
            state, stop = hashlib.md5(usedforsecurity=False), min(start + part_size, file.size)
            for offset in range(start, stop, _REMOTE_BUFFER):
                state.update(bytes(file.read_at(offset, min(_REMOTE_BUFFER, stop - offset))))
            digests.append(state.digest())
    return b"".join(digests)
