"""Opens source files that are compressed as a whole: as a stream, or inflated into memory."""

import bz2
import contextlib
import lzma
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from isal import igzip, isal_zlib

from shardwright.errors import SourceError
from shardwright.io import storage
from shardwright.io.ranged_file import MemoryFile, RangedFile
from transforms.sources.api import check_claimed_size

_PIECE_BYTES = 16 << 20
InflateError: type[Exception] = isal_zlib.error  # type: ignore[assignment]

_OPENERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b\x08": igzip.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\x00": lzma.open,
}
_LONGEST_MAGIC = max(map(len, _OPENERS))


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_OPENERS))


@contextlib.contextmanager
def open_decompressed(path: str) -> Iterator[BinaryIO]:
    """Open a file as a stream, inflated if its content is gzip, bzip2 or xz."""
    with storage.open_stream(path) as file:
        head = file.peek(_LONGEST_MAGIC)  # type: ignore[attr-defined]
        inflate = next((opener for magic, opener in _OPENERS.items() if head.startswith(magic)), None)
        if inflate is None:
            yield file
            return
        try:
            with inflate(file) as stream:
                yield stream
        except (EOFError, OSError, lzma.LZMAError, InflateError) as error:
            if isinstance(error, OSError) and error.errno:  # The storage failed, not the stream.
                raise
            raise SourceError(
                f"its compressed data is damaged or cut short ({error}). Fetch it again."
            ) from error


class InflatedFile(MemoryFile):
    """The content of a compressed file. It is costly to open again."""


def open_inflated(path: str) -> RangedFile:
    """Open a file in place or, if it is gzip, bzip2 or xz, inflate it into memory."""
    file = storage.open_ranged(path)
    if not is_compressed(bytes(file.read_at(0, 16))):
        return file
    data = bytearray()
    with file, open_decompressed(path) as stream:
        while piece := stream.read(_PIECE_BYTES):
            data += piece
            check_claimed_size(len(data), file.size)
    return InflatedFile(path, data)  # type: ignore[arg-type]
