"""Defines what each kind of storage implements. The functions in `storage` document the methods."""

import io
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, NamedTuple, Protocol

from shardwright.io.ranged_file import STREAM_BUFFER, RangedFile, bytes_of

REQUESTS_AT_ONCE = 16


class FileInfo(NamedTuple):
    path: str
    size: int
    mtime_ns: int
    etag: str | None = None


NewFile = AbstractContextManager[BinaryIO]


class Upload(io.RawIOBase):
    """Writes to a client's file, within a context that turns the client's errors into OSError."""

    def __init__(self, file: Any, as_os_errors: Callable[[], AbstractContextManager[Any]]) -> None:
        self._file, self._as_os_errors = file, as_os_errors

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with self._as_os_errors():
            return int(self._file.write(bytes_of(data)))


class Reader(Protocol):
    """Storage that can be listed and read. The defaults suit a store without links or checksums."""

    def stat(self, path: str) -> FileInfo: ...
    def is_folder(self, path: str, /) -> bool: ...
    def list_names(self, folder: str, /) -> list[str]: ...
    def list_files(self, folder: str, depth: int | None) -> list[FileInfo]: ...
    def open_ranged(self, path: str) -> RangedFile: ...

    def real_path(self, path: str) -> str:
        return path

    def exists(self, path: str) -> bool:
        try:
            self.stat(path)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            return isinstance(error, IsADirectoryError)
        return True

    def open_stream(self, path: str) -> BinaryIO:
        return io.BufferedReader(self.open_ranged(path), STREAM_BUFFER)

    def read_bytes(self, path: str) -> bytes:
        with self.open_ranged(path) as file:
            return file.readall()

    def gather(self, path: str, pieces: Sequence[tuple[int, memoryview]]) -> None:
        with self.open_ranged(path) as file:
            file.gather(pieces)

    def stored_md5(self, path: str) -> bytes | None:
        return None


class Backend(Reader, Protocol):
    """Storage that can be written too."""

    def create(self, path: str, temporary: str, *, exclusive: bool, durable: bool) -> NewFile: ...
    def move(self, source: str, target: str) -> None: ...
    def remove(self, path: str) -> None: ...
    def remove_tree(self, folder: str) -> None: ...
    def remove_if_empty(self, folder: str) -> bool: ...

    def sync_folder(self, folder: str) -> None:
        """Do nothing, since a remote store keeps what it has acknowledged."""
        return

    def free_bytes(self, path: str) -> int | None:
        return None
