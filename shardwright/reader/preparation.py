"""Does to columns what `decode_images` and `normalise` ask for."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from shardwright.errors import ShardwrightError, UsageError
from shardwright.example.columns import Column
from shardwright.example.schema import Feature
from shardwright.format.statistics import Statistics
from shardwright.reader.arrays import one_by_one, padded, spread
from shardwright.reader.padding import TilePadding
from shardwright.reader.shards import ShardReader

ImageSize = bool | tuple[int, int]
SEARCHED_RECORDS = 10_000  # Of each split, for a first value of an optional feature.


class Scale(NamedTuple):
    """Holds a feature's mean and deviation, shaped to broadcast along its channel axis."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, feature: Feature, measured: Statistics) -> Self:
        channels = measured.channels or (measured,)
        # Values of up to 16 bits lose nothing in float32, which is faster.
        dtype = np.float32 if np.dtype(feature.dtype).itemsize <= 2 else np.float64
        later_axes = 0 if feature.channel_axis is None else len(feature.shape) - 1 - feature.channel_axis
        shape = [len(channels), *[1] * later_axes] if measured.channels else []
        mean = np.array([channel.mean or 0 for channel in channels], dtype)
        deviation = np.array([channel.std or 1 for channel in channels], dtype)
        return cls(mean.reshape(shape), deviation.reshape(shape))

    def apply(self, column: Column) -> np.ndarray:
        """Return a column's values as standardised float32."""
        if self.mean.ndim <= 1:
            parts = [column.values.reshape(-1, self.mean.size)]
        elif column.shape is not None:
            parts = [column.dense()]
        else:
            parts = [column.sample(row, "") for row in range(len(column))]
        for number, part in enumerate(parts):
            values = part.astype(self.mean.dtype)
            values -= self.mean
            values /= self.deviation
            parts[number] = values.astype(np.float32, copy=False).reshape(-1)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


class ImageFiles(NamedTuple):
    """Says how the image files of one feature are decoded."""

    dtype: str
    is_mask: bool


@dataclass(frozen=True)
class Preparation:
    """Says which features to decode as images, which to resize, and which to standardise."""

    images: dict[str, ImageFiles] = field(default_factory=dict)
    size: tuple[int, int] | None = None  # The height and width to resize the images to.
    masks: tuple[str, ...] = ()  # Arrays that lie over the images, and are resized with them.
    scales: dict[str, Scale] = field(default_factory=dict)
    padding: TilePadding | None = None  # Only if a feature to standardise has any.

    @property
    def most_at_once(self) -> int:
        """Return how many samples to prepare together. A small image file may hold very many pixels."""
        return 1 if self.images else 16_384

    def decoded(self, feature: Feature, column: Column) -> Column:
        """Decode and resize a feature's images, or resize its masks."""
        if feature.name in self.images:
            return self._decode_images(feature, column)
        if feature.name in self.masks and self.size:
            from shardwright.reader.images import resize_nearest

            return Column.stack(
                [resize_nearest(a, self.size) for a in one_by_one(column, feature)], column.present
            )
        return column

    def normalised(self, feature: Feature, column: Column, stored: Mapping[str, Column]) -> Column:
        """Standardise a feature if it has a scale. What is missing, and the padding of tiles, becomes 0."""
        if feature.name not in self.scales:
            return column
        values = self.scales[feature.name].apply(column)
        if feature.missing:
            values[feature.missing.mask(column.values)] = 0
        elif column.values.dtype.kind == "f":
            values[np.isnan(values)] = 0
        if column.present is not None:
            values[spread(~column.present, column)] = 0
        if self.padding and (mask := self.padding.mask(feature.name, column, stored)) is not None:
            values[mask.ravel()] = 0
        return replace(column, values=values)

    def decoded_as(self, feature: Feature) -> Feature:
        """Describe what `decoded` gives."""
        if feature.name in self.images:
            shape = (*feature.shape, *(self.size or (None, None)), 3)
            dtype = self.images[feature.name].dtype
            return replace(feature, dtype=dtype, shape=shape, channel_axis=None, channel_count=3)
        if feature.name in self.masks and self.size:
            channels = feature.channel_count if feature.shape[2:] else 1
            return replace(feature, shape=(*self.size, *feature.shape[2:]), channel_count=channels)
        return feature

    def _decode_images(self, feature: Feature, column: Column) -> Column:
        from shardwright.reader.images import decode_image

        dtype, is_mask = self.images[feature.name]
        blank = np.zeros((*(self.size or (0, 0)), 3), dtype)
        images = [
            decode_image(file, feature.name, self.size, nearest=is_mask) if is_there else blank
            for file, is_there in zip(column.values.to_pylist(), spread(column.presence, column), strict=True)
        ]
        if others := {image.dtype.name for image in images} - {dtype}:
            raise ShardwrightError(
                f"'{feature.name}' has images of {dtype} and of {min(others)}, whose values do not compare. "
                "Save them at one depth, or read them without decode_images."
            )
        if not feature.shape:
            return Column.stack(images, column.present)
        samples = []
        for row, shape in enumerate(column.shapes.tolist()):
            own = images[column.offsets[row] : column.offsets[row + 1]]
            frames = padded(Column.stack(own), self.decoded_as(feature)) if own else blank[None][:0]
            samples.append(frames.reshape(*shape, *frames.shape[1:]))
        return Column.stack(samples, column.present)


def checked_size(decode_images: ImageSize) -> tuple[int, int] | None:
    """Return the height and width that `decode_images` asks for, if it does."""
    if isinstance(decode_images, bool):
        return None
    is_pair = isinstance(decode_images, tuple | list) and len(decode_images) == 2
    if not (is_pair and all(isinstance(n, numbers.Integral) and n > 0 for n in decode_images)):
        raise UsageError(f"decode_images is {decode_images!r}. Give True, or (height, width) in pixels.")
    return int(decode_images[0]), int(decode_images[1])


def image_features(reader: ShardReader) -> dict[str, bytes]:
    """Find the features of bytes that hold image files, going by the first value of each. Return those."""
    undecided = {f.name: replace(f, optional=True) for f in reader.snapshot.features if f.dtype == "bytes"}
    if not undecided:
        return {}
    from shardwright.reader.images import is_image

    found: dict[str, bytes] = {}
    for split in reader.snapshot.splits:
        searched = 0
        # Past the cache, which would fetch a whole shard.
        for samples, columns in ShardReader(reader.snapshot).columns([split], list(undecided.values())):
            for name in list(undecided):
                if first := next(filter(None, (value.as_py() for value in columns[name].values)), None):
                    found |= {name: first} if is_image(first) else {}
                    del undecided[name]
            if not undecided:
                return found
            if (searched := searched + samples) >= SEARCHED_RECORDS:
                break
    return found
