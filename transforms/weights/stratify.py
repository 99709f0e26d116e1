"""Stratified splits: each class gets its share of each split, by a seeded choice.

Each range first sorts its samples into strata: their classes or, with a group key, their groups. One stage
then shares out the strata of all ranges. Where ranges and blocks end has no part in the result.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash

from shardwright.errors import UsageError
from shardwright.example.schema import ClassLabel
from shardwright.format.weights import weight_shape
from transforms.core.context import Job
from transforms.core.parallel import release_freed_memory
from transforms.core.pickling import Stored
from transforms.core.results import Groups, leave_for_launcher
from transforms.explode.block_reader import Block
from transforms.explode.ranges import SampleRange
from transforms.recipe.splits import is_training
from transforms.weights.assign import AssigningReader, StratifiedRange
from transforms.weights.count import CountedRange, assign_splits
from transforms.weights.shares import NEW, HashCut, Held, place_groups, share_out_classes, sums
from transforms.weights.splits import equal_samples, position_hashes, with_default_split

_UNSPLIT = ""
_NO_KEYS, _NO_CELLS = np.empty(0, np.uint64), np.empty((0, 3), np.int32)
_FEW_FILES = 128  # With fewer, each file also gives each split its share of a class.


@dataclass(frozen=True)
class Strata:
    """A range whose samples are sorted into strata, and by their hashes within each."""

    samples: SampleRange
    # Of each stratum: an index into `names`, or else the 64-bit digest of a group. Equal samples are one too.
    keys: np.ndarray
    names: list[ClassLabel]
    cells: np.ndarray  # Rows of a stratum, one of its classes in `names`, and how many samples have both.
    order: Stored[np.ndarray] | None  # The kept samples; None for a split that stays as it is.
    hashes: Stored[np.ndarray] | None = None  # Theirs, in that order.
    placed: dict[bytes, str] = field(default_factory=dict)  # Groups that equal samples of the dataset.
    shares: np.ndarray | None = None  # By stratum and split: how many samples go there.

    @property
    def sizes(self) -> np.ndarray:
        """Count the samples of each stratum."""
        return sums(self.cells[:, 0], self.cells[:, 2], len(self.keys))


def find_strata(samples: SampleRange, job: Job) -> Iterator[Strata]:
    """Read a range's labels and keys, and sort its samples into strata."""
    _check(samples, job)
    samples = with_default_split(samples, job.recipe)
    if samples.split is not None and not is_training(samples.split):
        yield Strata(samples, _NO_KEYS, [], _NO_CELLS, None)
        return
    classes: dict[ClassLabel, int] = {}
    placed: dict[bytes, str] = {}
    digest = _group_digest(job)

    def number(key: ClassLabel | bytes) -> int:
        return digest(key) if isinstance(key, bytes) else classes.setdefault(key, len(classes))

    count, room = 0, samples.stop - samples.start
    (kept, labels), (ids, hashes) = np.empty((2, room), np.int32), np.empty((2, room), np.uint64)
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
            part = slice(count, count := count + len(rows))
            labels[part], ids[part] = _numbered(names, codes, number), _numbered(keys, key_codes, number)
            kept[part] = start - samples.start + assigned.block.kept[rows]
            hashes[part] = position_hashes(assigned.block, job.recipe)[rows]
    found, firsts = np.unique(ids[:count], return_index=True)
    # Numbered by their first samples, since the order in which blocks list them differs.
    by_first = firsts.argsort()
    strata = by_first.argsort().astype(np.int32)[found.searchsorted(ids[:count])]
    order = np.lexsort((hashes[:count], strata))
    stored = [
        Stored.in_scratch(values[order], job.scratch, f"{samples.order}.{name}")
        for name, values in (("strata", kept), ("hashes", hashes))
    ]
    del order, firsts
    pairs, sizes = np.unique(strata.astype(np.int64) * len(classes) + labels[:count], return_counts=True)
    cells = np.stack([*np.divmod(pairs, max(1, len(classes))), sizes], 1, dtype=np.int32, casting="unsafe")
    yield Strata(samples, found[by_first], list(classes), cells, stored[0], stored[1], placed)


def _group_digest(job: Job) -> Callable[[bytes], int]:
    assert job.recipe.splits is not None
    return functools.partial(xxhash.xxh64_intdigest, seed=job.recipe.splits.seed)


