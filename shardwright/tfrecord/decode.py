"""Decodes framed records to a column for each feature of a schema, a batch at a time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.errors import DamageError
from shardwright.example.columns import Column, binary_array, text_array
from shardwright.example.decode import decode_tensor
from shardwright.example.protos import TENSOR_DTYPES, TensorProto
from shardwright.example.schema import Feature, fixed_size
from shardwright.example.wire import varint
from shardwright.tfrecord.lists import BadRecordError, Lists, parse_lists

__all__ = ["BadRecordError", "column_of", "decode_records"]

_UNFILLED = "its values do not fill its shape"


def decode_records(
    buffers: Sequence[Any],
    which: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    features: Sequence[Feature],
    skips: np.ndarray | None = None,
) -> dict[str, Column]:
    """Check both checksums of each record, and return a column for each feature.

    Record i, with its frame, is `buffers[which[i]][starts[i]:ends[i]]`, and becomes sample i.
    The order is free, and the columns own their memory. Raises BadRecordError.
    `skips` is as in `parse_lists`.

        decode_records([shard], np.zeros(2, int), offsets[[7, 3]], offsets[[8, 4]], features)["x"].dense()
    """
    keys = [key for feature in features for key in (feature.value_key, feature.shape_key) if key]
    lists = parse_lists(buffers, which, starts, ends, keys, skips)
    return {feature.name: column_of(feature, lists, len(starts)) for feature in features}


def column_of(feature: Feature, lists: Mapping[str, Lists], records: int) -> Column:
    """Give a feature's lists its dtype and shape, as a sample for each record. Raises BadRecordError.

    Where an optional feature is absent, the sample is zeros or empty texts, and each varying axis is 0.
    """
    own = lists.get(feature.value_key)
    if own is not None and len(own.rows) == records:
        column = _samples(feature, own, lists)
        return replace(column, present=np.ones(records, bool)) if feature.optional else column
    present = np.zeros(records, bool)
    present[own.rows if own else []] = True
    if records and not feature.optional:
        raise BadRecordError(int(present.argmin()), f"the record has no feature '{feature.name}'")
    shape = tuple(length or 0 for length in feature.shape)
    size = math.prod(shape)
    blank = text_array([b""] * size) if feature.is_text else np.zeros(size, feature.dtype)
    columns = [*([_samples(feature, own, lists)] if own else []), Column.uniform(blank, 1, shape)]
    column = Column.concatenate(columns).take(np.where(present, present.cumsum() - 1, present.sum()))
    values = column.values if feature.is_text else np.require(column.values, requirements="W")
    return Column(values, column.shapes, present if feature.optional else None)


def _samples(feature: Feature, own: Lists, lists: Mapping[str, Lists]) -> Column:
    """Return a sample for each record that has the feature."""
    if own.kind != feature.list_kind:
        raise _misfit(feature, own.rows[0], "it has another kind of list")
    if feature.is_packed:
        _refuse(feature, own, own.counts != 1, "it is not one bytes value")
    if feature.encoding == "tensor":
        return _tensors(feature, own)
    # `sizes` counts bytes or list values, of which one element takes `units`.
    sizes = own.offsets[1:] - own.offsets[:-1] if feature.is_packed else own.counts
    units = np.dtype(feature.dtype).itemsize if feature.is_packed else 1 + ("complex" in feature.dtype)
    if (size := fixed_size(feature.shape)) is not None:
        _refuse(feature, own, sizes != size * units, _UNFILLED)
        return Column.uniform(_values(feature, own), len(sizes), feature.shape)  # type: ignore[arg-type]
    shapes = _shapes(feature, own, sizes // units, lists)
    _refuse(feature, own, shapes.prod(axis=1, dtype=float) * units != sizes, _UNFILLED)
    return Column(_values(feature, own), shapes)


def _values(feature: Feature, own: Lists) -> Any:
    if feature.is_text:
        return binary_array(own.values, own.offsets)
    dtype = np.dtype(feature.dtype)
    if feature.is_packed:
        return own.values.view(dtype.newbyteorder("<")).astype(dtype, copy=False)
    values = (own.values.view("<c8") if dtype.kind == "c" else own.values).astype(dtype, copy=False)
    if dtype.kind in "iu" and dtype.itemsize < 8 and (wrapped := values != own.values).any():
        first = wrapped.argmax()
        row = own.rows[own.counts.cumsum().searchsorted(first, "right")]
        raise _misfit(feature, row, f"{feature.dtype} cannot hold {own.values[first]}")
    return values


def _shapes(feature: Feature, own: Lists, sizes: np.ndarray, lists: Mapping[str, Lists]) -> np.ndarray:
    """Return each sample's shape, from its shape key, or else from its number of elements."""
    rank = len(feature.shape)
    if not feature.shape_key:
        shapes = np.empty((len(sizes), rank), np.int64)
        shapes[:] = [length or 0 for length in feature.shape]
        shapes[:, feature.shape.index(None)] = sizes // math.prod(filter(None, feature.shape))
        return shapes
    stored = lists.get(feature.shape_key)
    if stored is None or stored.kind != "int64_list":
        raise _misfit(feature, own.rows[0], "it has no shape")
    if not np.array_equal(stored.rows, own.rows):
        raise _misfit(feature, np.setxor1d(stored.rows, own.rows)[0], "it has no shape, or no values")
    _refuse(feature, own, stored.counts != rank, "it has another shape")
    return _checked(feature, own, stored.values.reshape(-1, rank))


