"""Turns the paths in a recipe into a sorted list of source files, each once and with a key of its own."""

import contextlib
import functools
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from operator import attrgetter

from shardwright.errors import ShardwrightError, listed
from shardwright.format.manifest import SourceFile, Stamp
from shardwright.io import storage
from transforms import limits
from transforms.checks.doubt import Doubt
from transforms.checks.paths import doubt_about_splits, doubts_about_paths
from transforms.checks.strays import doubts_about_strays
from transforms.core.context import Job
from transforms.core.files import InputFile
from transforms.read.globbing import key_start
from transforms.read.matching import Match, Matcher
from transforms.read.path_values import ValueTable
from transforms.recipe.model import Recipe
from transforms.recipe.names import check_split_name
from transforms.recipe.placeholders import SPLIT

_FEW_FILES = 8  # Of one folder. Up to here, looking at each costs less than listing the folder may.


@dataclass(frozen=True)
class Listing:
    files: list[InputFile]
    left_out: list[str]  # In a folder or glob, but not data, or inside the output.
    folders: tuple[str, ...]  # The roots of the folders and globs.
    unmatched: dict[str, str]  # Why, by the file or the root of the folder or glob.
    notices: list[str] = field(default_factory=list)
    patterns: tuple[re.Pattern[str], ...] = ()  # Those with placeholders, for paths below their roots.
    secondary_folders: tuple[str, ...] = ()  # They give images and the like only for want of other files.
    excluded: frozenset[str] = frozenset()  # By `source.leave_out`.
    doubts: Sequence[Doubt] = ()
    # Brings a recorded source's links to joined tables up to date, if the rows that it took are the same.
    renew_joins: Callable[[SourceFile, InputFile], SourceFile] | None = None

    def require_matches(self, emptied: Sequence[str] = ()) -> None:
        """Refuse an input that matches nothing, unless files converted from it, `emptied`, have gone."""
        unexplained = [why for place, why in self.unmatched.items() if not _was_emptied(place, emptied)]
        if unexplained:
            raise ShardwrightError("\n".join(unexplained))


def list_sources(recipe: Recipe, output: str | None = None, matcher: Matcher | None = None) -> Listing:
    """List the recipe's files, and stop if their names leave a doubt about how to read them."""
    listing = find_sources(recipe, output, matcher)
    if listing.doubts:
        raise ShardwrightError("\n".join(map(str, listing.doubts)))
    return listing


def find_sources(recipe: Recipe, output: str | None = None, matcher: Matcher | None = None) -> Listing:
    """List the recipe's files, with any doubts. Their keys may still clash: see `with_distinct_keys`."""
    matcher, most = matcher or Matcher(recipe, output), recipe.source.max_files
    every = sorted(_each_once(matcher.files()), key=attrgetter("path"))
    found = _first_of_each_split(every, most)
    if not found and not matcher.unmatched:
        names = listed(sorted(matcher.left_out | matcher.excluded), 5)
        why = "is a source file" if not matcher.excluded else "is left by source.leave_out"
        raise ShardwrightError(f"none of the inputs {why}: {names}.")
    left_out = sorted(matcher.left_out and matcher.left_out.difference(file.path for file in found))
    taken = functools.cache(lambda: {path for file in every for path in (file.path, *file.partners)})
    doubts = doubts_about_strays(recipe, matcher.strays, taken)
    doubts += doubts_about_paths(recipe, [file.path for file in found])
    if recipe.source.groups and found:
        groups = storage.map_requests(found[0].path, matcher.groups, found)
        found = _first_of_each_split(list(itertools.chain.from_iterable(groups)), most)
        doubts = doubts or list(filter(None, [doubt_about_splits(recipe, [file.path for file in found])]))
    _check_splits(found)
    table = ValueTable(found)
    files = [
        InputFile(
            file.root,
            key := file.path[key_start(file.root) :],
            Stamp(file.info.size, file.info.mtime_ns, file.info.etag),
            file.values.get(SPLIT),
            0,
            table.values_of(file, key),
            file.partners,
            file.lacks,
            file.group,
            file.problem,
        )
        for file in found
    ]
    notices, folders, renew_joins = table.notices(), tuple(sorted(matcher.folders)), None
    if recipe.source.join:
        from transforms.read.joins import link_renewer, matched_files
        from transforms.read.open_input import open_input

        files, dropped = matched_files(files, recipe)
        renew_joins = link_renewer(Job(recipe, input_folders=folders), open_input)
        notices += dropped
    return Listing(
        files,
        left_out,
        folders,
        matcher.unmatched,
        notices,
        patterns=tuple(matcher.patterns),
        secondary_folders=tuple(sorted(matcher.secondary_folders)),
        excluded=frozenset(matcher.excluded),
        doubts=doubts,
        renew_joins=renew_joins,
    )


