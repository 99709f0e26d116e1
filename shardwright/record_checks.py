"""The two checksums of TFRecord framing, checked for one record or for a buffer of them."""

import google_crc32c
import numpy as np

from shardwright.framing import FOOTER_BYTES, HEADER_BYTES, mask_crc, masked_crc

_ONES = 0xFFFFFFFF
_LENGTH_BYTES = 8


def is_header(data: bytes | np.ndarray) -> bool:
    """Whether the data starts with a length and that length's checksum."""
    stored = data[_LENGTH_BYTES:HEADER_BYTES]
    return len(stored) == 4 and masked_crc(data[:_LENGTH_BYTES]) == int.from_bytes(bytes(stored), "little")


def has_sound_payload(record: bytes | np.ndarray) -> bool:
    stored = int.from_bytes(bytes(record[-FOOTER_BYTES:]), "little")
    return masked_crc(np.frombuffer(record, np.uint8)[HEADER_BYTES:-FOOTER_BYTES]) == stored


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
    """Where the first sound header of a record below 4 GiB starts."""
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


def _words(data: np.ndarray) -> np.ndarray:
    """The 32-bit number that starts at each byte."""
    return np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
