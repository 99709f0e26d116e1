"""Which split a sample goes to. docs/format.md defines the hash, which is part of the format."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
import xxhash

from shardwright import limits
from shardwright.errors import SourceError
from shardwright.example.columns import Column
from transforms.explode.cast import Locate, as_names
from transforms.recipe.model import Recipe
from transforms.recipe.names import check_split_name
from transforms.recipe.splits import DEFAULT_SPLIT

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_WHOLE = re.compile(rb"([+-]?)(\d+)(\.0*)?")
_DECIMAL = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")

# Names of splits, and for each sample an index into them.
Assignment = tuple[Sequence[str], np.ndarray]


def split_of_file(key: str, recipe: Recipe) -> str | None:
    """Return the one split of all samples in a file, or None if they differ."""
    splits = recipe.splits
    if splits is None or splits.ordered or splits.names:
        return DEFAULT_SPLIT
    if splits.fractions and (splits.by_unit == "file" if splits.by else recipe.tiles):
        names, (code,) = _by_hash(
            _hashes([key.encode()], splits.seed, np.zeros(1, np.uint64)), splits.fractions
        )
        return names[code]
    return None


def split_by_position(key: str, start: int, stop: int, recipe: Recipe) -> Assignment:
    """Assign samples by the hash of their file's key and their position in it."""
    splits = recipe.splits
    assert splits is not None and splits.fractions is not None
    positions = np.arange(start, stop, dtype=np.uint64)
    return _by_hash(_hashes([key.encode()], splits.seed, positions), splits.fractions)


def split_by_key(keys: Column, recipe: Recipe, locate: Locate) -> Assignment:
    """Assign samples by the name in a split column, or by the hash of a group's value."""
    splits = recipe.splits
    assert splits is not None
    name = splits.column or splits.by
    texts, codes = _distinct_texts(keys, f"'{name}'", locate)
    if splits.fractions:
        texts = list(map(_as_group, texts)) if keys.is_text else texts
        names, by_group = _by_hash(_hashes(texts, splits.seed, np.zeros(1, np.uint64)), splits.fractions)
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


def _hashes(keys: Sequence[bytes], seed: int, positions: np.ndarray) -> np.ndarray:
    bases = np.array([xxhash.xxh64_intdigest(key, seed) for key in keys], np.uint64)
    return mix(bases + (positions + np.uint64(1)) * _GOLDEN_GAMMA)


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