def _tensors(feature: Feature, own: Lists) -> Column:
    """Decode serialized tensors: all at once if they have the schema's fixed shape, else one by one."""
    count = len(own.rows)
    if not feature.is_text and (size := fixed_size(feature.shape)):
        dtype, head = np.dtype(feature.dtype), np.frombuffer(_tensor_head(feature, size), np.uint8)
        if (np.diff(own.offsets) == len(head) + size * dtype.itemsize).all():
            tensors = own.values.reshape(count, -1)
            if (tensors[:, : len(head)] == head).all():
                values = tensors[:, len(head) :].copy().view(dtype.newbyteorder("<")).reshape(-1)
                return Column.uniform(values.astype(dtype, copy=False), count, feature.shape)  # type: ignore[arg-type]
    arrays = []
    for row, data in zip(own.rows, own.column().values.to_pylist(), strict=True):
        try:
            array = decode_tensor(data)
        except DamageError as error:
            raise _misfit(feature, row, str(error)) from None
        if array.dtype != ("object" if feature.is_text else feature.stored_dtype):
            raise _misfit(feature, row, f"it holds {array.dtype}")
        if array.ndim != len(feature.shape):
            raise _misfit(feature, row, "it has another shape")
        arrays.append(array)
    column = Column.stack(arrays)
    values = column.values if feature.is_text else column.values.view(feature.dtype)
    return Column(values, _checked(feature, own, column.shapes))


def _tensor_head(feature: Feature, size: int) -> bytes:
    """Return what comes before the `size` values in each serialized tensor of a fixed shape."""
    shape = {"dim": [{"size": length} for length in feature.shape]}
    head = TensorProto(dtype=TENSOR_DTYPES[feature.stored_dtype], tensor_shape=shape).SerializeToString()
    return bytes(head + b"\x22" + varint(size * np.dtype(feature.dtype).itemsize))  # The content's tag.


def _checked(feature: Feature, own: Lists, shapes: np.ndarray) -> np.ndarray:
    for length, found in zip(feature.shape, shapes.T, strict=True):
        _refuse(feature, own, found < 0 if length is None else found != length, "it has another shape")
    return shapes


def _refuse(feature: Feature, own: Lists, is_wrong: np.ndarray, cause: str) -> None:
    if np.count_nonzero(is_wrong):
        raise _misfit(feature, own.rows[is_wrong.argmax()], cause)


def _misfit(feature: Feature, row: int, cause: str) -> BadRecordError:
    return BadRecordError(int(row), f"'{feature.name}' does not fit the schema ({cause})")
