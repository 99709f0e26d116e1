"""Does in graph operations what `class_values` and `sample_weights` in `format.weights` do."""

from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.example.schema import NO_BIN, Label
from shardwright.reader.projection import Projection
from shardwright.reader.tf.decode import Decoded, inside

# The numbers of what is no class. Their weights come first in the table.
_IGNORED, _UNKNOWN = -2, -1


class Weigher:
    """Gives a batch's class numbers and weights."""

    def __init__(self, projection: Projection, label: Label) -> None:
        self._label = label
        self.is_text = next(f.is_text for f in projection.parsed if f.name == label.feature)
        numbers = {name: number for number, name in enumerate(projection.class_weights)}
        self._numbers = _number_table(numbers | dict.fromkeys(label.uncounted, _IGNORED), text=self.is_text)
        self._weights = np.array([0.0, 1.0, *projection.class_weights.values()], np.float32)

    def class_indices(self, decoded: dict[str, Decoded]) -> tf.Tensor:
        # Padding and ignored values become class 0, which any loss accepts. They weigh nothing.
        return tf.maximum(self._class_numbers(decoded[self._label.feature].values), 0)

    def weights(self, decoded: dict[str, Decoded]) -> tf.Tensor:
        label = self._label
        if label.stored_as:
            return decoded[label.stored_as].values
        values, shapes, _ = decoded[label.feature]
        if label.multilabel:
            return tf.reduce_mean(tf.where(tf.cast(values, tf.float32) != 0, self._weights[2:], 1.0), axis=-1)
        weights = tf.gather(self._weights, self._class_numbers(values) - _IGNORED)
        if shapes is not None:
            weights = _zero_beyond(weights, shapes)
        if label.extent_key:
            weights = _zero_beyond(weights, decoded[label.extent_key].values)
        if label.times:
            times = tf.cast(decoded[label.times].values, tf.float32)
            weights *= times[(slice(None), *[None] * (weights.shape.rank - 1))]
        return weights

    def _class_numbers(self, values: tf.Tensor) -> tf.Tensor:
        label = self._label
        if label.one_hot:
            values = tf.argmax(tf.cast(values, tf.float32), axis=-1)
        elif label.column is not None:
            values = tf.gather(values, label.column, axis=values.shape.rank - 1)
        if label.bins:
            values = _bins_of(values, label)
        return self._numbers.lookup(values if self.is_text else tf.cast(values, tf.int64))


def _bins_of(values: tf.Tensor, label: Label) -> tf.Tensor:
    edges, values = tf.constant(label.bins, tf.float64), tf.cast(values, tf.float64)
    bins = tf.searchsorted(edges[:-1], tf.reshape(values, [-1]), "right") - 1
    ignored = tf.reduce_any(values[..., None] == tf.constant(label.ignore, tf.float64), axis=-1)
    bins = tf.ensure_shape(tf.reshape(bins, tf.shape(values)), values.shape)
    return tf.where((values >= edges[0]) & (values <= edges[-1]) & ~ignored, bins, NO_BIN)


def _number_table(numbers: dict[Any, int], *, text: bool) -> Any:
    numbers = numbers or {"" if text else 0: _UNKNOWN}  # A table cannot be empty.
    # A uint64 above 2**63 wraps, as it does in the cast before the look-up.
    keys = list(numbers) if text else np.array([name % 2**64 for name in numbers], np.uint64).view(np.int64)
    pairs = tf.lookup.KeyValueTensorInitializer(
        tf.constant(keys, tf.string if text else tf.int64), tf.constant(list(numbers.values()), tf.int64)
    )
    return tf.lookup.StaticHashTable(pairs, _UNKNOWN, experimental_is_anonymous=True)


def _zero_beyond(weights: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Weigh padding 0, given each sample's true length on its leading axes."""
    return tf.ensure_shape(tf.where(inside(weights, lengths), weights, 0.0), weights.shape)
