"""Adds the columns of the tables in `source.join` to a source, and watches the rows that it takes."""

import contextlib
import errno
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardwright.errors import ShardwrightError, SourceError, UsageError, did_you_mean, listed
from shardwright.example.columns import Column
from shardwright.format.manifest import SourceFile, Stamp
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import BadFileError, catch_file_errors
from transforms.core.files import ROWS_MARK, InputFile, is_untouched
from transforms.read.join_table import Key, Table, TableRef, key_texts
from transforms.recipe.model import Recipe
from transforms.recipe.placeholders import SPLIT, filled
from transforms.recipe.source import Join
from transforms.sources.api import UNNAMED, ArraySource, CopyToCache, Field, Slices, changed
from transforms.sources.common.memory import MemorySource
from transforms.sources.path_columns import relative_name

_ROWS_AT_ONCE = 65536
_DROPPED = "dropped for having no row in '{}'"


class NoRowError(SourceError):
    """A key has no row, or several. That can end while the source stays as it is."""

    errno = errno.ENOENT


@dataclass(frozen=True)
class _Plan:
    """All that a worker needs to join one table to one source."""

    table: TableRef
    many: bool
    keys: Mapping[str, str | None]  # By our name: its text if the source has one value, else None.
    own: Mapping[str, Field]  # The fields of the source.
    added: Mapping[str, tuple[str, Field]]  # By their new names: the table's name, and the field.
    count: int | None  # The source's rows. None if the rows of the table belong to the whole source.
    kept: np.ndarray | None = None  # The rows of the source that stay, if some are dropped.

    def keys_of(self, source: ArraySource, rows: slice) -> list[Key]:
        texts = [
            key_texts(source, name, self.own[name], [rows])
            if text is None
            else [text] * (rows.stop - rows.start)
            for name, text in self.keys.items()
        ]
        return list(zip(*texts, strict=True))


class Joined(ArraySource):
    """A source with the columns of one table added, and without the rows that `missing: drop` drops."""

    def __init__(self, source: ArraySource, plan: _Plan) -> None:
        self._source, self._plan = source, plan
        self.link_stamps: dict[str, Stamp] = {}  # By a table's path: its stamp, with a digest of the rows.
        fields = {**plan.own, **{name: each for name, (_, each) in plan.added.items()}}
        self._by_row = {name for name, each in fields.items() if each.shape[:1] == (plan.count,)}
        if (kept := plan.kept) is not None:
            for name in self._by_row:
                fields[name] = replace(fields[name], shape=(len(kept), *fields[name].shape[1:]), chunks=())
        self.fields = fields

    def read(self, dtypes: Mapping[str, str], slices: Slices, /) -> dict[str, Column]:
        kept = self._plan.kept
        if kept is None or self._by_row.isdisjoint(dtypes):
            return self._read(dtypes, slices)
        rows = kept[slices[0]]
        first, stop = (int(rows[0]), int(rows[-1]) + 1) if len(rows) else (0, 0)
        return self._read(dtypes, (slice(first, stop), *slices[1:]), rows - first)

    def _read(
        self, dtypes: Mapping[str, str], slices: Slices, kept: np.ndarray | None = None
    ) -> dict[str, Column]:
        plan = self._plan
        own = {name: dtype for name, dtype in dtypes.items() if name not in plan.added}
        columns = self._source.read(own, slices) if own else {}
        if kept is not None:
            columns = {name: column.take(kept) for name, column in columns.items()}
        if len(own) == len(dtypes):
            return columns
        table = plan.table.open()
        keys = plan.keys_of(self._source, slice(0, 1) if plan.count is None else slices[0])
        matches = [table.rows_of(key) for key in (keys if kept is None else (keys[row] for row in kept))]
        for name in dtypes.keys() - own.keys():
            cells = table.cells(plan.added[name][0], dtypes[name], matches, many=plan.many)
            is_whole = plan.count is None and slices  # Its one sample is the array that is sliced.
            columns[name] = Column.of(cells.sample(0, "bytes")[slices]) if is_whole else cells
        return columns

    def opener(self) -> Callable[[], ArraySource] | None:
        open_source = self._source.opener()
        return open_source and functools.partial(_reopened, open_source, self._plan)

    def with_cache(self, names: list[str], copy: CopyToCache) -> ArraySource:
        cached = Joined(self._source.with_cache(self._own(names), copy), self._plan)
        cached.digest = self.digest
        return cached

    def verify(self, names: list[str]) -> None:
        self._source.verify(self._own(names))

    def linked_files(self, names: list[str]) -> list[str]:
        return [*self._source.linked_files(self._own(names)), self._plan.table.path]

    def warnings_about(self, names: list[str]) -> list[str]:
        added = [name for name in names if name in self._plan.added]
        return [*self._source.warnings_about(self._own(names)), *super().warnings_about(added)]

    def locate(self, row: int) -> str:
        return self._source.locate(row if self._plan.kept is None else int(self._plan.kept[row]))

    def close(self) -> None:
        self._source.close()

    def _own(self, names: Sequence[str]) -> list[str]:
        """Pick the source's own fields, and add its keys."""
        keys = [name for name in self._plan.keys if name in self._plan.own]
        return [name for name in dict.fromkeys([*names, *keys]) if name not in self._plan.added]


