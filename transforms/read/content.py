"""Identifies a file by its content after decompression, so that `a.csv` and `a.csv.gz` are one source."""

import base64
import hashlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import xxhash

from shardwright.errors import SourceError
from shardwright.format.manifest import Stamp
from transforms.read.fingerprints import RunningFingerprint, with_fingerprint
from transforms.sources.common.streams import open_decompressed

_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".pklz")
_BUFFER = 1 << 20


class Prefix(NamedTuple):
    """The first `size` bytes of a file's content."""

    size: int
    digests: tuple[str, ...]  # Its fingerprint and, if asked for, the etags that S3 and GCS would give it.
    is_whole: bool


def is_compressed(path: str) -> bool:
    return path[-5:].lower().endswith(_SUFFIXES)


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
