"""Decodes a batch of records to tensors with TensorFlow's operations, as `example.decode` does in NumPy."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from shardwright.example.schema import Feature, fixed_size

_LIST_DTYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}


class Decoded(NamedTuple):
    """Holds one feature of a batch."""

    values: tf.Tensor  # Padded with zeros to the largest shape.
    shapes: tf.Tensor | None  # (samples, rank), if the feature is ragged.
    present: tf.Tensor | None  # If the feature is optional.


def decode_batch(records: tf.Tensor, features: Sequence[Feature]) -> dict[str, Decoded]:
    specs = {feature.value_key: _spec(feature) for feature in features}
    specs |= {feature.shape_key: tf.io.RaggedFeature(tf.int64) for feature in features if feature.shape_key}
    parsed = tf.io.parse_example(records, specs)
    # To parse_example, a list that is empty looks the same as one that is absent.
    ambiguous = [feature for feature in features if feature.optional and _may_be_empty(feature)]
    keys = _keys(records) if ambiguous else None
    decoded = {}
    for feature in features:
        stored, present = parsed[feature.value_key], None
        if feature in ambiguous:
            present = tf.reduce_any(keys == feature.value_key, axis=1)
        elif feature.optional:
            present = stored.row_lengths() > 0
        values, shapes = _decode_present(feature, stored, parsed.get(feature.shape_key), present)
        if present is not None:
            values = _spread(values, present, _filler(feature))
            shapes = None if shapes is None else _spread(shapes, present, 0)
        values = tf.ensure_shape(values, [records.shape[0], *feature.shape])
        decoded[feature.name] = Decoded(values, shapes, present)
    return decoded


def inside(values: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Return a mask of a batch that is False on padding, given each sample's lengths on its leading axes."""
    rank, shape = values.shape.rank - 1, tf.shape(values, tf.int64)
    lengths = tf.pad(lengths, [[0, 0], [0, rank]], constant_values=tf.int64.max)
    mask = tf.constant(True)
    for axis in range(rank):
        spread = (slice(None), *(slice(None) if other == axis else None for other in range(rank)))
        mask &= (tf.range(shape[axis + 1]) < lengths[:, axis, None])[spread]
    return mask


def _dtype(feature: Feature) -> tf.DType:
    return tf.string if feature.is_text else tf.as_dtype(feature.stored_dtype)


def _may_be_empty(feature: Feature) -> bool:
    return not feature.is_packed and not fixed_size(feature.shape)


def _spec(feature: Feature) -> Any:
    dtype = _LIST_DTYPES[feature.list_kind]
    if feature.optional or _may_be_empty(feature):
        return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
    if feature.is_packed:
        return tf.io.FixedLenFeature([], dtype)
    return tf.io.FixedLenFeature([*feature.shape, 2] if _dtype(feature).is_complex else feature.shape, dtype)


def _keys(records: tf.Tensor) -> tf.RaggedTensor:
    _, [features] = tf.io.decode_proto(records, "tensorflow.Example", ["features"], [tf.string])
    counts, [entries] = tf.io.decode_proto(features[:, 0], "tensorflow.Features", ["feature"], [tf.string])
    _, [keys] = tf.io.decode_proto(entries, "tensorflow.Features.FeatureEntry", ["key"], [tf.string])
    return tf.RaggedTensor.from_tensor(keys[..., 0], lengths=counts[:, 0])


