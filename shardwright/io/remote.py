"""Implements s3:// and gs:// through fsspec, and turns the clients' errors into OSError."""

import base64
import contextlib
import errno
import functools
import io
import logging
import os
import posixpath
import re
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any, BinaryIO, cast

from shardwright.errors import OutputBusyError, ShardwrightError, UsageError
from shardwright.io.backend import REQUESTS_AT_ONCE, Backend, FileInfo, NewFile, Upload
from shardwright.io.ranged_file import RangedFile, Ranges, RemoteFile, ended_early

_EXTRAS = {"s3": "s3", "gs": "gcs"}
_COLONS = "\0"
_UPLOAD_PART = 32 << 20
_OPTIONS = {"s3": {"fixed_upload_size": True}}  # Cloudflare R2 refuses parts of unequal size.
_PAUSES_AFTER_CONFLICT = (0.1, 0.3, 0.9, 2.7)

# gcsfs logs a traceback for an error that it then raises.
logging.getLogger("gcsfs").addFilter(lambda record: record.funcName != "retry_request" or not record.exc_info)


class RemoteBackend(Backend):
    def stat(self, path: str) -> FileInfo:
        return _file_info(path, _file_details(path))

    def is_folder(self, path: str) -> bool:
        with _connect(path) as (store, key):
            return bool(store.isdir(key))

    def list_names(self, folder: str) -> list[str]:
        return list({name for name, _ in _entries(folder) if name})

    def list_files(self, folder: str, depth: int | None) -> list[FileInfo]:
        if depth is None:
            return _all_files(folder)
        # fsspec's own walk takes a folder that it fails to list for an empty one.
        files: list[FileInfo] = []
        for name, details in _entries(folder):
            if not name:  # Keys such as d//b.npy. The drivers cannot list a folder without a name.
                files += (file for file in _all_files(folder) if file.path.startswith(f"{folder}//"))
            elif details["type"] != "directory":
                files.append(_file_info(posixpath.join(folder, name), details))
            elif depth > 1:
                files += self.list_files(posixpath.join(folder, name), depth - 1)
        return files

    def open_ranged(self, path: str) -> RangedFile:
        details = _file_details(path)
        if details.get("contentEncoding") == "gzip":
            fix = (
                "Clear that with `gcloud storage objects update --clear-content-encoding`"
                if path.endswith(".gz")
                else "Upload it again, without `gsutil -z`, `-Z` or `--gzip-local`"
            )
            cause = "it is stored with Content-Encoding: gzip, so it cannot be read in parts"
            raise OSError(errno.ENOTSUP, f"{cause}. {fix}", path)
        return RemoteFile(path, int(details["size"]), functools.partial(_fetch, path))

    def read_bytes(self, path: str) -> bytes:
        with _denied_or_absent(path), _connect(path) as (store, key):
            return bytes(store.cat_file(key))

    def create(self, path: str, temporary: str, *, exclusive: bool, durable: bool) -> NewFile:
        with _connect(path) as (store, _):
            # S3 and GCS, the asynchronous drivers, hide an upload until it ends. Others show it as it grows.
            if not store.async_impl:
                return _by_renaming(path, exclusive, temporary)
        return _if_absent(path) if exclusive else _in_parts(path)

    def move(self, source: str, target: str) -> None:
        with _connect(target) as (_, target_key), _connect(source) as (store, source_key):
            store.cp_file(source_key, target_key)
            with contextlib.suppress(FileNotFoundError):  # The reply was lost, and the request sent again.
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

    def stored_md5(self, path: str) -> bytes | None:
        with _connect(path) as (store, key):
            if not path.startswith("s3://"):
                return base64.b64decode(store.info(key).get("md5Hash") or "") or None
            bucket, name, _ = store.split_path(key)
            head = store.call_s3("head_object", Bucket=bucket, Key=name)
        etag = head.get("ETag", "").strip('"')
        # The etag of an object under a key of the user's own looks like an MD5, and is none.
        is_plain = head.get("ServerSideEncryption") in (None, "AES256") and "SSECustomerAlgorithm" not in head
        return bytes.fromhex(etag) if is_plain and re.fullmatch("[0-9a-f]{32}", etag) else None


