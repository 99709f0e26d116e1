"""The `weights` section of a recipe."""

import itertools
import math
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, NonNegativeInt, WithJsonSchema, model_validator

from shardwright.example.schema import ClassLabel, Scheme
from transforms import limits
from transforms.recipe.section import Section, as_list

_ONE_OR_MORE = {"type": ["array", "integer", "string"], "items": {"type": ["integer", "string"]}}
_EXCLUDED = {
    "multilabel": ("one_hot", "column", "bins", "classes", "ignore", "times", "scheme", "scope"),
    "bins": ("one_hot", "classes"),
    "times": ("scope",),
}


class WeightsSpec(Section):
    """Count the classes of a label, and weight them."""

    label: str
    """The feature that holds the classes: one for each sample, or an array of them."""
    scheme: Scheme | dict[ClassLabel, Annotated[float, Field(ge=0, allow_inf_nan=False)]] = "balanced"
    """How counts become weights, or your own weight for each class. A class that is not listed weighs 1."""
    exponent: FiniteFloat | None = None
    """The exponent of the scheme `power`."""
    beta: Annotated[float, Field(ge=0, lt=1)] = 0.999
    """The β of the scheme `effective`."""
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
    ignore: Annotated[list[ClassLabel], BeforeValidator(as_list), WithJsonSchema(_ONE_OR_MORE)] = Field(
        default_factory=list
    )
    """Values that are no class, such as 255 for void. They are stored, weigh 0, and are in no count."""
    classes: Annotated[list[ClassLabel], Field(min_length=1, max_length=limits.CLASSES)] | None = None
    """All classes, in the order of their numbers. Any other value is a bad label."""
    multilabel: bool = False
    """The label is a vector of 0 and 1, with a position for each tag."""
    bins: Annotated[list[float], Field(min_length=2, max_length=limits.CLASSES)] | None = None
    """Count a continuous label in bins with these edges, as `numpy.histogram` does."""
    times: str | None = None
    """A column of event weights, by which each sample's weight is multiplied."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scope == "shard" and self.feature is None:
            raise ValueError("scope: shard stores weights in the records, so name their `feature`")
        if self.one_hot and self.column is not None:
            raise ValueError("one_hot and column exclude each other. Keep one")
        if (self.scheme == "power") != (self.exponent is not None):
            raise ValueError("`scheme: power` and `exponent` go together")
        if self.bins and not all(
            -math.inf < low < high < math.inf for low, high in itertools.pairwise(self.bins)
        ):
            raise ValueError("the edges of the bins must be finite, and each larger than the one before")
        names = list(map(str, self.classes or ()))
        if len({*names, *map(str, self.ignore)}) < len(names) + len(set(map(str, self.ignore))):
            raise ValueError("a class is listed twice, or is also ignored")
        given = {
            "scheme": self.scheme != "balanced",
            "scope": self.scope == "shard",
            "column": self.column is not None,
        }
        for key, others in _EXCLUDED.items():
            for other in others if getattr(self, key) else ():
                if given.get(other, getattr(self, other)):
                    raise ValueError(f"{key} and {other} exclude each other. Keep one")
        return self
