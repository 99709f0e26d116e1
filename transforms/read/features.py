"""Which arrays of a file become which features, and how many samples they make."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from shardwright import limits
from shardwright.errors import SourceError, did_you_mean, listed
from shardwright.example.schema import TEXT_DTYPES, Shape
from transforms.read.path_values import PlaceholderField
from transforms.read.risky_guesses import about_fields
from transforms.read.split_names import without_split
from transforms.read.views import View, split_warnings, views_of, without
from transforms.recipe.features import FeatureSpec
from transforms.recipe.model import Recipe
from transforms.sources.base import Field

LACKS_SAMPLE_AXIS = "it lacks the sample axis"


@dataclass(frozen=True)
class FeatureSource:
    """The field that a feature is read from. With `per_file`, every sample gets all of it."""

    field: str
    per_file: bool


@dataclass(frozen=True)
class Selection:
    """Arrays that share their sample axes. A file with a split layout has one Selection for each split."""

    split: str | None
    features: dict[str, FeatureSource]
    label: str | None
    # What decides a sample's split: the name of a feature, or a field that is not stored.
    key: str | FeatureSource | None
    lengths: tuple[int, ...]  # Of the sample axes: one for rows, several for tiles, none for whole files.
    placeholders: frozenset[str] = frozenset()  # The features whose values come from the file's path.

    @property
    def field_names(self) -> list[str]:
        sources = [*self.features.values(), self.key]
        return [source.field for source in sources if isinstance(source, FeatureSource)]


class ChosenFeatures(NamedTuple):
    selections: list[Selection]
    left_out: dict[str, str]  # Why, by the array's name.
    warnings: list[str]


def choose_features(fields: Mapping[str, Field], recipe: Recipe, split: str | None) -> ChosenFeatures:
    """Choose a file's features from its fields alone, so files with equal fields can share them."""
    offered = without(fields, recipe)
    # A user's code that yields nothing leaves no fields to select from.
    is_empty = not offered and bool(recipe.source.loader or recipe.source.handlers)
    selections = [] if is_empty else select(offered, recipe, split)
    unused = {} if recipe.features else left_out(offered, selections, recipe)
    unreadable = [f"'{name}' is left out: {why}" for name, why in unused.items() if offered[name].problem]
    misfits = [warning for selection in selections for warning in _mask_warnings(selection, fields, recipe)]
    misfits += about_fields(offered, selections, recipe)
    return ChosenFeatures(selections, unused, [*split_warnings(offered, recipe), *unreadable, *misfits])


def select(fields: Mapping[str, Field], recipe: Recipe, split: str | None) -> list[Selection]:
    """Choose a file's features, for each of its splits. `split` is the one that its path gives it."""
    views = views_of(fields, recipe, split)
    label = recipe.weights.label if recipe.weights else None
    if label and views[0].own and not recipe.features and label not in views[0].own:
        label = (without_split(label, recipe.splits.names if recipe.splits else None) or (None, label))[1]
    if recipe.features:
        selections = [_as_named(view, recipe, recipe.features, label) for view in views]
    else:
        selections = _in_common([_as_found(view, recipe, label) for view in views])
    for first, second in itertools.combinations(selections, 2):
        _check_apart(first, second)
    if recipe.source.files:
        _check_partners(selections, views, recipe)
    if recipe.target and recipe.target not in (taken := selections[0].features):
        raise SourceError(
            f"the target '{recipe.target}' is no feature.{did_you_mean(recipe.target, taken)} "
            f"They are: {listed(taken, 50)}."
        )
    return [replace(s, placeholders=frozenset(_from_the_path(s.features, fields))) for s in selections]


def left_out(fields: Mapping[str, Field], selections: list[Selection], recipe: Recipe) -> dict[str, str]:
    """Say why each array that is not taken is left out."""
    taken = {source.field for selection in selections for source in selection.features.values()}
    views = views_of(fields, recipe, None) if selections[1:] else []
    reasons = {}
    for view in views:
        for name, found in view.own.items():
            if lacking := [other.split for other in views if name not in other.own]:
                reasons[found] = f"there is no '{name}' for {listed(lacking)}"
    return {
        name: field.problem or reasons.get(name, LACKS_SAMPLE_AXIS)
        for name, field in fields.items()
        if name not in taken and (field.problem or not field.hidden)
    }


def sample_shape(source: FeatureSource, field: Field, recipe: Recipe) -> Shape:
    """Return the shape of one sample of a field, as it is read."""
    if source.per_file:
        return field.shape
    tile = recipe.tiles.tiles if recipe.tiles else ()
    return (*tile, *field.shape[max(1, len(tile)) :])


