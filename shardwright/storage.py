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
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, BinaryIO, cast
from urllib.parse import unquote

from shardwright.errors import ShardwrightError, UsageError
from shardwright.ranged_file import LocalFile, RangedFile, RemoteFile

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://([^/]*)")
_EXTRAS = {"s3": "s3", "gs": "gcs"}
_STREAM_BUFFER = 4 << 20
_UPLOAD_PART = 32 << 20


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
    with _remote(path) as (store, key):
        details = store.info(key)
    if details["type"] == "directory":
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    return _remote_info(path, details)


def exists(path: str) -> bool:
    if not is_remote(path):
        return os.path.exists(path)
    with _remote(path) as (store, key):
        return bool(store.exists(key))


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(path)
    with _remote(path) as (store, key):
        return bool(store.isdir(key))


def list_names(folder: str) -> list[str]:
    """The sorted names of what is directly in a folder; none if there is no such folder."""
    try:
        if not is_remote(folder):
            return sorted(os.listdir(folder))
        with _remote(folder) as (store, key):
            entries = [entry.rstrip("/") for entry in store.ls(key, detail=False)]
        return sorted(posixpath.basename(entry) for entry in entries if entry != key.rstrip("/"))
    except (FileNotFoundError, NotADirectoryError):
        return []


def list_files(folder: str, depth: int | None = None) -> list[FileInfo]:
    """Every file at most `depth` levels below a folder, sorted by path."""
    if is_remote(folder):
        with _remote(folder) as (store, key):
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
    return RemoteFile(path, stat(path).size, _remote)


def open_stream(path: str) -> BinaryIO:
    """Open a file to be read from start to end."""
    if not is_remote(path):
        return open(path, "rb")
    return io.BufferedReader(open_ranged(path), _STREAM_BUFFER)


def read_bytes(path: str) -> bytes:
    if not is_remote(path):
        with open(path, "rb") as file:
            return file.read()
    with _remote(path) as (store, key):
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
    if is_remote(path):
        with _upload(path, exclusive) as upload:
            yield upload
        return
    folder = os.path.dirname(path) or "."
    temporary = os.path.join(temporary_folder or folder, f".{uuid.uuid4().hex}.tmp")
    try:
        for needed in {folder, temporary_folder or folder}:
            os.makedirs(needed, exist_ok=True)
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        (_link_exclusively if exclusive else os.replace)(temporary, path)
    except OSError as error:
        if error.filename in (None, temporary):
            error.filename, error.filename2 = path, None
        raise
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
    with _remote(target) as (_, target_key), _remote(source) as (store, source_key):
        store.cp_file(source_key, target_key)
        store.rm_file(source_key)


def remove(path: str) -> None:
    """Delete a file if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if not is_remote(path):
            os.unlink(path)
            return
        with _remote(path) as (store, key):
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
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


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


@contextlib.contextmanager
def _upload(path: str, exclusive: bool) -> Iterator[BinaryIO]:
    with _remote(path) as (store, key):
        if exclusive:
            content = io.BytesIO()
            yield content
            store.pipe_file(key, content.getvalue(), mode="create")
            return
        file = store.open(key, "wb", block_size=_UPLOAD_PART, autocommit=False)
        try:
            yield cast(BinaryIO, file)
            file.close()
            file.commit()
        except BaseException:
            with contextlib.suppress(Exception):
                file.discard()
            file.closed = True  # Or the garbage collector would flush what is left.
            raise


@contextlib.contextmanager
def _remote(url: str) -> Iterator[tuple[Any, str]]:
    """The file system and key for a URL, with its client's many errors turned into OSError."""
    import fsspec

    scheme = url.partition("://")[0]
    try:
        store, key = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        fix = f"Install Shardwright with the '{_EXTRAS[scheme]}' extra." if scheme in _EXTRAS else str(error)
        raise UsageError(f"{url}: no driver for {scheme}:// is installed. {fix}") from error
    except ValueError as error:
        raise UsageError(f"{url}: {error}. Use a local path, s3://, gs:// or hdfs://.") from error
    try:
        yield store, key
    except (FileNotFoundError, FileExistsError) as error:
        code = errno.ENOENT if isinstance(error, FileNotFoundError) else errno.EEXIST
        raise OSError(code, os.strerror(code), error.filename or url) from error
    except OSError as error:
        if error.filename:
            raise
        raise OSError(error.errno or errno.EIO, error.strerror or str(error), url) from error
    except Exception as error:
        if isinstance(error, ShardwrightError) or type(error).__module__ == "builtins":
            raise
        raise OSError(errno.EIO, str(error), url) from error


def _remote_info(path: str, details: dict[str, Any]) -> FileInfo:
    changed = details.get("LastModified") or details.get("mtime") or 0
    seconds = changed.timestamp() if isinstance(changed, datetime) else float(changed)
    etag = details.get("ETag") or details.get("md5Hash") or details.get("etag")
    # Whole seconds, since a listing and a HEAD request differ in precision.
    return FileInfo(path, int(details["size"]), int(seconds) * 10**9, etag.strip('"') if etag else None)
