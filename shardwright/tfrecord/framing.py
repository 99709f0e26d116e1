"""Frames records and checks their frames: a length, its checksum, the payload, and its checksum."""

import itertools
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import google_crc32c
import numpy as np

from shardwright.errors import SourceError
from shardwright.example import wire
from shardwright.example.columns import offsets_of
from shardwright.example.wire import Part, Varying

RECORD_BYTES = 2**31 - 1  # Protobuf's own limit for a message.
HEADER_BYTES = 12
FOOTER_BYTES = 4
FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES
_LENGTH_BYTES = 8
_ONES = 0xFFFFFFFF
# From this size on, writing a record's parts one by one is cheaper than copying them together.
_LARGE_RECORD = 512 << 10
_SMALL_RECORD = 2 << 10  # Up to this size, a copy of a payload is made sooner than a view of it.

_Crc = TypeVar("_Crc", int, np.ndarray)


class Records(NamedTuple):
    """Holds framed records: the buffers to write in turn, and each record's length with its frame."""

    buffers: list[Any]
    lengths: np.ndarray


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
    rotated = stored - np.uint32(_mask_crc(0))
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
    found = places[_mask_crc(crcs) == words[places + _LENGTH_BYTES]]
    return int(found[0]) if len(found) else None


def _mask_crc(crc: _Crc) -> _Crc:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & _ONES


def _ends_in_its_crc(data: bytes | np.ndarray) -> bool:
    return _mask_crc(int(google_crc32c.value(data[:-4]))) == int.from_bytes(bytes(data[-4:]), "little")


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
    return _mask_crc(crcs).astype("<u4").view(np.uint8).reshape(count, 4)


def _frame_one_by_one(headers: np.ndarray, parts: Sequence[Part]) -> list[Any]:
    buffers: list[Any] = []
    for record, header in enumerate(headers):
        pieces = [wire.bytes_in_record(part, record) for part in parts]
        crc = 0
        for piece in pieces:
            crc = google_crc32c.extend(crc, piece)
        buffers += [header, *pieces, _mask_crc(crc).to_bytes(FOOTER_BYTES, "little")]
    return buffers


def _words(data: np.ndarray) -> np.ndarray:
    """Return the 32-bit number that starts at each byte."""
    return np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
