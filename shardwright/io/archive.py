"""Serves a zip or tar archive as a read-only folder: `data.zip/cat/1.jpg` is a path like any other."""

import bisect
import errno
import functools
import importlib
import io
import os
import struct
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from shardwright.errors import SourceError, size_text
from shardwright.io.archive_index import Member, by_name, tar_entries, zip_entries
from shardwright.io.backend import FileInfo, Reader
from shardwright.io.inflated import GZIP, RAW, Inflated
from shardwright.io.ranged_file import STREAM_BUFFER, RangedFile, bytes_of, ended_early

MOST_UNPACKED = 256 << 20  # Of a tar under bzip2 or xz, which can only be read from its start.
_INFLATED_AT_ONCE = 4 << 20
_OPEN_ARCHIVES = 4
_CACHED_MEMBERS = 400_000  # Of about 250 bytes each.
# For so long an archive is read without a look at whether it has changed. `stat` always looks at a local one.
_LOCAL_SECONDS, _REMOTE_SECONDS = 0.005, 1.0

_Read = Callable[[int, int], bytes]  # From an offset and a size to bytes, which are fewer only at the end.
_archives: dict[str, "Archive"] = {}


def archive_at(path: str, reader_of: Callable[[str], Reader], fresh: bool) -> "Archive | None":
    """Return the archive of that path, or None if it is no file. `fresh` always asks if it has changed."""
    known, now = _archives.get(path), time.monotonic()
    if known and not fresh and now < known.checked + (_REMOTE_SECONDS if "://" in path else _LOCAL_SECONDS):
        return known
    reader = reader_of(path)
    try:
        info = reader.stat(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    if not known or known.info != info:
        _remember(known := Archive(info, reader))
    known.checked = now
    return known


def _remember(archive: "Archive") -> None:
    """Cache an archive's index, and forget the oldest once they hold too many members."""
    _archives.pop(archive.info.path, None)
    _archives[archive.info.path] = archive
    count = 0
    for number, (path, each) in enumerate(reversed(_archives.copy().items())):
        count += len(each.members) + 100
        if count > _CACHED_MEMBERS and number >= _OPEN_ARCHIVES:
            _archives.pop(path, None)


class Archive(Reader):
    """One version of an archive. Its members have its time, since theirs need not change with their bytes."""

    def __init__(self, info: FileInfo, reader: Reader) -> None:
        self.info, self.reader, self.checked = info, reader, 0.0
        self._start = len(info.path) + 1
        try:
            with reader.open_ranged(info.path) as file:
                if file.read_at(0, 4) in (b"PK\3\4", b"PK\5\6"):
                    self.members = by_name(zip_entries(file))
                else:
                    read = _contents(self)
                    self.members = by_name(tar_entries(_reading_ahead(read) if "://" in info.path else read))
        except SourceError as error:
            raise SourceError(f"{info.path}: {error}") from None
        self._names = sorted(self.members)

    def real_path(self, path: str) -> str:
        return f"{self.reader.real_path(self.info.path)}/{path[self._start :]}"

    def stat(self, path: str) -> FileInfo:
        return self._info(path, self._member(path))

    def is_folder(self, path: str) -> bool:
        return bool(self._below(path))

    def list_names(self, folder: str) -> list[str]:
        start = len(self._prefix(folder))
        return list({self._names[n][start:].partition("/")[0] for n in self._below(folder)})

    def list_files(self, folder: str, depth: int | None) -> list[FileInfo]:
        slashes, below = self._prefix(folder).count("/"), self._below(folder)
        return [
            self._info(f"{self.info.path}/{name}", self.members[name])
            for name in self._names[below.start : below.stop]
            if depth is None or name.count("/") - slashes < depth
        ]

    def open_ranged(self, path: str) -> RangedFile:
        member = self._readable(path)
        return _MemberFile(path, member, self._reader_of(member))

    def open_stream(self, path: str) -> BinaryIO:
        return io.BufferedReader(self.open_ranged(path), 64 << 10)

    def read_bytes(self, path: str) -> bytes:
        member = self._readable(path)
        if member.crc is None:  # A tar has its members' bytes as they are.
            data = _contents(self)(member.offset, member.size)
        else:
            data = self._reader_of(member)(0, member.size)
        if len(data) != member.size:
            raise ended_early(path, member.size)
        if member.crc is not None:
            _check_crc(member, zlib.crc32(data))
        return data

    def gather(self, path: str, pieces: Sequence[tuple[int, memoryview]]) -> None:
        if len(pieces) == 1 and (pieces[0][0], len(pieces[0][1])) == (0, self._member(path).size):
            pieces[0][1][:] = self.read_bytes(path)
        else:
            super().gather(path, pieces)

    def _info(self, path: str, member: Member) -> FileInfo:
        etag = self.info.etag and f"{self.info.etag}-at-{member.offset}"
        return tuple.__new__(FileInfo, (path, member.size, self.info.mtime_ns, etag))

    def _prefix(self, folder: str) -> str:
        return f"{folder.rstrip('/')}/"[self._start :]

    def _below(self, folder: str) -> range:
        """Return the positions of a folder's members among the sorted names."""
        prefix = self._prefix(folder)
        return range(*(bisect.bisect_left(self._names, text) for text in (prefix, prefix + "\U0010ffff")))

    def _member(self, path: str) -> Member:
        if member := self.members.get(path[self._start :]):
            return member
        number = errno.EISDIR if self.is_folder(path) else errno.ENOENT
        raise OSError(number, os.strerror(number), path)

    def _readable(self, path: str) -> Member:
        if (member := self._member(path)).problem:
            raise SourceError(f"{member.problem}. Unpack the archive, or pack it again.")
        return member

    def _reader_of(self, member: Member) -> _Read:
        read, start = _contents(self), member.offset
        if member.crc is not None:
            if len(header := read(start, 30)) < 30 or header[:4] != b"PK\3\4":
                raise SourceError("its header in the zip archive is damaged. Fetch the archive again.")
            start += 30 + sum(struct.unpack_from("<HH", header, 26))
        if member.deflated_size is None:
            return lambda offset, size: read(start + offset, size)
        inflated = _inflated if member.size > _INFLATED_AT_ONCE else _inflated.__wrapped__
        return inflated(self, start, start + member.deflated_size).read


@functools.lru_cache(_OPEN_ARCHIVES)
def _file(archive: Archive) -> RangedFile:
    return archive.reader.open_ranged(archive.info.path)


@functools.lru_cache(_OPEN_ARCHIVES)
def _inflated(archive: Archive, start: int, stop: int) -> Inflated:
    return Inflated(_file(archive), start, stop, RAW)


@functools.lru_cache(_OPEN_ARCHIVES)
def _contents(archive: Archive) -> _Read:
    """Return a function that reads an archive's bytes, after any compression of the whole."""
    file = _file(archive)
    head = file.read_at(0, 10)
    if head.startswith(b"\x1f\x8b"):
        return Inflated(file, 0, file.size, GZIP).read
    if not (module := "bz2" if head[4:] == b"1AY&SY" else "lzma" if head.startswith(b"\xfd7zXZ") else None):
        return file.bytes_at
    library = importlib.import_module(module)
    try:
        with archive.reader.open_stream(archive.info.path) as packed, library.open(packed) as stream:
            data = stream.read(MOST_UNPACKED + 1)
    except (EOFError, getattr(library, "LZMAError", OSError)) as error:
        raise SourceError(f"its compressed data is cut short or damaged ({error}). Fetch it again.") from None
    if len(data) > MOST_UNPACKED:
        raise SourceError(
            f"bzip2 and xz cannot be read in parts, and it holds more than the limit of "
            f"{size_text(MOST_UNPACKED)}. Decompress it to a plain .tar."
        )
    return lambda offset, size: data[offset : offset + size]


def _reading_ahead(read: _Read) -> _Read:
    """Serve small reads that are near each other from one request."""
    start, window = 0, b""

    def read_ahead(offset: int, size: int) -> bytes:
        nonlocal start, window
        if not start <= offset <= start + len(window) - size:
            is_near = offset - start < len(window) + STREAM_BUFFER // 4
            start, window = offset, read(offset, max(size, STREAM_BUFFER if is_near else 0))
        return window[offset - start : offset - start + size]

    return read_ahead


def _check_crc(member: Member, crc: int) -> None:
    if crc != member.crc:
        raise SourceError("its checksum in the zip archive does not match. Fetch the archive again.")


class _MemberFile(RangedFile):
    """Checks a zip member's CRC when it is read from start to end, as for its fingerprint."""

    def __init__(self, path: str, member: Member, read: _Read) -> None:
        super().__init__(path, member.size)
        self._member, self._read = member, read
        self._checked = (0, 0)  # So many bytes from the start, and their CRC.

    def gather(self, pieces: Sequence[tuple[int, Any]]) -> None:
        for offset, buffer in pieces:
            view = bytes_of(buffer)
            data = self._read(offset, max(0, min(len(view), self.size - offset)))
            if len(data) != len(view):
                raise ended_early(self.path, offset + len(view))
            view[:] = data
            done, crc = self._checked
            if self._member.crc is not None and offset == done:
                done, crc = self._checked = done + len(data), zlib.crc32(data, crc)
                if done == self.size:
                    _check_crc(self._member, crc)