def check_sample_sizes(selections: list[Selection], fields: Mapping[str, Field], recipe: Recipe) -> None:
    """Refuse, from its shape alone, a sample that is too large for a record."""
    for name, source in (item for selection in selections for item in selection.features.items()):
        field, spec = fields[source.field], (recipe.features or {}).get(name)
        shape = sample_shape(source, field, recipe)
        dtype = "float32" if recipe.output.float32 and field.dtype.startswith("float") else field.dtype
        size = math.prod(length or 1 for length in shape) * item_bytes((spec and spec.dtype) or dtype)
        if size > limits.RECORD_BYTES:
            raise SourceError(
                f"one sample of '{name}' has the shape {shape} and takes {size / 1e9:.1f} GB, and a "
                "record is limited to 2 GB. Cut it up with `explode: {tiles: [...]}`."
            )


def item_bytes(dtype: str) -> int:
    return 1 if dtype in TEXT_DTYPES else np.dtype(dtype).itemsize


def _from_the_path(features: Mapping[str, FeatureSource], fields: Mapping[str, Field]) -> list[str]:
    return [name for name, source in features.items() if isinstance(fields[source.field], PlaceholderField)]


def _check_partners(selections: list[Selection], views: list[View], recipe: Recipe) -> None:
    """Refuse to leave out one of `source.files` because its shape does not go with the others."""
    view, axes = views[0], _sample_axes(recipe)
    cut = [source.field for source in selections[0].features.values() if not source.per_file]
    taken = {name.partition("/")[0] for selection in selections for name in selection.field_names}
    for name, field in view.fields.items() if cut and not recipe.features else ():
        key = name.partition("/")[0]
        if key in recipe.source.files and key not in taken and not field.hidden:
            raise SourceError(_unequal(view, cut[0], view.readable(name), axes, recipe))


def _mask_warnings(selection: Selection, fields: Mapping[str, Field], recipe: Recipe) -> list[str]:
    """Warn where a whole file is one sample, and its label has the shape of none of its partners."""
    label = selection.label
    if not recipe.source.files or recipe.tiles or label not in selection.features:
        return []
    shapes = {
        name: sample_shape(source, fields[source.field], recipe)
        for name, source in selection.features.items()
        if fields[source.field].variable_shape
    }
    mask = tuple(length for length in shapes.pop(label, ()) if length != 1)
    others = {name: shape for name, shape in shapes.items() if len(shape) >= len(mask)}
    is_declared = recipe.features and recipe.features[label].shape is not None
    fits = any(Counter(mask) <= Counter(shape) for shape in others.values())
    if len(mask) < 2 or not others or fits or is_declared:
        return []
    name, shape = next(iter(others.items()))
    return [
        f"the label '{label}' has the shape {mask}, and '{name}' has {shape}. Correct the file, or if that "
        f"is meant, write `features: {{{label}: {{shape: [{', '.join(['null'] * len(mask))}]}}, ...}}`."
    ]


def _in_common(selections: list[Selection]) -> list[Selection]:
    shared = set.intersection(*(set(selection.features) for selection in selections))
    if not shared:
        raise SourceError("its splits have no array in common. Name the arrays under `features`.")
    if len(labels := dict.fromkeys(selection.label for selection in selections)) > 1:
        raise SourceError(
            f"its splits spell the label differently: {listed(labels)}. Name it under `features`."
        )
    return [replace(s, features={n: c for n, c in s.features.items() if n in shared}) for s in selections]


def _check_apart(first: Selection, second: Selection) -> None:
    """Refuse two splits that share samples. They may share what belongs to the whole file."""
    same = [source for name, source in first.features.items() if second.features[name] == source]
    if len(same) < len(first.features):
        same = [source for source in same if not source.per_file]
    if same:
        raise SourceError(
            f"the splits {first.split} and {second.split} would both take the samples of '{same[0].field}'. "
            "Put {split} in the feature's `from`, or give it `per: file` if it belongs to the whole file."
        )


def _as_named(view: View, recipe: Recipe, specs: Mapping[str, FeatureSpec], label: str | None) -> Selection:
    """Select the features that the recipe names."""
    axes = _sample_axes(recipe)
    features = {}
    for name, spec in specs.items():
        found = view.require(spec.source or name)
        features[name] = FeatureSource(found, spec.per == "file" or not axes or not view.fields[found].shape)
    cut = [source.field for source in features.values() if not source.per_file]
    if axes and not cut:
        raise SourceError("every feature is one value for the whole file. Use `explode: file`.")
    lengths = _lengths(view, cut[0], axes) if cut else ()
    for name in cut:
        if _lengths(view, name, axes) != lengths:
            raise SourceError(_unequal(view, cut[0], name, axes, recipe))
    return Selection(view.split, features, label, _key(view, recipe, features, lengths), lengths)


