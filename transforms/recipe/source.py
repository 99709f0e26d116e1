"""The `source` section of a recipe."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    PrivateAttr,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from transforms.recipe.csv import CsvOptions
from transforms.recipe.placeholders import placeholders_in
from transforms.recipe.section import Section, as_list, at_most_one


def _check_function(function: Any) -> Any:
    if not callable(function) and not re.fullmatch(r".+:[\w.]+", str(function)):
        raise ValueError("name a function as module:function or file.py:function")
    return function


Format = str  # Installed packages may add formats, so the name is checked when the sources are listed.
COLUMN_ORDER = "columns()"  # Its key among the guesses that a manifest records.
_TEXT = {"type": "string"}
Paths = Annotated[
    list[str],
    BeforeValidator(as_list),
    WithJsonSchema({"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]}),
]
Path = Annotated[str, BeforeValidator(lambda path: getattr(path, "__fspath__", lambda: path)())]
Function = Annotated[str | Callable[..., Any], BeforeValidator(_check_function), WithJsonSchema(_TEXT)]


class Join(Section):
    """A table whose columns are added to each sample, by key."""

    path: Path = Field(exclude=True)  # Not recorded: the rows that each source takes are watched.
    """The table's file or URL. It may hold the source's placeholders.

    In a JSON file, `#/name` at the end picks a list of objects.
    """
    key: str | dict[str, str]
    """The key's name on both sides, or `{ours: theirs}`, also with several pairs.

    Ours is a field, a placeholder, or text made of placeholders, such as `"{label}/{id}.jpg"`.
    """
    many: bool = False
    """Take all rows of a key, as an array. Otherwise each key must have one row."""
    missing: Literal["stop", "drop"] = "stop"
    """What to do with a sample whose key has no row. `drop` drops and counts it."""

    @property
    def keys(self) -> dict[str, str]:
        """Return the table's name of each key, by the source's."""
        return {self.key: self.key} if isinstance(self.key, str) else self.key

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.key:
            raise ValueError("key needs the name of a column")
        return self


class SourceSpec(Section):
    """Which files to read, and how."""

    path: Paths = Field(default_factory=list)
    """A file, folder, glob or URL, or a list of them, relative to the recipe.

    `**` spans folders, and a placeholder such as `{label}` takes a value from the path.
    """
    files: dict[str, Path] = Field(default_factory=dict)
    """In place of `path`: a pattern for each file of a source, such as an image and its mask.

    Files whose placeholders agree go together.
    """
    groups: str | None = None
    """A pattern of HDF5 groups, such as `data/{demo}`. Each match is a source of its own."""
    unit: Literal["file", "folder"] = "file"
    """`folder`: each folder that the path matches is one source. Zarr and DICOM series need no such line."""
    join: dict[str, Join] = Field(default_factory=dict)
    """Tables whose columns are added by key. Column `age` of the table `sheet` is the field `sheet/age`."""
    max_files: PositiveInt | None = Field(default=None, exclude=True)  # Not recorded, like `path`.
    """Take only the first so many files, sorted by path. With `{split}` in the path, of each split."""
    leave_out: Paths = Field(default_factory=list, exclude=True)
    """Patterns of files or folders to leave out. One without a `/` matches at any depth."""
    copies: Literal["skip", "keep"] = "skip"
    """`keep` converts a file of several samples although an earlier one has the same content."""
    format: Format | None = None
    """The files' format, such as `hdf5`, `csv` or `image`. By default it is found from their content."""
    format_options: dict[str, Any] = Field(default_factory=dict)
    """Settings of a format that another package adds."""
    tree: str | None = None
    """ROOT: the TTree or RNTuple to read, where a file has several."""
    hdu: int | str | None = None
    """FITS: the number or name of the extension to read, where several hold data."""
    channels_last: bool = False
    """TIFF: make the colours or channels the last axis, also in files that store them as separate planes."""
    csv: CsvOptions = Field(default_factory=CsvOptions)
    """How CSV files are read."""
    decode: bool | None = None
    """Whether to apply the scale and offset that netCDF, Zarr, GeoTIFF, FITS and DICOM files state.

    By default they are applied. `false` keeps the stored integers. `true` also turns every netCDF fill value
    into NaN, as xarray does.
    """
    unwritten: Literal["stop", "zeros"] = "stop"
    """`zeros` accepts parts of an HDF5 dataset that were never written and have no chosen fill value."""
    loader: Function | None = None
    """Your own reader, as `module:function`. It takes a path and yields a dict for each sample."""
    loader_options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the loader."""
    handlers: dict[str, Function] = Field(default_factory=dict)
    """For each column, a `module:function` that takes the row and returns a value or a dict of features."""
    trusted: bool = False
    """Let pickles run any code. Only for files that you made yourself."""
    allow: Paths = Field(default_factory=list)
    """Further folders that links and paths inside the sources may lead to."""
    undecided: list[str] = Field(default_factory=list, exclude=True)
    """Questions that `init` could not answer. A recipe that still has this key is refused."""
    _literal: frozenset[str] = PrivateAttr(frozenset())  # Names in braces that real files have.
    _column_order: tuple[str, ...] = PrivateAttr(())

    @property
    def literal_names(self) -> frozenset[str]:
        return self._literal

    def with_literal_names(self, names: frozenset[str]) -> Self:
        copy = self.model_copy()
        copy._literal = names
        return copy

    @property
    def column_order(self) -> tuple[str, ...]:
        """Return the names that the recipe's `columns()` span, in order, once a run has resolved them."""
        return self._column_order

    def with_column_order(self, names: Sequence[str]) -> Self:
        copy = self.model_copy()
        copy._column_order = tuple(names)
        return copy

    @property
    def has_user_code(self) -> bool:
        return bool(self.loader or self.handlers)

    def placeholders_of(self, path: str) -> list[str]:
        return placeholders_in(path, self._literal)

    @field_validator("undecided")
    @classmethod
    def _refuse_undecided(cls, questions: list[str]) -> list[str]:
        if questions:
            raise ValueError(f"{' '.join(questions)} When the recipe is as you mean it, delete this key")
        return questions

    @field_validator(
        "handlers", mode="before", json_schema_input_type=dict[str, str | dict[Literal["delegate_to"], str]]
    )
    @classmethod
    def _without_delegates(cls, handlers: Any) -> Any:
        """Drop each handler with `delegate_to`: the one that it names sees the whole row anyway."""
        if not isinstance(handlers, dict):
            return handlers
        delegates = {
            name: handler.get("delegate_to")
            if isinstance(handler, dict)
            else getattr(handler, "delegate_to", None)
            for name, handler in handlers.items()
        }
        own = {name: handler for name, handler in handlers.items() if delegates[name] is None}
        for name, other in delegates.items():
            if other is not None and str(other) not in own:
                raise ValueError(f"'{name}' delegates to '{other}', which has no handler of its own")
        return own

    @model_validator(mode="after")
    def _check(self) -> Self:
        at_most_one(self, "format", "loader")
        at_most_one(self, "groups", "loader")
        # Loading a recipe copies the patterns of `files` to `path`, which then lists the inputs either way.
        if self.files and self.path and self.path != list(self.files.values()):
            raise ValueError("path and files exclude each other. Keep one, and name no other inputs")
        if any(not key or "/" in key for key in self.files):
            raise ValueError("a key of files names a feature, so it cannot be empty or hold a /")
        if self.groups is not None and (not self.groups.strip("/") or "**" in self.groups.split("/")):
            raise ValueError("groups needs a name, a * or a {placeholder} for each level, as in data/{demo}")
        if self.loader_options and self.loader is None:
            raise ValueError("loader_options needs a loader")
        return self
