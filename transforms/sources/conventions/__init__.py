"""Gives arrays the meaning that a convention gives them: sparse parts, AnnData and netCDF."""

from collections.abc import Callable
from dataclasses import replace

from transforms.sources.api import ArraySource, ReadOptions
from transforms.sources.conventions import anndata, matrices
from transforms.sources.conventions.derived import Derivation, Found
from transforms.sources.conventions.source import DerivedSource


def interpreted(
    source: ArraySource, options: ReadOptions, open_again: Callable[[], ArraySource]
) -> ArraySource:
    """Add the fields that conventions make of a file's arrays. A file that has none is returned as it is."""
    found = Found()
    matrices.find(source, found)
    anndata.find(source, found)
    for name, matrix in source.matrices.items():
        found.derived[name] = matrices.InMemory(source.fields[name], matrix)
    if not (found.derived or found.hidden or found.axes):
        return source
    derived: dict[str, Derivation] = found.derived
    fields = {
        name: replace(field, hidden=True) if name in found.hidden else field
        for name, field in {**source.fields, **{name: how.field for name, how in derived.items()}}.items()
        if name not in found.dropped
    }
    for name, axes in found.axes.items():
        fields[name] = replace(fields[name], meaning=replace(fields[name].meaning, axes=axes))
    whole = DerivedSource(source, derived, options.scratch, open_again)
    whole.fields, whole.notices = fields, source.notices
    return whole
