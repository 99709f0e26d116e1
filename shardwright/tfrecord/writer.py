"""Frames records, and writes plain TFRecord files. The job writes its shards, which have an index, itself."""

import itertools
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import google_crc32c
import numpy as np

from shardwright.errors import SourceError
from shardwright.example import wire
from shardwright.example.columns import batches, offsets_of
from shardwright.example.schema import Compression
from shardwright.example.wire import Part, Varying
from shardwright.io import storage
from shardwright.tfrecord.compression import compressing
from shardwright.tfrecord.framing import (
    FOOTER_BYTES,
    FRAME_BYTES,
    HEADER_BYTES,
    RECORD_BYTES,
    Records,
    mask_crc,
)

_BATCH_BYTES = 256 << 10
# From this size on, writing a record's parts one by one is cheaper than copying them together.
_LARGE_RECORD = 512 << 10
_SMALL_RECORD = 2 << 10  # Up to this size, a copy of a payload is made sooner than a view of it.


def write_records(path: str, payloads: Iterable[bytes], compression: Compression = "none") -> int:
    """Write a record for each payload, and return how many there were."""
    count = 0
    with storage.create(path) as file, compressing(file.write, compression) as write:
        for batch in batches(payloads, len, _BATCH_BYTES):
            for buffer in frame(batch).buffers:
                write(buffer)
            count += len(batch)
    return count


def frame(payloads: Sequence[bytes]) -> Records:
    """Frame at least one payload that is already serialized."""
    offsets = offsets_of(np.fromiter(map(len, payloads), np.int64))
    return frame_block([Varying(np.frombuffer(b"".join(payloads), np.uint8), offsets)], len(payloads))


def frame_block(parts: Sequence[Part], count: int) -> Records:
    """Frame the `count` payloads that `parts` make up."""
    lengths = np.broadcast_to(wire.lengths_of(parts), count)
    if lengths.max() > RECORD_BYTES:
        raise SourceError(
            f"a sample takes {lengths.max()} bytes, and a record is limited to 2 GB. "
            "Cut it up with `explode: {tiles: [...]}`."
        )
    headers = _headers(lengths)
    if lengths.mean() >= _LARGE_RECORD:
        return Records(_frame_one_by_one(headers, wire.merge_constants(parts)), lengths + FRAME_BYTES)
    block = wire.join([headers, *parts, bytes(FOOTER_BYTES)], count)
    if not isinstance(block, Varying):
        block[:, -FOOTER_BYTES:] = _crcs(_payloads(block), count)
        return Records([block.reshape(-1)], lengths + FRAME_BYTES)
    data = block.data if block.data.flags.writeable else block.data.copy()
    starts, ends = block.offsets[:-1] + HEADER_BYTES, block.offsets[1:] - FOOTER_BYTES
    payloads = map(data.__getitem__, map(slice, starts.tolist(), ends.tolist()))
    data[ends[:, None] + np.arange(FOOTER_BYTES)] = _crcs(payloads, count)
    return Records([data], lengths + FRAME_BYTES)


def _headers(lengths: np.ndarray) -> np.ndarray:
    distinct, which = np.unique(lengths[:1] if lengths.strides == (0,) else lengths, return_inverse=True)
    encoded = distinct.astype("<u8").view(np.uint8).reshape(-1, 8)
    headers = np.hstack([encoded, _crcs(encoded, len(encoded))])
    return np.broadcast_to(headers.take(which, axis=0), (len(lengths), HEADER_BYTES))


def _payloads(block: np.ndarray) -> Iterable[Any]:
    """Give the payload in each row of a matrix of framed records."""
    if block.shape[1] > _SMALL_RECORD:
        return block[:, HEADER_BYTES:-FOOTER_BYTES]
    layout = f"{HEADER_BYTES}x{block.shape[1] - FRAME_BYTES}s{FOOTER_BYTES}x"
    return itertools.chain.from_iterable(struct.iter_unpack(layout, block.data))


def _crcs(payloads: Any, count: int) -> np.ndarray:
    crcs = np.fromiter(map(google_crc32c.value, payloads), np.uint32, count)
    return mask_crc(crcs).astype("<u4").view(np.uint8).reshape(count, 4)


def _frame_one_by_one(headers: np.ndarray, parts: Sequence[Part]) -> list[Any]:
    buffers: list[Any] = []
    for record, header in enumerate(headers):
        pieces = [wire.bytes_in_record(part, record) for part in parts]
        crc = 0
        for piece in pieces:
            crc = google_crc32c.extend(crc, piece)
        buffers += [header, *pieces, mask_crc(crc).to_bytes(FOOTER_BYTES, "little")]
    return buffers
