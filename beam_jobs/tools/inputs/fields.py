"""Decodes one feature's values, record by record."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from beam_jobs.tools.inputs.messages import tensor_type, values_of
from beam_jobs.tools.inputs.record_file import RecordFile
from beam_jobs.tools.inputs.tfds import Declared
from shardwright.errors import DamageError, UsageError, did_you_mean, listed
from shardwright.example.decode import as_array, decode_tensor, example_decoder
from shardwright.example.protos import DecodeError, SequenceExample
from shardwright.example.schema import NUMBER_DTYPES
from shardwright.tfrecord.compression import StreamError, inflate
from shardwright.tfrecord.framing import RECORD_BYTES

_MOST_NAMES = 1000  # Kept for the message about a name that no record has.

Decoder = Callable[[bytes], Any]


def decode_each(file: RecordFile, decode: Decoder) -> Iterator[tuple[bytes, Any]]:
    """Yield each record with what `decode` makes of it. An error names the file and the record."""
    for number, record in enumerate(file.records()):
        try:
            value = decode(record)
        except (ValueError, DamageError) as error:
            raise DamageError(f"{file.path}: record {number}: {str(error).rstrip('.')}.") from None
        yield record, value


class FieldDecoder:
    """Decodes one feature to an array, a NumPy scalar, str or bytes; or None where it is absent.

    With `dtype`, bytes are read as little-endian numbers, and numbers are cast if that changes none.
    """

    def __init__(self, name: str, dtype: str | None = None) -> None:
        self.name = name
        self._dtype = dtype
        self._found = False
        self._others: set[str] = set()

    def values(self, file: RecordFile) -> Iterator[Any]:
        return (value for _, value in decode_each(file, self.decoder(file)))

    def check_found(self) -> None:
        """Raise if records were read, and none of them had the field."""
        if not self._found and self._others:
            raise UsageError(
                f"no record has a feature '{self.name}'.{did_you_mean(self.name, self._others)} "
                f"The features are: {listed(sorted(self._others))}."
            )

    def decoder(self, file: RecordFile) -> Decoder:
        features = [f for f in file.owner.snapshot.features if f.name == self.name] if file.owner else []
        if features:
            self._found = True
            decode_example = example_decoder(features)
            return lambda record: self._in_dtype(decode_example(record).get(self.name))
        decode_lists = _ListDecoder(self.name, file.declared.get(self.name), self._dtype)
        return lambda record: self._in_dtype(decode_lists(self._lists_in(record)))

    def _lists_in(self, record: bytes) -> Sequence[Any] | None:
        """Return the field's tf.train.Feature, or one for each step of a SequenceExample."""
        try:
            message = SequenceExample.FromString(record)
        except DecodeError:
            raise ValueError("it is neither an Example nor a SequenceExample, so it has no fields") from None
        features, lists = message.context.feature, message.feature_lists.feature_list
        if self.name in features or self.name in lists:
            self._found = True
            return [features[self.name]] if self.name in features else list(lists[self.name].feature)
        if not self._found and len(self._others) < _MOST_NAMES:
            self._others.update(features, lists)
        return None

    def _in_dtype(self, value: Any) -> Any:
        if value is None or self._dtype is None:
            return value
        values = as_array(value)
        if values.dtype == object:
            return _numbers_in(self.name, values.flat, self._dtype)
        with np.errstate(all="ignore"):
            cast = (values if self._dtype.startswith("complex") else values.real).astype(self._dtype)
        if values.dtype.kind in "mM":
            values = values.view(np.int64)
        # As Python numbers, which compare exactly across types.
        if cast.dtype != values.dtype and any(
            old != new and old == old
            for old, new in zip(values.ravel().tolist(), cast.ravel().tolist(), strict=True)
        ):
            raise ValueError(f"'{self.name}' holds {values.dtype} values that {self._dtype} would change")
        return cast


class _ListDecoder:
    """Decodes a feature that no manifest describes. With no sidecar, the first value sets the encoding."""

    def __init__(self, name: str, declared: Declared | None, wanted: str | None) -> None:
        self._name = name
        self._wanted = wanted
        self._encoding = declared.encoding if declared else None
        self._dtype = declared.dtype if declared and declared.dtype in NUMBER_DTYPES else None

    def __call__(self, features: Sequence[Any] | None) -> np.ndarray | None:
        lists = [(kind, values) for kind, values in map(values_of, features or ()) if kind]
        if not lists:
            return None
        kind = lists[0][0]
        if any(other != kind for other, _ in lists):
            raise ValueError(f"the steps of '{self._name}' hold lists of different kinds")
        values = lists[0][1][:] if len(lists) == 1 else [value for _, step in lists for value in step]
        if kind == "bytes_list":
            return self._from_bytes(values)
        numbers = np.array(values, np.int64 if kind == "int64_list" else np.float32)
        return numbers.view(np.uint64) if (kind, self._dtype) == ("int64_list", "uint64") else numbers

    def _from_bytes(self, values: list[bytes]) -> np.ndarray:
        if self._encoding is None and values:
            tensor = tensor_type(values[0])
            self._encoding = "tensor" if tensor and self._wanted in (None, tensor.dtype) else "list"
        if self._encoding == "tensor" and values:
            tensors = [decode_tensor(value) for value in values]
            if any(tensor.dtype != tensors[0].dtype for tensor in tensors):
                raise ValueError(f"the tensors of '{self._name}' have different dtypes")
            return np.concatenate([tensor.reshape(-1) for tensor in tensors])
        if self._encoding in ("raw", "zlib") and self._dtype:
            pieces = map(_inflate, values) if self._encoding == "zlib" else values
            return _numbers_in(self._name, pieces, self._dtype)
        return np.array(values, object)


def _numbers_in(name: str, values: Any, dtype: str) -> np.ndarray:
    stored = np.dtype(dtype).newbyteorder("<")
    pieces = [value.encode() if isinstance(value, str) else value for value in values]
    for piece in pieces:
        if len(piece) % stored.itemsize:
            raise ValueError(f"'{name}' has {len(piece)} bytes, which is no whole number of {dtype} values")
    return np.frombuffer(b"".join(pieces), stored)


def _inflate(data: bytes) -> bytes:
    try:
        return inflate(data, RECORD_BYTES)
    except StreamError as error:
        raise ValueError(f"a compressed tensor is damaged, or takes over 2 GB ({error})") from None
