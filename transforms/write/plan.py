"""From counted ranges and class counts to named shards, and the tasks that write them."""

import functools
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from shardwright.errors import ShardwrightError, UsageError, listed
from shardwright.example.columns import offsets_of
from shardwright.example.schema import ClassLabel, Label
from shardwright.format.weights import class_weights, summed, training_splits
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.results import Plan, SplitPlan, leave_for_launcher
from transforms.core.space import shortage
from transforms.explode.ranges import SampleRange
from transforms.recipe.names import default_template, shard_name
from transforms.sources.registry import stem_of
from transforms.weights.count import CountedRange, mixing_warnings
from transforms.weights.counters import ClassCounts, check_class_counts
from transforms.weights.splits import check_split_count
from transforms.write.boundaries import Segments, ShardBounds, cut_shards
from transforms.write.tasks import SourceTask, Task, make_tasks

_LONGEST_NAME = 255
_OUTSIDE = "labels outside the bins, which weigh 0"
_UNLABELLED = "samples dropped for a missing label"
_DELETED = "samples dropped as deleted or unlabelled"


def plan_shards(
    _: bytes, job: Job, counts: ClassCounts, all_ranges: Iterable[CountedRange]
) -> Iterator[Task]:
    """Plan the shards of all ranges. Where a bad file has left some out, nothing is planned or written."""
    counted = list(all_ranges)
    if not all(isinstance(each, CountedRange) for each in counted):
        raise UsageError("PlanShards takes the output of AssignSplits.")
    counted.sort(key=lambda each: each.samples.order)
    ranges = [each.samples for each in counted]
    if job.collects_bad_files and ranges and len(ranges) != ranges[0].total:
        return
    splits = list(dict.fromkeys(split for each in counted for split in each.counts.samples))
    check_split_count(len(splits))
    filtered = sum(each.counts.filtered for each in counted)
    if not splits:
        warnings = [f"`where` keeps none of the {filtered:,} samples."] if filtered else []
        leave_for_launcher(
            job, Plan(counters=_counters(ranges, filtered, job), warnings=warnings, filtered=filtered)
        )
        return
    segments, sizes = Segments.of(counted, splits)
    firsts = offsets_of(np.array([len(samples.batch.numbers) for samples in ranges]))
    files = np.concatenate([samples.batch.sources for samples in ranges])[
        firsts[segments.ranges] + segments.files
    ]
    bounds = cut_shards(segments, sizes, files, job.recipe.output)
    if job.recipe.output.shuffle:
        from transforms.write.shuffle import within_size_limit

        bounds = within_size_limit(bounds, counted, splits, job.recipe.output)
    shards = list(zip(bounds, _names(bounds, ranges, segments, splits, job), strict=True))
    _check_names([name for _, name in shards], job)
    check_class_counts(counts, ranges[0].schema.label, job)
    template = SourceTask(0, splits, [], {}, segments, stored_weights(counts, ranges[0].schema.label))
    leave_for_launcher(
        job,
        Plan(
            splits=_summary(shards, splits, sizes),
            class_counts={split: sorted(classes.items()) for split, classes in counts.items()},
            class_totals={split: list(totals.items()) for split, totals in counts.totals.items()},
            counters=_counters(ranges, int(segments.counts.sum()) + filtered, job)
            | ({_OUTSIDE: counts.outside} if counts.outside else {}),
            warnings=[] if job.recipe.output.shuffle else mixing_warnings(counted, counts),
            filtered=filtered,
        ),
    )
    if job.recipe.output.shuffle or _shares_shards(len(shards), int(sizes.sum()), job):
        from transforms.write.shuffle import plan_shuffle

        yield from plan_shuffle(shards, ranges, segments, sizes, template, job)
    else:
        yield from make_tasks(shards, ranges, segments, sizes, template, job.workers)


