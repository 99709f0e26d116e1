"""Reads a FITS image or table. astropy parses the headers, and the values are read in parts."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from shardwright.errors import SourceError, listed
from shardwright.example.columns import Column, offsets_of
from shardwright.format.meaning import Axis, Meaning, Missing, Placement
from shardwright.io.ranged_file import RangedFile
from transforms.sources.api import (
    UNNAMED,
    ArraySource,
    Field,
    Format,
    ReadOptions,
    Slices,
    check_claimed_size,
    decoding,
    import_extra,
)
from transforms.sources.common.members import field_of, sliced_column, unreadable
from transforms.sources.common.memory import MemorySource, cut
from transforms.sources.common.slices import on_all_axes, read_slices
from transforms.sources.common.streams import InflatedFile, open_inflated

_IMAGE_DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_BLOCK_BYTES = 2880  # Headers and data are padded to whole blocks.
_SUMMED_BYTES = 4 << 20
_ALL_ONES = 0xFFFFFFFF
_HEAP_DTYPES = {"I": "i2", "J": "i4", "K": "i8", "E": "f4", "D": "f8", "C": "c8", "M": "c16", "A": "S1"}

_Convert = Callable[[np.ndarray], np.ndarray]


class _Hdu(ArraySource):
    """One image or table. `@KEYWORD` comes from its own header, or else from the primary one."""

    def __init__(self, path: str, options: ReadOptions) -> None:
        fits, decode = import_extra("astropy.io.fits", "fits"), options.decode is not False
        self._file = file = open_inflated(path)
        try:
            with decoding("FITS file"):
                self._hdus = hdus = fits.open(file, memmap=False, do_not_scale_image_data=True)
                if not hasattr(hdus[-1], "fileinfo"):
                    raise ValueError("its last header does not follow the standard")
                _check_length(file, hdus[-1], isinstance(hdus[-1], fits.CompImageHDU))
                self._hdu = hdu = _chosen(hdus, options.settings.get("hdu", options.group))
                self.one_sample = hdu.is_image
                if isinstance(hdu, fits.GroupsHDU):
                    raise SourceError("it holds random groups. Read them in `source.loader`.")
                if hdu.is_image:
                    self._data: ArraySource = _Image(file, hdu, decode)
                else:
                    is_binary = isinstance(hdu, fits.BinTableHDU)
                    self._data = _BinaryTable(file, hdu, decode) if is_binary else _text_table(hdu)
                self._keywords = MemorySource(
                    {
                        name: np.array(value)
                        for header in (hdus[0].header, hdu.header)
                        for name in options.wanted_names
                        if name.startswith("@")
                        and isinstance(value := header.get(name[1:]), str | int | float)
                    }
                )
        except BaseException:
            file.close()
            raise
        keywords = {  # One header may have 30 where another has 30.5.
            name: replace(field, hidden=True, other_dtypes=("float64",) if field.dtype == "int64" else ())
            for name, field in self._keywords.fields.items()
        }
        self.fields = {**self._data.fields, **keywords}

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        keywords = {name: dtype for name, dtype in dtypes.items() if name in self._keywords.fields}
        others = {name: dtype for name, dtype in dtypes.items() if name not in keywords}
        with decoding("FITS file"):
            return self._keywords.read(keywords, slices) | (self._data.read(others, slices) if others else {})

    def opener(self) -> Callable[[], ArraySource] | None:
        return None if isinstance(self._file, InflatedFile) else self.open_again

    def verify(self, names: list[str]) -> None:
        place = self._hdu.fileinfo()
        start, middle, end = place["hdrLoc"], place["datLoc"], place["datLoc"] + place["datSpan"]
        stored = self._file.read_at(start, middle - start).decode("latin1")
        header = type(self._hdu.header).fromstring(stored)  # A compressed image has its table's.
        if not {"DATASUM", "CHECKSUM"} & set(header):
            return
        total = self._sum(middle, end)
        stated = str(header.get("DATASUM", "")).strip()
        if (stated.isdigit() and (int(stated) - total) % _ALL_ONES) or (
            str(header.get("CHECKSUM", "")).strip("0 ") and (self._sum(start, middle) + total) % _ALL_ONES
        ):
            raise SourceError(
                "its checksum does not match. Fetch it again or, if it was edited on purpose, renew that "
                "with `fitscheck --write --force`."
            )

    def close(self) -> None:
        self._file.close()

    def _sum(self, start: int, stop: int) -> int:
        """Add up 32-bit words. Modulo 2**32 - 1, that is the ones' complement sum of FITS."""
        pieces = (
            self._file.read_at(at, min(_SUMMED_BYTES, stop - at)) for at in range(start, stop, _SUMMED_BYTES)
        )
        return sum(int(np.frombuffer(piece, ">u4", len(piece) // 4).sum(dtype=np.uint64)) for piece in pieces)


class _Image(ArraySource):
    def __init__(self, file: RangedFile, hdu: Any, decode: bool) -> None:
        header, self._shape, tiles = hdu.header, tuple(hdu.shape), getattr(hdu, "tile_shape", ())
        self._file, self._hdu, self._lock = file, hdu, threading.Lock()
        self._offset, self._stored = hdu.fileinfo()["datLoc"], np.dtype(_IMAGE_DTYPES[header["BITPIX"]])
        self._tiles = tuple(map(int, tiles))
        check_claimed_size(field_of(self._stored, self._tiles).nbytes, file.size)
        scale, zero = _effective(header.get("BSCALE"), header.get("BZERO"), decode)
        if decode and scale is None and self._stored.kind != "f" and isinstance(header.get("BLANK"), int):
            scale = 1  # astropy gives floats, with NaN for the blanks.
        floats = "float32" if header["BITPIX"] in (8, 16, -32) else "float64"
        field, self._convert = _scaled(
            field_of(self._stored, self._shape), header.get("BUNIT"), scale, zero, header.get("BLANK"), floats
        )
        axes = tuple(Axis(header.get(f"CTYPE{n}") or None) for n in range(len(self._shape), 0, -1))
        meaning = replace(field.meaning, axes=axes, placement=_placement(header, len(axes)))
        self.fields = {UNNAMED: replace(field, variable_shape=True, chunks=self._tiles, meaning=meaning)}

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        if self._tiles:
            with self._lock:  # astropy seeks in the file.
                stored = np.asarray(self._hdu.section[on_all_axes(slices, self._shape)])
        else:
            stored = read_slices(self._file, self._offset, self._stored, self._shape, slices)
        return {UNNAMED: sliced_column(UNNAMED, self._convert(stored), slices)}


def _check_length(file: RangedFile, last: Any, is_compressed: bool) -> None:
    """Refuse a file that ends within a header or its data, of which astropy only warns."""
    place = last.fileinfo()
    end = place["datLoc"] + place["datSpan"]
    needed = end - _BLOCK_BYTES + 1 if is_compressed else place["datLoc"] + last.size  # Padding may lack.
    if file.size < needed or b"XTENSION".startswith(bytes(file.read_at(end, 8)) or b"?"):
        raise ValueError("it is cut short, or its last header is damaged")


def _chosen(hdus: Any, key: int | str | None) -> Any:
    filled = [number for number, hdu in enumerate(hdus) if hdu.size or hasattr(hdu, "columns")]
    names = [hdu.name.upper() for hdu in hdus]
    if key is None:
        matches = [number for number in filled if hdus[number].size] or filled
    else:
        matches = [number for number in filled if str(key).upper() in (str(number), names[number])]
    if len(matches) == 1:
        return hdus[matches[0]]
    if not filled:
        raise SourceError("it has only headers, and no image or table. Remove it.")
    lines = listed(
        f"`source: {{hdu: {names[n] if names[n] and names.count(names[n]) == 1 else n}}}`" for n in filled
    )
    cause = "it has several HDUs with data" if matches else f"it has no HDU {key!r} with data"
    raise SourceError(f"{cause}. Write one of {lines}.")


def _placement(header: Any, rank: int) -> Placement | None:
    """Return the linear part of the world coordinate system, from indices in NumPy's order."""
    axes = range(1, rank + 1)
    if not all(isinstance(header.get(f"CRVAL{n}"), int | float) for n in axes):
        return None
    if any(f"CD{i}_{j}" in header for i in axes for j in axes):
        steps = np.array([[header.get(f"CD{i}_{j}", 0) for j in axes] for i in axes], float)
    else:
        steps = np.array([[header.get(f"PC{i}_{j}", i == j) for j in axes] for i in axes], float)
        steps *= [[float(header.get(f"CDELT{n}", 1))] for n in axes]
    origin = [header[f"CRVAL{n}"] for n in axes] + steps @ [
        1 - float(header.get(f"CRPIX{n}", 0)) for n in axes
    ]
    affine = (*map(tuple, np.column_stack([steps[:, ::-1], origin]).tolist()), (*[0.0] * rank, 1.0))
    return Placement(affine, " ".join(str(header.get(f"CTYPE{n}", "")) for n in axes).strip() or None)


class _BinaryTable(ArraySource):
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
        convert: _Convert
        if code == "A":
            field, convert = replace(field, dtype="string"), _text
        elif code == "L":
            field, convert = replace(field, dtype="bool"), partial(_logicals, name)
        elif code == "X":
            field = replace(field, dtype="bool", shape=(self._rows, column.format.repeat))
            convert = partial(_bits, column.format.repeat)
        else:
            scale, zero = _effective(column.bscale, column.bzero, decode)
            field, convert = _scaled(field, column.unit, scale, zero, column.null, "float64")
        if not in_heap:
            self._readers[name] = lambda cells: Column.of(convert(cells))
            return field
        if code == "X" or "," in (column.dim or ""):
            return unreadable("its cells of varying length are no plain lists.", (self._rows,))
        self._readers[name] = partial(self._from_heap, element, convert)
        shape = (self._rows,) if code == "A" else (self._rows, None)
        return replace(field, shape=shape, nbytes=field.nbytes + self._end - self._heap)

    def _from_heap(self, element: np.dtype, convert: _Convert, cells: np.ndarray) -> Column:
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


def _text_table(hdu: Any) -> ArraySource:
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


def _scaled(
    field: Field, units: Any, scale: Any, zero: Any, null: Any, floats: str
) -> tuple[Field, _Convert]:
    """Describe a field as it is read, and return the function for its stored numbers.

    Args:
        field: As it is stored.
        units: BUNIT or TUNIT. Like the next three, it is None if the header lacks it.
        scale: BSCALE or TSCAL.
        zero: BZERO or TZERO.
        null: BLANK or TNULL. It becomes NaN in scaled values, and else is the field's missing value.
        floats: The dtype of scaled values.
    """
    from transforms.sources.conventions.netcdf import Unpacking

    stored = np.dtype(field.dtype)
    nulls = (int(null),) if isinstance(null, int | np.integer) and stored.kind in "iu" else ()
    meaning = Meaning(units=" ".join(str(units or "").split()) or None)
    if scale is None and zero is None:
        return replace(field, meaning=replace(meaning, missing=Missing(nulls) if nulls else None)), np.asarray
    # FITS has no unsigned integers but bytes, and shifts the other kind by half its range.
    other = np.dtype(f"u{stored.itemsize}" if stored.kind == "i" else "int8")
    if scale in (None, 1) and stored.kind in "iu" and zero == np.iinfo(other).min - np.iinfo(stored).min:
        unpack = Unpacking(other, other, offset=other.type(int(zero)))
        meaning = replace(meaning, missing=Missing((nulls[0] + int(zero),)) if nulls else None)
    else:
        unpack = Unpacking(stored, stored if stored.kind == "c" else np.dtype(floats), nulls, scale, zero)
    nbytes = field.nbytes * unpack.dtype.itemsize // stored.itemsize
    field = replace(field, dtype=unpack.dtype.name, nbytes=nbytes, meaning=meaning)
    return field, lambda values: unpack(values.astype(stored))


def _effective(scale: Any, zero: Any, decode: bool) -> tuple[Any, Any]:
    """Return a scale and a zero, each as None if it changes no value or is not to be applied."""
    if not decode:
        return None, None
    return None if scale in (1, "") else scale, None if zero in (0, "") else zero


FORMAT = Format(
    open=_Hdu,
    suffixes=(".fits", ".fit", ".fts", ".fz"),
    signatures=(b"SIMPLE  =",),
    options={"hdu": int | str},
)
