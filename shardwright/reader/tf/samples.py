"""Turns decoded features into what a model is fed: dicts with masks and weights, or (x, y, weight)."""

from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.example.schema import Label
from shardwright.reader.projection import Projection
from shardwright.reader.tf.decode import Decoded, decode_batch

_UNKNOWN_CLASS = -1


class BatchParser:
    """Turns a batch of records into a batch of samples. Unless `batched`, it will be taken apart."""

    def __init__(self, projection: Projection, *, batched: bool) -> None:
        self._projection = projection
        self._batched = batched
        self._weigher = _Weigher(projection, projection.label) if projection.label else None

    def __call__(self, records: tf.Tensor) -> Any:
        decoded = decode_batch(records, self._projection.parsed)
        weigher, key = self._weigher, self._projection.weight_key
        if weigher is None:
            return self._as_dict(decoded, with_shapes=self._batched)
        if key is not None:
            return {**self._as_dict(decoded, with_shapes=self._batched), key: weigher.weights(decoded)}
        inputs = self._as_dict(decoded, with_shapes=False)
        x = next(iter(inputs.values())) if len(inputs) == 1 else inputs
        return x, weigher.target(decoded), weigher.weights(decoded)

    def _as_dict(self, decoded: dict[str, Decoded], *, with_shapes: bool) -> dict[str, tf.Tensor]:
        samples = {name: decoded[name].values for name in self._projection.names}
        for name in self._projection.names:
            _, shapes, present = decoded[name]
            extras = {f"{name}/present": present, f"{name}/shape": shapes if with_shapes else None}
            for key, extra in extras.items():
                if extra is None:
                    continue
                if key in samples or key == self._projection.weight_key:
                    raise UsageError(
                        f"to_tf needs the key '{key}' for '{name}'. Leave one out with `features`."
                    )
                samples[key] = extra
        return samples


class _Weigher:
    """Does in graph operations what `class_values` and `sample_weights` in `format.weights` do."""

    def __init__(self, projection: Projection, label: Label) -> None:
        self._label = label
        self._is_text = next(
            feature.is_text for feature in projection.parsed if feature.name == label.feature
        )
        self._classes = _class_table(list(projection.class_weights), text=self._is_text)
        self._weights = np.array([1.0, *(projection.class_weights.values() or [1.0])], np.float32)

    def target(self, decoded: dict[str, Decoded]) -> tf.Tensor:
        values = decoded[self._label.feature].values
        # Padding becomes class 0, which any loss accepts. It weighs nothing.
        return tf.maximum(self._class_numbers(values), 0) if self._is_text else values

    def weights(self, decoded: dict[str, Decoded]) -> tf.Tensor:
        if self._label.stored_as:
            return decoded[self._label.stored_as].values
        values, shapes, _ = decoded[self._label.feature]
        weights = tf.gather(self._weights, self._class_numbers(values) - _UNKNOWN_CLASS)
        if shapes is not None:
            weights = _zero_beyond(weights, shapes)
        if self._label.extent_key:
            weights = _zero_beyond(weights, decoded[self._label.extent_key].values)
        return weights

    def _class_numbers(self, values: tf.Tensor) -> tf.Tensor:
        if self._label.one_hot:
            values = tf.argmax(tf.cast(values, tf.float32), axis=-1)
        elif self._label.column is not None:
            values = tf.gather(values, self._label.column, axis=values.shape.rank - 1)
        return self._classes.lookup(values if self._is_text else tf.cast(values, tf.int64))


def _class_table(classes: list[Any], *, text: bool) -> Any:
    if not classes:  # A table cannot be empty. With nothing counted, there is nothing to look up.
        classes = [""] if text else [0]
    # A uint64 above 2**63 wraps, as it does in the cast before the look-up.
    keys = classes if text else np.array([name % 2**64 for name in classes], np.uint64).view(np.int64)
    pairs = tf.lookup.KeyValueTensorInitializer(
        tf.constant(keys, tf.string if text else tf.int64), tf.range(len(classes), dtype=tf.int64)
    )
    return tf.lookup.StaticHashTable(pairs, _UNKNOWN_CLASS, experimental_is_anonymous=True)


def _zero_beyond(weights: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Weigh padding 0, given each sample's true length on its leading axes."""
    rank, shape = weights.shape.rank - 1, tf.shape(weights, tf.int64)
    lengths = tf.pad(lengths, [[0, 0], [0, rank]], constant_values=tf.int64.max)
    for axis in range(rank):
        inside = tf.cast(tf.range(shape[axis + 1]) < lengths[:, axis, None], tf.float32)
        spread = (slice(None), *(slice(None) if other == axis else None for other in range(rank)))
        weights = tf.ensure_shape(weights * inside[spread], weights.shape)
    return weights
