"""Opens an HDF5 file. h5py is imported only when the catalog does not say where the bytes are."""

import functools
import operator
import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.io import storage
from shardwright.io.ranged_file import RangedFile, ended_early
from transforms.sources.api import ArraySource, ContiguousFields, Field, ReadOptions, Slices
from transforms.sources.combined import Member, with_fields
from transforms.sources.common.boxes import Contiguous, box_shape, whole_box
from transforms.sources.common.members import column_of_box
from transforms.sources.common.memory import MemorySource
from transforms.sources.hdf5.catalog import Catalog, Entry, Stored, WalkOptions
from transforms.sources.hdf5.chunks import Chunked, ChunkReader
from transforms.sources.hdf5.headers import simple_catalog

if TYPE_CHECKING:
    from transforms.sources.hdf5.library import ChunkIndex, Library

_KEPT_INDEXES = 16
_WALK_OPTIONS = operator.attrgetter(*WalkOptions._fields)

# A large file is opened once for each shard, and listing its chunks takes time.
_indexes: dict[Hashable, "ChunkIndex"] = {}
_indexes_lock = threading.Lock()


def open_source(path: str, options: ReadOptions) -> ArraySource:
    walking = WalkOptions._make(_WALK_OPTIONS(options))
    source = Hdf5Source(path, walking)
    try:
        catalog = source.catalog  # A damaged file is reported now.
    except BaseException:
        source.close()
        raise
    if not catalog.loaded:
        return source
    # Columns that had to be unpickled are a source in memory, so that the job caches them.
    unpickled = MemorySource(catalog.loaded)
    unpickled.fields = {name: catalog.fields[name] for name in catalog.loaded}
    return with_fields(Member(source), Member(unpickled))


