"""Refuses partner files that list the same ids in different orders, since rows are joined by position."""

import itertools
from collections.abc import Sequence

from shardwright.errors import SourceError
from shardwright.example.schema import TEXT_DTYPES
from transforms.sources.base import Source

_FIRST_ROWS = 1000  # Only where these differ is the whole column read.


def check_same_order(paths: Sequence[str], sources: Sequence[Source]) -> None:
    for (_, first), (path, second) in itertools.combinations(zip(paths, sources, strict=True), 2):
        for name in [name for name in first.fields if _may_be_ids(first, name) and _may_be_ids(second, name)]:
            ours, theirs = _cells(first, name, _FIRST_ROWS), _cells(second, name, _FIRST_ROWS)
            if ours == theirs or len(set(ours)) < len(ours):
                continue
            if set(_cells(first, name)) == set(_cells(second, name)):
                raise SourceError(
                    f"its partner {path} has the same values of '{name}' in another order. Rows are joined "
                    "by position, so sort both by that column, or merge them into one file."
                )


def _may_be_ids(source: Source, name: str) -> bool:
    field = source.fields.get(name)
    if field is None or field.problem or len(field.shape) != 1 or len(source.fields) < 2:
        return False
    dtype = (*field.candidate_dtypes, field.dtype)[0]
    return dtype in TEXT_DTYPES or "int" in dtype


def _cells(source: Source, name: str, most: int | None = None) -> list[object]:
    rows = slice(*slice(most).indices(source.fields[name].shape[0] or 0)[:2])
    column = source.read({name: "string"}, (rows,))[name]
    return list(column.values.to_pylist() if column.is_text else column.values.astype(bytes).tolist())
