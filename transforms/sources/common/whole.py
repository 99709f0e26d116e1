"""Makes columns that stand for a whole field, or for rows that it lacks."""

import math

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.example.schema import TEXT_DTYPES
from transforms.sources.api import ArraySource, Field


def as_one_sample(source: ArraySource, name: str, field: Field, dtype: str) -> Column:
    shape = field.shape
    if not shape:
        return source.read({name: dtype}, ())[name]
    rows = source.read({name: dtype}, (slice(0, shape[0]),))[name]
    if rows.shape is None:
        raise SourceError(
            f"the rows of '{name}' differ in length, so they make no one array. Take them as rows."
        )
    if rows.present is not None and not rows.present.all():
        place = source.locate(int(rows.presence.argmin()))
        raise SourceError(f"{place}: '{name}' has no value, and an array cannot have a gap. Fill it in.")
    inner = rows.shape if len(rows) else tuple(length or 0 for length in shape[1:])
    return Column.uniform(rows.values, 1, (len(rows), *inner))


def absent_rows(field: Field, count: int) -> Column:
    shape = tuple(length or 0 for length in field.shape[1:])
    size = count * math.prod(shape)
    is_text = field.dtype in TEXT_DTYPES
    values = pa.array([b""] * size, pa.large_binary()) if is_text else np.zeros(size, field.dtype)
    return Column.uniform(values, count, shape, np.zeros(count, bool))
