"""Reads framed records, a buffer at a time, and checks both checksums."""

import contextlib
import os
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shardwright.errors import DamageError
from shardwright.example.schema import Compression
from shardwright.io import storage
from shardwright.tfrecord import framing
from shardwright.tfrecord.compression import Inflater, StreamError, compression_of
from shardwright.tfrecord.framing import FOOTER_BYTES, FRAME_BYTES, HEADER_BYTES, RECORD_BYTES, is_header

_BLOCK_BYTES = 1 << 20


class RecordError(DamageError):
    """Reports damage at one place. Records count from 0, and offsets are in uncompressed bytes."""

    def __init__(self, path: str, record: int, offset: int, cause: str) -> None:
        super().__init__(path, record, offset, cause)

    def __str__(self) -> str:
        return "{}: record {} at offset {}: {}.".format(*self.args)


class RecordBuffer(NamedTuple):
    """Holds consecutive records. `data` is overwritten when the next ones are read."""

    data: np.ndarray
    bounds: np.ndarray  # Where each framed record starts in `data`, and where the last one ends.
    first: int  # The number of the first record in its file.
    offset: int  # Of `data` in the uncompressed file.

    @property
    def records(self) -> int:
        return len(self.bounds) - 1

    def payloads(self) -> Iterator[bytes]:
        view = self.data.data
        for start, end in pairwise(self.bounds.tolist()):
            yield view[start + HEADER_BYTES : end - FOOTER_BYTES].tobytes()


def read_records(path: str, compression: Compression | None = None) -> Iterator[bytes]:
    """Yield each record's payload. Without `compression`, the content decides. Damage raises DamageError."""
    for block in read_blocks(path, compression):
        yield from block.payloads()


def count_records(path: str, compression: Compression | None = None) -> int:
    return sum(block.records for block in read_blocks(path, compression))


def find_compression(path: str) -> Compression:
    with storage.open_ranged(path) as file:
        return compression_of(bytes(file.read_at(0, HEADER_BYTES)))


def holds_records(path: str) -> bool:
    """Tell whether a file starts with a record's header, compressed or not."""
    header, filled = memoryview(bytearray(HEADER_BYTES)), 0
    with storage.open_stream(path) as file, contextlib.suppress(StreamError):
        stream = Inflater(file, compression_of(file.read(HEADER_BYTES)), None)
        file.seek(0)
        while filled < HEADER_BYTES and (count := stream.read_into(header[filled:])):
            filled += count
    return is_header(bytes(header[:filled]))


def read_blocks(
    path: str,
    compression: Compression | None = None,
    *,
    on_damage: Callable[[RecordError], None] | None = None,
    observe: Callable[[bytes | memoryview], None] | None = None,
) -> Iterator[RecordBuffer]:
    """Yield a file's records. With `on_damage`, damage goes to it and reading goes on, past bad records.

    `observe` sees the file's bytes as they are stored, in order.
    """
    with storage.open_stream(path) as file:
        compression = compression or compression_of(file.read(HEADER_BYTES))
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        window = _Window(Inflater(file, compression, observe), size if compression == "none" else None)
        yield from _Scan(path, window, on_damage).blocks()


def unframe(data: bytes, path: str, record: int, offset: int) -> bytes:
    """Return the payload of one framed record, which was read from `offset`."""
    if fault := framing.fault_of(data):
        raise RecordError(path, record, offset, fault)
    return bytes(memoryview(data)[HEADER_BYTES:-FOOTER_BYTES])


class _Window:
    """Holds the next unread bytes of a stream, in one buffer that is used again and again."""

    def __init__(self, stream: Inflater, size: int | None) -> None:
        self.size = size  # Of the whole stream, if that is known.
        self.offset = 0
        self.failure: str | None = None  # Why the stream ended, if not at its end.
        self._stream = stream
        self._buffer = np.empty(_BLOCK_BYTES, np.uint8)
        self.data = self._buffer[:0]

    def skip(self, count: int) -> None:
        self.offset += count
        self.data = self.data[count:]

    def extend_to(self, wanted: int) -> bool:
        """Read on until `data` has at least `wanted` bytes. False if the stream ends first."""
        filled = len(self.data)
        if filled >= wanted:
            return True
        self._buffer.data[:filled] = self.data.data
        goal = max(wanted + HEADER_BYTES, _BLOCK_BYTES)
        while filled < goal and self.failure is None:
            if filled == len(self._buffer):
                # A length that the file's size cannot confirm is trusted only as its bytes arrive.
                grown = np.empty(min(goal, 4 * filled) if self.size is None else goal + goal // 8, np.uint8)
                grown[:filled] = self._buffer
                self._buffer = grown
            try:
                count = self._stream.read_into(self._buffer.data[filled:goal])
            except StreamError as error:
                self.failure, count = str(error), 0
            if not count:
                break
            filled += count
        self.data = self._buffer[:filled]
        return filled >= wanted


class _Scan:
    def __init__(self, path: str, window: _Window, on_damage: Callable[[RecordError], None] | None) -> None:
        self._path = path
        self._window = window
        self._on_damage = on_damage
        self._record = 0

    def blocks(self) -> Iterator[RecordBuffer]:
        window = self._window
        while window.extend_to(HEADER_BYTES):
            if not is_header(window.data):
                hint = "" if window.offset else ", or this is not a TFRecord file"
                self._report(framing.BAD_HEADER + hint)
                self._skip_to_next_header()
                continue
            length = framing.length_at(window.data.data)[0]
            if length > RECORD_BYTES:
                self._report(f"it claims {length} bytes, and a record is limited to 2 GB")
                self._skip_to_next_header()
                continue
            fits = window.size is None or window.offset + length + FRAME_BYTES <= window.size
            if not fits or not window.extend_to(length + FRAME_BYTES):
                self._report(window.failure or f"the file ends inside this record of {length} bytes")
                return
            bounds = framing.sound_bounds(window.data)
            if len(bounds) == 1:
                self._report(framing.BAD_PAYLOAD)
                bounds = np.array([0, length + FRAME_BYTES])
            yield self._take(bounds)
        if window.failure or len(window.data):
            cut = f"the file ends {len(window.data)} bytes into a header: it was cut, or has leftover bytes"
            self._report(window.failure or cut)

    def _take(self, bounds: np.ndarray) -> RecordBuffer:
        block = RecordBuffer(self._window.data[: bounds[-1]], bounds, self._record, self._window.offset)
        self._window.skip(len(block.data))
        self._record += block.records
        return block

    def _skip_to_next_header(self) -> None:
        """Skip to the next sound header. What is skipped counts as one record."""
        window = self._window
        self._record += 1
        window.skip(1)
        while (place := framing.find_header(window.data)) is None:
            window.skip(max(0, len(window.data) - HEADER_BYTES + 1))
            if not window.extend_to(HEADER_BYTES):
                place = len(window.data)
                break
        window.skip(place)

    def _report(self, cause: str) -> None:
        error = RecordError(self._path, self._record, self._window.offset, cause)
        if self._on_damage is None:
            raise error
        self._on_damage(error)
