"""The classes in a block of labels: counting them, and weighting each sample or element."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from shardwright.errors import SourceError, listed
from shardwright.example.columns import Column, as_numpy
from shardwright.example.schema import NO_DATA, ClassLabel, Label
from shardwright.format.weights import Weights, class_values, multi_hot_weights, weight_of
from transforms.explode.block_reader import Block
from transforms.explode.cast import Locate, as_names
from transforms.explode.label import not_one_hot
from transforms.weights.counters import NOT_CLASSES, ClassCounter

_COUNTED_AT_ONCE = 1 << 20
_SMALL_RANGE = 1 << 12


@dataclass(frozen=True)
class Classes:
    """The class of each sample or element of a block."""

    label: Label
    names: Sequence[ClassLabel]
    codes: Column  # Into `names`, in the shape of the weights. Padding has the code len(names).
    missing: np.ndarray  # For each sample: whether its label is empty, or NaN anywhere.
    times: np.ndarray | None  # For each sample, the factor of its weight.

    def count(self, rows: np.ndarray) -> ClassCounter:
        """Count the classes of some samples, and with `times` sum that for each class."""
        codes = self.codes.pick(rows)
        counts = _bincount(codes.values, len(self.names) + 1)
        present = [(code, self.names[code]) for code in np.flatnonzero(counts[:-1]).tolist()]
        counted = [(code, name) for code, name in present if name not in self.label.uncounted]
        result = ClassCounter(Counter({name: int(counts[code]) for code, name in counted}))
        if self.label.bins:
            result.outside = int(counts[:-1].sum()) - result.counts.total()
        if self.times is not None:
            sums = np.bincount(codes.values, np.repeat(self.times[rows], np.diff(codes.offsets)))
            result.totals.update({name: Fraction(sums[code]) for code, name in counted})
        return result

    def weigh(self, rows: np.ndarray, weights: Weights) -> Column:
        codes = self.codes.pick(rows)
        table = np.array([*(weight_of(name, weights, self.label) for name in self.names), 0.0], np.float32)
        values = table.take(codes.values)
        if self.times is not None:
            values *= np.repeat(self.times[rows].astype(np.float32), np.diff(codes.offsets))
        return replace(codes, values=values)

    def of_samples(self, rows: np.ndarray) -> tuple[Sequence[ClassLabel], np.ndarray]:
        """Return the classes, and an index into them for each of these samples, which have one each."""
        return self.names, self.codes.values[rows].astype(np.int64)

    def check(self, rows: np.ndarray, locate: Locate) -> None:
        """Refuse, among these samples, a class that the recipe does not list or a `times` that is none."""
        label = self.label
        if self.times is not None and not (finite := np.isfinite(self.times[rows])).all():
            raise SourceError(
                f"{locate(int(rows[finite.argmin()]))}: the weight '{label.times}' is missing or not finite. "
                "Fill it in, or leave such samples out with `where`."
            )
        if label.classes and len(rows):
            allowed, codes = {*label.classes, *label.uncounted}, self.codes.pick(rows)
            for code in np.flatnonzero(_bincount(codes.values, len(self.names) + 1)[:-1]).tolist():
                if self.names[code] not in allowed:
                    sample = rows[_samples_of(codes, np.flatnonzero(codes.values == code)[:1])[0]]
                    raise SourceError(
                        f"{locate(int(sample))}: the label '{label.feature}' is {self.names[code]!r}, "
                        f"which is not among weights.classes ({listed(label.classes)}). Correct it, or list "
                        "it there or in weights.ignore."
                    )


@dataclass(frozen=True)
class MultiHotClasses(Classes):
    """Labels with any number of classes. `codes` holds their vectors of 0 and 1."""

    def count(self, rows: np.ndarray) -> ClassCounter:
        positives = np.count_nonzero(self.codes.dense()[rows], axis=0).tolist()
        totals = Counter(dict.fromkeys(self.names, len(rows)))
        return ClassCounter(+Counter(dict(zip(self.names, positives, strict=True))), totals)

    def weigh(self, rows: np.ndarray, weights: Weights) -> Column:
        return Column.of(multi_hot_weights(self.codes.dense()[rows], weights))


def classes_of(block: Block, label: Label) -> Classes:
    """Find the classes of a block's label."""
    column, times = block.columns[label.feature], None
    if label.multilabel:
        return _multi_hot(column, label, block.locate)
    if label.times:
        factors = block.columns[label.times]
        times = np.where(factors.presence, factors.values, np.nan).astype(np.float64)
    return Classes(label, *_codes(column, label, block.padding, block.locate), times)


def _multi_hot(column: Column, label: Label, locate: Locate) -> MultiHotClasses:
    vectors = column.dense()
    missing = ~column.presence | (vectors != vectors).any(axis=1)
    if (wrong := ((vectors != 0) & (vectors != 1)).any(axis=1) & ~missing).any():
        raise SourceError(
            f"{locate(int(wrong.argmax()))}: the label '{label.feature}' holds values other than 0 and 1, so "
            "it is not multi-hot. Correct them, or compare it with a threshold in an expression."
        )
    return MultiHotClasses(label, range(vectors.shape[1]), column, missing, None)


