"""Proposes `source.join`: finds the tables and lists in which a column names the sources."""

import contextlib
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from beam_jobs.tools.init.partners import is_test
from beam_jobs.tools.init.peek import id_columns, may_be_id
from transforms.checks.file_kinds import suffix_of
from transforms.checks.names import common_folder, split_in, spread
from transforms.core.files import InputFile
from transforms.read.join_table import as_numbers
from transforms.read.joins import path_values_for
from transforms.recipe.csv import CsvOptions
from transforms.recipe.placeholders import PLACEHOLDER, placeholders_in
from transforms.recipe.source import Join
from transforms.recipe.splits import is_training

_MOSTLY = 0.75


class FoundJoin(NamedTuple):
    name: str
    keys: dict[str, Any]  # As in the recipe.
    tables: list[str]
    splits: list[str]  # Set if it is the table that tells a source's split.
    lacking: int  # How many sources have no row.


def find_joins(
    patterns: Sequence[str], files: Sequence[InputFile], tables: Sequence[str], csv: CsvOptions
) -> list[FoundJoin]:
    """Find the joins for sources that these patterns match. Only one of them may give the splits."""
    found: list[FoundJoin] = []
    for path, by_split in _by_pattern(tables).items():
        with contextlib.suppress(StopIteration):
            found.append(next(_joins_with(path, by_split, patterns, files, csv)))
    lists = sorted((join for join in found if join.splits), key=lambda join: join.lacking)
    found = [join for join in found if not join.splits] + lists[:1]
    names = Counter(join.name for join in found)
    return [j._replace(name=f"{j.name}{n}") if names[j.name] > 1 else j for n, j in enumerate(found)]


def _by_pattern(tables: Sequence[str]) -> dict[str, dict[str | None, str]]:
    """Group the tables whose paths differ only in a split's name."""
    folder, names = common_folder(tables) if tables else ("", [])
    groups: dict[str, dict[str | None, str]] = defaultdict(dict)
    for name in names:
        split = split_in(name)
        groups[folder + (name.replace(split, "{split}") if split else name)][split] = folder + name
    lone = {path: {None: path} for group in groups.values() if len(group) == 1 for path in group.values()}
    return lone | {pattern: group for pattern, group in groups.items() if len(group) > 1}  # type: ignore[return-value]


def _joins_with(
    path: str,
    tables: Mapping[str | None, str],
    patterns: Sequence[str],
    files: Sequence[InputFile],
    csv: CsvOptions,
) -> Iterator[FoundJoin]:
    gives_split = None not in tables and files[0].split is None
    if None not in tables and not gives_split and not {file.split for file in files} <= tables.keys():
        return
    if gives_split and not any(is_training(split or "") for split in tables):
        return
    columns = {split: id_columns(table, csv) for split, table in tables.items()}
    labelled = [file for file in files if not is_test(file.split)] or files
    first = next(iter(columns.values()))
    for column in (column for column in first if may_be_id(column, first)):
        rows = {split: Counter(as_numbers(tuple(own.get(column, ())))) for split, own in columns.items()}

        def counts(ours: str, among: Sequence[InputFile], rows: Mapping[Any, Any] = rows) -> list[int]:
            """Count the rows of each source."""
            texts = (path_values_for(file, Join(path="", key=ours)).get(ours) or "" for file in among)
            return [
                sum(own[key] for split, own in rows.items() if gives_split or split in (None, file.split))
                for file, key in zip(among, as_numbers(tuple(texts)), strict=True)
            ]

        for ours in _key_templates(patterns):
            some = counts(ours, spread(labelled))
            many = max(some) > 1
            if sum(map(bool, some)) < (_MOSTLY / 2 if many else _MOSTLY) * len(some) or (
                many and gives_split
            ):
                continue
            if not _tells_apart(ours, patterns[0], files):
                continue
            every = counts(ours, files)
            many = max(every) > 1
            lacking = 0 if many and not gives_split else every.count(0)
            keys: dict[str, Any] = {"path": path, "key": column if ours == column else {ours: column}}
            keys |= {"many": True} if many else {"missing": "drop"} if lacking else {}
            stem = posixpath.basename(path).removesuffix(suffix_of(path)).replace("{split}", "").strip("_-. ")
            splits = sorted(map(str, tables)) if gives_split else []
            name = stem.lower() if stem.isidentifier() else "table"
            yield FoundJoin(name, keys, list(tables.values()), splits, lacking)


def _key_templates(patterns: Sequence[str]) -> list[str]:
    """List what a table may call a source: a placeholder, or the end of a path, with or without a suffix."""
    names = [f"{{{name}}}" for name in reversed(placeholders_in(patterns[0])) if name != "split"]
    for pattern in patterns:
        parts = pattern.split("/")
        ends = ["/".join(parts[start:]) for start in reversed(range(len(parts)))]
        for end in (end for end in ends if placeholders_in(end)):
            names += [end.removesuffix(suffix_of(end)), end, f"./{end}", f"/{end}"]
    return list(dict.fromkeys(name[1:-1] if PLACEHOLDER.fullmatch(name) else name for name in names))


def _tells_apart(ours: str, pattern: str, files: Sequence[InputFile]) -> bool:
    """Tell whether a key names one source each, or a folder of them. cat/1.png and dog/1.png share `1`."""
    if f"{{{ours}}}" in posixpath.dirname(pattern):
        return True
    join = Join(path="", key=ours)
    return len({(file.split, path_values_for(file, join).get(ours)) for file in files}) == len(files)
