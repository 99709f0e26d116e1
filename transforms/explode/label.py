"""Settles how classes are read from the label, by its type and by the first samples of each file."""

import contextlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardwright.errors import UsageError, did_you_mean
from shardwright.example.columns import Column
from shardwright.example.schema import TEXT_DTYPES, ClassLabel, Label
from transforms.checks.doubt import BY_ELEMENT, Doubt, as_operand, in_section, with_features
from transforms.explode.feature_type import EXTENT_KEY, TIME_DTYPES, FeatureType
from transforms.explode.file_reader import FileReader, FileSamples, as_operands, operand_request
from transforms.explode.layout import SampleLayout
from transforms.recipe.model import Recipe

_COLOURS = (3, 4)
_NARROWEST_MASK = 5  # A shorter last axis is more likely to list classes or colours.
_SHORTEST_SERIES = 16  # A vector this long, beside a feature as long, marks the steps of a series.
_SAMPLES_TO_JUDGE, _TILES_TO_JUDGE = 4096, 1


@dataclass(frozen=True)
class Evidence:
    """Counts of vectors along the last axis. Those with a NaN are missing labels, and say nothing."""

    one_hot: int
    odd: int
    binary: bool  # Every value is 0 or 1.
    more_axes: bool
    ends_in_space: bool  # Its last axis is cut into tiles or varies, so it holds no classes.
    has_planes: bool  # Its first axis is not cut into tiles, and two or more follow.
    first_axis_is_one_hot: bool  # As in a mask with a plane for each class.


def evidence_of(samples: FileSamples, recipe: Recipe) -> Evidence | None:
    """Count the one-hot vectors among a file's first labels, if they could be."""
    layout, weights = samples.layout, recipe.weights
    name = layout.selection.label
    if weights is None or name not in layout.types or not (shape := layout.types[name].shape):
        return None
    is_settled = (
        weights.one_hot is not None or weights.column is not None or weights.multilabel or weights.bins
    )
    tiled = layout.tiled[name].reshaped(shape).axes if name in layout.tiled else {}
    width, ends_in_space = shape[-1] or 1, len(shape) - 1 in tiled or shape[-1] is None
    has_planes = len(shape) > 2 and 0 not in tiled and (shape[0] or 0) > 1
    if is_settled or not layout.grid.count or not (has_planes if ends_in_space else width > 1):
        return None
    column = _first_labels(samples, name)
    if column is None or column.is_text or column.values.dtype.kind not in "biuf":
        return None
    values = column.pick(np.flatnonzero(column.presence)).values
    if not len(values) or len(values) % width:
        return None
    vectors = values.reshape(-1, width)
    if vectors.dtype.kind == "f":
        vectors = vectors[~np.isnan(vectors).any(axis=1)]
    odd = int(not_one_hot(vectors).sum())
    binary = bool(((vectors == 0) | (vectors == 1)).all())
    is_fixed = has_planes and None not in shape
    by_plane = binary and is_fixed and (values.reshape(-1, *shape).sum(axis=1) == 1).all()
    evidence = Evidence(
        len(vectors) - odd, odd, binary, len(shape) > 1, ends_in_space, has_planes, bool(by_plane)
    )
    return evidence if len(vectors) else None


def _first_labels(samples: FileSamples, name: str) -> Column | None:
    """Read or compute the label of a file's first samples. None if `where` drops them all."""
    layout, selection = samples.layout, samples.layout.selection
    most = _TILES_TO_JUDGE if layout.grid.tile else _SAMPLES_TO_JUDGE
    count = min(most, layout.grid.count, layout.grid.block_end(0))
    with contextlib.closing(FileReader(samples)) as reader:
        if source := selection.features.get(name):
            request = source, (field := layout.fields[source.field]).dtype
            return None if field.candidate_dtypes else reader.read([request], 0, count)[request]
        assert selection.derivation is not None
        program = selection.derivation.program
        requests = {read: operand_request(layout, *read) for read in program.reads([name])}
        found = reader.read(list(dict.fromkeys(requests.values())), 0, count)
        kept, results = program.evaluate(
            as_operands(requests, found, reader.locate), count, reader.locate, [name]
        )
        return results[name] if len(kept) else None


