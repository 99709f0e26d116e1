"""Opening one source file to learn what it holds, and how to read it in parts."""

import base64
import functools
import itertools
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from shardwright.errors import SourceError
from shardwright.format.manifest import SourceFile, Stamp
from shardwright.io import storage
from transforms.checks.loaded_files import check_loaded_masks
from transforms.checks.lookups import lookups_in
from transforms.core.context import Job
from transforms.core.errors import catch_file_errors, check_unchanged
from transforms.core.files import SMALL_FILE, InputFile, current_stamp
from transforms.core.pickling import Packed
from transforms.core.space import check_space
from transforms.read.content import is_compressed, row_digest, with_content
from transforms.read.features import check_sample_sizes, choose_features
from transforms.read.fingerprints import fingerprint_and_check, small_fingerprint
from transforms.read.first_rows import MOST_FILES, first_rows_digest
from transforms.read.notes import Notes
from transforms.read.open_input import InputOpener, cache_path, open_input, read_options
from transforms.read.path_values import PlaceholderField
from transforms.read.selection import Selection
from transforms.recipe.model import Recipe
from transforms.sources.api import ArraySource, ContiguousFields, Field
from transforms.sources.cache import BatchCache, cache_fields
from transforms.sources.combined import Member, with_fields
from transforms.sources.contiguous import reopen
from transforms.sources.path_columns import PathColumn, PathColumns, relative_name
from transforms.user_code.functions import is_near


@dataclass(frozen=True, eq=False)
class ChosenFields:
    """The features of a file, and the fields that they use. Files with equal fields share one."""

    selections: list[Selection]
    fields: dict[str, Field]
    settled: set[str]  # The fields whose warning the recipe has answered.
    left_out: dict[str, str]  # Why, by the array's name.
    warnings: list[str]


class SourceRef(NamedTuple):
    """A source file by reference: which of its arrays are features, and how to open it again."""

    file: InputFile
    opener: ContiguousFields | Callable[[], ArraySource]
    chosen: ChosenFields
    nbytes: int  # Of the chosen fields.
    linked: dict[str, Stamp]  # The files that it names, by their paths from its folder.
    content: str  # Identifies all that its samples are made from.
    notes: Notes | None
    output_digest: str | None = None
    row_digests: str | None = None

    def entry(self) -> SourceFile:
        """Return what the manifest records of it."""
        root, key, stamp = self.file[:3]
        return SourceFile(
            root, key, stamp, self.linked, None, None, None, self.output_digest, self.row_digests
        )

    def open(self) -> ArraySource:
        return reopen(self.opener)


_LEAST_BYTES_REMEMBERED, _MOST_BYTES_REMEMBERED = 32 << 10, 32 << 20
_NO_SIZE = {"nbytes": 0}
_NO_LINKS: dict[str, Stamp] = {}
_NOTHING = ChosenFields([], {}, set(), {}, [])


