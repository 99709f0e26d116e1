"""Encodes columns as tf.train.Example messages with NumPy, as the kernel does in C.

The bytes are those that protobuf writes for the same message with its keys in the schema's order,
so they do not depend on how samples were cut into blocks.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from shardwright.example import wire
from shardwright.example.columns import Column
from shardwright.example.protos import TENSOR_DTYPES
from shardwright.example.schema import Feature
from shardwright.example.wire import Part

_LIST_FIELDS = {"bytes_list": 1, "float_list": 2, "int64_list": 3}
_TENSOR_DTYPE, _TENSOR_SHAPE, _TENSOR_CONTENT, _TENSOR_STRINGS = 1, 2, 4, 8


def encode_examples(features: Sequence[Feature], columns: Mapping[str, Column]) -> list[Part]:
    """Encode each sample. Columns must have their feature's dtype, and values that its encoding holds."""
    entries: list[Part] = []
    for feature in features:
        column = columns[feature.name]
        parts = _map_entry(feature.value_key, feature.list_kind, _list_message(feature, column))
        if feature.shape_key:
            parts += _map_entry(feature.shape_key, "int64_list", _int64_list(Column.of(column.shapes)))
        entries += parts if column.present is None else wire.only_where(column.present, parts)
    return wire.delimited(1, entries)


def _map_entry(key: str, kind: str, message: list[Part]) -> list[Part]:
    feature = wire.delimited(_LIST_FIELDS[kind], message)
    return wire.delimited(1, wire.delimited(1, [key.encode()]) + wire.delimited(2, feature))


def _list_message(feature: Feature, column: Column) -> list[Part]:
    if feature.encoding == "tensor":
        return wire.delimited(1, _tensor(feature, column))
    if feature.is_text:
        return _repeated_text(1, column)
    if feature.encoding == "raw":
        return wire.delimited(1, [_raw(column, column.values)])
    if feature.list_kind == "int64_list":
        return _int64_list(column)
    floats = column.values.astype("<c8" if column.values.dtype.kind == "c" else "<f4", copy=False)
    return wire.delimited_unless_empty(1, [_raw(column, floats)])


def _int64_list(column: Column) -> list[Part]:
    return wire.delimited_unless_empty(1, [_by_sample(wire.varints(column.values), column)])


def _repeated_text(field: int, column: Column) -> list[Part]:
    elements = wire.delimited(field, [wire.cut(*column.text_buffers())])
    if column.shape is not None and math.prod(column.shape) == 1:
        return elements
    return [_by_sample(wire.join(elements, len(column.values)), column)]


def _by_sample(elements: Column, column: Column) -> Part:
    """Turn bytes for each element of a column into bytes for each of its samples."""
    return wire.cut(elements.values, elements.offsets[column.offsets])


def _raw(column: Column, values: np.ndarray) -> Part:
    data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8)
    if column.shape is None:
        return wire.cut(data, column.offsets * values.itemsize)
    return Column.uniform(data, len(column), (math.prod(column.shape) * values.itemsize,))


def _tensor(feature: Feature, column: Column) -> list[Part]:
    """Return a TensorProto, as tf.io.serialize_tensor writes it."""
    dimensions: list[Part] = []
    for sizes in column.shape or column.shapes.T:
        dimensions += wire.delimited(2, wire.only_where(sizes != 0, wire.number(1, sizes)))
    head = wire.number(_TENSOR_DTYPE, TENSOR_DTYPES[feature.stored_dtype])
    head += wire.delimited(_TENSOR_SHAPE, dimensions)
    if feature.is_text:
        return head + _repeated_text(_TENSOR_STRINGS, column)
    return head + wire.delimited_unless_empty(_TENSOR_CONTENT, [_raw(column, column.values)])
