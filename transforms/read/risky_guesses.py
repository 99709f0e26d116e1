"""Warns where a run leaves out most of the data, or where a guess decides what a sample is.

Each warning gives the recipe line that ends it. One about a file's fields holds no size or shape, so that
a million similar files share it.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Protocol

from shardwright.errors import listed
from transforms.read.data_files import is_secondary
from transforms.read.name_patterns import (
    LABEL_NAMES,
    by_split,
    common_folder,
    group_pattern,
    names_a_target,
    partner_patterns,
    split_in,
    split_pattern,
    spread,
)
from transforms.read.path_values import PlaceholderField
from transforms.read.views import View
from transforms.recipe.model import Recipe
from transforms.recipe.placeholders import SPLIT
from transforms.sources.base import Field
from transforms.sources.formats import detect_format

SMALLEST_PICTURE = 16  # Pixels on a side.
_CHANNELS = (1, 3, 4)
_MANY_ARRAYS = 8
_MOST_NAMES = 20  # In a recipe line.


class Taken(Protocol):
    """Describes what is taken from a file for one split."""

    @property
    def field_names(self) -> list[str]: ...

    @property
    def lengths(self) -> tuple[int, ...]: ...


def about_fields(
    fields: Mapping[str, Field], selections: Sequence[Taken], recipe: Recipe, path: str | None = None
) -> list[str]:
    """Give the one warning that best explains a doubtful choice among a file's fields, if there is one."""
    if not selections:
        return []
    taken = {name for selection in selections for name in selection.field_names}
    arrays = _arrays(fields)
    warning = None if recipe.features else _about_repeats(arrays, taken, recipe, path)
    if not warning and looks_like_one_sample(fields, selections, recipe):
        warning = (
            "it looks like a single sample, but each of its rows was taken for one. "
            "Write `explode: file`, or `explode: rows` if the rows are the samples."
        )
    warning = warning or (None if recipe.features else _about_left_out(arrays, taken, recipe))
    return [warning] if warning else []


def about_unfound_names(fields: Mapping[str, Field], recipe: Recipe, path: str | None) -> str | None:
    """Give advice where the recipe names an array that several groups have, or the label of a lone array."""
    if recipe.source.loader or recipe.source.files:
        return None
    label = recipe.weights.label if recipe.weights else ""
    if (
        len(fields) == 1
        and label.isidentifier()
        and not recipe.features
        and not View(fields, None).find(label)
    ):
        return f"If the class is in the name of a folder or file, write {{{label}}} for it in the path."
    for name in recipe.field_names:
        alike = [found for found in fields if found.endswith(f"/{name}")]
        if alike[1:] and name not in fields and (found := group_pattern(alike)):
            return f"Several groups have '{name}'. {_how_to_read_groups(found.pattern, recipe, path)}"
    return None


def about_paths(recipe: Recipe, paths: Sequence[str], left_out: Sequence[str]) -> list[str]:
    """Warn of what the sorted paths of a listing show."""
    if not paths or recipe.source.handlers or any(spec.load for spec in (recipe.features or {}).values()):
        return []
    return [*_about_partners(recipe, paths), *_about_secondary_files(recipe, paths, left_out)]


def about_split_names(recipe: Recipe, paths: Sequence[str]) -> list[str]:
    """Warn if the paths of a dataset that has no splits are named like some."""
    folder, names = common_folder(paths)
    groups = by_split(names)
    found = split_pattern(groups)
    if not found and len({split.lower() for split in groups if split}) < 2:
        return []
    source = recipe.source
    if found and not source.groups and not source.files and not any(map(source.placeholders_of, source.path)):
        fix = f"write `source: {{path: {_quoted(folder + found.pattern)}}}` and "
        fix += f"`splits: {{names: {_quoted(found.names)}}}`"
        if recipe.weights and (unusual := [name for name in found.names if not split_in(name)]):
            fix += f", with `weights: {{split: {_quoted(unusual[0])}}}`"
    else:
        fix = "put {split} in the pattern, where their names differ"
    shown = [group[0] for split, group in groups.items() if split or found]
    return [
        f"{listed(shown)} are named like splits, but all their samples are in train. To part them, {fix}."
    ]


def repeated_groups(fields: Mapping[str, Field], taken: set[str]) -> str | None:
    """Return the pattern of the groups that seem to be sources of their own, and not columns of one table."""
    arrays = _arrays(fields)
    if (found := group_pattern(arrays)) is None:
        return None
    groups, depth = set(found.groups), found.groups[0].count("/") + 1
    inside = {name for name in arrays if "/".join(name.split("/")[:depth]) in groups}
    lost = sum(arrays[name].nbytes for name in inside - taken)
    if 2 * sum(arrays[name].nbytes for name in inside) < sum(array.nbytes for array in arrays.values()):
        return None
    is_dropped = 2 * lost >= sum(arrays[name].nbytes for name in inside)
    is_zipped = taken.intersection(arrays) <= inside
    if found.numbered:
        return found.pattern if is_dropped or is_zipped else None
    return found.pattern if is_dropped or (is_zipped and len(groups) >= _MANY_ARRAYS) else None


