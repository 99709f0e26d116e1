"""Writing gzip and zlib streams.

A stream is one deflate stream made of pieces that are compressed on their own, as pigz does it.
So several cores can work on one shard, and the bytes depend on nothing but the data and the level.
"""

import contextlib
import functools
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from isal import isal_zlib
from zlib_ng import zlib_ng

from shardwright.schema import Compression

DEFAULT_LEVEL = 2

_PIECE = 1 << 20
_NO_HEADER = -15
_HEADERS = {"gzip": b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff", "zlib": b"\x78\x9c"}
_LAST_BLOCK = b"\x03\x00"

Write = Callable[[Any], object]
Map = Callable[[Callable[[Any], bytes], list[Any]], Iterable[bytes]]


@contextlib.contextmanager
def compressing(
    write: Write, compression: Compression, level: int = DEFAULT_LEVEL, map_pieces: Map = map
) -> Iterator[Write]:
    """A function that takes bytes and passes them to `write` compressed."""
    if compression == "none":
        yield write
        return
    update_check = zlib_ng.crc32 if compression == "gzip" else zlib_ng.adler32
    check, size = update_check(b""), 0
    held = bytearray()

    def write_compressed(data: Any) -> None:
        nonlocal check, size, held
        view = memoryview(data)
        check, size = update_check(view, check), size + len(view)
        pieces = []
        while len(held) + len(view) >= _PIECE:
            piece, view = view[: _PIECE - len(held)], view[_PIECE - len(held) :]
            pieces.append(held + piece if held else piece)
            held = bytearray()
        held += view
        for compressed in map_pieces(functools.partial(_deflate, level), pieces) if pieces else ():
            write(compressed)

    write(_HEADERS[compression])
    yield write_compressed
    trailer = struct.pack("<II", check, size % 2**32) if compression == "gzip" else struct.pack(">I", check)
    write(_deflate(level, held) + _LAST_BLOCK + trailer)


def _deflate(level: int, data: Any) -> bytes:
    """Level 1 is ISA-L, which is twice as fast as zlib-ng at the sizes that it reaches."""
    library: Any = isal_zlib if level == 1 else zlib_ng
    compressor = library.compressobj(level, wbits=_NO_HEADER)
    return bytes(compressor.compress(data) + compressor.flush(library.Z_SYNC_FLUSH))
