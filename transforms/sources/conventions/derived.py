"""Defines a field that is made from stored ones."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, cast

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.format.meaning import Axis, Labels
from transforms.sources.api import ArraySource, Field, Slices


class FromParts:
    """A base for derivations whose attributes of type StoredField name all the fields that they read."""

    @property
    def needs(self) -> list[str]:
        return [value.name for value in vars(self).values() if isinstance(value, StoredField)]


@dataclass(frozen=True)
class Named:
    """Puts the name of a derived field into the errors of its derivation."""

    name: str
    how: Any

    @property
    def field(self) -> Field:
        return cast(Field, self.how.field)

    @property
    def needs(self) -> list[str]:
        return list(self.how.needs)

    def read(self, stored: ArraySource, slices: Slices) -> Column:
        with about(self.name):
            return cast(Column, self.how.read(stored, slices))


@contextlib.contextmanager
def about(name: str) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        raise SourceError(f"'{name}': {error}") from error


@dataclass
class Found:
    """Collects what the conventions make of a file."""

    derived: dict[str, Any] = field(default_factory=dict)  # Each a DerivedField, or a CSC matrix.
    hidden: set[str] = field(default_factory=set)  # Parts, and what describes no sample.
    axes: dict[str, tuple[Axis, ...]] = field(default_factory=dict)  # Of stored and derived fields.
    dropped: set[str] = field(default_factory=set)  # References that a derivation stands for.


@dataclass(frozen=True)
class StoredField:
    """Names a stored field with what is needed to read it, so that no worker lists the file again."""

    name: str
    field: Field

    def read(self, stored: ArraySource, slices: Slices) -> Column:
        if self.field.problem:
            raise SourceError(f"'{self.name}' cannot be read: {self.field.problem}")
        return stored.read({self.name: self.field.dtype}, slices)[self.name]

    def whole(self, stored: ArraySource) -> Column:
        return self.read(stored, tuple(slice(0, length) for length in self.field.shape[:1]))


def part(source: ArraySource, name: str) -> StoredField:
    return StoredField(name, source.fields[name])


def cell_axis(source: ArraySource, *names: str) -> Axis:
    """Label the rows of a single-cell matrix. Each file has its own cells, so their ids are coordinates."""
    labels = _labels(source, names)
    return Axis("obs", labels and replace(labels, order="unordered"))


def gene_axis(source: ArraySource, *names: str) -> Axis:
    return Axis("var", _labels(source, names), is_channels=True)


def _labels(source: ArraySource, names: tuple[str, ...]) -> Labels | None:
    """Read the first of some vectors that exists."""
    for name in names:
        found = source.fields.get(name)
        if found and not found.problem and len(found.shape) == 1:
            values = part(source, name).whole(source).values
            return Labels.of(values if hasattr(values, "dtype") else values.to_numpy(zero_copy_only=False))
    return None


def setting(source: ArraySource, *names: str) -> Any:
    """Read the first of some small arrays or attributes that exists: text as str, numbers as an array."""
    for name in names:
        found = source.fields.get(name)
        if found and not found.problem and None not in found.shape and found.nbytes < 1024:
            values = part(source, name).whole(source).values
            return (
                values if hasattr(values, "dtype") else b"".join(values.to_pylist()).decode(errors="replace")
            )
    return None