class FileOpener:
    """Opens files, and chooses features only once for all that have equal fields."""

    _latest: "FileOpener | None" = None

    def __init__(self, job: Job) -> None:
        self._job = job
        self._bytes_opened = 0  # Of the files whose fields it remembers.
        self._choices: dict[Hashable, ChosenFields] = {}
        self._inputs = InputOpener(job)
        self._loads_files = any(spec.load for spec in (job.recipe.features or {}).values())
        self._has_user_code = job.recipe.source.has_user_code

    @classmethod
    def of(cls, job: Job) -> "FileOpener":
        """Return the opener of this worker's last batch, which knows its layouts, or else a new one."""
        opener = cls._latest
        if opener is None or opener._job is not job or opener._bytes_opened > _MOST_BYTES_REMEMBERED:
            opener = cls._latest = cls(job)
        return opener

    def read(self, file: InputFile, cache: BatchCache | None) -> SourceRef:
        """Open a file and choose its features. A small one is read once, for all of this and its hash."""
        with catch_file_errors(file, self._job):
            is_file = file.group is None and not (file.problem or file.is_folder)
            data = storage.read_source(file.path) if is_file and 0 < file.stamp.size <= SMALL_FILE else None
            with storage.served_from_memory(file.path, data):
                source, read_by_user = self._open(file)
                with source:
                    reference = self._describe(file, source, read_by_user, data, cache)
            check_unchanged(file)
            return reference

    def _open(self, file: InputFile) -> tuple[ArraySource, list[str]]:
        """Open an input, and list the other files that a user's code has read for it."""
        if not self._has_user_code:
            return self._inputs.open(file), []
        from transforms.sources.user_code import files_opened_by_user_code

        with files_opened_by_user_code() as opened:
            source = self._inputs.open(file)
        return source, _beside(file, opened, self._job)

    def _describe(
        self,
        file: InputFile,
        source: ArraySource,
        read_by_user: list[str],
        data: bytes | None,
        cache: BatchCache | None,
    ) -> SourceRef:
        job = self._job
        chosen = _NOTHING if source.is_blank else self._choose(source.fields, file)
        if chosen.left_out and (lookups := lookups_in(source, chosen.left_out, chosen.fields)):
            chosen = _with_context(chosen, lookups)
        used = list(chosen.fields)
        warnings = source.warnings_about([n for n in used if n not in chosen.settled]) + chosen.warnings
        linked = source.linked_files(sorted(used)) + read_by_user
        spans = [] if data or file.group or is_compressed(file.key) else source.checksummed(used)
        fingerprint = fingerprint_and_check(file.path, spans, job.cores) if spans else None
        source.verify(sorted(used))
        columns = _path_columns(chosen.selections, job.recipe) if self._loads_files else []
        is_compared = file.number < MOST_FILES and not (columns or self._has_user_code)
        first_rows = first_rows_digest(source, chosen.selections, chosen.fields) if is_compared else None
        opener: ContiguousFields | Callable[[], ArraySource] | None = None
        if not columns:
            opener = source.contiguous(used) or _copied(source, chosen, cache)
        digest, loaded = source.digest, None
        stamp_of = functools.cache(_linked_stamp) if columns else _linked_stamp
        if opener is None:
            with _cached(source, used, file, job) as cached:
                whole, digest = cached, cached.digest
                if columns:
                    whole, loaded = _with_loaded(cached, columns, file, job)
                    chosen = _chosen_with_loaded(chosen, whole, loaded, job.recipe)
                    linked += loaded.linked
                    warnings += [f"{path}: {warning}" for warning, path in loaded.first_warned.items()]
                    rows = _row_digests(loaded, chosen, columns, stamp_of, job.recipe)
                # Without scratch, a user's code has to run again: nothing else has its results.
                own = whole.opener() if job.scratch or not self._has_user_code else None
            opener = Packed(own or functools.partial(_decode_again, file, job, used, columns))
        stamps = _stamps_by_name(file, source, linked, stamp_of) if linked else _NO_LINKS
        if data and not is_compressed(file.key):
            stamp = Stamp(file.stamp.size, file.stamp.mtime_ns, file.stamp.etag, small_fingerprint(data))
        elif fingerprint:
            stamp = replace(file.stamp, fingerprint=fingerprint)
        else:
            stamp = with_content(file.path, file.stamp, job.cores)
        return SourceRef(
            file.with_stamp(stamp),
            opener,
            chosen,
            sum([(chosen if loaded else source).fields[name].nbytes for name in chosen.fields]),
            stamps,
            _content(file, digest, stamp, *stamps.values()),
            _notes(file, source, warnings, chosen.left_out),
            digest if self._has_user_code else first_rows,
            rows if loaded else None,
        )

    def _choose(self, fields: Mapping[str, Field], file: InputFile) -> ChosenFields:
        # The size of a lone value, such as an image's bytes, decides nothing.
        is_lone = all(field.shape in ((), (1,)) for field in fields.values())
        described = [(*(vars(f) | _NO_SIZE if is_lone else vars(f)).values(),) for f in fields.values()]
        key = file.split, *fields, *described
        if (chosen := self._choices.get(key)) is None:
            choice = choose_features(fields, self._job.recipe, file.split, file.location)
            chosen = _chosen(choice.selections, fields, self._job.recipe, choice.left_out, choice.warnings)
            for name, field in chosen.fields.items():
                if field.ambiguity and name not in chosen.settled:
                    raise SourceError(f"'{name}': {field.ambiguity}")
            self._choices[key] = chosen
            self._bytes_opened += max(file.stamp.size, _LEAST_BYTES_REMEMBERED)
        return chosen


@functools.lru_cache(maxsize=16)  # Files that agree go on sharing their choice.
def _with_context(chosen: ChosenFields, lookups: tuple[tuple[str, str], ...]) -> ChosenFields:
    fields = {
        name: replace(field, meaning=replace(field.meaning, context=field.meaning.context + lookups))
        for name, field in chosen.fields.items()
    }
    return replace(chosen, fields=fields)


def _copied(source: ArraySource, chosen: ChosenFields, cache: BatchCache | None) -> ContiguousFields | None:
    """Copy a small file's fields into the cache of its batch. The values in its path need no copy."""
    in_path = [name for name, field in chosen.fields.items() if isinstance(field, PlaceholderField)]
    stored = [name for name in chosen.fields if name not in in_path]
    values = source.contiguous(in_path) if in_path else None
    if cache is None or not stored or (in_path and not values) or not (copy := cache.add(source, stored)):
        return None
    return copy._replace(constants=values.constants) if values else copy


def _cached(source: ArraySource, names: list[str], file: InputFile, job: Job) -> ArraySource:
    """Return a source of these fields that can be read in part: this one, or one that uses the cache."""
    numbers = itertools.count()

    def copy(member: ArraySource, own: list[str]) -> ArraySource:
        size = sum(member.fields[name].nbytes for name in own)
        fix = "Make room, or save it in a form that can be read in part, such as HDF5."
        check_space(job.scratch or tempfile.gettempdir(), size, f"the decoded copy of {file.path}", fix)
        return cache_fields(member, set(own), cache_path(file, job, f"cached{next(numbers)}"))

    return source.with_cache(names, copy)


