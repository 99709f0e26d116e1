"""Finds sources with equal content: a copy is converted once, and other equal files share one split."""

import base64
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash

from shardwright.errors import ShardwrightError, listed
from shardwright.example.columns import distinct
from shardwright.format.index import read_index
from shardwright.format.manifest import SourceFile
from shardwright.format.snapshot import Snapshot, StoredShard, find_dataset
from shardwright.format.source_lists import column
from transforms.checks.doubt import Doubt, in_section, leaving_out
from transforms.core.context import Job
from transforms.core.errors import BadFileError, catch_file_errors
from transforms.core.files import InputFile
from transforms.core.identity import FIRST_PART, FIRST_ROWS_MARK, IN_DATASET, Identities, Identity
from transforms.core.pickling import Stored
from transforms.explode.file_reader import FileSamples, SampleBatch
from transforms.read.fingerprints import content_of, fingerprint, without_compression
from transforms.read.first_rows import go_on_alike, stretch_digests
from transforms.read.open_file import FileOpener
from transforms.recipe.model import Recipe

_FEW = 5
WHOLE_FILE = -1  # In place of a position, for the split of a file that is kept whole.


def identity_of(
    source: SourceFile, file: InputFile | None, recipe: Recipe, number: int = IN_DATASET, samples: int = 0
) -> Identity:
    """Describe a source by its manifest entry. `file` is how it is listed now, unless it has gone."""
    stamp = source.stamp
    size, content = content_of(stamp)
    rest = file and (repr((file.split, [value[:2] for value in file.values])) if file.values else file.split)
    links = list(source.linked.values())
    if links and recipe.source.has_user_code:  # What else the code has read shows in its output.
        links = links[: max(0, len(recipe.source.files) - 1)]
    if links:
        members = [content, *(content_of(link)[1] for link in links)]
        names = [name for name in recipe.source.files if not (file and name in file.lacks)]
        answers = {place for place, name in enumerate(names) if name in recipe.supervision}
        inputs = [digest for place, digest in enumerate(members) if place not in answers]
        content = xxhash.xxh3_128_hexdigest(" ".join(inputs or members).encode())
        rest = f"{rest} {xxhash.xxh3_128_hexdigest(' '.join(members).encode())}"
    elif not size or not content:  # An empty file only names what a loader reads elsewhere.
        content = source.path
    elif not (stamp.fingerprint or stamp.decompressed):
        size = -size
    has_first_rows = (source.output_digest or "").startswith(FIRST_ROWS_MARK)
    return Identity(
        number,
        source.key,
        source.path,
        file.split if file else None,
        samples,
        content,
        (rest or "") if file else None,
        None if has_first_rows else source.output_digest,
        source.output_digest if has_first_rows else None,
        size,
        base64.b64decode(source.row_digests) if source.row_digests else b"",
        file if has_first_rows else None,
    )


