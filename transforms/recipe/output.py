"""The `output` section of a recipe."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    PositiveInt,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from shardwright.example.schema import Compression, Encoding
from shardwright.tfrecord.compression import DEFAULT_LEVEL
from transforms.recipe.names import check_template
from transforms.recipe.section import Section, Seed, at_most_one

DEFAULT_SHARD_SIZE = 256 << 20


class Shuffle(Section):
    seed: Seed = 0
    """The same seed gives the same order, on every runner."""


class OutputSpec(Section):
    """How records are stored. Give at most one of the first four keys, which say where a shard ends."""

    shard_size: Annotated[ByteSize, Field(gt=0), WithJsonSchema({"type": ["string", "integer"]})] | None = (
        None
    )
    """The most that a shard holds before compression, unless one sample is larger; by default 256MiB."""
    samples_per_shard: PositiveInt | None = None
    """Exactly so many samples in each shard. The last shard of a split may have fewer."""
    files_per_shard: PositiveInt | None = None
    """Each shard holds the samples of so many source files."""
    num_shards: PositiveInt | None = None
    """So many shards for each split. They differ by at most one sample."""
    compression: Compression = "none"
    """Compress each shard as one stream."""
    compression_level: Annotated[int, Field(ge=1, le=9)] = DEFAULT_LEVEL
    """From 1, the fastest, to 9, the smallest."""
    encoding: Encoding | None = None
    """The encoding of every feature that names none of its own."""
    float32: bool = False
    """Cast every float feature that names no dtype of its own to float32."""
    names: Annotated[str, AfterValidator(check_template)] | None = None
    """A template for the shards' names; by default `{split}-{index:05d}.tfrecord`, plus `.gz` or `.zz`.

    It may hold subfolders, `{task}`, and the source's `{stem}` and `{folder}`. With those two, a shard holds
    one file's samples, and `{index}` counts within the file.
    """
    shuffle: Shuffle | None = None
    """`true` or `{seed: 1}` shuffles the samples of each split across all its shards."""
    statistics: bool = False
    """Record the minimum, maximum, mean and standard deviation of each feature."""
    sidecars: list[Literal["dali", "numpytf"]] = Field(default_factory=list)
    """Files for other readers, one for each shard: DALI's index, or numpytf's `.meta`."""
    bookkeeping: Literal["inside", "beside"] = "inside"
    """`beside` keeps the manifests in a hidden sibling folder, so that the output lists only shards."""

    @field_validator("shuffle", mode="before", json_schema_input_type=Shuffle | bool | None)
    @classmethod
    def _shuffle_as_switch(cls, value: Any) -> Any:
        return {"true": {}, "false": None}.get(str(value).lower(), value)

    @model_validator(mode="after")
    def _check(self) -> Self:
        at_most_one(self, "shard_size", "samples_per_shard", "files_per_shard", "num_shards")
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
