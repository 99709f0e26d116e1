"""Serves a batch of Arrow columns as fields, for JSON, Arrow's own files and ROOT."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from shardwright.errors import SourceError, listed
from shardwright.example.columns import Column
from transforms.sources.api import ArraySource, Field, Slices
from transforms.sources.common.arrow_columns import column_from_arrow, dtype_of, element_type, is_list
from transforms.sources.common.members import unreadable
from transforms.sources.common.memory import cut, shared_shape
from transforms.sources.parquet import nested


class ArrowBatch(ArraySource):
    """Holds equally long columns in memory.

    Args:
        leaves: Each column's name, with its array of values or lists, or with why it cannot be read.
        wanted_names: Lists that make no array are split as in Parquet, if their parts are named here.
        first_row: Its place in the file, for messages.
    """

    def __init__(self, leaves: Iterable[tuple[str, Any]], wanted_names: Collection[str], first_row: int = 0):
        self.fields: dict[str, Field] = {}
        self.columns: dict[str, Column] = {}
        for leaf, whole in leaves:
            for name, array in split_lists(leaf, whole, wanted_names):
                if name in self.fields:
                    array = "more than one column has this name. Rename them."
                is_problem = isinstance(array, str)
                self.fields[name] = unreadable(array) if is_problem else self._add(name, array, first_row)

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        return {name: cut(self.columns[name], slices) for name in dtypes}

    def opener(self) -> None:
        return None

    def _add(self, name: str, array: Any, first_row: int) -> Field:
        try:
            element, shape = element_type(array.type)
            dtype, column = dtype_of(element), column_from_arrow(array, None, first_row)
        except SourceError as error:
            return unreadable(f"{error}{advice_on_lists(name, array.type, error)}", (len(array),))
        self.columns[name] = column
        field = Field(dtype, (len(array), *shared_shape(column)), column.values.nbytes)
        return replace(field, optional=not column.presence.all(), variable_shape=None in shape)


def split_lists(name: str, array: Any, wanted_names: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Yield a column; before it, the lengths of its inner lists and its mask of nulls, if they are named."""
    if not isinstance(array, str) and is_list(array.type):
        lengths = nested.lengths_names(name, array.type)
        if any(other in wanted_names for other in lengths):
            for level, other in enumerate(lengths, 1):
                yield other, nested.lengths_at(level)(array)
            array = nested.flattened(array)
        if f"{name}/present" in wanted_names and nested.can_be_masked(array.type):
            yield f"{name}/present", nested.presence(array)
            array = nested.filled(array)
    yield name, array


def advice_on_lists(name: str, kind: Any, error: SourceError) -> str:
    """Return the recipe lines that keep lists which make no array, to follow the error's own text."""
    if "null inside" in str(error):
        return f" Or add `{name}/present: {{}}` to `features`: nulls are then zeros or empty text."
    lines = listed(f"`{other}: {{}}`" for other in nested.lengths_names(name, kind))
    return f" Or add {lines} to `features`: the values are then stored flat." if lines else ""
