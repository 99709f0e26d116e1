"""Encodes and frames records, and writes plain TFRecord files. The job writes its indexed shards itself."""

import functools
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import google_crc32c
import numpy as np

from shardwright import kernel
from shardwright.errors import SourceError
from shardwright.example import wire
from shardwright.example.columns import Column, batches, binary_array
from shardwright.example.encode import encode_examples
from shardwright.example.protos import TENSOR_DTYPES
from shardwright.example.schema import Compression, Feature
from shardwright.example.wire import Part
from shardwright.io import storage
from shardwright.tfrecord.compression import Write, compressing
from shardwright.tfrecord.framing import FOOTER_BYTES, FRAME_BYTES, RECORD_BYTES, Records, mask_crc

_PIECE_BYTES = 512 << 10  # So much stays in a core's own cache while it is summed, hashed and written.
# From this size on, writing a record's parts one by one is cheaper than copying them together.
_LARGE_RECORD = 512 << 10
_SHAPES = Feature("", "int64", (None,), "list")
_RAW, _FLOATS, _SIGNED, _UNSIGNED, _TEXT = range(5)  # The kernel's `Elements`.


def encode_records(
    features: Sequence[Feature], columns: Mapping[str, Column], count: int, write: Write | None = None
) -> Records:
    """Encode `count` samples as framed tf.train.Example records.

    Each column must have its feature's dtype, and only values that the feature's encoding holds.
    The NumPy code gives the kernel's bytes. It also takes large records, which it need not copy.
    If `write` is given, it gets the bytes in place of the result, piece by piece while they are in the cache.
    """
    if kernel.native:
        entries = []
        for feature in features:
            column = columns[feature.name]
            entries.append(_entry(feature.value_key, feature, column))
            if feature.shape_key:
                shapes = Column.of(column.shapes, column.present)
                entries.append(_entry(feature.shape_key, _SHAPES, shapes))
        buffers: list[Any] = []
        take, most = write or buffers.append, min(count * _LARGE_RECORD, RECORD_BYTES)
        lengths = kernel.native.encode(
            tuple(entries),
            count,
            most,
            _PIECE_BYTES if write else most,
            lambda piece: take(np.frombuffer(piece, np.uint8)),
        )
        if lengths is not None:
            return Records(buffers, np.frombuffer(lengths, np.int64))
    return frame_block(encode_examples(features, columns), count, write)


def _entry(key: str, feature: Feature, column: Column) -> tuple[Any, ...]:
    """Describe a column to the kernel: see `Entry` in kernel.h."""
    values, text_offsets = column.values, None
    if feature.is_text:
        elements, (values, text_offsets) = _TEXT, column.text_buffers()
    elif feature.is_packed:
        elements = _RAW
    elif feature.list_kind == "float_list":
        elements, values = _FLOATS, values.astype("c8" if values.dtype.kind == "c" else "f4", copy=False)
    else:
        elements = _UNSIGNED if values.dtype.kind in "ub" else _SIGNED
        values = values.astype(np.uint8) if values.dtype.kind == "b" else values
    if not (
        values.flags.c_contiguous and values.dtype.isnative and (values.flags.aligned or elements == _RAW)
    ):
        values = values.astype(values.dtype.newbyteorder("="), order="C")
    is_tensor = feature.encoding == "tensor"
    return (
        key.encode(),
        elements,
        values.view(np.uint8),
        values.itemsize,
        text_offsets,
        *((column.offsets, 0) if column.shape is None else (None, math.prod(column.shape))),
        None if column.present is None else np.ascontiguousarray(column.present, bool),
        TENSOR_DTYPES[feature.stored_dtype] if is_tensor else 0,
        np.ascontiguousarray(column.shapes, np.int64) if is_tensor else None,
    )


def write_records(path: str, payloads: Iterable[bytes], compression: Compression = "none") -> int:
    """Write a record for each payload, and return how many there were."""
    count = 0
    with storage.create(path) as file, compressing(file.write, compression) as write:
        for batch in batches(payloads, len, _PIECE_BYTES):
            write(*frame(batch).buffers)
            count += len(batch)
    return count


def frame(payloads: Sequence[bytes]) -> Records:
    """Frame payloads that are already serialized, in one buffer."""
    lengths = np.fromiter(map(len, payloads), np.int64)
    crcs = mask_crc(np.fromiter(map(google_crc32c.value, payloads), np.uint32))
    pieces = zip(
        map(_header, lengths.tolist()), payloads, crcs.astype("<u4").view("V4").tolist(), strict=True
    )
    return Records([b"".join(chain.from_iterable(pieces))], lengths + FRAME_BYTES)


def frame_block(parts: Sequence[Part], count: int, write: Write | None = None) -> Records:
    """Frame the `count` payloads that `parts` make up. `write` is as in `encode_records`."""
    lengths = np.broadcast_to(wire.lengths_of(parts), count)
    if lengths.max() > RECORD_BYTES:
        raise SourceError(
            f"a sample takes {lengths.max()} bytes, and a record is limited to 2 GB. "
            "Cut it up with `explode: {tiles: [...]}`."
        )
    buffers: list[Any] = []
    if lengths.sum() >= count * _LARGE_RECORD:
        piece_bytes = _PIECE_BYTES if write else RECORD_BYTES
        _frame_one_by_one(lengths, wire.merge_constants(parts), write or buffers.append, piece_bytes)
    else:
        joined = wire.join(parts, count)
        (write or buffers.append)(*frame(binary_array(joined.values, joined.offsets).to_pylist()).buffers)
    return Records(buffers, lengths + FRAME_BYTES)


def _frame_one_by_one(lengths: np.ndarray, parts: Sequence[Part], write: Write, piece_bytes: int) -> None:
    extend_crc = kernel.native.extend_crc if kernel.native else google_crc32c.extend
    for record, length in enumerate(lengths.tolist()):
        write(_header(length))
        crc = 0
        for part in parts:
            data = wire.bytes_in_record(part, record)
            for start in range(0, len(data), piece_bytes):
                crc = extend_crc(crc, piece := data[start : start + piece_bytes])
                write(piece)
        write(mask_crc(crc).to_bytes(FOOTER_BYTES, "little"))


@functools.lru_cache(4096)
def _header(length: int) -> bytes:
    return struct.pack("<QI", length, mask_crc(google_crc32c.value(struct.pack("<Q", length))))
