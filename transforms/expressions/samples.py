"""Holds a value for each sample of a block, and rearranges the elements of all samples at once.

Every number that may differ between samples is an int where it cannot, and an array where it can. The same
code thus serves regular and ragged data, and running it on no samples at all gives the result's type.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from shardwright.example.columns import offsets_of, take_runs
from shardwright.example.schema import Shape

PerSample = Any  # An int, or an int64 array with an entry for each sample.
Lengths = tuple[PerSample, ...]


@dataclass(frozen=True, eq=False)
class Samples:
    """Holds the elements of `count` samples in one flat array, in C order. Text is `bytes` objects.

    A sample that is missing or has failed holds arbitrary elements, which no operation may trip over.
    """

    values: np.ndarray
    lengths: Lengths  # Of each axis of a sample.
    count: int
    missing: np.ndarray | None = None
    failures: np.ndarray | None = None  # For each sample, the number of its failure, or 0.
    is_constant: bool = False  # Its one sample stands for all.
    is_literal: bool = False  # It is a Python scalar, and takes the dtype of what it meets.
    is_bytes: bool = False  # Its text need not be UTF-8.

    @classmethod
    def literal(cls, value: bool | float | str) -> Self:
        values = np.array([value.encode()], object) if isinstance(value, str) else np.array([value])
        return cls(values, (), 1, is_constant=True, is_literal=True)

    @property
    def rank(self) -> int:
        return len(self.lengths)

    @property
    def shape(self) -> Shape:
        return tuple(length if is_fixed(length) else None for length in self.lengths)

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object

    @property
    def dtype(self) -> str:
        return ("bytes" if self.is_bytes else "string") if self.is_text else self.values.dtype.name

    @functools.cached_property
    def size(self) -> PerSample:
        return product(self.lengths)

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        return starts_of(self.size, self.count)

    @property
    def strides(self) -> Lengths:
        return strides_of(self.lengths)

    @functools.cached_property
    def nonzero(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the places of true elements, and each sample's number of them. A mask serves many arrays."""
        places = np.flatnonzero(self.values)
        return places, np.diff(np.searchsorted(places, self.offsets))

    def repeated(self, count: int) -> "Samples":
        """Give each of `count` samples its own copy of a constant."""
        if not self.is_constant:
            return self
        return Samples(np.tile(self.values, count), self.lengths, count, is_bytes=self.is_bytes)

    def strided(
        self, lengths: Sequence[PerSample], strides: Sequence[PerSample], start: PerSample = 0
    ) -> Self:
        """Copy a strided view of each sample: a slice, a transposition or a broadcast."""
        if are_equal((*lengths, *strides, start), (*self.lengths, *self.strides, 0)):
            values = self.values
        elif (
            self.values.size
            and not self.is_text
            and all(map(is_fixed, (self.size, start, *lengths, *strides)))
        ):
            steps = [stride * self.values.itemsize for stride in (self.size, *strides)]
            first = np.ascontiguousarray(self.values)[start:]
            values = np.lib.stride_tricks.as_strided(first, (self.count, *lengths), steps).flatten()
        elif not self.is_text and self._is_cut_short(lengths, strides, start):
            starts = self.offsets[:-1]
            bounds = np.append(np.stack([starts, starts + product(lengths)], axis=1), len(self.values))
            values = take_runs(self.values, bounds, np.arange(0, 2 * self.count, 2))
        else:
            values = take(self.values, positions(self.offsets[:-1] + start, lengths, strides))
        return replace(self, values=values, lengths=tuple(lengths))

    def _is_cut_short(
        self, lengths: Sequence[PerSample], strides: Sequence[PerSample], start: PerSample
    ) -> bool:
        """Tell whether a view is the first rows of each sample, which lie in one run."""
        is_whole_rows = are_equal((*lengths[1:], *strides, start), (*self.lengths[1:], *self.strides, 0))
        return is_whole_rows and bool(np.all(lengths[0] <= self.lengths[0]))

    def transposed(self, axes: Sequence[int]) -> Self:
        strides = self.strides
        return self.strided([self.lengths[axis] for axis in axes], [strides[axis] for axis in axes])

    def subset(self, kept: np.ndarray) -> Self:
        """Keep the samples that a mask marks."""
        rows = np.flatnonzero(kept)

        def pick(numbers: Any) -> Any:
            return numbers.take(rows) if isinstance(numbers, np.ndarray) else numbers

        if is_fixed(self.size):
            values = self.values.reshape(self.count, self.size).take(rows, axis=0).reshape(-1)
        elif self.is_text:
            values = self.values[np.repeat(kept, self.size)]
        else:
            values = take_runs(self.values, self.offsets, rows)
        lengths = tuple(map(pick, self.lengths))
        return type(self)(
            values, lengths, len(rows), pick(self.missing), pick(self.failures), is_bytes=self.is_bytes
        )


def is_fixed(number: PerSample) -> bool:
    return isinstance(number, int)


def per_sample(number: Any) -> PerSample:
    """Turn NumPy's scalars back into an int."""
    return number if np.ndim(number) else int(number)


def product(lengths: Iterable[PerSample]) -> PerSample:
    return functools.reduce(operator.mul, lengths, 1)


def are_equal(first: Sequence[PerSample], second: Sequence[PerSample]) -> bool:
    return len(first) == len(second) and all(
        a is b or (a == b if is_fixed(a) and is_fixed(b) else (a == b).all())
        for a, b in zip(first, second, strict=True)
    )


def strides_of(lengths: Sequence[PerSample]) -> Lengths:
    return tuple(product(lengths[axis + 1 :]) for axis in range(len(lengths)))


def starts_of(size: PerSample, count: int) -> np.ndarray:
    """Return where each of `count` runs starts, and where the last one ends."""
    return np.arange(count + 1) * size if is_fixed(size) else offsets_of(size)


def spread(number: PerSample, times: PerSample) -> PerSample:
    """Repeat each sample's number for each of its `times` parts."""
    return number if is_fixed(number) or (is_fixed(times) and times == 1) else np.repeat(number, times)


def blank(count: int, dtype: np.dtype) -> np.ndarray:
    return np.full(count, b"", object) if dtype.kind == "O" else np.zeros(count, dtype)


def take(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Take elements or rows. Only samples that have failed point outside, so anything will do there."""
    if not len(values):
        return blank(len(places) * product(values.shape[1:]), values.dtype)
    return values.take(places, axis=0, mode="clip").reshape(-1)


def positions(starts: np.ndarray, lengths: Sequence[PerSample], strides: Sequence[PerSample]) -> np.ndarray:
    """List, in C order, the places of the elements of a strided view from each of `starts`."""
    axes: list[tuple[PerSample, PerSample]] = []
    for length, stride in zip(lengths, strides, strict=True):
        if axes and are_equal([axes[-1][1]], [length * stride]):  # Two axes that run on as one.
            length = length * axes.pop()[0]
        axes.append((length, stride))
    places, parts = starts, 1
    for length, stride in axes:
        if not len(places):
            break
        step, counts = spread(stride, parts), spread(length, parts)
        if is_fixed(length):
            places = (places[:, None] + np.arange(length) * np.reshape(step, (-1, 1))).reshape(-1)
        else:
            firsts = offsets_of(counts)
            places = np.repeat(places - firsts[:-1] * step, counts)
            ramp = np.arange(firsts[-1])
            places += ramp if is_fixed(step) and step == 1 else ramp * spread(step, counts)
        parts = parts * length
    return places