@dataclass
class EqualFiles:
    """The sources of a run that equal others, by their numbers."""

    copies: dict[int, str] = field(default_factory=dict)  # The path of each one's original.
    marks: dict[int, dict[str, Any]] = field(default_factory=dict)  # Values for fields of its InputFile.
    parted: list[str] = field(default_factory=list)  # Equal files that the user's own splits may part.

    @classmethod
    def among(cls, new: Sequence[Identities], job: Job) -> "EqualFiles":
        """Compare the run's sources, in their order, with each other and with the dataset's."""
        found = cls()
        if not new:
            return found
        known = job.existing.identities.load() if job.existing and job.existing.identities else []
        for group in _equal_groups(known, new):
            found._settle(group, job.recipe)
        if job.recipe.source.copies == "skip":
            for shorter, longer in _overlapping(known, new, found.copies, job):
                raise ShardwrightError(str(_about_overlap(shorter, longer, job.recipe)))
        if any(len(each.rows) for each in new):
            found._join_rows([*known, *new], job.recipe)
        if known and found.marks and job.output and job.recipe.splits and job.recipe.splits.stratify:
            found._look_up_splits(job.output)
        return found

    def applied_to(self, batches: Iterable[SampleBatch]) -> Iterator[SampleBatch]:
        """Take the copies out of the batches, and mark the other equal files for the choice of splits."""
        for batch in batches:
            numbers = batch.numbers.tolist() if self.copies or self.marks else []
            kept = [place for place, number in enumerate(numbers) if number not in self.copies]
            marks = {number: self.marks[number] for number in numbers if number in self.marks}
            if len(kept) == len(numbers) and not marks:
                yield batch
            elif kept:
                yield _changed(batch, kept, marks)

    @property
    def warnings(self) -> list[str]:
        text = (
            f"some files are equal, and the splits that you chose can part them: {listed(self.parted, _FEW)}."
        )
        return [text] if self.parted else []

    def _settle(self, group: list[Identity], recipe: Recipe) -> None:
        if recipe.source.copies == "skip":
            originals: defaultdict[str | None, list[Identity]] = defaultdict(list)
            by_name: dict[tuple[str | None, str], Identity] = {}
            # A copy's name is usually the longer one, as in `a (1).csv` and `a.csv.gz`.
            for each in sorted(group, key=lambda each: (each.number != IN_DATASET, len(each.key))):
                original = by_name.setdefault((each.rest, without_compression(each.path)), each)
                if original is each and each.samples > 1:
                    alike = (o for o in originals[each.rest] if o.output in (None, each.output))
                    original = next(alike, each)
                if original is each or each.number == IN_DATASET:
                    originals[each.rest].append(each)
                else:
                    self.copies[each.number] = original.path
            group = [each for each in group if each.number not in self.copies]
        if len(group) < 2 or group[-1].number == IN_DATASET:
            return
        if doubt := _about_copied_split(group, recipe):
            raise ShardwrightError(str(doubt))
        if _is_parted(group, recipe):
            self.parted.append(" = ".join(each.path for each in group[:_FEW]))
        if _are_drawn(recipe):
            self.marks |= {e.number: {"equal_to": group[0].key} for e in group if e.number != IN_DATASET}

    def _join_rows(self, chunks: Sequence[Identities], recipe: Recipe) -> None:
        """Give each row that loads the same content as an earlier one the place of the earliest."""
        repeated = _repeated(np.concatenate([each.rows for each in chunks]))
        repeated = repeated[repeated != 0]
        groups: defaultdict[int, list[tuple[Identity, int]]] = defaultdict(list)
        for chunk in (chunk for chunk in chunks if np.isin(chunk.rows, repeated).any()):
            for table in (each for each in chunk.details.load() if each.number not in self.copies):
                digests = np.frombuffer(table.rows, "<u8")
                for row in np.flatnonzero(np.isin(digests, repeated)).tolist():
                    groups[int(digests[row])].append((table, row))
        for rows in (rows for rows in groups.values() if rows[1:] and rows[-1][0].number != IN_DATASET):
            if _is_parted([table for table, _ in rows], recipe, by_rows=True):
                self.parted.append(" = ".join(f"row {row} of {table.path}" for table, row in rows[:_FEW]))
            for table, row in rows if _are_drawn(recipe) else ():
                if table.number != IN_DATASET:
                    marks = self.marks.setdefault(table.number, {}).setdefault("equal_rows", {})
                    marks[row] = rows[0][0].key, rows[0][1]

    def _look_up_splits(self, output: str) -> None:
        """Read from the record indexes where the dataset has the earliest samples: no hash tells that."""
        wanted = {marks["equal_to"] for marks in self.marks.values() if "equal_to" in marks}
        wanted |= {key for marks in self.marks.values() for key, _ in marks.get("equal_rows", {}).values()}
        splits: defaultdict[str, dict[int, str]] = defaultdict(dict)
        dataset = Snapshot.load(find_dataset(output))
        for commit in dataset.commits:
            keys = {place: key for place, key in enumerate(column(commit.sources, "key")) if key in wanted}
            for shard in commit.shards if keys else ():
                index = read_index(dataset, StoredShard(shard, commit))
                for record in np.flatnonzero(np.isin(index.sources, list(keys))):
                    positions = splits[keys[index.sources[record]]]
                    positions[WHOLE_FILE] = positions[int(index.positions[record])] = shard.split
        for marks in self.marks.values():
            rows = marks.get("equal_rows", {})
            own = {row: splits[key][at] for row, (key, at) in rows.items() if at in splits[key]}
            marks["equal_splits"] = splits[marks.get("equal_to", "")] | own or None


