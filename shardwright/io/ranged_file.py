"""Reads files at given offsets, from any number of threads."""

import errno
import functools
import io
import os
from collections.abc import Callable, Sequence
from typing import Any

_PAGE = 8 << 10
_CACHED_PAGES = 2048
STREAM_BUFFER = 4 << 20

Ranges = list[tuple[int, int]]
Watch = Callable[[int, memoryview], None]


class RangedFile(io.RawIOBase):
    """Reads a file at any offset. `read_at` and `gather` are safe across threads; `seek` is not."""

    def __init__(self, path: str, size: int) -> None:
        self.path = path
        self.size = size
        self._position = 0

    def gather(self, pieces: Sequence[tuple[int, Any]]) -> None:
        """Fill each writable, contiguous buffer from its offset. Raises OSError if the file ends first."""
        raise NotImplementedError

    def read_at(self, offset: int, size: int) -> bytearray:
        """Read `size` bytes, or fewer only at the end of the file."""
        data = bytearray(max(0, min(size, self.size - offset)))
        self.gather([(offset, data)])
        return data

    def bytes_at(self, offset: int, size: int) -> bytes:
        """Do as `read_at` does, with no copy where the file is local."""
        return bytes(self.read_at(offset, size))

    def readinto(self, buffer: Any) -> int:
        view = bytes_of(buffer)[: max(0, self.size - self._position)]
        self.gather([(self._position, view)])
        self._position += len(view)
        return len(view)

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self.size - self._position)
        data = self.bytes_at(self._position, left if size is None or size < 0 else min(size, left))
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "seek before the start of the file", self.path)
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def ended_early(path: str, offset: int) -> OSError:
    return OSError(errno.EIO, f"the file ends before byte {offset}", path)


def fill(view: memoryview, descriptor: int, offset: int, path: str) -> None:
    """Fill a view of bytes from a local file."""
    while len(view) > (count := os.preadv(descriptor, [view], offset)):
        if not count:
            raise ended_early(path, offset + len(view))
        offset, view = offset + count, view[count:]


class MemoryFile(RangedFile):
    def __init__(self, path: str, data: bytes) -> None:
        super().__init__(path, len(data))
        self._data = memoryview(data)

    def gather(self, pieces: Sequence[tuple[int, Any]]) -> None:
        for offset, buffer in pieces:
            view = bytes_of(buffer)
            if len(view) and offset + len(view) > self.size:
                raise ended_early(self.path, offset + len(view))
            view[:] = self._data[offset : offset + len(view)]


class LocalFile(RangedFile):
    def __init__(self, path: str) -> None:
        self._file = io.FileIO(path)
        super().__init__(path, os.fstat(self._file.fileno()).st_size)

    def gather(self, pieces: Sequence[tuple[int, Any]]) -> None:
        descriptor = self._file.fileno()
        for offset, buffer in pieces:
            fill(bytes_of(buffer), descriptor, offset, self.path)

    def bytes_at(self, offset: int, size: int) -> bytes:
        data = os.pread(self._file.fileno(), size, offset)
        return data if len(data) == size else super().bytes_at(offset, size)

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


class WatchedFile(RangedFile):
    """Shows each piece that is read of a file, with its offset, to `watch`."""

    def __init__(self, file: RangedFile, watch: Watch) -> None:
        super().__init__(file.path, file.size)
        self._file, self._watch = file, watch

    def gather(self, pieces: Sequence[tuple[int, Any]]) -> None:
        self._file.gather(pieces)
        for offset, buffer in pieces:
            self._watch(offset, bytes_of(buffer))

    def close(self) -> None:
        self._file.close()
        super().close()


class RemoteFile(RangedFile):
    """Fetches exactly the range of a large read. Small ones, mostly metadata, share cached pages."""

    def __init__(self, path: str, size: int, fetch: Callable[[Ranges], list[bytes]]) -> None:
        super().__init__(path, size)
        self._fetch = fetch
        self._page = functools.lru_cache(_CACHED_PAGES)(self._fetch_page)

    def gather(self, pieces: Sequence[tuple[int, Any]]) -> None:
        views = [(offset, view) for offset, buffer in pieces if len(view := bytes_of(buffer))]
        if any(offset + len(view) > self.size for offset, view in views):
            raise ended_early(self.path, self.size + 1)
        if len(views) == 1 and len(views[0][1]) < _PAGE:
            offset, view = views[0]
            first, last = offset // _PAGE, (offset + len(view) - 1) // _PAGE
            pages = b"".join(self._page(number) for number in range(first, last + 1))
            view[:] = pages[offset % _PAGE : offset % _PAGE + len(view)]
        elif views:
            fetched = self._fetch([(offset, offset + len(view)) for offset, view in views])
            for (_, view), data in zip(views, fetched, strict=True):
                view[:] = data

    def _fetch_page(self, number: int) -> bytes:
        return self._fetch([(number * _PAGE, min(self.size, (number + 1) * _PAGE))])[0]


def bytes_of(buffer: Any) -> memoryview:
    view = memoryview(buffer)
    return view.cast("B") if view.nbytes else memoryview(bytearray())
