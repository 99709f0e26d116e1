"""Looks into a file for what its name cannot tell: its fields, and the files that a table names.

A file that cannot be read tells nothing here. It is named later, when it is opened as a source.
"""

import contextlib
import itertools
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from shardwright.example.schema import TEXT_DTYPES
from shardwright.io import storage
from transforms.checks.names import split_in
from transforms.sources.api import ReadOptions
from transforms.sources.registry import open_source

_ROWS, _COLUMNS, _TEMPLATES = 1000, 20, 10
_MOSTLY = 0.75  # A few missing files are for the run to report.


class NamedFiles(NamedTuple):
    column: str
    template: str  # As a feature's `path`.
    paths: list[str]  # All that fit it.


def field_names(path: str) -> frozenset[str] | None:
    """Return the names in a file, or None if it cannot be read without a recipe."""
    with contextlib.suppress(Exception), open_source(path, None, ReadOptions()) as source:
        return frozenset(name for name, field in source.fields.items() if not field.hidden)
    return None


def named_files(tables: Mapping[str, str], paths: Collection[str]) -> NamedFiles | None:
    """Find the column whose ids name some of the paths. The tables are given by split, training first."""
    known, cells = set(paths), {split: _first_cells(table) for split, table in tables.items()}
    split = next(iter(tables))

    def filled(template: str, split: str, cell: str) -> str:
        name = template.replace("{split}", split).replace("{}", cell)
        return storage.absolute(name, storage.parent(tables[split]))

    def fits(template: str, split: str, ids: list[str]) -> bool:
        return bool(ids) and len(known & {filled(template, split, i) for i in ids}) >= _MOSTLY * len(ids)

    def distance(template: str) -> tuple[bool, int, bool, str]:
        """Where splits have the same file names, a table means those of its own split, and the nearest."""
        named = (split_in(template) or "").lower()
        is_foreign = named not in "/".join(tables[split].lower().split("/")[-2:])
        return is_foreign, template.count("../"), "{split}" not in template, template

    for column, ids in cells[split].items():
        found = {each for cell in ids[:2] for each in _templates(cell, paths, storage.parent(tables[split]))}
        general = {each.replace(split, "{split}") for each in found if split and split in each}
        for template in sorted(general | found, key=distance):
            if all(fits(template, each, cells[each].get(column, [])) for each in tables):
                forms = (re.escape(filled(template, each, "{}")).replace(r"\{\}", ".+") for each in tables)
                taken = list(filter(re.compile("|".join(forms)).fullmatch, paths))
                return NamedFiles(column, template, taken)
    return None


def _first_cells(table: str) -> dict[str, list[str]]:
    """Read as text the start of the columns that could hold ids."""
    cells = {}
    with contextlib.suppress(Exception), open_source(table, None, ReadOptions()) as source:
        for name, field in list(source.fields.items())[:_COLUMNS]:
            dtype = (*field.candidate_dtypes, field.dtype)[0]
            if len(field.shape) == 1 and not field.problem and (dtype in TEXT_DTYPES or "int" in dtype):
                column = source.read({name: "string"}, (slice(0, min(_ROWS, field.shape[0] or 0)),))[name]
                values = map(os.fsdecode, column.values.to_pylist()) if column.is_text else column.values
                cells[name] = [str(value) for value in values if str(value)]
    return cells


def _templates(cell: str, paths: Collection[str], folder: str) -> Iterator[str]:
    """Yield a template, from the folder on, for the first paths that hold the cell as a word."""
    cell = cell.removeprefix("./")
    word = re.compile(rf"(?<![^\W_]){re.escape(cell)}(?![^\W_])")
    holding = sorted((path for path in paths if cell in path), key=lambda p: not storage.is_within(p, folder))
    names = (posixpath.relpath(path, folder) for path in holding)
    yield from (word.sub("{}", name) for name in itertools.islice(filter(word.search, names), _TEMPLATES))
