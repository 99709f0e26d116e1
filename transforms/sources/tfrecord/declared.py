"""Gives lists the dtypes and shapes that a manifest or a sidecar declares for them."""

import functools
import math
from dataclasses import replace

import numpy as np

from shardwright.errors import DamageError, SourceError
from shardwright.example.columns import Column
from shardwright.example.decode import decode_tensor
from shardwright.example.schema import NUMBER_DTYPES, Feature
from shardwright.format.folder import Folder
from shardwright.format.numpytf_meta import read_meta
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from transforms.sources.base import Field
from transforms.sources.common.whole import absent_rows
from transforms.sources.tfrecord.lists import DTYPES, Block

_FOLDERS_UP = 3  # A shard's name may have folders in it.
_LIST_DTYPES = {"bytes_list": "bytes", "float_list": "float32", "int64_list": "int64"}


def manifest_features(path: str) -> list[Feature]:
    """Return the features of the dataset that this file is a shard of, if there is one."""
    root = path
    for _ in range(_FOLDERS_UP):
        root = storage.parent(root)
        try:
            folder = Folder.find(root)
        except PermissionError:  # A folder above the file need not be ours to list.
            break
        if folder:
            features, paths = _dataset(folder, storage.stat(folder.manifest(folder.versions()[-1])))
            if path in paths:
                return features
    return []


@functools.lru_cache(maxsize=4)
def _dataset(folder: Folder, newest_manifest: object) -> tuple[list[Feature], set[str]]:
    snapshot = Snapshot.load(folder)
    shards = (stored for split in snapshot.shards.values() for stored in split)
    return snapshot.features, {path for stored in shards for path in snapshot.shard_paths(stored)}


def sidecar_dtypes(path: str) -> dict[str, str]:
    """Return the dtype of each serialized tensor, where numpytf's sidecar lies beside the file."""
    meta = read_meta(path)
    dtypes = {
        name: dtype.replace("string", "bytes") for name, dtype in (meta.type_map if meta else {}).items()
    }
    return {name: dtype for name, dtype in dtypes.items() if dtype in (*NUMBER_DTYPES, "bytes")}


def column_of(feature: Feature, block: Block) -> Column:
    """Decode a feature to a sample for each record of a block."""
    try:
        rows = block.lists[feature.value_key].rows if feature.value_key in block.lists else np.empty(0, int)
        if len(rows) < block.records and not feature.optional:
            raise ValueError("a record lacks it")
        samples = _samples(feature, block) if len(rows) else None
    except (ValueError, KeyError, DamageError) as error:
        raise SourceError(
            f"'{feature.name}' is not what its manifest or sidecar says ({error}). Restore the files."
        ) from error
    if samples is not None and len(rows) == block.records:
        return samples
    gaps = absent_rows(Field(feature.dtype, (1, *feature.shape), 0), 1)
    picks = np.full(block.records, len(rows))
    picks[rows] = np.arange(len(rows))
    return Column.concatenate([gaps] if samples is None else [samples, gaps]).take(picks)


def tensors_of(block: Block, key: str, dtype: str) -> list[np.ndarray]:
    if DTYPES[block.lists[key].kind] != "bytes" or (block.lengths(key) != 1).any():
        raise ValueError("it is not one serialized tensor")
    tensors = [decode_tensor(value) for value in block.column(key).values.to_pylist()]
    if any(tensor.dtype != (dtype if dtype in NUMBER_DTYPES else object) for tensor in tensors):
        raise ValueError("a tensor has another dtype")
    return tensors


def _samples(feature: Feature, block: Block) -> Column:
    key = feature.value_key
    if feature.encoding == "tensor":
        column = Column.stack(tensors_of(block, key, feature.stored_dtype))
        values = column.values if feature.is_text else column.values.view(feature.dtype)
        return _checked(feature, replace(column, values=values))
    if DTYPES[block.lists[key].kind] != _LIST_DTYPES[feature.list_kind]:
        raise ValueError("it has another kind of list")
    column = block.column(key)
    values, sizes = _in_dtype(feature, column)
    if feature.shape_key:
        shapes = block.column(feature.shape_key).values.reshape(len(column), len(feature.shape))
    elif None in feature.shape:
        shapes = np.tile([length or 1 for length in feature.shape], (len(column), 1))
        shapes[:, feature.shape.index(None)] = sizes // math.prod(filter(None, feature.shape))
    else:
        shapes = np.broadcast_to(np.array(feature.shape, np.int64), (len(column), len(feature.shape)))
    if (shapes < 0).any() or (shapes.prod(axis=1) != sizes).any():
        raise ValueError("its values do not fill its shape")
    return _checked(feature, Column(values, shapes))


def _in_dtype(feature: Feature, column: Column) -> tuple[object, np.ndarray]:
    """Return a column's values in the feature's dtype, and how many each sample has."""
    values, sizes = column.values, column.shapes[:, 0]
    if feature.is_text:
        return values, sizes
    dtype = np.dtype(feature.dtype)
    if feature.encoding == "raw":
        if (sizes != 1).any():
            raise ValueError("it is not one bytes value")
        data, offsets = column.text_buffers()
        return np.require(data.view(dtype), requirements="A"), np.diff(offsets) / dtype.itemsize
    if dtype.kind == "c":
        return values.view(np.complex64).astype(dtype), sizes / 2
    return values.astype(dtype, copy=False), sizes


def _checked(feature: Feature, column: Column) -> Column:
    lengths = zip(feature.shape, column.shapes.T, strict=True)
    if any(length is not None and (found != length).any() for length, found in lengths):
        raise ValueError("it has another shape")
    return column
