"""Copies, cuts and shuffles framed records by their index, without parsing them, in bounded memory."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np
import xxhash

from shardwright.errors import DamageError
from shardwright.example.columns import offsets_of
from shardwright.format.index import read_index
from shardwright.format.snapshot import Snapshot, StoredShard
from shardwright.io import storage
from shardwright.tfrecord.compression import Inflater, StreamError
from shardwright.tfrecord.framing import Records

SHUFFLE_BYTES = 64 << 20  # Shuffled in memory. More goes through buckets on disk.
_BLOCK_BYTES = 1 << 20
_MOST_BUCKETS = 64  # Open at once. A bucket that is still too large is scattered again.


class RecordBlock(NamedTuple):
    """Holds consecutive framed records, and where each came from."""

    data: np.ndarray
    lengths: np.ndarray
    sources: np.ndarray
    positions: np.ndarray

    @property
    def records(self) -> Records:
        return Records([self.data], self.lengths)

    def cut(self, records: int) -> tuple["RecordBlock", "RecordBlock"]:
        ends = (int(self.lengths[:records].sum()), records, records, records)
        return (
            RecordBlock(*(array[:end] for array, end in zip(self, ends, strict=True))),
            RecordBlock(*(array[end:] for array, end in zip(self, ends, strict=True))),
        )


def read_shard(snapshot: Snapshot, stored: StoredShard, first_source: int) -> Iterator[RecordBlock]:
    """Yield a shard's records, and then check its checksum, so that no damage gets a new one."""
    path, checksum = snapshot.folder.shard(stored.shard), xxhash.xxh3_64()
    offsets, sources, positions = read_index(snapshot, stored)
    try:
        with storage.open_stream(path) as file:
            stream = Inflater(file, stored.commit.compression, checksum.update)
            for start, stop in _block_bounds(offsets):
                data = np.empty(offsets[stop] - offsets[start], np.uint8)
                _fill(data, stream)
                lengths = np.diff(offsets[start : stop + 1])
                yield RecordBlock(data, lengths, sources[start:stop] + first_source, positions[start:stop])
            if stream.read_into(memoryview(bytearray(1))) or checksum.hexdigest() != stored.shard.checksum:
                raise StreamError("its checksum is not the manifest's")
    except (StreamError, FileNotFoundError) as error:
        cause = "missing" if isinstance(error, FileNotFoundError) else f"damaged ({error})"
        raise DamageError(f"{path}: this shard is {cause}. Restore it from a copy, or rebuild.") from None


class BlockQueue:
    """Hands out a stream of records a shard's worth at a time."""

    def __init__(self, blocks: Iterator[RecordBlock]) -> None:
        self._blocks = blocks
        self._next = next(blocks, None)

    def is_empty(self) -> bool:
        return self._next is None

    def take(self, most_records: int, most_bytes: float) -> Iterator[RecordBlock]:
        """Yield as many records as both limits allow, and at least one."""
        least = 1
        while (block := self._next) is not None:
            if len(block.lengths) > most_records or len(block.data) > most_bytes:
                fitting = int(np.searchsorted(block.lengths.cumsum(), most_bytes, "right"))
                block, rest = block.cut(max(least, min(fitting, most_records)))
                if len(block.lengths):
                    yield block
                self._next = rest if len(rest.lengths) else next(self._blocks, None)
                return
            yield block
            most_records, most_bytes = most_records - len(block.lengths), most_bytes - len(block.data)
            self._next, least = next(self._blocks, None), 0


def shuffled(
    blocks: Iterable[RecordBlock], size: int, random: np.random.Generator, folder: str
) -> Iterator[RecordBlock]:
    """Yield `size` bytes of records in a uniformly random order, by way of random buckets."""
    if size <= SHUFFLE_BYTES:
        for whole in _joined(blocks, np.inf):
            yield from _picked(whole, random.permutation(len(whole.lengths)))
        return
    with contextlib.ExitStack() as stack:
        count = min(_MOST_BUCKETS, 2 * size // SHUFFLE_BYTES)
        files = [stack.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(count)]
        sizes, records = [0] * count, [0] * count
        for block in _joined(blocks, SHUFFLE_BYTES // 4):
            buckets = random.integers(count, size=len(block.lengths))
            offsets = offsets_of(block.lengths)
            for number, file in enumerate(files):
                for part in _picked(block, np.flatnonzero(buckets == number), offsets):
                    for array in part:
                        np.save(file, array)
                    sizes[number] += len(part.data)
                    records[number] += len(part.lengths)
        for file, bucket_size, bucket_records in zip(files, sizes, records, strict=True):
            # One record cannot be scattered, however large.
            yield from shuffled(_saved(file), bucket_size if bucket_records > 1 else 0, random, folder)
            file.close()


def _block_bounds(offsets: np.ndarray) -> Iterator[tuple[int, int]]:
    starts = np.searchsorted(offsets, np.arange(0, offsets[-1], _BLOCK_BYTES))
    return pairwise(np.unique(np.append(starts, len(offsets) - 1)).tolist())


def _fill(data: np.ndarray, stream: Inflater) -> None:
    filled = 0
    while filled < len(data):
        if not (count := stream.read_into(data.data[filled:])):
            raise StreamError("it is cut short")
        filled += count


def _joined(blocks: Iterable[RecordBlock], least_bytes: float) -> Iterator[RecordBlock]:
    held: list[RecordBlock] = []
    size = 0

    def join() -> RecordBlock:
        joined = RecordBlock(*map(np.concatenate, zip(*held, strict=True)))
        held.clear()
        return joined

    for block in blocks:
        held.append(block)
        if (size := size + len(block.data)) >= least_bytes:
            size = 0
            yield join()
    if held:
        yield join()


def _picked(
    block: RecordBlock, order: np.ndarray, offsets: np.ndarray | None = None
) -> Iterator[RecordBlock]:
    offsets = offsets_of(block.lengths) if offsets is None else offsets
    view = block.data.data
    for start, stop in _block_bounds(offsets_of(block.lengths[order])):
        chosen = order[start:stop]
        spans = map(slice, offsets[chosen].tolist(), offsets[chosen + 1].tolist())
        data = np.frombuffer(b"".join(map(view.__getitem__, spans)), np.uint8)
        yield RecordBlock(data, block.lengths[chosen], block.sources[chosen], block.positions[chosen])


def _saved(file: IO[bytes]) -> Iterator[RecordBlock]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield RecordBlock(*(np.load(file) for _ in RecordBlock._fields))
