"""Measures per-feature statistics a block at a time, and merges them in any grouping."""

import functools
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright.example.columns import Column, batches
from shardwright.example.schema import Feature
from shardwright.format.manifest import FeatureStatistics, Moments
from shardwright.format.snapshot import Snapshot

_CHUNK_VALUES = 1 << 17  # As float64, a chunk stays in the processor's cache for all passes.
_BLOCK_VALUES = 1 << 22
_LARGEST = sys.float_info.max  # JSON has no infinity, so an `m2` that overflows is kept as this.
_NOTHING = Moments(count=0, nan=0, infinite=0, min=None, max=None, mean=0.0, m2=0.0)


@dataclass(frozen=True)
class Statistics:
    """Summarises a feature's finite values. If there are none, as for text, the four measures are None."""

    count: int
    missing: int  # Samples without the feature.
    nan: int
    infinite: int
    min: int | float | None
    max: int | float | None
    mean: float | None
    std: float | None  # Of the population, as np.std gives it.
    channels: tuple["Statistics", ...] = ()  # For each position on the channel axis, if there is one.


def measure(feature: Feature, column: Column, padding: np.ndarray | None = None) -> FeatureStatistics:
    """Measure a column, without its missing values and the `padding` marked on its samples' leading axes.

    Text and complex numbers have no order, so only their missing samples are counted.
    """
    missing = 0 if column.present is None else len(column) - int(np.count_nonzero(column.present))
    if feature.is_text or feature.dtype.startswith("complex"):
        return FeatureStatistics(missing, [])
    if missing:
        padding = None if padding is None else padding[column.presence]
        column = column.take(np.flatnonzero(column.presence))
    axis = len(feature.shape) - 1 if feature.channel_axis is None else feature.channel_axis
    width = feature.channels
    if not len(column.values):
        return FeatureStatistics(missing, [_NOTHING] * width)
    rows, step = _by_channel(column, axis, width), _CHUNK_VALUES // width
    if (real := _real_values(feature, column.values, padding)) is not None:
        real = _by_channel(replace(column, values=real), axis, width)
    total = [_NOTHING] * width
    for start in range(0, len(rows), step):
        chunk = rows[start : start + step]
        if real is None:
            measured = _measure_chunk(chunk)
        else:
            channels = zip(chunk.T, real[start : start + step].T, strict=True)
            measured = [_measure_chunk(values[keep, None])[0] for values, keep in channels]
        total = _merge_channels(total, measured)
    return FeatureStatistics(missing, total)


def merge(a: FeatureStatistics, b: FeatureStatistics) -> FeatureStatistics:
    return FeatureStatistics(a.missing + b.missing, _merge_channels(a.channels, b.channels))


def recorded(snapshot: Snapshot, split: str) -> dict[str, FeatureStatistics] | None:
    """Return a split's statistics over all commits, or None unless each commit that added to it has them."""
    total = {feature.name: _unmeasured(feature) for feature in snapshot.features}
    for commit in snapshot.commits:
        if records := sum(shard.records for shard in commit.shards if shard.split == split):
            own = {feature.name for feature in commit.features}
            # A feature that was added later is missing from all of this commit's samples.
            measured = {
                f.name: replace(_unmeasured(f), missing=records)
                for f in snapshot.features
                if f.name not in own
            } | (commit.statistics or {}).get(split, {})
            if not measured.keys() >= total.keys():
                return None
            total = {name: merge(so_far, measured[name]) for name, so_far in total.items()}
    return total


def measure_samples(
    features: Sequence[Feature], samples: Iterable[Mapping[str, Any]]
) -> dict[str, FeatureStatistics]:
    total = {feature.name: _unmeasured(feature) for feature in features}
    for block in batches(samples, _count_values, _BLOCK_VALUES):
        for feature in features:
            values = [sample[feature.name] for sample in block if feature.name in sample]
            measured = _unmeasured(feature)
            if values and measured.channels:
                column = Column.stack(values) if feature.shape else Column.of(np.array(values, feature.dtype))
                measured = measure(feature, column)
            measured = replace(measured, missing=len(block) - len(values))
            total[feature.name] = merge(total[feature.name], measured)
    return total


def summarise(measured: FeatureStatistics) -> Statistics:
    whole = _summary(functools.reduce(_merge_moments, measured.channels, _NOTHING), measured.missing)
    channels = tuple(_summary(channel, measured.missing) for channel in measured.channels)
    return replace(whole, channels=channels) if len(channels) > 1 else whole


