"""The `features` and `explode` sections of a recipe."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    WithJsonSchema,
    model_validator,
)

from shardwright.example.schema import NUMBER_DTYPES, TEXT_DTYPES, Encoding
from transforms.recipe.section import Section, as_list


def _check_dtype(name: str) -> str:
    name = {"str": "string", "text": "string"}.get(name, name)
    if name not in _DTYPES:
        raise ValueError(f"'{name}' is not a dtype. Use one of {', '.join(_DTYPES)}")
    return name


_DTYPES = (*NUMBER_DTYPES, *TEXT_DTYPES)
Dtype = Annotated[str, AfterValidator(_check_dtype), WithJsonSchema({"enum": list(_DTYPES)})]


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
            return {**value, "stride": [value["stride"]] * len(as_list(value.get("tiles")))}
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.stride is not None and len(self.stride) != len(self.tiles):
            raise ValueError(f"stride needs {len(self.tiles)} numbers, one for each axis of the tiles")
        return self
