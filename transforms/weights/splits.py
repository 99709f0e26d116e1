"""Which split a sample goes to. docs/format.md defines the hash, which is part of the format."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
import xxhash

from shardwright import limits
from shardwright.errors import SourceError
from shardwright.example.columns import Column
from transforms.explode.block_reader import Block
from transforms.explode.cast import Locate, as_names
from transforms.recipe.model import Recipe
from transforms.recipe.names import check_split_name

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_WHOLE = re.compile(rb"([+-]?)(\d+)(\.0*)?")
_DECIMAL = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")

# Names of splits, and for each sample an index into them.
Assignment = tuple[Sequence[str], np.ndarray]


def is_unsplit(recipe: Recipe) -> bool:
    """Tell whether samples that have no split by now all go to the default one."""
    return recipe.splits is None or bool(recipe.splits.ordered or recipe.splits.names)


def split_by_position(block: Block, recipe: Recipe) -> Assignment:
    """Assign samples by the hash of their file's key and, unless files stay whole, their position in it."""
    splits = recipe.splits
    assert splits is not None and splits.fractions is not None
    by_file = splits.by_unit == "file" if splits.by else recipe.tiles
    bases = block.for_each_sample(_bases([file.key.encode() for file in block.files], splits.seed))
    return _by_hash(_hashes(bases, 0 if by_file else block.positions), splits.fractions)


def split_by_key(keys: Column, recipe: Recipe, locate: Locate) -> Assignment:
    """Assign samples by the name in a split column, or by the hash of a group's value."""
    splits = recipe.splits
    assert splits is not None
    name = splits.column or splits.by
    texts, codes = _distinct_texts(keys, f"'{name}'", locate)
    if splits.fractions:
        texts = list(map(_as_group, texts)) if keys.is_text else texts
        names, by_group = _by_hash(_hashes(_bases(texts, splits.seed), 0), splits.fractions)
        return names, by_group[codes]
    names = as_names(texts, f"'{name}'")
    for code, split in enumerate(names):
        try:
            check_split_name(split)
        except ValueError as error:
            raise SourceError(f"{locate(int((codes == code).argmax()))}: '{name}': {error}.") from None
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
        raise SourceError(f"{name} decides the split, so it must be one value for each sample.")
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
