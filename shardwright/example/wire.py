"""Builds protobuf's wire format for a whole block of messages at once.

A block of byte strings, one for each record, is a list of parts to be joined record by record.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from shardwright.example.columns import Column, binary_array, pc, text_array

Part = bytes | Column  # The same bytes in every record, or a column with each record's own as uint8.
Lengths = int | np.ndarray  # Of each record; an int if all are equal.


def lengths_of(parts: Sequence[Part]) -> Lengths:
    return sum(
        len(part) if isinstance(part, bytes) else part.shape[0] if part.shape else part.shapes[:, 0]
        for part in parts
    )


def cut(data: np.ndarray, offsets: np.ndarray) -> Column:
    """Make a part of bytes that are cut at the offsets."""
    return Column(data, np.diff(offsets)[:, None])


@lru_cache(maxsize=1024)
def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def varints(values: np.ndarray) -> Column:
    """Return one varint for each value. A negative one takes ten bytes, as protobuf's int64 does."""
    rest: np.ndarray = values.astype(np.int64).view(np.uint64)
    width = len(varint(int(rest.max(initial=0))))
    groups, lengths = np.empty((len(rest), width), np.uint8), np.ones((len(rest), 1), np.int64)
    for group in groups.T:
        group[:], rest = rest.astype(np.uint8) & 0x7F, rest >> 7
        continues = (rest != 0).view(np.uint8)
        group |= continues << 7
        lengths[:, 0] += continues
    return Column(groups.ravel() if width == 1 else groups[np.arange(width) < lengths], lengths)


def number(field: int, values: Lengths, wire_type: int = 0) -> list[Part]:
    """Make a field's tag and one varint."""
    return [varint(field << 3 | wire_type), varint(values) if isinstance(values, int) else varints(values)]


def delimited(field: int, parts: Sequence[Part]) -> list[Part]:
    """Make a length-delimited field: bytes, a packed list or a nested message."""
    return [*number(field, lengths_of(parts), wire_type=2), *parts]


def delimited_unless_empty(field: int, parts: Sequence[Part]) -> list[Part]:
    """Make a length-delimited field, left out of the records where it is empty, as protobuf does."""
    return only_where(lengths_of(parts) != 0, delimited(field, parts))


def only_where(mask: bool | np.ndarray, parts: Sequence[Part]) -> list[Part]:
    """Return the parts in the records that `mask` picks, and nothing in the others."""
    if isinstance(mask, bool) or mask.all():
        return list(parts) if np.all(mask) else []
    joined = join(parts, len(mask))
    return [Column(joined.values[np.repeat(mask, joined.shapes[:, 0])], joined.shapes * mask[:, None])]


def join(parts: Sequence[Part], count: int) -> Column:
    """Join all parts into one."""
    arrays = [
        text_array([part])[0] if isinstance(part, bytes) else binary_array(part.values, part.offsets)
        for part in merge_constants(parts)
    ]
    if all(isinstance(part, bytes) for part in parts):
        arrays.append(binary_array(np.empty(0, np.uint8), np.zeros(count + 1, np.int64)))
    return cut(
        *Column.uniform(pc.binary_join_element_wise(*arrays, text_array([b""])[0]), count).text_buffers()
    )


def merge_constants(parts: Sequence[Part]) -> list[Part]:
    merged: list[Part] = []
    for part in parts:
        if isinstance(part, bytes) and merged and isinstance(merged[-1], bytes):
            merged[-1] += part
        else:
            merged.append(part)
    return merged


def bytes_in_record(part: Part, record: int) -> bytes | np.ndarray:
    return part if isinstance(part, bytes) else part.values[part.offsets[record] : part.offsets[record + 1]]