def _is_one_hot(files: Sequence[Evidence]) -> bool:
    """Judge the evidence. Nearly all is enough, so that the odd row is reported; a mask needs all."""
    one_hot, odd = sum(file.one_hot for file in files), sum(file.odd for file in files)
    if any(file.more_axes for file in files):
        return not odd and not any(file.ends_in_space for file in files)
    few_rows = one_hot > 3 * odd and odd <= max(1, (one_hot + odd) // 10)
    return few_rows or 2 * sum(not file.odd for file in files) > len(files)


def not_one_hot(rows: np.ndarray) -> np.ndarray:
    """Mark the vectors along the last axis that are not one 1 among zeros."""
    return np.asarray(((rows == 1).sum(axis=-1) != 1) | ((rows != 0).sum(axis=-1) != 1))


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
        one_hot=_is_one_hot(evidence) if weights.one_hot is None else weights.one_hot,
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
    if evidence and not label.one_hot and (doubt := _doubt_about_elements(name, types, evidence, recipe)):
        raise UsageError(str(doubt))
    return label if label.one_hot or label.multilabel else replace(label, missing=types[name].missing)


def _doubt_about_elements(
    name: str, types: Mapping[str, FeatureType], evidence: Sequence[Evidence], recipe: Recipe
) -> Doubt | None:
    """Tell if a label's elements would each count as a class, though an axis may hold tags or colours.

    There is `evidence` only if the recipe leaves that open.
    """
    own = types[name]
    if all(found.first_axis_is_one_hot for found in evidence):
        classes = {name: {"expr": f"argmax({as_operand(recipe, name)}, axis=0)"}}
        return Doubt(
            f"the label '{name}' is {own}, and one-hot along its first axis.",
            [with_features("For a class for each plane", recipe, list(types), classes), BY_ELEMENT],
        )
    if not all(found.binary for found in evidence):
        is_planar = len(own.shape) == 3 and own.shape[-1] not in _COLOURS and evidence[0].has_planes
        channels = own.shape[0 if is_planar else -1]
        is_colour = own.dtypes[0] == "uint8" and len(own.shape) > 2 and channels in _COLOURS
        return _about_colours(name, types, recipe, is_planar=is_planar) if is_colour else None
    width = own.shape[-1] or _SHORTEST_SERIES
    others = [each.shape for other, each in types.items() if other != name]
    fits_a_feature = any(own.shape in (other, other[:-1], other[1:]) for other in others)
    finding = (
        f"the label '{name}' holds only 0 and 1, but is not one-hot along its last axis. If it should be, "
        "`weights.one_hot: true` names the first sample that is not."
    )
    if len(own.shape) > 1:
        is_mask = width >= _NARROWEST_MASK or fits_a_feature or own.variable_shape
        return None if is_mask or evidence[0].ends_in_space else Doubt(finding, [BY_ELEMENT])
    is_series = own.shape[-1] is None or (fits_a_feature and width >= _SHORTEST_SERIES)
    tags = in_section("If a sample has any number of tags", "weights", multilabel=True)
    return None if is_series else Doubt(finding, [tags, BY_ELEMENT])


def _about_colours(name: str, types: Mapping[str, FeatureType], recipe: Recipe, *, is_planar: bool) -> Doubt:
    finding = f"the label '{name}' is {types[name]}, like a picture in colour."
    if (spec := (recipe.features or {}).get(name)) and spec.load:
        return Doubt(
            f"{finding} For a class of each colour, save the masks with a palette. Or match the files with "
            "`source.files` in place of `load`, whose arrays no expression can read.",
            [BY_ELEMENT],
        )
    red, green, blue = (f"{as_operand(recipe, name)}[{'' if is_planar else '..., '}{n}]" for n in range(3))
    packed = f"int32({red}) * 65536 + int32({green}) * 256 + int32({blue})"
    cases = {"For a class of each colour, as 0xRRGGBB": packed, "If it is grey in all channels": red}
    readings = [with_features(case, recipe, list(types), {name: {"expr": e}}) for case, e in cases.items()]
    return Doubt(finding, [*readings, BY_ELEMENT])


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
