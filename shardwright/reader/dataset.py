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
from shardwright.reader.planning import Planner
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

    It warns if numbered tasks have yet to commit their parts.

    Args:
        path: Its folder or URL.
        version: The version to read; by default the newest.
        cache: A local folder for plain copies of remote or compressed shards. Processes can share it.
        cache_size: The most that the copies may take, in bytes or as text; by default there is no limit.

    Example:
        ds = open_dataset("s3://bucket/out", cache="/scratch/shards", cache_size="50GiB")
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
    """Reads one version of a dataset. `open_dataset` makes it, and later appends do not change it."""

    def __init__(self, snapshot: Snapshot, cache: Cache | None = None) -> None:
        self._snapshot = snapshot
        self._reader = ShardReader(snapshot, cache)
        self._planner = Planner(self._reader)

    def __repr__(self) -> str:
        counts = {split: self.count(split) for split in self.splits}
        return f"<Dataset {self._snapshot.folder.root}, version {self.version}: {counts}>"

    @property
    def version(self) -> int:
        """The number of the version that is read. Each commit adds one."""
        return self._snapshot.head.version

    @property
    def splits(self) -> list[str]:
        """The names of the splits."""
        return list(self._snapshot.splits)

    @property
    def features(self) -> dict[str, Feature]:
        """The features by name. Each has `dtype`, `shape`, `encoding` and `optional`.

        A length in `shape` is None where samples differ.
        """
        return {feature.name: feature for feature in self._snapshot.features}

    @property
    def classes(self) -> list[ClassLabel]:
        """The classes of all splits, sorted or as `weights.classes` lists them.

        Each is an int or a str, and its index in this list is its number.
        """
        return list(self.class_weights())

    def fold(self, number: int) -> "Dataset":
        """Return the dataset whose `validation` is one fold and whose `train` is the other folds.

        Its weights and statistics come from its own `train`. Other splits, such as `test`, stay.

        Args:
            number: The fold to hold out, from 0. The recipe must have had `splits.folds`.

        Example:
            model.fit(ds.fold(2).to_tf("train", batch_size=32, supervised=True))
        """
        return Dataset(fold_of(self._snapshot, number), self._reader.cache)

    def count(self, split: _Splits) -> int:
        """Return the number of samples, from the manifest.

        Args:
            split: The name of a split, or a list of names.

        Example:
            steps = ds.count("train") // 32
        """
        return sum(stored.shard.records for stored in self._shards(split))

    def files(self, split: _Splits) -> list[str]:
        """Return the paths or URLs of the shards, in stored order.

        Args:
            split: The name of a split, or a list of names.

        Example:
            records = tf.data.TFRecordDataset(ds.files("train"))
        """
        paths = map(self._snapshot.shard_paths, self._shards(split))
        return [next((path for path in staged if storage.exists(path)), final) for *staged, final in paths]

    def class_counts(self, split: _Splits) -> dict[ClassLabel, int]:
        """Return the exact count of each class. A mask is counted by element.

        Args:
            split: The name of a split, or a list of names.

        Example:
            ds.class_counts("train")  # {'electron': 60, 'muon': 120, 'pion': 300}
        """
        return self._snapshot.class_counts(*self._names(split))

    def class_weights(self) -> dict[ClassLabel, float]:
        """Return each class's weight, from the training split's counts. A class that it lacks weighs 1.0.

        Example:
            ds.class_weights()  # {'electron': 2.67, 'muon': 1.33, 'pion': 0.53}
        """
        return self._snapshot.class_weights()

    def statistics(self, split: _Splits) -> dict[str, Statistics]:
        """Return each feature's minimum, maximum, mean and standard deviation, also by channel.

        Unless the recipe had `output.statistics`, this reads the whole split.

        Args:
            split: The name of a split, or a list of names.

        Example:
            x = ds.statistics("train")["x"]
            print(x.mean, x.std, [channel.mean for channel in x.channels])
        """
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
        """Yield a dict of NumPy values for each sample, in stored order.

        A feature that a sample lacks is left out of its dict.

        Args:
            split, features, weights, decode_images, normalise: As in `batches`.

        Example:
            for sample in ds.samples("test", features=["energy"]):
                print(sample["energy"])
        """
        splits = self._names(split)
        projection = self._planner.projection(splits, features, weights, decode_images, normalise)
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
        """Return the dicts of `samples` as a sequence, with `len` and an index.

        Compressed shards need a cache. Its method `origin(i)` gives a sample's source file and its row, or
        the number of its tile.

        Args:
            split, features, weights, decode_images, normalise: As in `batches`.

        Example:
            data = ds.random_access("train", weights=True)
            data[123], data.origin(123)  # {...}, Origin(path='/raw/run7.h5', row=23)
        """
        splits = self._names(split)
        preparation = self._planner.projection(
            splits, features, weights, decode_images, normalise
        ).preparation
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

        `len`, an index and a slice work, and iterating reads ahead in threads. Ragged features are padded
        with zeros, and `"<name>/shape"` has their true shapes. An optional feature comes with the mask
        `"<name>/present"`.

        Args:
            split: The name of a split, or a list of names to read one after the other.
            batch_size: The number of samples in one worker's batch.
            features: The features to decode; by default all. With `supervised`, the inputs.
            weights: True adds the float32 class weights as `"sample_weight"`, one for each element of the
                label. A str names another key.
            supervised: Give `(x, y, weight)` in place of dicts. A target without a label gives `(x, y)`,
                unless there are several workers or it has empty cells.
            class_index: With `supervised`, give y as its index in `classes`, and 0 where it is ignored. Use
                it where the classes are not 0, 1, 2 and so on, and for masks with a void value.
            decode_images: True turns image files into RGB pixels. `(height, width)` also resizes them.
            normalise: Features to give as float32, standardised with the training split's statistics.
            drop_remainder: Leave out a last step that is not full.
            shuffle: Take the samples in a permutation of the whole split.
            seed: Chooses the permutation, together with `epoch`; by default 0. All workers need the same.
            epoch: The number of the epoch.
            worker: `(index, count)`. A step is `batch_size * count` samples, of which this worker gets its
                part. The last step is filled with repeats that weigh 0, and are False in `"sample/valid"`.
            balance: Draw each class in proportion to its count times its weight, in place of weighing it.
            window: Neighbouring rows by name, as in `{"past": ("temp", range(-24, 0))}`. Only the rows that
                have all those neighbours are samples.
            within: A feature, such as an episode's id, that is the same in all rows of a sample's windows.
            parallel_reads: The number of threads that read ahead; by default up to 4.
                It does not change the order.

        Example:
            batches = ds.batches("train", 256, shuffle=True, epoch=3, worker=(rank, world), supervised=True)
            for x, y, weight in batches[step:]:  # Resume anywhere.
                ...
        """
        splits, chosen = self._names(split), (features, weights, decode_images, normalise)
        projection = self._planner.projection(splits, *chosen, supervised, class_index, window)
        ordering = drop_remainder, shuffle, seed, worker, balance, within, parallel_reads
        loader = replace(
            self._planner.loader(splits, projection, batch_size, *ordering), with_times=not supervised
        )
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

        With `supervised`, there is no `"<name>/shape"`.

        Args:
            batch_size: By default the samples come one by one.
            epoch: Give this epoch's order on every pass. By default the passes are epochs 0, 1, 2 and so on.
            shuffle: Compressed or remote shards beyond 256 MiB that no cache holds are shuffled in a buffer
                of that size. A number asks for a buffer of at least so many samples.
            split, features, weights, supervised, class_index, decode_images, normalise: As in `batches`.
            drop_remainder, seed, worker, balance, window, within, parallel_reads: As in `batches`.

        Example:
            model.fit(ds.to_tf("train", batch_size=32, shuffle=True, supervised=True), epochs=5)
        """
        from shardwright.reader.tf import build

        if drop_remainder and batch_size is None:
            raise UsageError("drop_remainder needs a batch_size.")
        splits, chosen = self._names(split), (features, weights, decode_images, normalise)
        projection = self._planner.projection(splits, *chosen, supervised, class_index, window)
        ordering = drop_remainder, shuffle, seed, worker, balance, within, parallel_reads
        size = 1 if batch_size is None else batch_size
        loader = self._planner.loader(splits, projection, size, *ordering, may_buffer=True)
        first = None if epoch is None else checked_number("epoch", epoch, 0)
        return build(loader, first, batched=batch_size is not None)

    def _names(self, split: _Splits) -> tuple[str, ...]:
        names = list(split) if isinstance(split, Iterable) and not isinstance(split, str) else [split]
        for name in names:
            if name not in self.splits:
                raise UsageError(
                    f"{self._snapshot.folder.root}: there is no split '{name}'."
                    f"{did_you_mean(str(name), self.splits)} The splits are {listed(self.splits)}."
                )
        if not names or len(set(names)) < len(names):
            raise UsageError(f"name at least one split, and each only once, not {names}.")
        return tuple(names)

    def _shards(self, split: _Splits) -> list[StoredShard]:
        return self._reader.shards_of(self._names(split))
