"""Serves a batch of Arrow columns as fields, for JSON, Arrow's own files and ROOT."""

import contextlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from shardwright.errors import SourceError, listed
from shardwright.example.columns import Column
from shardwright.format.meaning import Axis, Meaning
from transforms.sources.api import ArraySource, Field, Slices
from transforms.sources.arrow.lists import lengths_names, split_lists
from transforms.sources.common.arrow_columns import column_from_arrow, dtype_of, element_type
from transforms.sources.common.members import codes_as_units, unreadable
from transforms.sources.common.memory import cut, shared_shape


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
            if isinstance(whole, str):
                self.fields[leaf] = unreadable(whole)
                continue
            for name, array in split_lists(leaf, whole, wanted_names):
                twice = unreadable("more than one column has this name. Rename them.")
                self.fields[name] = twice if name in self.fields else self._add(name, array, first_row)

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        return {name: cut(self.columns[name], slices) for name in dtypes}

    def opener(self) -> None:
        return None

    def _add(self, name: str, array: Any, first_row: int) -> Field:
        try:
            element, shape = element_type(array.type)
            dtype, column = dtype_of(element), column_from_arrow(array, None, first_row)
        except SourceError as error:
            return unreadable(f"{error}{_advice_on_lists(name, array.type, error)}", (len(array),))
        self.columns[name] = column
        field = Field(dtype, (len(array), *shared_shape(column)), column.values.nbytes)
        return replace(field, optional=not column.presence.all(), variable_shape=None in shape)


def with_meanings(fields: dict[str, Field], schema: Any) -> dict[str, Field]:
    """Add what a schema says of its columns: the axes of tensors, and Hugging Face's names of classes."""
    found = {
        column.name: Meaning(axes=(Axis(), *map(Axis, column.type.dim_names)))
        for column in schema
        if getattr(column.type, "dim_names", None)
    }
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):  # Any other writer.
        for name, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
                units = codes_as_units(dict(enumerate(inner["names"])))
                found[name] = Meaning(units=units)
    return fields | {name: replace(fields[name], meaning=found[name]) for name in found.keys() & fields}


def _advice_on_lists(name: str, kind: Any, error: SourceError) -> str:
    """Return the recipe lines that keep lists which make no array, to follow the error's own text."""
    if "null inside" in str(error):
        return f" Or add `{name}/present: {{}}` to `features`: nulls are then zeros or empty text."
    lines = listed(f"`{other}: {{}}`" for other in lengths_names(name, kind))
    return f" Or add {lines} to `features`: the values are then stored flat." if lines else ""
