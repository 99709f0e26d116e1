"""Fuzz the record reader against a plain one: python tests/fuzz/fuzz_records.py -max_total_time=600"""

import io
import struct
import sys
import zlib
from unittest import mock

import atheris
import google_crc32c

with atheris.instrument_imports(include=["shardwright"]):
    from shardwright.tfrecord import compression, reader


def checksum(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    return struct.pack("<Q", length) + checksum(struct.pack("<Q", length))


def plain_read(data):
    """The payloads, or None if there is any damage."""
    if data[8:12] != checksum(data[:8]):
        data = plain_inflate(data)
    payloads = []
    while data:
        length = int.from_bytes(data[:8], "little")
        payload = data[12 : 12 + length]
        if data[: length + 16] != header(length) + payload + checksum(payload) or len(payload) != length:
            return None
        payloads.append(payload)
        data = data[length + 16 :]
    return None if data is None else payloads


def plain_inflate(data):
    is_gzip, inflated = data.startswith(b"\x1f\x8b"), b""
    while data:
        member = zlib.decompressobj(31 if is_gzip else 15)
        try:
            inflated += member.decompress(data)
        except zlib.error:
            return None
        data = member.unused_data
        if not member.eof or (data and not is_gzip):
            return None
    return inflated


def spoil(data, source):
    data = bytearray(data)
    for _ in range(source.ConsumeIntInRange(0, 2)):
        start = source.ConsumeIntInRange(0, len(data))
        data[start : start + source.ConsumeIntInRange(0, 9)] = source.ConsumeBytes(
            source.ConsumeIntInRange(0, 9)
        )
    return bytes(data)


def build_file(source):
    """No fuzzer guesses a checksum, so sound records are built first and then spoilt."""
    data = b""
    for _ in range(source.ConsumeIntInRange(0, 8)):
        payload = source.ConsumeBytes(source.ConsumeIntInRange(0, 20)) * source.ConsumeIntInRange(1, 9)
        length = (
            len(payload)
            if source.ConsumeIntInRange(0, 15)
            else source.ConsumeUInt(8) >> source.ConsumeIntInRange(0, 63)
        )
        data += (header(length) + payload + checksum(payload)) * source.ConsumeIntInRange(1, 4)
    data = spoil(data, source)
    cut = source.ConsumeIntInRange(0, len(data))
    members = zlib.compress(data[:cut], wbits=31) + zlib.compress(data[cut:], wbits=31)
    forms = [data, zlib.compress(data), members, source.ConsumeBytes(source.ConsumeIntInRange(0, 99))]
    return spoil(source.PickValueInList(forms), source)


def check(seed):
    source = atheris.FuzzedDataProvider(seed)
    # Small buffers put the seams between blocks inside small inputs.
    reader._BLOCK_BYTES = source.PickValueInList([32, 100, 1 << 20])
    compression._INPUT_BYTES = source.PickValueInList([32, 1 << 17])
    data = build_file(source)
    damage = []
    with mock.patch.object(reader.storage, "open_stream", lambda _: io.BytesIO(data)):
        blocks = reader.read_blocks("fuzz", on_damage=damage.append)
        found = [payload for block in blocks for payload in block.payloads()]
    assert (None if damage else found) == plain_read(data), data


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
