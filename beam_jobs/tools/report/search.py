"""Finds a few records of every class, the rare ones too, within a fixed time."""

import functools
import posixpath
import random
import re
import time
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from beam_jobs.tools.inputs.classes import class_names, label_decoder
from shardwright.example.schema import ClassLabel
from shardwright.format.index import read_index
from shardwright.format.snapshot import Snapshot, StoredShard
from shardwright.format.source_lists import column
from shardwright.io import storage
from shardwright.reader.shards import ShardReader
from shardwright.tfrecord.reader import unframe

SECONDS = 20  # For a first record of each class.
_SECONDS_FOR_MORE = 2
_PROBES = 500


class Example(NamedTuple):
    name: ClassLabel | None
    record: bytes
    origin: str


class _RecordAddress(NamedTuple):
    shard: int
    record: int


def find_examples(snapshot: Snapshot, wanted: dict[ClassLabel | None, int]) -> Iterator[Example]:
    """Yield up to so many records of each class. List the rarest first; the class None takes any record."""
    return _Search(snapshot, wanted).examples()


class _Search:
    def __init__(self, snapshot: Snapshot, wanted: dict[ClassLabel | None, int]) -> None:
        self._snapshot, self._reader = snapshot, ShardReader(snapshot)
        self._shards = [stored for shards in snapshot.shards.values() for stored in shards]
        self._lacking = Counter(wanted)
        self._unseen = set(wanted)
        self._start = time.monotonic()
        self._index = functools.lru_cache(16)(lambda shard: read_index(snapshot, self._shards[shard]))
        self._file = functools.cache(lambda shard: self._reader.locate(self._shards[shard]))

    def examples(self) -> Iterator[Example]:
        classes_in = None if None in self._lacking else label_decoder(self._snapshot)
        rarity = {name: rank for rank, name in enumerate(self._lacking)}
        seekable = self._snapshot.head.compression == "none"
        places = chain(self._at_random(), self._named_by_paths()) if seekable else iter(())
        taken = set()
        for place, record in chain(((place, self._read(place)) for place in places), self._in_order()):
            classes = classes_in(record) if classes_in else None
            found = {None} if classes is None else set(class_names(_distinct(classes)))
            if place not in taken and (names := found & self._lacking.keys()):
                taken.add(place)
                for name in {min(names, key=rarity.__getitem__), *(names & self._unseen)}:
                    self._lacking -= Counter([name])
                    self._unseen.discard(name)
                    yield Example(name, record, self._origin(place))
            if self._is_over():
                return

    def _is_over(self) -> bool:
        return not self._lacking or self._seconds() > (SECONDS if self._unseen else _SECONDS_FOR_MORE)

    def _seconds(self) -> float:
        return time.monotonic() - self._start

    def _at_random(self) -> Iterator[_RecordAddress]:
        starts = np.cumsum([0, *(stored.shard.records for stored in self._shards)])
        for number in random.Random(0).sample(range(starts[-1]), min(_PROBES, starts[-1])):
            shard = int(starts.searchsorted(number, "right")) - 1
            yield _RecordAddress(shard, number - int(starts[shard]))
            if self._seconds() > SECONDS / 4:
                return

    def _named_by_paths(self) -> Iterator[_RecordAddress]:
        """Yield the first record of each source whose path names a class that is still lacking."""
        names = {str(name): name for name in self._lacking}
        words = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        pattern = re.compile(rf"(?<![^\W_])(?:{words})(?![^\W_])")
        hints: dict[int, dict[int, ClassLabel | None]] = {}
        for shard, (_, commit) in enumerate(self._shards):
            if commit.version not in hints:
                matches = enumerate(map(pattern.search, column(commit.sources, "key")))
                hints[commit.version] = {source: names[match[0]] for source, match in matches if match}
            if self._is_over():
                return
            if (hinted := hints[commit.version]) and self._may_help(self._shards[shard]):
                sources, records = np.unique(self._index(shard).sources, return_index=True)
                for source, record in zip(sources.tolist(), records.tolist(), strict=True):
                    if source in hinted and hinted[source] in self._lacking:
                        yield _RecordAddress(shard, record)

    def _in_order(self) -> Iterator[tuple[_RecordAddress, bytes]]:
        # Shuffled, since a class that is late in sorted data would never be reached.
        for shard in random.Random(0).sample(range(len(self._shards)), len(self._shards)):
            if self._may_help(self._shards[shard]):
                for number, record in enumerate(
                    chain.from_iterable(self._reader.blocks(self._shards[shard]))
                ):
                    yield _RecordAddress(shard, number), record

    def _may_help(self, stored: StoredShard) -> bool:
        counts = stored.commit.class_counts.get(stored.shard.split, ())
        return None in self._lacking or any(name in self._lacking for name, _ in counts)

    def _read(self, place: _RecordAddress) -> bytes:
        start, end = self._index(place.shard).offsets[place.record : place.record + 2].tolist()
        path = self._file(place.shard).path
        with storage.open_ranged(path) as file:
            return unframe(bytes(file.read_at(start, end - start)), path, place.record, start)

    def _origin(self, place: _RecordAddress) -> str:
        index, (shard, commit) = self._index(place.shard), self._shards[place.shard]
        name = posixpath.basename(commit.sources[index.sources[place.record]].key)
        position = index.positions[place.record]
        return f"{name}{f' #{position}' if position else ''} · {shard.split}"


def _distinct(classes: np.ndarray) -> np.ndarray:
    return np.unique(classes) if len(classes) > 1 else classes
