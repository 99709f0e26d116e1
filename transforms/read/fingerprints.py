"""Hashes the content of files, folders and groups, and tells whether it is what it was.

A compressed file is also known by its content after decompression, so `a.csv` and `a.csv.gz` are one source.
"""

import base64
import contextlib
import functools
import hashlib
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xxhash
from zlib_ng import zlib_ng

from shardwright.errors import SourceError
from shardwright.format.manifest import Stamp
from shardwright.io import storage
from shardwright.io.backend import REQUESTS_AT_ONCE
from transforms.core.files import (
    ROWS_MARK,
    SMALL_FILE,
    InputFile,
    current_stamp,
    file_and_group,
    is_of_folder,
    members_of,
)
from transforms.core.parallel import map_in_order
from transforms.sources.api import ArraySource, Checksummed
from transforms.sources.common.streams import open_decompressed
from transforms.sources.registry import detect_format, formats

_COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".pklz")
FINGERPRINT_PIECE = 64 << 20
_BUFFER = 1 << 20
_REMOTE_BUFFER = 16 << 20
_USUAL_PART_SIZES = [size << 20 for size in (8, 5, 16, 50, 64, 100, 128, 10, 15, 32, 256, 512, 1024)]


class Hasher:
    """Fingerprints one input and the files that it links to, where it can in a read that happens anyway.

    Small files are read here, once: open them within `from_memory`. Open a large one within `watching`.
    """

    def __init__(self, file: InputFile, cores: int) -> None:
        self._file, self._cores = file, cores
        self._is_file = is_file = file.group is None and not (file.problem or file.is_folder)
        self._data = storage.read_source(file.path) if is_file and 0 < file.stamp.size <= SMALL_FILE else None
        self._running: RunningFingerprint | None = None
        self._partners: dict[str, bytes] = {}
        self._linked: dict[str, Stamp] = {}
        for path in file.partners if is_file else ():
            with contextlib.suppress(OSError, SourceError):  # Whoever opens it is told.
                _, size, mtime_ns, etag = storage.stat(path)
                if 0 < size <= SMALL_FILE and not is_compressed(path):
                    data = self._partners[path] = storage.read_source(path)
                    self._linked[path] = Stamp(size, mtime_ns, etag, _small_fingerprint(data))

    def from_memory(self) -> AbstractContextManager[None]:
        return storage.served_from_memory(self._file.path, self._data, self._partners)

    def watching(self) -> AbstractContextManager[None]:
        """Hash a large file on the way, in case its format reads it whole, as CSV does."""
        file = self._file
        # An object and a member of an archive may have a checksum of their own.
        if self._data or not self._is_file or file.stamp.etag or storage.is_in_archive(file.path):
            return contextlib.nullcontext()
        self._running = RunningFingerprint()
        return storage.watching_reads(file.path, self._running.add)

    def stamp(self, source: ArraySource, names: list[str]) -> Stamp:
        """Return the input's stamp. If that takes a read, it also compares the checksums of these fields."""
        file, stamp = self._file, self._file.stamp
        if self._data:
            found = _small_fingerprint(self._data)
        elif self._running and 0 < self._running.size == stamp.size:
            found = self._running.hexdigest()
        elif not (is_compressed(file.key) or file.group) and (spans := source.checksummed(names)):
            found = _file_fingerprint(file.path, self._cores, spans)
        else:
            return with_content(file.path, stamp, self._cores)
        return with_decompressed(file.path, Stamp(stamp.size, stamp.mtime_ns, stamp.etag, found))

    def linked_stamp(self, path: str) -> Stamp:
        if path not in self._linked:
            self._linked[path] = _shared_stamp(path, current_stamp(path))
        return self._linked[path]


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
        return _file_fingerprint(path, cores)
    except IsADirectoryError:
        paths = [file.path for file in members_of(path)]
    digests = map_in_order(_file_fingerprint, paths, REQUESTS_AT_ONCE if storage.is_remote(path) else cores)
    members = [(member[len(path) :], digest) for member, digest in zip(paths, digests, strict=True)]
    return xxhash.xxh3_128_hexdigest(repr(members).encode())


def _file_fingerprint(path: str, cores: int = 1, spans: Sequence[Checksummed] = ()) -> str:
    """Hash one file. In the same read, confirm those spans that have their CRC."""
    cores = 1 if storage.is_in_archive(path) else cores  # A member is read in order, for its own CRC.
    with storage.open_ranged(path) as file:
        if 0 < file.size <= SMALL_FILE:
            return _small_fingerprint(file.read_at(0, file.size))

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


def _small_fingerprint(data: bytes | bytearray) -> str:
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


class Prefix(NamedTuple):
    """The first `size` bytes of a file's content."""

    size: int
    digests: tuple[str, ...]  # Its fingerprint and, if asked for, the etags that S3 and GCS would give it.
    is_whole: bool


def is_compressed(path: str) -> bool:
    return path[-5:].lower().endswith(_COMPRESSED_SUFFIXES)


def without_compression(path: str) -> str:
    return path.rpartition(".")[0] if is_compressed(path) else path


def content_of(stamp: Stamp) -> tuple[int, str]:
    """Return the size and the best digest that a stamp has of a file's content."""
    return stamp.decompressed or (stamp.size, stamp.fingerprint or stamp.etag or "")


def row_digest(stamps: Sequence[Stamp | None]) -> bytes:
    """Digest the files that one row of a table loads into 8 bytes, which are 0 if it loads none."""
    contents = [content_of(stamp)[1] if stamp else "" for stamp in stamps]
    return xxhash.xxh3_64_digest(" ".join(contents).encode()) if any(contents) else bytes(8)


def with_content(path: str, stamp: Stamp, cores: int = 1) -> Stamp:
    """Add the fingerprint of a file's bytes and, if it is compressed, that of its content."""
    return with_decompressed(path, with_fingerprint(path, stamp, cores))


_shared_stamp = functools.lru_cache(16)(with_content)  # All sources may link to one large table.


def with_decompressed(path: str, stamp: Stamp) -> Stamp:
    """Add the size and fingerprint of a compressed file's content."""
    if not is_compressed(path):
        return stamp
    whole = next(prefixes(path, [sys.maxsize]), None)
    return replace(stamp, decompressed=(whole.size, whole.digests[0])) if whole else stamp


def prefixes(path: str, sizes: Iterable[int], *, etags: bool = False) -> Iterator[Prefix]:
    """Hash a file's content in one pass, and yield the digests at each of the ascending `sizes`.

    If the content ends before the last size, the last result is the whole. A damaged stream gives no more.
    """
    running, md5 = RunningFingerprint(), hashlib.md5(usedforsecurity=False)
    try:
        with open_decompressed(path) as stream:
            for size in sizes:
                while data := stream.read(min(_BUFFER, size - running.size)):
                    running.add(running.size, memoryview(data))
                    md5.update(data if etags else b"")
                as_etags = (md5.hexdigest(), base64.b64encode(md5.digest()).decode()) if etags else ()
                is_whole = not stream.peek(1)  # type: ignore[attr-defined]
                yield Prefix(running.size, (running.hexdigest(), *as_etags), is_whole)
                if is_whole:
                    return
    except SourceError:  # Whoever reads the file's samples reports the damage.
        return