def stored_weights(counts: ClassCounts, label: Label | None) -> dict[ClassLabel, float]:
    """Compute the weights that every record shares, if the records hold any."""
    if label is None or label.stored_as is None or label.scope == "shard":
        return {}
    if not (training := training_splits(label, counts)):
        raise UsageError(
            f"weights come from the split {label.split or 'train'}, which has no samples. "
            f"Name another in weights.split: {listed(counts)}."
        )
    return class_weights(summed(counts, training), label, summed(counts.totals, training))


def _shares_shards(shards: int, size: int, job: Job) -> bool:
    """Tell whether to encode in more tasks than there are shards, by way of a shuffle that moves nothing."""
    weights = job.recipe.weights
    if not job.gains_by_sharing(shards) or (weights and weights.scope == "shard"):
        return False
    return job.output is None or not shortage(job.output, 2 * size, "the shards and their spills")


def _names(
    bounds: Sequence[ShardBounds],
    ranges: Sequence[SampleRange],
    segments: Segments,
    splits: Sequence[str],
    job: Job,
) -> Iterator[str]:
    output = job.recipe.output
    template = output.names or default_template(output.compression, numbered_task=job.task is not None)
    by_file = output.names_files
    # Numbers count within a split, or, where the name holds the file's, within the file.
    numbers: Counter[object] = Counter(job.existing.shard_counts if job.existing and not by_file else {})
    files_of = functools.lru_cache(1)(lambda index: ranges[index].batch.files.load())
    for shard in bounds:
        index, split = int(segments.ranges[shard.first_segment]), splits[shard.split]
        series: object = split
        stem = folder = ""
        if by_file:
            file = files_of(index)[segments.files[shard.first_segment]].file
            series, stem, folder = (
                (split, file.number),
                stem_of(file.path),
                posixpath.basename(storage.parent(file.path)),
            )
        yield shard_name(
            template, split=split, index=numbers[series], stem=stem, folder=folder, task=job.task or 0
        )
        numbers[series] += 1


def _check_names(names: list[str], job: Job) -> None:
    longest = _LONGEST_NAME - (len(".meta") if job.recipe.output.sidecars else 0)
    if long := next((name for name in names if max(map(len, name.encode().split(b"/"))) > longest), None):
        raise UsageError(
            f"a shard would be named {long}, and a file's name is limited to {longest} bytes. "
            "Shorten output.names, the split's name or the source file's."
        )
    # Letter case does not count, since many file systems ignore it.
    uses = Counter(name.casefold() for name in names)
    if twice := next((name for name in names if uses[name.casefold()] > 1), None):
        raise UsageError(
            f"two shards would be named {twice}. Make output.names tell them apart, with {{split}}, "
            "{index} or {folder}; splits must differ by more than letter case."
        )
    if job.output is None or job.replaceable is None:
        return
    present = {
        posixpath.join(folder, name)
        for folder in {posixpath.dirname(name) for name in names}
        for name in storage.list_names(storage.join(job.output, folder).rstrip("/"))
    }
    if in_the_way := [name for name in names if name in present and name not in job.replaceable]:
        raise ShardwrightError(
            f"{job.output}: new shards would replace files that are there: {listed(in_the_way, 5)}. "
            "Move them away, or choose another output or other output.names."
        )


def _summary(
    shards: Sequence[tuple[ShardBounds, str]], splits: Sequence[str], sizes: np.ndarray
) -> dict[str, SplitPlan]:
    by_split: list[list[tuple[ShardBounds, str]]] = [[] for _ in splits]
    for shard in shards:
        by_split[shard[0].split].append(shard)
    return {
        split: SplitPlan(own[-1][0].stop, len(own), int(size), own[0][1], own[-1][1])
        for split, own, size in zip(splits, by_split, sizes.sum(axis=0), strict=True)
    }


def _counters(ranges: Sequence[SampleRange], accounted_for: int, job: Job) -> dict[str, int]:
    dropped = sum(samples.stop - samples.start for samples in ranges) - accounted_for
    return {_DELETED if job.deleted else _UNLABELLED: dropped} if dropped else {}
