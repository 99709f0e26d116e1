"""Opens an input as a source: by its format or through the user's own code, with its partners and values."""

import errno
import functools
from collections.abc import Iterable
from dataclasses import replace

from shardwright.errors import SourceError
from shardwright.example.schema import TEXT_DTYPES
from shardwright.io import storage
from transforms.checks.file_kinds import is_one_sample
from transforms.checks.partners import Partner, doubt_about_partners
from transforms.core.context import Job
from transforms.core.files import InputFile
from transforms.read.path_values import PathValues
from transforms.recipe.model import Recipe, loosely
from transforms.recipe.source import COLUMN_ORDER
from transforms.sources.api import PICTURE, UNNAMED, ArraySource, ReadOptions, changed
from transforms.sources.combined import (
    Member,
    close_all,
    field_names,
    guesses_of,
    names_in_whole,
    naming,
    with_fields,
)
from transforms.sources.registry import checked_settings, open_source
from transforms.user_code.functions import as_user_function

_KEPT = 64  # Results for neighbouring files, which mostly share a folder.


class UnmatchedError(SourceError):
    """A file lacks a partner or a group. That can end while the file stays as it is."""

    errno = errno.ENOENT


def open_input(file: InputFile, job: Job) -> ArraySource:
    """Open one input, with all fields that the recipe adds to its own."""
    return InputOpener(job).open(file)


