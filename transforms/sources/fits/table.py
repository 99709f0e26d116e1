"""Reads the columns of a FITS table."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column, offsets_of
from shardwright.io.ranged_file import RangedFile
from transforms.sources.api import ArraySource, Field, Slices, check_claimed_size
from transforms.sources.common.members import field_of, unreadable
from transforms.sources.common.memory import MemorySource, cut
from transforms.sources.common.slices import read_slices
from transforms.sources.fits.scaling import Convert, effective, scaled

_HEAP_DTYPES = {"I": "i2", "J": "i4", "K": "i8", "E": "f4", "D": "f8", "C": "c8", "M": "c16", "A": "S1"}


class BinaryTable(ArraySource):
    """Reads rows from where they lie, since astropy would load them all."""

    def __init__(self, file: RangedFile, hdu: Any, decode: bool) -> None:
        header, self._file, self._offset = hdu.header, file, hdu.fileinfo()["datLoc"]
        self._row, self._rows = hdu.columns.dtype.newbyteorder(">"), header["NAXIS2"]
        self._heap = self._offset + header.get("THEAP", header["NAXIS1"] * self._rows)
        self._end = self._offset + hdu.size
        if self._row.itemsize != header["NAXIS1"]:
            raise ValueError(f"its columns take {self._row.itemsize} of a row's {header['NAXIS1']} bytes")
        self._readers: dict[str, Callable[[np.ndarray], Column]] = {}  # From a column's stored cells.
        self.fields = {column.name: self._describe(column, decode) for column in hdu.columns}

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        rows = read_slices(self._file, self._offset, self._row, (self._rows,), slices[:1])
        return {
            name: cut(self._readers[name](rows[name]), (slice(0, len(rows)), *slices[1:])) for name in dtypes
        }

    def _describe(self, column: Any, decode: bool) -> Field:
        name, in_heap, stored = column.name, column.format.p_format, self._row[column.name]
        code = in_heap or column.format.format
        element = np.dtype(_HEAP_DTYPES.get(code, "u1")).newbyteorder(">") if in_heap else stored.base
        field = field_of(element, (self._rows, *stored.shape))
        convert: Convert
        if code == "A":
            field, convert = replace(field, dtype="string"), _text
        elif code == "L":
            field, convert = replace(field, dtype="bool"), partial(_logicals, name)
        elif code == "X":
            field = replace(field, dtype="bool", shape=(self._rows, column.format.repeat))
            convert = partial(_bits, column.format.repeat)
        else:
            scale, zero = effective(column.bscale, column.bzero, decode)
            field, convert = scaled(field, column.unit, scale, zero, column.null, "float64")
        if not in_heap:
            self._readers[name] = lambda cells: Column.of(convert(cells))
            return field
        if code == "X" or "," in (column.dim or ""):
            return unreadable("its cells of varying length are no plain lists.", (self._rows,))
        self._readers[name] = partial(self._from_heap, element, convert)
        shape = (self._rows,) if code == "A" else (self._rows, None)
        return replace(field, shape=shape, nbytes=field.nbytes + self._end - self._heap)

    def _from_heap(self, element: np.dtype, convert: Convert, cells: np.ndarray) -> Column:
        """Read cells of varying length. A row holds only their length and their place in the heap."""
        lengths, places = cells.astype(np.int64).T
        starts, bounds = self._heap + places, offsets_of(lengths * element.itemsize)
        if (cells < 0).any() or (starts + np.diff(bounds) > self._end)[lengths > 0].any():
            raise ValueError("a cell lies outside the table")
        check_claimed_size(int(bounds[-1]), self._file.size)
        data = np.empty(bounds[-1], np.uint8)
        firsts = np.flatnonzero(np.diff(starts - bounds[:-1], prepend=-1))  # Adjacent cells are read as one.
        self._file.gather(
            list(zip(starts[firsts].tolist(), np.split(data, bounds[firsts[1:]]), strict=False))
        )
        if element.kind == "S":
            texts = [cell.tobytes() for cell in np.split(data, bounds[1:-1])]
            return Column.of(convert(np.array(texts[: len(cells)])))
        return Column(Column.of(convert(data.view(element))).values, lengths[:, None])


def text_table(hdu: Any) -> ArraySource:
    """Load an ASCII table. Blank cells and TNULL are missing values, where astropy gives zeros."""
    columns = {}
    for column in hdu.columns:
        cells, values = np.char.strip(np.asarray(hdu.data)[column.name]), np.asarray(hdu.data[column.name])
        is_null = (cells == b"") | (cells == str(column.null).strip().encode())
        is_text = values.dtype.kind in "SU"
        columns[column.name] = (
            np.char.rstrip(values.astype(str)) if is_text else np.ma.masked_array(values, is_null)
        )
    return MemorySource(columns)


def _text(cells: np.ndarray) -> np.ndarray:
    """A text ends at its first NUL, and its trailing spaces are padding."""
    texts = [cell.partition(b"\0")[0].rstrip(b" ").decode() for cell in cells.reshape(-1).tolist()]
    return np.array(texts, object).reshape(cells.shape)


def _logicals(name: str, cells: np.ndarray) -> np.ndarray:
    if not np.isin(cells, (ord("T"), ord("F"))).all():
        raise SourceError(
            f"'{name}' has a logical that is neither T nor F. Fill it, or put it in `leave_out`."
        )
    return np.asarray(cells == ord("T"))


def _bits(count: int, cells: np.ndarray) -> np.ndarray:
    return np.unpackbits(cells.reshape(len(cells), math.ceil(count / 8)), axis=1, count=count).view(bool)