class Hdf5Source(ArraySource):
    """Reads an HDF5 file. It is walked again only if `carried`, from an earlier walk, does not suffice."""

    def __init__(self, path: str, options: WalkOptions, carried: Catalog | None = None) -> None:
        self._path = path
        self._options = options
        self._carried = carried.entries if carried else {}
        self._walked: Catalog | None = None
        self._opened_library: Library | None = None
        self._files: dict[str, RangedFile] = {}
        self._readers: dict[Stored, Callable[[Slices], np.ndarray]] = {}
        self._lock = threading.RLock()

    @property
    def fields(self) -> Mapping[str, Field]:  # type: ignore[override]
        return self.catalog.fields

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        arrays: dict[int, np.ndarray] = {}  # The columns of a table share one read.
        columns: dict[str, Column] = {}
        for name in dtypes:
            entry = self._entry(name)
            if entry.stored is None or entry.field.problem:
                raise SourceError(f"'{name}' cannot be read: {entry.field.problem}")
            if entry.is_transposed:
                stored_slices = whole_box(slices, cast(tuple[int, ...], entry.field.shape))[::-1]
                array = self._read_stored(name, entry.stored, stored_slices).T
            else:
                if id(entry.stored) not in arrays:
                    arrays[id(entry.stored)] = self._read_stored(name, entry.stored, slices)
                array = arrays[id(entry.stored)]
            column = _column(name, entry, array, slices)
            columns[name] = replace(column, values=entry.unpack(column.values)) if entry.unpack else column
        return columns

    def opener(self) -> Callable[[], ArraySource]:
        return functools.partial(Hdf5Source, self._path, self._options, self.catalog.carried)

    def contiguous(self, names: list[str]) -> ContiguousFields | None:
        arrays = self.catalog.contiguous(*names)
        return None if arrays is None else ContiguousFields(self._path, 0, arrays, {})

    def linked_files(self, names: list[str]) -> list[str]:
        if not self.catalog.has_links:
            return []
        stored = filter(None, (self._entry(name).stored for name in names))
        return sorted({file for place in stored for file in place.linked} - {self._path})

    def close(self) -> None:
        self._readers.clear()
        for resource in (*self._files.values(), self._opened_library):
            if resource:
                resource.close()

    @property
    def catalog(self) -> Catalog:
        if self._walked is None:
            with self._lock:
                self._walked = self._walked or self._walk()
        return self._walked

    def _walk(self) -> Catalog:
        data = None if self._options.group else storage.in_memory(self._path)
        if data and (catalog := simple_catalog(data, self._options.decode)):
            return catalog
        from transforms.sources.hdf5.walk import walk

        return walk(self._library, self._path, self._options)

    @property
    def _library(self) -> "Library":
        from transforms.sources.hdf5.library import Library

        self._opened_library = self._opened_library or Library()
        return self._opened_library

    def _entry(self, name: str) -> Entry:
        return self._carried.get(name) or self.catalog.entries[name]

    def _read_stored(self, name: str, stored: Stored, slices: Slices) -> np.ndarray:
        try:
            with self._lock:
                read = self._reader(stored)
            return read(slices)
        except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:
            if getattr(error, "errno", None):  # The storage failed, not the file.
                raise
            rows = f" in rows {slices[0].start} to {slices[0].stop - 1}" if slices else ""
            raise SourceError(f"'{name}' is damaged{rows}: {error}. Fetch the file again.") from error

    def _reader(self, stored: Stored) -> Callable[[Slices], np.ndarray]:
        path, layout = stored.file or self._path, stored.layout
        if isinstance(layout, Contiguous):
            pieces = [(self._file(file), offset, size) for file, offset, size in stored.pieces]
            return functools.partial(layout.read, _Joined(pieces) if pieces else self._file(path))
        library_read = functools.partial(self._library.read, path, stored)
        if layout is None:
            return library_read
        if stored not in self._readers:
            index = self._index(path, stored, layout)
            reader = ChunkReader(index.identity, layout, self._file(path), index.locate, library_read)
            self._readers[stored] = reader.read
        return self._readers[stored]

    def _index(self, path: str, stored: Stored, layout: Chunked) -> "ChunkIndex":
        from transforms.sources.hdf5.library import ChunkIndex

        file = storage.stat(path)
        changed = os.stat(path).st_ctime_ns if storage.is_os_path(path) else 0  # No copy keeps it.
        key = file, changed, stored.path, layout
        with _indexes_lock:
            index = _indexes.pop(key, None) or ChunkIndex(
                self._library.dataset(path, stored), layout, file.size
            )
            _indexes[key] = index
            if len(_indexes) > _KEPT_INDEXES:
                del _indexes[next(iter(_indexes))]
        return index

    def _file(self, path: str) -> RangedFile:
        if path not in self._files:
            self._files[path] = storage.open_ranged(path)
        return self._files[path]


class _Joined(RangedFile):
    """Presents pieces of files as one file."""

    def __init__(self, pieces: list[tuple[RangedFile, int, int]]) -> None:
        super().__init__(pieces[0][0].path, sum(size for _, _, size in pieces))
        self._pieces = pieces

    def gather(self, pieces: Sequence[tuple[int, Any]]) -> None:
        for position, buffer in pieces:
            if position + len(buffer) > self.size:
                raise ended_early(self.path, position + len(buffer))
            for file, offset, size in self._pieces:
                start, stop = max(position, 0), min(position + len(buffer), size)
                if start < stop:
                    file.gather([(offset + start, buffer[start - position : stop - position])])
                position -= size


def _column(name: str, entry: Entry, array: np.ndarray, slices: Slices) -> Column:
    values = entry.pick(array)
    if entry.decode:
        return entry.decode(values)
    if len(slices) > 1 and values.shape[: len(slices)] != box_shape(slices):  # It cuts an array member.
        axes = zip(slices, values.shape, box_shape(slices), strict=False)
        values = values[tuple(slice(None) if length == wanted else axis for axis, length, wanted in axes)]
    column = column_of_box(name, values, slices)
    if entry.field.dtype == "string":
        try:
            column.values.cast(pa.large_string())
        except pa.ArrowInvalid as error:
            raise SourceError(f"'{name}' is marked as UTF-8 text but is not. Save it as bytes.") from error
    return column
