"""Implements hdfs:// through hdfs-native, which speaks Hadoop's protocols without Java or libhdfs."""

import contextlib
import errno
import functools
import os
import posixpath
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from shardwright.errors import UsageError
from shardwright.io.backend import Backend, FileInfo, Upload
from shardwright.io.ranged_file import RangedFile, Ranges, RemoteFile

# The client gives a NameNode's error as text: the Java class, then the message and its stack trace.
_JAVA_ERROR = re.compile(r'RPCError\("[\w.]+\.(\w+)", "(.*?)(?:\\n|"\)$)')
_ERROR_NUMBERS = {
    "AccessControlException": errno.EACCES,
    "DSQuotaExceededException": errno.EDQUOT,
    "FileAlreadyExistsException": errno.EEXIST,
    "FileNotFoundException": errno.ENOENT,
    "NSQuotaExceededException": errno.EDQUOT,
    "ParentNotDirectoryException": errno.ENOTDIR,
    "PathIsNotEmptyDirectoryException": errno.ENOTEMPTY,
}
_BUILT_IN_ERRORS: dict[type, int] = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    IsADirectoryError: errno.EISDIR,
}


class HdfsBackend(Backend):
    def stat(self, path: str) -> FileInfo:
        with _connect(path) as (client, name):
            status = client.get_file_info(name)
            if status.isdir:
                raise IsADirectoryError
        return _file_info(path, status)

    def is_folder(self, path: str) -> bool:
        status = _status(path)
        return status is not None and status.isdir

    def list_names(self, folder: str) -> list[str]:
        with _connect(folder) as (client, name):
            return [
                posixpath.basename(entry.path) for entry in client.list_status(name) if entry.path != name
            ]

    def list_files(self, folder: str, depth: int | None) -> list[FileInfo]:
        files = []
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), _connect(folder) as (client, name):
            for entry in client.list_status(name):
                path = posixpath.join(folder, posixpath.basename(entry.path))
                if entry.isdir and depth != 1:
                    files += self.list_files(path, depth and depth - 1)
                elif not entry.isdir and entry.path != name:
                    files.append(_file_info(path, entry))
        return files

    def open_ranged(self, path: str) -> RangedFile:
        with _connect(path) as (client, name):
            file = client.read(name)

        def fetch(ranges: Ranges) -> list[bytes]:
            with _as_os_errors(path):
                return [file.read_range(start, end - start) for start, end in ranges]

        return RemoteFile(path, file.size, fetch)

    @contextlib.contextmanager
    def create(self, path: str, temporary: str, *, exclusive: bool, durable: bool) -> Iterator[BinaryIO]:
        with _connect(path) as (client, _):
            file = client.create(_split(temporary)[1])
        try:
            yield cast(BinaryIO, Upload(file, functools.partial(_as_os_errors, path)))
            with _as_os_errors(path):
                file.close()
            _rename(temporary, path, replace=not exclusive)
        except BaseException:
            with contextlib.suppress(Exception):
                file.close()
            with contextlib.suppress(OSError):
                self.remove(temporary)
            raise

    def move(self, source: str, target: str) -> None:
        _rename(source, target, replace=True)

    def remove(self, path: str) -> None:
        with _connect(path) as (client, name):
            client.delete(name)

    def remove_tree(self, folder: str) -> None:
        with _connect(folder) as (client, name):
            client.delete(name, recursive=True)

    def remove_if_empty(self, folder: str) -> bool:
        try:
            status = _status(folder)
            if status is not None and status.isdir:
                self.remove(folder)  # The NameNode refuses if anything is in it.
        except OSError:
            return False
        return status is None or status.isdir


def _split(url: str) -> tuple[str, str]:
    """Return a URL's NameNode, which is empty for the default one, and its path."""
    name_node, _, name = url.removeprefix("hdfs://").partition("/")
    return name_node, "/" + name.strip("/")


@contextlib.contextmanager
def _connect(url: str) -> Iterator[tuple[Any, str]]:
    """Yield the client and path for a URL."""
    name_node, name = _split(url)
    if _first_process() != os.getpid():  # The client's threads do not survive a fork, and it would hang.
        raise UsageError(
            f"{url}: HDFS cannot be used in a process that was forked from one that used it. "
            "Start workers with 'spawn', as in DataLoader(..., multiprocessing_context='spawn')."
        )
    try:
        client = _client(name_node)
    except ImportError as error:
        raise UsageError(
            f"{url}: no driver for hdfs:// is installed. Install Shardwright with the 'hdfs' extra."
        ) from error
    except RuntimeError as error:
        raise UsageError(
            f"{url}: the NameNode is not known ({error}). Write hdfs://HOST:PORT/, or set HADOOP_CONF_DIR."
        ) from error
    with _as_os_errors(url):
        yield client, name


@functools.cache
def _first_process() -> int:
    return os.getpid()


@functools.cache
def _client(name_node: str) -> Any:
    import hdfs_native

    return hdfs_native.Client(f"hdfs://{name_node}" if name_node else None)


def _status(url: str) -> Any:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), _connect(url) as (client, name):
        return client.get_file_info(name)
    return None


def _file_info(url: str, status: Any) -> FileInfo:
    return FileInfo(url, status.length, status.modification_time * 10**6)


def _rename(source: str, target: str, *, replace: bool) -> None:
    with _connect(target) as (client, name):
        client.mkdirs(posixpath.dirname(name), create_parent=True)
        client.rename(_split(source)[1], name, overwrite=replace)


@contextlib.contextmanager
def _as_os_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        if getattr(error, "filename", None):
            raise
        if number := _BUILT_IN_ERRORS.get(type(error)):
            raise OSError(number, os.strerror(number), url) from error
        if java := _JAVA_ERROR.search(str(error)):
            number, text = _ERROR_NUMBERS.get(java[1], errno.EIO), java[2].replace('\\"', '"')
            # HDFS reports a file on the way to a path as a lack of permission.
            raise OSError(errno.ENOTDIR if "is not a directory" in text else number, text, url) from error
        raise OSError(errno.EIO, str(error), url) from error
