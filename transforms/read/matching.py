"""Matches a recipe's patterns: to files, to the partners of each file, and to the groups inside it."""

import itertools
import marshal
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

import xxhash

from shardwright.errors import ShardwrightError, SourceError, listed
from shardwright.io import storage
from shardwright.io.storage import FileInfo
from transforms.checks.file_kinds import is_secondary, named_format
from transforms.checks.strays import Strays
from transforms.core.files import GROUP_MARK
from transforms.read.data_files import possible_data, sort_out, takes_any_name, why_no_match
from transforms.read.folder_sources import expand_sources
from transforms.read.globbing import Matches, key_start
from transforms.recipe.model import Recipe
from transforms.recipe.placeholders import SPLIT, compile_pattern, placeholders_in, with_each_split
from transforms.sources.api import ReadOptions
from transforms.sources.registry import detect_format, format_named, formats

_NO_VALUES: Mapping[str, str] = {}


class Match(NamedTuple):
    """Holds a source file, and the text that each placeholder stands for."""

    path: str
    root: str
    info: FileInfo
    values: Mapping[str, str]  # With the split, if the path gives one.
    partners: tuple[str, ...] = ()
    group: str | None = None
    problem: str | None = None
    lacks: tuple[str, ...] = ()


@dataclass
class Matcher:
    """Matches the patterns of a recipe, and keeps note of what they leave out."""

    recipe: Recipe
    output: str | None
    left_out: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    unmatched: dict[str, str] = field(default_factory=dict)
    patterns: list[re.Pattern[str]] = field(default_factory=list)
    secondary_folders: set[str] = field(default_factory=set)
    excluded: set[str] = field(default_factory=set)  # By `source.leave_out`.
    strays: list[Strays] = field(default_factory=list)
    _named: list[str] = field(default_factory=list)  # The files that no folder or wildcard stands for.
    _expanded: dict[str, Matches] = field(default_factory=dict)  # By `signature`, and kept for `files`.

    def __post_init__(self) -> None:
        if self.recipe.source.format:
            format_named(self.recipe.source.format)

    def signature(self) -> str | None:
        """Digest the name, size and time of every file that the patterns come upon, at the cost of a listing.

        An equal signature means equal sources. It is None where they depend on further files as well.
        """
        source = self.recipe.source
        if source.join or source.has_user_code or any(s.load for s in (self.recipe.features or {}).values()):
            return None
        state = xxhash.xxh3_128(
            ascii(source).encode()
        )  # With the keys that no manifest records, as max_files.
        with_logs = [
            suffix for each in formats().values() if each.find_uncommitted for suffix in each.suffixes
        ]
        for path in source.path:
            for pattern in with_each_split(split_fragment(path)[0], self.recipe.split_names).values():
                widest = self._spellings(pattern)[0]
                found = self._expanded[widest] = expand_sources(widest, source)
                for files in (found.files, found.unmatched):
                    paths, *others = (list(map(itemgetter(n), files)) for n in range(len(FileInfo._fields)))
                    state.update(os.fsencode(text := "\0".join(paths)))
                    state.update(marshal.dumps(others, 2))  # Later versions depend on reference counts.
                    if any(map(text.lower().__contains__, with_logs)):
                        return None
        return state.hexdigest()

    def files(self) -> Iterator[Match]:
        source = self.recipe.source
        if source.files:
            matches = [self._match(key, path) for key, path in source.files.items()]
            yield from _with_partners(self.recipe, matches)
        else:
            files = [file for path in source.path for file in self._match(None, path)]
            stale = self._uncommitted_of_named()
            self.left_out |= stale
            yield from (file for file in files if file.path not in stale)

    def groups(self, file: Match) -> list[Match]:
        """Match the groups of one file. A file that has none stays as it is, to be named as a bad file."""
        if file.problem:
            return [file]
        pattern = (self.recipe.source.groups or "").strip("/")
        try:
            format = self.recipe.source.format or detect_format(file.path)
            if not (list_groups := formats()[format].list_groups):
                raise SourceError(f"it has the format {format}, which has none. Leave out source.groups.")
            options = ReadOptions(allowed_folders=(*self.folders, *self.recipe.source.allow))
            groups = list_groups(file.path, pattern.count("/") + 1, options)
        except (SourceError, OSError) as error:
            return [file._replace(problem=f"its groups cannot be listed: {error}")]
        found = [
            file._replace(path=file.path + GROUP_MARK + group, values={**file.values, **values}, group=group)
            for split, spelt in with_each_split(pattern, self.recipe.split_names).items()
            for group, values in _matching_groups(groups, spelt, split)
            if all(file.values.get(name, text) == text for name, text in values.items())
        ]
        problem = (
            f"no group matches '{pattern}'. At that depth it has: {listed(groups, 5)}. "
            "Fit source.groups to them."
        )
        return found or [file._replace(problem=problem)]

    def _uncommitted_of_named(self) -> set[str]:
        """Hold named files to their table's log, all at once: a shell may have expanded a wildcard."""
        stale: set[str] = set()
        for format in () if self.recipe.source.format else formats().values():
            if format.find_uncommitted:
                paths = [path for path in self._named if path.lower().endswith(format.suffixes)]
                try:
                    stale |= format.find_uncommitted(storage.parent(paths[0]), paths) if paths else set()
                except ShardwrightError as error:
                    hint = "To read just the named files, whatever the log says, set `source.format`."
                    raise ShardwrightError(f"{error} {hint}") from None
        return stale

    def _match(self, key: str | None, path: str) -> list[Match]:
        path, group = split_fragment(path)
        files = [
            found
            for split, spelt in with_each_split(path, self.recipe.split_names).items()
            for found in self._match_split(
                path, spelt, split, is_needed=not _may_lack(self.recipe, key, split)
            )
        ]
        return [f._replace(path=f.path + GROUP_MARK + group, group=group) for f in files] if group else files

    def _match_split(self, written: str, pattern: str, split: str | None, *, is_needed: bool) -> list[Match]:
        source = self.recipe.source
        names = source.placeholders_of(pattern)
        for tried in self._spellings(pattern):
            found = self._expanded.pop(tried, None) or expand_sources(tried, source)
            matches = self._without_excluded(found)
            files, no_data, other_kinds = sort_out(tried, matches, source, self.output)
            self.left_out.update(others := [*no_data, *other_kinds])
            if files:
                break
        root, start = matches.root, key_start(matches.root)
        misplaced = [file.path for file in possible_data(matches.misplaced, matches, self.output)[0]]
        if files and (other_kinds or misplaced):
            self.strays.append(Strays(written, root, [file.path for file in files], other_kinds, misplaced))
        is_needed &= bool(matches.files) or not found.files
        if matches.kind != "file":
            self.folders.add(root)
        else:
            self._named += (file.path for file in files)
        if is_needed and not files and not (matches.kind == "file" and others):
            why = why_no_match(pattern, matches, others, source)
            self.unmatched[pattern if matches.kind == "file" else root] = why
        is_guessed = not source.format and not source.loader and takes_any_name(tried, matches, source)
        if files and is_guessed and is_secondary(files[0].path):
            self.secondary_folders.add(root)
        fixed = _NO_VALUES if split is None else {SPLIT: split}
        if not names or matches.pattern is None:
            return [Match(file.path, root, file, fixed) for file in files]
        self.patterns.append(matches.pattern)
        return [
            Match(file.path, root, file, {**values.groupdict(), **fixed} if fixed else values.groupdict())
            for file in files
            if (values := matches.pattern.fullmatch(file.path, start))
        ]

    def _spellings(self, pattern: str) -> list[str]:
        """List what to try for a pattern. One that ends as `{label}` does may name folders of sources."""
        source = self.recipe.source
        is_bare = source.placeholders_of(pattern) and not re.search(r"[.*]", posixpath.basename(pattern))
        return (
            [f"{pattern}/**", pattern]
            if is_bare and not source.files and source.unit == "file"
            else [pattern]
        )

    def _without_excluded(self, matches: Matches) -> Matches:
        source = self.recipe.source
        if source.join and matches.kind != "file":  # A joined table is no source.
            tables = [
                compile_pattern(j.path, placeholders_in(j.path)).fullmatch for j in source.join.values()
            ]
            names = {join.path for join in source.join.values()}
            files = [f for f in matches.files if f.path not in names and not any(t(f.path) for t in tables)]
            matches = matches._replace(files=files)
        if not source.leave_out:
            return matches
        is_excluded = _exclusion(source.leave_out, {matches.root, _common_root(source.path, matches.root)})
        self.excluded.update(filter(is_excluded, (f.path for f in (*matches.files, *matches.misplaced))))
        return matches._replace(
            files=[file for file in matches.files if file.path not in self.excluded],
            misplaced=[file for file in matches.misplaced if file.path not in self.excluded],
        )