def _equal_groups(known: Sequence[Identities], new: Sequence[Identities]) -> Iterable[list[Identity]]:
    """Group the sources whose content repeats, each group in the order of conversion."""
    chunks = [*known, *new]
    digests = np.concatenate([each.digests for each in chunks])
    sizes = np.concatenate([each.sizes for each in chunks])
    fresh = digests[sum(len(each.digests) for each in known) :]
    # An etag does not compare with a fingerprint, so an object of such a size has to be read after all.
    in_doubt = np.intersect1d(-sizes[sizes < 0], sizes) if (sizes < 0).any() else sizes[:0]
    repeated = _repeated(digests)
    wanted = np.isin(digests, repeated[np.isin(repeated, fresh)]) | np.isin(np.abs(sizes), in_doubt)
    doubtful_sizes = set((-in_doubt).tolist())
    groups = defaultdict(list)
    ends = np.cumsum([len(each.digests) for each in chunks])
    for chunk, own in zip(chunks, np.split(wanted, ends[:-1]), strict=True):
        details = chunk.details.load() if own.any() else []
        for each in (details[place] for place in np.flatnonzero(own)):
            content = each.content
            if each.size in doubtful_sizes:
                with contextlib.suppress(FileNotFoundError):
                    content = fingerprint(each.path)
            if each.samples or each.number == IN_DATASET:
                groups[content].append(each)
    return groups.values()


def _overlapping(
    known: Sequence[Identities], new: Sequence[Identities], copies: Mapping[int, str], job: Job
) -> Iterator[tuple[Identity, Identity]]:
    """Pair the sources of which one starts with the rows of the other, though their bytes differ."""
    repeated = _repeated(np.concatenate([each.starts for each in (*known, *new)]))
    repeated = repeated[np.isin(repeated, np.concatenate([each.starts for each in new]))]
    groups = defaultdict(list)
    for chunk in (chunk for chunk in (*known, *new) if np.isin(chunk.starts, repeated).any()):
        for each in chunk.details.load():
            if each.first_rows and each.number not in copies:
                groups[each.first_rows[:FIRST_PART]].append(each)
    stretches: dict[str, dict[int, int]] = {}
    for group in groups.values():
        group.sort(key=lambda each: (len(each.first_rows or ""), each.number != IN_DATASET, each.samples))
        for shorter, longer in itertools.combinations(group, 2):
            is_new = (shorter.number, longer.number) != (IN_DATASET, IN_DATASET)
            # Other values in their paths, such as a class or a split, make them other samples.
            are_apart = None not in (shorter.rest, longer.rest) and shorter.rest != longer.rest
            starts_alike = (longer.first_rows or "").startswith(shorter.first_rows or "")
            if is_new and starts_alike and not are_apart and shorter.content != longer.content:
                stretches |= {e.key: _stretches(e, job) for e in (shorter, longer) if e.key not in stretches}
                if go_on_alike(stretches[shorter.key], stretches[longer.key]):
                    yield shorter, longer


def _stretches(source: Identity, job: Job) -> dict[int, int]:
    """Read a source again for its `stretch_digests`. There are none if it has gone or cannot be read."""
    if source.file:
        with contextlib.suppress(BadFileError), catch_file_errors(source.file, job):
            found = FileOpener(job).read(source.file, None)
            with found.open() as opened:
                return stretch_digests(opened, found.chosen.fields, found.chosen.selections[0].lengths[0])
    return {}


