"""Reads NPY files, alone or as the members of an NPZ."""

import contextlib
import functools
import io
import math
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.io import storage
from shardwright.io.ranged_file import LocalFile, RangedFile
from transforms import limits
from transforms.sources.api import (
    UNNAMED,
    ArraySource,
    Checksummed,
    ContiguousFields,
    Field,
    ReadOptions,
    Slices,
)
from transforms.sources.common.members import MemberPath, field_of, member, members_of, sliced_column
from transforms.sources.common.slices import Contiguous, within
from transforms.sources.common.streams import is_compressed, open_decompressed

MAGIC = b"\x93NUMPY"

_MOST_AXES = 32
_COPY_BYTES = 1 << 20


@dataclass(frozen=True)
class Npy:
    """One array in the NPY format: a file of its own, or a member of an NPZ."""

    layout: Contiguous
    # Opens its bytes, header included. Any checksum is compared once the stream has been read to its end.
    stream: Callable[[], AbstractContextManager[BinaryIO]]
    start: int | None  # Where those bytes lie in the file; None if only the stream can give them.
    unverified: bool = False  # It has a checksum, which reading at `start` does not compare.
    crc32: int | None = None  # That checksum, if it covers just the header and the array.


def open_source(path: str, options: ReadOptions) -> ArraySource:
    stream = functools.partial(open_decompressed, path)
    with storage.open_ranged(path) as file:
        compressed = is_compressed(bytes(file.read_at(0, 16)))
        with stream() if compressed else contextlib.nullcontext(file) as start:
            layout = read_header(start)  # type: ignore[arg-type]
        if layout.dtype.hasobject:
            from transforms.sources.pickle.contents import object_source

            with stream() as rest:
                read_header(rest)
                return object_source(rest, file.size, options)
        if compressed:
            return NpySource(path, {UNNAMED: Npy(layout, stream, None)})
        following = bytes(file.read_at(layout.offset + layout.nbytes, len(MAGIC)))
        check_size(layout, file.size, following)
    return NpySource(path, {UNNAMED: Npy(layout, stream, 0)})


def read_header(stream: BinaryIO) -> Contiguous:
    """Read an array's layout with NumPy's parser, and leave the stream at the array's first byte."""
    start = _read(stream, len(MAGIC) + 2)
    if not start.startswith(MAGIC):
        raise SourceError("it does not start as an NPY file does. Fetch it again, or check `source.format`.")
    version = start[-2]
    if version not in (1, 2, 3):
        raise SourceError(f"it is in version {version} of the NPY format, which is unknown. Save it again.")
    width = 2 if version == 1 else 4
    size = int.from_bytes(_read(stream, width), "little")
    if size > limits.NPY_HEADER_BYTES:
        raise SourceError(
            f"its header claims {size:,} bytes, and the limit is {limits.NPY_HEADER_BYTES:,}. "
            "Fetch it again, or save fewer columns in one array."
        )
    header = _read(stream, size)
    try:
        # Version 3 differs from 2 only in being UTF-8, and NumPy has no public parser for it.
        text = header.decode().encode("latin-1", "backslashreplace") if version == 3 else header
        shape, fortran_order, dtype = _parse(text)
    except Exception as error:  # The header is a Python literal, so damage raises errors of many kinds.
        raise SourceError(f"its header is damaged ({str(error)[:200]}). Fetch it again.") from error
    return Contiguous(len(start) + width + size, dtype, shape, fortran_order and len(shape) > 1)


