"""Finds what the paths of the sources show and the recipe does not say: partners, copies and splits."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardwright.errors import listed
from shardwright.example.schema import USUAL_SPLITS
from shardwright.io import storage
from transforms.checks.doubt import Doubt, Reading
from transforms.checks.file_kinds import SPLIT_WORDS, is_one_sample, named_format, suffix_of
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
# Beside these, `test` is a condition of an experiment.
_CONDITION = re.compile(
    r"(?<![a-z])(ctrl|control|rest|baseline|ref|reference|retest|sham)(?![a-z])", re.IGNORECASE
)
_WILD = re.compile(rf"(?<!\*)\*(?!\*)|{PLACEHOLDER.pattern}")


def doubts_about_paths(recipe: Recipe, paths: Sequence[str]) -> list[Doubt]:
    """Return the first doubt that the sorted paths raise, if any. Its answer may end the others."""
    checks = (_about_partners, _about_one_name_in_two_formats, doubt_about_splits) if paths else ()
    doubt = next(filter(None, (check(recipe, paths) for check in checks)), None)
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
    if not any(text.count(split) % len(names) for split in SPLIT_WORDS if split in text):  # In all, or none.
        return None
    groups = by_split(names)
    named = {split.lower() for split in groups if split}
    has_placeholders = any(map(source.placeholders_of, source.path))
    if has_placeholders and (len(named) < 2 or 2 * len(groups.get(None, ())) > len(names)):
        return None  # Among classes, a few may be called `train` or `test_tube`.
    if len(named) < 2 and all(map(_CONDITION.search, spread(groups.get(None, ())))):
        return None
    if len(named) < 2 and named.isdisjoint(USUAL_SPLITS):  # Alone, `tra` or `tst` may stand for anything.
        return None
    found = split_pattern(groups)
    if not found and len(named) < 2:
        return None
    shown = listed(group[0] for split, group in groups.items() if split or found)
    parted = _with_split_in_pattern(recipe, folder, groups)
    is_plain = not (source.files or GROUP_MARK in paths[0] or has_placeholders)
    if not parted and found and is_plain:
        pattern = _for_later_files(found.pattern, source.path, names)
        parted = {"source": {"path": folder + pattern}}
        matches = map(compile_pattern(pattern, [SPLIT]).fullmatch, spread(names))
        if not {match and match[SPLIT] for match in matches} <= set(found.names):
            parted["splits"] = {"names": found.names}
        if recipe.weights and not any(map(is_training, found.names)):
            trained = min(
                found.names, key=lambda name: (bool(split_in(name)), not name.lower().startswith("tr"))
            )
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


def _for_later_files(pattern: str, inputs: Sequence[str], names: Sequence[str]) -> str:
    """Widen a pattern that was fitted to today's files, to take as much as the inputs would tomorrow."""
    lasts = {"*" if storage.is_folder(each) else posixpath.basename(each) for each in inputs}
    if len(lasts) > 1 or "*" not in (last := min(lasts)):
        return pattern
    parts = pattern.split("/")
    at = next(place for place, part in enumerate(parts) if "{split}" in part)
    if not last.strip("*"):
        suffixes = set(map(suffix_of, names))
        last = "*" + (min(suffixes) if len(suffixes) == 1 else "")
    wide = [part if part == "**" or place == at else "*" for place, part in enumerate(parts)]
    if at < len(parts) - 1 and wide[-1] != "**":
        wide[-1] = last
    suffix = suffix_of(wide[at])
    wide[at] = re.sub(r"[\d*]+", "*", wide[at].removesuffix(suffix)) + suffix
    return "/".join(wide)


def _is_test(split: str | None) -> bool:
    return (split or "").lower().startswith(("tes", "tst", "holdout"))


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


def _about_one_name_in_two_formats(recipe: Recipe, paths: Sequence[str]) -> Doubt | None:
    """Tell if files differ only in their format, as `a.csv` and `a.parquet`, or a photo and its mask, do."""
    source = recipe.source
    if source.files or source.loader or source.copies == "keep" or GROUP_MARK in paths[0]:
        return None
    if len({path[-4:] for path in paths}) < 2:
        return None
    by_stem = defaultdict(list)
    for path in paths:
        by_stem[path.removesuffix(suffix_of(path))].append(path)

    def kind(path: str) -> str | None:
        return suffix_of(path).split(".")[1].lower() if is_one_sample(path) else named_format(path)

    twins = [alike for alike in by_stem.values() if alike[1:] and len(set(map(kind, alike))) > 1]
    are_pictures = bool(twins) and is_one_sample(twins[0][0])
    if not twins or (are_pictures and 2 * len(twins) <= len(by_stem)):  # A few photos share a number.
        return None
    first, second = map(suffix_of, twins[0][:2])
    spare = [path for alike in twins for path in alike[1:]]
    if spare[3:] and len(twins) == len(by_stem):
        spare = sorted({f"*{suffix_of(path)}" for path in spare})
    readings = [
        Reading("If they hold the same samples", {"source": {"leave_out": [*source.leave_out, *spare]}})
    ]
    folder, stems = common_folder([alike[0] for alike in twins])
    if are_pictures and len(twins) == len(by_stem) and not any("/" in stem for stem in stems):
        files = {"image": f"{folder}{{case}}{first}", "mask": f"{folder}{{case}}{second}"}
        readings.append(Reading("If one is the other's mask", {"source": {"files": files}}))
    return Doubt(
        f"{listed(twins[0])} have one name in several formats, and each would give samples of its own.",
        [*readings, Reading("If that is meant", {"source": {"copies": "keep"}})],
    )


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
