"""Reads columns of file paths as the bytes or the array of each file."""

import contextlib
import functools
import os
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from shardwright.errors import SourceError, listed
from shardwright.example.columns import Column
from shardwright.example.schema import TEXT_DTYPES
from shardwright.format.meaning import Axis, conflict, merged
from shardwright.io import storage
from shardwright.tfrecord.framing import RECORD_BYTES
from transforms.sources.api import ArraySource, Field, ReadOptions, Slices, common_shape
from transforms.sources.common.memory import absent_rows, as_one_sample
from transforms.sources.registry import detect_format, format_by_name, formats, open_source

_ROWS_AT_ONCE = 65536


@dataclass(frozen=True)
class PathColumn:
    """A column of paths, and how `load` reads their files."""

    column: str
    load: Literal["bytes", "array", "indices"]  # "indices" is "array", but for palette images.
    template: str = "{}"  # The path, with {} for the cell.
    ignores_meaning: bool = False
    given_keys: tuple[str, ...] = ()  # Of its feature. They may settle a file's ambiguity.

    @property
    def field_name(self) -> str:
        return f"{self.template.replace('{}', self.column)} ({self.load} of the file)"


class PathColumns:
    """Opens the files that the columns of a table name. `folder` anchors relative paths."""

    def __init__(self, table: ArraySource, folder: str, options: ReadOptions) -> None:
        self.table, self.locate = table, table.locate
        self._folder = folder
        self._options = replace(
            options, scratch=None, group=None, pixels=True, is_annotation=True, wanted_names=(), key_names=()
        )
        self.linked: list[str] = []  # The files that `describe` has met, and those that they link to.
        self.first_warned: dict[str, str] = {}  # Each of their warnings, and the first file that has it.

    @property
    def fields(self) -> Mapping[str, Field]:
        return self.table.fields

    def describe(self, column: PathColumn) -> "_Loaded":
        """Check every file that a column names, and return the derivation of a field with their contents."""
        names = self.table.fields[column.column]
        holds_ids = column.template != "{}" and (names.candidate_dtypes or "int" in names.dtype)
        if not (names.dtype in TEXT_DTYPES or holds_ids) or len(names.shape) != 1:
            raise SourceError(f"'{column.column}' is not a column of text, so it holds no paths to load.")
        rows = names.shape[0] or 0
        paths, so_far, first_link = [], None, len(self.linked)
        for start in range(0, rows, _ROWS_AT_ONCE):
            for row, path in self.paths(column, slice(start, min(start + _ROWS_AT_ONCE, rows))):
                if path is not None:
                    paths.append(path)
                    so_far = self._merge_file(column, row, path, so_far)
        each = so_far or Field("bytes", (), 0)
        axes = each.meaning.axes and (Axis(), *each.meaning.axes)
        field = Field(
            each.dtype,
            (rows, *each.shape),
            each.nbytes,
            optional=len(paths) < rows,
            variable_shape=True,
            meaning=replace(each.meaning, axes=axes, placement=None),
        )
        self.linked[first_link:first_link] = paths
        return _Loaded(field, column, self._folder, self._options)

    def open_undecoded(self, path: str) -> ArraySource:
        """Open a file that the table names. An image gives its bytes and its size."""
        return open_source(path, None, replace(self._options, pixels=False))

    def paths(self, column: PathColumn, rows: slice) -> Iterator[tuple[int, str | None]]:
        """Yield each row's number, and the path of its file if it names one."""
        cells = self.table.read({column.column: "string"}, (rows,))[column.column]
        texts = map(os.fsdecode, cells.values.to_pylist()) if cells.is_text else map(str, cells.values)
        for row, (cell, present) in enumerate(zip(texts, cells.presence, strict=True), rows.start):
            yield row, self._resolve(column.template.replace("{}", cell), row) if present and cell else None

    def _resolve(self, cell: str, row: int) -> str:
        path = storage.absolute(cell, self._folder)
        if "\\" in cell and not storage.is_remote(path) and not os.path.lexists(path):  # Typed on Windows.
            path = storage.absolute(cell.replace("\\", "/"), self._folder)
        if not any(storage.is_within(storage.real_path(path), folder) for folder in self._allowed):
            raise SourceError(
                f"{self.locate(row)}: '{cell}' leads outside the source folders. "
                f"To read it, add {storage.parent(storage.real_path(path))} to source.allow."
            )
        return path

    @functools.cached_property
    def _allowed(self) -> list[str]:
        return [storage.real_path(folder) for folder in self._options.allowed_folders]

    def _merge_file(self, column: PathColumn, row: int, path: str, earlier: Field | None) -> Field:
        try:
            if column.load == "bytes":
                field = Field("bytes", (), storage.stat(path).size)
                _check_impersonal(path)
            else:
                with self._open(column, path) as source:
                    name = _only_array(source, column)
                    field = source.fields[name]
                    source.verify([name])
                    self.linked += source.linked_files([name])
                    for warning in source.warnings_about([name]):
                        self.first_warned.setdefault(warning, path)
        except (SourceError, FileNotFoundError, IsADirectoryError) as error:
            raise self._error(row, path, error) from error
        if field.nbytes > RECORD_BYTES:
            raise self._error(row, path, "it is larger than a record's limit of 2 GB.")
        if earlier is None:
            return field
        if field.dtype != earlier.dtype or len(field.shape) != len(earlier.shape):
            found = f"{field.dtype} with {len(field.shape)} axes"
            wanted = f"{earlier.dtype} with {len(earlier.shape)}"
            raise self._error(
                row, path, f"it is {found}, and the files before it are {wanted}. Make them alike."
            )
        if not column.ignores_meaning and (
            cause := conflict(field.meaning, earlier.meaning, "a file before it")
        ):
            raise self._error(row, path, f"it {cause}. Make them alike.")
        meaning = merged(earlier.meaning, field.meaning)
        meaning = replace(meaning, decoding=meaning.decoding or field.meaning.decoding)
        shape = common_shape(earlier.shape, field.shape)
        return Field(field.dtype, shape, earlier.nbytes + field.nbytes, meaning=meaning)

    def _open(self, column: PathColumn, path: str) -> ArraySource:
        return open_source(path, None, replace(self._options, is_label=column.load == "indices"))

    def load(self, column: PathColumn, row: int, path: str) -> Column:
        """Read the file of one row, as one sample."""
        if column.load == "bytes":
            return Column.uniform(pa.array([storage.read_source(path)], pa.large_binary()), 1)
        try:
            with self._open(column, path) as source:
                name = _only_array(source, column)
                return as_one_sample(source, name, source.fields[name], source.fields[name].dtype)
        except SourceError as error:
            raise self._error(row, path, error) from error

    def _error(self, row: int, path: str, cause: object) -> SourceError:
        if isinstance(cause, OSError):
            cause = f"{cause.strerror}. Paths count from {self._folder}."
        return SourceError(f"{self.locate(row)}: {path}: {cause}")


