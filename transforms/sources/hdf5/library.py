"""Opens files with h5py, and makes the calls to it that come after the walk."""

import contextlib
import functools
import math
import os
import threading
from array import array
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from shardwright.errors import SourceError
from shardwright.io import storage
from transforms.sources.api import Slices
from transforms.sources.common.slices import on_all_axes, sliced_shape, within
from transforms.sources.common.streams import is_compressed
from transforms.sources.hdf5.catalog import Location
from transforms.sources.hdf5.chunks import Chunked, ChunkLocation, Corner
from transforms.sources.hdf5.shared_chunks import BANDS, MEMORY_BYTES

# What h5py turns the HDF5 library's errors into.
LIBRARY_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)

_CACHE_SLOTS = 100_003
_USUAL_CACHE_BYTES = 1 << 20  # HDF5's own, for each dataset.


class Library:
    """Holds the h5py files of one source. Each is opened when it is first needed."""

    def __init__(self) -> None:
        self._files: dict[str, h5py.File] = {}
        self._datasets: dict[tuple[str, bytes], h5py.Dataset] = {}
        self._resources = contextlib.ExitStack()
        self._lock = threading.RLock()

    def file(self, path: str) -> h5py.File:
        with self._lock:
            if path not in self._files:
                self._files[path] = self._resources.enter_context(self._open(path))
            return self._files[path]

    def read(self, path: str, stored: Location, slices: Slices) -> np.ndarray:
        if stored.attribute is not None:
            owner = h5py.h5o.open(self.file(path).id, stored.path)
            return within(read_attribute(owner, stored.attribute), slices)
        return read_dataset(self.dataset(path, stored), slices)

    def dataset(self, path: str, stored: Location) -> h5py.Dataset:
        with self._lock:
            key = path, stored.path
            if key not in self._datasets:
                file = self.file(path).id
                dataset = h5py.Dataset(h5py.h5d.open(file, stored.path), readonly=True)
                missing_filter(dataset.id.get_create_plist())
                if dataset.is_virtual:
                    load_plugins()
                if dataset.chunks and dataset.nbytes > _USUAL_CACHE_BYTES:
                    # Room for every chunk that one row touches, or each row would decode them all again.
                    band = dataset.chunks[0] * math.prod(dataset.shape[1:]) * dataset.dtype.itemsize
                    chunk = math.prod(dataset.chunks) * dataset.dtype.itemsize
                    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
                    access.set_chunk_cache(_CACHE_SLOTS, max(chunk, min(BANDS * band, MEMORY_BYTES)), 1.0)
                    dataset.id.close()
                    dataset = h5py.Dataset(h5py.h5d.open(file, stored.path, access), readonly=True)
                self._datasets[key] = dataset
            return self._datasets[key]

    def close(self) -> None:
        self._datasets.clear()
        self._files.clear()
        self._resources.close()

    def _open(self, path: str) -> h5py.File:
        try:
            if not storage.is_os_path(path):
                return h5py.File(self._resources.enter_context(storage.open_ranged(path)), "r")
            return _open_local(path)
        except LIBRARY_ERRORS as error:
            if getattr(error, "errno", None):
                raise
            raise SourceError(_why_not_opened(path, error)) from error


class ChunkIndex:
    """Says where each written chunk of a dataset lies."""

    def __init__(self, dataset: h5py.Dataset, layout: Chunked, file_size: int) -> None:
        self.identity = object()  # Names its chunks in the caches, without keeping the index alive.
        numbers = array("Q")

        def note(chunk: Any) -> None:
            numbers.extend((*chunk.chunk_offset, chunk.byte_offset, chunk.size, chunk.filter_mask))

        dataset.id.chunk_iter(note)
        table = np.frombuffer(numbers, np.uint64).reshape(-1, len(layout.shape) + 3)
        corners, offsets, sizes = table[:, :-3], table[:, -3], table[:, -2]
        if ((offsets > file_size) | (sizes > file_size - offsets)).any():
            raise ValueError("a chunk lies past the end of the file")
        table = table[(corners < layout.shape).all(axis=1)].astype(np.int64)
        self._shape = layout.shape
        keys = self._keys(table[:, :-3])
        order = np.argsort(keys)
        self._sorted_keys, self._places = keys[order], table[order, -3:]

    def locate(self, corners: list[Corner]) -> dict[Corner, ChunkLocation]:
        if not len(self._places):
            return {}
        keys = self._keys(np.array(corners))
        rows = np.searchsorted(self._sorted_keys, keys).clip(max=len(self._places) - 1)
        found = zip(corners, self._places[rows].tolist(), self._sorted_keys[rows] == keys, strict=True)
        return {corner: place for corner, place, written in found if written}

    def _keys(self, corners: np.ndarray) -> np.ndarray:
        return np.asarray(np.ravel_multi_index(tuple(corners.T), self._shape))


