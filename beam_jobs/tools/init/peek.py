"""Looks into a file for what its name cannot tell: its fields, and the files that a table names.

A file that cannot be read tells nothing here. It is named later, when it is opened as a source.
"""

import contextlib
import itertools
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from shardwright.example.schema import TEXT_DTYPES
from shardwright.io import storage
from transforms.checks.names import ID_NAME, split_in
from transforms.read.join_table import key_texts
from transforms.read.matching import split_fragment
from transforms.recipe.csv import CsvOptions
from transforms.sources.api import ArraySource, ReadOptions
from transforms.sources.registry import open_source

_ROWS, _COLUMNS, _TEMPLATES = 1000, 20, 10
_MOST_ROWS = 2_000_000
_MOSTLY = 0.75  # A few missing files are for the run to report.


class NamedFiles(NamedTuple):
    column: str
    template: str  # As a feature's `path`.
    paths: list[str]


@contextlib.contextmanager
def _opened(path: str, csv: CsvOptions | None = None) -> Iterator[ArraySource]:
    file, group = split_fragment(path)
    with open_source(file, None, ReadOptions(group=group, csv=csv or CsvOptions())) as source:
        yield source


def field_names(path: str) -> frozenset[str] | None:
    """Return the names in a file, or None if it cannot be read without a recipe."""
    with contextlib.suppress(Exception), _opened(path) as source:
        return frozenset(name for name, field in source.fields.items() if not field.hidden)
    return None


def id_columns(table: str, csv: CsvOptions | None = None) -> dict[str, list[str]]:
    """Read as text the columns that could hold ids, without their empty cells."""
    cells = {}
    with contextlib.suppress(Exception), _opened(table, csv) as source:
        for name, field in list(source.fields.items())[:_COLUMNS]:
            dtype = (*field.candidate_dtypes, field.dtype)[0]
            if len(field.shape) == 1 and not field.problem and (dtype in TEXT_DTYPES or "int" in dtype):
                rows = slice(0, min(_MOST_ROWS, field.shape[0] or 0))
                cells[name] = list(filter(None, key_texts(source, name, field, [rows])))
    return cells


def may_be_id(column: str, cells: Mapping[str, Iterable[str]]) -> bool:
    """Rule out most columns of numbers, since any of them would fit files that are numbered."""
    is_first = column == next(iter(cells))
    return is_first or bool(ID_NAME.search(column)) or not all(map(str.isdigit, cells[column]))


def named_files(tables: Mapping[str, str], paths: Collection[str]) -> Iterator[NamedFiles]:
    """Yield each column whose ids name some of the paths. The tables are given by split, training first."""
    known, cells = set(paths), {split: id_columns(table) for split, table in tables.items()}
    folders = {split: storage.parent(split_fragment(table)[0]) for split, table in tables.items()}
    split = next(iter(tables))

    def filled(template: str, split: str, cell: str) -> str:
        name = template.replace("{split}", split).replace("{}", cell.replace("\\", "/"))
        return storage.absolute(name, folders[split])

    def fits(template: str, split: str, ids: list[str]) -> bool:
        named = {filled(template, split, each) for each in ids[:_ROWS]}
        return bool(ids) and len(known & named) >= _MOSTLY * len(ids[:_ROWS])

    def distance(template: str) -> tuple[bool, int, bool, str]:
        """Where splits have the same file names, a table means those of its own split, and the nearest."""
        named = (split_in(template) or "").lower()
        is_foreign = named not in "/".join(split_fragment(tables[split])[0].lower().split("/")[-2:])
        return is_foreign, template.count("../"), "{split}" not in template, template

    # Numbers come last: the image whose `id` is 1 may have the `file_name` 2.jpg.
    for column, ids in sorted(cells[split].items(), key=lambda item: all(map(str.isdigit, item[1]))):
        if not may_be_id(column, cells[split]):
            continue
        found = {"{}", *(each for cell in ids[:2] for each in _templates(cell, known, folders[split]))}
        general = {each.replace(split, "{split}") for each in found if split and split in each}
        for template in sorted(general | found, key=distance):
            if all(fits(template, each, cells[each].get(column, [])) for each in tables):
                taken = known & {filled(template, each, i) for each in tables for i in cells[each][column]}
                known -= taken
                yield NamedFiles(column, template, sorted(taken))
                break


def _templates(cell: str, paths: Collection[str], folder: str) -> Iterator[str]:
    """Yield a template, from the folder on, for the first paths that hold the cell as a word."""
    cell = cell.replace("\\", "/").removeprefix("./")
    word = re.compile(rf"(?<![^\W_]){re.escape(cell)}(?![^\W_])")
    holding = sorted((p for p in paths if cell in p), key=lambda p: (not storage.is_within(p, folder), p))
    names = (posixpath.relpath(path, folder) for path in holding)
    yield from (word.sub("{}", name) for name in itertools.islice(filter(word.search, names), _TEMPLATES))
