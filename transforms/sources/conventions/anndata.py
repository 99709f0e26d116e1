"""Reads AnnData's categorical and nullable columns, and hides what does not describe its cells."""

import posixpath
import re
from dataclasses import dataclass, replace

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.format.meaning import Axis, Meaning, Missing
from transforms.sources.api import ArraySource, Field, Slices
from transforms.sources.common.members import codes_as_units
from transforms.sources.common.memory import absent_rows, key_text
from transforms.sources.conventions.derived import (
    Found,
    FromParts,
    StoredField,
    cell_axis,
    gene_axis,
    part,
    setting,
)

_NOT_BY_CELL = ("var/", "varm/", "varp/", "raw/var/", "raw/varm/", "raw.var", "uns/", "obsp/")
_TABLE_OF_GENES = re.compile(r"(|mod/[^/]+/)var(@_index|/index)")


@dataclass(frozen=True)
class Categorical(FromParts):
    field: Field
    codes: StoredField
    categories: StoredField

    def read(self, stored: ArraySource, slices: Slices) -> Column:
        codes, names = self.codes.read(stored, slices).values.astype(np.int64), self.categories.whole(stored)
        if (outside := (codes < -1) | (codes >= len(names))).any():
            raise SourceError(
                f"row {slices[0].start + outside.argmax()}: '{self.codes.name}' has the code "
                f"{codes[outside][0]}, and there are {len(names)} categories. Save the file again."
            )
        with_gap = Column.concatenate([absent_rows(self.field, 1), names])
        return with_gap.take(codes + 1) if self.field.optional else names.take(codes)


@dataclass(frozen=True)
class Nullable(FromParts):
    field: Field
    values: StoredField
    mask: StoredField

    def read(self, stored: ArraySource, slices: Slices) -> Column:
        return replace(self.values.read(stored, slices), present=self.mask.read(stored, slices).values == 0)


def find(source: ArraySource, found: Found) -> None:
    """Add a derived field for each categorical or nullable column, and label the axes of cells and genes."""
    fields = source.fields
    is_anndata = "obs@_index" in fields or "X@h5sparse_format" in fields
    for name in fields:
        if name.endswith(("/codes", "/mask")):
            _add_group(source, posixpath.dirname(name), found)
        elif "__categories/" in name:  # Before version 0.8, a column's codes had its own name.
            _add_codes(source, name.replace("__categories/", ""), name, found)
        elif name.startswith("uns/") and name.endswith("_categories"):  # Before version 0.7.
            _add_codes(source, f"obs/{name[4:].removesuffix('_categories')}", name, found)
    if is_anndata:
        found.hidden.update(name for name in (*fields, *found.derived) if name.startswith(_NOT_BY_CELL))
    # MuData holds an AnnData for each modality.
    roots = {match[1] for name in fields if (match := _TABLE_OF_GENES.fullmatch(name))}
    for root in roots:
        _label_axes(source, root, found)


def _label_axes(source: ArraySource, root: str, found: Found) -> None:
    def index(table: str) -> tuple[str, ...]:
        name = f"{root}{table}/{setting(source, f'{root}{table}@_index') or 'index'}"
        return name, f"{name}/values"

    cells, genes = cell_axis(source, *index("obs")), gene_axis(source, *index("var"))
    raw_genes = gene_axis(source, *index("raw/var"), *index("raw.var"))
    fields = {**source.fields, **{name: how.field for name, how in found.derived.items()}}
    for name, field in fields.items():
        own, rank = name.removeprefix(root), len(field.shape)
        if not name.startswith(root) or "@" in own or not rank:
            continue
        if rank == 2 and (own in ("X", "raw/X", "raw.X") or own.startswith("layers/")):
            found.axes[name] = cells, raw_genes if own.startswith("raw") else genes
        elif own.startswith(("obs/", "obsm/")) and name not in found.hidden:
            found.axes[name] = (cells, *[Axis()] * (rank - 1))


def _add_group(source: ArraySource, group: str, found: Found) -> None:
    kind = str(setting(source, f"{group}@encoding-type"))
    if kind == "categorical":
        codes, categories = f"{group}/codes", f"{group}/categories"
        if _add_categorical(source, group, codes, categories, found):
            found.derived[codes] = _codes(source, codes, categories)
    elif kind.startswith("nullable-") and _are_vectors(source, f"{group}/values", f"{group}/mask"):
        values, mask = part(source, f"{group}/values"), part(source, f"{group}/mask")
        if values.field.shape == mask.field.shape and mask.field.dtype == "bool":
            field = replace(values.field, optional=bool(mask.whole(source).values.any()))
            found.derived[group] = Nullable(field, values, mask)
            found.hidden.update((values.name, mask.name))


def _add_codes(source: ArraySource, name: str, categories: str, found: Found) -> None:
    if _add_categorical(source, name, name, categories, found):
        found.derived[f"{name}/codes"] = _codes(source, name, categories)
        found.hidden ^= {name, f"{name}/codes"}
        found.dropped.add(f"{name}@categories")


def _codes(source: ArraySource, name: str, categories: str) -> StoredField:
    """Return a categorical's codes, which mean the same in two files only if their categories do."""
    field, names = source.fields[name], part(source, categories).whole(source).values.tolist()
    units = codes_as_units(dict(enumerate(map(key_text, names))))
    return StoredField(name, replace(field, meaning=Meaning(units=units, missing=Missing((-1,)))))


def _add_categorical(
    source: ArraySource, name: str, codes_name: str, categories_name: str, found: Found
) -> bool:
    if not _are_vectors(source, codes_name, categories_name) or "int" not in source.fields[codes_name].dtype:
        return False
    codes, categories = part(source, codes_name), part(source, categories_name)
    rows, count = codes.field.shape[0] or 0, categories.field.shape[0] or 1
    has_gaps = bool((codes.whole(source).values < 0).any())
    field = Field(categories.field.dtype, (rows,), rows * categories.field.nbytes // count, optional=has_gaps)
    found.derived[name] = Categorical(field, codes, categories)
    found.hidden.update((codes_name, categories_name))
    return True


def _are_vectors(source: ArraySource, *names: str) -> bool:
    fields = [source.fields.get(name) for name in names]
    return all(field and len(field.shape) == 1 and not field.problem for field in fields)