def _reopened(open_source: Callable[[], ArraySource], plan: _Plan) -> Joined:
    return Joined(open_source(), plan)


def with_joins(source: ArraySource, file: InputFile, recipe: Recipe) -> ArraySource:
    """Add the columns of each joined table to an open source, and take over closing it."""
    with contextlib.ExitStack() as stack:
        stack.push(source)
        for name, join in recipe.source.join.items() if source.fields else ():
            source = _joined(source, name, join, file, recipe)
        stack.pop_all()
    return source


def _joined(source: ArraySource, name: str, join: Join, file: InputFile, recipe: Recipe) -> Joined:
    plan = _plan(source, name, join, file, recipe)
    table, is_by_row = plan.table.open(), None in plan.keys.values()
    count = (plan.count or 0) if is_by_row else 1
    matches: dict[Key, np.ndarray] = {}
    has_row = np.zeros(count, bool)
    for start in range(0, count, _ROWS_AT_ONCE):
        keys = plan.keys_of(source, slice(start, min(start + _ROWS_AT_ONCE, count)))
        for key in (key for key in dict.fromkeys(keys) if key not in matches):
            matches[key] = table.rows_of(key)
            if cause := _mismatch(join, table, key):
                place = f"{source.locate(start + keys.index(key))}: " if is_by_row else ""
                raise NoRowError(f"{place}{table.path}, which is joined as '{name}', has {cause}.")
        has_row[start : start + len(keys)] = [len(matches[key]) > 0 for key in keys]
    dropped = count - int(has_row.sum()) if join.missing == "drop" else 0
    joined = Joined(source, replace(plan, kept=np.flatnonzero(has_row)) if 0 < dropped < count else plan)
    if 0 < dropped == count:
        joined.fields, joined.is_blank = {}, True
    for about in ("guesses", "notices", "one_sample", "image_size", "orientation", "digest"):
        setattr(joined, about, getattr(source, about, None))
    joined.counters = {**source.counters, **({_DROPPED.format(name): dropped} if dropped else {})}
    earlier = getattr(source, "link_stamps", {})
    before = earlier[table.path].fingerprint if table.path in earlier else ""
    digest = table.digest(list(matches.values()), f"{before} {file.split}")
    joined.link_stamps = {**earlier, table.path: replace(plan.table.stamp, fingerprint=ROWS_MARK + digest)}
    return joined


def _mismatch(join: Join, table: Table, key: Key) -> str | None:
    """Say what is wrong with the number of rows that a key finds, if anything is."""
    count = len(table.rows_of(key))
    if join.many or count == 1 or (count == 0 and join.missing == "drop"):
        return None
    named = listed(f"{name} = {text!r}" for name, text in zip(join.keys.values(), key, strict=True))
    if count:
        return (
            f"{count} rows for {named}. Remove the repeats or, to take them all, give the join `many: true`"
        )
    fix = "Add the row, or give the join `missing: drop`"
    return f"no row for {named}. Its keys are like {table.example_keys()}. {fix}"


def _plan(source: ArraySource, name: str, join: Join, file: InputFile, recipe: Recipe) -> _Plan:
    values, own = path_values_for(file, join), source.fields
    keys: dict[str, str | None] = {}
    for key in join.keys:
        if key not in values and (key not in own or own[key].shape[1:]):
            raise SourceError(
                f"source.join.{name}: the key '{key}' is no placeholder, and no field with one value for "
                f"each row.{did_you_mean(key, own)} The fields are: {listed(own)}."
            )
        is_column = key not in values and own[key].shape
        keys[key] = None if is_column else values.get(key) or key_texts(source, key, own[key], ())[0]
    lengths = [own[key].shape[0] for key, text in keys.items() if text is None]
    if recipe.explode == "rows" and not lengths:
        arrays = [each for each in own.values() if each.shape and not each.hidden]
        lengths = [max(arrays, key=lambda each: each.nbytes).shape[0]] if arrays else []
    ref, count = _table_for(file, join, recipe), lengths[0] if lengths else None
    table, added = ref.open(), {}
    matched = len(table.rows_of(tuple(text or "" for text in keys.values()))) if count is None else None
    for column, each in table.fields.items():
        is_no_array = join.many and (each.optional or None in each.shape)
        added[f"{name}/{column}"] = (
            column,
            changed(
                each,
                shape=(*([] if count is None else [count]), *[matched] * join.many, *each.shape[1:]),
                nbytes=each.nbytes // max(1, each.shape[0] or 0) * (count or 1),
                optional=each.optional and not join.many,
                variable_shape=each.variable_shape or join.many,
                chunks=(),
                hidden=each.hidden or column in ref.keys or is_no_array,
                meaning=replace(each.meaning, axes=()) if join.many or count is None else each.meaning,
            ),
        )
    if clash := next((each for each in added if each in own), None):
        raise SourceError(
            f"it has a field '{clash}', and so does the join. Give source.join.{name} another name."
        )
    return _Plan(ref, join.many, keys, dict(own), added, count)


