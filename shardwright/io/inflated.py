"""Reads a deflate or gzip stream at any offset, in bounded memory and without unpacking it to a disk."""

from typing import Any

from zlib_ng import zlib_ng as zlib

from shardwright.errors import SourceError
from shardwright.io.ranged_file import RangedFile

GZIP, RAW = 31, -15  # zlib's `wbits`.
_BLOCK = 1 << 20
_INPUT = 256 << 10
_FED_AT_ONCE = 16 << 10  # A decompressor keeps what it has not used, and so would each checkpoint.
_RECENT_BLOCKS = 16
_MOST_CHECKPOINTS = 512  # Of about 50 KiB each.

_State = tuple[Any, int]  # A decompressor, and the offset of its next input.


class Inflated:
    """Inflates the bytes of `file` from `start` to `stop`, and is safe across threads.

    It keeps copies of the decompressor at evenly spaced checkpoints, and a read starts from the nearest.
    """

    def __init__(self, file: RangedFile, start: int, stop: int, wbits: int) -> None:
        self._file, self._stop, self._wbits = file, stop, wbits
        self._checkpoints: dict[int, _State] = {0: (zlib.decompressobj(wbits), start)}  # By block.
        self._spacing = 1
        self._recent: dict[int, tuple[bytes, _State]] = {}  # Each with the state after it.

    def read(self, offset: int, size: int) -> bytes:
        """Read `size` bytes, or fewer only at the end of the stream."""
        parts = []
        while size and (part := self._block(offset // _BLOCK)[offset % _BLOCK : offset % _BLOCK + size]):
            parts.append(part)
            offset, size = offset + len(part), size - len(part)
        return b"".join(parts)

    def _block(self, wanted: int) -> bytes:
        if known := self._recent.get(wanted):
            return known[0]
        states = self._checkpoints | {number + 1: block[1] for number, block in self._recent.copy().items()}
        first = max(number for number in states if number <= wanted)
        state = states[first]
        for number in range(first, wanted + 1):
            data, state = self._recent[number] = self._inflate(state)
            for old in list(self._recent)[:-_RECENT_BLOCKS]:
                self._recent.pop(old, None)
            if len(data) < _BLOCK:
                return data if number == wanted else b""
            if (number + 1) % self._spacing == 0:
                self._checkpoints[number + 1] = state
            if len(self._checkpoints) > _MOST_CHECKPOINTS:
                self._spacing *= 2
                self._checkpoints = {
                    n: s for n, s in self._checkpoints.copy().items() if not n % self._spacing
                }
        return data

    def _inflate(self, state: _State) -> tuple[bytes, _State]:
        decompressor, offset = state[0].copy(), state[1]
        parts, room, ahead = [], _BLOCK, memoryview(b"")
        while room:
            ahead = ahead or memoryview(self._file.bytes_at(offset, min(_INPUT, self._stop - offset)))
            data = bytes(ahead[:_FED_AT_ONCE])
            if decompressor.eof:
                if self._wbits == RAW or not data.strip(b"\0"):
                    break
                decompressor = zlib.decompressobj(GZIP)  # Joined gzip files are one stream.
            try:
                parts.append(decompressor.decompress(data, room))
            except zlib.error as error:  # type: ignore[misc]
                raise SourceError(f"its compressed data is damaged ({error}). Fetch it again.") from None
            if not (data or parts[-1] or decompressor.eof):
                raise SourceError("its compressed data is cut short. Fetch it again.")
            room -= len(parts[-1])
            used = len(data) - len(decompressor.unused_data or decompressor.unconsumed_tail)
            offset, ahead = offset + used, ahead[used:]
        return b"".join(parts), (decompressor, offset)
