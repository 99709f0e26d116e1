"""Gives arrays the meaning that a convention gives them: sparse parts, AnnData and packed netCDF."""

from collections.abc import Callable
from dataclasses import replace

from shardwright.errors import listed
from transforms.sources.base import ReadOptions, Source
from transforms.sources.conventions import anndata, matrices, netcdf
from transforms.sources.conventions.derived import Derivation, Found
from transforms.sources.conventions.source import DerivedSource


def interpreted(source: Source, options: ReadOptions, open_again: Callable[[], Source]) -> Source:
    """Add the fields that conventions make of a file's arrays. A file that has none is returned as it is."""
    found = Found()
    matrices.find(source, found)
    anndata.find(source, found)
    notices = []
    if options.reading_rules < 2 and (found.derived or found.hidden):
        notices = [
            f"the dataset began with {listed(map(repr, found.derived or sorted(found.hidden)), 3)} read as "
            "plain arrays, and goes on so. To get dense rows and categories' names, use --rebuild."
        ]
        found = Found()
    if options.decode:
        netcdf.find(source, found)
    for name, matrix in source.matrices.items():
        found.derived[name] = matrices.InMemory(source.fields[name], matrix)
    if not (found.derived or found.hidden or notices):
        return source
    derived: dict[str, Derivation] = found.derived
    fields = {
        name: replace(field, hidden=True) if name in found.hidden else field
        for name, field in {**source.fields, **{name: how.field for name, how in derived.items()}}.items()
        if name not in found.dropped
    }
    whole = DerivedSource(source, derived, options.scratch, open_again)
    whole.fields, whole.notices = fields, [*source.notices, *notices]
    return whole
