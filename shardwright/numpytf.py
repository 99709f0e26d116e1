"""Keeps dicts of NumPy arrays in one TFRecord file with a `.meta` sidecar, as Arm MLIA does.

Only the functions that return TensorFlow objects import TensorFlow.
"""

import contextlib
import functools
import logging
import os
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from shardwright.errors import DamageError, listed
from shardwright.example.columns import Column, dtype_name
from shardwright.example.protos import TENSOR_DTYPES, TENSOR_NAMES, DecodeError, Example, TensorProto
from shardwright.example.schema import Feature
from shardwright.format.numpytf_meta import SUFFIX, Meta, read_meta, write_meta
from shardwright.io import storage
from shardwright.tfrecord.reader import count_records, read_records
from shardwright.tfrecord.sampling import sample_mask
from shardwright.tfrecord.writer import encode_records, write_records

__all__ = ["NumpyTFWriter", "decode_fn", "make_decode_fn", "numpytf_count", "numpytf_read", "sample_tfrec"]

FileName = str | os.PathLike[str]

_TEXT = "string"  # MLIA gives the name to tf.as_dtype, which knows none of NumPy's names for text.
_NUMPY_TEXTS = ("object", "str", "bytes")  # NumPy puts the width in bits after the last two.
_BLOCK_BYTES = 4 << 20
_BLOCK_RECORDS = 1024


