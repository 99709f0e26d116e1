"""Reads netCDF-3 files. SciPy parses the header, and the values are read in parts from where they lie."""

import functools
import io
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shardwright.errors import SourceError
from shardwright.io.ranged_file import RangedFile
from transforms.sources.api import ArraySource, Format, ReadOptions, Slices, decoding, import_extra
from transforms.sources.common.members import field_of
from transforms.sources.common.slices import read_slices
from transforms.sources.common.streams import open_decompressed, open_inflated

_SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05")


class _Stored(NamedTuple):
    """A variable's entry in the header, as SciPy reads it."""

    name: str
    dimensions: tuple[str, ...]
    shape: tuple[Any, ...]  # The unlimited axis is None.
    attributes: dict[str, Any]
    typecode: str
    itemsize: int
    dtype: str
    offset: int
    padded_bytes: int

    @property
    def is_record(self) -> bool:
        return self.shape[:1] == (None,)

    @property
    def nbytes(self) -> int:
        """Return its size, or its size in one record."""
        return math.prod(self.shape[self.is_record :]) * self.itemsize


def open_source(path: str, options: ReadOptions) -> ArraySource:
    from transforms.sources.conventions.variables import Variable, Variables

    file = open_inflated(path)
    try:
        with decoding("netCDF-3 file"):
            entries, settings, records = _header(file)
        in_records = [entry for entry in entries if entry.is_record]
        # The variables of a record are each padded to 4 bytes, unless there is only one.
        stride = sum(entry.nbytes + -entry.nbytes % (4 if in_records[1:] else 1) for entry in in_records)
        if records < 0 and stride:  # A writer to a pipe does not count them.
            records = -(-(file.size - in_records[0].offset) // stride)
        variables, attributes = {}, {"": _decoded(settings)}
        for entry in entries:
            end = entry.offset + entry.nbytes + entry.is_record * (records - 1) * stride
            if end > file.size and (records or not entry.is_record):
                raise SourceError(f"it is cut short within '{_text(entry.name)}'. Fetch it again.")
            own = attributes[_text(entry.name)] = _decoded(entry.attributes)
            dtype, shape = np.dtype(entry.dtype), tuple(records if n is None else n for n in entry.shape)
            if entry.typecode == "c" and len(shape) > entry.is_record:  # The last axis spells a text.
                dtype, shape = np.dtype(f"S{shape[-1]}"), shape[:-1]
            read = functools.partial(_read, file, entry.offset, entry.is_record and stride, dtype, shape)
            field = field_of(dtype, shape)
            variables[_text(entry.name)] = Variable(
                replace(field, dtype="string") if dtype.kind == "S" and "_Encoding" in own else field,
                _as_text(read, own["_Encoding"]) if dtype.kind == "S" and "_Encoding" in own else read,
                tuple(map(_text, entry.dimensions[: len(shape)])),
                has_default_fill=dtype.itemsize > 1,
            )
        return Variables(variables, attributes, options.decode, file)
    except BaseException:
        file.close()
        raise


def _header(file: RangedFile) -> tuple[list[_Stored], dict[str, Any], int]:
    """Return the variables, the file's attributes and the number of records."""
    if (magic := bytes(file.read_at(0, 4))) == b"CDF\x05":
        raise SourceError("it is in netCDF's CDF-5 format. Rewrite it with `nccopy -k nc4`.")
    if magic not in _SIGNATURES:
        raise ValueError("it does not start like one")
    entries: list[_Stored] = []
    attributes: dict[str, Any] = {}

    # SciPy would load every variable whole, or map the file, which no URL allows.
    class Header(import_extra("scipy.io", "netcdf").netcdf_file):  # type: ignore[misc]
        def _read_gatt_array(self) -> None:
            attributes.update(self._read_att_array())

        def _read_var_array(self) -> None:
            self._unpack_int()
            entries.extend(_Stored(*self._read_var()) for _ in range(self._unpack_int()))

        def close(self) -> None:
            pass

        __del__ = close

    buffered = io.BufferedReader(file)
    try:
        return entries, attributes, int(Header(buffered, mmap=False)._recs)
    finally:
        buffered.detach()


def _read(
    file: RangedFile, offset: int, stride: int, dtype: np.dtype, shape: tuple[int, ...], slices: Slices
) -> np.ndarray:
    """Read part of a variable. With a `stride` its rows lie so many bytes apart, one in each record."""
    if not stride or slices[0].start == slices[0].stop:
        return read_slices(file, offset, dtype, shape, slices)
    rows, inner = slices[0], slices[1:]
    span = inner[0] if inner else slice(0, shape[1] if shape[1:] else 1)
    step = math.prod(shape[2:]) * dtype.itemsize
    within, byte = slice(span.start * step, span.stop * step), np.dtype(np.uint8)
    # The last row is read apart, since the file may end before a whole stride after it.
    data = np.concatenate(
        [
            read_slices(file, offset, byte, (shape[0], stride), (slice(rows.start, rows.stop - 1), within)),
            read_slices(file, offset + (rows.stop - 1) * stride, byte, (stride,), (within,))[np.newaxis],
        ]
    )
    values = data.view(dtype).reshape(len(data), span.stop - span.start, *shape[2:])
    return values[:, :, *inner[1:]] if shape[1:] else values[:, 0]


def _as_text(read: Callable[[Slices], np.ndarray], encoding: str) -> Callable[[Slices], np.ndarray]:
    def decoded(slices: Slices) -> np.ndarray:
        with decoding("netCDF-3 file"):
            return np.char.decode(read(slices), encoding)

    return decoded


def _decoded(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        _text(name): value.decode(errors="replace") if isinstance(value, bytes) else np.asarray(value)
        for name, value in attributes.items()
    }


def _text(name: str) -> str:
    """Undo SciPy's reading of names as Latin-1. They are UTF-8."""
    return name.encode("latin1").decode(errors="backslashreplace")


def _is_compressed_netcdf3(path: str, head: bytes) -> bool:
    with open_decompressed(path) as stream:
        return stream.read(4) in _SIGNATURES


FORMAT = Format(
    open=open_source, suffixes=(".nc", ".nc3"), signatures=_SIGNATURES, recognises=_is_compressed_netcdf3
)
