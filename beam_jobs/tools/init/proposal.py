"""Holds what `init` has found out about the files, and the recipe keys that follow from it."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from beam_jobs.tools.init.label import LabelValues
from beam_jobs.tools.init.layout import Layout
from shardwright.example.schema import NUMBER_DTYPES, TEXT_DTYPES, Shape
from transforms.explode.feature_type import TIME_DTYPES, FeatureType
from transforms.recipe.model import Recipe
from transforms.recipe.weights import WeightsSpec
from transforms.sources.api import Field, common_shape

_SPLIT_NAMES = ("split", "subset")
_SHORTEST_SERIES = 16
_FRACTIONS = {"train": 0.8, "validation": 0.2}


@dataclass
class ProposedFeature:
    """A feature, as all the files that were looked at have it."""

    source: str
    types: list[FeatureType]  # Each distinct one, all of one rank.
    per_file: bool
    holds_paths: bool

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(each.dtypes[0] for each in self.types))

    @property
    def shape(self) -> Shape:
        return functools.reduce(common_shape, (each.shape for each in self.types))

    @property
    def varies(self) -> bool:
        """Tell whether the shapes differ in a way that the recipe has to allow."""
        are_apart = all(each.variable_shape for each in self.types)
        return len({each.shape for each in self.types}) > 1 and not are_apart

    @property
    def optional(self) -> bool:
        return any(each.optional for each in self.types)

    @property
    def needs_cast(self) -> bool:
        """Tell whether the job's own merging would refuse these types, once the recipe gives their shape."""
        merged: FeatureType | None = replace(self.types[0], shape=())
        for each in self.types:
            merged = merged and merged.merged(replace(each, shape=()))
        return merged is None

    @property
    def cast(self) -> str | None:
        """Return the dtype that makes the files alike, if they need one and it changes no value."""
        if not self.needs_cast or any(dtype.startswith(TIME_DTYPES) for dtype in self.dtypes):
            return None
        if any(dtype in TEXT_DTYPES for dtype in self.dtypes):
            return "bytes" if set(self.dtypes) <= set(TEXT_DTYPES) else None
        widest = np.result_type(*self.dtypes)
        rounds = widest.kind in "fc" and not {"int64", "uint64"}.isdisjoint(self.dtypes)
        return None if rounds or widest.name not in NUMBER_DTYPES else widest.name


@dataclass
class Proposal:
    layout: Layout
    explode: Any = None  # As in a recipe, if the default does not fit.
    why_explode: str = ""
    label: str | None = None
    why_label: str = ""
    label_values: list[LabelValues] = field(default_factory=list)  # Of each file that was looked at.
    is_label_given: bool = False
    looked_at: int = 0
    bad_files: list[str] = field(default_factory=list)
    features: dict[str, ProposedFeature] = field(default_factory=dict)
    others: dict[str, Field] = field(default_factory=dict)  # With a problem, or without the sample axis.
    hidden: list[str] = field(default_factory=list)  # The fields that are taken only when they are named.
    guesses: dict[str, set[Any]] = field(default_factory=dict)
    inner_splits: list[str] = field(default_factory=list)  # From the names of arrays.
    holds_records: bool = False
    doubts: list[str] = field(default_factory=list)  # For the user to check or answer.
    undecided: list[str] = field(default_factory=list)  # `convert` refuses the recipe while it has these.
    lacking: dict[str, list[str]] = field(default_factory=dict)  # By path: the usual columns that it has not.
    is_regression: bool = False  # Whatever its values, the label holds no classes.

    @property
    def recipe(self) -> Recipe:
        return self.with_label(self.layout.recipe(**({"explode": self.explode} if self.explode else {})))

    def with_label(self, recipe: Recipe) -> Recipe:
        if self.is_regression:
            return recipe
        weights = WeightsSpec(label=as_named(self.label)) if self.label else None
        return recipe.model_copy(update={"weights": weights})

    @property
    def is_nameless(self) -> bool:
        return self.guesses.get("source.csv.header") == {False}

    @property
    def series(self) -> list[str]:
        """List the columns to store as one vector: many measurements without names, beside the label."""
        others = [name for name in self.features if name != self.label]
        are_plain = all(
            self.features[n].dtypes == ["float64"] and not self.features[n].optional for n in others
        )
        is_at_an_end = self.label in [*self.features][:1] + [*self.features][-1:]
        return (
            others
            if self.is_nameless and is_at_an_end and are_plain and len(others) >= _SHORTEST_SERIES
            else []
        )

    @property
    def has_classes(self) -> bool:
        are_classes = not self.is_regression and all(values.are_classes for values in self.label_values)
        is_asked_for = self.is_label_given and not any(values.have_fractions for values in self.label_values)
        return bool(self.label) and (is_asked_for or are_classes)

    @property
    def is_sorted(self) -> bool:
        """Tell whether samples of one class follow each other, in files or from file to file."""
        return self.has_classes and all(values.are_sorted for values in self.label_values)

    @property
    def path_splits(self) -> list[str]:
        return sorted({file.split for file in self.layout.listing.files if file.split})

    @property
    def splits(self) -> dict[str, Any] | None:
        """Return the recipe's `splits`. Samples are divided only where it is clear what stays together."""
        if self.path_splits:
            return self.layout.keys.get("splits")
        if self.inner_splits:
            return {"names": self.inner_splits}
        if self.split_column:
            return {"column": as_named(self.split_column)}
        source, names = self.layout.keys["source"], self.layout.placeholders
        if "groups" in source and names and names[-1] != self.label:
            return {"fractions": _FRACTIONS, "by": names[-1] if len(self.layout.paths) == 1 else "file"}
        if isinstance(self.explode, dict) and names == ["case"]:
            return {"fractions": _FRACTIONS, "by": "case"}
        return {"fractions": _FRACTIONS} if self.holds_records else None

    @property
    def split_column(self) -> str | None:
        return next(
            (
                name
                for name, found in self.features.items()
                if name.lower() in _SPLIT_NAMES
                and found.dtypes[0] in TEXT_DTYPES
                and not (found.shape or found.optional)
            ),
            None,
        )


def as_named(name: str) -> str:
    """Spell a field's name for a recipe, where {split} would be replaced and letter case is overlooked."""
    return name.replace("{split}", "{Split}")