class NumpyTFWriter:
    """Writes one record for each dict of arrays. The file and its sidecar appear at `close`.

    If a `with` block ends in an error, neither appears, and earlier files of those names are kept.

    Args:
        filename: The file to write. The sidecar gets the same name with `.meta` added.

    Example:
        with NumpyTFWriter("input.tfrec") as writer:
            writer.write({"image": image})
    """

    def __init__(self, filename: FileName) -> None:
        self._open: contextlib.ExitStack | None = None
        self.filename = filename
        self.type_map: dict[str, str] = {}
        self.count = 0
        self._path = storage.absolute(filename)
        self._held: list[dict[str, np.ndarray]] = []
        self._held_bytes = 0
        stack = contextlib.ExitStack()
        self._file = stack.enter_context(storage.create(self._path))
        self._open = stack

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None:
            self.close()
        else:
            self._discard(error)

    def __del__(self) -> None:
        if self._open:
            logging.getLogger("shardwright").warning("%s was never closed, so it is not written.", self._path)

    def write(self, array_dict: Mapping[str, Any]) -> None:
        """Add a record.

        Args:
            array_dict: Arrays or eager tensors by name. Names and dtypes must be those of the first record;
                shapes are free.

        Example:
            writer.write({"image": np.zeros((1, 28, 28), np.uint8)})
        """
        if not self._open:
            raise ValueError(f"{self._path}: the writer is closed.")
        arrays = {name: self._copy(name, value) for name, value in array_dict.items()}
        self._check_types({name: _type_name(array) for name, array in arrays.items()})
        if self._held and any(array.ndim != self._held[0][name].ndim for name, array in arrays.items()):
            self._flush()
        self._held.append(arrays)
        self._held_bytes += sum(map(_size, arrays.values()))
        self.count += 1
        if self._held_bytes >= _BLOCK_BYTES or len(self._held) >= _BLOCK_RECORDS:
            self._flush()

    def close(self) -> None:
        """Finish the file and write its sidecar, as the end of a `with` block does.

        Example:
            writer.close()
        """
        if not self._open:
            return
        self._flush()
        stack, self._open = self._open, None
        with stack:
            storage.remove(self._path + SUFFIX)  # So that no old sidecar ever describes the new file.
        write_meta(self._path, Meta(self.type_map, self.count))

    def _copy(self, name: str, value: Any) -> np.ndarray:
        """Copy a value, since the caller may fill the same array again before the block is written."""
        value = value.numpy() if hasattr(value, "numpy") else value
        array = np.array(value, object if isinstance(value, bytes | str) else None)
        if array.dtype.kind in "OSUT":
            storable = all(isinstance(item, bytes | str) for item in array.flat)
        else:
            storable = dtype_name(array.dtype) in TENSOR_DTYPES
        if not storable or not isinstance(name, str):
            raise ValueError(
                f"{self._path}: record {self.count}: {name!r} of dtype {array.dtype} cannot be stored. "
                "Give arrays of numbers, booleans or text, under names that are strings."
            )
        return array

    def _check_types(self, type_map: dict[str, str]) -> None:
        if not self.count:
            self.type_map = type_map
        elif type_map != self.type_map:
            found, expected = (
                listed(f"'{name}' ({dtype})" for name, dtype in ours.items() if theirs.get(name) != dtype)
                for ours, theirs in [(type_map, self.type_map), (self.type_map, type_map)]
            )
            raise ValueError(
                f"{self._path}: record {self.count} has {found} where earlier records have {expected}. "
                "All records of a file need the same names and dtypes."
            )

    def _flush(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        if not held:
            return
        features = [
            Feature(name, "bytes" if dtype == _TEXT else dtype, (None,) * held[0][name].ndim, "tensor")
            for name, dtype in self.type_map.items()
        ]
        try:
            columns = {name: Column.stack([arrays[name] for arrays in held]) for name in self.type_map}
            self._file.writelines(encode_records(features, columns, len(held)).buffers)
        except BaseException as error:
            self._discard(error)
            raise

    def _discard(self, error: BaseException) -> None:
        stack, self._open = self._open, None
        if stack:
            stack.__exit__(type(error), error, error.__traceback__)


def numpytf_count(filename: FileName) -> int:
    """Return the number of records: the sidecar's, or else found by reading the file.

    Args:
        filename: A TFRecord file of serialized tensors.

    Example:
        count = numpytf_count("input.tfrec")
    """
    path = storage.absolute(filename)
    meta = read_meta(path)
    return count_records(path) if meta is None or meta.count is None else meta.count


def sample_tfrec(input_file: FileName, k: int, output_file: FileName, seed: int | None = None) -> None:
    """Copy exactly k records, chosen uniformly, in their original order, and write their sidecar.

    Args:
        input_file: The TFRecord file to choose from.
        k: How many records to take, from 0 to all.
        output_file: The file to write, which must not be the input.
        seed: The same seed chooses the same records. By default each call chooses others.

    Example:
        sample_tfrec("input.tfrec", 5, "sample.tfrec", seed=0)
    """
    source, target = storage.absolute(input_file), storage.absolute(output_file)
    if os.path.realpath(source) == os.path.realpath(target):
        raise ValueError(f"{target}: the sample would replace its input. Give another output file.")
    total, type_map = numpytf_count(source), _type_map_of(source)
    if not 0 <= k <= total:
        raise ValueError(f"{source}: cannot take {k} of its {total} records.")

    def chosen() -> Iterator[bytes]:
        takes, found = sample_mask(k, total, random.Random(seed)), 0
        for record in read_records(source):
            found += 1
            if next(takes):
                yield record
        if found != total:
            raise DamageError(f"{source}: it has {found} records, and its sidecar says {total}.")
        storage.remove(target + SUFFIX)

    write_meta(target, Meta(type_map, write_records(target, chosen())))


def decode_fn(record_bytes: Any, type_map: Mapping[str, str]) -> dict[str, Any]:
    """Decode one record to a dict of tensors. Works eagerly and in `Dataset.map`.

    Args:
        record_bytes: A serialized tf.train.Example.
        type_map: The name of each feature's dtype, as the sidecar has it.

    Example:
        tensors = decode_fn(record, {"image": "uint8"})
    """
    import tensorflow as tf

    spec = {name: tf.io.FixedLenFeature([], tf.string) for name in type_map}
    parsed = tf.io.parse_single_example(record_bytes, spec)
    dtypes = {name: _TEXT if dtype.startswith(_NUMPY_TEXTS) else dtype for name, dtype in type_map.items()}
    return {name: tf.io.parse_tensor(parsed[name], tf.as_dtype(dtype)) for name, dtype in dtypes.items()}


def make_decode_fn(filename: FileName) -> Callable[[Any], dict[str, Any]]:
    """Return a `decode_fn` that has the dtypes of one file, and so takes only the record.

    Args:
        filename: A TFRecord file of serialized tensors.

    Example:
        dataset = tf.data.TFRecordDataset("input.tfrec").map(make_decode_fn("input.tfrec"))
    """
    return functools.partial(decode_fn, type_map=_type_map_of(storage.absolute(filename)))


def numpytf_read(filename: FileName) -> Any:
    """Open a tf.data.Dataset of dicts. Reading it fails if the number of records is not the sidecar's.

    Args:
        filename: A TFRecord file of serialized tensors.

    Example:
        for tensors in numpytf_read("input.tfrec"):
            print(tensors["image"].shape)
    """
    import tensorflow as tf

    path = storage.absolute(filename)
    storage.stat(path)
    dataset = tf.data.TFRecordDataset(path)
    if _type_map_of(path):  # A file without records has none, and `map` cannot give an empty dict.
        dataset = dataset.map(make_decode_fn(path))
    meta = read_meta(path)
    if meta is None or meta.count is None:
        return dataset
    return dataset.apply(tf.data.experimental.assert_cardinality(meta.count))


def _type_map_of(path: str) -> dict[str, str]:
    """Return the sidecar's dtypes, or else those of the first record."""
    if meta := read_meta(path):
        return meta.type_map
    names = {number: _TEXT if name == "bytes" else name for number, name in TENSOR_NAMES.items()}
    try:
        features = Example.FromString(next(read_records(path), b"")).features.feature
        return {
            name: names[TensorProto.FromString(features[name].bytes_list.value[0]).dtype]
            for name in sorted(features)
        }
    except (DecodeError, IndexError, KeyError):
        raise DamageError(
            f"{path}: it has no sidecar, and its first record is not a dict of tensors."
        ) from None


def _type_name(array: np.ndarray) -> str:
    return _TEXT if array.dtype.kind in "OSUT" else array.dtype.name


def _size(array: np.ndarray) -> int:
    return sum(map(len, array.flat)) if array.dtype.kind == "O" else array.nbytes
