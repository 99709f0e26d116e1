"""Carries out `load`: a column of paths gives way to a field that holds what is in those files."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from shardwright.errors import SourceError
from shardwright.format.manifest import Stamp, name_digests
from shardwright.io import storage
from transforms.checks.loaded_files import check_loaded_masks
from transforms.core.context import Job
from transforms.core.files import InputFile
from transforms.read.features import ChosenFields, ProposedFeatures
from transforms.read.fingerprints import row_digest
from transforms.read.open_input import read_options
from transforms.read.samples import Selection
from transforms.recipe.model import Recipe
from transforms.sources.api import ArraySource
from transforms.sources.combined import Member, with_fields
from transforms.sources.path_columns import PathColumn, PathColumns, relative_name


@dataclass(frozen=True)
class LoadedFiles:
    """What became known of the files that a table loads."""

    table: PathColumns
    columns: list[PathColumn]
    inputs: list[PathColumn]  # Those whose files are no label or target.

    @property
    def linked(self) -> list[str]:
        return self.table.linked

    @property
    def warnings(self) -> list[str]:
        return [f"{path}: {warning}" for warning, path in self.table.first_warned.items()]

    def row_digests(self, stamp_of: Callable[[str], Stamp]) -> str | None:
        """Digest, row by row, the content of the inputs. 0 stands for no file."""
        if not self.inputs:
            return None
        rows = zip(*map(self._paths, self.inputs), strict=True)
        digests = (row_digest([stamp_of(path) if path else None for path in row]) for row in rows)
        return base64.b64encode(b"".join(digests)).decode()

    def row_names(self, folder: str) -> list[str] | None:
        """Say which row loads which files, for `delete`, unless the digest of a row's one input tells."""
        if self.columns == self.inputs and not self.columns[1:]:
            return None
        return [
            name_digests(path and relative_name(path, folder) for path in self._paths(column))
            for column in self.columns
        ]

    def _paths(self, column: PathColumn) -> Iterator[str | None]:
        every_row = slice(0, self.table.fields[column.column].shape[0])
        return (path for _, path in self.table.paths(column, every_row))


def load_files(
    table: ArraySource, chosen: ChosenFields, file: InputFile, job: Job
) -> tuple[ArraySource, ChosenFields, LoadedFiles | None]:
    """Check every file that a table names, add the fields for their contents, and choose those instead."""
    recipe = job.recipe
    files = PathColumns(table, storage.parent(file.location), read_options(file, job))
    by_selection = [_columns_to_load(selection, recipe) for selection in chosen.selections]
    columns = dict.fromkeys(column for each in by_selection for column in each.values())
    if not columns:
        return table, chosen, None
    whole = with_fields(Member(table), derived={each.field_name: files.describe(each) for each in columns})
    selections = []
    for selection, own in zip(chosen.selections, by_selection, strict=True):
        check_loaded_masks(recipe, files, own)
        loaded = {
            name: replace(selection.features[name], field=each.field_name) for name, each in own.items()
        }
        selections.append(replace(selection, features=selection.features | loaded))
    taken = {each.field_name for name, each in by_selection[0].items() if name not in recipe.supervision}
    inputs = {each.field_name: each for each in columns if each.field_name in taken and not selections[1:]}
    chosen = ChosenFields.of(ProposedFeatures(selections, chosen.left_out, []), whole.fields, recipe)
    return whole, chosen, LoadedFiles(files, list(columns), list(inputs.values()))


def _columns_to_load(selection: Selection, recipe: Recipe) -> dict[str, PathColumn]:
    """Return the features that `load` reads from the files that a column names."""
    columns = {}
    for name, spec in (recipe.features or {}).items():
        if spec.load and name in selection.features:
            if recipe.explode != "rows":
                raise SourceError("`load` reads a file for each row of a table, so it needs `explode: rows`.")
            template = (spec.path or "{}").replace("{split}", selection.split or "{split}")
            is_label = recipe.weights is not None and recipe.weights.label == name
            load = "indices" if is_label and spec.load == "array" else spec.load
            field = selection.features[name].field
            ignores = not {name, field}.isdisjoint(recipe.ignore_meaning)
            given = tuple(key for key in ("dtype", "shape") if getattr(spec, key) is not None)
            columns[name] = PathColumn(field, load, template, ignores, given)
    return columns
