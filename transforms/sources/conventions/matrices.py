"""Finds sparse matrices that are stored as their parts, and reads them as dense rows."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column, offsets_of
from shardwright.format.meaning import Meaning
from transforms.sources.api import ArraySource, CopyToCache, Field, Slices
from transforms.sources.combined import Member, with_fields
from transforms.sources.common.members import field_of
from transforms.sources.common.memory import MemorySource
from transforms.sources.common.sparse import SparseRows, sparse_rows
from transforms.sources.conventions.derived import (
    Found,
    FromParts,
    StoredField,
    about,
    cell_axis,
    gene_axis,
    part,
    setting,
)

_INDPTR = re.compile(r"((.+)[/_.]|)indptr")
PARTS = ("data", "indices", "indptr")
SPARSE_ROWS = 1 << 27  # Of a matrix that is held in memory. Its row index then takes 1 GiB.


@dataclass(frozen=True)
class ByRows(FromParts):
    """Reads a CSR matrix. Only the parts of the rows that are asked for are fetched."""

    field: Field
    data: StoredField
    indices: StoredField
    indptr: StoredField

    def read(self, stored: ArraySource, slices: Slices) -> Column:
        rows = slices[0]
        starts = self.indptr.read(stored, (slice(rows.start, rows.stop + 1),)).values.astype(np.int64)
        first, last = int(starts[0]), int(starts[-1])
        if not 0 <= first <= last <= (self.data.field.shape[0] or 0) or (first and not rows.start):
            raise SourceError(f"'{self.indptr.name}' does not fit '{self.data.name}'. Save the matrix again.")
        parts = {
            "shape": (len(starts) - 1, self.field.shape[1]),
            "indptr": starts - first,
            "data": self.data.read(stored, (slice(first, last),)).values,
            "indices": self.indices.read(stored, (slice(first, last),)).values,
        }
        return Column.of(sparse_rows("csr", parts).dense((slice(0, len(starts) - 1), *slices[1:])))


@dataclass(frozen=True)
class ByColumns(FromParts):
    """Reads a CSC matrix. Any row may have a value anywhere in the parts, so all of them are loaded."""

    field: Field
    data: StoredField
    indices: StoredField
    indptr: StoredField

    def load(self, stored: ArraySource) -> SparseRows:
        parts = {name: getattr(self, name).whole(stored).values for name in PARTS}
        return sparse_rows("csc", {**parts, "shape": self.field.shape})


class LoadedMatrix(ArraySource):
    """Serves a sparse matrix from memory: a CSC one that `how` loads, or else one of `stored.matrices`."""

    def __init__(self, name: str, field: Field, stored: ArraySource, how: ByColumns | None) -> None:
        self.fields = {name: field}
        self._name, self._stored, self._how = name, stored, how
        self._needs = how.needs if how else []

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        return {self._name: Column.of(self._matrix.dense(slices))}

    def with_cache(self, names: list[str], copy: CopyToCache) -> ArraySource:
        """Cache the parts of its CSR form, which are far smaller than its dense rows."""
        matrix = self._matrix
        if matrix.shape[0] > SPARSE_ROWS:
            raise SourceError(
                f"'{self._name}' claims {matrix.shape[0]:,} rows, and the limit for a sparse matrix is "
                f"{SPARSE_ROWS:,}. Save it in several files."
            )
        indptr = offsets_of(np.bincount(matrix.rows, minlength=matrix.shape[0]))
        own = [f"{self._name}/{kind}" for kind in PARTS]
        parts = copy(MemorySource(dict(zip(own, (matrix.values, matrix.columns, indptr), strict=True))), own)
        by_rows = ByRows(self.fields[self._name], *(part(parts, name) for name in own))
        return with_fields(Member(parts), derived={self._name: by_rows})

    def verify(self, names: list[str]) -> None:
        self._stored.verify(self._needs)

    def linked_files(self, names: list[str]) -> list[str]:
        return self._stored.linked_files(self._needs) if names else []

    @functools.cached_property
    def _matrix(self) -> SparseRows:
        with about(self._name):
            return self._how.load(self._stored) if self._how else self._stored.matrices[self._name]


def find(source: ArraySource, found: Found) -> None:
    """Add a derived field for each set of `data`, `indices` and `indptr` arrays."""
    matches = (_INDPTR.fullmatch(name) for name in source.fields if name.endswith("indptr"))
    unsure = [name for match in matches if match and (name := _add(source, match[1], match[2] or "", found))]
    # A square matrix that does not state its format has that of the file's other matrices.
    others = {type(how) for name, how in found.derived.items() if name not in unsure}
    for name in unsure if others != {ByRows} else ():
        how = found.derived[name]
        assert isinstance(how, ByRows)
        found.derived[f"{name}/csc"] = by_columns = ByColumns(**vars(how))
        found.hidden.add(f"{name}/csc")
        ambiguity = (
            "it is a square sparse matrix that does not state its format. If it is CSR, write "
            f"`features: {{{name}: {{shape: [{how.field.shape[1]}]}}, ...}}`. If it is CSC, write "
            f"`features: {{{name}: {{from: {name}/csc}}, ...}}`."
        )
        if others == {ByColumns}:
            found.derived[name] = replace(
                by_columns, field=replace(how.field, meaning=Meaning(decoding="CSC"))
            )
        else:
            found.derived[name] = replace(
                how, field=replace(how.field, ambiguity=ambiguity, settled_by="shape")
            )


def _add(source: ArraySource, prefix: str, group: str, found: Found) -> str | None:
    """Add the matrix whose parts start with `prefix`. Returns its name if it may be CSR or CSC."""
    fields, name = source.fields, group or "matrix"
    names = [prefix + kind for kind in PARTS]
    if name in fields or not all(own in fields and len(fields[own].shape) == 1 for own in names):
        return None
    shape = setting(source, f"{prefix}shape", f"{group}@shape", f"{group}@h5sparse_shape")
    if not isinstance(shape, np.ndarray) or shape.dtype.kind not in "iu" or len(shape) != 2:
        return None
    height, width = shape.tolist()
    data, indices, indptr = (part(source, own) for own in names)
    steps = (indptr.field.shape[0] or 0) - 1
    stated = str(setting(source, f"{group}@encoding-type", f"{group}@h5sparse_format", f"{prefix}format"))
    by_rows = stated.startswith("csr") or (not stated.startswith("csc") and steps == height)
    is_sure = height != width or stated.startswith(("csr", "csc"))
    if f"{prefix}barcodes" in fields and steps == width:  # 10x keeps a column for each cell.
        genes = gene_axis(source, f"{prefix}features/id", f"{prefix}genes")
        found.axes[name], is_sure = (cell_axis(source, f"{prefix}barcodes"), genes), True
        height, width, by_rows = width, height, True
        about_genes = (f"{prefix}features/", f"{prefix}gene")
        found.hidden.update(other for other in fields if other.startswith(about_genes))
    problem = data.field.problem or indices.field.problem or indptr.field.problem
    if not problem and (
        min(height, width) < 0
        or steps != (height if by_rows else width)
        or data.field.shape != indices.field.shape
        or data.field.dtype in ("string", "bytes")
        or not all("int" in index.field.dtype for index in (indices, indptr))
    ):
        problem = f"its sparse parts do not make a matrix of the shape {height} x {width}. Save it again."
    unwritten = data.field.ambiguity or indices.field.ambiguity or indptr.field.ambiguity
    field = field_of(np.dtype("u1" if problem else data.field.dtype), (max(height, 0), max(width, 0)))
    field = replace(field, problem=problem or field.problem, ambiguity=unwritten)
    found.derived[name] = (ByRows if by_rows else ByColumns)(field, data, indices, indptr)
    found.hidden.update((*names, f"{prefix}shape", f"{prefix}format"))
    return None if is_sure or problem or unwritten else name
