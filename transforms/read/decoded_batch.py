"""One spill for the small files of a batch, whose arrays are plain fields from then on.

Else each later stage would open each file through its format again, or each would get a spill of its own.
"""

import contextlib
import itertools
import threading
import uuid
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np

from shardwright.example.columns import dtype_name
from shardwright.example.schema import TEXT_DTYPES
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.files import InputFile
from transforms.core.space import shortage
from transforms.read.path_values import PlaceholderField, path_values, stored_fields
from transforms.sources.api import ArraySource, ContiguousArray, ContiguousFields, Field
from transforms.sources.common.boxes import bytes_of

_MOST_BYTES = 512 << 10  # Of one file, decoded. Past this, the copy costs more than opening it again.
_ROOM_TO_SPARE = 3  # Times the size of all copies: for them, for the shards and for a shuffle.


class DecodedBatch(contextlib.ExitStack):
    """Collects the arrays of files, from any number of threads. They can be read once it is closed."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        # A name of its own, since a batch that is run twice may get its files in another order.
        self._path = storage.join(job.scratch or "", f"{uuid.uuid4().hex}.spill")
        self._file: BinaryIO | None = None
        self._size = 0
        self._lock = threading.Lock()

    def add(self, file: InputFile, source: ArraySource, names: list[str]) -> ContiguousFields | None:
        """Copy these fields of a file, if they are small, regular arrays of numbers in plain rows."""
        fields = {n: f for n in names if not isinstance(f := source.fields[n], PlaceholderField)}
        size = sum(field.nbytes for field in fields.values())
        if size > _MOST_BYTES or not all(map(_is_regular, fields.values())):
            return None
        if source.locate(0) != ArraySource.locate(
            source, 0
        ):  # Errors would no longer name a line or a record.
            return None
        if shortage(self._path, _ROOM_TO_SPARE * size * self._job.file_count, "the spills"):
            return None
        if (arrays := _read_whole(source, fields)) is None:
            return None
        places = {}
        with self._lock:
            self._file = self._file or self.enter_context(storage.create(self._path, durable=False))
            for name, array in arrays.items():
                places[name] = ContiguousArray(self._size, array.nbytes, array.dtype, array.shape)
                self._size += self._file.write(bytes_of(np.ascontiguousarray(array)).data)
        constants = path_values(file.values, stored_fields(source.fields), self._job).constants
        return ContiguousFields(self._path, 0, places, constants)


def _is_regular(field: Field) -> bool:
    is_numbers = field.dtype not in TEXT_DTYPES and not field.candidate_dtypes
    return is_numbers and not field.optional and all(field.shape)


def _read_whole(source: ArraySource, fields: Mapping[str, Field]) -> dict[str, np.ndarray] | None:
    """Read the fields, a table's columns together. Gives None if one is not as regular as it claims."""
    arrays = {}
    for rows, names in itertools.groupby(fields, lambda name: fields[name].shape[:1]):
        box = tuple(slice(0, length) for length in rows)
        for name, column in source.read({name: fields[name].dtype for name in names}, box).items():
            if column.shape is None or not column.presence.all():
                return None
            array = arrays[name] = column.dense() if box else column.dense().reshape(())
            if (array.shape, dtype_name(array.dtype)) != (fields[name].shape, fields[name].dtype):
                return None
    return arrays
