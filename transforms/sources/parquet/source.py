"""Opens a Parquet file. Lists are arrays, and a struct's members are fields named `outer/inner`."""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError, listed
from shardwright.example.columns import Column, as_numpy
from transforms.sources.api import PARSED_DTYPES, ArraySource, Field, ReadOptions, Slices
from transforms.sources.common.arrow_columns import (
    column_from_arrow,
    dtype_of,
    element_type,
    is_list,
    leaves,
)
from transforms.sources.common.memory import cut
from transforms.sources.csv.cells import CellError, Cells
from transforms.sources.csv.numerals import Notation
from transforms.sources.parquet import nested
from transforms.sources.parquet.batches import BatchReader, decoding
from transforms.sources.parquet.measuring import measured, statistics, with_sampled_sizes
from transforms.sources.parquet.origins import FieldOrigin, FieldReader

# A row group can only be decoded from its start. One above this size is decoded once, not by each worker.
SEEKABLE_GROUP_BYTES = 256 << 20

_COMPARED_ROWS = 4096
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class ParquetSource(ArraySource):
    def __init__(
        self,
        path: str,
        fields: Mapping[str, Field],
        origins: Mapping[str, FieldOrigin],
        file: FieldReader | None = None,
    ) -> None:
        self.fields = fields
        self._origins = origins
        self._file = file or FieldReader(path)

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        parts: dict[str, list[Column]] = {name: [] for name in dtypes}
        origins = {name: self._origins[name] for name in dtypes}
        for name, row, array in self._file.arrays(origins, slices[0].start, slices[0].stop):
            column = self._convert(name, dtypes[name], array, row)
            parts[name].append(cut(column, (slice(0, len(column)), *slices[1:])) if len(column) else column)
        return {name: Column.concatenate(columns) for name, columns in parts.items()}

    def opener(self) -> Callable[[], ArraySource] | None:
        if any(group.total_byte_size > SEEKABLE_GROUP_BYTES for group in self._file.reader().groups):
            return None
        return functools.partial(ParquetSource, self._file.path, self.fields, self._origins)

    def verify(self, names: list[str]) -> None:
        for name in names:
            if lacking := [other for other in self._origins[name].companions if other not in names]:
                cause = (
                    "hold nulls, which are stored as zeros or empty text. To tell them from values"
                    if lacking == [f"{name}/present"]
                    else "are uneven, and are stored as one flat list. To keep their structure"
                )
                lines = ", ".join(f"{other}: {{}}" for other in lacking)
                raise SourceError(f"the lists of '{name}' {cause}, add `{lines}` to `features`.")

    def close(self) -> None:
        self._file.close()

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
    with contextlib.closing(FieldReader(path)) as file:
        reader = file.reader()
        found, coarse = _leaf_types(reader), _leaf_types(file.reader("us") if _has_int96(reader) else reader)
        names, tops = Counter(name for _, name, _ in found), Counter(reader.schema.names)
        with decoding():
            nulls, sizes = statistics(reader)
        fields, origins, kinds = {}, {}, {}
        for (top, name, kind), (_, _, coarse_kind) in zip(found, coarse, strict=True):
            origins[name] = FieldOrigin(top, name)
            try:
                if names[name] > 1 or tops[top] > 1:
                    raise SourceError("more than one column has this name. Rename them.")
                if kind != coarse_kind:
                    origins[name] = _with_int96_unit(origins[name], file)
                stored = coarse_kind if origins[name].int96_unit == "us" else kind
                fields[name] = _declared(name, stored, reader, nulls.get(top) != 0, sizes[top])
                if reader.rows and (nulls.get(name) == reader.rows or pa.types.is_null(stored)):
                    fields[name] = replace(fields[name], is_blank=True)
                kinds[name] = stored
            except SourceError as error:
                fields[name] = Field("bytes", (reader.rows,), 0, problem=str(error))
        # Only the rows show the shape of lists, and the gaps that the writer did not count.
        unknown = {name: fields[name] for name in kinds if nulls.get(name) is None}
        texts = {name: fields[name] for name in kinds if fields[name].dtype in ("string", "bytes")}
        fields |= with_sampled_sizes(texts, origins, file) | measured(unknown, origins, file)
        notices, split = [], {}
        for name, kind in kinds.items():
            problem = fields[name].problem
            if is_list(kind) and (parts := _parts(origins[name], kind, problem, file, options)):
                if any(other in fields for other in parts if other != name):
                    continue
                origins |= parts
                for part, origin in parts.items():
                    empty = functools.reduce(lambda array, step: step(array), origin.steps, pa.nulls(0, kind))
                    split[part] = _declared(part, empty.type, reader, True, 0)
                notices.append(f"the lists of '{name}' make no single array, so they are {listed(parts)}.")
        fields |= measured(split, origins, file)
    source = ParquetSource(path, fields, origins, file)
    source.notices = notices
    return source


