"""Defines and checks a record's frame: a length, its checksum, the payload, and its checksum."""

import struct
from typing import Any, NamedTuple, TypeVar

import google_crc32c
import numpy as np

from shardwright import kernel

RECORD_BYTES = 2**31 - 1  # Protobuf's own limit for a message.
HEADER_BYTES = 12
FOOTER_BYTES = 4
FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES
BAD_HEADER = "the checksum of its length is wrong"
BAD_PAYLOAD = "the checksum of its data is wrong"
_LENGTH_BYTES = 8
_ONES = 0xFFFFFFFF

length_at = struct.Struct("<Q").unpack_from

_Crc = TypeVar("_Crc", int, np.ndarray)


class Records(NamedTuple):
    """Holds framed records: the buffers to write in turn, and each record's length with its frame."""

    buffers: list[Any]
    lengths: np.ndarray


def is_header(data: bytes | np.ndarray) -> bool:
    """Tell whether the data starts with a length and that length's checksum."""
    return len(data) >= HEADER_BYTES and _ends_in_its_crc(bytes(data[:HEADER_BYTES]))


def has_sound_payload(record: bytes | np.ndarray) -> bool:
    return _ends_in_its_crc(np.frombuffer(record, np.uint8)[HEADER_BYTES:])


def fault_of(record: bytes) -> str | None:
    """Say what is wrong with the bytes that an index gives as one framed record, if anything is."""
    if len(record) >= HEADER_BYTES and not is_header(record):
        return BAD_HEADER
    if len(record) < FRAME_BYTES or length_at(record)[0] != len(record) - FRAME_BYTES:
        return "it is cut short, or is not the record that the index names"
    return None if has_sound_payload(record) else BAD_PAYLOAD


def record_after(skip: int, data: bytes) -> bytes:
    """Return the framed record after `skip` others in `data`, or nothing if a header is damaged."""
    start = end = 0
    for _ in range(skip + 1):
        if not is_header(data[end : end + HEADER_BYTES]):
            return b""
        start, end = end, end + length_at(data, end)[0] + FRAME_BYTES
    return data[start:end]


def sound_bounds(data: np.ndarray) -> np.ndarray:
    """Return where the records in `data` start and the last ends, up to the first that is cut or damaged."""
    if kernel.native:
        return np.frombuffer(kernel.native.sound_bounds(data), np.int64)
    bounds = [0]
    while len(rest := data[bounds[-1] :]) >= FRAME_BYTES and is_header(rest):
        size = length_at(rest.data)[0] + FRAME_BYTES
        if size > min(len(rest), RECORD_BYTES + FRAME_BYTES) or not has_sound_payload(rest[:size]):
            break
        bounds.append(bounds[-1] + size)
    return np.array(bounds, np.int64)


def find_header(data: np.ndarray) -> int | None:
    """Return where the first sound header of a record below 4 GiB starts."""
    if len(data) < HEADER_BYTES:
        return None
    words = _words(data)
    places = np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0))
    # A CRC is affine, so that of a length follows from those of its single bytes.
    crcs = np.full(len(places), google_crc32c.value(bytes(_LENGTH_BYTES)), np.uint32)
    for byte in range(4):
        lengths = ((value << 8 * byte).to_bytes(_LENGTH_BYTES, "little") for value in range(256))
        table = np.fromiter(map(google_crc32c.value, lengths), np.uint32)
        crcs ^= (table ^ table[0])[data[places + byte]]
    found = places[mask_crc(crcs) == words[places + _LENGTH_BYTES]]
    return int(found[0]) if len(found) else None


def mask_crc(crc: _Crc) -> _Crc:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & _ONES


def _ends_in_its_crc(data: bytes | np.ndarray) -> bool:
    return mask_crc(int(google_crc32c.value(data[:-4]))) == int.from_bytes(bytes(data[-4:]), "little")


def _words(data: np.ndarray) -> np.ndarray:
    """Return the 32-bit number that starts at each byte."""
    return np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
