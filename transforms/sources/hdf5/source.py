"""Opens an HDF5 file. h5py is imported only when the catalog does not say where the bytes are."""

import contextlib
import functools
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
from transforms.sources.api import ArraySource, ContiguousFields, CopyToCache, ReadOptions, Slices
from transforms.sources.combined import Member, with_fields
from transforms.sources.common.members import sliced_column
from transforms.sources.common.memory import MemorySource
from transforms.sources.common.slices import Contiguous, on_all_axes, sliced_shape
from transforms.sources.hdf5.catalog import Catalog, Entry, Location
from transforms.sources.hdf5.chunks import Chunked, ChunkReader
from transforms.sources.hdf5.headers import simple_catalog

if TYPE_CHECKING:
    from transforms.sources.hdf5.library import ChunkIndex, Library

_indexing = threading.Lock()


def open_source(path: str, options: ReadOptions) -> ArraySource:
    data = None if options.group else storage.in_memory(path)
    if data and (catalog := simple_catalog(data, options.decode)):
        return Hdf5Source(path, catalog)
    from transforms.sources.hdf5.library import Library
    from transforms.sources.hdf5.walk import walk

    with contextlib.ExitStack() as stack:
        library = stack.enter_context(contextlib.closing(Library()))
        catalog = walk(library, path, options)
        stack.pop_all()
    source = Hdf5Source(path, catalog, library)
    loaded = {name: entry.loaded for name, entry in catalog.entries.items() if entry.loaded is not None}
    if not loaded:
        return source
    # Columns that had to be unpickled are a source in memory, so that the job caches them.
    unpickled = MemorySource(loaded)
    unpickled.fields = {name: catalog.fields[name] for name in loaded}
    return with_fields(Member(source), Member(unpickled))


class Hdf5Source(ArraySource):
    """Reads the entries of a catalog. `library` is given if the walk has opened one."""

    def __init__(self, path: str, catalog: Catalog, library: "Library | None" = None) -> None:
        self._path, self._catalog, self.fields = path, catalog, catalog.fields
        self._opened_library = library
        self._files: dict[str, RangedFile] = {}
        self._readers: dict[Location, Callable[[Slices], np.ndarray]] = {}
        self._lock = threading.Lock()

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        arrays: dict[int, np.ndarray] = {}  # The columns of a table share one read.
        columns: dict[str, Column] = {}
        for name in dtypes:
            entry = self._catalog.entries[name]
            if entry.stored is None or entry.field.problem:
                raise SourceError(f"'{name}' cannot be read: {entry.field.problem}")
            if entry.is_transposed:
                stored_slices = on_all_axes(slices, cast(tuple[int, ...], entry.field.shape))[::-1]
                array = self._read_stored(name, entry.stored, stored_slices).T
            else:
                if id(entry.stored) not in arrays:
                    arrays[id(entry.stored)] = self._read_stored(name, entry.stored, slices)
                array = arrays[id(entry.stored)]
            column = _column(name, entry, array, slices)
            columns[name] = replace(column, values=entry.unpack(column.values)) if entry.unpack else column
        return columns

    def opener(self) -> Callable[[], ArraySource]:
        entries = {name: entry for name, entry in self._catalog.entries.items() if entry.loaded is None}
        return functools.partial(Hdf5Source, self._path, Catalog(entries))

    def with_cache(self, names: list[str], copy: CopyToCache) -> ArraySource:
        """Keep only these entries, since the opener is sent with every piece of work."""
        return Hdf5Source(self._path, Catalog({name: self._catalog.entries[name] for name in names}))

    def contiguous(self, names: list[str]) -> ContiguousFields | None:
        arrays = self._catalog.contiguous(*names)
        return None if arrays is None else ContiguousFields(self._path, 0, arrays, {})

    def linked_files(self, names: list[str]) -> list[str]:
        if not self._catalog.has_links:
            return []
        stored = filter(None, (self._catalog.entries[name].stored for name in names))
        return sorted({file for place in stored for file in place.linked} - {self._path})

    def close(self) -> None:
        self._readers.clear()
        for resource in (*self._files.values(), self._opened_library):
            if resource:
                resource.close()

    @property
    def _library(self) -> "Library":
        from transforms.sources.hdf5.library import Library

        self._opened_library = self._opened_library or Library()
        return self._opened_library

    def _read_stored(self, name: str, stored: Location, slices: Slices) -> np.ndarray:
        try:
            with self._lock:
                read = self._reader(stored)
            return read(slices)
        except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:
            if getattr(error, "errno", None):  # The storage failed, not the file.
                raise
            rows = f" in rows {slices[0].start} to {slices[0].stop - 1}" if slices else ""
            raise SourceError(f"'{name}' is damaged{rows}: {error}. Fetch the file again.") from error

    def _reader(self, stored: Location) -> Callable[[Slices], np.ndarray]:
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

    def _index(self, path: str, stored: Location, layout: Chunked) -> "ChunkIndex":
        from transforms.sources.hdf5.library import ChunkIndex

        file = storage.stat(path)
        changed = os.stat(path).st_ctime_ns if storage.is_os_path(path) else 0  # No copy keeps it.
        kept = _kept_index(file, changed, stored.path, layout)
        with _indexing:
            kept[:] = kept or [ChunkIndex(self._library.dataset(path, stored), layout, file.size)]
        return kept[0]

    def _file(self, path: str) -> RangedFile:
        if path not in self._files:
            self._files[path] = storage.open_ranged(path)
        return self._files[path]


@functools.lru_cache(16)
def _kept_index(*dataset: Hashable) -> list["ChunkIndex"]:
    """Return the place for a dataset's index. A large file is opened for each shard, and listing is slow."""
    return []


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
    if len(slices) > 1 and values.shape[: len(slices)] != sliced_shape(slices):  # It cuts an array member.
        axes = zip(slices, values.shape, sliced_shape(slices), strict=False)
        values = values[tuple(slice(None) if length == wanted else axis for axis, length, wanted in axes)]
    column = sliced_column(name, values, slices)
    if entry.field.dtype == "string":
        try:
            column.values.cast(pa.large_string())
        except pa.ArrowInvalid as error:
            raise SourceError(f"'{name}' is marked as UTF-8 text but is not. Save it as bytes.") from error
    return column
