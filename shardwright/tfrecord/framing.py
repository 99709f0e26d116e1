"""Defines and checks a record's frame: a length, its checksum, the payload, and its checksum."""

from typing import Any, NamedTuple, TypeVar

import google_crc32c
import numpy as np

RECORD_BYTES = 2**31 - 1  # Protobuf's own limit for a message.
HEADER_BYTES = 12
FOOTER_BYTES = 4
FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES
_LENGTH_BYTES = 8
_ONES = 0xFFFFFFFF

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


def all_sound(data: np.ndarray, bounds: np.ndarray) -> bool:
    """Check every header and payload between `bounds` with one pass of CRC32C.

    Bytes that are followed by their own CRC leave the register at zero, once the mask and the two
    inversions of CRC32C are undone. So those are undone in place, and the whole run must give zero.
    """
    words = _words(data)
    starts = np.concatenate([bounds[:-1], bounds[:-1] + HEADER_BYTES])
    checksums = np.concatenate([bounds[:-1] + _LENGTH_BYTES, bounds[1:] - FOOTER_BYTES])
    stored = words[checksums]
    rotated = stored - np.uint32(mask_crc(0))
    words[checksums] = ~(rotated << 15 | rotated >> 17)
    words[starts] ^= _ONES
    sound = google_crc32c.extend(_ONES, data[bounds[0] : bounds[-1]]) == _ONES
    words[starts] ^= _ONES
    words[checksums] = stored
    return bool(sound)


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