def _codes(
    column: Column, label: Label, padding: np.ndarray | None, locate: Locate
) -> tuple[Sequence[ClassLabel], Column, np.ndarray]:
    """Return the names, codes and gaps of Classes. `padding` has the shape of a block of tiles."""
    missing = ~column.presence
    if column.is_text:
        encoded = column.values.dictionary_encode()
        names: Sequence[ClassLabel] = as_names(encoded.dictionary.to_pylist(), f"'{label.feature}'")
        indices = as_numpy(encoded.indices)
        if padding is not None:
            indices = indices.copy()
            indices.reshape(padding.size, -1)[padding.reshape(-1)] = len(names)
        if "" in names:
            missing[_samples_of(column, np.flatnonzero(indices == names.index("")))] = True
        return names, replace(column, values=indices, present=None), missing
    if label.one_hot:
        if column.values.dtype.kind == "f":
            missing[_samples_of(column, np.flatnonzero(np.isnan(column.values)))] = True
        _check_one_hot(column, missing, padding, locate)
    if label.one_hot or label.column is not None:
        rows = column.values.reshape(-1, int(column.shapes[:, -1].max(initial=1)))
        column = Column(
            np.ascontiguousarray(class_values(rows, replace(label, bins=(), missing=None))),
            column.shapes[:, :-1],
        )
    values = column.values
    if label.bins:
        missing[_samples_of(column, np.flatnonzero(values != values))] = True
        values = class_values(values, replace(label, column=None))
    no_data = None
    if label.missing and not label.bins:
        no_data = label.missing.mask(values) & (values == values)  # NaN is a missing label, as in any file.
        values = np.where(no_data, values.dtype.type(0), values) if no_data.any() else values
    if values.dtype.kind == "f":
        values, unknown = _whole_numbers(replace(column, values=values), label, locate)
        missing[_samples_of(column, unknown)] = True
    names, codes = _factorize(values)
    if no_data is not None and no_data.any():
        codes = codes.astype(np.promote_types(codes.dtype, np.min_scalar_type(len(names) + 1)))
        codes[no_data], names = len(names), [*names, NO_DATA]
    if padding is not None:
        codes = codes.astype(np.promote_types(codes.dtype, np.min_scalar_type(len(names))))
        codes.reshape(padding.size, -1)[padding.reshape(-1)] = len(names)
    return names, Column(codes, column.shapes), missing


def _check_one_hot(column: Column, missing: np.ndarray, padding: np.ndarray | None, locate: Locate) -> None:
    width = int(column.shapes[:, -1].max(initial=1))
    wrong = not_one_hot(column.values.reshape(-1, width))
    if padding is not None:
        wrong.reshape(padding.size, -1)[padding.reshape(-1)] = False
    samples = _samples_of(column, np.flatnonzero(wrong) * width)
    if len(samples := samples[~missing[samples]]):
        raise SourceError(
            f"{locate(int(samples[0]))}: the label is not one-hot: it needs one 1, and 0 elsewhere. "
            "If each element is a class of its own, set `weights.one_hot: false`."
        )


def _whole_numbers(column: Column, label: Label, locate: Locate) -> tuple[np.ndarray, np.ndarray]:
    """Return the floats as integers, and the places of those that are NaN."""
    with np.errstate(invalid="ignore"):
        if ((small := column.values.astype(np.int16)) == column.values).all():  # As nearly always.
            return small, np.empty(0, np.intp)
        unknown = np.isnan(column.values)
        whole = np.where(unknown, 0, column.values).astype(np.int64)
    wrong = np.flatnonzero((whole != column.values) & ~unknown)
    if len(wrong):
        raise SourceError(
            f"{locate(int(_samples_of(column, wrong)[0]))}: the label '{label.feature}' is "
            f"{column.values[wrong[0]]}, which is not a whole number. {NOT_CLASSES}"
        )
    return whole, np.flatnonzero(unknown)


def _factorize(values: np.ndarray) -> tuple[Sequence[int], np.ndarray]:
    if values.dtype.kind == "b":
        return range(2), values.astype(np.uint8)
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if low >= 0 and high < _SMALL_RANGE and values.dtype != np.uint64:
        return range(high + 1), values
    if high - low < _SMALL_RANGE and high < 2**63:
        return range(low, high + 1), values.astype(np.int64) - low
    names, codes = np.unique(values, return_inverse=True)
    return names.tolist(), codes


def _samples_of(column: Column, elements: np.ndarray) -> np.ndarray:
    return np.searchsorted(column.offsets, elements, "right") - 1


def _bincount(codes: np.ndarray, length: int) -> np.ndarray:
    counts = np.zeros(length, np.int64)
    for start in range(0, len(codes), _COUNTED_AT_ONCE):  # bincount widens its input to 64 bits.
        counts += np.bincount(codes[start : start + _COUNTED_AT_ONCE], minlength=length)
    return counts
