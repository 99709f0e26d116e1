"""Opens a Parquet file. Lists are arrays, and a struct's members are fields named `outer/inner`."""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from transforms.sources.base import PARSED_DTYPES, Box, Field, ReadOptions, Source
from transforms.sources.common.arrow_columns import column_from_arrow, dtype_of, element_type, leaves
from transforms.sources.common.memory import cut
from transforms.sources.csv.cells import CellError, Cells
from transforms.sources.csv.numerals import Notation
from transforms.sources.parquet.batches import BatchReader

# A row group can only be decoded from its start. One above this size is decoded once, not by each worker.
SEEKABLE_GROUP_BYTES = 256 << 20

_SAMPLED_ROWS = 256
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class ParquetSource(Source):
    def __init__(
        self,
        path: str,
        fields: Mapping[str, Field],
        origins: Mapping[str, str],
        reader: BatchReader | None = None,
    ) -> None:
        """Open a Parquet file. `origins` gives the top-level column that each field is part of."""
        self.fields = fields
        self._path = path
        self._origins = origins
        self._reader = reader or BatchReader(path)

    def read(self, dtypes: Mapping[str, str], box: Box) -> dict[str, Column]:
        parts: dict[str, list[Column]] = {name: [] for name in dtypes}
        columns = [self._origins[name] for name in dtypes]
        for row, arrays in _leaf_batches(self._reader, columns, box[0].start, box[0].stop):
            for name, dtype in dtypes.items():
                column = self._convert(name, dtype, arrays[name], row)
                parts[name].append(cut(column, (slice(0, len(column)), *box[1:])) if len(column) else column)
        return {name: Column.concatenate(columns) for name, columns in parts.items()}

    def opener(self) -> Callable[[], Source] | None:
        if any(group.total_byte_size > SEEKABLE_GROUP_BYTES for group in self._reader.groups):
            return None
        return functools.partial(ParquetSource, self._path, self.fields, self._origins)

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


def open_source(path: str, options: ReadOptions) -> Source:
    with contextlib.closing(BatchReader(path)) as reader:
        found = [
            (top.name, *leaf) for top in reader.schema for leaf in leaves(top.name, pa.nulls(0, top.type))
        ]
        origins = {name: top for top, name, _ in found}
        names, tops = Counter(name for _, name, _ in found), Counter(reader.schema.names)
        nulls, sizes = _statistics(reader)
        fields = {}
        for top, name, empty in found:
            try:
                if names[name] > 1 or tops[top] > 1:
                    raise SourceError("more than one column has this name. Rename them.")
                fields[name] = _declared(name, empty.type, reader, nulls.get(top) != 0, sizes[top])
            except SourceError as error:
                fields[name] = Field("bytes", (reader.rows,), 0, problem=str(error))
        readable = {name: field for name, field in fields.items() if field.problem is None}
        # Only the rows show the shape of lists, and the gaps that the writer did not count.
        unknown = {name: field for name, field in readable.items() if nulls.get(name) is None}
        texts = {name: field for name, field in readable.items() if field.dtype in ("string", "bytes")}
        fields |= _with_sampled_sizes(texts, origins, reader) | _measured(unknown, origins, reader)
    return ParquetSource(path, fields, origins, reader)


def _declared(name: str, kind: Any, reader: BatchReader, optional: bool, stored_bytes: int) -> Field:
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
        return replace(field, candidate_dtypes=() if shape else ("string",), warning=warning)
    return field


def _with_sampled_sizes(
    fields: Mapping[str, Field], origins: Mapping[str, str], reader: BatchReader
) -> dict[str, Field]:
    """Correct the fields' sizes from a sample: repetitive text is much larger in memory than in the file."""
    rows = min(reader.rows, _SAMPLED_ROWS)
    sizes: Counter[str] = Counter()
    for _, arrays in _leaf_batches(reader, [origins[name] for name in fields], 0, rows):
        sizes.update({name: arrays[name].nbytes for name in fields})
    return {
        name: replace(field, nbytes=max(field.nbytes, sizes[name] * reader.rows // max(1, rows)))
        for name, field in fields.items()
    }


def _measured(
    fields: Mapping[str, Field], origins: Mapping[str, str], reader: BatchReader
) -> dict[str, Field]:
    found = {name: replace(field, nbytes=0, optional=False) for name, field in fields.items()}
    lengths: dict[str, list[set[int]]] = {
        name: [set() for _ in field.shape[1:]] for name, field in fields.items()
    }
    for row, arrays in _leaf_batches(reader, [origins[name] for name in fields], 0, reader.rows):
        for name, field in found.items():
            try:
                column = column_from_arrow(arrays[name], None, row)
            except SourceError as error:
                found[name] = replace(field, problem=field.problem or str(error))
                continue
            shapes = column.shapes[column.presence]
            for axis, seen in enumerate(lengths[name]):
                seen.update(np.unique(shapes[:, axis])[:2].tolist())
                shapes = shapes[shapes[:, axis] > 0]  # An empty list says nothing of the axes inside it.
            optional = field.optional or column.present is not None
            found[name] = replace(field, nbytes=field.nbytes + column.values.nbytes, optional=optional)
    for name, field in found.items():
        axes = zip(lengths[name], field.shape[1:], strict=True)
        shape = [seen.pop() if len(seen) == 1 else declared for seen, declared in axes]
        found[name] = replace(field, shape=(reader.rows, *shape), variable_shape=None in field.shape)
    return found


def _leaf_batches(
    reader: BatchReader, columns: Sequence[str], start: int, stop: int
) -> Iterator[tuple[int, dict[str, Any]]]:
    wanted = tuple(dict.fromkeys(columns))
    for row, batch in reader.batches(wanted, start, stop):
        yield row, dict(leaf for column in wanted for leaf in leaves(column, batch[column]))


def _statistics(reader: BatchReader) -> tuple[dict[str, int | None], Counter[str]]:
    """Return the number of nulls in each stored column, if its writer counted them, and its size."""
    nulls: dict[str, int | None] = {}
    sizes: Counter[str] = Counter()
    for group in reader.groups:
        for chunk in map(group.column, range(group.num_columns)):
            name, statistics = chunk.path_in_schema, chunk.statistics
            before = nulls.get(name, 0)
            counted = before is not None and statistics is not None and statistics.has_null_count
            nulls[name] = before + statistics.null_count if counted else None
            sizes[name] += chunk.total_uncompressed_size
    return nulls, sizes
