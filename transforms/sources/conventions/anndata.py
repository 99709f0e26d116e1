"""Reads AnnData's categorical and nullable columns, and hides what does not describe its cells."""

import posixpath
from dataclasses import dataclass, replace

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from transforms.sources.base import Box, Field, Source
from transforms.sources.common.whole import absent_rows
from transforms.sources.conventions.derived import Found, Part, part, setting

_NOT_BY_CELL = ("var/", "varm/", "varp/", "raw/var/", "raw/varm/", "raw.var", "uns/", "obsp/")


@dataclass(frozen=True)
class Categorical:
    field: Field
    codes: Part
    categories: Part

    def read(self, stored: Source, box: Box) -> Column:
        codes, names = self.codes.read(stored, box).values.astype(np.int64), self.categories.whole(stored)
        if (outside := (codes < -1) | (codes >= len(names))).any():
            raise SourceError(
                f"row {box[0].start + outside.argmax()}: '{self.codes.name}' has the code "
                f"{codes[outside][0]}, and there are {len(names)} categories. Save the file again."
            )
        with_gap = Column.concatenate([absent_rows(self.field, 1), names])
        return with_gap.take(codes + 1) if self.field.optional else names.take(codes)


@dataclass(frozen=True)
class Nullable:
    field: Field
    values: Part
    mask: Part

    def read(self, stored: Source, box: Box) -> Column:
        return replace(self.values.read(stored, box), present=self.mask.read(stored, box).values == 0)


def find(source: Source, found: Found) -> None:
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


def _add_group(source: Source, group: str, found: Found) -> None:
    kind = str(setting(source, f"{group}@encoding-type"))
    if kind == "categorical":
        _add_categorical(source, group, f"{group}/codes", f"{group}/categories", found)
    elif kind.startswith("nullable-") and _are_vectors(source, f"{group}/values", f"{group}/mask"):
        values, mask = part(source, f"{group}/values"), part(source, f"{group}/mask")
        if values.field.shape == mask.field.shape and mask.field.dtype == "bool":
            field = replace(values.field, optional=bool(mask.whole(source).values.any()))
            found.derived[group] = Nullable(field, values, mask)
            found.hidden.update((values.name, mask.name))


def _add_codes(source: Source, name: str, categories: str, found: Found) -> None:
    if _add_categorical(source, name, name, categories, found):
        found.derived[f"{name}/codes"] = part(source, name)
        found.hidden ^= {name, f"{name}/codes"}
        found.dropped.add(f"{name}@categories")


def _add_categorical(source: Source, name: str, codes_name: str, categories_name: str, found: Found) -> bool:
    if not _are_vectors(source, codes_name, categories_name) or "int" not in source.fields[codes_name].dtype:
        return False
    codes, categories = part(source, codes_name), part(source, categories_name)
    rows, count = codes.field.shape[0] or 0, categories.field.shape[0] or 1
    has_gaps = bool((codes.whole(source).values < 0).any())
    field = Field(categories.field.dtype, (rows,), rows * categories.field.nbytes // count, optional=has_gaps)
    found.derived[name] = Categorical(field, codes, categories)
    found.hidden.update((codes_name, categories_name))
    return True


def _are_vectors(source: Source, *names: str) -> bool:
    fields = [source.fields.get(name) for name in names]
    return all(field and len(field.shape) == 1 and not field.problem for field in fields)
