"""Reads columns of file paths as the bytes or the array of each file."""

import functools
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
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
from transforms.sources.common.whole import absent_rows, as_one_sample
from transforms.sources.registry import open_source

_ROWS_AT_ONCE = 65536


@dataclass(frozen=True)
class PathColumn:
    column: str
    load: Literal["bytes", "array", "indices"]  # "indices" is "array", but for palette images.
    template: str = "{}"  # The path, with {} for the cell.
    ignores_meaning: bool = False

    @property
    def field_name(self) -> str:
        return f"{self.template.replace('{}', self.column)} ({self.load} of the file)"


class WithPathColumns(ArraySource):
    """Adds a field to a table for each path column, which holds what is in the files."""

    def __init__(
        self, table: ArraySource, folder: str, options: ReadOptions, loaded: Mapping[PathColumn, Field]
    ) -> None:
        self.table = table
        self._folder = folder
        self._options = replace(
            options, scratch=None, group=None, pixels=True, is_annotation=True, wanted_names=(), key_names=()
        )
        self._loaded = dict(loaded)
        self._links: list[str] = []
        self._first_warned: dict[str, str] = {}  # Each warning, and the first file that has it.
        self.columns = {column.field_name: column for column in loaded}
        self.fields = {**table.fields, **{column.field_name: field for column, field in loaded.items()}}

    def add(self, column: PathColumn) -> list[str]:
        """Check every path in a column and add its field. Returns the files and those they link to."""
        names = self.table.fields[column.column]
        holds_ids = column.template != "{}" and (names.candidate_dtypes or "int" in names.dtype)
        if not (names.dtype in TEXT_DTYPES or holds_ids) or len(names.shape) != 1:
            raise SourceError(f"'{column.column}' is not a column of text, so it holds no paths to load.")
        rows = names.shape[0] or 0
        paths, so_far = [], None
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
        self._loaded[column], self.columns[column.field_name] = field, column
        self.fields = {**self.fields, column.field_name: field}
        self.warnings = [f"{path}: {warning}" for warning, path in self._first_warned.items()]
        return [*paths, *self._links]

    def read(self, dtypes: Mapping[str, str], box: Slices) -> dict[str, Column]:
        plain = {name: dtype for name, dtype in dtypes.items() if name not in self.columns}
        columns = self.table.read(plain, box) if plain else {}
        for name in dtypes.keys() - plain.keys():
            column = self.columns[name]
            samples = [self._load(column, row, path) for row, path in self.paths(column, box[0])]
            columns[name] = Column.concatenate(samples)
        return columns

    def opener(self) -> Callable[[], ArraySource] | None:
        open_table = self.table.opener()
        return open_table and functools.partial(
            _reopen, open_table, self._folder, self._options, self._loaded
        )

    def locate(self, row: int) -> str:
        return self.table.locate(row)

    def close(self) -> None:
        self.table.close()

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
            else:
                with self._open(column, path) as source:
                    name = _only_array(source)
                    field = source.fields[name]
                    source.verify([name])
                    self._links += source.linked_files([name])
                    for warning in source.warnings_about([name]):
                        self._first_warned.setdefault(warning, path)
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

    def _load(self, column: PathColumn, row: int, path: str | None) -> Column:
        if path is None:
            return absent_rows(self._loaded[column], 1)
        if column.load == "bytes":
            return Column.uniform(pa.array([storage.read_source(path)], pa.large_binary()), 1)
        try:
            with self._open(column, path) as source:
                name = _only_array(source)
                return as_one_sample(source, name, source.fields[name], source.fields[name].dtype)
        except SourceError as error:
            raise self._error(row, path, error) from error

    def _error(self, row: int, path: str, cause: object) -> SourceError:
        if isinstance(cause, OSError):
            cause = f"{cause.strerror}. Paths count from {self._folder}."
        return SourceError(f"{self.locate(row)}: {path}: {cause}")


def relative_name(path: str, folder: str) -> str:
    """Return a linked file's name in the manifest, which stays right when the folder is moved."""
    same_store = storage.is_remote(path) == storage.is_remote(folder) and (
        not storage.is_remote(path) or path.split("/")[:3] == folder.split("/")[:3]
    )
    if same_store:
        return posixpath.relpath(f"/{path}", f"/{folder}")
    return path if storage.is_remote(path) else f"file://{path}"


def _reopen(
    open_table: Callable[[], ArraySource],
    folder: str,
    options: ReadOptions,
    loaded: Mapping[PathColumn, Field],
) -> ArraySource:
    return WithPathColumns(open_table(), folder, options, loaded)


def _only_array(source: ArraySource) -> str:
    names = [name for name, field in source.fields.items() if not field.hidden]
    if len(names) != 1:
        raise SourceError(f"`load: array` needs one array, and it has {listed(names)}. Use a handler.")
    if problem := source.fields[names[0]].problem or source.fields[names[0]].ambiguity:
        raise SourceError(problem)
    return names[0]
