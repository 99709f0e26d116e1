"""Builds protobuf's wire format for a whole block of messages at once.

A block of byte strings, one for each record, is a list of parts to be joined record by record.
Records of one shape share their constant bytes, so a block costs a few array copies.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.example.columns import binary_array, offsets_of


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
    total: Lengths = sum(_width(part) for part in parts if not isinstance(part, Varying))
    for part in parts:
        if isinstance(part, Varying):
            total = total + np.diff(part.offsets)
    return total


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


def delimited(field: int, parts: Sequence[Part]) -> list[Part]:
    """Make a length-delimited field: bytes, a packed list or a nested message."""
    return [varint(field << 3 | 2), varints(lengths_of(parts)), *parts]


def delimited_unless_empty(field: int, parts: Sequence[Part], count: int) -> list[Part]:
    """Make a length-delimited field, left out of the records where it is empty, as protobuf does."""
    return only_where(np.broadcast_to(lengths_of(parts) != 0, count), delimited(field, parts))


def only_where(mask: np.ndarray, parts: Sequence[Part]) -> list[Part]:
    """Return the parts in the records that `mask` picks, and nothing in the others."""
    if mask.all():
        return list(parts)
    if not mask.any():
        return []
    joined = _to_arrow(join(parts, len(mask)))
    return [_from_arrow(pc.if_else(pa.array(mask), joined, _binary(b"")))]


def regroup(part: Part, offsets: np.ndarray, per_record: int | None) -> Part:
    """Turn bytes for each element into bytes for each record, given where each record's elements start."""
    assert not isinstance(part, bytes)
    if isinstance(part, Varying):
        return Varying(part.data, part.offsets[offsets])
    if per_record is not None:
        return part.reshape(len(offsets) - 1, per_record * part.shape[1])
    return Varying(part.reshape(-1), offsets * part.shape[1])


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


def _width(part: bytes | np.ndarray) -> int:
    return len(part) if isinstance(part, bytes) else part.shape[1]


def _join_fixed(parts: Sequence[bytes | np.ndarray], count: int) -> np.ndarray:
    matrix = np.empty((count, sum(map(_width, parts))), np.uint8)
    start = 0
    for part in parts:
        if width := _width(part):
            # As one item for each record, a narrow part is copied several times as fast.
            item = np.dtype((np.void, width))
            source = np.frombuffer(part, item) if isinstance(part, bytes) else part.view(item)
            matrix[:, start : start + width].view(item)[:] = source
            start += width
    return matrix


def _fixed_run(parts: list[bytes | np.ndarray], count: int) -> list[Any]:
    if len(parts) == 1 and isinstance(parts[0], bytes):
        return [_binary(parts[0])]
    return [_to_arrow(_join_fixed(parts, count))] if parts else []


def _binary(data: bytes) -> Any:
    """Make an Arrow scalar without pa.scalar, which spends a third of a second on importing pandas."""
    return binary_array(np.frombuffer(data, np.uint8), np.array([0, len(data)]))[0]


def _to_arrow(part: np.ndarray | Varying) -> Any:
    if isinstance(part, Varying):
        return binary_array(part.data, part.offsets)
    return binary_array(part.reshape(-1), np.arange(len(part) + 1) * part.shape[1])


def _from_arrow(array: Any) -> Varying:
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1)
    return Varying(np.frombuffer(data or b"", np.uint8, int(bounds[-1])), bounds)
