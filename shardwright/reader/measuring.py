"""Gives the statistics of splits: those that the job recorded, or else measured by reading.

`Preparer` turns them, with a reader's arguments, into a `Preparation`.
"""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardwright.errors import ShardwrightError, UsageError, did_you_mean, listed
from shardwright.example.columns import Column
from shardwright.example.schema import Feature
from shardwright.format import statistics
from shardwright.format.manifest import FeatureStatistics
from shardwright.format.statistics import Statistics
from shardwright.format.weights import training_splits
from shardwright.reader.padding import TilePadding
from shardwright.reader.preparation import (
    ImageFiles,
    ImageSize,
    Preparation,
    Scale,
    checked_size,
    image_features,
)
from shardwright.reader.shards import ShardReader

_MASK_NAME = re.compile("mask|label|seg|annot|truth", re.IGNORECASE)


def measure(
    reader: ShardReader, splits: Sequence[str], features: Sequence[Feature], preparation: Preparation
) -> dict[str, Statistics]:
    """Measure the features over all the splits together. Images to be decoded are measured as pixels."""
    recorded = [statistics.recorded(reader.snapshot, split) for split in splits]
    measured = {
        f.name: functools.reduce(statistics.merge, (split[f.name] for split in recorded if split))
        for f in features
        if all(recorded) and preparation.decoded_as(f) == f
    }
    if others := [feature for feature in features if feature.name not in measured]:
        measured |= _measure_by_reading(reader, splits, others, preparation)
    return {feature.name: statistics.summarise(measured[feature.name]) for feature in features}


def _measure_by_reading(
    reader: ShardReader, splits: Sequence[str], features: Sequence[Feature], preparation: Preparation
) -> dict[str, FeatureStatistics]:
    padding = TilePadding.of(reader.snapshot)
    decoded = {feature.name: preparation.decoded_as(feature) for feature in features}
    total = {name: statistics.measure(f, Column.uniform(np.empty(0), 0)) for name, f in decoded.items()}
    parsed = [*features, *([padding.extent] if padding and padding.extent else [])]
    for _, stored in reader.columns(splits, parsed, preparation.most_at_once):
        for feature in features:
            name, column = feature.name, preparation.decoded(feature, stored[feature.name])
            if padding and padding.may_hide_in(name, column):
                raise ShardwrightError(
                    f"{reader.snapshot.folder.root}: the statistics of '{name}' would count the padding of "
                    "tiles, which these records do not mark. Convert again with --rebuild."
                )
            mask = padding.mask(name, column, stored) if padding else None
            total[name] = statistics.merge(total[name], statistics.measure(decoded[name], column, mask))
    return total


class Preparer:
    """Checks `decode_images` and `normalise`. It measures a feature once, however many splits are read."""

    def __init__(self, reader: ShardReader) -> None:
        self._reader = reader
        self._root = reader.snapshot.folder.root
        self._scales: dict[Feature, Scale] = {}

    def prepare(
        self, features: Sequence[Feature], decode_images: ImageSize, normalise: Sequence[str]
    ) -> Preparation:
        size = checked_size(decode_images or False)
        if size and not self.image_files:
            raise UsageError(f"{self._root}: decode_images resizes image files, and no feature holds any.")
        stored = {feature.name: feature for feature in features}
        images = {name: self._kind_of(name) for name in stored if decode_images and name in self.image_files}
        preparation = Preparation(images, size, self.masks if size else ())
        decoded = {}
        for name in _names(normalise):
            if name not in stored:
                raise UsageError(
                    f"{self._root}: cannot normalise '{name}'.{did_you_mean(str(name), stored)} "
                    f"The features being read are {listed(stored)}."
                )
            decoded[name] = _checked_real(preparation.decoded_as(stored[name]))
        if new := [stored[name] for name, feature in decoded.items() if feature not in self._scales]:
            for name, measured in measure(self._reader, self._training(), new, preparation).items():
                if not measured.count:
                    raise UsageError(
                        f"cannot normalise '{name}': the training split has no finite value of it."
                    )
                self._scales[decoded[name]] = Scale.of(decoded[name], measured)
        return replace(
            preparation,
            scales={name: self._scales[feature] for name, feature in decoded.items()},
            padding=TilePadding.of(self._reader.snapshot) if decoded else None,
        )

    @functools.cached_property
    def image_files(self) -> dict[str, bytes]:
        """Return the first file of each feature that holds image files."""
        return image_features(self._reader)

    @functools.cached_property
    def masks(self) -> tuple[str, ...]:
        """Name the arrays that lie over an image: those with its height and width, in the first samples."""
        from shardwright.reader.images import decode_image

        snapshot = self._reader.snapshot
        files = [f for f in snapshot.features if f.name in self.image_files and not f.shape]
        arrays = [f for f in snapshot.features if not f.is_text and len(f.shape) in (2, 3)]
        found: dict[str, None] = {}
        for split in snapshot.splits if files and arrays else ():
            for _, first in ShardReader(snapshot).columns([split], [*files, *arrays], 1):
                images = (f.name for f in files if first[f.name].presence[0])
                sizes = {decode_image(first[name].sample(0, "bytes"), name).shape[:2] for name in images}
                found |= {f.name: None for f in arrays if tuple(first[f.name].shapes[0, :2]) in sizes}
                break
        return tuple(found)

    def _kind_of(self, name: str) -> ImageFiles:
        from shardwright.reader.images import decode_image, is_drawn

        files, is_target = self.image_files, name in self._reader.snapshot.targets
        # A drawn image is the mask of a photo beside it. Among drawn images, only the target is a mask.
        stands_out = is_drawn(files[name]) and (is_target or not all(map(is_drawn, files.values())))
        is_mask = len(files) > 1 and (stands_out or bool(_MASK_NAME.search(name)))
        return ImageFiles(decode_image(files[name], name).dtype.name, is_mask)

    def _training(self) -> list[str]:
        snapshot = self._reader.snapshot
        splits = training_splits(snapshot.label, snapshot.splits)
        if not splits and len(snapshot.splits) != 1:
            raise UsageError(
                f"{self._root}: `normalise` takes its statistics from the split 'train', "
                f"and the splits are {listed(snapshot.splits)}."
            )
        return splits or snapshot.splits


def _names(normalise: Sequence[str]) -> Sequence[str]:
    if normalise is True:
        raise UsageError("normalise takes the names of features, as in normalise=['x'].")
    return [normalise] if isinstance(normalise, str) else normalise or ()


def _checked_real(feature: Feature) -> Feature:
    if not feature.dtype.startswith(("bool", "int", "uint", "float")):
        hint = " For image files, give decode_images too." if feature.dtype == "bytes" else ""
        raise UsageError(f"cannot normalise '{feature.name}', which holds {feature.dtype}.{hint}")
    return feature
