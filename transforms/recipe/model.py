"""Defines the recipe: what to read, how to cut it into samples, and how to store them."""

from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    field_validator,
    model_validator,
)

from transforms.recipe.features import FeatureSpec, Tiles
from transforms.recipe.output import OutputSpec
from transforms.recipe.section import Section
from transforms.recipe.source import SourceSpec
from transforms.recipe.splits import SplitsSpec
from transforms.recipe.weights import WeightsSpec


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
