"""Reads and writes files by path or URL, handing each call to the backend for its kind of storage.

Every change to storage is one of `create`, `move`, `remove`, `remove_tree` and `sync_folder`.
Failures are OSError on every backend, and a refusal is a PermissionError.
A path may lead into a zip or tar archive, which can be listed and read like a folder.
Credentials come from the environment, never from a URL.
"""

import contextlib
import functools
import io
import os
import posixpath
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from operator import attrgetter
from types import MappingProxyType
from typing import Any, BinaryIO, TypeVar
from urllib.parse import unquote

from shardwright.errors import UsageError
from shardwright.io.backend import REQUESTS_AT_ONCE, Backend, NewFile, Reader
from shardwright.io.backend import FileInfo as FileInfo
from shardwright.io.local import LocalBackend
from shardwright.io.ranged_file import STREAM_BUFFER, MemoryFile, RangedFile, Watch, WatchedFile

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://([^/]*)")
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_LOCAL = LocalBackend()
_NO_FILES: Mapping[str, bytes] = MappingProxyType({})
_in_memory: ContextVar[Mapping[str, bytes | None]] = ContextVar("in_memory", default=_NO_FILES)
_watched: ContextVar[tuple[str | None, Watch | None]] = ContextVar("watched", default=(None, None))

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

join = posixpath.join


def _backend(path: str) -> Backend:
    if "://" not in path or not is_remote(path):
        return _LOCAL
    from shardwright.io import hdfs, remote  # Only now, as most runs meet no store.

    return hdfs.HdfsBackend() if path.startswith("hdfs://") else remote.RemoteBackend()


def _reader(path: str, *, fresh: bool = False) -> Reader:
    """Return the innermost archive that a path leads into, or else its backend."""
    for archive_at in _possible_archives(path.rpartition("/")[0]):
        if archive := archive_at(fresh):
            return archive
    return _backend(path)


@functools.lru_cache(1024)
def _possible_archives(folder: str) -> list[Callable[[bool], Reader | None]]:
    """Give a finder for each part of a folder's path that is named like an archive, the innermost first."""
    ends = [slash.start() for slash in re.finditer("/", f"{folder}/")]
    if not (paths := [folder[:end] for end in reversed(ends) if is_archive_name(folder[:end])]):
        return []
    from shardwright.io.archive import archive_at

    return [functools.partial(archive_at, path, _reader) for path in paths]


def is_archive_name(path: str) -> bool:
    return path[-8:].lower().endswith(_ARCHIVE_SUFFIXES)


def is_in_archive(path: str) -> bool:
    return not isinstance(_reader(path), type(_backend(path)))


def is_os_path(path: str) -> bool:
    """Tell whether a library can open the path by itself: it is no URL, and leads into no archive."""
    return _reader(path) is _LOCAL