def _numbered(names: Sequence[Any], codes: np.ndarray, number: Callable[[Any], int]) -> np.ndarray:
    """Turn codes into `names` into the numbers of those names."""
    table, used = np.zeros(len(names), np.uint64), np.flatnonzero(np.bincount(codes))
    table[used] = np.fromiter((number(names[code]) for code in used.tolist()), np.uint64)
    return np.asarray(table[codes])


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
    shares = np.zeros((sum(len(each.keys) for each in ranges), len(names)), np.int64)
    # Groups come first, so that single samples can even out what they leave.
    new = _share_out_groups(ranges, shares, fractions, held, job)
    if splits.by_column:  # A file never comes again, but a group may.
        release_freed_memory()
        leave_for_launcher(job, Groups({name: [f"{group:016x}" for group in new[name]] for name in names}))
    _share_out_samples(ranges, shares, fractions, held, splits.seed)
    for each in ranges:
        own, shares = np.split(shares, [len(each.keys)])
        yield replace(each, keys=_NO_KEYS, names=[], cells=_NO_CELLS, placed={}, shares=own)


def _share_out_groups(
    ranges: Sequence[Strata],
    shares: np.ndarray,
    fractions: np.ndarray,
    held: list[Counter[ClassLabel]],
    job: Job,
) -> dict[str, np.ndarray]:
    """Fill in the `shares` of the strata that are groups, and add them to `held`. Return the new ones."""
    assert job.recipe.splits is not None
    place_of, digest = (
        {name: place for place, name in enumerate(job.recipe.splits.shares)},
        _group_digest(job),
    )
    stored = job.existing.groups if job.existing else {}
    placed = {int(group, 16): name for name in stored for group in stored[name]}
    placed |= {digest(group): name for each in ranges for group, name in each.placed.items()}
    classes = sorted({name for each in ranges for name in each.names}, key=lambda n: (isinstance(n, str), n))
    code_of, parts, first = {name: code for code, name in enumerate(classes)}, [_NO_CELLS], 0
    for each in ranges:
        parts.append(own := each.cells[each.keys[each.cells[:, 0]] >= len(each.names)])
        own[:, 0] += first
        own[:, 1] = _numbered(each.names, own[:, 1], code_of.__getitem__)
        first += len(each.keys)
    strata, codes, sizes = np.concatenate(parts).T
    del parts
    groups, numbers = np.unique(
        np.concatenate([_NO_KEYS, *(each.keys for each in ranges)]), return_inverse=True
    )
    numbers = numbers.astype(np.int32)[strata]
    known = np.fromiter((place_of.get(placed.get(int(group), ""), NEW) for group in groups), np.int16)
    places = place_groups(numbers, codes, sizes, classes, fractions, held, known)
    np.add.at(shares, (strata, places[numbers]), sizes)
    for place, counts in enumerate(held):
        own = places[numbers] == place
        counts.update(dict(zip(classes, sums(codes[own], sizes[own], len(classes)).tolist(), strict=True)))
    return {name: groups[(places == place) & (known == NEW)] for name, place in place_of.items()}


def _share_out_samples(
    ranges: Sequence[Strata], shares: np.ndarray, fractions: np.ndarray, held: Held, seed: int
) -> None:
    """Fill in the `shares` of the strata that are classes. Those of one pool are cut as one."""
    batches = {int(each.samples.batch.numbers[0]): len(each.samples.batch.numbers) for each in ranges}
    by_file = sum(batches.values()) == len(batches) < _FEW_FILES
    totals = np.concatenate([np.empty(0, np.int64), *(each.sizes for each in ranges)])
    pools: defaultdict[tuple[int, ClassLabel], list[int]] = defaultdict(list)
    first = 0
    for each in ranges:
        file = int(each.samples.batch.numbers[0]) if by_file else 0
        for row in np.flatnonzero(each.keys < len(each.names)).tolist():
            pools[file, each.names[each.keys.item(row)]].append(first + row)
        first += len(each.keys)
    # Within a file, numbers go by size and text by its first sample.
    ordered = sorted(pools, key=lambda pool: (pool[0], 0 if isinstance(pool[1], str) else pool[1]))
    sizes = [(pool[1], int(totals[pools[pool]].sum())) for pool in ordered]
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
            ends = each.sizes.cumsum()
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
