"""The type and shape that one file gives a feature, and the one schema that all files share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from shardwright.errors import SourceError, UsageError, listed
from shardwright.example.schema import NUMBER_DTYPES, TEXT_DTYPES, Encoding, Feature, Label, Missing, Shape
from shardwright.format.weights import weight_shape
from transforms.core.pickling import Shared
from transforms.explode.cast import can_cast
from transforms.recipe.features import FeatureSpec
from transforms.recipe.model import Recipe
from transforms.sources.api import PARSED_DTYPES, Field, common_shape

EXTENT_KEY = "shardwright/extent"
TIME_DTYPES = ("datetime", "timedelta")  # How their names start; the unit follows.
_NAME_THEM = "Name the ones to take under `features`."
_OR_NOT = "A new one is optional from then on. To do without it, list it in `leave_out`."
_EXACT_IN_A_LIST = {"bool", "float32", *(name for name in NUMBER_DTYPES if "int" in name)} - {"uint64"}


@dataclass(frozen=True)
class FeatureType:
    """The dtypes and the shape that one or more files give a feature."""

    dtypes: tuple[str, ...]  # Those that hold it exactly, the best first.
    shape: Shape
    optional: bool = False
    variable_shape: bool = False
    counted: str | None = None  # The date or duration dtype that was cast to its int64 counts.
    encoding: Encoding | None = None  # How the source's own records held it.
    channel_axis: int | None = None
    is_input: bool = True
    channel_count: int | None = None
    missing: Missing | None = None

    @classmethod
    def of(cls, name: str, field: Field, recipe: Recipe) -> Self:
        """Apply the recipe's dtype and shape to one sample of a field."""
        spec, shape = (recipe.features or {}).get(name) or FeatureSpec(), field.shape
        if spec.dtype and not field.candidate_dtypes and not can_cast(field.dtype, spec.dtype):
            raise SourceError(f"'{name}' is {field.dtype}, which cannot be cast to {spec.dtype}.")
        dtypes = (spec.dtype,) if spec.dtype else field.candidate_dtypes or (field.dtype, *field.other_dtypes)
        if dtypes == PARSED_DTYPES:  # A column with no value at all is taken for floats, as pandas does.
            dtypes = ("float64", *(dtype for dtype in dtypes if dtype != "float64"))
        if recipe.output.float32 and not spec.dtype:
            dtypes = tuple("float32" if dtype.startswith("float") else dtype for dtype in dtypes)
        if dtypes[0] not in (*NUMBER_DTYPES, *TEXT_DTYPES) and not dtypes[0].startswith(TIME_DTYPES):
            raise SourceError(
                f"'{name}' is {dtypes[0]}, which TensorFlow lacks. Give it a `dtype`, or leave it out."
            )
        counted = field.dtype if spec.dtype == "int64" and field.dtype.startswith(TIME_DTYPES) else None
        encoding = field.encoding if dtypes == (field.dtype,) else None
        if spec.shape is None:
            return cls(dtypes, shape, field.optional, field.variable_shape, counted, encoding)
        if not _can_take_shape(shape, tuple(spec.shape)):
            raise SourceError(
                f"a sample of '{name}' has the shape {_show(shape)}, and the recipe says {_show(spec.shape)}."
            )
        return cls(dtypes, tuple(spec.shape), field.optional, counted=counted, encoding=encoding)

    def __str__(self) -> str:
        return f"{self.origin} {_show(self.shape)}" if self.shape else self.origin

    @property
    def origin(self) -> str:
        return self.counted or self.dtypes[0]

    def merged(self, other: "FeatureType") -> "FeatureType | None":
        """Return a type that holds both exactly, if there is one that needs no word from the user."""
        if (ours := self._beside(other)) is not self:
            return ours.merged(other)
        if (theirs := other._beside(self)) is not other:
            return self.merged(theirs)
        narrower = max(self.dtypes, other.dtypes, key=lambda dtypes: -len(dtypes))
        dtypes = tuple(dtype for dtype in narrower if dtype in self.dtypes and dtype in other.dtypes)
        if not dtypes or len(self.shape) != len(other.shape) or self.counted != other.counted:
            return None
        shape = common_shape(self.shape, other.shape)
        if not all(
            feature_type.variable_shape or feature_type.shape == shape for feature_type in (self, other)
        ):
            return None
        return replace(
            self,
            dtypes=dtypes,
            shape=shape,
            optional=self.optional or other.optional,
            variable_shape=self.variable_shape and other.variable_shape,
            encoding=self.encoding or other.encoding,
            channel_axis=other.channel_axis if self.channel_axis is None else self.channel_axis,
            channel_count=(other if self.channel_axis is None else self).channel_count,
        )

    def _beside(self, other: "FeatureType") -> Self:
        """Take the other's rank, where this file cannot tell its own.

        Each of a file's records may have a list of one value, and an empty list says nothing of its items.
        """
        if self.encoding == "list" and self.variable_shape and not self.shape and len(other.shape) == 1:
            return replace(self, shape=(1,))
        if self.variable_shape and self.shape == (0,) and len(other.shape) > 1:
            return replace(self, shape=(0, *other.shape[1:]))
        return self

    def fits(self, fixed: "FeatureType") -> bool:
        """Tell whether a dataset's `fixed` type holds this one exactly."""
        if (ours := self._beside(fixed)) is not self:
            return ours.fits(fixed)
        return (
            fixed.dtypes[0] in self.dtypes
            and self.counted == fixed.counted
            and len(self.shape) == len(fixed.shape)
            and common_shape(self.shape, fixed.shape) == fixed.shape
        )