def with_distinct_keys(files: Sequence[InputFile], taken: Set[str] = frozenset()) -> list[InputFile]:
    """Where keys clash, with each other or with `taken`, put parent folders in front until they do not."""
    result = list(files)
    while True:
        keys = [file.key for file in result]
        if len(set(keys)) == len(keys) and taken.isdisjoint(keys):
            return result
        uses = Counter(keys)
        longer = [
            file.with_longer_key() if uses[file.key] > 1 or file.key in taken else file for file in result
        ]
        if longer == result:
            return result
        result = longer


def _first_of_each_split(files: list[Match], most: int | None) -> list[Match]:
    if most is None:
        return files
    places: defaultdict[str | None, Iterator[int]] = defaultdict(itertools.count)
    return [file for file in files if next(places[file.values.get(SPLIT)]) < most]


def _was_emptied(place: str, gone: Sequence[str]) -> bool:
    """Tell whether converted files left this place. A missing folder is more likely not mounted."""
    still_there = storage.is_remote(place) or storage.is_folder(place)
    return any(path == place or (still_there and storage.is_within(path, place)) for path in gone)


def _each_once(files: Iterable[Match]) -> Iterable[Match]:
    """Keep one of the paths that lead to the same file, unless they give it different values."""
    found: dict[str, Match] = {}
    real_path = _real_path_finder()
    for file in files:
        try:
            file.path.encode()
        except UnicodeEncodeError:
            raise ShardwrightError(f"{file.path!a}: the name is not valid UTF-8. Rename the file.") from None
        identity = real_path(file.path)
        if (other := found.setdefault(identity, file)) is file:
            continue
        if other.values != file.values:
            raise ShardwrightError(_matched_twice(other, file))
        # Whatever the order of the inputs, the same spelling wins: the real path, below the highest root.
        found[identity] = min(other, file, key=lambda f: (f.path != identity, f.path, len(f.root)))
    return found.values()


def _matched_twice(first: Match, second: Match) -> str:
    name = next(
        n for n in (SPLIT, *first.values, *second.values) if first.values.get(n) != second.values.get(n)
    )
    what = "two splits" if name == SPLIT else f"two values of {{{name}}}"
    link = "" if first.path == second.path else f" It is the same file as {first.path}."
    return (
        f"{second.path}: it is matched for {what}, {first.values.get(name)} and {second.values.get(name)}."
        f"{link} Make source.path tell them apart."
    )


def _real_path_finder() -> Callable[[str], str]:
    """Make a `realpath` for many files, which resolves each folder once."""
    seen: Counter[str] = Counter()

    @functools.cache
    def real_folder(folder: str) -> str | None:
        return None if storage.is_remote(folder) else os.path.realpath(f"{folder}/").rstrip("/")

    @functools.cache
    def links_in(folder: str) -> set[str] | None:
        if storage.is_in_archive(f"{folder}/"):
            return set()
        with contextlib.suppress(OSError), os.scandir(f"{folder}/") as entries:
            return {entry.name for entry in entries if entry.is_symlink()}
        return None

    def real_path(path: str) -> str:
        folder, _, name = path.rpartition("/")
        if (real := real_folder(folder)) is None:
            return path
        seen[folder] += 1
        links = links_in(folder) if seen[folder] > _FEW_FILES else None
        is_link = os.path.islink(path) if links is None else name in links
        return os.path.realpath(path) if is_link else f"{real}/{name}"

    return real_path


def _check_splits(files: Sequence[Match]) -> None:
    splits = {file.values[SPLIT]: file.path for file in files if SPLIT in file.values}
    if len(splits) > limits.SPLITS:
        raise ShardwrightError(
            f"{{split}} stands for {len(splits)} names ({listed(splits, 3)}), and the limit is "
            f"{limits.SPLITS}. List the splits in splits.names, or give the placeholder another name."
        )
    for split, path in splits.items():
        try:
            check_split_name(split)
        except ValueError as error:
            raise ShardwrightError(f"{path}: {error}. List the splits in splits.names.") from None
