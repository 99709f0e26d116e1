"""Gives arrays the meaning that a convention gives them: sparse parts, AnnData and netCDF."""

import re
from dataclasses import replace

from transforms.sources.api import ArraySource
from transforms.sources.combined import Member, with_fields
from transforms.sources.conventions import anndata, matrices
from transforms.sources.conventions.derived import Found, Named

# Every file that `matrices` or `anndata` has a use for has one of these in a field's name.
_TELLING_NAMES = re.compile("indptr|index|/codes|/mask|_categories|@h5sparse_format")


def interpreted(source: ArraySource) -> ArraySource:
    """Add the fields that conventions make of a file's arrays. A file that has none is returned as it is."""
    if not (source.matrices or _TELLING_NAMES.search("\0".join(source.fields))):
        return source
    found = Found()
    matrices.find(source, found)
    anndata.find(source, found)
    if not (found.derived or found.hidden or found.axes or source.matrices):
        return source
    whole_ones = {name: how for name, how in found.derived.items() if isinstance(how, matrices.ByColumns)}
    loaded = [
        Member(matrices.LoadedMatrix(name, how.field if how else source.fields[name], source, how))
        for name, how in (dict.fromkeys(source.matrices) | whole_ones).items()
    ]
    derived = {name: Named(name, how) for name, how in found.derived.items() if name not in whole_ones}
    whole = with_fields(Member(source), *loaded, derived=derived)
    fields = {
        name: whole.fields[name] for name in (*source.fields, *found.derived) if name not in found.dropped
    }
    for name in found.hidden & fields.keys():
        fields[name] = replace(fields[name], hidden=True)
    for name, axes in found.axes.items():
        fields[name] = replace(fields[name], meaning=replace(fields[name].meaning, axes=axes))
    whole.fields = fields
    return whole