@functools.lru_cache(maxsize=16)  # Small files tend to have one header.
def _parse(text: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    with warnings.catch_warnings(action="ignore"):
        stream = io.BytesIO(len(text).to_bytes(4, "little") + text)
        shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(stream, len(text))
    if dtype.subdtype or not dtype.itemsize:
        raise ValueError(f"no array has the type {dtype}")
    is_shape = len(shape) <= _MOST_AXES and all(type(length) is int and length >= 0 for length in shape)
    if not is_shape or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise ValueError(f"no array has the shape {shape}")
    return shape, fortran_order, dtype


def _read(stream: BinaryIO, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := stream.read(size - len(data))):
            raise SourceError("it is cut short inside its header. Fetch it again.")
        data += more
    return data


def check_size(layout: Contiguous, size: int, following: bytes = b"") -> None:
    """Refuse a file that is too short or too long for its header. Less than one row extra is padding."""
    needed = layout.offset + layout.nbytes
    if size < needed:
        raise SourceError(
            f"it is cut short: an array of shape {layout.shape} needs {needed:,} bytes, and there are "
            f"{size:,}. Fetch it again."
        )
    if following.startswith(MAGIC):
        raise SourceError(
            "it holds several arrays, saved one after another. Save them with `np.savez` or in a file each, "
            "or read them with a function in `source.loader`."
        )
    row = layout.nbytes // layout.shape[0] if layout.shape and layout.shape[0] else 0
    if size - needed >= max(row, 1):
        raise SourceError(
            f"{size - needed:,} bytes follow the {layout.shape} array of its header, as when rows were "
            "appended and the header was not renewed. If they are rows, read the file with a function in "
            "`source.loader`. If not, drop them with `np.save(path, np.load(path))`."
        )


class NpySource(ArraySource):
    """Reads NPY arrays. `others` serves object arrays, and members that cannot be read."""

    def __init__(self, path: str, arrays: Mapping[str, Npy], others: ArraySource | None = None) -> None:
        self._path = path
        self._arrays = arrays
        self._others = others
        self._members: dict[str, tuple[str, MemberPath]] = {}
        self._files: dict[str, RangedFile] = {}
        self._checked: set[str] = set()
        self._resources = contextlib.ExitStack()
        self._lock = threading.Lock()
        self.fields: dict[str, Field] = {}
        alone = len(arrays) == 1 and not others
        for owner, array in arrays.items():
            for path_in_record, dtype, shape in members_of(array.layout.dtype, array.layout.shape):
                field = field_of(dtype, shape)
                full_name = "/".join((owner, *path_in_record))
                # The columns of a file's only table go by their own names, and by their full names too.
                name = "/".join(path_in_record) if alone and path_in_record else full_name
                if name in self.fields and not self.fields[name].hidden:
                    raise SourceError(f"two of its arrays go by the name '{name}'. Rename one.")
                self.fields[name], self._members[name] = field, (owner, path_in_record)
                self.fields.setdefault(full_name, replace(field, hidden=True))
                self._members.setdefault(full_name, (owner, path_in_record))
        if others:
            self.fields |= {name: field for name, field in others.fields.items() if name not in self.fields}
            self.matrices = {
                name: held for name, held in others.matrices.items() if name not in self._members
            }

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        arrays: dict[str, np.ndarray] = {}  # The members of a record share one read.
        columns: dict[str, Column] = {}
        for name, dtype in dtypes.items():
            if name not in self._members and self._others:
                columns |= self._others.read({name: dtype}, slices)
                continue
            owner, path = self._members[name]
            if owner not in arrays:
                arrays[owner] = self._read_array(owner, slices)
            axes = len(self._arrays[owner].layout.shape)
            values = within(
                member(arrays[owner], path), (slice(None),) * min(axes, len(slices)) + slices[axes:]
            )
            columns[name] = sliced_column(name, values, slices)
        return columns

    def opener(self) -> Callable[[], ArraySource] | None:
        if any(array.start is None for array in self._arrays.values()):
            return None
        if self._others and not all(field.problem for field in self._others.fields.values()):
            return None
        arrays = {
            name: replace(array, unverified=False) if name in self._checked else array
            for name, array in self._arrays.items()
        }
        return functools.partial(NpySource, self._path, arrays, self._others)

    def contiguous(self, names: list[str]) -> ContiguousFields | None:
        places = {}
        for name in names:
            array = self._arrays.get(name)
            if array is None or array.start is None or (place := array.layout.place) is None:
                return None
            places[name] = place._replace(offset=place.offset + array.start)
        return ContiguousFields(self._path, 0, places, {})

    def verify(self, names: list[str]) -> None:
        for name in self._members.keys() & names:
            self._verify_array(self._members[name][0])

    def checksummed(self, names: list[str]) -> list[Checksummed]:
        found = []
        for name in {self._members[name][0] for name in self._members.keys() & names}:
            array = self._arrays[name]
            if array.start is not None and array.crc32 is not None:
                stop = array.start + array.layout.offset + array.layout.nbytes
                found.append(
                    Checksummed(array.start, stop, array.crc32, functools.partial(self._checked.add, name))
                )
        return found

    def close(self) -> None:
        self._resources.close()

    def _verify_array(self, name: str) -> None:
        array = self._arrays[name]
        if array.unverified and name not in self._checked:
            with array.stream() as stream:
                _skip(stream, array.layout.offset + array.layout.nbytes)
                _finish(stream, array.layout)
            self._checked.add(name)

    def _read_array(self, name: str, slices: Slices) -> np.ndarray:
        array = self._arrays[name]
        with self._lock:
            if name not in self._files:
                self._files[name] = self._resources.enter_context(self._open(array))
        self._verify_array(name)
        layout = replace(array.layout, offset=array.layout.offset + (array.start or 0))
        return layout.read(self._files[name], slices)

    def _open(self, array: Npy) -> RangedFile:
        if array.start is not None:
            return storage.open_ranged(self._path)
        if not array.layout.fortran_order and not array.layout.dtype.names:
            return _Sequential(self._path, array)
        # A row or a column is spread over the whole stream, so it is decoded once, to disk.
        with tempfile.NamedTemporaryFile(prefix="shardwright-") as copy, array.stream() as stream:
            shutil.copyfileobj(stream, copy, _COPY_BYTES)
            copy.seek(array.layout.offset + array.layout.nbytes)
            following = copy.read(len(MAGIC))
            check_size(array.layout, copy.seek(0, 2), following)
            return LocalFile(copy.name)


class _Sequential(RangedFile):
    """Gives a compressed stream the interface of a file. Reading backwards reopens the stream."""

    def __init__(self, path: str, array: Npy) -> None:
        super().__init__(path, array.layout.offset + array.layout.nbytes)
        self._array = array
        self._opened = contextlib.ExitStack()
        self._stream: Any = None
        self._reached = 0

    def gather(self, pieces: Sequence[tuple[int, Any]]) -> None:
        with self._opened as opened:  # On failure, closing the stream turns the error into a SourceError.
            stream, self._stream = self._stream, None
            for offset, buffer in pieces:
                if stream is None or offset < self._reached:
                    opened.close()
                    stream, self._reached = opened.enter_context(self._array.stream()), 0
                self._reached += _skip(stream, offset - self._reached)
                self._reached += _fill(stream, memoryview(buffer))
                if self._reached < offset + len(buffer):
                    check_size(self._array.layout, self._reached)
            if self._reached == self.size:
                _finish(stream, self._array.layout)
            else:
                self._stream, self._opened = stream, opened.pop_all()

    def close(self) -> None:
        self._opened.close()
        super().close()


def _fill(stream: Any, view: memoryview) -> int:
    done = 0
    while done < len(view) and (count := stream.readinto(view[done : done + _COPY_BYTES])):
        done += count
    return done


def _skip(stream: BinaryIO, size: int) -> int:
    scratch, done = memoryview(bytearray(min(size, _COPY_BYTES))), 0
    while count := _fill(stream, scratch[: size - done]):
        done += count
    return done


def _finish(stream: BinaryIO, layout: Contiguous) -> None:
    """Read on from the array's end to the stream's, where the checksum is."""
    following = stream.read(len(MAGIC))
    rest = _skip(stream, sys.maxsize) if following else 0
    check_size(layout, layout.offset + layout.nbytes + len(following) + rest, following)
