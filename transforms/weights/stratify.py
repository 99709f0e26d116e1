"""Stratified splits: each class gets its share of each split, by a seeded choice.

Each range first sorts its samples into strata: their classes or, with a group key, their groups. One stage
then shares out the strata of all ranges, and sees only their sizes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xxhash

from shardwright.errors import UsageError
from shardwright.example.schema import ClassLabel
from shardwright.format.weights import weight_shape
from transforms.core.context import Job
from transforms.core.pickling import Stored
from transforms.core.results import Groups, leave_for_launcher
from transforms.explode.ranges import SampleRange
from transforms.recipe.splits import is_training
from transforms.weights.assign import AssigningReader, StratifiedRange
from transforms.weights.count import CountedRange, assign_splits
from transforms.weights.shares import share_out_classes, share_out_groups
from transforms.weights.splits import position_hashes, with_default_split

_UNSPLIT = ""


@dataclass(frozen=True)
class Strata:
    """A range whose samples are sorted into strata, and by their hashes within each."""

    samples: SampleRange
    keys: list[Any]  # Each stratum's class, or the bytes of its group.
    classes: list[Counter[ClassLabel]]  # What each stratum holds.
    order: Stored[np.ndarray] | None  # The kept samples; None for a split that stays as it is.
    shares: np.ndarray | None = None  # By stratum and split: how many samples go there.


def find_strata(samples: SampleRange, job: Job) -> Iterator[Strata]:
    """Read a range's labels and keys, and sort its samples into strata."""
    _check(samples, job)
    samples = with_default_split(samples, job.recipe)
    if samples.split is not None and not is_training(samples.split):
        yield Strata(samples, [], [], None)
        return
    strata: dict[ClassLabel | bytes, int] = {}
    classes: defaultdict[int, Counter[ClassLabel]] = defaultdict(Counter)
    kept, numbers, hashes = ([np.empty(0, dtype)] for dtype in (np.int32, np.int32, np.uint64))
    with AssigningReader(replace(samples, split=_UNSPLIT), job, finds_groups=True) as reader:
        for start, stop in samples.layout.grid.blocks(samples.start, samples.stop):
            assigned = reader.assign(start, stop, ())
            if (rows := assigned.rows.get(_UNSPLIT)) is None:
                continue
            assert assigned.classes is not None
            names, codes = assigned.classes.of_samples(rows)
            keys, key_codes = assigned.groups or (names, codes)
            pairs, sizes = np.unique(key_codes.astype(np.int64) * len(names) + codes, return_counts=True)
            table = np.zeros(len(keys), np.int32)
            for pair, size in zip(pairs.tolist(), sizes.tolist(), strict=True):
                key, name = divmod(pair, len(names))
                table[key] = number = strata.setdefault(keys[key], len(strata))
                classes[number][names[name]] += size
            kept.append((start - samples.start + assigned.block.kept[rows]).astype(np.int32))
            numbers.append(table[key_codes])
            hashes.append(position_hashes(assigned.block, job.recipe)[rows])
    by_hash = np.concatenate(hashes).argsort(kind="stable")
    order = np.concatenate(kept)[by_hash[np.concatenate(numbers)[by_hash].argsort(kind="stable")]]
    stored = Stored.in_scratch(order, job.scratch, f"{samples.order}.strata")
    yield Strata(samples, list(strata), [classes[number] for number in strata.values()], stored)


def share_out(_: bytes, job: Job, found: Iterable[Strata]) -> Iterator[Strata]:
    """Decide how many samples of each stratum each split gets, going on from what the dataset holds."""
    ranges = sorted(found, key=lambda strata: strata.samples.order)
    splits = job.recipe.splits
    assert splits is not None
    names = list(splits.shares)
    held = [job.existing.class_counts.get(name, {}) if job.existing else {} for name in names]
    fractions = np.array(list(splits.shares.values()))
    strata = [pair for each in ranges for pair in zip(each.keys, each.classes, strict=True)]
    if splits.keeps_groups(tiled=job.recipe.tiles is not None):
        placed = job.existing.groups if job.existing else {}
        known = {group: names.index(name) for name in placed for group in placed[name]}
        digests = [(xxhash.xxh64_hexdigest(key, splits.seed), each) for key, each in strata]
        shares, new = share_out_groups(digests, fractions, held, known)
        if splits.by_column:  # A file never comes again, but a group may.
            leave_for_launcher(job, Groups({name: sorted(new[place]) for place, name in enumerate(names)}))
    else:
        shares = share_out_classes(
            [(key, each.total()) for key, each in strata], fractions, held, splits.seed
        )
    for each in ranges:
        own, shares = np.split(shares, [len(each.keys)])
        yield replace(each, keys=[], classes=[], shares=own)


def assign_strata(strata: Strata, job: Job) -> Iterator[CountedRange]:
    """Assign a range's samples by their shares, and count what each split gets."""
    return assign_splits(_stratified(strata, job), job)


def _stratified(strata: Strata, job: Job) -> SampleRange:
    """Give each sample of a range the split that its place in its stratum earns."""
    samples = strata.samples
    if strata.order is None or strata.shares is None:
        return samples
    codes = np.zeros(samples.stop - samples.start, np.uint8)
    splits = np.broadcast_to(np.arange(strata.shares.shape[1]), strata.shares.shape)
    codes[strata.order.load()] = np.repeat(splits.reshape(-1), strata.shares.reshape(-1))
    stored = Stored.in_scratch(codes, job.scratch, f"{samples.order}.splits")
    return StratifiedRange(**vars(samples), codes=stored, codes_digest=xxhash.xxh3_128_hexdigest(codes.data))


def _check(samples: SampleRange, job: Job) -> None:
    label = samples.schema.label
    assert label is not None
    shape = next(feature.shape for feature in samples.schema.features if feature.name == label.feature)
    if any(length != 1 for length in weight_shape(shape, label)):
        raise UsageError(
            f"`stratify` needs one class for each sample, and the label '{label.feature}' has one for each "
            "element. Leave it out, or derive a label for the sample, such as `mode(...)`."
        )
