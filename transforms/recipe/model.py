"""Defines the recipe: what to read, how to cut it into samples, and how to store them."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from transforms.expressions import Expression, parse
from transforms.recipe.features import ExpressionText, FeatureSpec, Tiles
from transforms.recipe.output import OutputSpec
from transforms.recipe.placeholders import SPLIT, from_first_placeholder
from transforms.recipe.section import Section
from transforms.recipe.source import SourceSpec
from transforms.recipe.splits import SplitsSpec, is_training
from transforms.recipe.weights import WeightsSpec


def loosely(name: str) -> str:
    """Normalise a field's name, so that names match despite letter case, spaces or a leading slash."""
    return " ".join(name.lstrip("/").split()).casefold()


class Recipe(Section):
    """A Shardwright recipe."""

    version: Literal[1]
    """The version of the recipe's syntax."""
    source: SourceSpec = Field(default_factory=SourceSpec)
    """Which files to read, and how."""
    define: dict[str, ExpressionText] = Field(default_factory=dict)
    """Named expressions, for use in other expressions. They are not stored unless `features` lists them."""
    where: ExpressionText | None = None
    """Keep only the samples for which this expression is true."""
    features: dict[str, FeatureSpec] | None = None
    """What each record holds, by name. `[a, b]` takes those fields as they are.

    `{x: a}` is short for `{x: {from: a}}`. By default every field that has a value for each sample is taken.
    """
    leave_out: list[NonNegativeInt | str] = Field(default_factory=list)
    """In place of `features`: the fields not to take, by name or by position from 0."""
    explode: Literal["rows", "file"] | Tiles = "rows"
    """What one sample is: a row, a whole file or a tile.

    By default a row, but a whole file for images, volumes and sound.
    """
    splits: SplitsSpec | None = None
    """How samples are divided. By default the data's own splits are kept, or all go to `train`."""
    weights: WeightsSpec | None = None
    """The label whose classes are counted and weighted."""
    target: str | Annotated[list[str], Field(min_length=1)] | None = None
    """The feature to predict in a regression, or a list of them. `supervised=True` gives it as `y`."""
    inputs: Annotated[list[str], Field(min_length=1)] | None = None
    """The features that `supervised=True` gives as `x`.

    By default all but the label, the targets, what those are computed from, values from the path and the key
    of the splits.
    """
    ignore_meaning: list[str] = Field(default_factory=list)
    """Features or fields to take as stored, although their files differ in units, axes, labels or place.

    It also takes what an error offers: a lookup array or attribute, a CSV key such as `skip_footer`, or
    `file_names` for files that are only named like partners.
    """
    ignore_nodata: list[str] = Field(default_factory=list)
    """Features or fields whose fill value, nodata value and valid range count as data like any other."""
    output: OutputSpec = Field(default_factory=OutputSpec)
    """How records are stored."""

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
        if answers := [name for name in self.inputs or () if name in self.answers]:
            raise ValueError(f"'{answers[0]}' is to be predicted, so it cannot be among the inputs")
        for name in (*self.supervision, *(self.inputs or ())):
            if self.features and name not in self.features:
                self.features[name] = FeatureSpec()
        if self.weights and self.weights.scope == "shard" and self.output.shuffle:
            raise ValueError("weights with scope: shard cannot be combined with shuffle")
        patterns = [*self.source.path, *self.source.files.values(), self.source.groups or ""]
        if self.divides_anew and any("{split}" in pattern for pattern in patterns):
            raise ValueError(
                "the source's pattern holds {split}, which names the splits. Leave out `splits` or --split, "
                "list the splits in splits.names, or write * for {split} to divide the files anew"
            )
        return self

    @model_validator(mode="after")
    def _check_splits_against_weights(self) -> Self:
        splits, weights = self.splits, self.weights
        if splits and splits.stratify and not weights:
            raise ValueError(
                "splits.stratify shares out classes, so name their label: weights.label or --label"
            )
        if splits and splits.stratify and weights and weights.multilabel:
            raise ValueError(
                "splits.stratify needs one class for each sample, which multilabel lacks. Keep one"
            )
        if splits and splits.folds and weights and (weights.feature or weights.split):
            raise ValueError(
                "with splits.folds, each fold's weights come from its own `train` and the reader attaches "
                f"them. Leave out weights.{'feature' if weights.feature else 'split'}"
            )
        return self

    @property
    def recorded_patterns(self) -> dict[str, Any]:
        """Return what a manifest records of the source's paths: only the parts that give values."""
        source, literal = self.source, self.source.literal_names
        if source.files:  # As a list, since the first file names the source.
            return {
                "files": [[key, from_first_placeholder(path, literal)] for key, path in source.files.items()]
            }
        named = [SPLIT] if self.divides_anew or self.split_names else []
        paths = [path for path in source.path if source.placeholders_of(path) not in ([], named)]
        return {"pattern": sorted({from_first_placeholder(path, literal) for path in paths})} if paths else {}

    @property
    def names_explode(self) -> bool:
        return "explode" in self.model_fields_set

    @property
    def split_names(self) -> list[str] | None:
        return self.splits.names if self.splits else None

    @property
    def divides_anew(self) -> bool:
        """Return True if the recipe's splits override those that the sources have. Folds alone do not."""
        return bool(self.splits and (self.splits.fractions or self.splits.column or self.splits.ordered))

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target or []

    @property
    def answers(self) -> list[str]:
        """List the features that a model predicts: the targets, or else the label."""
        return self.targets or ([self.weights.label] if self.weights else [])

    @property
    def supervision(self) -> list[str]:
        """List the features that say what to learn: the label, the target and the event weights."""
        label, times = (self.weights.label, self.weights.times) if self.weights else (None, None)
        return [name for name in dict.fromkeys((label, *self.targets, times)) if name is not None]

    def needs_labels(self, split: str | None) -> bool:
        """Return True if a split must have the label and the target. A test split, say, may lack them."""
        trained = self.weights.split if self.weights else None
        return split is None or (split == trained if trained else is_training(split))

    @property
    def key_column(self) -> str | None:
        """Return the name of what decides a sample's split, if a column does."""
        splits = self.splits
        return (splits.column or splits.by_column) if splits else None

    @property
    def derived(self) -> dict[str, Expression]:
        """Return the expression of each feature that has one, and of a split key that is a define."""
        features = self.features or dict.fromkeys(self.supervision, FeatureSpec())
        if not self.define and not any(spec.expr for spec in features.values()):
            return {}
        key = {self.key_column: FeatureSpec()} if self.key_column else {}
        texts = {
            name: spec.expr or (name in self.define and not spec.source and f"`{name}`")
            for name, spec in (key | features).items()
        }
        return {name: parse(text) for name, text in texts.items() if text}

    def names_read(self, expressions: Iterable[Expression] | None = None) -> list[str]:
        """List the fields that some expressions name, themselves or through defines. By default all do."""
        if expressions is None:
            expressions = [*self.derived.values(), *([parse(self.where)] if self.where else [])]
        names: dict[str, None] = {}
        pending = list(expressions)
        for expression in pending:
            new = [name for name in expression.names if name not in names]
            names |= dict.fromkeys(new)
            pending += (parse(self.define[name]) for name in new if name in self.define)
        return [name for name in names if name not in self.define]

    @property
    def field_names(self) -> list[str]:
        """List the fields that the recipe asks for by name."""
        features, derived = self.features or {}, self.derived
        names = [spec.source or name for name, spec in features.items() if name not in derived]
        others = [*self.supervision, self.key_column, self.tiles and self.tiles.within]
        names += (name for name in others if isinstance(name, str) and name not in (*features, *derived))
        keys = [key for join in self.source.join.values() for key in join.keys]
        return list(dict.fromkeys([*names, *self.names_read(), *keys]))

    def features_from(self, field: str) -> dict[str, FeatureSpec]:
        """Return the features that are read from a field."""
        if self.features is None:
            return {field: FeatureSpec()}
        wanted = loosely(field)
        return {
            name: spec
            for name, spec in self.features.items()
            if not spec.expr and loosely(spec.source or name) == wanted
        }

    def is_label(self, field: str) -> bool:
        label = self.weights and loosely(self.weights.label)
        return any(loosely(name) == label for name in self.features_from(field))

    @property
    def records_statistics(self) -> bool:
        """Return True if the job records statistics. It must for padded tiles, as a reader cannot."""
        return self.output.statistics or (self.tiles is not None and self.tiles.edge == "pad")

    @property
    def tiles(self) -> Tiles | None:
        return self.explode if isinstance(self.explode, Tiles) else None