def path_values_for(file: InputFile, join: Join) -> dict[str, str | None]:
    """Return the text of each placeholder, and of each key that is made of them, such as {label}/{id}.jpg."""
    values = {value.name: value.text for value in file.values} | ({SPLIT: file.split} if file.split else {})
    return values | {key: filled(key, values) for key in join.keys if "{" in key}


def matched_files(files: list[InputFile], recipe: Recipe) -> tuple[list[InputFile], list[str]]:
    """Look up the keys that are in the paths. Returns the files that stay, and what to report.

    A file that `missing: drop` drops is not recorded, so it is appended once its row has come. Where only
    the table's path has {split}, a file gets the split whose table lists it.
    """
    notices, csv = [], recipe.source.csv
    open_table = functools.cache(lambda path, keys: TableRef.of(path, keys, csv).open())
    for name, join in recipe.source.join.items():
        kept, dropped = list[InputFile](), list[InputFile]()
        for file in files:
            values = path_values_for(file, join)
            key = tuple(values.get(ours) or "" for ours in join.keys)
            needs_split = not file.split and "{split}" in join.path
            if needs_split and not (all(key) and recipe.split_names):
                raise UsageError(
                    f"source.join.{name}: its path has {{split}}, and that of the sources has not. To take "
                    "the split from the tables, list them in `splits.names`, with a placeholder as key."
                )
            if not needs_split and not (all(key) and join.missing == "drop"):
                kept.append(file)
                continue
            splits = recipe.split_names or () if needs_split else [file.split]
            tables = {
                s: open_table(filled(join.path, values | {SPLIT: s}), (*join.keys.values(),)) for s in splits
            }
            found = [split for split, table in tables.items() if len(table.rows_of(key))]
            if not found and join.missing == "drop":
                dropped.append(file)
            elif found[1:]:
                kept.append(
                    file._replace(
                        problem=f"'{name}' lists it for {listed(found)}. Take it out of all but one."
                    )
                )
            else:  # With no row, it is named as a bad file.
                kept.append(file._replace(split=(found or list(tables))[0]))
        if dropped and not kept:
            table = next(iter(tables.values()))
            raise ShardwrightError(
                f"{table.path}, which is joined as '{name}', has a row for no source, such as {listed(key)}. "
                f"Its keys are like {table.example_keys()}. Correct the join's key."
            )
        if dropped:
            notices.append(
                f"{_DROPPED.format(name)}: {len(dropped):,} ({listed((f.key for f in dropped), 3)})"
            )
        files = kept
    return files, notices


def _table_for(file: InputFile, join: Join, recipe: Recipe) -> TableRef:
    return TableRef.of(_table_path(file, join), tuple(join.keys.values()), recipe.source.csv)


def _table_path(file: InputFile, join: Join) -> str:
    return filled(join.path, path_values_for(file, join))


def link_renewer(
    job: Job, open_input: Callable[[InputFile, Job], ArraySource]
) -> Callable[[SourceFile, InputFile], SourceFile]:
    """Return a function that renews a recorded source's links to joined tables, where its rows are equal."""
    joins = job.recipe.source.join.values()
    stamp_of = functools.cache(lambda path: TableRef.of(path, (), job.recipe.source.csv).stamp)

    def present_stamps(file: InputFile) -> list[Stamp]:
        are_in_path = all(join.keys.keys() <= path_values_for(file, join).keys() for join in joins)
        stand_in = MemorySource({UNNAMED: np.zeros(())})  # It spares opening the source.
        with (
            contextlib.suppress(BadFileError),
            catch_file_errors(file, job),
            with_joins(stand_in, file, job.recipe) if are_in_path else open_input(file, job) as opened,
        ):
            return list(getattr(opened, "link_stamps", {}).values())
        return []

    def renewed(source: SourceFile, file: InputFile) -> SourceFile:
        recorded = {
            name: s for name, s in source.linked.items() if (s.fingerprint or "").startswith(ROWS_MARK)
        }
        paths = [_table_path(file, join) for join in joins]
        now = {relative_name(path, storage.parent(file.path)): stamp_of(path) for path in paths}
        if list(now) == list(recorded) and all(map(is_untouched, recorded.values(), now.values())):
            return source
        stamps = present_stamps(file)
        links = {name: stamp for name, stamp in source.linked.items() if name not in recorded}
        for number, (name, before) in enumerate(zip(now, recorded.values(), strict=False)):
            is_same = number < len(stamps) and stamps[number].fingerprint == before.fingerprint
            links[name] = stamps[number] if is_same else replace(before, size=-1)
        return replace(source, linked=links)

    return renewed
