"""Opens an input as a ArraySource: by its format or through the user's own code, with its partners and values."""

import contextlib
import errno
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from shardwright.errors import SourceError
from shardwright.example.schema import TEXT_DTYPES
from shardwright.io import storage
from transforms.checks.file_kinds import named_format
from transforms.checks.partners import Partner, doubt_about_partners
from transforms.core.context import Job
from transforms.core.files import InputFile
from transforms.read.combined import Combined, Part, guesses_of, names_in_whole, naming
from transforms.read.path_values import path_values
from transforms.recipe.model import ONE_SAMPLE_FORMATS, Recipe, loosely
from transforms.recipe.source import COLUMN_ORDER, SourceSpec
from transforms.sources.api import UNNAMED, ArraySource, ReadOptions
from transforms.sources.registry import formats, open_source
from transforms.sources.user_code import run_handlers, run_loader
from transforms.user_code.functions import MLPF_LOADER, as_user_function

_IMAGE = "image"  # The one field of an image file.


class UnmatchedError(SourceError):
    """A file lacks a partner or a group. That can end while the file stays as it is."""

    errno = errno.ENOENT


def open_input(file: InputFile, job: Job) -> ArraySource:
    if file.problem:
        raise UnmatchedError(file.problem)
    source = _load(file, job) if job.recipe.source.loader else _open_files(file, job)
    if handlers := job.recipe.source.handlers:
        with source:
            path = cache_path(file, job, "handled")
            source = run_handlers({name: as_user_function(h) for name, h in handlers.items()}, source, path)
    if order := job.recipe.source.column_order:
        source.guesses = {**source.guesses, COLUMN_ORDER: list(order)}
    if not file.values or not source.fields:
        return source
    with contextlib.ExitStack() as stack:
        stack.push(source)
        whole = Combined.of((Part(), Part()), (source, path_values(file.values, source.fields, job)))
        stack.pop_all()
    return whole


def read_options(file: InputFile, job: Job) -> ReadOptions:
    spec = job.recipe.source
    in_path = {value.name for value in file.values}
    return ReadOptions(
        settings=_settings(spec),
        csv=spec.csv,
        trusted=spec.trusted,
        allowed_folders=(storage.parent(file.location), *job.input_folders, *spec.allow),
        earlier_guesses=job.existing.guesses if job.existing else {},
        scratch=cache_path(file, job, "decoded"),
        cores=job.cores,
        decode=spec.decode,
        unwritten_zeros=spec.unwritten == "zeros",
        key_names=tuple(name for name in _key_names(job.recipe) if name not in in_path),
        wanted_names=tuple(name for name in job.field_names if name not in in_path),
    )


def _settings(spec: SourceSpec) -> dict[str, Any]:
    """Collect the keys under `source` that belong to a format, and are set."""
    keys = (key for format in formats().values() for key in format.options)
    return {key: value for key in keys if (value := getattr(spec, key, None)) is not None}


def _key_names(recipe: Recipe) -> list[str]:
    """List the fields whose values name classes or groups, and so must stay distinct."""
    label = recipe.weights.label if recipe.weights and not recipe.weights.bins else None
    return fields_behind(recipe, filter(None, (label, recipe.key_column)))


def fields_behind(recipe: Recipe, features: Iterable[str]) -> list[str]:
    """List the fields that features are read or computed from, as the recipe spells them."""
    specs, derived, names = recipe.features or {}, recipe.derived, []
    for name in features:
        source = (name in specs and specs[name].source) or name
        names += recipe.names_read([derived[name]]) if name in derived else [source]
    return names


def needs_pixels(recipe: Recipe, name: str) -> bool:
    """Tell whether the recipe uses an image field as an array. If not, it is stored as its file's bytes."""
    specs = recipe.features_from(name).values()
    is_cut = recipe.explode != "file" and recipe.names_explode and any(spec.per != "file" for spec in specs)
    is_cast = any(spec.dtype and spec.dtype not in TEXT_DTYPES for spec in specs)
    is_operand = loosely(name) in map(loosely, recipe.names_read())
    return is_cut or is_cast or is_operand or recipe.is_label(name)