def split_fragment(pattern: str) -> tuple[str, str | None]:
    """Separate a pattern such as `*.json#/images` into that of the files, and the part of each to read."""
    file, mark, group = pattern.partition(GROUP_MARK)
    is_fragment = mark and named_format(file) and not storage.is_folder(f"{file}#")
    return (file, group) if is_fragment else (pattern, None)


def _common_root(patterns: Sequence[str], root: str) -> str:
    """Return `root`, or the nearest folder above it with which all patterns start."""
    while root != storage.parent(root) and not all(storage.is_within(each, root) for each in patterns):
        root = storage.parent(root)
    return root


def _exclusion(patterns: Sequence[str], roots: Collection[str]) -> Callable[[str], object]:
    """Return a predicate for `source.leave_out`. As in .gitignore, a lone name matches at any depth."""
    below = "|".join(re.escape(storage.join(root, "")) for root in roots)
    own = re.escape(storage.join(max(roots, key=len), ""))
    choices = []
    for pattern in (each.removeprefix("./").rstrip("/") for each in patterns):
        start = "" if pattern.startswith("/") or storage.is_remote(pattern) else f"(?:{below})"
        start = start if "/" in pattern else f"{own}(?:[^/]*/)*?"
        # The text itself counts too, since real names may hold brackets.
        choices.append(f"{start}(?:{compile_pattern(pattern, ()).pattern}|{re.escape(pattern)})(?:/|$)")
    return re.compile("|".join(choices), re.DOTALL).match


