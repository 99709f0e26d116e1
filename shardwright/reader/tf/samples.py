"""Turns decoded features into what a model is fed: dicts with masks and weights, or (x, y, weight)."""

from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.reader.projection import Projection
from shardwright.reader.tf.decode import Decoded, decode_batch
from shardwright.reader.tf.prepare import prepare
from shardwright.reader.tf.weights import Weigher


class BatchParser:
    """Turns a batch of records into a batch of samples. Unless `batched`, it will be taken apart."""

    def __init__(self, projection: Projection, *, batched: bool) -> None:
        self._projection = projection
        self._batched = batched
        self._weigher = Weigher(projection, projection.label) if projection.label else None

    def __call__(self, records: tf.Tensor) -> Any:
        projection, weigher = self._projection, self._weigher
        stored = decode_batch(records, projection.parsed)
        decoded = prepare(stored, projection.preparation)
        if projection.y is None:
            samples = self._as_dict(decoded, with_shapes=self._batched)
            return samples | {projection.weight_key: weigher.weights(stored)} if weigher else samples
        inputs = self._as_dict(decoded, with_shapes=False)
        x = next(iter(inputs.values())) if len(inputs) == 1 else inputs
        if weigher is None:
            return x, decoded[projection.y].values
        is_label = projection.label is not None and projection.y == projection.label.feature
        by_index = is_label and (projection.class_index or weigher.is_text)
        return (
            x,
            weigher.class_indices(stored) if by_index else decoded[projection.y].values,
            weigher.weights(stored),
        )

    def _as_dict(self, decoded: dict[str, Decoded], *, with_shapes: bool) -> dict[Any, tf.Tensor]:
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
