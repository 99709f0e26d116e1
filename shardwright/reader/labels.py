"""Gives the class numbers and the weights of a column of labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shardwright.example.columns import Column
from shardwright.example.schema import ClassLabel, Label
from shardwright.format.weights import class_values, multi_hot_weights
from shardwright.reader.arrays import inside, spread

# The numbers of what is no class. Their weights come first in `Weigher.table`.
IGNORED, UNKNOWN = -2, -1
_FEW = 32


@dataclass(frozen=True)
class Weigher:
    label: Label
    class_weights: dict[ClassLabel, float]  # In the order of the classes' numbers.
    is_balanced: bool = False  # The samples were drawn by their class weights, so those are not applied.

    @cached_property
    def table(self) -> np.ndarray:
        """Return the weight of each class number, from IGNORED on."""
        return np.array([0.0, 1.0, *self.class_weights.values()], np.float32)

    def numbers(self, labels: Column) -> Column:
        """Return each value's place among the classes, or IGNORED or UNKNOWN."""
        if labels.is_text:
            return Column(self._look_up(map(bytes.decode, labels.values.to_pylist())), labels.shapes)
        by_row = self.label.one_hot or self.label.column is not None
        rows = labels.values.reshape(-1, labels.shapes[0, -1]) if by_row else labels.values
        classes = class_values(rows, self.label)
        return Column(self._numbers_of(classes), labels.shapes[:, :-1] if by_row else labels.shapes)

    def weights(self, columns: Mapping[str, Column], numbers: Column | None = None) -> Column:
        """Return float32 weights: one for each sample, or one for each element of its label."""
        label, labels = self.label, columns[self.label.feature]
        if label.stored_as and not self.is_balanced:
            return columns[label.stored_as]
        if label.multilabel:
            rows = labels.values.reshape(-1, labels.shapes[0, -1])
            return Column(multi_hot_weights(rows, self.class_weights), labels.shapes[:, :-1])
        numbers = self.numbers(labels) if numbers is None else numbers
        table = np.ones_like(self.table) if self.is_balanced else self.table
        weights = Column(table[numbers.values - IGNORED], numbers.shapes)
        if label.extent_key:
            weights.values[~inside(weights.shape or (), columns[label.extent_key].dense()).ravel()] = 0
        if label.times:
            weights.values[:] *= spread(columns[label.times].values.astype(np.float32), weights)
        return weights

    def _numbers_of(self, classes: np.ndarray) -> np.ndarray:
        classes = classes.view(np.int64) if classes.dtype.kind in "mM" else classes
        if len(classes) <= _FEW:
            return self._look_up(classes.tolist())
        if classes.dtype.kind in "biu":
            low, high = int(classes.min()), int(classes.max())
            if high - low < len(classes) and high < 2**62:  # A table is many times as fast as sorting.
                return self._look_up(range(low, high + 1))[classes.astype(np.int64) - low]
        distinct, places = np.unique(classes, return_inverse=True)
        return self._look_up(distinct.tolist())[places]

    def _look_up(self, names: Any) -> np.ndarray:
        return np.array([self._numbers.get(name, UNKNOWN) for name in names], np.int64)

    @cached_property
    def _numbers(self) -> dict[ClassLabel, int]:
        numbers = {name: number for number, name in enumerate(self.class_weights)}
        return numbers | dict.fromkeys(self.label.uncounted, IGNORED)
