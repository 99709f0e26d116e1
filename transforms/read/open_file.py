"""Opening one source file to learn what it holds, and how to read it in parts."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from shardwright.errors import SourceError
from shardwright.example.schema import TEXT_DTYPES, Shape
from shardwright.format.manifest import Stamp
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import BadFile, catch_file_errors, check_unchanged
from transforms.core.files import current_stamp, with_fingerprint
from transforms.core.pickling import Packed, Shared
from transforms.explode.feature_type import FeatureType, item_bytes
from transforms.explode.grid import Grid
from transforms.explode.one_hot import Evidence, evidence_of
from transforms.read.features import FeatureSource, Selection, left_out, select
from transforms.read.list_files import InputFile
from transforms.read.views import layout_warnings, without
from transforms.recipe.model import Recipe
from transforms.recipe.user_functions import as_user_function
from transforms.sources.base import Field, ReadOptions, Source
from transforms.sources.common.spill import spill_fields
from transforms.sources.formats import open_source
from transforms.sources.path_columns import PathColumn, WithPathColumns, relative_name
from transforms.sources.user_code import run_handlers, run_loader

_DROPPED = "elements dropped at the edge of the tiles"
_BYTES_AROUND_A_FEATURE = 16


@dataclass(frozen=True)
class SampleLayout(Shared):
    """A Selection, with all that is needed to read its samples without describing the file again."""

    selection: Selection
    fields: dict[str, Field]  # Those that it uses.
    grid: Grid
    sample_bytes: int  # On average.


@dataclass(frozen=True)
class SourceRef:
    """One source file, described. It holds no sample."""

    file: InputFile
    open: Callable[[], Source]
    arrays: list[SampleLayout]
    forms: list[dict[str, FeatureType]]  # For each of `arrays`.
    one_hot: list[Evidence]
    linked: dict[str, Stamp]
    decoded_digest: str | None  # Of what a user's code made of it.
    guesses: dict[str, Any]
    counters: dict[str, int]
    warnings: list[str]
    left_out: dict[str, str]  # Why, by the array's name.


def describe(file: InputFile, job: Job) -> SourceRef | BadFile:
    bad_files: list[BadFile] = []
    with catch_file_errors(file, job, bad_files):
        described = _describe(file, job)
        check_unchanged(file)
        return described
    return bad_files[0]


def _describe(file: InputFile, job: Job) -> SourceRef:
    recipe = job.recipe
    with contextlib.ExitStack() as stack:
        source = first = stack.enter_context(_open(file, job))
        offered = without(source.fields, recipe)
        # A user's code that yields nothing leaves no fields to select from.
        is_empty = not offered and bool(recipe.source.loader or recipe.source.handlers)
        selections = [] if is_empty else select(offered, recipe, file.split)
        used = {choice.field for selection in selections for choice in _choices(selection)}
        unused = {} if recipe.features else left_out(offered, selections, recipe)
        warnings = [
            *source.warnings_about([name for name in source.fields if name in used]),
            *layout_warnings(offered, recipe),
            *(f"'{name}' is left out: {why}" for name, why in unused.items() if offered[name].problem),
        ]
        linked = source.linked_files(sorted(used))
        # Forms come before the spill, so that a sample too large for a record is refused from its shape.
        forms = [_forms(selection, source.fields, recipe) for selection in selections]
        source.verify(sorted(used))
        if source.opener() is None:
            source = stack.enter_context(_spilled(source, used, file, job))
        reopen = source.opener() if job.scratch or not _needs_scratch(first, recipe) else None
        if columns := _path_columns(selections, recipe):
            source = WithPathColumns(source, storage.parent(file.path), _options(file, job), {})
            linked += [path for column in columns for path in source.add(column)]
            selections = [_loading(selection, recipe) for selection in selections]
            forms = [_forms(selection, source.fields, recipe, loaded=True) for selection in selections]
            reopen = reopen and source.opener()
            warnings += source.warnings
        arrays = [_arrays(selection, source.fields, recipe) for selection in selections]
        dropped = sum(part.grid.dropped for part in arrays)
        if any(part.grid.dropped and not part.grid.count for part in arrays):
            warnings.append("it is smaller than a tile, so it gives no sample. `edge: pad` would keep it.")
        return SourceRef(
            file=replace(file, stamp=with_fingerprint(file.path, file.stamp, job.cores)),
            open=Packed(reopen or functools.partial(_decode_again, file, job, used, columns)),
            arrays=arrays,
            forms=forms,
            one_hot=_one_hot_evidence(source, arrays, forms, recipe),
            linked={
                relative_name(path, storage.parent(file.path)): with_fingerprint(path, current_stamp(path))
                for path in dict.fromkeys(linked)
            },
            decoded_digest=getattr(source, "digest", None),
            guesses=dict(first.guesses),
            counters={**first.counters, **({_DROPPED: dropped} if dropped else {})},
            warnings=warnings,
            left_out=unused,
        )


def _options(file: InputFile, job: Job) -> ReadOptions:
    spec = job.recipe.source
    return ReadOptions(
        csv=spec.csv,
        trusted=spec.trusted,
        allowed_folders=(storage.parent(file.path), *job.input_folders, *spec.allow),
        earlier_guesses=job.existing.guesses if job.existing else {},
        scratch=job.scratch and storage.join(job.scratch, f"{file.number}.decoded"),
        cores=job.cores,
    )


def _open(file: InputFile, job: Job) -> Source:
    spec = job.recipe.source
    if spec.loader is None:
        source = open_source(file.path, spec.format, _options(file, job))
    else:
        by_rows = job.recipe.explode == "rows"
        with _spill_path(file, job, "loaded") as path:
            source = run_loader(
                as_user_function(spec.loader), file.path, spec.loader_options, path, by_rows=by_rows
            )
    if not spec.handlers:
        return source
    with source, _spill_path(file, job, "handled") as path:
        return run_handlers({name: as_user_function(h) for name, h in spec.handlers.items()}, source, path)


def _needs_scratch(source: Source, recipe: Recipe) -> bool:
    return bool(recipe.source.loader or recipe.source.handlers) or source.opener() is None


@contextlib.contextmanager
def _spill_path(file: InputFile, job: Job, kind: str) -> Iterator[str]:
    """Without a shared scratch folder, a spill lasts only for as long as it is open."""
    if job.scratch:
        yield storage.join(job.scratch, f"{file.number}.{kind}")
        return
    with tempfile.TemporaryDirectory(prefix="shardwright-") as folder:
        yield storage.join(folder, kind)


def _spilled(source: Source, used: set[str], file: InputFile, job: Job) -> Source:
    with _spill_path(file, job, "spill") as path:
        return spill_fields(source, used, path)


def _decode_again(file: InputFile, job: Job, used: set[str], columns: list[PathColumn]) -> Source:
    source = _open(file, job)
    if source.opener() is None:
        with source as sequential:
            source = _spilled(sequential, used, file, job)
    if columns:
        source = WithPathColumns(source, storage.parent(file.path), _options(file, job), {})
        for column in columns:
            source.add(column)
    return source


def _choices(selection: Selection) -> list[FeatureSource]:
    return [
        *selection.features.values(),
        *([selection.key] if isinstance(selection.key, FeatureSource) else []),
    ]


def _path_columns(selections: list[Selection], recipe: Recipe) -> list[PathColumn]:
    loads = {name: spec.load for name, spec in (recipe.features or {}).items() if spec.load}
    if loads and recipe.explode != "rows":
        raise SourceError("`load` reads a file for each row of a table, so it needs `explode: rows`.")
    return list(
        dict.fromkeys(
            PathColumn(s.features[name].field, load) for s in selections for name, load in loads.items()
        )
    )


def _loading(selection: Selection, recipe: Recipe) -> Selection:
    """The selection with each path column replaced by the field that holds what is in its files."""
    features = dict(selection.features)
    for name, spec in (recipe.features or {}).items():
        if spec.load:
            features[name] = replace(
                features[name], field=PathColumn(features[name].field, spec.load).field_name
            )
    return replace(selection, features=features)


def _forms(
    selection: Selection, fields: Mapping[str, Field], recipe: Recipe, loaded: bool = False
) -> dict[str, FeatureType]:
    return {
        name: FeatureType.of(
            name, fields[choice.field], _sample_shape(choice, fields[choice.field], recipe), recipe
        )
        for name, choice in selection.features.items()
        if loaded or not (recipe.features and recipe.features[name].load)
    }


def _sample_shape(choice: FeatureSource, field: Field, recipe: Recipe) -> Shape:
    if choice.per_file:
        return field.shape
    if recipe.tiles is None:
        return field.shape[1:]
    if field.dtype in TEXT_DTYPES or field.optional or None in field.shape:
        raise SourceError(
            f"'{choice.field}' holds text, gaps or ragged rows, so it cannot be cut into tiles."
        )
    return (*recipe.tiles.tiles, *field.shape[len(recipe.tiles.tiles) :])


def _arrays(selection: Selection, fields: Mapping[str, Field], recipe: Recipe) -> SampleLayout:
    grid = Grid.of(selection.lengths, recipe.tiles)
    sizes = {}
    for choice in selection.features.values():
        field = fields[choice.field]
        shape = _sample_shape(choice, field, recipe)
        if None in shape or field.dtype in TEXT_DTYPES:
            sizes[choice] = field.nbytes // (1 if choice.per_file else max(1, grid.count))
        else:
            sizes[choice] = functools.reduce(lambda size, n: size * (n or 0), shape, item_bytes(field.dtype))
    sample_bytes = sum(sizes.values()) + _BYTES_AROUND_A_FEATURE * len(sizes)
    largest = max(sizes, key=lambda choice: (not choice.per_file, sizes[choice]))
    grid = grid.in_blocks(sample_bytes, fields[largest.field].chunks)
    return SampleLayout(
        selection, {choice.field: fields[choice.field] for choice in _choices(selection)}, grid, sample_bytes
    )


def _one_hot_evidence(
    source: Source, arrays: list[SampleLayout], forms: list[dict[str, FeatureType]], recipe: Recipe
) -> list[Evidence]:
    found = (
        evidence_of(source, part.selection.features[label], form[label].shape, part.grid, recipe)
        for part, form in zip(arrays, forms, strict=True)
        if (label := part.selection.label)
    )
    return [evidence for evidence in found if evidence]
