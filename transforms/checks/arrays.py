"""Finds doubts about the arrays of a file: those that would be left out, and what one sample is.

A doubt holds no size, where it can do without, so that a million similar files share it.
"""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shardwright.errors import listed
from shardwright.example.schema import TEXT_DTYPES
from shardwright.io import storage
from transforms.checks.doubt import (
    BY_ELEMENT,
    Doubt,
    Reading,
    as_operand,
    ignoring_meaning,
    in_section,
    with_features,
)
from transforms.checks.file_kinds import suffix_of
from transforms.checks.lookups import LOOKUP_NAME
from transforms.checks.names import (
    ID_NAME,
    LABEL_NAMES,
    MASK_NAMES,
    MASK_NOUNS,
    group_pattern,
    names_a_target,
    split_in,
)
from transforms.checks.partners import lies_on
from transforms.recipe.model import Recipe
from transforms.recipe.placeholders import placeholders_in
from transforms.sources.api import Field
from transforms.sources.registry import detect_format, formats

LOSSY_LABEL = "the label is a JPEG, and each shade that its compression made would be a class."

_SMALLEST_PICTURE = 16  # Pixels on a side.
_CHANNELS = (1, 3, 4)
_MOST_CHANNELS = 16
_MANY_ARRAYS = 8
_SETTING_VALUES = 16  # As in a 4 x 4 affine.
_LOOKUP_ROWS = 1000
_SAMPLE_NAME = re.compile(
    r"im(g|age)|sample|run|trial|episode|demo|frame|subject|patient|case", re.IGNORECASE
)
_PART_NAME = re.compile(
    r"(^|[\W_])(x|y|b|t|ch|chan|channel|band|layer|level|cam|view|input|feat|feature)s?[\W_]?\*",
    re.IGNORECASE,
)
_SUMMARY_NAME = re.compile(
    r"mean|std|median|cent(er|re|roid)|component|basis|matrix|affine|cov|range|bounds|norm|stats",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Choice:
    """What a run would take from a file. All but `taken` is about its first split."""

    recipe: Recipe
    path: str | None
    fields: Mapping[str, Field]  # The file's own. Those of `leave_out` are hidden.
    taken: frozenset[str]  # The fields that any split reads.
    features: Mapping[str, str]  # The field of each feature, and of each operand of an expression.
    stored: Sequence[str]  # The features' names.
    cut_along: Mapping[str, tuple[int, ...]]  # For each field that is read: the axes that samples lie along.
    lengths: tuple[int, ...]  # Of those axes.
    label: str | None  # The name of the label's feature.
    label_is_in_path: bool
    has_splits: bool  # The names of its arrays give several.

    @cached_property
    def arrays(self) -> dict[str, Field]:
        return {name: field for name, field in self.fields.items() if field.shape and not field.hidden}

    @cached_property
    def cut(self) -> dict[str, Field]:
        return {name: self.fields[name] for name, axes in self.cut_along.items() if axes}

    @property
    def answer_is_in_path(self) -> bool:
        """Tell whether the path gives the label or a target."""
        in_path = {name for pattern in self.recipe.source.path for name in placeholders_in(pattern)}
        return self.label_is_in_path or not in_path.isdisjoint(self.recipe.targets)

    @property
    def is_one_of_many(self) -> bool:
        """Tell whether the file comes from a folder or pattern."""
        name = posixpath.basename(self.path or "")
        return bool(name) and name not in map(posixpath.basename, self.recipe.source.path)

    def naming_features(self, condition: str, changes: Mapping[str, Any] | None = None) -> Reading:
        return with_features(condition, self.recipe, self.stored, changes or {})


def doubt_about_arrays(choice: Choice) -> Doubt | None:
    """Return the doubt that best explains what is wrong with a choice, if there is one."""
    checks = (
        about_groups,
        _about_numbered_arrays,
        about_one_sample,
        _about_left_out,
        _about_path_label,
        _about_split_column,
        _about_lossy_mask,
        _about_mask_size,
        _about_channels,
        _about_axis_names,
    )
    return next(filter(None, (check(choice) for check in checks)), None)


def about_groups(choice: Choice) -> Doubt | None:
    """Find sibling groups that seem to be sources of their own, and not columns of one table."""
    recipe, arrays = choice.recipe, choice.arrays
    if recipe.features or recipe.source.loader or recipe.source.files:
        return None
    uses = Counter(name.rpartition("/")[2] for name in arrays)
    shared = [name for name in arrays if uses[name.rpartition("/")[2]] > 1]  # One group may have more.
    if not (found := group_pattern(arrays) or group_pattern(shared)):
        return None
    groups, depth = set(found.groups), found.groups[0].count("/") + 1
    if found.pattern.endswith("{group}"):  # It stands for all siblings, whatever their names.
        above = found.groups[0].rpartition("/")[0]
        siblings = {"/".join(name.split("/")[:depth]) for name in shared if name.count("/") >= depth}
        groups |= {group for group in siblings if group.rpartition("/")[0] == above}
    inside = {name for name in arrays if "/".join(name.split("/")[:depth]) in groups}
    size = sum(arrays[name].nbytes for name in inside)
    if 2 * size < sum(array.nbytes for array in arrays.values()):
        return None
    is_dropped = not inside <= choice.taken and not inside.isdisjoint(choice.taken)
    is_dropped |= 2 * sum(arrays[name].nbytes for name in inside - choice.taken) >= size
    is_zipped = choice.taken.intersection(arrays) <= inside and (
        found.numbered or _are_alike(choice, inside, depth)
    )
    if not (is_dropped or is_zipped):
        return None
    doubt = reading_groups(found.pattern, recipe, choice.path)
    return Doubt(
        "it has several groups with the same arrays, which would be put side by side or left out. "
        f"{doubt.finding}".strip(),
        [*doubt.readings, choice.naming_features("To take these side by side, and no others")],
    )


def _are_alike(choice: Choice, inside: set[str], depth: int) -> bool:
    """Tell whether all groups have the same arrays, and nothing shows that they are parts of one table."""
    members = defaultdict(set)
    for name in inside:
        *group, rest = name.split("/", depth)
        members["/".join(group)].add((rest, choice.arrays[name].shape[1:]))
    if len(members) >= _MANY_ARRAYS:
        return True
    names_one = not inside.isdisjoint(choice.recipe.supervision) or any(map(names_a_target, members))
    return not names_one and len(set(map(frozenset, members.values()))) == 1


def reading_groups(pattern: str, recipe: Recipe, path: str | None) -> Doubt:
    """Say how to read each group that matches a pattern as a source."""
    source = recipe.source
    format = formats()[source.format or detect_format(path)] if path else None
    if path and format and format.markers:  # Its groups are folders, which a path can name.
        stores = path if path in source.path else storage.join(storage.parent(path), f"*{suffix_of(path)}")
        return Doubt("", [in_section("To read each group as a source", "source", path=f"{stores}/{pattern}")])
    if format and not format.list_groups:
        return Doubt("If each group holds samples of its own, yield them from a `source.loader`.")
    if source.groups:
        pattern = f"{source.groups.strip('/')}/{pattern.replace('}', '_id}')}"
    return Doubt("", [in_section("To read each HDF5 group as a source", "source", groups=pattern)])


def _about_numbered_arrays(choice: Choice) -> Doubt | None:
    recipe, arrays = choice.recipe, choice.arrays
    if recipe.features or recipe.source.loader or recipe.source.files or recipe.explode == "file":
        return None
    stems = Counter(re.sub(r"\d+", "*", name) for name, array in arrays.items() if len(array.shape) > 1)
    for stem, count in stems.most_common(1):
        are_alike = len({array.shape[1:] for array in arrays.values()}) == 1 and not recipe.supervision
        fewest = 2 if _SAMPLE_NAME.search(stem) else _MANY_ARRAYS if _PART_NAME.search(stem) else 3
        if count == len(arrays) and count >= (fewest if are_alike else _MANY_ARRAYS):
            return Doubt(
                f"its arrays are all named like '{stem}', and would be put side by side or left out. "
                "If each is a sample, yield them from a `source.loader`.",
                [choice.naming_features("To take them side by side")],
            )
    return None


def about_one_sample(choice: Choice) -> Doubt | None:
    """Tell if rows are the samples only by default, and the file has a single label or is a picture."""
    recipe = choice.recipe
    if not _cuts_rows_by_default(choice) or choice.has_splits or recipe.source.groups:
        return None
    if any(spec.per == "file" for spec in (recipe.features or {}).values()):
        return None
    arrays = list(choice.cut.values())
    if not arrays or (len(arrays) > 1 and any(len(array.shape) == 1 for array in arrays)):  # A table.
        return None
    if recipe.weights:
        labels = [choice.fields.get(choice.features.get(choice.label or "", ""))]
    else:
        labels = [field for name, field in choice.fields.items() if name.lower() in LABEL_NAMES]
    has_one_label = any(label and label.shape in ((), (1,)) for label in labels)
    has_one_label |= choice.answer_is_in_path and arrays[0].shape[1:] == ()  # A spectrum or a recording.
    if not has_one_label and not all(_is_picture(array, choice) for array in arrays):
        return None
    return Doubt(
        "it looks like a single sample, but each of its rows would be taken for one.",
        [
            Reading("If the file is one sample", {"explode": "file"}),
            Reading("If its rows are the samples", {"explode": "rows"}),
        ],
    )


def _cuts_rows_by_default(choice: Choice) -> bool:
    return not (choice.recipe.names_explode or choice.recipe.source.loader) and choice.lengths != (1,)


def _is_picture(array: Field, choice: Choice) -> bool:
    """Tell whether an array has the shape of a picture or volume. A table has it only by chance."""
    shape = tuple(length or 0 for length in array.shape)
    has_a_class = choice.answer_is_in_path
    has_colours = len(shape) > 2 and shape[-1] in _CHANNELS
    sides = shape[:-1] if has_colours else shape
    if has_a_class and len(shape) == 3 and shape[0] in _CHANNELS and not has_colours:
        sides, has_colours = shape[1:], True
    if len(sides) < 2 or min(sides) < _SMALLEST_PICTURE:
        return False
    signs = has_colours + has_a_class + (array.dtype == "uint8") + choice.is_one_of_many
    return len(set(sides)) == 1 or (len(sides) == 2 and max(sides) <= 3 * min(sides) and signs >= 2)


def _about_path_label(choice: Choice) -> Doubt | None:
    splits = choice.recipe.splits
    if not (choice.answer_is_in_path and _cuts_rows_by_default(choice) and splits) or splits.by:
        return None
    if not (splits.fractions or splits.folds) or len(splits.shares) < 2 or splits.column:
        return None
    return Doubt(
        "its path gives it one label, but its rows would be hashed into different splits.",
        [
            Reading("If its rows are independent samples", {"explode": "rows"}),
            Reading("If they belong together, as in a recording", {"splits": {"by": "each-file"}}),
            Reading("If the file is one sample", {"explode": "file"}),
        ],
    )


def _about_split_column(choice: Choice) -> Doubt | None:
    """Tell if samples that name their own split would be hashed into others."""
    recipe, splits = choice.recipe, choice.recipe.splits
    name = next((name for name in choice.stored if name.lower() == "split"), None)
    if not (name and splits and splits.fractions) or len(splits.shares) < 2 or recipe.features or splits.by:
        return None
    if name in recipe.supervision or name not in choice.cut or choice.cut[name].dtype not in TEXT_DTYPES:
        return None
    own = in_section("To keep them, in place of --split", "splits", column=name, fractions=None)
    return Doubt(
        f"its column '{name}' seems to name each sample's split, but the samples would be divided anew.",
        [own, choice.naming_features("To divide anew")],
    )


def _about_left_out(choice: Choice) -> Doubt | None:
    """Find the arrays that do not fit the samples, and are not plainly settings or lookup tables."""
    recipe = choice.recipe
    left = {} if recipe.features else {n: a for n, a in choice.arrays.items() if n not in choice.taken}
    if not (lost := [name for name, array in left.items() if not _is_lookup(name, array, choice)]):
        return None
    leader = max(choice.cut, key=lambda name: choice.cut[name].nbytes, default=None)
    shapes = listed((f"'{name}' {left[name].shape}" for name in lost), 5)
    beside = f" as '{leader}' {choice.cut[leader].shape}" if leader else ""
    finding = f"{shapes} would be left out, for not making the same samples{beside}"
    finding += " in every split." if choice.has_splits else "."
    readings = [
        Reading("To leave that out of all files", {"leave_out": [*recipe.leave_out, *lost]}),
        choice.naming_features("If only some files have it"),
    ]
    if not choice.has_splits and not any(left[name].problem for name in lost):
        whole = {name: {"per": "file"} for name in lost}
        readings.append(choice.naming_features("To repeat it on each sample", whole))
    return Doubt(f"{finding} If a length is wrong, correct the file.", readings)


def _is_lookup(name: str, array: Field, choice: Choice) -> bool:
    """Tell a setting, a list of class names, or a table about an axis of the samples, such as wavelengths."""
    shape, samples = array.shape, math.prod(choice.lengths)
    known = [1 if length is None else length for length in shape]
    rows = math.prod(known[: len(choice.lengths)])
    values = max(rows, array.nbytes // 8) if None in shape else math.prod(known)
    bare = name.rpartition("/")[2]
    is_named = LOOKUP_NAME.search(name) and rows != samples and array.nbytes < 1 << 20
    if values <= 1 or array.is_auxiliary or array.is_blank or is_named:
        return True
    if _continues_a_feature(name, array, choice):
        return False
    is_grid = bare == "y" and name[:-1] + "x" in choice.arrays.keys() - choice.taken
    if bare.lower() in (*LABEL_NAMES, *MASK_NAMES) and array.dtype not in TEXT_DTYPES and not is_grid:
        return values <= _SETTING_VALUES and 4 * rows <= samples and bare.lower().endswith("s")
    inner = [
        tuple(length for axis, length in enumerate(field.shape) if axis not in choice.cut_along[found])
        for found, field in choice.cut.items()
    ]
    axes = {*(length for each in inner for length in each), *(choice.lengths if choice.recipe.tiles else ())}
    is_near = abs(rows - samples) <= max(1, samples // 10) and len(shape) >= len(choice.lengths)
    is_smaller = array.nbytes <= sum(field.nbytes for field in choice.cut.values())
    if shape in inner or (shape[0] in axes and len(shape) == 1):
        return not (is_near and ID_NAME.search(bare))
    if is_near or (split_in(bare) and "int" in array.dtype):  # As test_idx, whose rows would be in train.
        return False
    if len(shape) == 1 and rows - 1 in axes:  # The edges of bins or time steps.
        return True
    if values <= _SETTING_VALUES or (shape[0] in axes and is_smaller):
        return True
    if shape[1:] and (shape[1:] in inner or samples in shape[1:]):  # More samples, or transposed ones.
        return samples not in shape[1:] and (rows == 1 or bool(_SUMMARY_NAME.search(bare)))
    return is_smaller and 2 * rows < samples and (rows <= _LOOKUP_ROWS or 100 * rows <= samples)


def _continues_a_feature(name: str, array: Field, choice: Choice) -> bool:
    """Tell an array that lies along the samples' dimension, or has a feature's name and a number."""
    dimension = next(iter(_axis_names(array)), None)
    stem = re.sub(r"[\W_]?\d+$", "", name)
    return any(
        (dimension is not None and dimension in _axis_names(field)[:1] and choice.cut_along[found] == (0,))
        or (stem == found and array.shape[1:] == field.shape[1:])
        for found, field in choice.cut.items()
    )


def _about_lossy_mask(choice: Choice) -> Doubt | None:
    recipe, label = choice.recipe, choice.label or ""
    if not is_lossy_label(recipe, label, recipe.source.files.get(choice.features.get(label, ""), "")):
        return None
    two_classes = {label: {"expr": f"uint8({as_operand(recipe, label)} > 127)"}}
    return Doubt(LOSSY_LABEL, [choice.naming_features("If it is black and white", two_classes), BY_ELEMENT])


def is_lossy_label(recipe: Recipe, feature: str, path: str) -> bool:
    """Tell whether classes would be counted in a JPEG, whose compression invents values at each edge."""
    weights = recipe.weights
    if weights is None or weights.one_hot is not None or weights.bins or feature in recipe.derived:
        return False
    return recipe.is_label(feature) and path.lower().endswith((".jpg", ".jpeg"))


def _about_mask_size(choice: Choice) -> Doubt | None:
    """Tell if the label is named like a mask, and fits no other array of its file."""
    recipe, label = choice.recipe, choice.label or ""
    is_unchecked = recipe.source.files or recipe.tiles  # Partners and tiles have checks of their own.
    if is_unchecked or label.lower() not in MASK_NOUNS or label in recipe.ignore_meaning:
        return None
    shapes = {
        name: tuple(n for n in choice.fields[found].shape[len(choice.cut_along[found]) :] if n != 1)
        for name, found in choice.features.items()
    }
    mask = shapes.pop(label, ())
    images = {name: shape for name, shape in shapes.items() if len(shape) > 1}
    if len(mask) < 2 or not images or any(lies_on(mask, shape) for shape in images.values()):
        return None
    name, shape = next(iter(images.items()))
    return Doubt(
        f"the mask '{label}' has the shape {mask}, and '{name}' has {shape}. Correct the file.",
        [ignoring_meaning("If they go together as they are", recipe, label)],
    )


def _about_channels(choice: Choice) -> Doubt | None:
    """Tell if tiles would be cut across the channels of an image that has them first."""
    tiles = choice.recipe.tiles
    if tiles is None or None in tiles.tiles or len(tiles.sizes) < 2:
        return None
    specs = choice.recipe.features or {}
    for name, found in choice.features.items():
        shape = choice.cut[found].shape if found in choice.cut else ()
        if (
            len(shape) == len(tiles.sizes) + 1
            and (shape[0] or 0) <= min(tiles.sizes[0] - 1, _MOST_CHANNELS)
            and (shape[-1] or 0) >= tiles.sizes[-1]
            and not (name in specs and specs[name].shape is not None)
        ):
            whole = {"explode": {"tiles": [None, *tiles.sizes]}}
            tile = {name: {"shape": [*tiles.sizes, shape[-1]]}}
            return Doubt(
                f"'{found}' has the shape {shape}, and tiles are cut from its first {len(tiles.sizes)} axes.",
                [Reading("If the first holds channels", whole), choice.naming_features("If not", tile)],
            )
    return None


def _about_axis_names(choice: Choice) -> Doubt | None:
    """Tell if arrays are cut together along axes that the file names differently."""
    specs, along = choice.recipe.features or {}, {}
    for name, found in choice.features.items():
        names = _axis_names(choice.fields[found]) if found in choice.cut else ()
        cut = [names[axis] for axis in choice.cut_along.get(found, ()) if axis < len(names)]
        if cut and None not in cut and not (name in specs and specs[name].shape is not None):
            along[name] = " x ".join(map(str, cut))

    def rank(name: str) -> tuple[bool, int]:
        return name == choice.label, choice.fields[choice.features[name]].nbytes

    leader = max(along, key=rank, default="")
    # Partner files each name their own axes.
    file_of = {
        name: choice.features[name].partition("/")[0] * bool(choice.recipe.source.files) for name in along
    }
    if not (others := [n for n in along if along[n] != along[leader] and file_of[n] == file_of[leader]]):
        return None
    shapes = {name: {"shape": list(_sample_shape(choice, choice.features[name]))} for name in others}
    return Doubt(
        f"'{others[0]}' is cut along {along[others[0]]} and '{leader}' along {along[leader]}, "
        "which only have equal lengths.",
        [
            choice.naming_features("To repeat it on each sample", {n: {"per": "file"} for n in others}),
            choice.naming_features("If they do go together", shapes),
        ],
    )


def _axis_names(field: Field) -> Sequence[str | None]:
    return [axis.name for axis in field.meaning.axes]


def _sample_shape(choice: Choice, found: str) -> Iterator[int | None]:
    tiles = choice.recipe.tiles
    sizes = dict(zip(choice.cut_along[found], tiles.sizes, strict=False)) if tiles else {}
    shape = choice.fields[found].shape
    return (sizes.get(axis, length) for axis, length in enumerate(shape) if tiles or axis)
