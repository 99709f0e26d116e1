"""Opening one source file to learn what it holds, and how to read it in parts."""

import base64
import contextlib
import functools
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
from transforms.core.context import Job
from transforms.core.errors import catch_file_errors, check_unchanged
from transforms.core.files import SMALL_FILE, InputFile, current_stamp
from transforms.core.pickling import Packed
from transforms.core.space import check_space
from transforms.read.content import row_digest, with_content
from transforms.read.decoded_batch import DecodedBatch
from transforms.read.features import ChosenFeatures, check_sample_sizes, choose_features
from transforms.read.notes import Notes
from transforms.read.open_input import cache_path, open_input, read_options
from transforms.read.selection import Selection
from transforms.recipe.model import Recipe
from transforms.sources.api import ArraySource, ContiguousFields, Field
from transforms.sources.cache import cache_fields
from transforms.sources.common.plain import reopen
from transforms.sources.path_columns import PathColumn, WithPathColumns, relative_name
from transforms.sources.user_code import files_opened_by_user_code
from transforms.user_code.functions import is_near


@dataclass(frozen=True, eq=False)
class ChosenFields:
    """The features of a file, and the fields that they use. Files with equal fields share one."""

    selections: list[Selection]
    fields: dict[str, Field]
    settled: set[str]  # The fields whose warning the recipe has answered.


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
_NOTHING = ChosenFeatures([], {}, []), ChosenFields([], {}, set())


class FileOpener:
    """Opens files, and chooses features only once for all that have equal fields."""

    _latest: "FileOpener | None" = None

    def __init__(self, job: Job) -> None:
        self._job = job
        self._bytes_opened = 0  # What it remembers of files grows with this.
        self._choices: dict[Hashable, tuple[ChosenFeatures, ChosenFields]] = {}

    @classmethod
    def of(cls, job: Job) -> "FileOpener":
        """Return the opener of this worker's last batch, which knows its layouts, or else a new one."""
        opener = cls._latest
        if opener is None or opener._job is not job or opener._bytes_opened > _MOST_BYTES_REMEMBERED:
            opener = cls._latest = cls(job)
        return opener

    def read(self, file: InputFile, decoded: DecodedBatch | None) -> SourceRef:
        """Open a file, choose its features, and spill them if it cannot be read in part."""
        with catch_file_errors(file, self._job):
            is_small = 0 < file.stamp.size <= SMALL_FILE and file.group is None and not file.problem
            data = storage.read_source(file.path) if is_small else None
            with contextlib.ExitStack() as stack:
                stack.enter_context(storage.served_from_memory(file.path, data))
                source = self._open(file, data, decoded, stack)
            self._bytes_opened += max(file.stamp.size, _LEAST_BYTES_REMEMBERED)
            check_unchanged(file)
            return source

    def _open(
        self, file: InputFile, data: bytes | None, decoded: DecodedBatch | None, stack: contextlib.ExitStack
    ) -> SourceRef:
        job, recipe = self._job, self._job.recipe
        with files_opened_by_user_code() as opened_files:
            source = first = stack.enter_context(open_input(file, job))
        choice, chosen = _NOTHING if source.is_blank else self._choose(source.fields, file)
        used = list(chosen.fields)
        for name, field in chosen.fields.items():
            if field.ambiguity and name not in chosen.settled:
                raise SourceError(f"'{name}': {field.ambiguity}")
        warnings = [*source.warnings_about([n for n in used if n not in chosen.settled]), *choice.warnings]
        linked = [*source.linked_files(sorted(used)), *_beside(file, opened_files, job)]
        source.verify(sorted(used))
        found = (column for each in chosen.selections for column in _path_columns(each, recipe).values())
        columns = list(dict.fromkeys(found))
        plain = None if linked or columns else source.contiguous(used)
        if decoded and used and not (plain or columns):
            plain = decoded.add(file, source, used)
        opener = None if plain else source.opener()
        if not (plain or opener):
            source = stack.enter_context(_spilled(source, used, file, job))
            opener = source.opener() if job.scratch else None
        elif not job.scratch and recipe.source.has_user_code:
            opener = None
        if columns:
            source = WithPathColumns(source, storage.parent(file.location), read_options(file, job), {})
            linked += [path for column in columns for path in source.add(column)]
            for each in chosen.selections:
                check_loaded_masks(recipe, source, _path_columns(each, recipe))
            chosen = _chosen(
                [_with_loaded_fields(each, recipe) for each in chosen.selections], source.fields, recipe
            )
            opener = opener and source.opener()
            warnings += source.warnings
        by_path = {path: _linked_stamp(path, current_stamp(path)) for path in dict.fromkeys(linked)}
        stamps = {relative_name(path, storage.parent(file.path)): each for path, each in by_path.items()}
        stamp = with_content(file.path, file.stamp, job.cores)
        digest = getattr(source, "digest", None)
        opened = SourceRef(
            file.with_stamp(stamp),
            plain or Packed(opener or functools.partial(_decode_again, file, job, used, columns)),
            chosen,
            sum(source.fields[name].nbytes for name in chosen.fields),
            stamps,
            _content(file, digest, stamp, *stamps.values()),
            _notes(file, first, warnings, choice.left_out),
            digest if recipe.source.has_user_code else None,
            _row_digests(source, chosen, by_path, recipe) if isinstance(source, WithPathColumns) else None,
        )
        return opened

    def _choose(self, fields: Mapping[str, Field], file: InputFile) -> tuple[ChosenFeatures, ChosenFields]:
        signature: Hashable = tuple(fields.items())
        if all(field.shape in ((), (1,)) for field in fields.values()):  # Images: their sizes decide nothing.
            signature = tuple(
                (name, *(vars(field) | {"nbytes": 0}).values()) for name, field in fields.items()
            )
        if (known := self._choices.get((file.split, signature))) is None:
            choice = choose_features(fields, self._job.recipe, file.split, file.location)
            known = self._choices[file.split, signature] = (
                choice,
                _chosen(choice.selections, fields, self._job.recipe),
            )
        return known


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


