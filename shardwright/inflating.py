"""The uncompressed bytes of a TFRecord file, with the compression found from the content."""

from collections.abc import Callable
from typing import BinaryIO

from isal import igzip_lib

from shardwright.record_checks import is_header
from shardwright.schema import Compression

_GZIP_MAGIC = b"\x1f\x8b"
_INPUT_BYTES = 128 << 10
_OUTPUT_BYTES = 256 << 10


class StreamError(Exception):
    """A compressed stream is damaged. The text is a clause that says how."""


def compression_of(head: bytes) -> Compression:
    """By the first 12 bytes. The checksum goes first, since a record's length can look like either magic."""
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