@contextlib.contextmanager
def _connect(url: str) -> Iterator[tuple[Any, str]]:
    """Yield the file system and key for a URL."""
    import fsspec

    scheme = url.partition("://")[0]
    try:
        # In fsspec `::` chains two URLs, and in a key it is ordinary text.
        store, key = fsspec.core.url_to_fs(
            url.replace("::", _COLONS), use_listings_cache=False, **_OPTIONS.get(scheme, {})
        )
    except ImportError as error:
        fix = f"Install Shardwright with the '{_EXTRAS[scheme]}' extra." if scheme in _EXTRAS else str(error)
        raise UsageError(f"{url}: no driver for {scheme}:// is installed. {fix}") from error
    except ValueError as error:
        raise UsageError(f"{url}: {error}. Use a local path, s3://, gs:// or hdfs://.") from error
    with _as_os_errors(url):
        yield store, key.replace(_COLONS, "::")


def _file_details(url: str) -> dict[str, Any]:
    with _denied_or_absent(url), _connect(url) as (store, key):
        details: dict[str, Any] = store.info(key)
    if details["type"] == "directory":
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), url)
    return details


@contextlib.contextmanager
def _denied_or_absent(url: str) -> Iterator[None]:
    """Settle by listing what a refusal means.

    Credentials for one prefix can be refused the prefix's own name, and any name in it that does not exist.
    """
    try:
        yield
    except PermissionError:
        if _entries(url):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), url) from None
        found = []
        with contextlib.suppress(PermissionError), _connect(url) as (store, key):
            if "/" in key:
                found = store.find(posixpath.dirname(key), prefix=posixpath.basename(key))
        if key in found:
            raise
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None


def _entries(folder: str) -> list[tuple[str, dict[str, Any]]]:
    """List the name and details of all that is directly in a folder."""
    try:
        with _connect(folder) as (store, key):
            listing = store.ls(key, detail=True)
    except FileNotFoundError:
        return []
    own = key.rstrip("/")
    return [
        (
            "" if details["name"].rstrip("/") == own else posixpath.basename(details["name"].rstrip("/")),
            details,
        )
        for details in listing
        if details["name"].rstrip("/") != own or (details["type"] == "directory" and details["name"] != own)
    ]


def _all_files(folder: str) -> list[FileInfo]:
    try:
        with _connect(folder) as (store, key):
            found = store.find(key, detail=True)
    except PermissionError:
        if _entries(folder):
            raise
        return []  # It is empty. What was refused is the driver's look for a file of the same name.
    prefix = key.rstrip("/") + "/"
    return [
        _file_info(f"{folder.rstrip('/')}/{name.removeprefix(prefix)}", details)
        for name, details in found.items()
        if name.startswith(prefix) and not name.endswith("/")
    ]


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
        yield _upload(file, url)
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
    for pause in (*_PAUSES_AFTER_CONFLICT, 0):
        try:
            with _connect(url) as (store, key):
                store.pipe_file(key, content.getvalue(), mode="create")
            return
        except OSError as error:
            if _status(error) == 412:  # Each store words it differently.
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), url) from error
            if _status(error) != 409:  # A rival's write is under way, and may yet fail.
                raise
        time.sleep(pause)
    raise OutputBusyError(f"{url}: another run is writing this file. Try again when it has ended.")


@contextlib.contextmanager
def _in_parts(url: str) -> Iterator[BinaryIO]:
    with _connect(url) as (store, key):
        file = store.open(key, "wb", block_size=_UPLOAD_PART, autocommit=False)
    try:
        yield _upload(file, url)
        with _as_os_errors(url):
            file.close()
            file.commit()
    except BaseException:
        with contextlib.suppress(Exception):
            file.discard()
        file.closed = True  # Or the garbage collector would flush what is left.
        raise


def _upload(file: Any, url: str) -> BinaryIO:
    return cast(BinaryIO, Upload(file, functools.partial(_as_os_errors, url)))


@contextlib.contextmanager
def _as_os_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, FileExistsError) as error:
        code = errno.ENOENT if isinstance(error, FileNotFoundError) else errno.EEXIST
        raise OSError(code, os.strerror(code), error.filename or url) from error
    except (ShardwrightError, MemoryError):
        raise
    except Exception as error:
        if getattr(error, "filename", None):
            raise
        text = " ".join((getattr(error, "strerror", None) or str(error) or type(error).__name__).split())
        raise OSError(_error_number(error), text, url) from error


def _error_number(error: Exception) -> int:
    # gcsfs tells a 403 only by its text.
    if isinstance(error, PermissionError) or _status(error) == 401 or str(error).startswith("Forbidden"):
        return errno.EACCES
    return getattr(error, "errno", None) or errno.EIO


def _status(error: BaseException | None) -> int | None:
    """Return the HTTP status behind an error of s3fs or gcsfs, if it has one."""
    while error:
        if isinstance(response := getattr(error, "response", None), dict):
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if isinstance(code := getattr(error, "code", None), int):
            return code
        error = error.__cause__
    return None
