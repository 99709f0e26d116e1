"""Files by path or URL. Local paths use the OS directly; s3://, gs:// and hdfs:// go through fsspec.

Every change to storage is one of `create`, `move`, `remove`, `remove_tree` and `sync_folder`.
Failures are OSError on every backend. Credentials come from the environment, never from a URL.
"""

import contextlib
import errno
import io
import os
import posixpath
import re
import shutil
import stat as stat_module
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from typing import Any, BinaryIO, TypeVar
from urllib.parse import unquote

from shardwright.errors import UsageError
from shardwright.io.object_store import connect, upload
from shardwright.io.ranged_file import LocalFile, RangedFile, RemoteFile

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://([^/]*)")
_STREAM_BUFFER = 4 << 20
_REQUESTS_AT_ONCE = 16

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class FileInfo:
    path: str
    size: int
    mtime_ns: int
    etag: str | None = None


def is_remote(path: str) -> bool:
    return _URL.match(path) is not None


def absolute(path: str | os.PathLike[str], base: str | None = None) -> str:
    """The one spelling of a path or URL that the other functions take. `base` anchors a relative path."""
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
    return url[0] + posixpath.normpath("/" + text[url.end() :].lstrip("/")).rstrip("/")


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def real_path(path: str) -> str:
    return path if is_remote(path) else os.path.realpath(path)


def parent(path: str) -> str:
    """The folder that holds `path`. The top of a file system or bucket is its own parent."""
    return path if _URL.fullmatch(path) else posixpath.dirname(path)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def stat(path: str) -> FileInfo:
    if not is_remote(path):
        status = os.stat(path)
        if stat_module.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        return FileInfo(path, status.st_size, status.st_mtime_ns)
    with connect(path) as (store, key):
        details = store.info(key)
    if details["type"] == "directory":
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    return _remote_info(path, details)


def exists(path: str) -> bool:
    if not is_remote(path):
        return os.path.exists(path)
    with connect(path) as (store, key):
        return bool(store.exists(key))


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(path)
    with connect(path) as (store, key):
        return bool(store.isdir(key))


def list_names(folder: str) -> list[str]:
    """The sorted names of what is directly in a folder; none if there is no such folder."""
    try:
        if not is_remote(folder):
            return sorted(os.listdir(folder))
        with connect(folder) as (store, key):
            entries = [entry.rstrip("/") for entry in store.ls(key, detail=False)]
        return sorted(posixpath.basename(entry) for entry in entries if entry != key.rstrip("/"))
    except (FileNotFoundError, NotADirectoryError):
        return []


def list_files(folder: str, depth: int | None = None) -> list[FileInfo]:
    """Every file at most `depth` levels below a folder, sorted by path."""
    if is_remote(folder):
        with connect(folder) as (store, key):
            found = store.find(key, maxdepth=depth, detail=True)
        prefix = key.rstrip("/") + "/"
        files = [
            _remote_info(join(folder, name.removeprefix(prefix)), details)
            for name, details in found.items()
            if name.startswith(prefix) and not name.endswith("/")
        ]
    else:
        files = list(_walk(folder, depth, frozenset())) if os.path.isdir(folder) else []
    return sorted(files, key=lambda file: file.path)


def open_ranged(path: str) -> RangedFile:
    """Open a file for scattered reads. A remote one fetches little more than what is asked for."""
    if not is_remote(path):
        return LocalFile(path)
    return RemoteFile(path, stat(path).size, connect)


def open_stream(path: str) -> BinaryIO:
    """Open a file to be read from start to end."""
    if not is_remote(path):
        return open(path, "rb")
    return io.BufferedReader(open_ranged(path), _STREAM_BUFFER)


def read_bytes(path: str) -> bytes:
    if not is_remote(path):
        with open(path, "rb") as file:
            return file.read()
    with connect(path) as (store, key):
        return bytes(store.cat_file(key))


