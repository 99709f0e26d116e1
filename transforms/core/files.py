"""Describes sources, which are files or folders, and tells whether they have been touched."""

import functools
import posixpath
import re
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import xxhash

from shardwright.format.manifest import Stamp
from shardwright.io import storage
from shardwright.io.storage import FileInfo, is_archive_name

SMALL_FILE = 1 << 20  # Up to this size a file is read at once, to be described and fingerprinted.
GROUP_MARK = "#/"  # Before a part of a file that counts as a source, as in demos.hdf5#/data/demo_0.
ROWS_MARK = "rows:"  # The start of a fingerprint that covers only some rows of a joined table.
_FOLDER_MARK = "folder:"  # The start of a folder's etag.
_LITTER = re.compile(r"/(\.DS_Store|Thumbs\.db|\._[^/]*)$")  # File browsers leave these in any folder.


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
        return is_of_folder(self.stamp)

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


def file_and_group(path: str) -> tuple[str, str | None]:
    """Separate a source's path into the file, and the group if it names one."""
    file = path
    while GROUP_MARK in file:  # A folder may be named C#, so only the storage can tell.
        file = file.rpartition(GROUP_MARK)[0]
        if storage.exists(file) and not storage.is_folder(file) and not storage.exists(path):
            return file, path[len(file) + len(GROUP_MARK) :]
    return path, None


def current_stamp(path: str) -> Stamp:
    try:
        info = storage.stat(file_and_group(path)[0])
    except IsADirectoryError:
        info = folder_info(path)
    return Stamp(info.size, info.mtime_ns, info.etag)


def folder_info(folder: str, files: Sequence[FileInfo] | None = None) -> FileInfo:
    """Describe a folder as one file: its members' total size and latest time, and their listing as etag."""
    if is_archive_name(folder) and not storage.is_folder(folder):
        return storage.stat(folder)
    members = members_of(folder, files)
    listing = repr([(file.path[len(folder) :], *file[1:]) for file in members]).encode()
    latest = max((file.mtime_ns for file in members), default=0)
    etag = _FOLDER_MARK + xxhash.xxh3_128_hexdigest(listing)
    return FileInfo(folder, sum(file.size for file in members), latest, etag)


def members_of(folder: str, files: Sequence[FileInfo] | None = None) -> list[FileInfo]:
    """List the files that make up a folder. `files` are all that lie below it, if they are known."""
    return [file for file in files or storage.list_files(folder) if not _LITTER.search(file.path)]


def is_of_folder(stamp: Stamp) -> bool:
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


def is_untouched(recorded: Stamp, now: Stamp | FileInfo) -> bool:
    return (recorded.size, recorded.mtime_ns, recorded.etag) == (now.size, now.mtime_ns, now.etag)
