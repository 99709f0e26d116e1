"""Works out what `decode_images` and `normalise` do to each feature, and does it to NumPy values."""

import numbers
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from shardwright.errors import UsageError
from shardwright.example.decode import as_array, example_decoder
from shardwright.example.schema import Feature
from shardwright.format.statistics import Statistics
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


@dataclass(frozen=True)
class Preparation:
    """Says which features to decode as images, and which to standardise."""

    images: tuple[str, ...] = ()
    size: tuple[int, int] | None = None  # The height and width to resize the images to.
    scales: dict[str, Scale] = field(default_factory=dict)

    def apply(self, sample: dict[str, Any]) -> dict[str, Any]:
        """Prepare a decoded sample in place, and return it."""
        for name in sample.keys() & self.images:
            from shardwright.reader.images import decode_images

            sample[name], _ = decode_images(as_array(sample[name]), True, name, self.size)
        for name in sample.keys() & self.scales.keys():
            mean, deviation = self.scales[name]
            sample[name] = ((sample[name].astype(mean.dtype) - mean) / deviation).astype(np.float32)
        return sample

    def applied_to(self, feature: Feature) -> Feature:
        """Describe a feature as it is once its images are decoded."""
        if feature.name not in self.images:
            return feature
        return replace(feature, dtype="uint8", shape=(*feature.shape, *(self.size or (None, None)), 3))


def checked_size(decode_images: ImageSize) -> tuple[int, int] | None:
    """Return the height and width that `decode_images` asks for, if it does."""
    if isinstance(decode_images, bool):
        return None
    is_pair = isinstance(decode_images, tuple | list) and len(decode_images) == 2
    if not (is_pair and all(isinstance(n, numbers.Integral) and n > 0 for n in decode_images)):
        raise UsageError(f"decode_images is {decode_images!r}. Give True, or (height, width) in pixels.")
    return int(decode_images[0]), int(decode_images[1])


def image_features(reader: ShardReader) -> list[str]:
    """Name the features of bytes that hold image files, going by the first value of each."""
    undecided = {f.name: replace(f, optional=True) for f in reader.snapshot.features if f.dtype == "bytes"}
    if not undecided:
        return []
    from shardwright.reader.images import is_image

    decode, found = example_decoder(list(undecided.values())), []
    for split in reader.snapshot.splits:
        for sample in islice(reader.decoded([split], decode), SEARCHED_RECORDS):
            for name in [name for name in undecided if name in sample]:
                if first := next(filter(None, as_array(sample[name]).flat), None):
                    found += [name] if is_image(first) else []
                    del undecided[name]
            if not undecided:
                return found
    return found