def _about_overlap(shorter: Identity, longer: Identity, recipe: Recipe) -> Doubt:
    finding = f"{longer.path} starts with the same rows as {shorter.path}, so they would be converted twice."
    readings = []
    cases = (
        (longer, shorter, f"If {longer.key} is a copy, or joins several of the other files"),
        (shorter, longer, f"If {longer.key} is a newer version of {shorter.key} alone"),
    )
    for each, other, condition in cases:
        if each.number != IN_DATASET:
            readings.append(leaving_out(condition, recipe, [each.path]))
        else:
            first = "" if each.rest is None else f"remove {each.key} and "
            finding += f" If {other.key} replaces {each.key}, {first}run with --overwrite --drop-gone."
    return Doubt(finding, [*readings, in_section("To convert both", "source", copies="keep")])


def _about_copied_split(group: Sequence[Identity], recipe: Recipe) -> Doubt | None:
    """Tell if a new file of many rows equals one in another split. Public sets do repeat single images."""
    new = group[-1]
    if recipe.source.copies == "keep" or new.samples < 2 or recipe.tiles:
        return None
    for other in group:
        if other.split not in (None, new.split) and other.output == new.output:
            return Doubt(
                f"{new.path} equals {other.path}, so the same samples would be in {new.split} and in "
                f"{other.split}. Replace or remove the wrong file.",
                [in_section("If that is meant", "source", copies="keep")],
            )
    return None


def _repeated(digests: np.ndarray) -> np.ndarray:
    ordered = np.sort(digests)
    return distinct(ordered[1:][ordered[1:] == ordered[:-1]])


def _are_drawn(recipe: Recipe) -> bool:
    return bool(recipe.splits and (recipe.splits.fractions or recipe.splits.folds))


def _is_parted(group: Sequence[Identity], recipe: Recipe, *, by_rows: bool = False) -> bool:
    """Tell whether splits that the user chose, by paths, order or a column, can part these equal sources."""
    if len({each.split for each in group if each.rest is not None}) > 1:
        return True
    if by_rows and recipe.splits and recipe.splits.by_unit == "file":
        return len({each.key for each in group}) > 1
    if recipe.key_column:  # Equal files with equal values in their paths have equal columns too.
        return by_rows or len({each.rest for each in group}) > 1
    return bool(recipe.splits and recipe.splits.ordered)


@dataclass(frozen=True)
class _ChangedFiles(Stored[list[FileSamples]]):
    """A batch's files, changed by the worker that loads them: one stage cannot rewrite every batch."""

    kept: Sequence[int] = ()
    marks: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)

    def load(self) -> list[FileSamples]:
        files = map(super().load().__getitem__, self.kept)
        return [
            each._replace(file=each.file._replace(**marks))
            if (marks := self.marks.get(each.file.number))
            else each
            for each in files
        ]


def _changed(batch: SampleBatch, kept: list[int], marks: Mapping[int, Mapping[str, Any]]) -> SampleBatch:
    files = _ChangedFiles(batch.files.path, batch.files.value, kept, marks)
    content = xxhash.xxh3_128_hexdigest(repr((batch.content, kept, list(marks.values()))).encode())
    if len(kept) == len(batch.numbers):
        return replace(batch, files=files, content=content)
    left = files.load()
    bounds = np.concatenate([[0], np.diff(batch.bounds)[kept].cumsum()])
    layout, total = left[0].layout, int(bounds[-1])
    if left[1:]:
        grid = type(batch.layout.grid)((total,), (total,), step=total, period=total)
        layout = replace(batch.layout, grid=grid)
    numbers = batch.numbers[kept]
    return replace(
        batch,
        files=files,
        numbers=numbers,
        sources=numbers,
        bounds=bounds,
        layout=layout,
        path=left[0].file.path,
        content=content,
    )
