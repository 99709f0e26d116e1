"""Serves derived fields beside stored ones, and hands sparse matrices to workers as their parts."""

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column, offsets_of
from transforms.sources.api import ArraySource, Field, Slices
from transforms.sources.cache import cache_fields
from transforms.sources.common.memory import MemorySource
from transforms.sources.conventions.derived import Derivation, Part, part
from transforms.sources.conventions.matrices import PARTS, ByColumns, ByRows, InMemory

SPARSE_ROWS = 1 << 27  # Of a matrix that is held in memory. Its row index then takes 1 GiB.

Opener = Callable[[], ArraySource]


class DerivedSource(ArraySource):
    """Reads `derived` fields through `stored`, or through `by_rows` for the matrices that were copied there.

    A source without an opener would be spilled field by field, which makes a matrix dense. So one that
    has a matrix spills itself to `scratch`, or else gives `open_again`, which starts from the file.
    """

    def __init__(
        self,
        stored: ArraySource,
        derived: Mapping[str, Derivation],
        scratch: str | None = None,
        open_again: Opener | None = None,
        by_rows: ArraySource | None = None,
    ) -> None:
        self._stored, self._by_rows = stored, by_rows
        self._derived = dict(derived)
        self._scratch, self._open_again = scratch, open_again
        self._lock = threading.Lock()
        self.guesses, self.counters, self.warnings = stored.guesses, stored.counters, stored.warnings

    @functools.cached_property
    def fields(self) -> Mapping[str, Field]:  # type: ignore[override]
        return {**self._stored.fields, **{name: how.field for name, how in self._derived.items()}}

    def read(self, dtypes: Mapping[str, str], box: Slices) -> dict[str, Column]:
        plain = {name: dtype for name, dtype in dtypes.items() if name not in self._derived}
        columns = self._stored.read(plain, box) if plain else {}
        for name in dtypes.keys() - plain.keys():
            copies = self._by_rows
            holder = copies if copies and f"{name}/indptr" in copies.fields else self._stored
            try:
                columns[name] = self._derivation(name).read(holder, box)
            except SourceError as error:
                raise SourceError(f"'{name}': {error}") from error
        return {name: columns[name] for name in dtypes}

    def opener(self) -> Opener | None:
        return self._opener

    def verify(self, names: list[str]) -> None:
        self._stored.verify(self._stored_names(names))

    def linked_files(self, names: list[str]) -> list[str]:
        return self._stored.linked_files(self._stored_names(names))

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for source in filter(None, (self._stored, self._by_rows)):
                stack.callback(source.close)

    def _derivation(self, name: str) -> Derivation:
        with self._lock:
            how = self._derived[name]
            if isinstance(how, ByColumns):
                how = self._derived[name] = InMemory(how.field, how.load(self._stored))
            return how

    def _stored_names(self, names: list[str]) -> list[str]:
        found = []
        for name in names:
            how = self._derived.get(name)
            parts = [] if how is None else [how, *vars(how).values()]
            found += [value.name for value in parts if isinstance(value, Part)] or [name]
        return [name for name in found if name in self._stored.fields]

    @functools.cached_property
    def _opener(self) -> Opener | None:
        open_stored, derived = self._stored.opener(), dict(self._derived)
        matrices = {
            name: how
            for name, how in derived.items()
            if isinstance(how, ByRows | ByColumns | InMemory) and not how.field.problem
        }
        # A hidden CSC matrix is seldom used, so it is loaded only by the workers that read it.
        to_copy = {
            name: how
            for name, how in matrices.items()
            if isinstance(how, InMemory) or (isinstance(how, ByColumns) and not self.fields[name].hidden)
        }
        if open_stored is None and not matrices:
            return None
        if (open_stored is None or to_copy) and self._scratch is None:
            return self._open_again
        if open_stored is None:
            names = {name for name, field in self._stored.fields.items() if not field.problem}
            open_stored = self._spill(self._stored, names - self._stored.matrices.keys(), "parts")
        open_by_rows = None
        if to_copy:
            copies = MemorySource(
                {key: array for name, how in to_copy.items() for key, array in self._parts(name, how).items()}
            )
            open_by_rows = self._spill(copies, set(copies.fields), "rows")
            for name, how in to_copy.items():
                derived[name] = ByRows(how.field, *(part(copies, f"{name}/{kind}") for kind in PARTS))
        return functools.partial(_reopen, open_stored, derived, open_by_rows)

    def _parts(self, name: str, how: ByColumns | InMemory) -> dict[str, np.ndarray]:
        matrix = how.load(self._stored)
        if matrix.shape[0] > SPARSE_ROWS:
            raise SourceError(
                f"'{name}' claims {matrix.shape[0]:,} rows, and the limit for a sparse matrix is "
                f"{SPARSE_ROWS:,}. Save it in several files."
            )
        indptr = offsets_of(np.bincount(matrix.rows, minlength=matrix.shape[0]))
        return {
            f"{name}/{kind}": a
            for kind, a in zip(PARTS, (matrix.values, matrix.columns, indptr), strict=True)
        }

    def _spill(self, source: ArraySource, names: set[str], kind: str) -> Opener:
        with cache_fields(source, names, f"{self._scratch}.{kind}") as spill:
            return spill.opener()


def _reopen(
    open_stored: Opener,
    derived: Mapping[str, Derivation],
    open_by_rows: Opener | None,
) -> ArraySource:
    source = DerivedSource(open_stored(), derived, by_rows=open_by_rows() if open_by_rows else None)
    source._opener = functools.partial(_reopen, open_stored, derived, open_by_rows)
    return source
