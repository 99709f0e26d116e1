"""Writes a plain TFRecord file. The job writes its shards, which have an index, itself."""

from collections.abc import Iterable

from shardwright.example.columns import batches
from shardwright.example.schema import Compression
from shardwright.io import storage
from shardwright.tfrecord.compression import compressing
from shardwright.tfrecord.framing import frame

_BATCH_BYTES = 256 << 10


def write_records(path: str, payloads: Iterable[bytes], compression: Compression = "none") -> int:
    """Write a record for each payload, and return how many there were."""
    count = 0
    with storage.create(path) as file, compressing(file.write, compression) as write:
        for batch in batches(payloads, len, _BATCH_BYTES):
            for buffer in frame(batch).buffers:
                write(buffer)
            count += len(batch)
    return count
