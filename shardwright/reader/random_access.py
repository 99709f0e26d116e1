"""Reads any sample of a split by its number, without TensorFlow."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from shardwright.errors import UsageError
from shardwright.example.columns import Column
from shardwright.example.decode import as_array, example_decoder
from shardwright.format.index import RecordIndex
from shardwright.reader import choice
from shardwright.reader.preparation import Preparation
from shardwright.reader.records import Records


class Origin(NamedTuple):
    path: str  # Of the source file, where it was last seen.
    row: int  # Or the number of the tile.


class RandomAccess:
    """Gives samples by number. It holds no open file, so it is safe across threads and forks.

    A pickle holds only the folder, the version and the arguments.
    """

    def __init__(
        self, records: Records, features: Sequence[str] | None, weights: bool | str, preparation: Preparation
    ) -> None:
        snapshot = records.reader.snapshot
        if records.is_compressed and records.reader.cache is None:
            raise UsageError(
                f"{snapshot.folder.root}: {snapshot.head.compression} shards are read from their start. "
                "Give open_dataset a `cache` folder, use `samples`, or convert with `compression: none`."
            )
        self._records, self._arguments = records, (features, weights, preparation)
        chosen = choice.as_dicts(snapshot, records.splits, features, weights, {})
        self._projection = replace(chosen, preparation=preparation)
        self._decode = example_decoder(self._projection.parsed)
        self._index: Callable[[int], RecordIndex] = functools.cache(
            lambda shard: records.reader.index(records.shards[shard])
        )

    def __len__(self) -> int:
        return self._records.count

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        projection = self._projection
        is_as_stored = not (
            projection.preparation.images or projection.preparation.size or projection.preparation.scales
        )
        if not is_as_stored or (payload := self._records.payload(self._number(index))) is None:
            return self.__getitems__([index])[0]
        values = self._decode(payload)
        if not (projection.weigher and projection.weight_key):
            return values
        columns = {f.name: Column.of(as_array(values[f.name])[None]) for f in projection.weighed_from}
        weights = projection.weigher.weights(columns).sample(0, "float32")
        return {name: values[name] for name in projection.names if name in values} | {
            projection.weight_key: weights
        }

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[dict[str, Any]]:
        """Read several samples at once, which is much faster. PyTorch's DataLoader calls this."""
        if not len(indices):
            return []
        numbers = np.array([self._number(index) for index in indices])
        return self._projection.samples(self._records.read(numbers, self._projection.parsed, mapped=False))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def origin(self, index: SupportsIndex) -> Origin:
        """Return the source file and the row that a sample came from."""
        shard, record = map(int, self._records.place(self._number(index)))
        found = self._index(shard)
        source = self._records.shards[shard].commit.sources[found.sources[record]]
        return Origin(self._records.reader.snapshot.last_seen(source).path, int(found.positions[record]))

    def __repr__(self) -> str:
        # Grain compares this text when it restores a checkpoint.
        return f"RandomAccess({self._records})"

    def __reduce__(self) -> tuple[Any, ...]:
        return RandomAccess, (self._records, *self._arguments)

    def _number(self, index: SupportsIndex) -> int:
        number, total = operator.index(index), self._records.count
        if not -total <= number < total:
            raise IndexError(f"there is no sample {number}: the split has {total}")
        return number % total
