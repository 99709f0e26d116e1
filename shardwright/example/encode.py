"""Encodes columns as tf.train.Example messages, a block at a time.

The bytes are those that protobuf writes for the same message with its keys in the schema's order,
so they do not depend on how samples were cut into blocks.
"""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from shardwright.example import wire
from shardwright.example.columns import Column
from shardwright.example.protos import TENSOR_DTYPES
from shardwright.example.schema import Feature
from shardwright.example.wire import Part

_LIST_FIELDS = {"bytes_list": 1, "float_list": 2, "int64_list": 3}
_TENSOR_SHAPE, _TENSOR_CONTENT, _TENSOR_STRINGS = 2, 4, 8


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


@functools.lru_cache(1024)
def tensor_head(feature: Feature) -> bytes:
    """Return what comes before the values in each serialized tensor of numbers with a fixed shape."""
    shape = tuple(length or 0 for length in feature.shape)
    size = math.prod(shape) * np.dtype(feature.dtype).itemsize
    head = _tensor_type(feature, Column.uniform(None, 1, shape)) + wire.delimited(_TENSOR_CONTENT, [], size)
    return bytes(wire.bytes_in_record(wire.join(head, 1), 0))


def _map_entry(key: str, kind: str, message: list[Part]) -> list[Part]:
    length = wire.lengths_of(message)
    head = _known_entry_head(key, kind, length) if isinstance(length, int) else _entry_head(key, kind, length)
    return [*head, *message]


def _entry_head(key: str, kind: str, length: wire.Lengths) -> list[Part]:
    """Return what comes before a list message of this length."""
    value = wire.delimited(_LIST_FIELDS[kind], [], length)
    return wire.delimited(1, wire.delimited(1, [key.encode()]) + wire.delimited(2, value, length), length)


_known_entry_head = functools.lru_cache(1 << 15)(_entry_head)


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
    values = column.values
    if values.dtype.kind in "bmM":
        values = values.astype(np.uint8 if values.dtype.kind == "b" else np.int64)
    return wire.delimited_unless_empty(1, [wire.regroup(wire.varints(values), column)])


def _raw(column: Column, values: np.ndarray) -> Part:
    little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    return wire.regroup(little_endian.view(np.uint8).reshape(len(values), values.itemsize), column)


def _repeated_text(field: int, column: Column) -> list[Part]:
    if not len(column.values):
        return []
    elements = wire.delimited(field, [wire.part_of(*column.text_buffers())])
    if column.shape is not None and math.prod(column.shape) == 1:
        return elements
    return [wire.regroup(wire.join(elements, len(column.values)), column)]


def _tensor(feature: Feature, column: Column) -> list[Part]:
    """Return a TensorProto, as tf.io.serialize_tensor writes it."""
    header = _tensor_type(feature, column)
    if feature.is_text:
        return header + _repeated_text(_TENSOR_STRINGS, column)
    return header + wire.delimited_unless_empty(_TENSOR_CONTENT, [_raw(column, column.values)])


def _tensor_type(feature: Feature, column: Column) -> list[Part]:
    """Return a TensorProto's dtype and shape."""
    dimensions: list[Part] = []
    for axis, sizes in enumerate(column.shapes.T):
        size = wire.varints(sizes if column.shape is None else column.shape[axis])
        dimensions += wire.delimited(2, wire.only_where(sizes != 0, [b"\x08", size]))
    return [bytes([8, TENSOR_DTYPES[feature.stored_dtype]]), *wire.delimited(_TENSOR_SHAPE, dimensions)]
