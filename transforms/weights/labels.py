"""The classes in a block of labels: counting them, and weighting each sample or element."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shardwright import limits
from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.example.schema import ClassLabel, Label
from shardwright.format.weights import class_values
from transforms.explode.cast import Locate, as_names
from transforms.explode.one_hot import not_one_hot

ClassCounters = dict[str, Counter[ClassLabel]]  # By split.

_COUNTED_AT_ONCE = 1 << 20
_SMALL_RANGE = 1 << 12
_NOT_CLASSES = "These are not classes: bin them in a loader, or convert without a label."


@dataclass(frozen=True)
class Classes:
    """The class of each sample or element of a block."""

    names: Sequence[ClassLabel]
    codes: Column  # Into `names`, in the shape of the weights. Padding has the code len(names).
    missing: np.ndarray  # For each sample: whether its label is empty, or NaN anywhere.

    @classmethod
    def of(cls, column: Column, label: Label, padding: np.ndarray | None, locate: Locate) -> Self:
        """Find a label's classes. `padding` has the shape of a block of tiles, without further axes."""
        missing = ~column.presence
        if column.is_text:
            encoded = column.values.dictionary_encode()
            names: Sequence[ClassLabel] = as_names(encoded.dictionary.to_pylist(), f"'{label.feature}'")
            indices = encoded.indices.to_numpy()
            if "" in names:
                missing[_samples_of(column, np.flatnonzero(indices == names.index("")))] = True
            return cls(names, replace(column, values=indices, present=None), missing)
        if label.one_hot:
            if column.values.dtype.kind == "f":
                missing[_samples_of(column, np.flatnonzero(np.isnan(column.values)))] = True
            _check_one_hot(column, missing, padding, locate)
        if label.one_hot or label.column is not None:
            rows = column.values.reshape(-1, int(column.shapes[:, -1].max(initial=1)))
            column = Column(np.ascontiguousarray(class_values(rows, label)), column.shapes[:, :-1])
        values = column.values
        if values.dtype.kind == "f":
            values, unknown = _whole_numbers(column, label, locate)
            missing[_samples_of(column, np.flatnonzero(unknown))] = True
        names, codes = _factorize(values)
        if padding is not None:
            codes = codes.astype(np.promote_types(codes.dtype, np.min_scalar_type(len(names))))
            codes.reshape(padding.size, -1)[padding.reshape(-1)] = len(names)
        return cls(names, Column(codes, column.shapes), missing)

    def count(self, rows: np.ndarray) -> Counter[ClassLabel]:
        codes = self.codes.pick(rows).values
        counts = np.zeros(len(self.names) + 1, np.int64)
        for start in range(0, len(codes), _COUNTED_AT_ONCE):  # bincount widens its input to 64 bits.
            counts += np.bincount(codes[start : start + _COUNTED_AT_ONCE], minlength=len(counts))
        return Counter({self.names[code]: int(counts[code]) for code in np.flatnonzero(counts[:-1]).tolist()})

    def weigh(self, weights: Mapping[ClassLabel, float]) -> Column:
        table = np.array([*(weights.get(name, 1.0) for name in self.names), 0.0], np.float32)
        return replace(self.codes, values=table[self.codes.values])


def add_class_counts(total: ClassCounters, more: ClassCounters, label: str) -> None:
    for split, counts in more.items():
        total.setdefault(split, Counter()).update(counts)
        if len(total[split]) > limits.CLASSES:
            raise SourceError(
                f"the label '{label}' has more than {limits.CLASSES} distinct values. {_NOT_CLASSES}"
            )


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
    unknown = np.isnan(column.values)
    with np.errstate(invalid="ignore"):
        whole = np.where(unknown, 0, column.values).astype(np.int64)
    wrong = np.flatnonzero((whole != column.values) & ~unknown)
    if len(wrong):
        raise SourceError(
            f"{locate(int(_samples_of(column, wrong)[0]))}: the label '{label.feature}' is "
            f"{column.values[wrong[0]]}, which is not a whole number. {_NOT_CLASSES}"
        )
    return whole, unknown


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
