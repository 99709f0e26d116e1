"""The `weights` section of a recipe."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    model_validator,
)

from shardwright.example.schema import Scheme
from transforms.recipe.section import Section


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
