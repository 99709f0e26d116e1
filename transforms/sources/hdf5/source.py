"""Opens an HDF5 file. h5py is imported only when the catalog does not say where the bytes are."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.io import storage
from shardwright.io.ranged_file import RangedFile, ended_early
from transforms.sources.base import Box, Field, ReadOptions, Source
from transforms.sources.common.boxes import Contiguous, box_shape
from transforms.sources.common.members import column_of_box
from transforms.sources.common.memory import MemorySource
from transforms.sources.common.spill import spill_fields
from transforms.sources.hdf5.catalog import Entry, Stored
from transforms.sources.hdf5.chunks import Chunked, ChunkReader

if TYPE_CHECKING:
    from transforms.sources.hdf5.library import ChunkIndex, Library

# An opener is sent with every piece of work, so it has to stay small.
_CARRIED_DATASETS = 256
_CARRIED_ENTRIES = 4096
_KEPT_INDEXES = 16

# A large file is opened once for each shard, and listing its chunks takes time.
_indexes: dict[Hashable, "ChunkIndex"] = {}
_indexes_lock = threading.Lock()


def open_source(path: str, options: ReadOptions) -> Source:
    source = Hdf5Source(path, options, {})
    with contextlib.ExitStack() as on_failure:
        on_failure.enter_context(source)
        source.fields  # noqa: B018 - a damaged file is reported now
        on_failure.pop_all()
    return source


class Hdf5Source(Source):
    """Reads an HDF5 file. It is walked again only if `carried`, from an earlier walk, does not suffice.

    `open_spill` gives the columns that had to be unpickled, so that they are unpickled only once.
    """

    def __init__(
        self,
        path: str,
        options: ReadOptions,
        carried: Mapping[str, Entry],
        open_spill: Callable[[], Source] | None = None,
    ) -> None:
        self._path = path
        self._options = options
        self._carried = carried
        self._resources = contextlib.ExitStack()
        self._spill = self._resources.enter_context(open_spill()) if open_spill else None
        self._files: dict[str, RangedFile] = {}
        self._readers: dict[Stored, Callable[[Box], np.ndarray]] = {}
        self._lock = threading.RLock()

    @functools.cached_property
    def fields(self) -> Mapping[str, Field]:  # type: ignore[override]
        return {name: entry.field for name, entry in self._entries.items()}

    def read(self, dtypes: Mapping[str, str], box: Box) -> dict[str, Column]:
        arrays: dict[Stored, np.ndarray] = {}  # The columns of a table share one read.
        columns: dict[str, Column] = {}
        for name in dtypes:
            if self._spill and name in self._spill.fields:
                columns |= self._spill.read({name: dtypes[name]}, box)
                continue
            entry = self._entry(name)
            if entry.loaded is not None:
                columns[name] = entry.loaded.slice(box[0].start, box[0].stop)
                continue
            if entry.stored is None or entry.field.problem:
                raise SourceError(f"'{name}' cannot be read: {entry.field.problem}")
            if entry.stored not in arrays:
                arrays[entry.stored] = self._read_stored(name, entry.stored, box)
            columns[name] = _column(name, entry, arrays[entry.stored], box)
        return columns

    def opener(self) -> Callable[[], Source] | None:
        if self._loaded and self._options.scratch is None:
            return None
        carried = {
            name: entry for name, entry in self._entries.items() if entry.stored and not entry.field.hidden
        }
        datasets = {entry.stored for entry in carried.values()}
        if len(carried) > _CARRIED_ENTRIES or len(datasets) > _CARRIED_DATASETS:
            carried = {}
        given = self._options
        options = ReadOptions(
            trusted=given.trusted,
            allowed_folders=given.allowed_folders,
            group=given.group,
            decode=given.decode,
        )
        return functools.partial(Hdf5Source, self._path, options, carried, self._open_spill)

    def linked_files(self, names: list[str]) -> list[str]:
        stored = filter(None, (self._entry(name).stored for name in names))
        return sorted({file for place in stored for file in place.linked} - {self._path})

    def close(self) -> None:
        self._readers.clear()
        self._resources.close()

    @functools.cached_property
    def _entries(self) -> dict[str, Entry]:
        from transforms.sources.hdf5.walk import walk

        return walk(self._library, self._path, self._options)

    @property
    def _loaded(self) -> dict[str, Column]:
        return {name: entry.loaded for name, entry in self._entries.items() if entry.loaded is not None}

    @functools.cached_property
    def _open_spill(self) -> Callable[[], Source] | None:
        if not (loaded := self._loaded) or self._options.scratch is None:
            return None
        with spill_fields(MemorySource(loaded), loaded, self._options.scratch) as spill:
            return spill.opener()

    @functools.cached_property
    def _library(self) -> "Library":
        from transforms.sources.hdf5.library import Library

        return self._resources.enter_context(contextlib.closing(Library()))

    def _entry(self, name: str) -> Entry:
        with self._lock:
            return self._carried.get(name) or self._entries[name]

    def _read_stored(self, name: str, stored: Stored, box: Box) -> np.ndarray:
        try:
            with self._lock:
                if stored not in self._readers:
                    self._readers[stored] = self._reader(stored)
            return self._readers[stored](box)
        except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:
            if getattr(error, "errno", None):  # The storage failed, not the file.
                raise
            rows = f" in rows {box[0].start} to {box[0].stop - 1}" if box else ""
            raise SourceError(f"'{name}' is damaged{rows}: {error}. Fetch the file again.") from error

    def _reader(self, stored: Stored) -> Callable[[Box], np.ndarray]:
        layout = stored.layout
        if isinstance(layout, Contiguous):
            pieces = [(self._file(path), offset, size) for path, offset, size in stored.pieces]
            return functools.partial(layout.read, _Joined(pieces) if pieces else self._file(stored.file))
        library_read = functools.partial(self._library.read, stored)
        if layout is None:
            return library_read
        index = self._index(stored, layout)
        return ChunkReader(index.identity, layout, self._file(stored.file), index.locate, library_read).read

    def _index(self, stored: Stored, layout: Chunked) -> "ChunkIndex":
        from transforms.sources.hdf5.library import ChunkIndex

        file = storage.stat(stored.file)
        changed = 0 if storage.is_remote(file.path) else os.stat(file.path).st_ctime_ns  # No copy keeps it.
        key = file, changed, stored.path, layout
        with _indexes_lock:
            index = _indexes.pop(key, None) or ChunkIndex(self._library.dataset(stored), layout, file.size)
            _indexes[key] = index
            if len(_indexes) > _KEPT_INDEXES:
                del _indexes[next(iter(_indexes))]
        return index

    def _file(self, path: str) -> RangedFile:
        if path not in self._files:
            self._files[path] = self._resources.enter_context(storage.open_ranged(path))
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


def _column(name: str, entry: Entry, array: np.ndarray, box: Box) -> Column:
    values = entry.pick(array)
    if entry.decode:
        return entry.decode(values)
    if len(box) > 1 and values.shape[: len(box)] != box_shape(box):  # It reaches into an array member.
        axes = zip(box, values.shape, box_shape(box), strict=False)
        values = values[tuple(slice(None) if length == wanted else axis for axis, length, wanted in axes)]
    column = column_of_box(name, values, box)
    if entry.field.dtype == "string":
        try:
            column.values.cast(pa.large_string())
        except pa.ArrowInvalid as error:
            raise SourceError(f"'{name}' is marked as UTF-8 text but is not. Save it as bytes.") from error
    return column
