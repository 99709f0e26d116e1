"""Reads SciPy's sparse matrices as dense rows, without SciPy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.errors import SourceError
from transforms.sources.api import Slices
from transforms.sources.common.slices import on_all_axes, sliced_shape


@dataclass(frozen=True)
class SparseRows:
    """Holds a sparse matrix's values, sorted by row. Only the rows that are asked for are ever dense."""

    shape: tuple[int, int]
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def dense(self, slices: Slices) -> np.ndarray:
        rows, columns = on_all_axes(slices, self.shape)
        stored = slice(*np.searchsorted(self.rows, (rows.start, rows.stop)))
        inside = (columns.start <= self.columns[stored]) & (self.columns[stored] < columns.stop)
        result = np.zeros(sliced_shape((rows, columns)), self.values.dtype)
        places = self.rows[stored][inside] - rows.start, self.columns[stored][inside] - columns.start
        np.add.at(result, places, self.values[stored][inside])  # Repeated entries add up, as in SciPy.
        return result


def sparse_rows(kind: str, parts: Mapping[str, Any]) -> SparseRows:
    """Build SparseRows from the name of a SciPy format and the attributes of such a matrix."""
    if kind not in ("csr", "csc", "coo"):
        raise SourceError(f"it is a sparse matrix in the format '{kind}'. Save it after `tocsr()`.")
    try:
        height, width = map(int, parts["_shape" if "_shape" in parts else "shape"])
        values = _vector(parts["data"], "biufc")
        if kind == "coo":
            rows, columns = (
                _vector(axis, "iu") for axis in parts.get("coords") or (parts["row"], parts["col"])
            )
        else:
            starts, inner = _vector(parts["indptr"], "iu"), _vector(parts["indices"], "iu")
            counts = np.diff(starts)
            whole = len(counts) == (height if kind == "csr" else width) and starts[0] == 0
            if not whole or starts[-1] > len(values) or (starts < 0).any() or (counts < 0).any():
                raise ValueError("its index does not fit its values")
            outer = np.repeat(np.arange(len(counts)), counts)
            inner, values = inner[: len(outer)], values[: len(outer)]
            rows, columns = (outer, inner) if kind == "csr" else (inner, outer)
        for places, length in ((rows, height), (columns, width)):
            if (
                len(places) != len(values)
                or not 0 <= length < 2**63
                or ((places < 0) | (places >= length)).any()
            ):
                raise ValueError("an index lies outside it")
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise SourceError(
            f"it is a sparse matrix that is damaged or has not two axes ({error}). Save it again."
        ) from error
    order = slice(None) if kind == "csr" else np.argsort(rows, kind="stable")
    return SparseRows((height, width), rows[order], columns[order], values[order])


def _vector(array: Any, kinds: str) -> np.ndarray:
    if not isinstance(array, np.ndarray) or array.ndim != 1 or array.dtype.kind not in kinds:
        raise ValueError("a part of it is not a list of numbers")
    return np.asarray(array, np.int64 if kinds == "iu" else array.dtype.newbyteorder("="))
