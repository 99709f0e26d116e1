"""From described files to ranges of samples, by metadata alone."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import xxhash

from shardwright.errors import ShardwrightError
from shardwright.format.manifest import SourceFile
from transforms.core.context import Job
from transforms.core.errors import BadFile
from transforms.core.results import SourceSummary, leave_for_launcher
from transforms.explode.feature_type import Schema
from transforms.explode.schema import leeway_of, merge_schemas, schema_warnings
from transforms.read.list_files import InputFile
from transforms.read.open_file import SampleLayout, SourceRef
from transforms.recipe.model import SplitsSpec
from transforms.sources.base import Source

if TYPE_CHECKING:
    from transforms.weights.count import Tally

_RANGE_BYTES = 256 << 20
_LEFT_OVER = "samples left over after the splits"

# A stretch of one file's samples: its split, if that is known by now, its start and its stop.
_Stretch = tuple[str | None, int, int]


@dataclass(frozen=True)
class SampleRange:
    """Consecutive samples of one file, by reference."""

    file: InputFile
    open: Callable[[], Source]
    arrays: SampleLayout
    schema: Schema
    content: str  # A digest of all that its samples are made from.
    start: int
    stop: int
    split: str | None  # None where each sample has its own, or until splits are assigned.
    order: int  # Its place among all ranges of the run.
    tally: "Tally | None" = None


def explode(described: Iterable[SourceRef | BadFile], job: Job) -> Iterator[SampleRange | BadFile]:
    """Takes all files of the run, since the schema and ordered splits depend on them all."""
    bad_files: list[BadFile] = []
    sources: list[SourceRef] = []
    for item in described:
        bad_files.append(item) if isinstance(item, BadFile) else sources.append(item)
    sources.sort(key=lambda source: source.file.number)
    if sources:
        schema = merge_schemas(sources, job, bad_files)
        bad = {bad_file.number for bad_file in bad_files}
        sources = [source for source in sources if source.file.number not in bad]
        parts = [(source, arrays) for source in sources for arrays in source.arrays]
        # With a file missing, the sizes of the splits mean nothing, and only more faults are of interest.
        stretches = _stretches([arrays for _, arrays in parts], None if bad_files else job.recipe.splits)
        order = itertools.count()
        taken = 0
        for (source, arrays), found in zip(parts, stretches, strict=True):
            content = _content(source)
            for split, start, stop in _in_ranges(found, arrays):
                taken += stop - start
                yield SampleRange(
                    source.file, source.open, arrays, schema, content, start, stop, split, next(order)
                )
        left_over = sum(arrays.grid.count for _, arrays in parts) - taken
        leave_for_launcher(job, _survey(sources, schema, left_over, job))
    yield from bad_files


def _stretches(parts: Sequence[SampleLayout], splits: SplitsSpec | None) -> Iterator[list[_Stretch]]:
    """For each of the parts, what is taken of it."""
    totals: Counter[str | None] = Counter()
    for arrays in parts:
        totals[arrays.selection.split] += arrays.grid.count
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
    for arrays in parts:
        start, found = 0, []
        remaining = shares[arrays.selection.split]
        for name, wanted in remaining.items():
            if count := min(wanted, arrays.grid.count - start):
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


def _in_ranges(stretches: list[_Stretch], arrays: SampleLayout) -> Iterator[_Stretch]:
    samples = max(1, _RANGE_BYTES // arrays.sample_bytes)
    for split, start, stop in stretches:
        while start < stop:
            end = min(stop, arrays.grid.block_end(start + samples - 1))
            yield split, start, end
            start = end


def _content(source: SourceRef) -> str:
    stamps = [source.file.stamp, *source.linked.values()]
    facts = [source.file.key, source.decoded_digest, *((s.size, s.fingerprint or s.etag) for s in stamps)]
    return xxhash.xxh3_128_hexdigest(repr(facts).encode())


def _survey(sources: list[SourceRef], schema: Schema, left_over: int, job: Job) -> SourceSummary:
    counters: Counter[str] = Counter({_LEFT_OVER: left_over} if left_over else {})
    guesses: dict[str, list[object]] = {}
    warnings: dict[str, list[str]] = {}
    for source in sources:
        counters.update(source.counters)
        for key, value in source.guesses.items():
            if value not in guesses.setdefault(key, []):
                guesses[key].append(value)
        for warning in source.warnings:
            warnings.setdefault(warning, []).append(source.file.path)
    return SourceSummary(
        features=schema.stored,
        label=schema.label,
        sources=[SourceFile(s.file.root, s.file.key, s.file.stamp, s.linked) for s in sources],
        splits=list(dict.fromkeys(a.selection.split for s in sources for a in s.arrays if a.selection.split)),
        guesses=guesses,
        leeway=leeway_of(sources, job.existing),
        counters=dict(counters),
        left_out={name: why for source in sources for name, why in source.left_out.items()},
        warnings=schema_warnings(sources, schema)
        + [
            f"{paths[0]}{f' and {len(paths) - 1} more files' if paths[1:] else ''}: {warning}"
            for warning, paths in warnings.items()
        ],
    )