def _decode_present(
    feature: Feature, stored: Any, stored_shapes: tf.RaggedTensor | None, present: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Return the values, and the shapes if they vary, of the samples that have the feature."""
    dtype, size = _dtype(feature), fixed_size(feature.shape)
    if feature.is_packed:
        strings = stored.values if feature.optional else stored
        if size is not None and not feature.is_text:
            return _from_fixed_bytes(strings, feature, size), None
        if feature.encoding == "tensor":
            flat, shapes = _parse_tensors(strings, feature)
            if size is not None:
                return tf.reshape(flat, [tf.size(strings), *feature.shape]), None
            return _pad(flat, shapes, feature), shapes
        if not feature.shape_key and feature.shape[0] is None:
            return _from_rows_of_bytes(strings, feature)
        flat = _from_bytes(tf.io.decode_raw(tf.strings.reduce_join(strings), tf.uint8), [-1], dtype)
        sizes = tf.cast(tf.strings.length(strings), tf.int64) // dtype.size
    elif isinstance(stored, tf.RaggedTensor):
        flat = _from_list(tf.reshape(stored.values, [-1, 2]) if dtype.is_complex else stored.values, dtype)
        sizes = stored.row_lengths() // 2 if dtype.is_complex else stored.row_lengths()
        sizes = sizes if present is None else tf.boolean_mask(sizes, present)
        if size is not None:
            return tf.reshape(flat, [tf.size(sizes), *feature.shape]), None
    else:
        return _from_list(stored, dtype), None
    if stored_shapes is not None:
        shapes = tf.reshape(stored_shapes.values, [-1, len(feature.shape)])
    else:
        known = np.array([length or 0 for length in feature.shape], np.int64)
        lengths = sizes[:, None] // math.prod(filter(None, feature.shape))
        shapes = lengths * (known == 0).astype(np.int64) + known
    return _pad(flat, shapes, feature), shapes


def _from_fixed_bytes(strings: tf.Tensor, feature: Feature, size: int) -> tf.Tensor:
    dtype = _dtype(feature)
    if not size:
        return tf.zeros([tf.size(strings), *feature.shape], dtype)
    data = tf.io.decode_raw(strings, tf.uint8)
    if feature.encoding == "tensor":
        data = data[:, -size * dtype.size :]  # A serialized tensor ends in its raw bytes.
    return _from_bytes(data, [-1, *feature.shape], dtype)


def _from_rows_of_bytes(strings: tf.Tensor, feature: Feature) -> tuple[tf.Tensor, tf.Tensor]:
    """Decode values whose first axis alone varies. Padding the bytes pads the values, in one copy."""
    dtype, row_shape = _dtype(feature), [length or 0 for length in feature.shape[1:]]
    row_bytes = dtype.size * math.prod(row_shape)
    lengths = tf.strings.length(strings)
    longest = tf.maximum(tf.reduce_max(lengths), 0)
    # decode_raw refuses the length 0.
    data = tf.io.decode_raw(strings, tf.uint8, fixed_length=tf.maximum(longest, 1))[:, :longest]
    values = _from_bytes(data, [tf.size(strings), longest // row_bytes, *row_shape], dtype)
    rows = tf.cast(lengths // row_bytes, tf.int64)[:, None]
    return values, tf.pad(rows, [[0, 0], [0, len(row_shape)]]) + np.array([0, *row_shape], np.int64)


def _from_bytes(data: tf.Tensor, shape: list[Any], dtype: tf.DType) -> tf.Tensor:
    """Decode by way of uint8, since decode_raw lacks some types. A bitcast copies nothing."""
    if dtype == tf.bool:
        return tf.cast(tf.reshape(data, shape), tf.bool)
    items = tf.reshape(data, [-1, dtype.size]) if dtype.size > 1 else data
    return tf.reshape(items if dtype == tf.uint8 else tf.bitcast(items, dtype), shape)


def _from_list(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if dtype in (tf.float64, tf.complex128):
        values = _widen(values)
    return tf.bitcast(values, dtype) if dtype.is_complex or dtype == tf.uint64 else tf.cast(values, dtype)


def _widen(values: tf.Tensor) -> tf.Tensor:
    """Convert float32 to float64. TensorFlow's threads flush subnormal numbers to zero in a plain cast."""
    bits = tf.bitcast(values, tf.int32)
    magnitude = tf.bitwise.bitwise_and(bits, 0x7FFFFFFF)
    step = tf.where(bits < 0, tf.constant(-(2.0**-149), tf.float64), tf.constant(2.0**-149, tf.float64))
    return tf.where(magnitude < 1 << 23, tf.cast(magnitude, tf.float64) * step, tf.cast(values, tf.float64))


def _parse_tensors(strings: tf.Tensor, feature: Feature) -> tuple[tf.Tensor, tf.Tensor]:
    """Return all elements in one vector, and each tensor's shape."""
    dtype, count = _dtype(feature), tf.size(strings)

    def parse(number: tf.Tensor, flat: tf.TensorArray, shapes: tf.TensorArray) -> tuple[Any, ...]:
        tensor = tf.ensure_shape(tf.io.parse_tensor(strings[number], dtype), feature.shape)
        shapes = shapes.write(number, tf.shape(tensor, tf.int64))
        return number + 1, flat.write(number, tf.reshape(tensor, [-1])), shapes

    # With an empty vector at the end, there is something to join even if there are no tensors.
    flat = tf.TensorArray(dtype, count + 1, infer_shape=False, element_shape=[None])
    flat = flat.write(count, tf.zeros([0], dtype))
    shapes = tf.TensorArray(tf.int64, count, element_shape=[len(feature.shape)])
    _, flat, shapes = tf.while_loop(lambda number, *_: number < count, parse, (0, flat, shapes))
    return flat.concat(), shapes.stack()


def _pad(flat: tf.Tensor, shapes: tf.Tensor, feature: Feature) -> tf.Tensor:
    known = np.array([length or 0 for length in feature.shape], np.int64)
    largest = tf.maximum(tf.reduce_max(shapes, axis=0), known)
    padded_shape = tf.concat([tf.shape(shapes, tf.int64)[:1], largest], axis=0)
    if 0 in feature.shape:
        return tf.zeros(padded_shape, flat.dtype)
    depth = len(feature.shape) - feature.shape[::-1].index(None)  # Axes after these are the same in all.
    lengths = [shapes[:, 0]]
    lengths += [tf.repeat(shapes[:, axis], tf.reduce_prod(shapes[:, :axis], 1)) for axis in range(1, depth)]
    rows = tf.reshape(flat, [-1, *feature.shape[depth:]])
    ragged = tf.RaggedTensor.from_nested_row_lengths(rows, lengths, validate=False)
    return ragged.to_tensor(shape=padded_shape)


def _filler(feature: Feature) -> Any:
    """Return what stands in for an absent value: NaN or NaT, where the type has one."""
    if feature.is_text:
        return b""
    if feature.dtype != feature.stored_dtype:
        return np.iinfo(np.int64).min
    has_nan = np.dtype(feature.dtype).kind in "fc" and fixed_size(feature.shape)
    return np.array(np.nan if has_nan else 0, feature.dtype)


def _spread(values: tf.Tensor, present: tf.Tensor, filler: Any) -> tf.Tensor:
    """Turn a row for each sample that is present into a row for every sample."""
    one_row = tf.concat([[1], tf.shape(values)[1:]], axis=0)
    absent = tf.broadcast_to(tf.constant(filler, values.dtype), one_row)
    ones = tf.cast(present, tf.int32)
    return tf.gather(tf.concat([absent, values], axis=0), tf.cumsum(ones) * ones)