def _as_found(view: View, recipe: Recipe, label: str | None) -> Selection:
    """Select every array that has the sample axes of the label, or else of the largest array."""
    axes = _sample_axes(recipe)
    in_path = {name: name for name, field in view.fields.items() if isinstance(field, PlaceholderField)}
    names = view.own | in_path if view.own else {name: name for name in view.fields}
    usable = {name: found for name, found in names.items() if not view.fields[found].hidden}
    label_field = view.require(label) if label else None
    if label_field is not None:
        label = next((name for name, found in names.items() if found == label_field), label_field)
        usable.setdefault(label, label_field)
    for found in usable.values():
        if not view.fields[found].shape:  # A broken link has no shape, yet may stand for the main array.
            view.readable(found)
    deep = [
        found for found in usable.values() if len(view.fields[found].shape) >= axes and found not in in_path
    ]
    if not deep:
        raise SourceError(_nothing_to_take(view, axes))
    leader = label_field if label_field in deep else max(deep, key=lambda found: view.fields[found].nbytes)
    assert leader is not None
    lengths = _lengths(view, view.readable(leader), axes)
    features = {
        name: FeatureSource(view.readable(found), not axes or found not in deep)
        for name, found in usable.items()
        if view.fields[found].shape[:axes] == lengths or found == label_field or found in in_path
    }
    if len(features) > limits.FEATURES:
        raise SourceError(f"it has {len(features)} features, and the limit is {limits.FEATURES}. Name fewer.")
    if len(features.keys() - in_path) == 1 and label_field in deep and len(deep) > 1:
        largest = max(
            (found for found in deep if found != leader), key=lambda found: view.fields[found].nbytes
        )
        raise SourceError(f"no array goes with the label: {_unequal(view, leader, largest, axes, recipe)}")
    return Selection(view.split, features, label, _key(view, recipe, features, lengths), lengths)


def _key(
    view: View, recipe: Recipe, features: dict[str, FeatureSource], lengths: tuple[int, ...]
) -> str | FeatureSource | None:
    """Find what decides a sample's split, if a column does."""
    splits = recipe.splits
    if splits and splits.by in ("sample", "file") and (splits.by in features or view.find(splits.by)):
        column = features[splits.by].field if splits.by in features else view.find(splits.by)
        raise SourceError(
            f"to split by `{splits.by}` is ambiguous, since a column has that name. "
            f"Write `/{column}` to keep its groups together, or `each-{splits.by}` to hash each {splits.by}."
        )
    name = splits and (splits.column or (None if splits.by_unit else splits.by))
    if not name:
        return None
    if name in features:
        return name
    found = view.require(name)
    if stored := next((feature for feature, source in features.items() if source.field == found), None):
        return stored
    shape = view.fields[found].shape
    if recipe.explode == "rows" and shape and shape[:1] != lengths:
        other = next(source.field for source in features.values() if not source.per_file)
        raise SourceError(_unequal(view, other, found, 1, recipe))
    return FeatureSource(found, recipe.explode != "rows" or not shape)


def _sample_axes(recipe: Recipe) -> int:
    return len(recipe.tiles.tiles) if recipe.tiles else int(recipe.explode == "rows")


def _lengths(view: View, name: str, axes: int) -> tuple[int, ...]:
    shape = view.fields[name].shape
    lengths = tuple(length for length in shape[:axes] if length is not None)
    if len(lengths) < axes:
        raise SourceError(
            f"'{name}' has the shape {shape}, and the tiles need {axes} fixed axes. "
            "To repeat it on each tile, give it `per: file`."
        )
    return lengths


def _unequal(view: View, first: str, second: str, axes: int, recipe: Recipe) -> str:
    sizes = [" x ".join(map(str, view.fields[name].shape[:axes])) or "none" for name in (first, second)]
    fix = "Name arrays of one length under `features`"
    if recipe.source.files:
        fix = "Correct the file whose shape is wrong, or name the arrays under `features`"
    return (
        f"'{first}' has {sizes[0]} {'rows' if axes == 1 else 'elements'} and '{second}' has {sizes[1]}. "
        f"{fix}, with `per: file` for any that belongs to the whole file."
    )


def _nothing_to_take(view: View, axes: int) -> str:
    for name, found in view.fields.items():
        if found.problem:
            return f"'{name}': {found.problem}"
    shapes = listed(f"{name} {found.shape}" for name, found in view.fields.items())
    return f"it has no array with {axes} or more axes to make samples of. It has: {shapes}."
