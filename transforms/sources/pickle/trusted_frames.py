"""Turns a real pandas DataFrame, from a trusted pickle, into the arrays of a MemorySource."""

import datetime
import decimal
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from transforms.sources.api import Field
from transforms.sources.common.arrow_columns import column_from_arrow, dtype_of, element_type, leaves
from transforms.sources.common.frames import column_name, name_columns
from transforms.sources.common.members import unreadable
from transforms.sources.common.memory import Annotated

_Entry = np.ndarray | Column | Field | Annotated
_FAULTS = (SourceError, pa.ArrowException, OverflowError, ValueError, TypeError)
_ARROW_OBJECTS = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, dict)


def frame_columns(frame: pd.DataFrame) -> dict[str, _Entry]:
    """Convert the columns and index levels, under the names that every other DataFrame reader gives them."""
    columns = [(column_name(label), values) for label, values in frame.items()]
    # By position: `get_level_values` would take a number for a level's name.
    numbered = frame.index.set_names([None] * frame.index.nlevels)
    levels = [(name, pd.Series(numbered.get_level_values(n))) for n, name in enumerate(frame.index.names)]
    named, hidden = name_columns(columns, levels)
    entries: dict[str, _Entry] = {}
    for name, values in named.items():
        try:
            found = dict(_entries(name, values))
        except _FAULTS as error:
            problem = str(error) if isinstance(error, SourceError) else f"it makes no array ({error})."
            found = {name: unreadable(problem, (len(frame),))}
        entries |= {leaf: Annotated(entry, hidden=name in hidden) for leaf, entry in found.items()}
    return entries


def _entries(name: str, series: pd.Series) -> Iterator[tuple[str, _Entry]]:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    elif isinstance(series.dtype, pd.PeriodDtype):
        series = series.astype("string")
    elif isinstance(series.dtype, pd.DatetimeTZDtype):
        series = series.dt.tz_convert(None)
    if not isinstance(series.dtype, np.dtype):
        yield from _from_arrow(name, pa.array(series.array))
        return
    values, absent = series.to_numpy(), series.isna().to_numpy()
    if values.dtype.kind != "O":
        yield name, Column.of(values, ~absent) if values.dtype.kind in "mM" and absent.any() else values
        return
    values = values.copy()
    values[absent] = None
    if not absent.all() and all(isinstance(value, _ARROW_OBJECTS) for value in values[~absent]):
        if len({getattr(value, "tzinfo", None) is None for value in values[~absent]}) > 1:
            raise SourceError("only some of its times have a time zone. Give one to all, or to none.")
        yield from _from_arrow(name, pa.array(_as_times(values, absent)))
    else:
        yield name, values


def _as_times(values: np.ndarray, absent: np.ndarray) -> Any:
    """Convert times with pandas: pyarrow drops nanoseconds, and the time of a datetime after a date."""
    kinds = set(map(type, values[~absent]))
    if any(issubclass(kind, datetime.datetime) for kind in kinds) and dict not in kinds:
        times = pd.to_datetime(values, utc=True).tz_convert(None)
    elif kinds <= {pd.Timedelta, datetime.timedelta}:
        times = pd.to_timedelta(values)
    else:
        return values
    # pandas 3 takes the finest unit among the values, and pandas 2 always nanoseconds.
    units = {getattr(value, "unit", "us") for value in values[~absent] if type(value) is not datetime.date}
    return times.as_unit(max(units, key=("s", "ms", "us", "ns").index))


def _from_arrow(name: str, array: Any) -> Iterator[tuple[str, _Entry]]:
    whole = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    for leaf, values in leaves(name, whole):
        if dtype_of(element_type(values.type)[0]) == "bytes":  # A Column would be taken for UTF-8.
            yield leaf, np.fromiter(values.to_pylist(), object, len(values))
        else:
            yield leaf, column_from_arrow(values)
