"""Finds what the paths of the sources show and the recipe does not say: partners, and splits."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardwright.errors import listed
from shardwright.example.schema import USUAL_SPLITS
from shardwright.io import storage
from transforms.checks.doubt import Doubt, Reading
from transforms.checks.names import (
    by_split,
    common_folder,
    names_a_target,
    partner_patterns,
    split_in,
    split_pattern,
    spread,
)
from transforms.core.groups import GROUP_MARK
from transforms.recipe.model import Recipe
from transforms.recipe.placeholders import PLACEHOLDER, SPLIT, compile_pattern, placeholders_in
from transforms.recipe.splits import is_training

_ALL_IN_TRAIN = {"splits": {"fractions": {"train": 1}}}
_WILD = re.compile(rf"(?<!\*)\*(?!\*)|{PLACEHOLDER.pattern}")


def doubts_about_paths(recipe: Recipe, paths: Sequence[str]) -> list[Doubt]:
    """Return the first doubt that the sorted paths raise, if any. Its answer may end the others."""
    doubt = paths and (_about_partners(recipe, paths) or doubt_about_splits(recipe, paths))
    return [doubt] if doubt else []


def doubt_about_splits(recipe: Recipe, paths: Sequence[str]) -> Doubt | None:
    """Tell if files are named like several splits, and the recipe would mix them."""
    source, splits = recipe.source, recipe.splits
    if recipe.split_names or any("{split}" in each for each in (*source.path, source.groups or "")):
        return None
    if splits and not _may_cut_train_alone(recipe):
        return None
    folder, names = common_folder(paths)
    text = "/".join(names).lower()
    if not any(text.count(split) % len(names) for split in USUAL_SPLITS if split in text):  # In all, or none.
        return None
    groups = by_split(names)
    named = {split.lower() for split in groups if split}
    has_placeholders = any(map(source.placeholders_of, source.path))
    if has_placeholders and (len(named) < 2 or 2 * len(groups.get(None, ())) > len(names)):
        return None  # Among classes, a few may be called `train` or `test_tube`.
    found = split_pattern(groups)
    if not found and len(named) < 2:
        return None
    shown = listed(group[0] for split, group in groups.items() if split or found)
    parted = _with_split_in_pattern(recipe, folder, groups)
    is_plain = not (source.files or GROUP_MARK in paths[0] or has_placeholders)
    if not parted and found and is_plain:
        parted = {"source": {"path": folder + found.pattern}}
        matches = map(compile_pattern(found.pattern, [SPLIT]).fullmatch, spread(names))
        if not {match and match[SPLIT] for match in matches} <= set(found.names):
            parted["splits"] = {"names": found.names}
        if recipe.weights and not any(map(is_training, found.names)):
            trained = next((name for name in found.names if not split_in(name)), found.names[0])
            parted["weights"] = {"split": trained}
    readings = [Reading("To keep those splits", parted)] if parted else []
    advice = "" if parted else " To keep those splits, put {split} in the pattern, where the names differ."
    if not splits:
        finding = f"{shown} are named like splits, but all their samples would be in train.{advice}"
        return Doubt(finding, [*readings, Reading("If they are all for training", _ALL_IN_TRAIN)])
    held_out = [name for split, group in groups.items() if _is_test(split) for name in group]
    if not held_out:
        return None
    everything = Reading("To divide all files anew", {"source": {"path": [f"{p}/**" for p in source.path]}})
    tests = [f"*{split}*" for split in groups if _is_test(split)] if held_out[3:] else held_out
    leave_out = [*source.leave_out, *(name if held_out[3:] else folder + name for name in tests)]
    return Doubt(
        f"{shown} are named like splits, and the test samples would be mixed into the others. "
        "To keep those splits, leave out `splits` or --split.",
        [Reading("To divide only the other files", {"source": {"leave_out": leave_out}}), everything],
    )


def _is_test(split: str | None) -> bool:
    return (split or "").lower().startswith("test")


def _may_cut_train_alone(recipe: Recipe) -> bool:
    """Tell whether whole folders are hashed into several splits, of which none is for testing."""
    splits = recipe.splits
    return (
        splits is not None
        and len(splits.fractions or splits.fold_names) > 1
        and not splits.column
        and not any(map(_is_test, splits.declared))
        and all(map(storage.is_folder, recipe.source.path))
    )


def _with_split_in_pattern(
    recipe: Recipe, folder: str, groups: Mapping[str | None, Sequence[str]]
) -> dict[str, Any] | None:
    """Find the wildcard or placeholder of a pattern with placeholders that stands for the splits' names."""
    source = recipe.source
    if not source.placeholders_of(first := source.path[0]):
        return None

    def candidates() -> Iterator[list[str]]:
        for wild in _WILD.finditer(first):
            if wild[1] and recipe.is_label(wild[1]):  # The classes may lie a folder further down.
                yield [each.replace(wild[0], f"{{split}}/{wild[0]}", 1) for each in source.path]
            elif wild[1]:
                yield [each.replace(wild[0], "{split}") for each in source.path]
            else:
                start = first[: wild.end()]
                yield [each.replace(start, start[:-1] + "{split}", 1) for each in source.path]

    for patterns in candidates():
        compiled = compile_pattern(patterns[0], placeholders_in(patterns[0]))
        found = ((split, compiled.match(folder + name)) for split in groups for name in spread(groups[split]))
        if all(match and match[SPLIT] == split for split, match in found):
            files = dict(zip(source.files, patterns, strict=False))
            return {"source": {"files": files} if files else {"path": patterns}}
    return None


def _about_partners(recipe: Recipe, paths: Sequence[str]) -> Doubt | None:
    source = recipe.source
    if source.files or source.has_user_code or any(spec.load for spec in (recipe.features or {}).values()):
        return None
    if any(set(source.placeholders_of(path)) - {SPLIT} for path in source.path):
        return None
    start = len(common_folder([paths[0], paths[-1]])[0])
    if len({names_a_target(path[start:]) for path in spread(paths)}) < 2:
        return None
    folder, names = common_folder(paths)
    if not (patterns := partner_patterns(names)):
        return None
    if recipe.divides_anew:
        patterns = {key: pattern.replace("{split}", "{subset}") for key, pattern in patterns.items()}
    files = {key: folder + pattern for key, pattern in patterns.items()}
    return Doubt(
        f"{listed(patterns.values())} are named like parts of the same samples, but each file would give "
        "samples of its own. If that is meant, put a {placeholder} in the path where their names differ.",
        [Reading("To join them, in place of the path or inputs", {"source": {"files": files}})],
    )
