"""Upper bounds for the sizes of records, by which shards are cut before anything is encoded."""

import math
from collections.abc import Mapping

import numpy as np

from shardwright.example.columns import Column
from shardwright.example.schema import Feature
from shardwright.example.wire import varint
from shardwright.tfrecord.framing import FRAME_BYTES
from transforms.explode.feature_type import Schema
from transforms.read.samples import item_bytes

_VARINT_STEPS = 128 ** np.arange(1, 9)
_LONGEST_VARINT = {"bool": 1, "uint8": 2, "uint16": 3, "uint32": 5}


def fixed_record_bytes(schema: Schema) -> int | None:
    """Bound the size of every record at once, if no feature varies in size."""
    return None if schema.varying else int(record_bytes(schema, {}, np.zeros(1, np.int64)))


def record_bytes(schema: Schema, columns: Mapping[str, Column], file_bounds: np.ndarray) -> int | np.ndarray:
    """Bound the size of each sample's framed record. The bound is loose mainly for integers in lists."""
    total: int | np.ndarray = 0
    for feature in schema.encoded:
        if feature is schema.weight and schema.label:
            column = columns.get(schema.label.feature)
        elif feature.name in columns or not (feature.is_text or None in feature.shape):
            column = columns.get(feature.name)
        else:  # The extent of a tile: at most 32 lengths.
            total = total + len(feature.name) + 160
            continue
        total = total + _feature_bytes(feature, column, file_bounds)
    return total + FRAME_BYTES + _field_overhead(total, file_bounds)


def _feature_bytes(feature: Feature, column: Column | None, file_bounds: np.ndarray) -> int | np.ndarray:
    size: int | np.ndarray
    if column is not None and None in feature.shape:
        size = np.diff(column.offsets)
    else:
        size = math.prod(length or 0 for length in feature.shape)
    if feature.is_text and column is not None:
        text = np.diff(column.text_buffers()[1][column.offsets])
        size = text + size * _field_overhead(text, file_bounds)
    elif feature.list_kind == "int64_list":
        size = size * _LONGEST_VARINT.get(feature.dtype, 10)
    elif feature.list_kind == "float_list":
        size = size * (8 if feature.dtype.startswith("complex") else 4)
    else:
        size = size * item_bytes(feature.dtype)
    key = len(feature.value_key.encode())
    if feature.encoding == "tensor" or feature.shape_key:
        size = size + 10 * len(feature.shape) + 24 + (key if feature.shape_key else 0)
    return size + key + 5 * _field_overhead(size + key + 30, file_bounds)


def _field_overhead(size: int | np.ndarray, file_bounds: np.ndarray) -> int | np.ndarray:
    """Size a field's tag and length by the largest of each file, so that other files move no boundary."""
    if not isinstance(size, np.ndarray):
        return 1 + len(varint(size))
    largest = np.maximum.reduceat(size, file_bounds[:-1])
    return np.repeat(2 + np.searchsorted(_VARINT_STEPS, largest, "right"), np.diff(file_bounds))
