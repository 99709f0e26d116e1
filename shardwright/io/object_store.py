"""Reaching s3://, gs:// and hdfs:// through fsspec, with their clients' many errors turned into OSError."""

import contextlib
import errno
import io
import os
import posixpath
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from shardwright.errors import ShardwrightError, UsageError

_EXTRAS = {"s3": "s3", "gs": "gcs"}
_UPLOAD_PART = 32 << 20


@contextlib.contextmanager
def connect(url: str) -> Iterator[tuple[Any, str]]:
    """The file system and key for a URL."""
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


def upload(url: str, exclusive: bool, temporary: str) -> contextlib.AbstractContextManager[BinaryIO]:
    """A file that appears when the block ends. The block's own errors pass through as they are."""
    with connect(url) as (store, _):
        # S3 and GCS, the asynchronous drivers, hide an upload until it ends. HDFS shows a file as it grows.
        if not store.async_impl:
            return _by_renaming(url, exclusive, temporary)
    return _if_absent(url) if exclusive else _in_parts(url)


@contextlib.contextmanager
def _by_renaming(url: str, exclusive: bool, temporary: str) -> Iterator[BinaryIO]:
    with connect(temporary) as (store, temporary_key):
        store.makedirs(posixpath.dirname(temporary_key), exist_ok=True)
        file = store.open(temporary_key, "wb")
    try:
        yield cast(BinaryIO, _Upload(file, url))
        with connect(url) as (store, key):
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
    with connect(url) as (store, key):
        store.pipe_file(key, content.getvalue(), mode="create")


@contextlib.contextmanager
def _in_parts(url: str) -> Iterator[BinaryIO]:
    with connect(url) as (store, key):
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
