"""Opens a Parquet file. Lists are arrays, and a struct's members are fields named `outer/inner`."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError, listed
from shardwright.example.columns import Column, as_numpy
from transforms.sources.api import PARSED_DTYPES, ArraySource, Field, ReadOptions, Slices, decoding
from transforms.sources.arrow import PANDAS_INDEX, lists
from transforms.sources.arrow.batch import with_meanings
from transforms.sources.common.arrow_columns import column_from_arrow, dtype_of, element_type, leaves
from transforms.sources.common.memory import cut
from transforms.sources.csv.cells import CellError, Cells
from transforms.sources.csv.numerals import Notation
from transforms.sources.parquet.measuring import measured, statistics, with_sampled_sizes
from transforms.sources.parquet.reader import Origin, Reader

# A row group can only be decoded from its start. One above this size is decoded once, not by each worker.
SEEKABLE_GROUP_BYTES = 256 << 20

_COMPARED_ROWS = 4096


class ParquetSource(ArraySource):
    def __init__(
        self,
        path: str,
        fields: Mapping[str, Field],
        origins: Mapping[str, Origin],
        reader: Reader | None = None,
    ) -> None:
        self.fields, self._origins, self._reader = fields, origins, reader or Reader(path)

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        parts: dict[str, list[Column]] = {name: [] for name in dtypes}
        origins = {name: self._origins[name] for name in dtypes}
        for name, row, array in self._reader.arrays(origins, slices[0].start, slices[0].stop):
            column = self._convert(name, dtypes[name], array, row)
            parts[name].append(cut(column, (slice(0, len(column)), *slices[1:])) if len(column) else column)
        return {name: Column.concatenate(columns) for name, columns in parts.items()}

    def opener(self) -> Callable[[], ArraySource] | None:
        if any(group.total_byte_size > SEEKABLE_GROUP_BYTES for group in self._reader.groups):
            return None
        return functools.partial(ParquetSource, self._reader.path, self.fields, self._origins)

    def verify(self, names: list[str]) -> None:
        for name in names:
            origin = self._origins[name]
            if name == origin.leaf and (lacking := [each for each in origin.companions if each not in names]):
                cause = (
                    "hold nulls, which are stored as zeros or empty text. To tell them from values"
                    if lacking == [f"{name}/present"]
                    else "are uneven, and are stored as one flat list. To keep their structure"
                )
                lines = ", ".join(f"{other}: {{}}" for other in lacking)
                raise SourceError(f"the lists of '{name}' {cause}, add `{lines}` to `features`.")

    def close(self) -> None:
        self._reader.close()

    def _convert(self, name: str, dtype: str, array: Any, row: int) -> Column:
        field = self.fields[name]
        try:
            if not field.candidate_dtypes:
                return column_from_arrow(array, field.shape[1:], row)
            return Cells(array.cast(pa.large_string()).fill_null(""), [""]).read(dtype, Notation())
        except CellError as error:
            raise SourceError(
                f"row {row + error.row}, column '{name}': {error.text} is not a value of type {dtype}. "
                "Ask for another dtype."
            ) from None
        except SourceError as error:
            raise SourceError(f"column '{name}': {error}") from None


def open_source(path: str, options: ReadOptions) -> ArraySource:
    with contextlib.closing(Reader(path)) as reader:
        found = [
            (Origin(top.name, name), empty)
            for top in reader.schema
            for name, empty in leaves(top.name, pa.nulls(0, top.type))
        ]
        names, tops = Counter(origin.leaf for origin, _ in found), Counter(reader.schema.names)
        with decoding("Parquet file"):
            nulls, sizes = statistics(reader)
        has_int96 = any(column.physical_type == "INT96" for column in reader.metadata.schema)
        fields, origins, empties = {}, {}, {}
        for origin, empty in found:
            top, name = origin.column, origin.leaf
            origins[name] = origin
            try:
                if names[name] > 1 or tops[top] > 1:
                    raise SourceError("more than one column has this name. Rename them.")
                field = _declared(name, empty.type, reader, nulls.get(top) != 0, sizes[top])
                if has_int96 and field.dtype == "datetime64[ns]" and _needs_microseconds(origin, reader):
                    origins[name], field = (
                        origin._replace(int96_unit="us"),
                        replace(field, dtype="datetime64[us]"),
                    )
                is_blank = reader.rows > 0 and (nulls.get(name) == reader.rows or empty.type == pa.null())
                fields[name], empties[name] = replace(field, is_blank=is_blank), empty
            except SourceError as error:
                fields[name] = Field("bytes", (reader.rows,), 0, problem=str(error))
        # Only the rows show the shape of lists, and the gaps that the writer did not count.
        unknown = {name: fields[name] for name in empties if nulls.get(name) is None}
        texts = {name: fields[name] for name in empties if fields[name].dtype in ("string", "bytes")}
        fields |= with_sampled_sizes(texts, origins, reader) | measured(unknown, origins, reader)
        notices, split = [], dict[str, Field]()
        for name, empty in empties.items():
            needed = _needed_companions(origins[name], reader) if fields[name].problem else []
            parts = dict(lists.split_lists(name, empty, (*options.wanted_names, *needed)))
            companions = tuple(other for other in parts if other != name)
            if companions and fields.keys().isdisjoint(companions):
                split |= {other: _declared(other, parts[other].type, reader, True, 0) for other in parts}
                split[name] = replace(split[name], dtype=fields[name].dtype)
                origins |= dict.fromkeys(parts, origins[name]._replace(companions=companions))
                shown = listed([name, *companions])
                notices.append(f"the lists of '{name}' make no single array, so they are {shown}.")
        fields |= measured(split, origins, reader)
    source = ParquetSource(path, with_meanings(fields, reader.schema), origins, reader)
    source.notices = notices
    return source


def _needs_microseconds(origin: Origin, reader: Reader) -> bool:
    """Return True for INT96 times outside the years 1677 to 2262, where nanoseconds would wrap."""

    def counts(unit: str) -> Iterator[np.ndarray]:
        own = {origin.leaf: origin._replace(int96_unit=unit)}
        for start in range(0, reader.rows, _COMPARED_ROWS):
            arrays = reader.arrays(own, start, min(reader.rows, start + _COMPARED_ROWS))
            times = pa.concat_arrays([lists.flattened(array).flatten() for _, _, array in arrays])
            if times.type.unit != unit:  # This column is not INT96.
                return
            yield as_numpy(times.drop_null().view(pa.int64()))

    if not any((np.abs(batch) >= np.iinfo(np.int64).max // 1000).any() for batch in counts("us")):
        return False
    # Both readings wrap alike.
    if any((fine != coarse * 1000).any() for fine, coarse in zip(counts("ns"), counts("us"), strict=True)):
        raise SourceError(
            "it has both nanoseconds and times outside the years 1677 to 2262, which no 64-bit time holds. "
            "Save it with microseconds, or with nulls for the far times."
        )
    return True


def _needed_companions(origin: Origin, reader: Reader) -> list[str]:
    """Name the lengths of a column's lists if they are uneven, and its mask if they hold nulls."""
    name, needed = origin.leaf, set()
    for _, _, array in reader.arrays({name: origin}, 0, reader.rows):
        if lists.flattened(array).flatten().null_count:
            needed.add(f"{name}/present")
        try:
            column_from_arrow(lists.presence(array))
        except SourceError:
            needed.update(lists.lengths_names(name, array.type))
    return list(needed)


def _declared(name: str, kind: Any, reader: Reader, optional: bool, stored_bytes: int) -> Field:
    """Describe a field from its Arrow type alone, without reading a row."""
    element, shape = element_type(kind)
    dtype = dtype_of(element)
    field = Field(
        dtype,
        (reader.rows, *shape),
        max(stored_bytes, reader.rows * 8),
        optional=optional,
        chunks=(max(1, reader.groups[0].num_rows),) if reader.groups else (),
        hidden=PANDAS_INDEX.fullmatch(name) is not None,
    )
    if pa.types.is_null(element) and not shape:
        return replace(field, candidate_dtypes=PARSED_DTYPES)
    if pa.types.is_decimal(element) and dtype == "string":
        fix = "" if shape else " Give the feature `dtype: float64` to round them."
        warning = f"its decimals have more digits than a float holds, so they are read as text.{fix}"
        return replace(
            field, candidate_dtypes=() if shape else ("string",), warning=warning, settled_by="dtype"
        )
    return field
