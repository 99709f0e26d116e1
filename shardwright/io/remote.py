"""Implements s3://, gs:// and hdfs:// through fsspec, and turns the clients' errors into OSError."""

import contextlib
import errno
import functools
import io
import os
import posixpath
from collections.abc import Iterator
from datetime import datetime
from typing import Any, BinaryIO, cast

from shardwright.errors import ShardwrightError, UsageError
from shardwright.io.backend import Backend, FileInfo, NewFile
from shardwright.io.ranged_file import RangedFile, Ranges, RemoteFile, ended_early

REQUESTS_AT_ONCE = 16
_EXTRAS = {"s3": "s3", "gs": "gcs"}
_UPLOAD_PART = 32 << 20
_STREAM_BUFFER = 4 << 20


class RemoteBackend(Backend):
    def real_path(self, path: str) -> str:
        return path

    def stat(self, path: str) -> FileInfo:
        with _connect(path) as (store, key):
            details = store.info(key)
        if details["type"] == "directory":
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        return _file_info(path, details)

    def exists(self, path: str) -> bool:
        with _connect(path) as (store, key):
            return bool(store.exists(key))

    def is_folder(self, path: str) -> bool:
        with _connect(path) as (store, key):
            return bool(store.isdir(key))

    def list_names(self, folder: str) -> list[str]:
        with _connect(folder) as (store, key):
            entries = [entry.rstrip("/") for entry in store.ls(key, detail=False)]
        return [posixpath.basename(entry) for entry in entries if entry != key.rstrip("/")]

    def list_files(self, folder: str, depth: int | None) -> list[FileInfo]:
        with _connect(folder) as (store, key):
            found = store.find(key, maxdepth=depth, detail=True)
        prefix = key.rstrip("/") + "/"
        return [
            _file_info(posixpath.join(folder, name.removeprefix(prefix)), details)
            for name, details in found.items()
            if name.startswith(prefix) and not name.endswith("/")
        ]

    def open_ranged(self, path: str) -> RangedFile:
        return RemoteFile(path, self.stat(path).size, functools.partial(_fetch, path))

    def open_stream(self, path: str) -> BinaryIO:
        return io.BufferedReader(self.open_ranged(path), _STREAM_BUFFER)

    def read_bytes(self, path: str) -> bytes:
        with _connect(path) as (store, key):
            return bytes(store.cat_file(key))

    def create(self, path: str, temporary: str, *, exclusive: bool, durable: bool) -> NewFile:
        with _connect(path) as (store, _):
            # S3 and GCS, the asynchronous drivers, hide an upload until it ends. HDFS shows it as it grows.
            if not store.async_impl:
                return _by_renaming(path, exclusive, temporary)
        return _if_absent(path) if exclusive else _in_parts(path)

    def move(self, source: str, target: str) -> None:
        with _connect(target) as (_, target_key), _connect(source) as (store, source_key):
            store.cp_file(source_key, target_key)
            store.rm_file(source_key)

    def remove(self, path: str) -> None:
        with _connect(path) as (store, key):
            store.rm_file(key)

    def remove_tree(self, folder: str) -> None:
        for path in sorted(file.path for file in self.list_files(folder, None)):
            with contextlib.suppress(FileNotFoundError):
                self.remove(path)

    def remove_if_empty(self, folder: str) -> bool:
        return False

    def sync_folder(self, folder: str) -> None:
        """Do nothing, since a store keeps what it has acknowledged."""

    def free_space(self, path: str) -> None:
        return None


@contextlib.contextmanager
def _connect(url: str) -> Iterator[tuple[Any, str]]:
    """Yield the file system and key for a URL."""
    import fsspec

    scheme = url.partition("://")[0]
    try:
        store, key = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        fix = f"Install Shardwright with the '{_EXTRAS[scheme]}' extra." if scheme in _EXTRAS else str(error)
        raise UsageError(f"{url}: no driver for {scheme}:// is installed. {fix}") from error
    except ValueError as error:
        raise UsageError(f"{url}: {error}. Use a local path, s3://, gs:// or hdfs://.") from error
    with _as_os_errors(url):
        yield store, key


def _fetch(url: str, ranges: Ranges) -> list[bytes]:
    starts, ends = zip(*ranges, strict=True)
    with _connect(url) as (store, key):
        batching = {"batch_size": REQUESTS_AT_ONCE} if store.async_impl else {}
        fetched = list(store.cat_ranges([key] * len(ranges), list(starts), list(ends), **batching))
        for (start, end), data in zip(ranges, fetched, strict=True):
            if isinstance(data, BaseException):
                raise data
            if len(data) != end - start:
                raise ended_early(url, end)
    return fetched


def _file_info(path: str, details: dict[str, Any]) -> FileInfo:
    changed = details.get("LastModified") or details.get("mtime") or 0
    seconds = changed.timestamp() if isinstance(changed, datetime) else float(changed)
    etag = details.get("ETag") or details.get("md5Hash") or details.get("etag")
    # Whole seconds, since a listing and a HEAD request differ in precision.
    return FileInfo(path, int(details["size"]), int(seconds) * 10**9, etag.strip('"') if etag else None)


@contextlib.contextmanager
def _by_renaming(url: str, exclusive: bool, temporary: str) -> Iterator[BinaryIO]:
    with _connect(temporary) as (store, temporary_key):
        store.makedirs(posixpath.dirname(temporary_key), exist_ok=True)
        file = store.open(temporary_key, "wb")
    try:
        yield cast(BinaryIO, _Upload(file, url))
        with _connect(url) as (store, key):
            file.close()
            if exclusive and store.exists(key):
                raise FileExistsError
            store.makedirs(posixpath.dirname(key), exist_ok=True)
            store.mv(temporary_key, key)
    except BaseException:
        with contextlib.suppress(Exception):
            file.close()
            store.rm_file(temporary_key)
        raise


@contextlib.contextmanager
def _if_absent(url: str) -> Iterator[BinaryIO]:
    content = io.BytesIO()
    yield content
    with _connect(url) as (store, key):
        store.pipe_file(key, content.getvalue(), mode="create")


@contextlib.contextmanager
def _in_parts(url: str) -> Iterator[BinaryIO]:
    with _connect(url) as (store, key):
        file = store.open(key, "wb", block_size=_UPLOAD_PART, autocommit=False)
    try:
        yield cast(BinaryIO, _Upload(file, url))
        with _as_os_errors(url):
            file.close()
            file.commit()
    except BaseException:
        with contextlib.suppress(Exception):
            file.discard()
        file.closed = True  # Or the garbage collector would flush what is left.
        raise


class _Upload(io.RawIOBase):
    def __init__(self, file: Any, url: str) -> None:
        self._file, self._url = file, url

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with _as_os_errors(self._url):
            return int(self._file.write(data))


@contextlib.contextmanager
def _as_os_errors(url: str) -> Iterator[None]:
    try:
        yield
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
