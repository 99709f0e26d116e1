"""Says which features a reader hands out, and turns their columns into samples and batches."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from shardwright.errors import UsageError
from shardwright.example.columns import Column
from shardwright.example.schema import Feature, Missing
from shardwright.format.weights import weight_shape
from shardwright.reader.arrays import one_by_one, padded, spread
from shardwright.reader.labels import Weigher
from shardwright.reader.preparation import Preparation
from shardwright.reader.windows import Window

VALID_KEY = "sample/valid"
WEIGHTS = "\0weights"  # Their key among the columns, which no feature has.


class Arrays(NamedTuple):
    """One feature of a batch."""

    values: Any
    shapes: Any  # Each sample's true shape, if the feature is ragged.
    present: Any  # If the feature is optional.


class Times(np.ndarray):
    """Dates or durations. PyTorch has no such type, and its DataLoader passes a subclass on unchanged."""


@dataclass(frozen=True)
class Projection:
    """What a reader hands out. `choice` makes one from the reader's arguments."""

    stored: dict[str, Feature]  # The features that are handed out, as they are or in windows.
    names: list[str]  # The keys of a dict, or of x.
    targets: list[str]  # The keys of y. With none, samples are dicts.
    windows: dict[str, Window] = field(default_factory=dict)
    weigher: Weigher | None = None
    weighed_from: list[Feature] = field(default_factory=list)  # The features that the weigher reads.
    weight_key: str | None = None  # In a dict.
    by_class_number: bool = False  # The label is given as its place among the classes.
    lacks_targets: bool = False  # Some samples lack a target. There it is 0, and weighs 0.
    preparation: Preparation = field(default_factory=Preparation)

    @functools.cached_property
    def parsed(self) -> list[Feature]:
        """List the features to decode from each sample's own record."""
        own = [self.stored[name] for name in (*self.names, *self.targets) if name not in self.windows]
        return self._with_needs([*own, *self.weighed_from])

    @functools.cached_property
    def parsed_in_windows(self) -> list[Feature]:
        own = [self.stored[window.feature] for window in self.windows.values()]
        has_label = self.weigher and any(f.name == self.weigher.label.feature for f in own)
        return self._with_needs([*own, *(self.weighed_from if has_label else ())])

    def _with_needs(self, features: list[Feature]) -> list[Feature]:
        padding = self.preparation.padding
        features += [padding.extent] if padding and padding.extent else []
        return list({feature.name: feature for feature in features}.values())

    @functools.cached_property
    def label_window(self) -> str | None:
        """Name the window that is y, if it is one of the label. Then the weights are those of its rows."""
        label = self.weigher.label.feature if self.weigher else None
        is_label = len(self.targets) == 1 and self.targets[0] in self.windows
        return self.targets[0] if is_label and self.windows[self.targets[0]].feature == label else None

    @functools.cached_property
    def outputs(self) -> dict[str, Feature]:
        """Describe each finished column. For a window, that is one of its rows."""
        outputs = {}
        for key in (*self.names, *self.targets):
            feature = self.preparation.decoded_as(
                self.stored[self.windows[key].feature if key in self.windows else key]
            )
            if self.weigher and self.by_class_number and feature.name == self.weigher.label.feature:
                feature = replace(
                    feature, dtype="int64", shape=weight_shape(feature.shape, self.weigher.label)
                )
            elif feature.name in self.preparation.scales:
                feature = replace(feature, dtype="float32")
            outputs[key] = feature
        if self.weigher:
            label = next(f for f in self.weighed_from if f.name == self.weigher.label.feature)
            shape = weight_shape(self.preparation.decoded_as(label).shape, self.weigher.label)
            outputs[WEIGHTS] = Feature(WEIGHTS, "float32", shape, "raw")
        return outputs

    @functools.cached_property
    def is_ragged(self) -> bool:
        return any(None in feature.shape for feature in self.outputs.values())

    def width(self, key: str) -> int | None:
        """Return how many rows of its column a sample has, for a window."""
        window = self.windows.get((self.label_window or key) if key == WEIGHTS else key)
        return None if window is None else len(window.offsets)

    def finish(self, features: Sequence[Feature], stored: Mapping[str, Column]) -> dict[str, Column]:
        """Decode images, weigh, number the classes and normalise, in that order."""
        preparation, weigher = self.preparation, self.weigher
        decoded = {f.name: preparation.decoded(f, _with_gaps_marked(f, stored[f.name])) for f in features}
        columns = {f.name: preparation.normalised(f, decoded[f.name], stored) for f in features}
        if weigher and (labels := decoded.get(weigher.label.feature)) is not None:
            numbers = weigher.numbers(labels) if self.by_class_number else None
            columns[WEIGHTS] = weigher.weights(decoded, numbers)
            if numbers is not None:
                # Ignored values become class 0, which any loss accepts. They weigh nothing.
                columns[weigher.label.feature] = replace(numbers, values=np.maximum(numbers.values, 0))
        return columns

    def samples(self, stored: Mapping[str, Column]) -> list[dict[str, Any]]:
        """Return a dict for each sample, without the features that it lacks."""
        columns = self.finish(self.parsed, stored)
        values = {name: one_by_one(columns[name], self.outputs[name]) for name in self.names}
        if self.weight_key:
            values[self.weight_key] = one_by_one(columns[WEIGHTS], self.outputs[WEIGHTS])
        samples = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
        for name in self.names:
            for row in np.flatnonzero(~columns[name].presence) if self.outputs[name].optional else ():
                del samples[row][name]
        return samples

    def batch(
        self, columns: Mapping[str, Column], valid: np.ndarray | None, *, with_shapes: bool, with_times: bool
    ) -> Any:
        """Pad finished columns, and arrange them. Samples that are not `valid` weigh 0."""

        def arrays_of(key: str) -> Arrays:
            feature, column, width = self.outputs[key], columns[key], self.width(key)
            values = padded(column, feature)
            if values.dtype.kind in "mM":
                values = values.view(Times) if with_times else values.view(np.int64)
            if key in self.targets and (nodata := self._nodata_of(key)) and values.dtype.kind == "f":
                values = np.where(nodata.mask(values), np.nan, values)  # Else a model would learn -9999.
            if self.lacks_targets and key in self.targets and not feature.is_text:
                values[~column.presence] = 0  # A loss of NaN would outlast its weight of 0.
            shapes = np.array(column.shapes) if None in feature.shape else None
            arrays = Arrays(values, shapes, column.presence if feature.optional else None)
            if width:
                arrays = Arrays(
                    *(None if a is None else a.reshape(len(a) // width, width, *a.shape[1:]) for a in arrays)
                )
            return arrays._replace(values=_zero_unless(arrays.values, valid)) if key == WEIGHTS else arrays

        weights = None if valid is None else valid.astype(np.float32)
        if self.lacks_targets and valid is None:
            weights = np.ones(len(columns[self.targets[0]]) // (self.width(self.targets[0]) or 1), np.float32)
        return self.arrange(arrays_of, valid, weights, _zero_unless, with_shapes=with_shapes)

    def _nodata_of(self, key: str) -> Missing | None:
        """Return the values that stand for no data in a finished column. `normalise` leaves none."""
        feature = self.outputs[key]
        return None if feature.name in self.preparation.scales else feature.missing

    def arrange(
        self,
        arrays_of: Callable[[str], Arrays],
        valid: Any,
        plain_weights: Any,
        zero_unless: Callable[[Any, Any], Any],
        *,
        with_shapes: bool,
    ) -> Any:
        """Make a dict, (x, y, weight) or (x, y). The parts may be arrays, or descriptions of them."""
        weights = arrays_of(WEIGHTS).values if self.weigher else plain_weights
        x = self._as_dict({key: arrays_of(key) for key in self.names}, with_shapes)
        if not self.targets:
            if self.weight_key:
                x[self.weight_key] = weights
            return x if valid is None else _with_key(x, VALID_KEY, valid)
        targets = {key: arrays_of(key) for key in self.targets}
        if self.lacks_targets:
            weights = _unwrapped({key: zero_unless(weights, own.present) for key, own in targets.items()})
        bare = {key: own._replace(present=None) for key, own in targets.items()}
        pair = _unwrapped(x), _unwrapped(self._as_dict(bare, with_shapes and len(bare) > 1))
        return pair if weights is None else (*pair, weights)

    def _as_dict(self, arrays: dict[str, Arrays], with_shapes: bool) -> dict[str, Any]:
        result = {key: each.values for key, each in arrays.items()}
        for key, (_, shapes, present) in arrays.items():
            if present is not None:
                _with_key(result, f"{key}/present", present, self.weight_key)
            if shapes is not None and with_shapes:
                _with_key(result, f"{key}/shape", shapes, self.weight_key)
        return result


def _unwrapped(parts: dict[str, Any]) -> Any:
    return next(iter(parts.values())) if len(parts) == 1 else parts


def _zero_unless(weights: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Weigh 0 the samples for which the mask has a False."""
    if mask is None:
        return weights
    kept = mask.reshape(len(mask), -1).all(axis=1)
    return np.where(kept.reshape(-1, *[1] * (weights.ndim - 1)), weights, np.float32(0))


def _with_key(batch: dict[str, Any], key: str, value: Any, reserved: str | None = None) -> dict[str, Any]:
    if key in batch or key == reserved:
        raise UsageError(f"a batch needs the key '{key}' for itself. Leave that feature out with `features`.")
    batch[key] = value
    return batch


def _with_gaps_marked(feature: Feature, column: Column) -> Column:
    """Put NaN or NaT in the place of absent samples, where the type has one."""
    if column.present is not None and not feature.is_text and column.values.dtype.kind in "fcmM":
        gap = "NaT" if column.values.dtype.kind in "mM" else np.nan
        column.values[spread(~column.present, column)] = gap
    return column
