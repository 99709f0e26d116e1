"""Finds what the sources' paths show and the recipe does not say: partners, copies, splits and order."""

import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shardwright.errors import listed
from shardwright.example.schema import USUAL_SPLITS
from shardwright.io import storage
from transforms.checks.doubt import Doubt, Reading, ignoring_meaning, in_section, leaving_out
from transforms.checks.file_kinds import SPLIT_HINTS, is_one_sample, named_format, suffix_of
from transforms.checks.names import (
    by_split,
    common_folder,
    names_a_target,
    partner_patterns,
    split_in,
    split_pattern,
    spread,
)
from transforms.checks.order import out_of_order
from transforms.core.files import GROUP_MARK
from transforms.recipe.model import Recipe
from transforms.recipe.placeholders import PLACEHOLDER, SPLIT, compile_pattern, placeholders_in
from transforms.recipe.splits import is_training

_Groups = Mapping[Any, Sequence[str]]  # Paths, by the split word in them, or None.

_NAMES = "file_names"  # Under `ignore_meaning`.
_TESTS = ("tes", "ts", "holdout")
# Beside these, `test` is a condition of an experiment.
_CONDITION = re.compile(
    r"(?<![a-z])(ctrl|control|rest|baseline|ref|reference|retest|sham)(?![a-z])", re.IGNORECASE
)
_WILD = re.compile(rf"(?<!\*)\*(?!\*)|{PLACEHOLDER.pattern}")


def doubts_about_paths(recipe: Recipe, paths: Sequence[str]) -> list[Doubt]:
    """Return the first doubt that the sorted paths raise, if any. Its answer may end the others."""
    checks = (_about_partners, _about_one_name_in_two_formats, doubt_about_splits, _about_order)
    doubt = next(filter(None, (check(recipe, paths) for check in checks if paths)), None)
    return [doubt] if doubt else []


def doubt_about_splits(recipe: Recipe, paths: Sequence[str]) -> Doubt | None:
    """Tell if files are named like several splits, and the recipe would mix them."""
    source = recipe.source
    if recipe.split_names or any("{split}" in each for each in (*source.path, source.groups or "")):
        return None
    if recipe.splits and not _may_cut_train_alone(recipe):
        return None
    folder, names = common_folder(paths)
    text = "/".join(names).lower()
    is_even = not any(text.count(split) % len(names) for split in SPLIT_HINTS)  # Each is in all, or in none.
    if is_even and len(set(map(split_in, spread(names)))) == 1:  # Spares a search in a million names.
        return None
    groups = by_split(names)
    has_placeholders = any(map(source.placeholders_of, source.path))
    if not _are_splits(groups, may_be_classes=has_placeholders):
        return None
    shown = f"{listed(group[0] for group in groups.values())} are named like splits"
    held_out = {split: group for split, group in groups.items() if split and not _is_for_training(split)}
    if recipe.splits:
        tests = {split: group for split, group in held_out.items() if split.lower().startswith(_TESTS)}
        readings = [
            leaving_out("To divide only the other files", recipe, _patterns_for(tests, folder, names)),
            ignoring_meaning("To divide all files anew", recipe, _NAMES),
        ]
        advice = "To keep those splits, leave out `splits` or --split."
        finding = f"{shown}, and the test samples would be mixed into the others. {advice}"
        return Doubt(finding, readings) if tests else None
    finding = f"{shown}, but all their samples would be in train."
    readings = [in_section("If they are all for training", "splits", fractions={"train": 1})]
    parted = _with_split_in_pattern(recipe, folder, groups)
    if not (parted or source.files or GROUP_MARK in paths[0] or has_placeholders):
        parted = _with_new_pattern(recipe, folder, groups)
    if parted:
        return Doubt(finding, [Reading("To keep those splits", parted), *readings])
    if None not in groups:
        return Doubt(
            f"{finding} To keep those splits, put {{split}} in the pattern, where they differ.", readings
        )
    readings.append(leaving_out("To convert only the others", recipe, _patterns_for(held_out, folder, names)))
    return Doubt(f"{finding} To keep the splits, give each a folder, and write {{split}} for it.", readings)


def _are_splits(groups: _Groups, *, may_be_classes: bool) -> bool:
    """Tell whether the words that `by_split` found stand for splits. `None` has the paths without one."""
    words, unmarked = {split.lower() for split in groups if split}, groups.get(None, ())
    if len(words) > 1:  # Among classes, a few may be called `train` or `test_tube`.
        return not may_be_classes or 2 * len(unmarked) <= sum(map(len, groups.values()))
    word = min(words, default="")
    is_cryptic = len(word) == 3 and word not in USUAL_SPLITS  # Alone, `tra` or `tst` may stand for anything.
    if not word or may_be_classes or is_cryptic or all(map(_CONDITION.search, spread(unmarked))):
        return False
    # A lone word counts if it is a whole name, as test/, or all that sets a file apart, as in data_test.csv.
    whole = re.compile(rf"(^|/){word}[/.]", re.IGNORECASE)
    joined = re.compile(rf"[-_. ]{word}|{word}[-_. ]", re.IGNORECASE)
    marked, others = [path for split in groups if split for path in spread(groups[split])], set(unmarked)
    stands_apart = any(whole.search(path) or joined.sub("", path) in others for path in marked)
    return (stands_apart and not _is_for_training(word)) or split_pattern(groups) is not None