@dataclass(frozen=True)
class _Loaded:
    """Derives a field from a column of paths."""

    field: Field
    column: PathColumn
    folder: str
    options: ReadOptions

    @property
    def needs(self) -> list[str]:
        return [self.column.column]

    def read(self, table: ArraySource, slices: Slices) -> Column:
        files = PathColumns(table, self.folder, self.options)
        return Column.concatenate(
            [
                files.load(self.column, row, path) if path else absent_rows(self.field, 1)
                for row, path in files.paths(self.column, slices[0])
            ]
        )


def relative_name(path: str, folder: str) -> str:
    """Return a linked file's name in the manifest, which stays right when the folder is moved."""
    if (parts := path.rpartition("/"))[0] == folder:
        return parts[2]
    same_store = storage.is_remote(path) == storage.is_remote(folder) and (
        not storage.is_remote(path) or path.split("/")[:3] == folder.split("/")[:3]
    )
    if same_store:
        return posixpath.relpath(f"/{path}", f"/{folder}")
    return path if storage.is_remote(path) else f"file://{path}"


def _check_impersonal(path: str) -> None:
    name = format_by_name(path, secondary=True)
    with contextlib.suppress(SourceError):  # Bytes of no known format are stored as they are.
        name = name or detect_format(path)
    if name and formats()[name].has_personal_data:
        raise SourceError(
            "its header may name a person, and `load: bytes` would store it. Write `load: array`, or return "
            "the bytes from a function in `source.handlers`."
        )


def _only_array(source: ArraySource, column: PathColumn) -> str:
    names = [name for name, field in source.fields.items() if not field.hidden]
    if len(names) != 1:
        raise SourceError(f"`load: array` needs one array, and it has {listed(names)}. Use a handler.")
    field = source.fields[names[0]]
    if problem := field.problem or (field.settled_by not in column.given_keys and field.ambiguity):
        raise SourceError(problem)
    return names[0]