def _leaf_types(reader: BatchReader) -> list[tuple[str, str, Any]]:
    """List the top-level column, the name and the type of each leaf."""
    return [
        (top.name, name, empty.type)
        for top in reader.schema
        for name, empty in leaves(top.name, pa.nulls(0, top.type))
    ]


def _has_int96(reader: BatchReader) -> bool:
    schema = reader.metadata.schema
    return any(schema.column(position).physical_type == "INT96" for position in range(len(schema)))


def _with_int96_unit(origin: FieldOrigin, file: FieldReader) -> FieldOrigin:
    """Choose microseconds for INT96 times outside the years 1677 to 2262, where nanoseconds would wrap."""

    def counts(unit: str) -> Iterator[np.ndarray]:
        own, rows = {"": replace(origin, int96_unit=unit)}, file.reader().rows
        for start in range(0, rows, _COMPARED_ROWS):
            arrays = file.arrays(own, start, min(rows, start + _COMPARED_ROWS))
            times = pa.concat_arrays([nested.flattened(array).flatten() for _, _, array in arrays])
            yield as_numpy(times.drop_null().view(pa.int64()))

    if not any((np.abs(batch) >= np.iinfo(np.int64).max // 1000).any() for batch in counts("us")):
        return origin
    # Both readings wrap alike.
    if any((fine != coarse * 1000).any() for fine, coarse in zip(counts("ns"), counts("us"), strict=True)):
        raise SourceError(
            "it has both nanoseconds and times outside the years 1677 to 2262, which no 64-bit time holds. "
            "Save it with microseconds, or with nulls for the far times."
        )
    return replace(origin, int96_unit="us")


def _parts(
    origin: FieldOrigin, kind: Any, problem: str | None, file: FieldReader, options: ReadOptions
) -> dict[str, FieldOrigin]:
    """Split a column of lists into values, lengths and a mask, if it is uneven or the recipe names those."""
    name = origin.leaf
    lengths, mask = nested.lengths_names(name, kind), f"{name}/present"
    is_ragged = any(other in options.wanted_names for other in lengths)
    has_nulls = mask in options.wanted_names
    for array in file.all_arrays(origin) if problem else ():
        has_nulls |= nested.flattened(array).flatten().null_count > 0
        try:
            column_from_arrow(nested.presence(array))
        except SourceError:
            is_ragged = True
    steps: tuple[nested.ArrayStep, ...] = (nested.flattened,) if is_ragged else ()
    others = {
        other: replace(origin, steps=(nested.lengths_at(level),))
        for level, other in enumerate(lengths if is_ragged else (), 1)
    }
    if has_nulls and nested.can_be_masked(kind):
        others[mask] = replace(origin, steps=(*steps, nested.presence))
        steps += (nested.filled,)
    return others and {name: replace(origin, steps=steps, companions=tuple(others)), **others}


def _declared(name: str, kind: Any, reader: BatchReader, optional: bool, stored_bytes: int) -> Field:
    """Describe a field from its Arrow type alone, without reading a row."""
    element, shape = element_type(kind)
    dtype = dtype_of(element)
    field = Field(
        dtype,
        (reader.rows, *shape),
        max(stored_bytes, reader.rows * 8),
        optional=optional,
        chunks=(max(1, reader.groups[0].num_rows),) if reader.groups else (),
        hidden=_PANDAS_INDEX.fullmatch(name) is not None,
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