def _is_for_training(split: str) -> bool:
    return split.lower().startswith("tr")


def _patterns_for(groups: _Groups, folder: str, every: Sequence[str]) -> list[str]:
    """Give `source.leave_out` the paths of these groups or, if they are many, words that only they have."""
    names = [name for group in groups.values() for name in group]
    with_a_word = sum(any(split in name for split in groups) for name in every)
    is_general = len(names) > 3 and with_a_word == len(names)
    return [f"*{split}*" for split in groups] if is_general else [folder + name for name in names]


def _with_new_pattern(recipe: Recipe, folder: str, groups: _Groups) -> dict[str, Any] | None:
    """Return the recipe keys that replace plain inputs by a pattern with {split}, if one fits."""
    if not (found := split_pattern(groups)):
        return None
    names = [name for group in groups.values() for name in group]
    pattern = _for_later_files(found.pattern, recipe.source.path, names)
    keys: dict[str, Any] = {"source": {"path": folder + pattern}}
    matches = map(compile_pattern(pattern, [SPLIT]).fullmatch, spread(names))
    if not {match and match[SPLIT] for match in matches} <= set(found.names):
        keys["splits"] = {"names": found.names}
    if recipe.weights and not any(map(is_training, found.names)):
        trained = min(found.names, key=lambda name: (bool(split_in(name)), not _is_for_training(name)))
        keys["weights"] = {"split": trained}
    return keys


def _for_later_files(pattern: str, inputs: Sequence[str], names: Sequence[str]) -> str:
    """Widen a pattern that was fitted to today's files, to take as much as the inputs would tomorrow."""
    lasts = {
        "*" if storage.is_folder(each) or storage.is_archive_name(each) else posixpath.basename(each)
        for each in inputs
    }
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


def _may_cut_train_alone(recipe: Recipe) -> bool:
    """Tell whether all files are hashed into several splits, of which none is for testing."""
    splits = recipe.splits
    return (
        splits is not None
        and len(splits.fractions or splits.fold_names) > 1
        and not splits.column
        and not any(name.lower().startswith(_TESTS) for name in splits.declared)
        and _NAMES not in recipe.ignore_meaning
    )


def _with_split_in_pattern(recipe: Recipe, folder: str, groups: _Groups) -> dict[str, Any] | None:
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
    suffixes, readings = list(map(suffix_of, twins[0][:2])), []
    for kept, other in itertools.permutations(suffixes):
        spare = [path for alike in twins for path in alike if not path.endswith(kept)]
        is_all = set(spare) == {path for path in paths if path.endswith(other)}
        readings.append(
            leaving_out(f"To take only {kept} of each", recipe, [f"*{other}"] if is_all else spare)
        )
    folder, stems = common_folder([alike[0] for alike in twins])
    is_flat = len(twins) == len(by_stem) and not any("/" in stem for stem in stems)
    if is_flat and named_format(twins[0][0]) == "image":
        files = {"image": f"{folder}{{case}}{suffixes[0]}", "mask": f"{folder}{{case}}{suffixes[1]}"}
        readings.append(in_section("If one is the other's mask", "source", files=files))
    return Doubt(
        f"{listed(twins[0])} have one name in several formats, and each would give samples of its own.",
        [*readings, in_section("If that is meant", "source", copies="keep")],
    )


def _about_partners(recipe: Recipe, paths: Sequence[str]) -> Doubt | None:
    source = recipe.source
    if source.files or source.has_user_code or any(spec.load for spec in (recipe.features or {}).values()):
        return None
    if _NAMES in recipe.ignore_meaning or any({*source.placeholders_of(p)} - {SPLIT} for p in source.path):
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
        "samples of its own.",
        [
            in_section("To join them, in place of the path or inputs", "source", files=files),
            ignoring_meaning("If that is meant", recipe, _NAMES),
        ],
    )


def _about_order(recipe: Recipe, paths: Sequence[str]) -> Doubt | None:
    """Tell if ordered splits would take day_10 before day_2, and so train on the future."""
    if not (recipe.splits and recipe.splits.ordered) or _NAMES in recipe.ignore_meaning:
        return None
    if not (pair := out_of_order(paths)):
        return None
    return Doubt(
        f"`splits.ordered` takes the files in the order of the alphabet, so {pair[0]} comes before "
        f"{pair[1]}. To go by time, pad their numbers with zeros, and write dates as in 2020-01-31.",
        [ignoring_meaning("If their order does not matter", recipe, _NAMES)],
    )
