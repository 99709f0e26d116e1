"""Defines the recipe: what to read, how to cut it into samples, and how to store them."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    NonNegativeInt,
    PositiveInt,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from shardwright.example.schema import NUMBER_DTYPES, TEXT_DTYPES, Compression, Encoding, Scheme
from shardwright.tfrecord.compression import DEFAULT_LEVEL
from transforms.recipe.csv import CsvOptions
from transforms.recipe.names import check_split_name, check_template
from transforms.recipe.section import Section

Format = Literal["hdf5", "npy", "npz", "pickle", "csv", "parquet"]

DEFAULT_SPLIT = "train"
DEFAULT_SHARD_SIZE = 256 << 20
_DTYPES = (*NUMBER_DTYPES, *TEXT_DTYPES)


def _check_dtype(name: str) -> str:
    name = {"str": "string", "text": "string"}.get(name, name)
    if name not in _DTYPES:
        raise ValueError(f"'{name}' is not a dtype. Use one of {', '.join(_DTYPES)}")
    return name


def _check_function(function: Any) -> Any:
    if not callable(function) and not re.fullmatch(r".+:[\w.]+", str(function)):
        raise ValueError("name a function as module:function or file.py:function")
    return function


def _as_list(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    return [item.__fspath__() if hasattr(item, "__fspath__") else item for item in values]


def _at_most_one(section: Section, *keys: str) -> list[str]:
    given = [key for key in keys if getattr(section, key) is not None]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(given)} exclude each other. Keep one")
    return given


_TEXT = {"type": "string"}
Paths = Annotated[
    list[str],
    BeforeValidator(_as_list),
    WithJsonSchema({"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]}),
]
Dtype = Annotated[str, AfterValidator(_check_dtype), WithJsonSchema({"enum": list(_DTYPES)})]
Function = Annotated[str | Callable[..., Any], BeforeValidator(_check_function), WithJsonSchema(_TEXT)]
SplitName = Annotated[str, AfterValidator(check_split_name)]
Seed = Annotated[int, Field(ge=0, lt=2**64)]


class SourceSpec(Section):
    """Which files to read, and how."""

    path: Paths = Field(default_factory=list)
    """A file, folder, glob or URL, or a list of them, relative to the recipe."""
    max_files: PositiveInt | None = Field(default=None, exclude=True)  # Not recorded, like `path`.
    """Take only the first so many files, in order of path; with {split} in the path, of each split."""
    format: Format | None = None
    """Found from each file's content when left out."""
    csv: CsvOptions = Field(default_factory=CsvOptions)
    loader: Function | None = None
    """Your own reader, as module:function. It takes a path and yields a dict of arrays for each sample."""
    loader_options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the loader."""
    handlers: dict[str, Function] = Field(default_factory=dict)
    """For each column, a module:function that takes the row and returns a value or a dict of features."""
    trusted: bool = False
    """Let pickles run any code. Only for files that you made yourself."""
    allow: Paths = Field(default_factory=list)
    """Further folders that links and paths inside the sources may lead to."""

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
        _at_most_one(self, "format", "loader")
        if self.loader_options and self.loader is None:
            raise ValueError("loader_options needs a loader")
        return self


class FeatureSpec(Section):
    """One value of every record."""

    source: str | None = Field(default=None, alias="from")
    """The array or column to read; by default the feature's own name. May hold {split}."""
    dtype: Dtype | None = None
    """Cast to this. A value that it cannot hold is an error, but floats may be rounded."""
    encoding: Encoding | None = None
    """By default `list` for the scalars that it holds exactly and for text, and `raw` for the rest."""
    shape: list[NonNegativeInt | None] | None = None
    """The shape of one sample, with null where samples differ. Axes of length 1 may be added or dropped."""
    per: Literal["sample", "file"] = "sample"
    """`file` repeats the whole array on each sample of its file."""
    load: Literal["bytes", "array"] | None = None
    """The column holds file paths: store each file's bytes, or the one array in it."""