@functools.lru_cache(maxsize=16)  # Every source may read one large calibration table.
def _linked_stamp(path: str, stamp: Stamp) -> Stamp:
    return with_content(path, stamp)


def _content(file: InputFile, digest: str | None, *stamps: Stamp) -> str:
    return "\0".join([file.key, digest or "", *(f"{s.size} {s.fingerprint or s.etag}" for s in stamps)])


def _row_digests(
    table: WithPathColumns, chosen: ChosenFields, stamps: Mapping[str, Stamp], recipe: Recipe
) -> str | None:
    """Digest, row by row, the content of the files that a table loads as inputs. 0 stands for no file."""
    fields = {
        s.field for each in chosen.selections for n, s in each.features.items() if n not in recipe.supervision
    }
    columns = [column for name, column in table.columns.items() if name in fields]
    if not columns or len(chosen.selections) > 1:
        return None
    every_row = slice(0, table.fields[columns[0].column].shape[0])
    digests = bytearray()
    for row in zip(*(table.paths(column, every_row) for column in columns), strict=True):
        digests += row_digest([stamps[path] if path else None for _, path in row])
    return base64.b64encode(digests).decode()


def _chosen(selections: list[Selection], fields: Mapping[str, Field], recipe: Recipe) -> ChosenFields:
    check_sample_sizes(selections, fields, recipe)  # Before any spill, which may take hours.
    used = {name for selection in selections for name in selection.field_names}
    specs = recipe.features or {}
    settled = {
        source.field
        for selection in selections
        for name, source in selection.features.items()
        if (key := fields[source.field].settled_by) and getattr(specs.get(name), key, None) is not None
    }
    return ChosenFields(selections, {name: field for name, field in fields.items() if name in used}, settled)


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


def _spilled(source: ArraySource, used: list[str], file: InputFile, job: Job) -> ArraySource:
    path = cache_path(file, job, "cached")
    size = sum(source.fields[name].nbytes for name in used)
    fix = "Make room, or save it in a form that can be read in part, such as HDF5."
    check_space(job.scratch or tempfile.gettempdir(), size, f"the decoded copy of {file.path}", fix)
    return cache_fields(source, set(used), path)


def _decode_again(file: InputFile, job: Job, used: list[str], columns: list[PathColumn]) -> ArraySource:
    source = open_input(file, job)
    if source.opener() is None:
        with source as sequential:
            source = _spilled(sequential, used, file, job)
    if columns:
        source = WithPathColumns(source, storage.parent(file.location), read_options(file, job), {})
        for column in columns:
            source.add(column)
    return source


def _path_columns(selection: Selection, recipe: Recipe) -> dict[str, PathColumn]:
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
            columns[name] = PathColumn(field, load, template, ignores)
    return columns


def _with_loaded_fields(selection: Selection, recipe: Recipe) -> Selection:
    """Replace each path column by the field that holds what is in its files."""
    loaded = {
        name: replace(selection.features[name], field=column.field_name)
        for name, column in _path_columns(selection, recipe).items()
    }
    return replace(selection, features=selection.features | loaded)