def cache_path(file: InputFile, job: Job, kind: str) -> str | None:
    """Return the path for a decoded copy of a file. A pipeline of the user's own has no scratch folder."""
    return job.scratch and storage.join(job.scratch, f"{file.number}.{kind}")


def _load(file: InputFile, job: Job) -> ArraySource:
    spec = job.recipe.source
    assert spec.loader is not None
    paths = dict(zip(spec.files, (file.path, *file.partners), strict=True)) if spec.files else file.path
    loader, splits = as_user_function(spec.loader), job.recipe.splits
    by_sample = bool(splits and (splits.fractions or splits.folds) and not splits.by)
    source = run_loader(
        loader,
        paths,
        spec.loader_options,
        cache_path(file, job, "loaded"),
        by_rows=job.recipe.explode == "rows",
        # The samples of our MLPF loader are independent events.
        refuse_many=by_sample and loader.name != MLPF_LOADER,
    )
    source.linked = file.partners
    return source


def _open_files(file: InputFile, job: Job) -> ArraySource:
    recipe, spec, options = job.recipe, job.recipe.source, read_options(file, job)
    keys = [key for key in spec.files if key not in file.lacks]
    paths, parts, sources = (file.location, *file.partners), [], []
    label = [recipe.weights.label] if recipe.weights else []
    of_label = set(map(loosely, fields_behind(recipe, label)))
    supervised = fields_behind(
        recipe, (name for name in (*label, *recipe.targets) if name not in recipe.derived)
    )
    options = replace(
        options, by_rows=recipe.explode == "rows", label_names=tuple(supervised), group=file.group
    )
    is_whole = recipe.explode == "file" or (
        not recipe.names_explode and any(named_format(path) in ONE_SAMPLE_FORMATS for path in paths)
    )
    with contextlib.ExitStack() as stack:
        for number, path in enumerate(paths):
            part = Part(keys[number] if keys else None, path if number else None)
            own = replace(
                options if part.key is None else _options_of(part.key, number, path, options),
                pixels=needs_pixels(recipe, part.key or _IMAGE),
                is_label=not of_label.isdisjoint([loosely(part.key)] if part.key else [_IMAGE, UNNAMED]),
                is_annotation=part.key is not None and is_whole,
            )
            with naming(part.path):
                sources.append(stack.enter_context(open_source(path, spec.format, own)))
            parts.append(part)
        is_one_row = not recipe.names_explode and any(source.one_sample for source in sources)
        partners = [
            Partner(key, path, source, names_in_whole(key, source.fields))
            for key, path, source in zip(keys, paths, sources, strict=False)
        ]
        by_rows = recipe.explode != "file" and not is_one_row
        if partners[1:] and (doubt := doubt_about_partners(recipe, partners, by_rows=by_rows)):
            raise SourceError(str(doubt))
        if is_one_row:
            parts = [part._replace(as_one_row=True) for part in parts]
        elif file.group is not None and recipe.explode == "file":  # Episodes differ in length.
            parts = [part._replace(variable_shape=True) for part in parts]
        whole = sources[0] if parts == [Part()] else Combined.of(parts, sources, file.partners)
        stack.pop_all()
    return whole


def _options_of(key: str, number: int, path: str, options: ReadOptions) -> ReadOptions:
    """Adapt the options to one of `source.files`."""
    prefix = f"{key}/"
    return replace(
        options,
        allowed_folders=(storage.parent(path), *options.allowed_folders),
        earlier_guesses=guesses_of(key, options.earlier_guesses),
        scratch=options.scratch and f"{options.scratch}{number}",
        wanted_names=tuple(name.removeprefix(prefix) for name in options.wanted_names if name != key),
        key_names=tuple(name.removeprefix(prefix) for name in options.key_names),
        label_names=tuple(
            "" if name == key else name.removeprefix(prefix)
            for name in options.label_names
            if name == key or name.startswith(prefix)
        ),
    )
