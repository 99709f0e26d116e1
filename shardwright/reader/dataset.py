"""Opens one version of a converted dataset, and offers the ways to read it."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from shardwright.errors import UsageError, did_you_mean, listed
from shardwright.example.schema import ClassLabel, Feature
from shardwright.format.folds import fold_of
from shardwright.format.snapshot import Snapshot, StoredShard, find_dataset
from shardwright.format.statistics import Statistics
from shardwright.io import storage
from shardwright.reader.measuring import Preparer, measure
from shardwright.reader.preparation import ImageSize, Preparation
from shardwright.reader.projection import Projection
from shardwright.reader.random_access import RandomAccess
from shardwright.reader.shards import ShardReader

if TYPE_CHECKING:
    import tensorflow as tf

_logger = logging.getLogger("shardwright")
_Splits = str | Sequence[str]


def open_dataset(path: str | os.PathLike[str], version: int | None = None) -> "Dataset":
    """Open the folder or URL that `shardwright convert` wrote, at its newest version or the given one."""
    return Dataset(open_snapshot(path, version))


def open_snapshot(path: str | os.PathLike[str], version: int | None = None) -> Snapshot:
    snapshot = Snapshot.load(find_dataset(path), version)
    root = snapshot.folder.root
    if missing := snapshot.missing_tasks:
        _logger.warning("%s is incomplete: these tasks have yet to commit: %s.", root, listed(missing))
    return snapshot


class Dataset:
    """Reads one version of a dataset. `open_dataset` makes it, and later appends do not change it.

    The ways to read take a split, or a list of splits to read one after the other. They share four
    more arguments. `features` names the features to read; by default all.
    `weights=True` adds each sample's float32 class weights as "sample_weight", and a str names another key.
    `decode_images=True` turns image files into RGB uint8, and `(height, width)` also resizes them.
    `normalise` names features to give as float32, standardised with the training split's statistics.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._reader = ShardReader(snapshot)
        self._preparer = Preparer(self._reader)

    def __repr__(self) -> str:
        counts = {split: self.count(split) for split in self.splits}
        return f"<Dataset {self._snapshot.folder.root}, version {self.version}: {counts}>"

    @property
    def version(self) -> int:
        return self._snapshot.head.version

    @property
    def splits(self) -> list[str]:
        return list(self._snapshot.splits)

    @property
    def features(self) -> dict[str, Feature]:
        """Map names to features: `dtype`, `shape` (None where samples differ), `encoding`, `optional`."""
        return {feature.name: feature for feature in self._snapshot.features}

    @property
    def classes(self) -> list[ClassLabel]:
        """Return the classes, sorted or as the recipe lists them. A class's number is its place here."""
        return list(self.class_weights())

    def fold(self, number: int) -> "Dataset":
        """Return the dataset whose `validation` is this fold and whose `train` is the others.

        Its weights and statistics come from its own `train`. Other splits, such as `test`, stay.
        """
        return Dataset(fold_of(self._snapshot, number))

    def count(self, split: _Splits) -> int:
        return sum(stored.shard.records for stored in self._shards(split))

    def files(self, split: _Splits) -> list[str]:
        """Return the paths or URLs of a split's shards, in stored order."""
        paths = map(self._snapshot.shard_paths, self._shards(split))
        return [next((path for path in staged if storage.exists(path)), final) for *staged, final in paths]

    def class_counts(self, split: _Splits) -> dict[ClassLabel, int]:
        return self._snapshot.class_counts(*self._names(split))

    def class_weights(self) -> dict[ClassLabel, float]:
        """Weigh each class by the training split's counts. One that only other splits have weighs 1.0."""
        return self._snapshot.class_weights()

    def statistics(self, split: _Splits) -> dict[str, Statistics]:
        """Measure each feature. Unless the recipe had `statistics: true`, this reads the whole split."""
        return measure(self._reader, self._names(split), self._snapshot.features, Preparation())

    def samples(
        self,
        split: _Splits,
        *,
        features: Sequence[str] | None = None,
        weights: bool | str = False,
        decode_images: ImageSize = False,
        normalise: Sequence[str] = (),
    ) -> Iterator[dict[str, Any]]:
        """Yield dicts of NumPy values, in stored order. A feature that a sample lacks is left out."""
        splits = self._names(split)
        projection = Projection.of(self._snapshot, splits, features, weights)
        return self._reader.decoded(splits, self._prepared(projection, decode_images, normalise).decoder())

    def random_access(
        self,
        split: _Splits,
        *,
        features: Sequence[str] | None = None,
        weights: bool | str = False,
        decode_images: ImageSize = False,
        normalise: Sequence[str] = (),
    ) -> RandomAccess:
        """Return the samples as a sequence, for PyTorch's DataLoader or Grain. Needs uncompressed shards."""
        splits = self._names(split)
        projection = Projection.of(self._snapshot, splits, features, weights)
        preparation = self._prepared(projection, decode_images, normalise).preparation
        return RandomAccess(self._reader, splits, features, weights, preparation)

    def to_tf(
        self,
        split: _Splits,
        *,
        features: Sequence[str] | None = None,
        weights: bool | str = False,
        supervised: bool = False,
        batch_size: int | None = None,
        drop_remainder: bool = False,
        shuffle: bool | int = False,
        seed: int | None = None,
        parallel_reads: int | None = None,
        worker: tuple[int, int] | None = None,
        class_index: bool = False,
        decode_images: ImageSize = False,
        normalise: Sequence[str] = (),
    ) -> "tf.data.Dataset":
        """Return one epoch as a tf.data.Dataset of known cardinality; by default dicts in stored order.

        An optional feature comes with the mask "<name>/present".

        Args:
            supervised: Give (x, y, weight) for `model.fit`, with text labels as class numbers.
            batch_size: Batch, padding ragged features. "<name>/shape" holds their true shapes.
            drop_remainder: Leave out a last batch that is not full.
            shuffle: True, or the number of samples to shuffle among. Each epoch has another order.
            seed: Makes the shuffled orders repeatable.
            parallel_reads: How many shards to read at once, taking turns; by default 1, or 16 if shuffled.
            worker: (index, count), to read only this worker's share. Shares differ by at most one sample.
            class_index: With `supervised`, give y as its place in `classes`, and 0 where it is ignored.
        """
        from shardwright.reader.tf.data import Reading, build

        splits = self._names(split)
        reading = Reading(batch_size, drop_remainder, shuffle, seed, parallel_reads, worker)
        if supervised:
            projection = Projection.supervised(self._snapshot, splits, features, class_index)
        elif class_index:
            raise UsageError("class_index=True changes the y of supervised=True. Give both.")
        else:
            projection = Projection.of(self._snapshot, splits, features, weights)
        projection = self._prepared(projection, decode_images, normalise)
        return build(self._reader, self._shards(splits), projection, reading)

    def _prepared(self, projection: Projection, images: ImageSize, normalise: Sequence[str]) -> Projection:
        names = {*projection.names, projection.y}
        handed_out = [feature for feature in projection.parsed if feature.name in names]
        return replace(projection, preparation=self._preparer.prepare(handed_out, images, normalise))

    def _names(self, split: _Splits) -> list[str]:
        names = list(split) if isinstance(split, Iterable) and not isinstance(split, str) else [split]
        for name in names:
            if name not in self.splits:
                raise UsageError(
                    f"{self._snapshot.folder.root}: there is no split '{name}'."
                    f"{did_you_mean(str(name), self.splits)} The splits are {listed(self.splits)}."
                )
        if not names or len(set(names)) < len(names):
            raise UsageError(f"name at least one split, and each only once, not {names}.")
        return names

    def _shards(self, split: _Splits) -> list[StoredShard]:
        return [stored for name in self._names(split) for stored in self._snapshot.shards[name]]