@contextlib.contextmanager
def create(
    path: str, *, exclusive: bool = False, durable: bool = True, temporary_folder: str | None = None
) -> Iterator[BinaryIO]:
    """Write a file that appears whole, when the block ends without an error, or not at all.

    `exclusive` raises FileExistsError rather than replace a file; on an object store it is meant for small
    files. `durable` syncs the content first; `sync_folder` does the same for the name. A killed process
    can leave a `.tmp` file, beside `path` or in `temporary_folder`.
    """
    folder = parent(path) or "."
    temporary = join(temporary_folder or folder, f".{uuid.uuid4().hex}.tmp")
    if is_remote(path):
        with upload(path, exclusive, temporary) as file:
            yield file
        return
    try:
        with _about(path, temporary):
            for needed in {folder, temporary_folder or folder}:
                os.makedirs(needed, exist_ok=True)
            raw = _NewFile(temporary, path)
        with raw:  # After an error, what is still in the buffer is dropped.
            file = io.BufferedWriter(raw)
            yield file
            with _about(path, temporary):
                file.flush()
                if durable:
                    os.fsync(raw.fileno())
                file.close()
                (_link_exclusively if exclusive else os.replace)(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def write_bytes(
    path: str,
    data: bytes,
    *,
    exclusive: bool = False,
    durable: bool = True,
    temporary_folder: str | None = None,
) -> None:
    with create(path, exclusive=exclusive, durable=durable, temporary_folder=temporary_folder) as file:
        file.write(data)


def move(source: str, target: str) -> None:
    """Give a file another name, replacing what had it. On an object store this is a copy and a delete."""
    if not is_remote(source):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)
        return
    with connect(target) as (_, target_key), connect(source) as (store, source_key):
        store.cp_file(source_key, target_key)
        store.rm_file(source_key)


def remove(path: str) -> None:
    """Delete a file if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if not is_remote(path):
            os.unlink(path)
            return
        with connect(path) as (store, key):
            store.rm_file(key)


def remove_tree(folder: str) -> None:
    """Delete a folder and all in it, if it is there."""
    if is_remote(folder):
        for file in list_files(folder):
            remove(file.path)
    elif os.path.lexists(folder):
        shutil.rmtree(folder)


def remove_empty_folders(folder: str, up_to: str) -> None:
    """Delete `folder`, and its parents below `up_to`, for as long as they are empty."""
    while not is_remote(folder) and folder != up_to and is_within(folder, up_to):
        try:
            os.rmdir(folder)
        except FileNotFoundError:
            pass
        except OSError:
            return
        folder = parent(folder)


def sync_folder(folder: str) -> None:
    """Make the names in a folder survive a power cut."""
    if is_remote(folder):
        return
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # A folder above the output, which we may enter but not list.
        return
    try:
        with _about(folder):
            os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def map_requests(place: str, request: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Like `map`. On an object store, where each request has to wait, several are under way at once."""
    if not is_remote(place):
        return list(map(request, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(request, items))


class _NewFile(io.FileIO):
    """Names itself in its errors, so that a full disk is not taken for a fault of the file being read."""

    def __init__(self, temporary: str, path: str) -> None:
        super().__init__(temporary, "xb")
        self._path = path

    def write(self, data: Any) -> int:
        with _about(self._path):
            return super().write(data)


@contextlib.contextmanager
def _about(path: str, temporary: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.filename in (None, temporary):
            error.filename, error.filename2 = path, None
        raise


def _link_exclusively(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        # No hard links here (exFAT, many FUSE mounts): the caller's lock has to be enough.
        if os.path.exists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target) from None
        os.replace(source, target)


def _walk(folder: str, depth: int | None, ancestors: frozenset[tuple[int, int]]) -> Iterator[FileInfo]:
    status = os.stat(folder)
    identity = (status.st_dev, status.st_ino)
    if identity in ancestors:  # A link back up the tree.
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):  # Deleted since it was listed.
                if entry.is_file():
                    status = entry.stat()
                    yield FileInfo(entry.path, status.st_size, status.st_mtime_ns)
                elif entry.is_dir():
                    if depth != 1:
                        yield from _walk(entry.path, depth and depth - 1, ancestors | {identity})
                elif entry.is_symlink():  # Listed, so that whoever opens it reports the broken link.
                    yield FileInfo(entry.path, 0, 0)


def _remote_info(path: str, details: dict[str, Any]) -> FileInfo:
    changed = details.get("LastModified") or details.get("mtime") or 0
    seconds = changed.timestamp() if isinstance(changed, datetime) else float(changed)
    etag = details.get("ETag") or details.get("md5Hash") or details.get("etag")
    # Whole seconds, since a listing and a HEAD request differ in precision.
    return FileInfo(path, int(details["size"]), int(seconds) * 10**9, etag.strip('"') if etag else None)
