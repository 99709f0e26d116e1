"""Stratified splits: each class gets its share of each split, by a seeded choice.

Each range first sorts its samples into strata: their classes or, with a group key, their groups. One stage
then shares out the strata of all ranges. Where ranges and blocks end has no part in the result.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash

from shardwright.errors import UsageError
from shardwright.example.schema import ClassLabel
from shardwright.format.weights import weight_shape
from transforms.core.context import Job
from transforms.core.pickling import Stored
from transforms.core.results import Groups, leave_for_launcher
from transforms.explode.block_reader import Block
from transforms.explode.ranges import SampleRange
from transforms.recipe.splits import is_training
from transforms.weights.assign import AssigningReader, StratifiedRange
from transforms.weights.count import CountedRange, assign_splits
from transforms.weights.shares import HashCut, Held, share_out_classes, share_out_groups
from transforms.weights.splits import equal_samples, position_hashes, with_default_split

_UNSPLIT = ""
_FEW_FILES = 128  # With fewer, each file also gives each split its share of a class.


@dataclass(frozen=True)
class Strata:
    """A range whose samples are sorted into strata, and by their hashes within each."""

    samples: SampleRange
    keys: list[Any]  # Each stratum's class, or the bytes of its group. Equal samples are a group too.
    classes: list[Counter[ClassLabel]]  # What each stratum holds.
    order: Stored[np.ndarray] | None  # The kept samples; None for a split that stays as it is.
    hashes: Stored[np.ndarray] | None = None  # Theirs, in that order.
    placed: dict[bytes, str] = field(default_factory=dict)  # Groups that equal samples of the dataset.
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
    placed: dict[bytes, str] = {}
    kept, numbers, hashes = ([np.empty(0, dtype)] for dtype in (np.int32, np.int32, np.uint64))
    with AssigningReader(replace(samples, split=_UNSPLIT), job, finds_groups=True) as reader:
        for start, stop in samples.layout.grid.blocks(samples.start, samples.stop):
            assigned = reader.assign(start, stop, ())
            if (rows := assigned.rows.get(_UNSPLIT)) is None:
                continue
            assert assigned.classes is not None
            names, codes = assigned.classes.of_samples(rows)
            keys, key_codes = assigned.groups or _with_equal_samples(
                assigned.block, rows, names, codes, placed
            )
            for file in assigned.block.files if assigned.block.keys is None and assigned.groups else ():
                if file.equal_to and (split := (file.equal_splits or {}).get(-1)):
                    placed[file.equal_to.encode()] = split
            pairs, sizes = np.unique(key_codes.astype(np.int64) * len(names) + codes, return_counts=True)
            table = np.zeros(len(keys), np.int32)
            for pair, size in zip(pairs.tolist(), sizes.tolist(), strict=True):
                key, name = divmod(pair, len(names))
                table[key] = number = strata.setdefault(keys[key], len(strata))
                classes[number][names[name]] += size
            kept.append((start - samples.start + assigned.block.kept[rows]).astype(np.int32))
            numbers.append(table[key_codes])
            hashes.append(position_hashes(assigned.block, job.recipe)[rows])
    # Numbered anew by their first samples, since the order in which blocks list them differs.
    by_first = np.unique(np.concatenate(numbers), return_index=True)[1].argsort()
    by_stratum = np.lexsort((np.concatenate(hashes), by_first.argsort()[np.concatenate(numbers)]))
    found = list(strata)
    yield Strata(
        samples,
        [found[number] for number in by_first],
        [classes[number] for number in by_first.tolist()],
        Stored.in_scratch(np.concatenate(kept)[by_stratum], job.scratch, f"{samples.order}.strata"),
        Stored.in_scratch(np.concatenate(hashes)[by_stratum], job.scratch, f"{samples.order}.hashes"),
        placed,
    )


def _with_equal_samples(
    block: Block, rows: np.ndarray, names: Sequence[ClassLabel], codes: np.ndarray, placed: dict[bytes, str]
) -> tuple[Sequence[ClassLabel | bytes], np.ndarray]:
    """Give the rows that equal other samples a group in place of their class, and note those `placed`."""
    if not (equal := list(equal_samples(block))):
        return names, codes
    keys: list[ClassLabel | bytes] = list(names)
    key_codes = np.zeros(len(block.kept), np.int64)
    key_codes[rows] = codes
    for row, file, key, position in equal:
        key_codes[row] = len(keys)
        keys.append(group := f"{key}\0{position}".encode())
        if split := (file.equal_splits or {}).get(int(block.positions[row])):
            placed[group] = split
    return keys, key_codes[rows]


def share_out(_: bytes, job: Job, found: Iterable[Strata]) -> Iterator[Strata]:
    """Decide how many samples of each stratum each split gets, going on from what the dataset holds."""
    ranges = sorted(found, key=lambda strata: strata.samples.order)
    splits = job.recipe.splits
    assert splits is not None
    names, fractions = list(splits.shares), np.array(list(splits.shares.values()))
    held = [Counter(job.existing.class_counts.get(name, {}) if job.existing else {}) for name in names]
    strata = [pair for each in ranges for pair in zip(each.keys, each.classes, strict=True)]
    shares = np.zeros((len(strata), len(names)), np.int64)

    # Groups come first, so that single samples can even out what they leave.
    digest = functools.partial(xxhash.xxh64_hexdigest, seed=splits.seed)
    stored = job.existing.groups if job.existing else {}
    placed = {group: name for name in stored for group in stored[name]}
    placed |= {digest(group): name for each in ranges for group, name in each.placed.items()}
    known = {group: names.index(name) for group, name in placed.items() if name in names}
    groups = [row for row, (key, _) in enumerate(strata) if isinstance(key, bytes)]
    digests = [(digest(strata[row][0]), strata[row][1]) for row in groups]
    shares[groups], new = share_out_groups(digests, fractions, held, known)
    if splits.by_column:  # A file never comes again, but a group may.
        leave_for_launcher(job, Groups({name: sorted(new[place]) for place, name in enumerate(names)}))
    for row in groups:
        held[int(shares[row].argmax())].update(strata[row][1])

    _share_out_samples(ranges, shares, fractions, held, splits.seed)
    for each in ranges:
        own, shares = np.split(shares, [len(each.keys)])
        yield replace(each, keys=[], classes=[], placed={}, shares=own)


def _share_out_samples(
    ranges: Sequence[Strata], shares: np.ndarray, fractions: np.ndarray, held: Held, seed: int
) -> None:
    """Fill in the `shares` of the strata that are classes. Those of one pool are cut as one."""
    batches = {int(each.samples.batch.numbers[0]): len(each.samples.batch.numbers) for each in ranges}
    by_file = sum(batches.values()) == len(batches) < _FEW_FILES
    strata = [(each, *pair) for each in ranges for pair in zip(each.keys, each.classes, strict=True)]
    pools: defaultdict[tuple[int, ClassLabel], list[int]] = defaultdict(list)
    for row, (each, key, _) in enumerate(strata):
        if not isinstance(key, bytes):
            pools[int(each.samples.batch.numbers[0]) if by_file else 0, key].append(row)
    # Within a file, numbers go by size and text by its first sample.
    ordered = sorted(pools, key=lambda pool: (pool[0], 0 if isinstance(pool[1], str) else pool[1]))
    sizes = [(pool[1], sum(strata[row][2].total() for row in pools[pool])) for pool in ordered]
    cuts: dict[int, HashCut] = {}
    for pool, share in zip(ordered, share_out_classes(sizes, fractions, held, seed), strict=True):
        if pools[pool][1:]:
            cuts |= dict.fromkeys(pools[pool], HashCut(share))
        else:
            shares[pools[pool][0]] = share
    first = 0
    for each in ranges:
        rows = range(first, first := first + len(each.keys))
        if each.hashes and any(row in cuts for row in rows):
            ends = np.cumsum([classes.total() for classes in each.classes])
            for row, hashes in zip(rows, np.split(each.hashes.load(), ends[:-1]), strict=True):
                if row in cuts:
                    cuts[row].add(hashes)
    for pooled in pools.values():
        if pooled[1:]:
            shares[pooled] = cuts[pooled[0]].shares()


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
