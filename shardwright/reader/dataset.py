"""Opens one version of a converted dataset, and offers the ways to read it."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from shardwright.errors import UsageError, did_you_mean, listed
from shardwright.example.schema import ClassLabel, Feature
from shardwright.format.folds import fold_of
from shardwright.format.snapshot import Snapshot, StoredShard, find_dataset
from shardwright.format.statistics import Statistics
from shardwright.io import storage
from shardwright.reader.batches import Batches
from shardwright.reader.cache import Cache
from shardwright.reader.measuring import measure
from shardwright.reader.order import checked_number
from shardwright.reader.planning import Arguments, Ordering, Planner
from shardwright.reader.preparation import ImageSize, Preparation
from shardwright.reader.random_access import RandomAccess
from shardwright.reader.shards import ShardReader

if TYPE_CHECKING:
    import tensorflow as tf

_logger = logging.getLogger("shardwright")
_Splits = str | Sequence[str]
_Windows = Mapping[str, tuple[str, Sequence[int]]]


def open_dataset(
    path: str | os.PathLike[str],
    version: int | None = None,
    *,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
) -> "Dataset":
    """Open a dataset that `shardwright convert` wrote.

        ds = open_dataset("s3://bucket/out", cache="/scratch/shards", cache_size="50GiB")

    Args:
        path: Its folder or URL.
        version: The version to read; by default the newest.
        cache: A local folder for plain copies of remote or compressed shards. Processes can share it.
        cache_size: The most that the copies may take, in bytes or as text; by default there is no limit.
    """
    if cache is None and cache_size is not None:
        raise UsageError("cache_size is the size of a cache. Give its folder too, as `cache`.")
    return Dataset(open_snapshot(path, version), None if cache is None else Cache.at(cache, cache_size))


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
    `decode_images=True` turns image files into RGB pixels, and `(height, width)` also resizes them.
    `normalise` names features to give as float32, standardised with the training split's statistics.
    """

    def __init__(self, snapshot: Snapshot, cache: Cache | None = None) -> None:
        self._snapshot = snapshot
        self._reader = ShardReader(snapshot, cache)
        self._planner = Planner(self._reader)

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
        return Dataset(fold_of(self._snapshot, number), self._reader.cache)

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
        given = Arguments(
            features=features, weights=weights, decode_images=decode_images, normalise=normalise
        )
        projection = self._planner.projection(splits, given)
        blocks = self._reader.columns(splits, projection.parsed, projection.preparation.most_at_once)
        return (sample for block in blocks for sample in projection.samples(block.columns))

    def random_access(
        self,
        split: _Splits,
        *,
        features: Sequence[str] | None = None,
        weights: bool | str = False,
        decode_images: ImageSize = False,
        normalise: Sequence[str] = (),
    ) -> RandomAccess:
        """Return the same dicts as a sequence, by number. Compressed shards need a cache."""
        splits = self._names(split)
        given = Arguments(
            features=features, weights=weights, decode_images=decode_images, normalise=normalise
        )
        preparation = self._planner.projection(splits, given).preparation
        return RandomAccess(self._planner.records(splits), features, weights, preparation)

    def batches(
        self,
        split: _Splits,
        batch_size: int = 32,
        *,
        features: Sequence[str] | None = None,
        weights: bool | str = False,
        supervised: bool = False,
        class_index: bool = False,
        decode_images: ImageSize = False,
        normalise: Sequence[str] = (),
        drop_remainder: bool = False,
        shuffle: bool | int = False,
        seed: int | None = None,
        epoch: int = 0,
        worker: tuple[int, int] | None = None,
        balance: bool = False,
        window: _Windows | None = None,
        within: str | None = None,
        parallel_reads: int | None = None,
    ) -> Batches:
        """Return one epoch as a sequence of NumPy batches; by default dicts in stored order.

            batches = ds.batches("train", 256, shuffle=True, epoch=3, worker=(rank, world), supervised=True)
            for x, y, weight in batches[step:]:  # Resume anywhere.
                ...

        Ragged features are padded with zeros, and "<name>/shape" has their true shapes.
        An optional feature comes with the mask "<name>/present".

        Args:
            batch_size: The number of samples in one worker's batch.
            supervised: Give (x, y, weight), or (x, y) for a target without a label on one worker.
            class_index: With `supervised`, give y as its place in `classes`, and 0 where it is ignored.
            drop_remainder: Leave out a last step that is not full.
            shuffle: Take the samples in a permutation of the whole split.
            seed: Chooses the permutation, together with `epoch`; by default 0. All workers need the same.
            epoch: The number of the epoch.
            worker: (index, count). A step is `batch_size * count` samples, of which this worker gets its
                part. The last step is filled with repeats that weigh 0, and are False in "sample/valid".
            balance: Draw each class in proportion to its count times its weight, in place of weighing it.
            window: Neighbouring rows by name, as in {"past": ("temp", range(-24, 0))}. Only the rows that
                have all those neighbours are samples.
            within: A feature, such as an episode's id, that is the same in all rows of a sample's windows.
            parallel_reads: The number of threads that read ahead; by default one for each core, up to 4.
        """
        given = Arguments(features, weights, supervised, class_index, decode_images, normalise, window)
        ordering = Ordering(
            batch_size, drop_remainder, shuffle, seed, worker, balance, within, parallel_reads
        )
        loader = replace(self._planner.loader(self._names(split), given, ordering), with_times=not supervised)
        return Batches(loader, checked_number("epoch", epoch, 0), range(len(loader.steps)))

    def to_tf(
        self,
        split: _Splits,
        *,
        features: Sequence[str] | None = None,
        weights: bool | str = False,
        supervised: bool = False,
        class_index: bool = False,
        decode_images: ImageSize = False,
        normalise: Sequence[str] = (),
        batch_size: int | None = None,
        drop_remainder: bool = False,
        shuffle: bool | int = False,
        seed: int | None = None,
        epoch: int | None = None,
        worker: tuple[int, int] | None = None,
        balance: bool = False,
        window: _Windows | None = None,
        within: str | None = None,
        parallel_reads: int | None = None,
    ) -> "tf.data.Dataset":
        """Return what `batches` gives as a tf.data.Dataset of known cardinality, which can be checkpointed.

            model.fit(ds.to_tf("train", batch_size=32, shuffle=True, supervised=True), epochs=5)

        The arguments are those of `batches`, but for these. With `supervised`, there is no "<name>/shape".

        Args:
            batch_size: By default the samples come one by one.
            epoch: Give this epoch's order on every pass. By default the passes are epochs 0, 1, 2 and so on.
            shuffle: Compressed or remote shards beyond 256 MiB that no cache holds are shuffled in a buffer
                of that size. A number asks for a buffer of at least so many samples.
        """
        from shardwright.reader.tf import build

        if drop_remainder and batch_size is None:
            raise UsageError("drop_remainder needs a batch_size.")
        given = Arguments(features, weights, supervised, class_index, decode_images, normalise, window)
        size = 1 if batch_size is None else batch_size
        ordering = Ordering(
            size, drop_remainder, shuffle, seed, worker, balance, within, parallel_reads, True
        )
        loader = self._planner.loader(self._names(split), given, ordering)
        first = None if epoch is None else checked_number("epoch", epoch, 0)
        return build(loader, first, batched=batch_size is not None)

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
        return self._reader.shards_of(self._names(split))