def read_dataset(dataset: h5py.Dataset, slices: Slices) -> np.ndarray:
    if _has_single_bits(dataset.id.get_type()):
        return _read_unconverted(dataset, slices)
    try:
        return np.asarray(dataset[slices[: dataset.ndim] or ...])
    except ValueError as error:
        if "NULL pointer" not in str(error) or dataset.ndim != 1 or dataset.dtype.kind != "O":
            raise
    # h5py fails on a variable-length row with no records in it, so those rows are found by halving.
    start, stop = slices[0].start, slices[0].stop
    if stop - start == 1:
        return np.fromiter([np.empty(0, h5py.check_vlen_dtype(dataset.dtype))], object)
    middle = (start + stop) // 2
    return np.concatenate(
        [read_dataset(dataset, (half,)) for half in (slice(start, middle), slice(middle, stop))]
    )


def read_attribute(owner: Any, name: bytes) -> np.ndarray:
    attribute = h5py.h5a.open(owner, name)
    values = np.zeros(attribute.shape, attribute.dtype)
    stored = attribute.get_type()
    attribute.read(values, mtype=stored if _has_single_bits(stored) else h5py.h5t.py_create(attribute.dtype))
    return values


def _has_single_bits(kind: Any) -> bool:
    """True if a type holds PyTables 3.12's bool: a bit field of one bit, which h5py cannot convert."""
    if isinstance(kind, h5py.h5t.TypeArrayID):
        return _has_single_bits(kind.get_super())
    if isinstance(kind, h5py.h5t.TypeCompoundID):
        members = map(kind.get_member_type, range(kind.get_nmembers()))
        return any(map(_has_single_bits, members)) and not kind.dtype.hasobject
    usual = h5py.h5t.STD_B8LE, h5py.h5t.STD_B8BE
    return isinstance(kind, h5py.h5t.TypeBitfieldID) and kind.get_size() == 1 and kind not in usual


def _read_unconverted(dataset: h5py.Dataset, slices: Slices) -> np.ndarray:
    slices = on_all_axes(slices[: dataset.ndim], dataset.shape)
    shape, selected = sliced_shape(slices), dataset.id.get_space()
    values = np.zeros(shape, dataset.dtype)
    if shape:
        selected.select_hyperslab(tuple(axis.start for axis in slices), shape)
    if values.size:
        dataset.id.read(h5py.h5s.create_simple(shape), selected, values, dataset.id.get_type())
    return values


def is_partly_unwritten(dataset: Any) -> bool:
    """True if some of a dataset, or all of it, has no storage in its own file."""
    properties = dataset.get_create_plist()
    if properties.get_layout() == h5py.h5d.VIRTUAL or properties.get_external_count():
        return False
    if properties.get_layout() != h5py.h5d.CHUNKED:
        return all(dataset.shape) and not dataset.get_storage_size()
    grid = zip(dataset.shape, properties.get_chunk(), strict=True)
    return bool(dataset.get_num_chunks() < math.prod(-(-length // step) for length, step in grid))


def filters_of(properties: Any) -> Iterator[tuple[int, tuple[int, ...], str]]:
    for position in range(properties.get_nfilters()):
        number, _, settings, name = properties.get_filter(position)
        yield number, settings, name.decode(errors="replace")


def missing_filter(properties: Any) -> str | None:
    """Name a dataset's filter that is not available. Plugins are loaded if it needs one."""
    for number, _, name in filters_of(properties):
        if not h5py.h5z.filter_avail(number):
            load_plugins()
            if not h5py.h5z.filter_avail(number):
                return f"'{name}' (number {number})" if name else f"number {number}"
    return None


@functools.cache
def load_plugins() -> None:
    import hdf5plugin  # noqa: F401 - importing it registers its filters


def _open_local(path: str) -> h5py.File:
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking" in str(error):  # This process has it open, and HDF5 wants the same setting again.
            return h5py.File(path, "r")
        if error.errno:
            raise OSError(error.errno, os.strerror(error.errno), path) from error
        raise


def _why_not_opened(path: str, error: Exception) -> str:
    with storage.open_ranged(path) as file:
        head = bytes(file.read_at(0, 16))
    if "truncated file" in str(error):
        return f"the file is cut short: {error}. Fetch it again."
    if "already open for" in str(error):
        return (
            "a program is still writing it. Wait for that; if it has crashed, run `h5clear -s` on the file."
        )
    if is_compressed(head):
        return "HDF5 cannot be read while the whole file is compressed. Decompress it first."
    for magic, kind, fix in (
        (b"CDF", "netCDF-3", "Leave out `source.format`"),
        (b"MATLAB 5", "a MATLAB file older than version 7.3", "Set `source.format: mat`"),
        (b"\x0e\x03\x13\x01", "HDF4", "Convert it with `h4toh5`"),
    ):
        if head.startswith(magic):
            return f"it is {kind}, which is not HDF5. {fix}, or read it with a function in `source.loader`."
    return f"it is damaged, or not HDF5: {error}. Fetch it again."