def _summary(moments: Moments, missing: int) -> Statistics:
    mean = std = None
    if moments.count:
        mean, std = moments.mean, math.sqrt(moments.m2 / moments.count) if moments.m2 < _LARGEST else math.inf
    return Statistics(
        moments.count, missing, moments.nan, moments.infinite, moments.min, moments.max, mean, std
    )


def _unmeasured(feature: Feature) -> FeatureStatistics:
    return measure(feature, Column.uniform(np.empty(0), 0))


def _count_values(sample: Mapping[str, Any]) -> int:
    return sum(len(value) if isinstance(value, str | bytes) else value.size for value in sample.values())


def _real_values(feature: Feature, values: np.ndarray, padding: np.ndarray | None) -> np.ndarray | None:
    """Mark the values that are neither padding nor the feature's `missing` ones. None if all are."""
    real = None if padding is None else np.repeat(~padding.reshape(-1), len(values) // padding.size)
    # NaN stays, to be counted as such.
    if feature.missing and (no_data := feature.missing.mask(values) & (values == values)).any():
        return np.asarray(~no_data if real is None else real & ~no_data)
    return real


def _by_channel(column: Column, axis: int, width: int) -> np.ndarray:
    """Return all values with a column for each channel."""
    if width == 1 or axis == column.shapes.shape[1] - 1:
        return np.asarray(column.values.reshape(-1, width))
    if column.shape is not None:
        return np.moveaxis(column.dense(), axis + 1, 0).reshape(width, -1).T
    return np.concatenate(
        [_by_channel(column.slice(row, row + 1), axis, width) for row in range(len(column))]
    )


def _measure_chunk(rows: np.ndarray) -> list[Moments]:
    # Each channel contiguous: NumPy reduces along a short last axis many times as slowly.
    channels = np.ascontiguousarray(rows.T, np.float32 if rows.dtype == np.float16 else None)
    with np.errstate(all="ignore"):
        if channels.dtype.kind in "mM":
            known = [channel[~np.isnat(channel)].view(np.int64) for channel in channels]
            return [replace(_finite_moments(values), nan=len(rows) - len(values)) for values in known]
        return list(map(_moments, channels.view(np.uint8 if rows.dtype == bool else channels.dtype)))


def _moments(values: np.ndarray) -> Moments:
    moments = _finite_moments(values)
    if moments is not _NOTHING:
        return moments
    finite = values[np.isfinite(values)]
    nan = int(np.count_nonzero(np.isnan(values)))
    return replace(_finite_moments(finite), nan=nan, infinite=len(values) - len(finite) - nan)


def _finite_moments(values: np.ndarray) -> Moments:
    """Measure the values, or return _NOTHING if there are none or one is not finite."""
    if not len(values):
        return _NOTHING
    low, high = values.min().item(), values.max().item()
    if not (math.isfinite(low) and math.isfinite(high)):
        return _NOTHING
    base, scale = 0, 1.0
    if low == high:
        return Moments(len(values), 0, 0, low, high, float(low), 0.0)
    if values.dtype.kind != "f" and max(-low, high) > 2**53:
        # Counted from their minimum, large integers that lie close together are exact as floats.
        base, values = low, (values - values.dtype.type(low)).view(np.uint64)
    elif max(-low, high) > 2.0**900:
        scale = 2.0**64  # Or their sum would overflow.
        values = values / scale
    distances = values.astype(np.float64)
    mean = float(distances.mean())
    distances -= mean
    m2 = float(np.einsum("i,i->", distances, distances)) * scale * scale
    return Moments(len(values), 0, 0, low, high, base + mean * scale, min(m2, _LARGEST))


def _merge_channels(a: Sequence[Moments], b: Sequence[Moments]) -> list[Moments]:
    return [_merge_moments(*pair) for pair in zip(a, b, strict=True)]


def _merge_moments(a: Moments, b: Moments) -> Moments:
    nan, infinite = a.nan + b.nan, a.infinite + b.infinite
    if a.min is None or a.max is None:
        return replace(b, nan=nan, infinite=infinite)
    if b.min is None or b.max is None:
        return replace(a, nan=nan, infinite=infinite)
    count = a.count + b.count
    share, gap = b.count / count, b.mean - a.mean
    mean = a.mean + gap * share if math.isfinite(gap) else a.mean * (1 - share) + b.mean * share
    m2 = min(a.m2 + b.m2 + gap * gap * a.count * share, _LARGEST)
    return Moments(count, nan, infinite, min(a.min, b.min), max(a.max, b.max), mean, m2)
