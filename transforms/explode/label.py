"""Settling how classes are read from the label, once its type is known."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from shardwright.errors import UsageError, did_you_mean
from shardwright.example.schema import TEXT_DTYPES, ClassLabel, Label
from transforms.explode.feature_type import EXTENT_KEY, TIME_DTYPES, FeatureType
from transforms.explode.layout import SampleLayout
from transforms.explode.one_hot import Evidence, is_one_hot
from transforms.recipe.model import Recipe

_NARROWEST_MASK = 5  # A shorter last axis is more likely to list classes or colours.
_SHORTEST_SERIES = 16  # A vector this long, beside a feature as long, marks the steps of a series.


def label_of(
    types: Mapping[str, FeatureType], evidence: Sequence[Evidence], layout: SampleLayout, recipe: Recipe
) -> Label | None:
    """Turn the recipe's `weights` into the dataset's Label, and check that it fits the features."""
    weights, name = recipe.weights, layout.selection.label
    if weights is None or name is None:
        return None
    is_padded = recipe.tiles and recipe.tiles.edge == "pad" and name in layout.tiled

    def as_class(value: ClassLabel) -> ClassLabel:
        if types[name].dtypes[0] in TEXT_DTYPES:
            return str(value)
        if (number := _whole_number(str(value))) is None:
            raise UsageError(
                f"`weights` names the class '{value}', and the label '{name}' holds numbers, "
                "whose classes are whole."
            )
        return number

    custom = weights.scheme if isinstance(weights.scheme, dict) else {}
    label = Label(
        feature=name,
        scheme="custom" if isinstance(weights.scheme, dict) else weights.scheme,
        beta=weights.beta,
        split=weights.split,
        scope=weights.scope,
        one_hot=is_one_hot(evidence) if weights.one_hot is None else weights.one_hot,
        column=weights.column,
        stored_as=weights.feature,
        extent_key=EXTENT_KEY if is_padded and not weights.feature and not weights.multilabel else None,
        exponent=weights.exponent or 0,
        custom=tuple(sorted((as_class(key), weight) for key, weight in custom.items())),
        ignore=tuple(map(as_class, weights.ignore)),
        classes=tuple(map(as_class, weights.classes or ())),
        multilabel=weights.multilabel,
        bins=tuple(weights.bins or ()),
        times=weights.times,
    )
    _check(label, types)
    if not label.one_hot:
        _check_by_element(name, types, evidence, recipe)
    return label if label.one_hot or label.multilabel else replace(label, missing=types[name].missing)


def _check_by_element(
    name: str, types: Mapping[str, FeatureType], evidence: Sequence[Evidence], recipe: Recipe
) -> None:
    """Refuse to count each element as a class where the last axis may as well be tags or colours.

    There is `evidence` only if the recipe leaves that open, and the last axis is not cut into tiles.
    """
    if not evidence:
        return
    own, by_element = (
        types[name],
        f"If each element is a class, write `weights: {{label: {name}, one_hot: false}}`.",
    )
    is_binary, width = all(found.binary for found in evidence), own.shape[-1] or _SHORTEST_SERIES
    others = [each.shape for other, each in types.items() if other != name]
    fits_a_feature = any(own.shape in (other, other[:-1], other[1:]) for other in others)
    is_series = own.shape[-1] is None or (fits_a_feature and width >= _SHORTEST_SERIES)
    if is_binary and len(own.shape) == 1 and not is_series:
        raise UsageError(
            f"the label '{name}' holds only 0 and 1, but is not one-hot. If a sample has any number "
            f"of tags, write `weights: {{label: {name}, multilabel: true}}`. {by_element} If it should be "
            "one-hot, `one_hot: true` names the first sample that is not."
        )
    if (
        is_binary
        and len(own.shape) > 1
        and width < _NARROWEST_MASK
        and not (fits_a_feature or own.variable_shape)
    ):
        raise UsageError(
            f"the label '{name}' holds only 0 and 1, but is not one-hot throughout its last axis. "
            f"{by_element} If it should be one-hot, `one_hot: true` names the first sample that is not."
        )
    spec = (recipe.features or {}).get(name)
    is_loaded = bool(spec and spec.load)
    is_planar = width not in (3, 4) and (is_loaded or own.channel_axis == 0)
    colours = own.shape[0] if is_planar else width
    if not is_binary and own.dtypes[0] == "uint8" and len(own.shape) == 3 and colours in (3, 4):
        red, green, blue = (f"int({name}[{'' if is_planar else '..., '}{n}])" for n in range(3))
        line = f'`features: {{{name}: {{expr: "{red} * 65536 + {green} * 256 + {blue}"}}, ...}}`'
        fix = f"To make a class of each colour, write {line}."
        if is_loaded:
            fix = (
                "For a class of each colour, save the masks with a palette. Or match the files with "
                "`source.files` in place of `load`, whose arrays no expression can read."
            )
        raise UsageError(f"the label '{name}' is {own}, like a picture in colour. {fix} {by_element}")


def _whole_number(text: str) -> int | None:
    """Read a class as a recipe may spell it: 7, 007, 7.0 or true."""
    if found := re.fullmatch(r"([-+]?[0-9]{1,20})(\.0*)?", text):
        return int(found[1])
    return {"false": 0, "true": 1}.get(text.lower())


def _check(label: Label, types: Mapping[str, FeatureType]) -> None:
    for names in ((*label.classes, *set(label.ignore)), [name for name, _ in label.custom]):
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise UsageError(f"`weights` names the class {twice[0]} twice, in two spellings. Keep one.")
    own = types[label.feature]
    about, is_text = f"the label '{label.feature}', which is {own}", own.dtypes[0] in TEXT_DTYPES
    if own.dtypes[0].startswith(("complex", *TIME_DTYPES)):
        raise UsageError(f"the label '{label.feature}' is {own.dtypes[0]}, which holds no classes.")
    if label.one_hot or label.column is not None:
        width = own.shape[-1] if own.shape and not is_text else None
        if not width or (label.column or 0) >= width:
            raise UsageError(
                f"weights.{'one_hot' if label.one_hot else 'column'} does not fit the last axis of {about}."
            )
    if label.multilabel and (is_text or len(own.shape) != 1 or not own.shape[0]):
        raise UsageError(
            f"weights.multilabel needs a vector of 0 and 1, not {about}. "
            "Join columns with an expression, such as `columns('first', 'last')`."
        )
    if label.bins and is_text:
        raise UsageError(f"weights.bins needs numbers, not {about}.")
    if label.times is None:
        return
    if (times := types.get(label.times)) is None:
        raise UsageError(
            f"weights.times names '{label.times}', which is no feature.{did_you_mean(label.times, types)}"
        )
    if times.shape or not times.dtypes[0].startswith(("float", "int", "uint")):
        raise UsageError(f"weights.times needs one number for each sample, and '{label.times}' is {times}.")
