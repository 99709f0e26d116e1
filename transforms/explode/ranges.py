"""From described files to ranges of samples, by metadata alone."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import xxhash

from shardwright.errors import ShardwrightError
from shardwright.format.manifest import SourceFile
from transforms.core.context import Job
from transforms.core.errors import BadFile
from transforms.core.files import InputFile
from transforms.core.results import SourceSummary, leave_for_launcher
from transforms.explode.feature_type import Schema
from transforms.explode.layout import LaidOutFile, SampleLayout
from transforms.explode.schema import allowed_widening, merge_schemas, schema_warnings
from transforms.recipe.splits import SplitsSpec
from transforms.sources.base import Source

_RANGE_BYTES = 256 << 20
_LEFT_OVER = "samples left over after the splits"

# Some of one file's samples: its split, if that is known by now, its start and its stop.
_Span = tuple[str | None, int, int]


@dataclass(frozen=True)
class SampleRange:
    """Consecutive samples of one file, by reference."""

    file: InputFile
    open: Callable[[], Source]
    layout: SampleLayout
    schema: Schema
    content: str  # A digest of all that its samples are made from.
    start: int
    stop: int
    split: str | None  # None where each sample has its own, or until splits are assigned.
    order: int  # Its place among all ranges of the run.
    total: int | None  # How many ranges the run has; None if a bad file is missing from them.


def explode(_: bytes, job: Job, files: Iterable[LaidOutFile]) -> Iterator[SampleRange | BadFile]:
    """Cut all files of the run into ranges. The schema and ordered splits depend on them all."""
    sources = sorted(files, key=lambda source: source.file.number)
    bad_files: list[BadFile] = []
    schema = merge_schemas(sources, job, bad_files)
    yield from bad_files
    bad = {bad_file.number for bad_file in bad_files}
    sources = [source for source in sources if source.file.number not in bad]
    parts = [(source, layout) for source in sources for layout in source.layouts]
    # With a file missing, the sizes of the splits mean nothing, and only more bad files are of interest.
    is_whole = len(sources) >= job.file_count
    taken = _spans_taken([layout for _, layout in parts], job.recipe.splits if is_whole else None)
    ranges = [
        (source, layout, span)
        for (source, layout), spans in zip(parts, taken, strict=True)
        for span in _in_ranges(spans, layout)
    ]
    left_over = sum(layout.grid.count for _, layout in parts) - sum(
        stop - start for *_, (_, start, stop) in ranges
    )
    leave_for_launcher(job, _summary(sources, schema, left_over, job))
    total = len(ranges) if is_whole else None
    for order, (source, layout, (split, start, stop)) in enumerate(ranges):
        yield SampleRange(
            source.file, source.open, layout, schema, _content(source), start, stop, split, order, total
        )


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


def _content(source: LaidOutFile) -> str:
    stamps = [source.file.stamp, *source.notes.linked.values()]
    facts = [
        source.file.key,
        source.notes.decoded_digest,
        *((s.size, s.fingerprint or s.etag) for s in stamps),
    ]
    return xxhash.xxh3_128_hexdigest(repr(facts).encode())


def _summary(sources: list[LaidOutFile], schema: Schema, left_over: int, job: Job) -> SourceSummary:
    counters: Counter[str] = Counter({_LEFT_OVER: left_over} if left_over else {})
    guesses: dict[str, list[object]] = {}
    warnings: dict[str, list[str]] = {}
    for source in sources:
        counters.update(source.notes.counters)
        for key, value in source.notes.guesses.items():
            if value not in guesses.setdefault(key, []):
                guesses[key].append(value)
        for warning in source.notes.warnings:
            warnings.setdefault(warning, []).append(source.file.path)
    return SourceSummary(
        features=schema.stored,
        label=schema.label,
        sources=[SourceFile(s.file.root, s.file.key, s.file.stamp, s.notes.linked) for s in sources],
        splits=list(
            dict.fromkeys(a.selection.split for s in sources for a in s.layouts if a.selection.split)
        ),
        guesses=guesses,
        notices=list(dict.fromkeys(notice for source in sources for notice in source.notes.notices)),
        leeway=allowed_widening(sources, job.existing),
        counters=dict(counters),
        left_out={name: why for source in sources for name, why in source.notes.left_out.items()},
        warnings=schema_warnings(sources, schema)
        + [
            f"{paths[0]}{f' and {len(paths) - 1} more files' if paths[1:] else ''}: {warning}"
            for warning, paths in warnings.items()
        ],
    )