def looks_like_one_sample(fields: Mapping[str, Field], selections: Sequence[Taken], recipe: Recipe) -> bool:
    """Tell whether rows are the samples only by default, and the file has one label or is a picture."""
    if recipe.names_explode or recipe.source.loader or len(selections) > 1 or selections[0].lengths == (1,):
        return False
    if any(spec.per == "file" for spec in (recipe.features or {}).values()):
        return False
    lengths = selections[0].lengths
    shapes = [
        fields[n].shape for n in selections[0].field_names if n in fields and fields[n].shape[:1] == lengths
    ]
    is_table = len(shapes) > 1 and any(len(shape) == 1 for shape in shapes)
    if not shapes or is_table or recipe.source.groups:
        return False
    names = [recipe.weights.label] if recipe.weights else [n for n in fields if n.lower() in LABEL_NAMES]
    labels = [fields[found] for found in map(View(fields, None).find, names) if found]
    if any(label.shape in ((), (1,)) and not isinstance(label, PlaceholderField) for label in labels):
        return True
    return all(map(_is_picture, shapes))


def _arrays(fields: Mapping[str, Field]) -> dict[str, Field]:
    return {
        name: field for name, field in fields.items() if field.shape and not (field.hidden or field.problem)
    }


def _is_picture(shape: tuple[int | None, ...]) -> bool:
    """Tell whether a shape is a square or a cube, apart from channels. A table is so only by chance."""
    if len(shape) > 2 and shape[-1] in _CHANNELS:
        shape = shape[:-1]
    return len(shape) > 1 and len(set(shape)) == 1 and (shape[0] or 0) >= SMALLEST_PICTURE


def _how_to_read_groups(pattern: str, recipe: Recipe, path: str | None) -> str:
    source = recipe.source
    if path and (source.format or detect_format(path)) != "hdf5":
        return "If each group holds samples of its own, yield them from a `source.loader`."
    if source.groups:
        pattern = f"{source.groups.strip('/')}/{pattern.replace('}', '_id}')}"
    return f"To read each HDF5 group as a source, write `source: {{groups: {_quoted(pattern)}}}`."


def _about_repeats(
    arrays: Mapping[str, Field], taken: set[str], recipe: Recipe, path: str | None
) -> str | None:
    source = recipe.source
    if source.loader or source.files:
        return None
    if pattern := repeated_groups(arrays, taken):
        return (
            "it has several groups with the same arrays, which were put side by side or left out. "
            f"{_how_to_read_groups(pattern, recipe, path)} "
            "If they belong side by side, name the arrays under `features`."
        )
    stems = Counter(re.sub(r"\d+", "*", name) for name, array in arrays.items() if len(array.shape) > 1)
    for stem, count in stems.most_common(1):
        if count >= _MANY_ARRAYS and count == len(arrays) and recipe.explode != "file":
            return (
                f"its arrays are all named like '{stem}', and were put side by side or left out. If each "
                "is a sample, yield them from a `source.loader`. If not, name them under `features`."
            )
    return None


def _about_left_out(arrays: Mapping[str, Field], taken: set[str], recipe: Recipe) -> str | None:
    lost = sorted(arrays.keys() - taken, key=lambda name: (-arrays[name].nbytes, name))
    if sum(arrays[name].nbytes for name in lost) <= sum(arrays[name].nbytes for name in taken & set(arrays)):
        return None
    lost.sort()
    names = [*recipe.leave_out, *lost]
    fix = f", or write `leave_out: {_quoted(names)}`" if len(names) <= _MOST_NAMES else ""
    return (
        f"most of its data is left out, since {listed(lost, 5)} cannot be cut into the same samples as "
        f"{listed(sorted(taken & set(arrays)), 3)}. Name the arrays that you want under `features`{fix}."
    )


def _about_partners(recipe: Recipe, paths: Sequence[str]) -> list[str]:
    source = recipe.source
    if source.files or source.loader or any(set(source.placeholders_of(p)) - {SPLIT} for p in source.path):
        return []
    start = len(common_folder([paths[0], paths[-1]])[0])
    if len({names_a_target(path[start:]) for path in spread(paths)}) < 2:
        return []
    folder, names = common_folder(paths)
    if not (patterns := partner_patterns(names)):
        return []
    if recipe.splits and not recipe.splits.names:  # The recipe divides the files anew.
        patterns = {key: pattern.replace("{split}", "{subset}") for key, pattern in patterns.items()}
    line = ", ".join(f"{key}: {_quoted(folder + pattern)}" for key, pattern in patterns.items())
    return [
        f"{listed(patterns.values())} are named like parts of the same samples, but each file is read as "
        f"samples of its own. To join them, write `source: {{files: {{{line}}}}}` in place of the path. "
        "If they are apart, put a {placeholder} in the path where their names differ."
    ]


def _about_secondary_files(recipe: Recipe, paths: Sequence[str], left_out: Sequence[str]) -> list[str]:
    """Warn where a stray table has pushed aside the images that a pattern with placeholders is meant for."""
    source = recipe.source
    if source.format or not any(map(source.placeholders_of, source.path)):
        return []
    pushed_aside = list(filter(is_secondary, left_out))
    if len(pushed_aside) <= 2 * len(paths) or is_secondary(paths[0]):
        return []
    return [
        f"{pushed_aside[0]} and {len(pushed_aside) - 1} more such files are left out, because of "
        f"{listed(paths, 3)}. End the pattern with the suffix of the files that you "
        "mean, or name their format in source.format."
    ]


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
