"""From described files to ranges of samples, by metadata alone."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xxhash

from shardwright.errors import ShardwrightError, SourceError, UsageError
from transforms.core.context import Job
from transforms.core.errors import BadFile, as_bad_file
from transforms.core.results import SourceSummary, leave_for_launcher
from transforms.explode.batch import LaidOutFiles
from transforms.explode.equal_files import EqualFiles
from transforms.explode.estimate import check_size
from transforms.explode.feature_type import Schema
from transforms.explode.file_reader import SampleBatch
from transforms.explode.layout import SampleLayout
from transforms.explode.meanings import merge_meanings
from transforms.explode.nodata import merged_nodata
from transforms.explode.schema import (
    allowed_widening,
    group_by_types,
    lacking_answers,
    merge_schemas,
    partly_labelled,
    with_absent_features,
    without_blank_labels,
)
from transforms.read.open_file import Notes
from transforms.recipe.model import Recipe
from transforms.recipe.splits import SplitsSpec, is_training

_RANGE_BYTES = 256 << 20
_BLANK = "samples dropped for a label that is empty in all their file"
_OVERLAPPING = "samples dropped for overlapping an earlier split"
_LEFT_OVER = "samples left over after the splits"

# Some of a batch's samples: its split, if that is known by now, its start and its stop.
_Span = tuple[str | None, int, int]


@dataclass(frozen=True)
class SampleRange:
    """Consecutive samples of a batch, by reference."""

    batch: SampleBatch
    schema: Schema
    start: int
    stop: int
    split: str | None  # None until splits are assigned, and where each sample has its own.
    order: int  # Its place among all ranges of the run.
    total: int | None  # How many ranges the run has; None if bad files keep it from being written.

    @property
    def layout(self) -> SampleLayout:
        return self.batch.layout

    @property
    def content(self) -> str:
        """Identify what the samples depend on beside the recipe, to tell if staged shards still hold."""
        sources = self.batch.sources
        return self.batch.content + xxhash.xxh3_64_hexdigest((sources - sources[0]).tobytes())


def explode(_: bytes, job: Job, laid_out: Iterable[LaidOutFiles]) -> Iterator[SampleRange | BadFile]:
    """Cut all files of the run into ranges. The schema and ordered splits depend on them all."""
    files = sorted(laid_out, key=lambda each: each.numbers[:1])
    equal = EqualFiles.among([each.identities for each in files if each.identities], job)
    found = list(equal.applied_to(batch for each in files for batch in each.batches))
    batches = without_blank_labels(found, job)
    blank = sum(b.layout.grid.count for b in found) - sum(b.layout.grid.count for b in batches)
    groups = with_absent_features(group_by_types(batches), job.existing)
    one_hot = [seen for each in files for seen in each.one_hot.elements()]
    bad_files = list(partly_labelled(batches, job))
    nodata = merged_nodata(pair for each in files for pair in each.nodata)
    schema = merge_schemas(groups, one_hot, nodata, job, bad_files)
    misfits: dict[int, SourceError] = {}
    names = list(found[0].layout.types) if found else []
    meanings = merge_meanings([each.meanings for each in files], names, job, misfits)
    # A meaning says more than the shape that follows from it, such as colours on another axis.
    bad_files = [*_as_bad_files(misfits, found), *(each for each in bad_files if each.number not in misfits)]
    yield from bad_files
    bad = {bad_file.number for bad_file in bad_files}
    good = np.array([n for each in files for n in each.numbers if n not in equal.copies], np.int64)
    batches = [
        replace(b, sources=good.searchsorted(b.numbers))
        for b in batches
        if not bad or bad.isdisjoint(b.numbers.tolist())
    ]
    # Else the schema and the sizes of the splits mean nothing, and only more bad files are of interest.
    is_whole = not bad and len(good) + len(equal.copies) >= job.least_files
    _check_overlap(job.recipe)
    shared = list(_spans_taken([batch.layout for batch in batches], job.recipe.splits if is_whole else None))
    spans = [_without_overlap(own, batch) for own, batch in zip(shared, batches, strict=True)]
    overlapping = _samples_in(shared) - _samples_in(spans)
    taken = [
        (batch, sum(stop - start for _, start, stop in own))
        for batch, own in zip(batches, spans, strict=True)
    ]
    warnings = check_size(taken, schema, job)
    warnings += equal.warnings
    if is_whole:
        notes = Notes()
        if left_over := sum(batch.layout.grid.count - count for batch, count in taken) - overlapping:
            notes.counters[_LEFT_OVER] = left_over
        if overlapping:
            notes.counters[_OVERLAPPING] = overlapping
        if blank:
            notes.counters[_BLANK] = blank
        for each in files:
            notes.add(each.notes)
        summary = SourceSummary(
            files=len(good),
            features=schema.stored,
            label=schema.label,
            splits=_own_splits(batches, job.recipe.splits),
            guesses=notes.guesses,
            counters=dict(notes.counters),
            left_out=notes.left_out,
            warnings=[*warnings, *notes.warning_lines()],
            notices=[*notes.notices, *_notices(batches, job.recipe)],
            copies=equal.copies,
            meanings=meanings,
            leeway=allowed_widening(groups, job.existing),
        )
        leave_for_launcher(job, summary)
    ranges = [
        (batch, span)
        for batch, own in zip(batches, spans, strict=True)
        for span in _in_ranges(own, batch.layout)
    ]
    for order, (batch, (split, start, stop)) in enumerate(ranges):
        yield SampleRange(batch, schema, start, stop, split, order, len(ranges) if is_whole else None)


def _as_bad_files(errors: Mapping[int, SourceError], batches: Sequence[SampleBatch]) -> Iterator[BadFile]:
    files = {
        each.file.number: each.file
        for batch in (batches if errors else ())
        if not errors.keys().isdisjoint(batch.numbers.tolist())
        for each in batch.files.load()
    }
    return (as_bad_file(files[number], errors[number]) for number in sorted(files.keys() & errors.keys()))


def _notices(batches: Sequence[SampleBatch], recipe: Recipe) -> list[str]:
    absent = {batch.layout.selection.split: lacking_answers(batch, recipe) for batch in batches}
    return [
        f"the split {split} has no '{names[0]}', so it serves for predictions only."
        for split, names in absent.items()
        if names
    ]


def _own_splits(batches: Sequence[SampleBatch], splits: SplitsSpec | None) -> list[str]:
    """List the splits that the sources have, but for the one that is cut into folds."""
    found = dict.fromkeys(filter(None, (batch.layout.selection.split for batch in batches)))
    return [name for name in found if not (splits and splits.folds and is_training(name))]


def _spans_taken(parts: Sequence[SampleLayout], splits: SplitsSpec | None) -> Iterator[list[_Span]]:
    """Say which samples of each layout are taken, under ordered splits and limits."""
    totals: Counter[str | None] = Counter()
    for layout in parts:
        totals[layout.selection.split] += layout.grid.count
    # For each split that the sources have, or None: the splits that its samples go to in turn, and how many.
    shares: dict[str | None, dict[str | None, int]] = {
        split: {split: total} for split, total in totals.items()
    }
    if splits and splits.ordered:
        shares[None] = dict(_ordered_sizes(splits, totals[None]).items())
    for split, limit in ((splits and splits.limit) or {}).items():
        if limit > totals[split]:
            raise ShardwrightError(
                f"{limit} samples are asked of the split {split}, and it has {totals[split]}."
            )
        shares[split] = {split: limit}
    for layout in parts:
        start, found = 0, []
        remaining = shares[layout.selection.split]
        for name, wanted in remaining.items():
            if count := min(wanted, layout.grid.count - start):
                found.append((name, start, start + count))
                remaining[name] -= count
                start += count
        yield found


def _samples_in(spans: list[list[_Span]]) -> int:
    return sum(stop - start for own in spans for _, start, stop in own)


def _check_overlap(recipe: Recipe) -> None:
    """Refuse to hash overlapping tiles one by one, which puts the same elements in several splits."""
    splits, tiles = recipe.splits, recipe.tiles
    if not (splits and tiles and splits.by_unit == "sample" and len(splits.shares) > 1):
        return
    if any(stride < size for stride, size in zip(tiles.strides, tiles.sizes, strict=True)):
        raise UsageError(
            "the tiles overlap, so `by: sample` would put the same elements in several splits. Keep files "
            "whole with `by: file`, cut each series with `splits: {ordered: {train: 0.8, test: 0.2}}`, or "
            "leave out `stride`."
        )


def _without_overlap(spans: list[_Span], batch: SampleBatch) -> list[_Span]:
    """Start each of a batch's ordered splits after the last tile that overlaps an earlier split."""
    if not spans[1:]:
        return spans
    files, kept = batch.files.load(), spans[:1]
    for split, start, stop in spans[1:]:
        last = kept[-1][2] - 1
        index = int(batch.file_indices(np.array(last)))
        first = int(batch.bounds[index])
        if (start := max(start, first + files[index].layout.grid.first_clear_of(last - first))) < stop:
            kept.append((split, start, stop))
    return kept


def _ordered_sizes(splits: SplitsSpec, total: int) -> dict[str, int]:
    assert splits.ordered is not None
    ends = list(itertools.accumulate(splits.ordered.values()))
    if splits.ordered_by_fraction:
        ends = [total if end > 1 - 1e-6 else round(end * total) for end in ends]
    if ends[-1] > total:
        raise ShardwrightError(f"the splits ask for {ends[-1]} samples, and the sources have {total}.")
    return {
        name: int(end - start)
        for name, (start, end) in zip(splits.ordered, itertools.pairwise([0, *ends]), strict=True)
    }


def _in_ranges(spans: list[_Span], layout: SampleLayout) -> Iterator[_Span]:
    samples = max(1, _RANGE_BYTES // layout.sample_bytes)
    for split, start, stop in spans:
        while start < stop:
            end = min(stop, layout.grid.block_end(start + samples - 1))
            yield split, start, end
            start = end
