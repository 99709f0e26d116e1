"""Which split a sample goes to. docs/format.md defines the hash, which is part of the format."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xxhash

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from transforms import limits
from transforms.core.files import InputFile
from transforms.explode.block_reader import Block
from transforms.explode.cast import Locate, as_names
from transforms.explode.ranges import SampleRange
from transforms.recipe.model import Recipe
from transforms.recipe.names import check_split_name
from transforms.recipe.splits import DEFAULT_SPLIT, is_training

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_WHOLE = re.compile(rb"([+-]?)(\d+)(\.0*)?")
_DECIMAL = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")

# Names of splits, and for each sample an index into them.
Assignment = tuple[Sequence[str], np.ndarray]


def with_default_split(samples: SampleRange, recipe: Recipe) -> SampleRange:
    """Put a range that has no split by now in the default one, unless its samples each get their own."""
    is_drawn = recipe.splits and (recipe.splits.fractions or recipe.splits.column)
    return samples if samples.split or is_drawn else replace(samples, split=DEFAULT_SPLIT)


def assign_rows(block: Block, rows: np.ndarray, split: str | None, recipe: Recipe) -> Assignment:
    """Assign some samples of a block to splits and folds. `split` is that of them all, if they have one."""
    splits = recipe.splits
    if split is not None and not (splits and splits.folds and is_training(split)):
        return [split], np.zeros(len(rows), np.uint8)
    assert splits is not None
    hashes = _sample_hashes(block, rows, recipe) if splits.fractions or splits.folds else rows
    if split is not None:
        names: Sequence[str] = [split]
        codes: np.ndarray = np.zeros(len(rows), np.intp)
    else:
        names, codes = (
            _by_hash(hashes, splits.fractions) if splits.fractions else _by_column(block, rows, recipe)
        )
    if splits.folds:
        # Hashed once more, so that asking for folds moves no sample into or out of `train`.
        folds = len(names) + ((mix(hashes) >> 11) / 2.0**53 * splits.folds).astype(np.intp)
        codes = np.where(np.array([is_training(name) for name in names])[codes], folds, codes)
        names = [*names, *splits.fold_names]
    return names, codes


def groups_of(block: Block, rows: np.ndarray, recipe: Recipe) -> tuple[Sequence[bytes], np.ndarray] | None:
    """Return the groups that must stay whole, and each sample's index into them. None if there are none."""
    splits = recipe.splits
    assert splits is not None
    if not splits.keeps_groups(tiled=recipe.tiles is not None):
        return None
    if block.keys is None or splits.column:
        return _file_keys(block), block.for_each_sample(np.arange(len(block.files)))[rows]
    texts, codes = _distinct_texts(
        block.keys.pick(rows), f"'{splits.by}'", lambda row: block.locate(int(rows[row]))
    )
    return list(map(_as_group, texts)) if block.keys.is_text else texts, codes


def position_hashes(block: Block, recipe: Recipe) -> np.ndarray:
    """Hash each sample of a block by its file's key and its position, or by an earlier equal sample's."""
    assert recipe.splits is not None
    seed = recipe.splits.seed
    hashes = _hashes(block.for_each_sample(_bases(_file_keys(block), seed)), block.positions)
    if any(file.equal_rows for file in block.files) and (equal := list(equal_samples(block))):
        rows, _, keys, positions = zip(*equal, strict=True)
        hashes[list(rows)] = _hashes(_bases([key.encode() for key in keys], seed), np.array(positions))
    return hashes


def equal_samples(block: Block) -> Iterator[tuple[int, InputFile, str, int]]:
    """Yield each row that equals another sample, its file, and the key and position of the earliest such."""
    for file, bounds in zip(block.files, itertools.pairwise(block.file_bounds.tolist()), strict=True):
        for row in range(*bounds) if file.equal_to or file.equal_rows else ():
            position = int(block.positions[row])
            if file.equal_rows and position in file.equal_rows:
                yield row, file, *file.equal_rows[position]
            elif file.equal_to:
                yield row, file, file.equal_to, position


