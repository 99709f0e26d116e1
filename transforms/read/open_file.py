"""Opening one source file to learn what it holds, and how to read it in parts."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from shardwright.errors import SourceError
from shardwright.format.manifest import Stamp
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import catch_file_errors, check_unchanged
from transforms.core.files import InputFile, current_stamp, with_fingerprint
from transforms.core.pickling import Packed
from transforms.read.features import Selection, check_sample_sizes, choose_features
from transforms.read.open_input import open_input, read_options, spill_path
from transforms.recipe.model import Recipe
from transforms.sources.base import Field, Source
from transforms.sources.common.spill import spill_fields
from transforms.sources.path_columns import PathColumn, WithPathColumns, relative_name


@dataclass(frozen=True)
class FileNotes:
    """What reading a file showed, for the manifest and the user."""

    linked: dict[str, Stamp]  # The files that it names, by their paths from its folder.
    decoded_digest: str | None  # Of what a user's code made of it.
    guesses: dict[str, Any]
    counters: dict[str, int]
    warnings: list[str]
    notices: list[str]
    left_out: dict[str, str]  # Why, by the array's name.


@dataclass(frozen=True)
class SourceRef:
    """A source file by reference: which of its arrays are features, and how to open it again."""

    file: InputFile
    open: Callable[[], Source]
    selections: list[Selection]
    fields: dict[str, Field]  # Those that the selections use.
    notes: FileNotes


def read_file(file: InputFile, job: Job) -> Iterator[SourceRef]:
    """Open a file, choose its features, and spill them if it cannot be read in part."""
    with catch_file_errors(file, job):
        source = _read_file(file, job)
        check_unchanged(file)
    yield source


def _read_file(file: InputFile, job: Job) -> SourceRef:
    recipe = job.recipe
    with contextlib.ExitStack() as stack:
        source = first = stack.enter_context(open_input(file, job))
        selections, unused, warnings = choose_features(source.fields, recipe, file.split)
        used = {name for selection in selections for name in selection.field_names}
        warnings = [*source.warnings_about([name for name in source.fields if name in used]), *warnings]
        linked = source.linked_files(sorted(used))
        check_sample_sizes(selections, source.fields, recipe)  # Before the spill, which may take hours.
        source.verify(sorted(used))
        if source.opener() is None:
            source = stack.enter_context(_spilled(source, used, file, job))
        reopen = source.opener() if job.scratch or not _needs_scratch(first, recipe) else None
        if columns := _path_columns(selections, recipe):
            source = WithPathColumns(source, storage.parent(file.path), read_options(file, job), {})
            linked += [path for column in columns for path in source.add(column)]
            selections = [_with_loaded_fields(selection, recipe) for selection in selections]
            check_sample_sizes(selections, source.fields, recipe)
            reopen = reopen and source.opener()
            warnings += source.warnings
        stamps = {
            relative_name(path, storage.parent(file.path)): with_fingerprint(path, current_stamp(path))
            for path in dict.fromkeys(linked)
        }
        digest = getattr(source, "digest", None)
        return SourceRef(
            replace(file, stamp=with_fingerprint(file.path, file.stamp, job.cores)),
            Packed(reopen or functools.partial(_decode_again, file, job, used, columns)),
            selections,
            {name: source.fields[name] for selection in selections for name in selection.field_names},
            FileNotes(
                stamps,
                digest,
                dict(first.guesses),
                dict(first.counters),
                warnings,
                list(first.notices),
                unused,
            ),
        )


def _needs_scratch(source: Source, recipe: Recipe) -> bool:
    return bool(recipe.source.loader or recipe.source.handlers) or source.opener() is None


def _spilled(source: Source, used: set[str], file: InputFile, job: Job) -> Source:
    with spill_path(file, job, "spill") as path:
        return spill_fields(source, used, path)


def _decode_again(file: InputFile, job: Job, used: set[str], columns: list[PathColumn]) -> Source:
    source = open_input(file, job)
    if source.opener() is None:
        with source as sequential:
            source = _spilled(sequential, used, file, job)
    if columns:
        source = WithPathColumns(source, storage.parent(file.path), read_options(file, job), {})
        for column in columns:
            source.add(column)
    return source


def _path_columns(selections: list[Selection], recipe: Recipe) -> list[PathColumn]:
    loads = {name: spec.load for name, spec in (recipe.features or {}).items() if spec.load}
    if loads and recipe.explode != "rows":
        raise SourceError("`load` reads a file for each row of a table, so it needs `explode: rows`.")
    return list(
        dict.fromkeys(
            PathColumn(s.features[name].field, load) for s in selections for name, load in loads.items()
        )
    )


def _with_loaded_fields(selection: Selection, recipe: Recipe) -> Selection:
    """Replace each path column by the field that holds what is in its files."""
    features = dict(selection.features)
    for name, spec in (recipe.features or {}).items():
        if spec.load:
            features[name] = replace(
                features[name], field=PathColumn(features[name].field, spec.load).field_name
            )
    return replace(selection, features=features)
