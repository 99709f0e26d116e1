"""Finds the sizes, shapes and nulls of a Parquet file's fields: from its footer, or else from its rows."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError
from transforms.sources.api import Field
from transforms.sources.common.arrow_columns import column_from_arrow
from transforms.sources.parquet.reader import Origin, Reader

_SAMPLED_ROWS = 256
_COUNTS_NULL_LISTS = re.compile(r"parquet-cpp-arrow version ([7-9]|\d\d+)\.")


def with_sampled_sizes(
    fields: Mapping[str, Field], origins: Mapping[str, Origin], reader: Reader
) -> dict[str, Field]:
    """Correct the fields' sizes from a sample: repetitive text is much larger in memory than in the file."""
    rows = min(reader.rows, _SAMPLED_ROWS)
    sizes: Counter[str] = Counter()
    for name, _, array in reader.arrays({name: origins[name] for name in fields}, 0, rows):
        sizes[name] += array.nbytes
    return {
        name: replace(field, nbytes=max(field.nbytes, sizes[name] * reader.rows // max(1, rows)))
        for name, field in fields.items()
    }


def measured(fields: Mapping[str, Field], origins: Mapping[str, Origin], reader: Reader) -> dict[str, Field]:
    """Find the fields' shapes, sizes and nulls, by reading as many of their rows as that takes."""
    found = {name: replace(field, nbytes=0, optional=False) for name, field in fields.items()}
    lengths: dict[str, list[set[int]]] = {
        name: [set() for _ in field.shape[1:]] for name, field in fields.items()
    }
    rows, paths = reader.rows, [column.path for column in reader.metadata.schema]
    counted = {name: size for name in fields if (size := _counted_bytes(origins[name], reader, paths))}
    for is_counted in (True, False):
        some = {name: origins[name] for name in fields if (name in counted) == is_counted}
        for name, row, array in reader.arrays(some, 0, rows):
            found[name] = _with_batch(found[name], lengths[name], array, row)
            # Of lists that the footer accounts for, it is only unknown whether they differ in length.
            if is_counted and all(len(lengths[other][0]) > 1 for other in counted):
                break
    for name, field in found.items():
        axes = zip(lengths[name], field.shape[1:], strict=True)
        shape = [seen.pop() if len(seen) == 1 else declared for seen, declared in axes]
        nbytes = counted.get(name, field.nbytes)
        found[name] = replace(field, shape=(rows, *shape), nbytes=nbytes, variable_shape=None in field.shape)
    return found


def _with_batch(field: Field, lengths: list[set[int]], array: Any, row: int) -> Field:
    """Add a batch to what is known of a field, and to the `lengths` that were seen on each axis."""
    try:
        column = column_from_arrow(array, None, row)
    except SourceError as error:
        return replace(field, problem=field.problem or str(error))
    shapes = column.shapes if column.present is None else column.shapes[column.present]
    for axis, seen in enumerate(lengths):
        seen.update(np.unique(shapes[:, axis])[:2].tolist())
        shapes = shapes[shapes[:, axis] > 0]  # An empty list says nothing of the axes inside it.
    optional = field.optional or column.present is not None
    return replace(field, nbytes=field.nbytes + column.values.nbytes, optional=optional)


def _counted_bytes(origin: Origin, reader: Reader, paths: list[str]) -> int | None:
    """Return the size of plain lists of numbers, if the footer shows that they have no null.

    Writers differ in what they count as a null within lists, so only those known to count all are believed.
    """
    kind = reader.schema.field(origin.column).type
    is_plain = isinstance(kind, pa.ListType | pa.LargeListType) and not origin.companions
    if not is_plain or not (pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)):
        return None
    path = f"{origin.column}.list.{kind.value_field.name}"
    if paths.count(path) != 1 or not _COUNTS_NULL_LISTS.match(reader.writer):
        return None
    position = paths.index(path)
    can_be_null = reader.metadata.schema.column(position).max_definition_level > 1
    elements = 0
    for chunk in (group.column(position) for group in reader.groups):
        counts = chunk.statistics  # They count an empty list as a null.
        if counts is None or not counts.has_null_count or (counts.null_count and can_be_null):
            return None
        elements += chunk.num_values - counts.null_count
    return int(elements * kind.value_type.byte_width)


def statistics(reader: Reader) -> tuple[dict[str, int | None], Counter[str]]:
    """Return the number of nulls in each stored column, if its writer counted them, and its size."""
    nulls: dict[str, int | None] = {}
    sizes: Counter[str] = Counter()
    for chunk in reader.chunks():
        name, counts = chunk.path_in_schema, chunk.statistics
        before = nulls.get(name, 0)
        counted = before is not None and counts is not None and counts.has_null_count
        nulls[name] = before + counts.null_count if counted else None
        sizes[name] += chunk.total_uncompressed_size
    return nulls, sizes
