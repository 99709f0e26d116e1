"""Describes source files, and tells whether their content is what it was."""

import base64
import functools
import hashlib
import posixpath
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xxhash

from shardwright.format.manifest import Stamp
from shardwright.io import storage
from shardwright.io.archive import is_archive_name
from shardwright.io.remote import REQUESTS_AT_ONCE
from shardwright.io.storage import FileInfo
from transforms.core.groups import GROUP_MARK, file_and_group, group_fingerprint
from transforms.core.parallel import map_in_order

SMALL_FILE = 1 << 20  # Up to this size a file is read at once, to be described and fingerprinted.
FINGERPRINT_PIECE = 64 << 20
ROWS_MARK = "rows:"  # The start of a fingerprint that covers only some rows of a joined table.
_FOLDER_MARK = "folder:"  # The start of a folder's etag.
_LITTER = re.compile(r"/(\.DS_Store|Thumbs\.db|\._[^/]*)$")  # File browsers leave these in any folder.
_BUFFER = 1 << 20
_REMOTE_BUFFER = 16 << 20
_USUAL_PART_SIZES = [size << 20 for size in (8, 5, 16, 50, 64, 100, 128, 10, 15, 32, 256, 512, 1024)]


class PathValue(NamedTuple):
    """Holds what a placeholder or a key=value folder stands for in one file's path."""

    name: str
    text: str | None  # None where a key=value folder is null or absent.
    whole: bool  # It is a whole number in the path of every file.
    is_partition: bool = False


class InputFile(NamedTuple):
    """A source file of this run. Its `key` is its path below `root`, and names it in the dataset."""

    root: str
    key: str
    stamp: Stamp
    split: str | None = None  # From {split} in its path.
    number: int = 0  # Its place among the files of this run.
    values: tuple[PathValue, ...] = ()
    partners: tuple[str, ...] = ()  # The paths of the other `source.files`, in their order.
    lacks: tuple[str, ...] = ()  # The keys of `source.files` that its split does without.
    group: str | None = None  # The HDF5 group that counts as this file. The key ends with it.
    problem: str | None = None  # Why the listing already knows it for a bad file.
    # These are set once all files are open. Samples are hashed into splits as those of the earliest.
    equal_to: str | None = None  # The key of the earliest equal source, which may be this one.
    equal_rows: Mapping[int, tuple[str, int]] | None = None  # By row: the earliest that loads equal files.
    equal_splits: Mapping[int, str] | None = None  # If stratified, by position: where the dataset has those.

    @property
    def path(self) -> str:
        """Return the path that names it in messages and in the manifest."""
        return f"{self.root}{self.key}" if self.root.endswith("/") else f"{self.root}/{self.key}"

    @property
    def location(self) -> str:
        """Return the path to open, which for a group is that of its file."""
        return self.path if self.group is None else self.path.removesuffix(GROUP_MARK + self.group)

    @property
    def is_folder(self) -> bool:
        """Tell whether it is a folder, whose members are all the files below it."""
        return _is_of_folder(self.stamp)

    def with_stamp(self, stamp: Stamp) -> "InputFile":
        return tuple.__new__(InputFile, (*self[:2], stamp, *self[3:]))  # Quicker than `_replace`.

    def with_longer_key(self) -> "InputFile":
        if storage.parent(self.root) == self.root:  # Told apart by the bucket's name.
            scheme, _, bucket = self.root.partition("://")
            if not bucket.strip("/"):
                return self
            return self._replace(root=f"{scheme}://", key=f"{bucket}/{self.key}")
        return self._replace(
            root=storage.parent(self.root), key=f"{posixpath.basename(self.root)}/{self.key}"
        )


def current_stamp(path: str) -> Stamp:
    try:
        info = storage.stat(file_and_group(path)[0])
    except IsADirectoryError:
        info = folder_info(path)
    return Stamp(info.size, info.mtime_ns, info.etag)


def folder_info(folder: str, files: Sequence[FileInfo] | None = None) -> FileInfo:
    """Describe a folder as one file: its members' total size and latest time, and an etag of their listing."""
    if is_archive_name(folder) and not storage.is_folder(folder):
        return storage.stat(folder)
    members = _members(folder, files)
    listing = repr([(file.path[len(folder) :], *file[1:]) for file in members]).encode()
    latest = max((file.mtime_ns for file in members), default=0)
    etag = _FOLDER_MARK + xxhash.xxh3_128_hexdigest(listing)
    return FileInfo(folder, sum(file.size for file in members), latest, etag)


def _members(folder: str, files: Sequence[FileInfo] | None = None) -> list[FileInfo]:
    return [file for file in files or storage.list_files(folder) if not _LITTER.search(file.path)]


def _is_of_folder(stamp: Stamp) -> bool:
    return stamp.etag is not None and stamp.etag.startswith(_FOLDER_MARK)


def is_as_listed(file: InputFile) -> bool:
    """Tell whether a source still has its listed size and time. Raises FileNotFoundError if it has gone.

    This is asked for each block, so a folder is listed again only after twenty times what that took.
    """
    if not file.is_folder:
        return is_untouched(file.stamp, storage.stat(file.location))
    due, start = _next_listing(file.path, file.stamp.etag), time.monotonic()
    if start >= due[0]:
        if not is_untouched(file.stamp, current_stamp(file.location)):
            return False
        due[0] = start + 20 * (time.monotonic() - start)
    return True


@functools.lru_cache(maxsize=64)
def _next_listing(_path: str, _etag: str | None) -> list[float]:
    return [0.0]


def with_fingerprint(path: str, stamp: Stamp, cores: int = 1) -> Stamp:
    """Add the file's fingerprint, unless it is a large object whose etag is a hash of its content already."""
    if (
        stamp.etag
        and stamp.size > SMALL_FILE
        and not _is_of_folder(stamp)
        and file_and_group(path)[1] is None
        and storage.stored_md5(path)
    ):
        return stamp
    return replace(stamp, fingerprint=fingerprint(path, cores))


def is_untouched(recorded: Stamp, now: Stamp | FileInfo) -> bool:
    return (recorded.size, recorded.mtime_ns, recorded.etag) == (now.size, now.mtime_ns, now.etag)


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
    location, group = file_and_group(path)
    if group is not None:
        return group_fingerprint(location, group)
    try:
        return _file_fingerprint(path, 1 if storage.is_in_archive(path) else cores)  # In order, for its CRC.
    except IsADirectoryError:
        paths = [file.path for file in _members(path)]
    digests = map_in_order(_file_fingerprint, paths, REQUESTS_AT_ONCE if storage.is_remote(path) else cores)
    members = [(member[len(path) :], digest) for member, digest in zip(paths, digests, strict=True)]
    return xxhash.xxh3_128_hexdigest(repr(members).encode())


def _file_fingerprint(path: str, cores: int = 1) -> str:
    with storage.open_ranged(path) as file:
        if 0 < file.size <= SMALL_FILE:
            return small_fingerprint(file.read_at(0, file.size))

        def digest(start: int) -> bytes:
            stop = min(start + FINGERPRINT_PIECE, file.size)
            buffer = np.empty(
                min(_REMOTE_BUFFER if storage.is_remote(path) else _BUFFER, stop - start), np.uint8
            )
            state = xxhash.xxh3_128()
            for offset in range(start, stop, len(buffer)):
                part = buffer[: stop - offset]
                file.gather([(offset, part)])
                state.update(part.data)
            return state.digest()

        starts = range(0, file.size, FINGERPRINT_PIECE)
        return xxhash.xxh3_128_hexdigest(b"".join(map_in_order(digest, starts, min(cores, len(starts)))))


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
