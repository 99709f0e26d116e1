"""Choosing exactly k records in one pass, and copying them in their order."""

import contextlib
import random
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from shardwright.example.schema import Compression
from shardwright.io import storage
from shardwright.tfrecord.compression import compressing
from shardwright.tfrecord.framing import FOOTER_BYTES, Records, masked_crc


class Selection:
    """Selection sampling (Knuth's Algorithm S): every choice of `wanted` among `total` is equally likely."""

    def __init__(self, wanted: int, total: int, generator: random.Random) -> None:
        self._wanted = wanted
        self._left = total
        self._random = generator.random

    def takes_next(self) -> bool:
        taken = self._wanted > 0 and self._random() * self._left < self._wanted
        self._wanted -= taken
        self._left -= 1
        return taken


def frame(payloads: Iterable[bytes]) -> Records:
    """Frame payloads that are already serialized."""
    records = []
    for payload in payloads:
        length = len(payload).to_bytes(8, "little")
        records.append(b"".join([length, _checksum(length), payload, _checksum(payload)]))
    return Records([b"".join(records)], np.array([len(record) for record in records], np.int64))


@contextlib.contextmanager
def record_writer(path: str, compression: Compression) -> Iterator[Callable[[Records], None]]:
    """A function that adds records to a file, which appears when the block ends without an error."""
    with storage.create(path) as file, compressing(file.write, compression) as write:

        def write_records(records: Records) -> None:
            for buffer in records.buffers:
                write(buffer)

        yield write_records


def _checksum(data: bytes) -> bytes:
    return masked_crc(data).to_bytes(FOOTER_BYTES, "little")