def _with_loaded(
    table: ArraySource, columns: list[PathColumn], file: InputFile, job: Job
) -> tuple[ArraySource, PathColumns]:
    """Add a field for each column of paths, which holds what is in the files."""
    files = PathColumns(table, storage.parent(file.location), read_options(file, job))
    derived = {column.field_name: files.describe(column) for column in columns}
    return with_fields(Member(table), derived=derived), files


def _decode_again(file: InputFile, job: Job, used: list[str], columns: list[PathColumn]) -> ArraySource:
    source = open_input(file, job)
    cached = _cached(source, used, file, job)
    whole = with_fields(Member(source), Member(cached)) if cached is not source else source
    return _with_loaded(whole, columns, file, job)[0] if columns else whole


def _beside(file: InputFile, opened: list[str], job: Job) -> list[str]:
    """Of the files that a user's code read, pick those near the sources or named by an option."""
    if not opened:
        return []
    spec = job.recipe.source
    folders = [storage.parent(file.location), *job.input_folders, *spec.allow]
    named = {os.path.abspath(v) for v in spec.loader_options.values() if isinstance(v, str | os.PathLike)}
    own = [folder for folder in (job.output, job.scratch) if folder]
    return [
        path
        for path in opened
        if (is_near(path, folders) or path in named) and path != file.location
        if not any(storage.is_within(path, folder) for folder in own)
    ]


def _stamps_by_name(
    file: InputFile, source: ArraySource, linked: list[str], stamp_of: Callable[[str], Stamp]
) -> dict[str, Stamp]:
    joined = getattr(source, "link_stamps", {})  # Of a joined table, only the rows that it takes count.
    folder = storage.parent(file.path)
    return {relative_name(path, folder): joined.get(path) or stamp_of(path) for path in dict.fromkeys(linked)}


def _linked_stamp(path: str) -> Stamp:
    return _with_content(path, current_stamp(path))


_with_content = functools.lru_cache(maxsize=16)(with_content)  # All sources may read one large table.


def _content(file: InputFile, digest: str | None, *stamps: Stamp) -> str:
    return "\0".join([file.key, digest or "", *(f"{s.size} {s.fingerprint or s.etag}" for s in stamps)])


def _row_digests(
    table: PathColumns,
    chosen: ChosenFields,
    columns: list[PathColumn],
    stamp_of: Callable[[str], Stamp],
    recipe: Recipe,
) -> str | None:
    """Digest, row by row, the content of the files that a table loads as inputs. 0 stands for no file."""
    fields = {
        s.field for each in chosen.selections for n, s in each.features.items() if n not in recipe.supervision
    }
    columns = list({each.field_name: each for each in columns if each.field_name in fields}.values())
    if not columns or len(chosen.selections) > 1:
        return None
    every_row = slice(0, table.fields[columns[0].column].shape[0])
    digests = bytearray()
    for row in zip(*(table.paths(column, every_row) for column in columns), strict=True):
        digests += row_digest([stamp_of(path) if path else None for _, path in row])
    return base64.b64encode(digests).decode()


def _chosen(
    selections: list[Selection],
    fields: Mapping[str, Field],
    recipe: Recipe,
    left_out: dict[str, str],
    warnings: list[str],
) -> ChosenFields:
    check_sample_sizes(selections, fields, recipe)  # Before any copy to the cache, which may take hours.
    used = {name for selection in selections for name in selection.field_names}
    specs = recipe.features or {}
    settled = {
        source.field
        for selection in selections
        for name, source in selection.features.items()
        if (key := fields[source.field].settled_by) and getattr(specs.get(name), key, None) is not None
    }
    return ChosenFields(
        selections,
        {name: field for name, field in fields.items() if name in used},
        settled,
        left_out,
        warnings,
    )


def _notes(
    file: InputFile, source: ArraySource, warnings: list[str], left_out: dict[str, str]
) -> Notes | None:
    if not (source.guesses or source.counters or warnings or source.notices or left_out):
        return None
    return Notes(
        {key: [value] for key, value in source.guesses.items()},
        Counter(source.counters),
        dict.fromkeys(warnings, (file.path, 1)),
        dict.fromkeys(source.notices),
        left_out,
    )


def _path_columns(selections: list[Selection], recipe: Recipe) -> list[PathColumn]:
    return list(dict.fromkeys(c for each in selections for c in _loaded_features(each, recipe).values()))


def _loaded_features(selection: Selection, recipe: Recipe) -> dict[str, PathColumn]:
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


def _chosen_with_loaded(
    chosen: ChosenFields, whole: ArraySource, files: PathColumns, recipe: Recipe
) -> ChosenFields:
    """Replace each column of paths by the field that holds what is in its files."""
    selections = []
    for each in chosen.selections:
        columns = _loaded_features(each, recipe)
        check_loaded_masks(recipe, files, columns)
        loaded = {name: replace(each.features[name], field=c.field_name) for name, c in columns.items()}
        selections.append(replace(each, features=each.features | loaded))
    return _chosen(selections, whole.fields, recipe, chosen.left_out, chosen.warnings)