@dataclass(frozen=True)
class Schema(Shared):
    """The features of every record of a run."""

    features: tuple[Feature, ...]  # Those that are read from the sources.
    label: Label | None
    weight: Feature | None

    @classmethod
    def of(
        cls,
        types: Mapping[str, FeatureType],
        recipe: Recipe,
        label: Label | None,
        *,
        unlabelled: bool = False,
    ) -> Self:
        """Make the schema. `unlabelled` says that a split lacks the label; else every record has one."""
        features = {name: _feature(name, feature_type, recipe) for name, feature_type in types.items()}
        weight = None
        if label:
            features[label.feature] = replace(features[label.feature], optional=unlabelled)
        if label and label.stored_as:
            shape = weight_shape(features[label.feature].shape, label)
            weight = _feature(label.stored_as, FeatureType(("float32",), shape, unlabelled), recipe)
        schema = cls(tuple(features.values()), label, weight)
        keys = [key for f in schema.encoded for key in {f.name, f.value_key, f.shape_key} if key]
        if len(set(keys)) < len(keys):
            twice = next(key for key in keys if keys.count(key) > 1)
            raise UsageError(
                f"two values of a record would have the name '{twice}'. Rename one in the recipe."
            )
        return schema

    @property
    def stored(self) -> list[Feature]:
        return [*self.features, *([self.weight] if self.weight else [])]

    @cached_property
    def varying(self) -> list[str]:
        """Name the features whose size differs from sample to sample."""
        return [feature.name for feature in self.features if feature.is_text or None in feature.shape]

    @cached_property
    def encoded(self) -> list[Feature]:
        has_extent = self.label is not None and self.label.extent_key is not None
        return [*self.stored, *([Feature(EXTENT_KEY, "int64", (None,), "list")] if has_extent else [])]


def default_encoding(dtype: str, shape: Shape) -> Encoding:
    return "list" if dtype in TEXT_DTYPES or (not shape and dtype in _EXACT_IN_A_LIST) else "raw"


def chosen_encoding(
    name: str, dtype: str, shape: Shape, recipe: Recipe, as_read: Encoding | None = None
) -> Encoding:
    own = recipe.features[name].encoding if recipe.features and name in recipe.features else None
    encoding = own or recipe.output.encoding or as_read or default_encoding(dtype, shape)
    if encoding == "raw" and dtype in TEXT_DTYPES and shape:
        raise UsageError(f"'{name}' is an array of text, which `raw` cannot hold. Use `list` or `tensor`.")
    return encoding


def difference(
    ours: Mapping[str, FeatureType], theirs: Mapping[str, FeatureType], names: Sequence[str], other: str
) -> str:
    """Say why a file's features do not go with those of `other`. `names` are those that clash."""
    if extra := [name for name in ours if name not in theirs]:
        if twin := next((name for name in theirs if name.casefold() == extra[0].casefold()), None):
            return f"it has {extra[0]!r} where {other} has {twin!r}. Under `features`, a name takes any case."
        return f"it has {listed(map(repr, extra))}, which {other} lacks. {_NAME_THEM} {_OR_NOT}"
    if lacking := [name for name in theirs if name not in ours]:
        return f"it lacks {listed(map(repr, lacking))}, which {other} has. {_NAME_THEM}"
    here, there = ours[names[0]], theirs[names[0]]
    fix = "Give the feature a `dtype` to cast to, or a `shape` with null where files differ."
    if here.origin != there.origin and any(
        feature_type.origin.startswith(TIME_DTYPES) for feature_type in (here, there)
    ):
        fix = "A cast would mix their counts, so give them one unit of time, in the files or in a loader."
    return f"'{names[0]}' is {here} here, and {there} in {other}. {fix}"


def _feature(name: str, feature_type: FeatureType, recipe: Recipe) -> Feature:
    dtype = feature_type.dtypes[0]
    return Feature(
        name,
        dtype,
        feature_type.shape,
        chosen_encoding(name, dtype, feature_type.shape, recipe, feature_type.encoding),
        feature_type.optional,
        feature_type.channel_axis,
        feature_type.is_input,
        feature_type.channel_count,
        feature_type.missing,
    )


def _can_take_shape(actual: Shape, declared: Shape) -> bool:
    if actual == (0,) and declared[:1] == (None,):
        return True
    if len(actual) != len(declared):
        if None not in actual and None not in declared:
            return (
                math.prod(filter(None, actual)) == math.prod(filter(None, declared))
                and 0 not in actual + declared
            )
        if declared.count(None) > 1:
            return False
        # Only axes of length 1 come and go. A file may happen to have one where others vary.
        declared = tuple(length for length in declared if length != 1)
        while len(actual) > len(declared) and 1 in actual:
            actual = actual[: actual.index(1)] + actual[actual.index(1) + 1 :]
    return len(actual) == len(declared) and all(
        wanted in (None, length) for length, wanted in zip(actual, declared, strict=True)
    )


def _show(shape: Sequence[int | None]) -> str:
    return f"[{', '.join('null' if length is None else str(length) for length in shape)}]"
