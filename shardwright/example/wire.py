"""Builds protobuf's wire format for a whole block of messages at once.

A block of byte strings, one for each record, is a list of parts to be joined record by record.
Records of one shape share their constant bytes, so a block costs a few array copies.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from shardwright.example.columns import (
    Column,
    as_arrow,
    binary_array,
    bytes_dtype,
    offsets_of,
    pc,
    text_array,
)

_NARROW = 32  # Bytes in a part, on average.


class Varying(NamedTuple):
    """Holds bytes of a different length in each record."""

    data: np.ndarray
    offsets: np.ndarray


# The same bytes in every record; a (records, width) uint8 matrix; or bytes of varying length.
Part = bytes | np.ndarray | Varying
Lengths = int | np.ndarray


def part_of(data: np.ndarray, offsets: np.ndarray) -> np.ndarray | Varying:
    """Cut bytes at the offsets. Pieces of one length make a matrix, which is joined faster."""
    count, width = len(offsets) - 1, int(offsets[1])
    is_even = width and count * width == len(data) and (np.diff(offsets) == width).all()
    return data.reshape(count, width) if is_even else Varying(data, offsets)


def lengths_of(parts: Sequence[Part]) -> Lengths:
    """Return the length of each record's bytes, as one int if all are sure to be equal."""
    fixed = 0
    varying: Lengths = 0
    for part in parts:
        if isinstance(part, bytes):
            fixed += len(part)
        elif isinstance(part, Varying):
            varying = varying + np.diff(part.offsets)
        else:
            fixed += part.shape[1]
    return varying + fixed


@lru_cache(maxsize=1024)
def varint(value: int) -> bytes:
    data = bytearray()
    while value >= 0x80:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*data, value])


def varints(values: Lengths) -> Part:
    """Return one varint for each value. A negative one takes ten bytes, as protobuf's int64 does."""
    if not isinstance(values, np.ndarray):
        return varint(values)
    if values.dtype.kind == "i" and values.min(initial=0) < 0:
        values = values.astype(np.int64, copy=False).view(np.uint64)
    width = len(varint(int(values.max(initial=0))))
    groups = np.empty((len(values), width), np.uint8)
    lengths = np.ones(len(values), np.uint8)
    for place in range(width - 1):
        rest = values >> 7
        continues = (rest != 0).view(np.uint8)
        groups[:, place] = values.astype(np.uint8) & 0x7F | continues << 7
        lengths += continues
        values = rest
    groups[:, -1] = values
    if lengths.min(initial=width) == width:
        return groups
    return Varying(groups[np.arange(width, dtype=np.uint8) < lengths[:, None]], offsets_of(lengths))


def delimited(field: int, parts: Sequence[Part], more: Lengths = 0) -> list[Part]:
    """Make a length-delimited field: bytes, a packed list or a nested message. `more` bytes follow."""
    tag, lengths = varint(field << 3 | 2), lengths_of(parts) + more
    if not isinstance(lengths, int):
        return [tag, varints(lengths), *parts]
    head, first = tag + varint(lengths), 0  # Constants are joined now, so outer messages have fewer parts.
    while first < len(parts) and isinstance(part := parts[first], bytes):
        head, first = head + part, first + 1
    return [head, *parts[first:]]


def delimited_unless_empty(field: int, parts: Sequence[Part]) -> list[Part]:
    """Make a length-delimited field, left out of the records where it is empty, as protobuf does."""
    lengths = lengths_of(parts)
    if isinstance(lengths, int):
        return delimited(field, parts) if lengths else []
    return only_where(lengths != 0, delimited(field, parts))


def only_where(mask: np.ndarray, parts: Sequence[Part]) -> list[Part]:
    """Return the parts in the records that `mask` picks, and nothing in the others."""
    if mask.all():
        return list(parts)
    if not mask.any():
        return []
    joined = _to_arrow(join(parts, len(mask)))
    return [_from_arrow(pc.if_else(as_arrow(mask), joined, _binary(b"")))]


def regroup(part: Part, column: Column) -> Part:
    """Turn bytes for each element of a column into bytes for each of its samples."""
    assert not isinstance(part, bytes)
    if isinstance(part, Varying):
        return Varying(part.data, part.offsets[column.offsets])
    if column.shape is not None:
        return part.reshape(len(column), math.prod(column.shape) * part.shape[1])
    return Varying(part.reshape(-1), column.offsets * part.shape[1])


def join(parts: Sequence[Part], count: int) -> np.ndarray | Varying:
    """Join all parts into one, in memory of its own."""
    runs: list[Any] = []
    fixed: list[bytes | np.ndarray] = []
    for part in merge_constants(parts):
        if isinstance(part, Varying):
            runs += [*_fixed_run(fixed, count), _to_arrow(part)]
            fixed = []
        else:
            fixed.append(part)
    if not runs:
        return _join_fixed(fixed, count)
    return _from_arrow(pc.binary_join_element_wise(*runs, *_fixed_run(fixed, count), _binary(b"")))


def merge_constants(parts: Sequence[Part]) -> list[Part]:
    merged: list[Part] = []
    for part in parts:
        if isinstance(part, bytes) and merged and isinstance(merged[-1], bytes):
            merged[-1] += part
        else:
            merged.append(part)
    return merged


def bytes_in_record(part: Part, record: int) -> bytes | np.ndarray:
    if isinstance(part, Varying):
        return part.data[part.offsets[record] : part.offsets[record + 1]]
    return part if isinstance(part, bytes) else part[record]


def _join_fixed(parts: Sequence[bytes | np.ndarray], count: int) -> np.ndarray:
    matrix = np.empty((count, int(lengths_of(parts))), np.uint8)
    # Between narrow parts, one pass that fills whole records is faster than a pass for each constant.
    is_prefilled = matrix.shape[1] < _NARROW * len(parts)
    if is_prefilled:
        row = b"".join([part if isinstance(part, bytes) else bytes(part.shape[1]) for part in parts])
        matrix[:] = np.frombuffer(row, np.uint8)
    start = 0
    for part in parts:
        is_constant = isinstance(part, bytes)
        width = len(part) if isinstance(part, bytes) else part.shape[1]
        if width and not (is_constant and is_prefilled):
            item = bytes_dtype(width)
            source = np.frombuffer(part, item) if isinstance(part, bytes) else part.view(item)
            matrix[:, start : start + width].view(item)[:] = source
        start += width
    return matrix


def _fixed_run(parts: list[bytes | np.ndarray], count: int) -> list[Any]:
    if len(parts) == 1 and isinstance(parts[0], bytes):
        return [_binary(parts[0])]
    return [_to_arrow(_join_fixed(parts, count))] if parts else []


def _binary(data: bytes) -> Any:
    return text_array([data])[0]


def _to_arrow(part: np.ndarray | Varying) -> Any:
    if isinstance(part, Varying):
        return binary_array(part.data, part.offsets)
    return binary_array(part.reshape(-1), np.arange(len(part) + 1) * part.shape[1])


def _from_arrow(array: Any) -> Varying:
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1)
    return Varying(np.frombuffer(data or b"", np.uint8, int(bounds[-1])), bounds)
