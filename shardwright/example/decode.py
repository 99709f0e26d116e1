"""Decodes tf.train.Example messages to NumPy values, without TensorFlow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shardwright.errors import DamageError
from shardwright.example.protos import TENSOR_NAMES, DecodeError, Example, TensorProto, floats_of
from shardwright.example.schema import Feature

# Where tf.make_tensor_proto puts values in place of `tensor_content`, and their type there.
_VALUE_FIELDS = {
    "bool": ("bool_val", "bool"),
    **{name: ("int_val", name) for name in ("int8", "int16", "int32", "uint8", "uint16")},
    **{name: (f"{name}_val", name) for name in ("int64", "uint32", "uint64")},
    "float16": ("half_val", "uint16"),
    "float32": ("float_val", "float32"),
    "float64": ("double_val", "float64"),
    "complex64": ("scomplex_val", "float32"),
    "complex128": ("dcomplex_val", "float64"),
}


def example_decoder(features: Sequence[Feature]) -> Callable[[bytes], dict[str, Any]]:
    """Make a function that gives a record's values in their source dtype and shape, omitting absent ones."""
    steps = [(feature, feature.value_key, _feature_decoder(feature)) for feature in features]

    def decode(record: bytes) -> dict[str, Any]:
        try:
            entries = Example.FromString(record).features.feature
        except DecodeError:
            raise DamageError("the record is not a tf.train.Example") from None
        sample = {}
        for feature, key, decode_feature in steps:
            if key in entries:
                try:
                    sample[feature.name] = decode_feature(entries)
                except (ValueError, OverflowError, DamageError) as error:
                    raise DamageError(f"'{feature.name}' does not fit the schema ({error})") from None
            elif not feature.optional:
                raise DamageError(f"the record has no feature '{feature.name}'")
        return sample

    return decode


def decode_tensor(data: bytes) -> np.ndarray:
    """Return the array that tf.io.serialize_tensor was given. Text comes as an object array of bytes."""
    try:
        tensor = TensorProto.FromString(data)
    except DecodeError:
        raise DamageError("the value is not a serialized tensor") from None
    dtype = TENSOR_NAMES.get(tensor.dtype)
    if dtype is None:
        raise DamageError(f"the tensor has TensorFlow's type number {tensor.dtype}, which NumPy lacks")
    shape = [dimension.size for dimension in tensor.tensor_shape.dim]
    try:
        if min(shape, default=0) < 0:
            raise ValueError("a dimension is unknown")
        if dtype == "bytes":
            values = _objects(tensor.string_val)
        elif content := tensor.tensor_content:
            values = _from_bytes(content, np.dtype(dtype))
        else:
            field, held_as = _VALUE_FIELDS[dtype]
            values = np.array(getattr(tensor, field), held_as).view(dtype)
        return values.reshape(shape)
    except (ValueError, OverflowError) as error:
        raise DamageError(f"the tensor's values do not fit its type and shape ({error})") from None


def as_array(value: Any) -> np.ndarray:
    """Wrap a decoded value in an array. Text becomes an object, so that it keeps any trailing NUL."""
    return np.array(value, object) if isinstance(value, bytes | str) else np.asarray(value)


def _feature_decoder(feature: Feature) -> Callable[[Any], Any]:
    key, shape_key = feature.value_key, feature.shape_key
    if feature.encoding == "tensor":
        return lambda entries: _from_tensor(entries[key], feature)[()]
    if feature.shape == () and (decode_scalar := _scalar_decoder(feature)):
        return decode_scalar
    read = _flat_reader(feature)
    if shape_key:
        return lambda entries: read(entries[key]).reshape(entries[shape_key].int64_list.value[:])
    shape = [-1 if length is None else length for length in feature.shape]
    return lambda entries: read(entries[key]).reshape(shape)[()]


def _scalar_decoder(feature: Feature) -> Callable[[Any], Any] | None:
    """Make a decoder for the usual cells of a table. It builds no array, so is several times as fast."""
    key = feature.value_key
    if feature.is_text:
        convert = bytes.decode if feature.dtype == "string" else bytes
        return lambda entries: convert(_only(entries[key].bytes_list.value))
    if feature.list_kind == "int64_list" and feature.dtype.startswith(("int", "bool")):
        scalar = np.dtype(feature.dtype).type
        limits = None if feature.dtype == "bool" else np.iinfo(feature.dtype)
        low, high = (limits.min, limits.max) if limits else (-(2**63), 2**63)

        def decode_integer(entries: Any) -> Any:
            if not low <= (value := _only(entries[key].int64_list.value)) <= high:  # NumPy 1 would wrap it.
                raise OverflowError(f"{feature.dtype} cannot hold {value}")
            return scalar(value)

        return decode_integer
    return None


def _flat_reader(feature: Feature) -> Callable[[Any], np.ndarray]:
    if feature.is_text:
        return lambda entry: _text(entry.bytes_list.value, feature)
    dtype = np.dtype(feature.dtype)
    if feature.encoding == "raw":
        return lambda entry: _from_bytes(_only(entry.bytes_list.value), dtype)
    if feature.list_kind == "int64_list":
        return lambda entry: np.array(entry.int64_list.value, np.int64).astype(dtype, copy=False)
    held_as = np.dtype("<c8" if dtype.kind == "c" else "<f4")
    return lambda entry: floats_of(entry.float_list).view(held_as).astype(dtype)


def _from_tensor(entry: Any, feature: Feature) -> np.ndarray:
    array = decode_tensor(_only(entry.bytes_list.value))
    if array.dtype != ("object" if feature.is_text else feature.stored_dtype):
        raise ValueError(f"it holds {array.dtype}")
    if feature.is_text:
        return _text(array.reshape(-1), feature).reshape(array.shape)
    return array.view(feature.dtype)


def _from_bytes(data: bytes, dtype: np.dtype) -> np.ndarray:
    # A copy, since users and PyTorch expect arrays that can be written to.
    return np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype)


def _text(values: Any, feature: Feature) -> np.ndarray:
    return _objects([value.decode() for value in values] if feature.dtype == "string" else values)


def _objects(values: Any) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def _only(values: Sequence[Any]) -> Any:
    if len(values) != 1:
        raise ValueError(f"it has {len(values)} values in place of one")
    return values[0]