def _sample_hashes(block: Block, rows: np.ndarray, recipe: Recipe) -> np.ndarray:
    assert recipe.splits is not None
    if groups := groups_of(block, rows, recipe):
        return np.asarray(_hashes(_bases(groups[0], recipe.splits.seed), 0)[groups[1]])
    return np.asarray(position_hashes(block, recipe)[rows])


def _by_column(block: Block, rows: np.ndarray, recipe: Recipe) -> Assignment:
    assert block.keys is not None and recipe.splits is not None
    name = f"'{recipe.splits.column}'"
    texts, codes = _distinct_texts(block.keys.pick(rows), name, lambda row: block.locate(int(rows[row])))
    names = as_names(texts, name)
    for code, split in enumerate(names):
        try:
            check_split_name(split)
            if split in recipe.splits.fold_names:
                raise ValueError(f"the folds need the name {split}")
        except ValueError as error:
            raise SourceError(
                f"{block.locate(int(rows[(codes == code).argmax()]))}: {name}: {error}."
            ) from None
    check_split_count(len(names))
    return names, codes


def check_split_count(count: int) -> None:
    if count > limits.SPLITS:
        raise SourceError(
            f"the split column has more than {limits.SPLITS} distinct values. "
            "To keep groups together, use `splits: {fractions: ..., by: COLUMN}`."
        )


def mix(values: np.ndarray) -> np.ndarray:
    """Scramble bits with the output function of SplitMix64."""
    values = (values ^ values >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> 27) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ values >> 31)


def _file_keys(block: Block) -> list[bytes]:
    return [(file.equal_to or file.key).encode() for file in block.files]


def _bases(keys: Sequence[bytes], seed: int) -> np.ndarray:
    return np.array([xxhash.xxh64_intdigest(key, seed) for key in keys], np.uint64)


def _hashes(bases: np.ndarray, positions: np.ndarray | int) -> np.ndarray:
    return mix(bases + (np.array(positions, np.uint64, ndmin=1) + np.uint64(1)) * _GOLDEN_GAMMA)


def _by_hash(hashes: np.ndarray, fractions: Mapping[str, float]) -> Assignment:
    """Map hashes to splits, which take their intervals in order of name, not of the recipe."""
    names = sorted(name for name, fraction in fractions.items() if fraction)
    ends = np.cumsum([fractions[name] for name in names])[:-1]
    return names, np.searchsorted(ends, (hashes >> 11) / 2.0**53, "right")


def _distinct_texts(keys: Column, name: str, locate: Locate) -> tuple[list[bytes], np.ndarray]:
    """Return the distinct keys as text, and each sample's index into them. 7 and 7.0 are one key."""
    if len(keys.values) != len(keys) or keys.shape is None:
        raise SourceError(
            f"{name} decides the split, so it must be one value for each sample. To cut windows within its "
            f"runs, write `explode: {{within: {name[1:-1]}}}`."
        )
    missing = ~keys.presence if keys.is_text else ~keys.presence | (keys.values != keys.values)
    if missing.any():
        raise SourceError(
            f"{locate(int(missing.argmax()))}: {name} decides the split, and is empty. Fill it in."
        )
    if keys.is_text:
        encoded = keys.values.dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    values, codes = np.unique(
        keys.values.astype(np.int64) if keys.values.dtype.kind in "bmM" else keys.values, return_inverse=True
    )
    return list(map(_number_text, values.tolist())), codes


def _number_text(number: complex) -> bytes:
    return repr(int(number) if isinstance(number, float) and number.is_integer() else number).encode()


def _as_group(text: bytes) -> bytes:
    """Spell a number one way, so that it is one group however a file spells it."""
    if whole := _WHOLE.fullmatch(text):  # Not through a float, which would round a long id.
        digits = whole[2].lstrip(b"0")
        return whole[1].strip(b"+") + digits if digits else b"0"
    if _DECIMAL.fullmatch(text) and math.isfinite(number := float(text)):
        return _number_text(number)
    return text
