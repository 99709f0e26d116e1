"""Writes Examples and their TFRecord frames by hand, for the `best` scripts, which import no TensorFlow."""

import functools
import multiprocessing
import os
import struct
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

CORES = len(os.sched_getaffinity(0))
BYTES, FLOATS, INTEGERS = 1, 2, 3  # The field numbers of a Feature's lists.
_BLOCK_BYTES = 1 << 19  # A block stays in the core's cache while it is filled, summed and written.


def folders() -> tuple[Path, Path]:
    source, output = map(Path, sys.argv[1:3])
    output.mkdir(parents=True, exist_ok=True)
    return source, output


def on_every_core(work: Callable[[int], None]) -> None:
    """Call `work` with each core's number, in a process of its own."""
    fork = multiprocessing.get_context("fork")
    others = [fork.Process(target=work, args=(part,)) for part in range(1, CORES)]
    for process in others:
        process.start()
    work(0)
    for process in others:
        process.join()
    if any(process.exitcode for process in others):
        sys.exit("a process failed")


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, size: int) -> bytes:
    """Give the bytes that stand before a field of that size."""
    return bytes([number << 3 | 2]) + varint(size)


@functools.lru_cache(1 << 16)
def entry(name: str, kind: int, size: int) -> bytes:
    """Give the bytes that stand before a feature's packed values, or its one bytes value."""
    head = field(1, size)
    head = field(kind, len(head) + size) + head
    head = field(1, len(name.encode())) + name.encode() + field(2, len(head) + size) + head
    return field(1, len(head) + size) + head


def _masked(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@functools.lru_cache(1 << 16)
def _frame_head(size: int) -> bytes:
    length = struct.pack("<Q", size)
    return length + struct.pack("<I", _masked(google_crc32c.value(length)))


def write_record(file: BinaryIO, size: int, pieces: Iterable[Any]) -> None:
    """Write one Example without joining its pieces: entries and values, `size` bytes in all."""
    head = field(1, size)
    file.write(_frame_head(len(head) + size) + head)
    crc = google_crc32c.value(head)
    for piece in pieces:
        crc = google_crc32c.extend(crc, piece)
        file.write(piece)
    file.write(struct.pack("<I", _masked(crc)))


def write_encoded(file: BinaryIO, records: Sequence[bytes]) -> None:
    """Frame and write Examples that are already serialized."""
    crcs = _masked(np.fromiter(map(google_crc32c.value, records), np.uint32, len(records)))
    pieces = [b""] * (3 * len(records))
    pieces[0::3] = map(_frame_head, map(len, records))
    pieces[1::3] = records
    pieces[2::3] = crcs.view("V4").tolist()
    file.write(b"".join(pieces))


def write_rows(file: BinaryIO, columns: Mapping[str, np.ndarray]) -> None:
    """Write an Example for each row, a block at a time. All have one size, so integers must be below 128."""
    layout = tuple((name, values.dtype, values.shape[1:]) for name, values in columns.items())
    block, crcs, slots, examples = _template(layout)
    if any(_kind(v.dtype, v.shape[1:]) == INTEGERS and (v >> 7).any() for v in columns.values()):
        raise ValueError("an integer needs more than one byte")
    rows = len(next(iter(columns.values())))
    for start in range(0, rows, len(block)):
        count = min(len(block), rows - start)
        for slot, values in zip(slots, columns.values(), strict=True):
            slot[:count] = values[start : start + count]
        crcs[:count] = _masked(np.fromiter(map(google_crc32c.value, examples), np.uint32, count))
        file.write(block[:count])


def _kind(dtype: np.dtype, shape: tuple[int, ...]) -> int:
    return BYTES if shape or dtype.kind == "S" else FLOATS if dtype.kind == "f" else INTEGERS


@functools.cache
def _template(layout: tuple) -> tuple[np.ndarray, np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """Make a block of framed records, with views of its checksums, each column's values and each Example."""
    body, places = b"", []
    for name, dtype, shape in layout:
        kind = _kind(dtype, shape)
        stored = np.dtype({BYTES: (dtype, shape), FLOATS: "<f4", INTEGERS: "u1"}[kind])
        body += entry(name, kind, stored.itemsize)
        places.append((stored, len(body)))
        body += bytes(stored.itemsize)
    example = field(1, len(body)) + body
    record = _frame_head(len(example)) + example + bytes(4)
    block = np.tile(np.frombuffer(record, np.uint8), (1 + _BLOCK_BYTES // len(record), 1))
    first = len(record) - 4 - len(body)
    crcs, *slots = (
        np.ndarray(len(block), stored, block, first + offset, len(record))
        for stored, offset in [("<u4", len(body)), *places]
    )
    return block, crcs, slots, list(block[:, 12:-4])