def _matching_groups(
    groups: Sequence[str], pattern: str, split: str | None
) -> Iterator[tuple[str, dict[str, str]]]:
    compiled = compile_pattern(pattern, placeholders_in(pattern))
    for found in filter(None, map(compiled.fullmatch, groups)):
        yield found.string, found.groupdict() | ({} if split is None else {SPLIT: split})


def _may_lack(recipe: Recipe, key: str | None, split: str | None) -> bool:
    """Tell whether a split can do without one of `source.files`, since it holds the label or the target."""
    if key not in list(recipe.source.files)[1:] or recipe.source.loader or recipe.needs_labels(split):
        return False
    read = recipe.names_read([recipe.derived[name] for name in recipe.supervision if name in recipe.derived])
    specs = recipe.features or {}
    read += [(name in specs and specs[name].source) or name for name in recipe.supervision]
    return any(name.partition("/")[0] == key for name in read)


def _with_partners(recipe: Recipe, matches: list[list[Match]]) -> Iterator[Match]:
    """Give each file of the first pattern the file of each other one whose placeholders agree."""
    patterns = recipe.source.files
    firsts, *others = _without_overlap(matches)
    first_key, *other_keys = patterns
    first_names = placeholders_in(patterns[first_key])
    alike = _agreeing(firsts, firsts, first_names)
    candidates = {  # By the key of each other pattern, those of each first file.
        key: _agreeing(firsts, files, [n for n in placeholders_in(patterns[key]) if n in first_names])
        for key, files in zip(other_keys, others, strict=True)
    }
    splits = [file.values.get(SPLIT) for file in firsts]
    served = {key: set(itertools.compress(splits, column)) for key, column in candidates.items()}
    lacking = {
        split: tuple(key for key in other_keys if split not in served[key] and _may_lack(recipe, key, split))
        for split in set(splits)
    }
    for number, file in enumerate(firsts):
        partners: tuple[str, ...] = ()
        values, lacks = file.values, lacking[splits[number]]
        problem = _ambiguous(first_key, alike[number]) if others and len(alike[number]) > 1 else None
        for key, column in candidates.items():
            if len(found := column[number]) == 1:
                values, partners = {**found[0].values, **values}, (*partners, found[0].path)
            elif key not in lacks:
                problem = _ambiguous(key, found) if found else _missing(key, patterns[key], file)
        yield Match(file.path, file.root, file.info, values, partners, None, problem, lacks)
    paired = {partner.path for column in candidates.values() for found in column for partner in found}
    for files in others:
        for file in files:
            if file.path not in paired:
                yield file._replace(problem=_missing(first_key, patterns[first_key], file))


def _without_overlap(matches: list[list[Match]]) -> list[list[Match]]:
    """Leave a file to the pattern that spells out most of it: a_mask.png is no image of the case a_mask."""

    if len({file.path for files in matches for file in files}) == sum(map(len, matches)):
        return matches

    def unspelt(file: Match) -> int:
        return sum(map(len, file.values.values()))

    least: dict[str, int] = {}
    for files in matches:
        for file in files:
            least[file.path] = min(unspelt(file), least.get(file.path, unspelt(file)))
    return [[file for file in files if unspelt(file) == least[file.path]] for files in matches]


def _agreeing(files: list[Match], others: list[Match], names: Sequence[str]) -> list[Sequence[Match]]:
    """List for each file those of `others` in which these placeholders stand for the same texts."""
    index, theirs = defaultdict(list), _texts(others, names)
    for texts, other in zip(theirs, others, strict=True):
        index[texts].append(other)
    return [index.get(texts, ()) for texts in (theirs if files is others else _texts(files, names))]


def _texts(files: list[Match], names: Sequence[str]) -> list[tuple[str | None, ...]]:
    columns = [[file.values.get(name) for file in files] for name in names]
    return list(zip(*columns, strict=True)) or [()] * len(files)


def _missing(key: str, pattern: str, file: Match) -> str:
    for name, text in file.values.items():
        pattern = pattern.replace(f"{{{name}}}", text)
    return (
        f"its partner '{key}' is missing: there is no {pattern}. "
        "Add that file, or set this one aside with --skip-bad."
    )


def _ambiguous(key: str, files: Sequence[Match]) -> str:
    names = listed((file.path[key_start(file.root) :] for file in files), 3)
    return f"several files could be '{key}' here: {names}. Make source.files.{key} tell them apart."