class InputOpener:
    """Opens many inputs, and works out only once what neighbours share."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._names_explode = job.recipe.names_explode
        self._column_order = job.recipe.source.column_order
        self._options = functools.lru_cache(_KEPT)(functools.partial(_options_in, job))
        self._partner_options = functools.lru_cache(_KEPT)(self._options_of_partner)
        self._path_values = PathValues(job)

    def open(self, file: InputFile) -> ArraySource:
        if file.problem:
            raise UnmatchedError(file.problem)
        job, spec = self._job, self._job.recipe.source
        members = [Member(_load(file, job))] if spec.loader else self._open_files(file)
        partners = file.partners
        if spec.handlers:
            members, partners = [Member(_handled(_as_one(members, partners), file, job))], ()
        try:
            if file.values and (names := field_names(members)):
                members.append(Member(self._path_values.source(file.values, names)))
        except BaseException:
            close_all(members)
            raise
        source = _as_one(members, partners)
        if self._column_order:
            source.guesses = {**source.guesses, COLUMN_ORDER: list(self._column_order)}
        if not spec.join:
            return source
        from transforms.read.joins import with_joins

        return with_joins(source, file, job.recipe)

    def _open_files(self, file: InputFile) -> list[Member]:
        """Open a file and its partners by their formats."""
        recipe, path = self._job.recipe, file.location
        in_path = tuple([value.name for value in file.values])
        scratch = _cache_path(file, self._job, "decoded")
        if recipe.source.files:
            members = self._open_partners(file, in_path, scratch)
        else:
            options = self._options(path.rpartition("/")[0], in_path)
            options = changed(options, scratch=scratch, group=file.group)
            members = [Member(open_source(path, recipe.source.format, options))]
        if not self._names_explode and _has_one_sample(members):
            return [Member(*member[:3], as_one_row=True) for member in members]
        if file.group is not None and recipe.explode == "file":  # Episodes differ in length.
            return [Member(*member[:3], variable_shape=True) for member in members]
        return members

    def _open_partners(self, file: InputFile, in_path: tuple[str, ...], scratch: str | None) -> list[Member]:
        """Open each of `source.files`, and check that they go together."""
        recipe, paths = self._job.recipe, (file.location, *file.partners)
        keys = [key for key in recipe.source.files if key not in file.lacks]
        is_whole = recipe.explode == "file" or (not self._names_explode and any(map(is_one_sample, paths)))
        members: list[Member] = []
        first_folder, shaped = paths[0].rpartition("/")[0], []
        try:
            for number, (key, path) in enumerate(zip(keys, paths, strict=True)):
                options = self._partner_options(key, path.rpartition("/")[0], first_folder, in_path)
                own_scratch = scratch and f"{scratch}{number}"
                options = changed(options, scratch=own_scratch, group=file.group, is_annotation=is_whole)
                try:
                    source = open_source(path, recipe.source.format, options)
                except Exception:
                    with naming(path if number else None):
                        raise
                members.append(Member(source, key, path if number else None))
                if source.image_size or any(each.shape for each in source.fields.values()):
                    shaped.append((key, path, source))  # Scalars fit all.
            if shaped[1:]:
                partners = [Partner(*each, names_in_whole(each[0], each[2].fields)) for each in shaped]
                by_rows = recipe.explode != "file" and (self._names_explode or not _has_one_sample(members))
                if doubt := doubt_about_partners(recipe, partners, by_rows=by_rows):
                    raise SourceError(str(doubt))
        except BaseException:
            close_all(members)
            raise
        return members

    def _options_of_partner(
        self, key: str, folder: str, first_folder: str, in_path: tuple[str, ...]
    ) -> ReadOptions:
        """Adapt the options to one of `source.files`, which lies in `folder`."""
        recipe, options, prefix = self._job.recipe, self._options(first_folder, in_path), f"{key}/"
        return replace(
            options,
            allowed_folders=(storage.parent(f"{folder}/file"), *options.allowed_folders),
            earlier_guesses=guesses_of(key, options.earlier_guesses),
            wanted_names=tuple(name.removeprefix(prefix) for name in options.wanted_names if name != key),
            key_names=tuple(name.removeprefix(prefix) for name in options.key_names),
            label_names=tuple(
                "" if name == key else name.removeprefix(prefix)
                for name in options.label_names
                if name == key or name.startswith(prefix)
            ),
            pixels=needs_pixels(recipe, key),
            is_label=loosely(key) in _label_fields(recipe),
        )


def _as_one(members: list[Member], partners: tuple[str, ...]) -> ArraySource:
    """Make one source of these, which links to the partners."""
    if not members[1:] and not any(members[0][1:]):
        return members[0].source
    whole = with_fields(*members)
    whole.linked = partners
    return whole


def _has_one_sample(members: list[Member]) -> bool:
    return any(member.source.one_sample for member in members)


def read_options(file: InputFile, job: Job) -> ReadOptions:
    """Return the options for the files that a table names, which the recipe does not describe."""
    return _general_options(job, storage.parent(file.location), [value.name for value in file.values])


def _general_options(job: Job, folder: str, in_path: Iterable[str]) -> ReadOptions:
    spec, in_path = job.recipe.source, set(in_path)
    return ReadOptions(
        settings=checked_settings(spec),
        csv=spec.csv,
        trusted=spec.trusted,
        allowed_folders=(folder, *job.input_folders, *spec.allow),
        earlier_guesses=job.existing.guesses if job.existing else {},
        cores=job.cores,
        decode=spec.decode,
        unwritten_zeros=spec.unwritten == "zeros",
        key_names=tuple(name for name in _key_names(job.recipe) if name not in in_path),
        wanted_names=tuple(name for name in job.field_names if name not in in_path),
    )


def _options_in(job: Job, folder: str, in_path: tuple[str, ...]) -> ReadOptions:
    """Return the options for the sources in a folder. `in_path` names the values that their paths give."""
    recipe = job.recipe
    answers = (*([recipe.weights.label] if recipe.weights else []), *recipe.targets)
    return replace(
        _general_options(job, storage.parent(f"{folder}/file"), in_path),
        by_rows=recipe.explode == "rows",
        float32=recipe.output.float32 and not (recipe.names_read() or recipe.source.has_user_code),
        label_names=tuple(fields_behind(recipe, (name for name in answers if name not in recipe.derived))),
        pixels=needs_pixels(recipe, PICTURE),
        is_label=not _label_fields(recipe).isdisjoint([PICTURE, UNNAMED]),
    )


def _label_fields(recipe: Recipe) -> set[str]:
    return set(map(loosely, fields_behind(recipe, [recipe.weights.label] if recipe.weights else [])))


def _key_names(recipe: Recipe) -> list[str]:
    """List the fields whose values name classes or groups, and so must stay distinct."""
    label = recipe.weights.label if recipe.weights and not recipe.weights.bins else None
    within = recipe.tiles.within if recipe.tiles else None
    return fields_behind(recipe, filter(None, (label, recipe.key_column, within)))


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


def _cache_path(file: InputFile, job: Job, kind: str) -> str | None:
    """Return the path for a decoded copy of a file. A pipeline of the user's own has no scratch folder."""
    return job.scratch and f"{job.scratch}/{file.number}.{kind}"


def _load(file: InputFile, job: Job) -> ArraySource:
    from transforms.sources.user_code import run_loader, unpacked

    spec = job.recipe.source
    assert spec.loader is not None
    loader, splits = as_user_function(spec.loader), job.recipe.splits
    by_sample = bool(splits and (splits.fractions or splits.folds) and not splits.by)
    with unpacked((file.path, *file.partners), job.scratch) as paths:
        source = run_loader(
            loader,
            dict(zip(spec.files, paths, strict=True)) if spec.files else paths[0],
            spec.loader_options,
            _cache_path(file, job, "loaded"),
            by_rows=job.recipe.explode == "rows",
            # The samples of our own loaders are independent events.
            refuse_many=by_sample and not loader.is_built_in,
        )
    source.linked = file.partners
    return source


def _handled(table: ArraySource, file: InputFile, job: Job) -> ArraySource:
    from transforms.sources.user_code import run_handlers

    handlers = {name: as_user_function(handler) for name, handler in job.recipe.source.handlers.items()}
    with table:
        return run_handlers(handlers, table, _cache_path(file, job, "handled"))
