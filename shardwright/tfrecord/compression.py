"""Compresses and decompresses gzip and zlib streams.

A stream that we write is one deflate stream of pieces compressed on their own, as pigz does it.
So several cores can work on one shard, and the bytes depend on nothing but the data and the level.
"""

import contextlib
import functools
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

from isal import igzip_lib, isal_zlib
from zlib_ng import zlib_ng

from shardwright.example.schema import Compression
from shardwright.tfrecord.framing import is_header

DEFAULT_LEVEL = 2

_PIECE = 1 << 20
_NO_HEADER = -15
_HEADERS = {"gzip": b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff", "zlib": b"\x78\x9c"}
_LAST_BLOCK = b"\x03\x00"
_GZIP_MAGIC = _HEADERS["gzip"][:2]
_INPUT_BYTES, _OUTPUT_BYTES = 128 << 10, 256 << 10

Write = Callable[[Any], object]
Map = Callable[[Callable[[Any], bytes], list[Any]], Iterable[bytes]]


class StreamError(ValueError):
    """A compressed stream is damaged. The text is a clause that says how."""


@contextlib.contextmanager
def compressing(
    write: Write, compression: Compression, level: int = DEFAULT_LEVEL, map_pieces: Map = map
) -> Iterator[Write]:
    """Yield a function that takes bytes and passes them to `write` compressed."""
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
    """Compress one piece. Level 1 is ISA-L, which is twice as fast as zlib-ng at the sizes it reaches."""
    library: Any = isal_zlib if level == 1 else zlib_ng
    compressor = library.compressobj(level, wbits=_NO_HEADER)
    return bytes(compressor.compress(data) + compressor.flush(library.Z_SYNC_FLUSH))


def inflate(data: Any, most: int) -> bytes:
    """Decompress a whole zlib stream of at most `most` bytes, and check it. Raises StreamError."""
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        inflated = inflater.decompress(data, most + 1)
    except igzip_lib.IsalError as error:  # type: ignore[misc]
        raise StreamError(str(error)) from None
    if not inflater.eof or len(inflated) > most:
        raise StreamError("it is cut short or too long")
    return inflated


def compression_of(head: bytes) -> Compression:
    """Tell the compression by the first 12 bytes. A length can look like a magic, so its CRC goes first."""
    if len(head) < 2 or is_header(head):
        return "none"
    if head.startswith(_GZIP_MAGIC):
        return "gzip"
    is_zlib = head[0] & 0x8F == 8 and not head[1] & 0x20 and int.from_bytes(head[:2]) % 31 == 0
    return "zlib" if is_zlib else "none"


class Inflater:
    """Reads a file from its current position. `observe` sees every stored byte that is read."""

    def __init__(
        self, file: BinaryIO, compression: Compression, observe: Callable[[bytes | memoryview], None] | None
    ) -> None:
        self._file = file
        self._compression = compression
        self._observe = observe
        self._member: igzip_lib.IgzipDecompressor | None = None

    def read_into(self, buffer: memoryview) -> int:
        """Fill some of the buffer; none of it only at the end. Raises StreamError."""
        if self._compression == "none":
            count: int = self._file.readinto(buffer)  # type: ignore[attr-defined]
            if self._observe:
                self._observe(buffer[:count])
            return count
        data = self._inflate(min(len(buffer), _OUTPUT_BYTES))
        buffer[: len(data)] = data
        return len(data)

    def _inflate(self, most: int) -> bytes:
        while True:
            if self._member is None or self._member.eof:
                stored = self._start_of_member()
                if not stored:
                    return b""
                flag = igzip_lib.DECOMP_GZIP if self._compression == "gzip" else igzip_lib.DECOMP_ZLIB
                self._member, ran_out = igzip_lib.IgzipDecompressor(flag), False
            elif self._member.needs_input:
                stored = self._read(_INPUT_BYTES)
                ran_out = not stored
            else:
                stored, ran_out = b"", False
            try:
                data = self._member.decompress(stored, most)
            except igzip_lib.IsalError as error:  # type: ignore[misc]
                raise StreamError(
                    f"the {self._compression} stream is damaged here or soon after ({error})"
                ) from None
            if data:
                return data
            if ran_out and not self._member.eof:
                raise StreamError(f"the {self._compression} stream has no end: it was cut, or never closed")

    def _start_of_member(self) -> bytes:
        if self._member is None:
            return self._read(_INPUT_BYTES)
        # ISA-L wants a member's header in one piece.
        stored = self._member.unused_data
        stored += self._read(max(0, _INPUT_BYTES - len(stored)))
        if stored and not (self._compression == "gzip" and stored.startswith(_GZIP_MAGIC)):
            raise StreamError(f"there are leftover bytes after the end of the {self._compression} stream")
        return stored

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        if self._observe:
            self._observe(data)
        return data