class Tiles(Section):
    """Cut the leading axes of each array into tiles."""

    tiles: Annotated[list[PositiveInt], Field(min_length=1)]
    """The length of a tile on each axis."""
    stride: Annotated[
        list[PositiveInt] | None, WithJsonSchema({"type": ["array", "integer"], "items": {"type": "integer"}})
    ] = None
    """The distance between tiles; by default their length."""
    edge: Literal["error", "drop", "pad"] = "error"
    """What to do where the tiles do not end at the array's edge."""

    @model_validator(mode="before")
    @classmethod
    def _one_stride_for_all(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(value.get("stride"), int):
            return {**value, "stride": [value["stride"]] * len(_as_list(value.get("tiles")))}
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.stride is not None and len(self.stride) != len(self.tiles):
            raise ValueError(f"stride needs {len(self.tiles)} numbers, one for each axis of the tiles")
        return self


class SplitsSpec(Section):
    """How samples are divided: by one of fractions, column, names and ordered."""

    fractions: dict[SplitName, Annotated[float, Field(ge=0, le=1)]] | None = None
    """The share of each split. Samples are hashed, so they stay in their split as files are added."""
    by: str | None = None
    """What is hashed: `sample`, `file` or a column's name. By default `file` for tiles, else `sample`.

    Where a column is named `sample` or `file`, write `/file` for the column and `each-file` for the files.
    """
    seed: Seed = 0
    column: str | None = None
    """The column that names each sample's split."""
    names: list[SplitName] | None = None
    """Splits that the sources already have. Put {split} in `source.path` or in each feature's `from`."""
    limit: dict[SplitName, NonNegativeInt] | None = None
    """With names: take only the first so many samples of a split."""
    ordered: dict[SplitName, NonNegativeInt | Annotated[float, Field(ge=0, le=1)]] | None = None
    """Consecutive samples, as counts or as fractions."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = _at_most_one(self, "fractions", "column", "names", "ordered")
        if not given or not getattr(self, given[0]):
            raise ValueError("give one of fractions, column, names and ordered")
        if self.fractions is None and (self.by is not None or self.seed):
            raise ValueError("by and seed go with fractions only")
        if self.fractions and abs(sum(self.fractions.values()) - 1) > 1e-6:
            raise ValueError(f"the fractions add up to {sum(self.fractions.values()):g}. Make it 1")
        if self.names and len(set(self.names)) < len(self.names):
            raise ValueError("a split is named twice")
        if self.limit and not set(self.limit) <= set(self.names or ()):
            raise ValueError("limit takes splits that are among the names")
        if self.ordered and self.ordered_by_fraction and sum(self.ordered.values()) > 1 + 1e-6:
            raise ValueError("give all counts, or all fractions that add up to at most 1")
        return self

    @property
    def by_unit(self) -> str | None:
        """Return `sample` or `file`, if `by` names one of them and no column."""
        unit = (self.by or "").removeprefix("each-")
        return unit if unit in ("sample", "file") else None

    @property
    def ordered_by_fraction(self) -> bool:
        return any(isinstance(size, float) for size in (self.ordered or {}).values())

    @property
    def declared(self) -> list[str]:
        return list(self.fractions or self.names or self.ordered or ())


class WeightsSpec(Section):
    """Count the classes of a label, and weight them."""

    label: str
    """The feature that holds the classes: one for each sample, or an array of them."""
    scheme: Scheme = "balanced"
    beta: Annotated[float, Field(ge=0, lt=1)] = 0.999
    """For the scheme `effective`."""
    feature: str | None = None
    """Store the weight in each record under this name. Without it, the reader attaches weights."""
    split: str | None = None
    """The split whose counts give the weights; by default `train` or `training`, in any letter case."""
    scope: Literal["dataset", "shard"] = "dataset"
    """`shard` counts within each shard, and needs `feature`."""
    one_hot: bool | None = None
    """Whether the label's last axis is one-hot. Found from the data when left out."""
    column: NonNegativeInt | None = None
    """The classes are in this column of the label's last axis."""
    missing: Literal["error", "drop"] = "error"
    """What to do with a sample whose label is empty or NaN."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scope == "shard" and self.feature is None:
            raise ValueError("scope: shard stores weights in the records, so name their `feature`")
        if self.one_hot and self.column is not None:
            raise ValueError("one_hot and column exclude each other. Keep one")
        return self


class Shuffle(Section):
    seed: Seed = 0


class OutputSpec(Section):
    """How records are stored. Shards are cut by one of the first four keys."""

    shard_size: Annotated[ByteSize, Field(gt=0), WithJsonSchema({"type": ["string", "integer"]})] | None = (
        None
    )
    """The most that a shard holds before compression; by default 256MiB."""
    samples_per_shard: PositiveInt | None = None
    files_per_shard: PositiveInt | None = None
    num_shards: PositiveInt | None = None
    """For each split."""
    compression: Compression = "none"
    compression_level: Annotated[int, Field(ge=1, le=9)] = DEFAULT_LEVEL
    """From 1, the fastest, to 9, the smallest."""
    encoding: Encoding | None = None
    """For every feature that names none of its own."""
    float32: bool = False
    """Cast every float feature that names no dtype of its own to float32."""
    names: Annotated[str, AfterValidator(check_template)] | None = None
    """A template with {split}, {index}, {stem}, {folder} and {task}."""
    shuffle: Shuffle | None = None
    """Shuffle the samples of each split across all its shards."""
    statistics: bool = False
    """Record the minimum, maximum, mean and standard deviation of each feature."""
    sidecars: list[Literal["dali", "numpytf"]] = Field(default_factory=list)
    """Files for other readers, one for each shard."""
    bookkeeping: Literal["inside", "beside"] = "inside"
    """`beside` keeps the manifests in a hidden sibling folder, so that the output lists only shards."""

    @field_validator("shuffle", mode="before", json_schema_input_type=Shuffle | bool | None)
    @classmethod
    def _shuffle_as_switch(cls, value: Any) -> Any:
        return {"true": {}, "false": None}.get(str(value).lower(), value)

    @model_validator(mode="after")
    def _check(self) -> Self:
        _at_most_one(self, "shard_size", "samples_per_shard", "files_per_shard", "num_shards")
        if self.names_files and (self.num_shards or (self.files_per_shard or 1) > 1):
            raise ValueError("{stem} and {folder} name one source file, so a shard cannot span several")
        if self.shuffle and (self.files_per_shard or self.names_files):
            raise ValueError("shuffle mixes the source files, so shards cannot be cut or named by file")
        if self.compression_level != DEFAULT_LEVEL and self.compression == "none":
            raise ValueError("compression_level needs a compression")
        if self.sidecars and self.compression != "none":
            raise ValueError("the readers that sidecars serve need `compression: none`")
        if "numpytf" in self.sidecars and self.encoding != "tensor":
            raise ValueError("the numpytf sidecar needs `encoding: tensor`")
        return self

    @property
    def size_limit(self) -> int | None:
        """Return a shard's size limit, or None if shards are cut by another key."""
        by_other = self.samples_per_shard or self.files_per_shard or self.num_shards
        return None if by_other else int(self.shard_size or DEFAULT_SHARD_SIZE)

    @property
    def names_files(self) -> bool:
        return re.search(r"\{(stem|folder)\b", self.names or "") is not None


class Recipe(Section):
    """A Shardwright recipe."""

    version: Literal[1]
    source: SourceSpec = Field(default_factory=SourceSpec)
    features: dict[str, FeatureSpec] | None = None
    """Left out: every column or array that has the sample axis, under its own name."""
    leave_out: list[NonNegativeInt | str] = Field(default_factory=list)
    """Without `features`: columns or arrays not to take, by name, or by position counting from 0."""
    explode: Literal["rows", "file"] | Tiles = "rows"
    """A sample is a row, a whole file or a tile."""
    splits: SplitsSpec | None = None
    """Left out: the splits that the arrays' names show, or else one split, `train`."""
    weights: WeightsSpec | None = None
    output: OutputSpec = Field(default_factory=OutputSpec)

    @field_validator(
        "features",
        mode="before",
        json_schema_input_type=dict[str, FeatureSpec | str | None] | list[str] | None,
    )
    @classmethod
    def _features_in_short(cls, value: Any) -> Any:
        if isinstance(value, list) and all(isinstance(name, str | int) for name in value):
            value = dict.fromkeys(value)
        if not isinstance(value, dict):
            return value
        return {name: {"from": spec} if isinstance(spec, str) else spec or {} for name, spec in value.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.features == {}:
            raise ValueError("features is empty. Name some, or leave the key out to take all")
        if self.features and self.leave_out:
            raise ValueError("features and leave_out exclude each other. Keep one")
        if self.weights and self.features and self.weights.label not in self.features:
            self.features[self.weights.label] = FeatureSpec()
        if self.weights and self.weights.scope == "shard" and self.output.shuffle:
            raise ValueError("weights with scope: shard cannot be combined with shuffle")
        in_path = any("{split}" in path for path in self.source.path)
        if in_path and not (self.splits and self.splits.names):
            raise ValueError("source.path holds {split}, so list the splits in splits.names")
        return self

    @property
    def tiles(self) -> Tiles | None:
        return self.explode if isinstance(self.explode, Tiles) else None
