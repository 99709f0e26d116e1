"""The `features` and `explode` sections of a recipe."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, WithJsonSchema, model_validator

from shardwright.example.schema import NUMBER_DTYPES, TEXT_DTYPES, Encoding
from transforms.expressions import parse
from transforms.recipe.section import Section, as_list


def _check_dtype(name: str) -> str:
    name = {"str": "string", "text": "string"}.get(name, name)
    if name not in _DTYPES:
        raise ValueError(f"'{name}' is not a dtype. Use one of {', '.join(_DTYPES)}")
    return name


_DTYPES = (*NUMBER_DTYPES, *TEXT_DTYPES)
Dtype = Annotated[str, AfterValidator(_check_dtype), WithJsonSchema({"enum": list(_DTYPES)})]
ExpressionText = Annotated[str, AfterValidator(lambda text: parse(text).text)]


class FeatureSpec(Section):
    """One value of every record."""

    source: str | None = Field(default=None, alias="from")
    """The field to read; by default the feature's own name. It may hold `{split}`."""
    expr: ExpressionText | None = None
    """Compute the feature by an expression, such as `log(pt)`."""
    dtype: Dtype | None = None
    """Cast to this. A value that it cannot hold is an error, but floats may be rounded."""
    encoding: Encoding | None = None
    """By default `list` for the scalars that it holds exactly and for text, and `raw` for the rest."""
    shape: list[NonNegativeInt | None] | None = None
    """The shape of one sample, with `null` for a length that differs between samples."""
    channels: int | Literal["none"] | None = None
    """The axis of a sample that statistics and `normalise` treat channel by channel."""
    per: Literal["sample", "file"] = "sample"
    """`file` repeats the whole array on each sample of its file."""
    optional: bool = False
    """A file may lack it, and then so do its records. A feature added to a dataset gets this by itself."""
    load: Literal["bytes", "array", "indices"] | None = None
    """The column holds paths of files. Store each file's bytes, its one array, or its palette indices."""
    path: str | None = None
    """With `load`, if the column holds only ids: the file's path, with `{}` for the id.

    It may hold `{split}`, as in `"{split}_images/{}.png"`.
    """

    @model_validator(mode="after")
    def _check(self) -> Self:
        others = {"from": self.source, "load": self.load, "per": self.per == "file"}
        if self.expr and (other := next((key for key, value in others.items() if value), None)):
            raise ValueError(f"expr and {other} exclude each other. Keep one")
        if self.path is not None and (self.load is None or "{}" not in self.path):
            raise ValueError("path goes with `load`, and needs {} where the column's value belongs")
        return self


class Tiles(Section):
    """Cut the leading axes of each array into tiles."""

    tiles: Annotated[list[PositiveInt | None], Field(min_length=1)]
    """The length of a tile on each axis. `null` keeps an axis whole, as do all further axes."""
    stride: Annotated[
        list[PositiveInt | None] | None,
        WithJsonSchema({"type": ["array", "integer"], "items": {"type": ["integer", "null"]}}),
    ] = None
    """The distance between tiles, as one number or one for each axis; by default their length."""
    within: str | None = None
    """Start windows anew wherever this column changes. Each window gets its one value."""
    edge: Literal["error", "drop", "pad"] = "error"
    """What to do where tiles do not end at the array's edge. `pad` fills them with zeros."""

    @model_validator(mode="before")
    @classmethod
    def _one_stride_for_all(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(value.get("stride"), int):
            return {**value, "stride": [value["stride"]] * len(as_list(value.get("tiles")))}
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.sizes:
            raise ValueError(
                "the tiles need a length on at least one axis. For whole arrays, use `explode: file`"
            )
        if self.stride is not None and len(self.stride) not in (len(self.tiles), len(self.sizes)):
            raise ValueError(f"stride needs {len(self.sizes)} numbers, one for each axis of the tiles")
        if self.within and self.axes_of(len(self.tiles)) != (0,):
            raise ValueError(
                "`within` cuts windows of rows, so give the tiles one length, for the first axis"
            )
        return self

    @property
    def sizes(self) -> tuple[int, ...]:
        """Return the length of a tile on each axis that is cut."""
        return tuple(filter(None, self.tiles))

    @property
    def strides(self) -> tuple[int, ...]:
        strides = self.stride or self.tiles
        tiles = self.tiles if len(strides) == len(self.tiles) else self.sizes
        return tuple(stride or size for size, stride in zip(tiles, strides, strict=True) if size)

    def axes_of(self, rank: int) -> tuple[int, ...]:
        """Return the axes along which an array of this rank is cut, or none if it lacks them."""
        axes = tuple(axis for axis, size in enumerate(self.tiles) if size)
        return axes if rank > axes[-1] else tuple(range(rank)) if rank == len(axes) else ()