def is_remote(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def absolute(path: str | os.PathLike[str], base: str | None = None) -> str:
    """Normalise a path or URL as the other functions take it. `base` anchors a relative path."""
    text = os.fspath(path)
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    if not is_remote(text):
        text = os.path.expanduser(text)
        if base is None or os.path.isabs(text) or not is_remote(base):
            return os.path.abspath(os.path.join(base or "", text))
        text = join(base, text)
    url = _URL.match(text)
    assert url is not None
    if ":" in url[2].rpartition("@")[0]:
        raise UsageError(f"a {url[1]}:// URL holds a password. Put credentials in the environment instead.")
    return _url_of(url, posixpath.normpath("/" + text[url.end() :].lstrip("/")))


def _url_of(top: re.Match[str], path: str) -> str:
    # Without a host the top keeps its slash, as in hdfs:///, or a name joined to it would become the host.
    return top[0] + (path.rstrip("/") or ("" if top[2] else "/"))


def parent(path: str) -> str:
    """Return the folder that holds `path`. The top of a file system or bucket is its own parent."""
    url = _URL.match(path)
    if url is None:
        return posixpath.dirname(path)
    return path if url[0] == path else _url_of(url, posixpath.dirname(path[url.end() :]))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def real_path(path: str) -> str:
    return _reader(path).real_path(path)


def stat(path: str) -> FileInfo:
    return _reader(path, fresh="://" not in path).stat(path)


def exists(path: str) -> bool:
    return _reader(path).exists(path)


def is_folder(path: str) -> bool:
    return _reader(path).is_folder(path)


def list_names(folder: str) -> list[str]:
    """List the sorted names of what is directly in a folder; none if there is no such folder."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return sorted(_reader(f"{folder}/", fresh=True).list_names(folder))
    return []


def list_files(folder: str, depth: int | None = None) -> list[FileInfo]:
    """List every file at most `depth` levels below a folder, sorted by path."""
    return sorted(_reader(f"{folder}/", fresh=True).list_files(folder, depth), key=attrgetter("path"))


def open_ranged(path: str) -> RangedFile:
    """Open a file for scattered reads. A remote one fetches little more than what is asked for."""
    data = _in_memory.get().get(path)
    file = MemoryFile(path, data) if data else _reader(path).open_ranged(path)
    watched, watch = _watched.get()
    return WatchedFile(file, watch) if watch and path == watched else file


def open_stream(path: str) -> BinaryIO:
    """Open a file to be read from start to end."""
    if path == _watched.get()[0]:
        return io.BufferedReader(open_ranged(path), STREAM_BUFFER if is_remote(path) else 64 << 10)
    data = _in_memory.get().get(path)
    return io.BufferedReader(io.BytesIO(data)) if data else _reader(path).open_stream(path)


def read_bytes(path: str) -> bytes:
    return _in_memory.get().get(path) or _reader(path).read_bytes(path)


def in_memory(path: str) -> bytes | None:
    """Return the bytes of a file if `served_from_memory` has them."""
    return _in_memory.get().get(path)


def read_source(path: str) -> bytes:
    """Read an input file whole, and refuse it if `open_ranged` would."""
    if path.startswith(("gs://", "gcs://")):  # GCS unpacks a gzip-encoded object that is fetched whole.
        open_ranged(path).close()
    return read_bytes(path)


def gather(path: str, pieces: Sequence[tuple[int, memoryview]]) -> None:
    """Fill each view of bytes from its offset in a file. Raises OSError if the file ends first."""
    _reader(path).gather(path, pieces)


@contextlib.contextmanager
def served_from_memory(
    path: str, data: bytes | None, others: Mapping[str, bytes] = _NO_FILES
) -> Iterator[None]:
    """Within the block, this thread gets `data` when it opens the file, and makes no request for it."""
    token = _in_memory.set({path: data, **others})
    try:
        yield
    finally:
        _in_memory.reset(token)


@contextlib.contextmanager
def watching_reads(path: str, watch: Watch) -> Iterator[None]:
    """Call `watch(offset, bytes)` for all that is read of a file which this thread opens within the block."""
    token = _watched.set((path, watch))
    try:
        yield
    finally:
        _watched.reset(token)


def create(
    path: str, *, exclusive: bool = False, durable: bool = True, temporary_folder: str | None = None
) -> NewFile:
    """Write a file that appears whole, when the block ends without an error, or not at all.

    `exclusive` raises FileExistsError rather than replace a file; on an object store it is meant for small
    files. `durable` syncs the content first; `sync_folder` does the same for the name. A killed process
    can leave a `.tmp` file, beside `path` or in `temporary_folder`.
    """
    temporary = join(temporary_folder or parent(path) or ".", f".{uuid.uuid4().hex}.tmp")
    return _backend(path).create(path, temporary, exclusive=exclusive, durable=durable)


def write_bytes(path: str, data: bytes, **options: Any) -> None:
    """Write a whole file, with the options of `create`."""
    with create(path, **options) as file:
        file.write(data)


def move(source: str, target: str) -> None:
    """Give a file another name, replacing what had it. On an object store this is a copy and a delete."""
    _backend(source).move(source, target)


def remove(path: str) -> None:
    """Delete a file if it is there."""
    with contextlib.suppress(FileNotFoundError):
        _backend(path).remove(path)


def remove_tree(folder: str) -> None:
    """Delete a folder and all in it, if it is there."""
    _backend(folder).remove_tree(folder)


def remove_empty_folders(folder: str, up_to: str) -> None:
    """Delete `folder`, and its parents below `up_to`, for as long as they are empty."""
    while folder != up_to and is_within(folder, up_to) and _backend(folder).remove_if_empty(folder):
        folder = parent(folder)


def sync_folder(folder: str) -> None:
    """Make the names in a folder survive a power cut."""
    _backend(folder).sync_folder(folder)


def stored_md5(path: str) -> bytes | None:
    """Return the MD5 that an object's etag stands for. Multipart, KMS and composite objects have none."""
    return _reader(path).stored_md5(path)


def free_bytes(path: str) -> int | None:
    """Return the room on the device that holds `path`, or would hold it. None if it is remote or unknown."""
    return _backend(path).free_bytes(path)


def map_requests(place: str, request: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Make a request for each item. If `place` is remote, several are under way at once."""
    if not is_remote(place):
        return list(map(request, items))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(request, items))
