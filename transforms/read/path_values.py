"""Turns what placeholders and key=value folders stand for into fields, with one value for each file."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np

from shardwright.errors import SourceError, listed
from shardwright.example.schema import TEXT_DTYPES
from transforms.core.context import Job
from transforms.core.files import PathValue
from transforms.read.globbing import key_start
from transforms.read.matching import Match
from transforms.recipe.placeholders import SPLIT
from transforms.sources.api import ArraySource, Constant, ContiguousFields, Field
from transforms.sources.contiguous import ContiguousSource

_WHOLE = re.compile(r"-?[0-9]{1,20}")
# Python's float would also take `1_000`, which in a file's name is rarely one number.
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_SHOWN_VALUES = 10
_KEPT_SOURCES = 64
_ABOUT_BYTES = 16  # The same for every value, so that the fields of similar files are equal.


@dataclass(frozen=True)
class PlaceholderField(Field):
    """Describes a value that comes from a file's path."""

    whole: bool = False  # Its values are all whole numbers, even if it is stored as text.


class ValueTable:
    """Collects the values in the paths of all files, since together they decide a placeholder's type."""

    def __init__(self, files: Sequence[Match]) -> None:
        self._texts: defaultdict[str, set[str]] = defaultdict(set)
        folders = set()
        for file in files:
            for name, text in file.values.items():
                self._texts[name].add(text)
            if "=" in file.path:
                folders.add(file.info.path[key_start(file.root) :].rpartition("/")[0])
        self._partitions = {folder: partitions_in(folder) for folder in sorted(folders)}
        self._partition_texts: defaultdict[str, set[str]] = defaultdict(set)
        for partitions in self._partitions.values():
            for name, value in partitions.items():
                if name not in self._texts:
                    self._partition_texts[name].update(() if value is None else [value])
        self._whole = {name: _are_integers(texts, 64) for name, texts in self._texts.items()}
        for name, texts in self._partition_texts.items():
            self._whole[name] = _are_integers(texts, 32)
        self._value = functools.cache(lambda name, text: PathValue(name, text, self._whole[name]))
        self._known: dict[tuple[PathValue, ...], tuple[PathValue, ...]] = {}

    def values_of(self, file: Match, key: str) -> tuple[PathValue, ...]:
        """Return a file's values. Equal ones are one object, which is pickled once for all neighbours."""
        if not self._whole:
            return ()
        values = tuple([self._value(name, text) for name, text in file.values.items() if name != SPLIT])
        if self._partition_texts:
            folder = key[: len(key) - len(file.path) + len(file.info.path)].rpartition("/")[0]
            partitions = self._partitions.get(folder, {})
            values += tuple(
                PathValue(n, partitions.get(n), self._whole[n], True) for n in self._partition_texts
            )
        return self._known.setdefault(values, values)

    def notices(self) -> list[str]:
        return [
            f"{{{name}}} is {listed(sorted(texts, key=int if self._whole[name] else str), _SHOWN_VALUES)}"
            for name, texts in self._texts.items()
        ]


class PathValues:
    """Makes the fields that a file's path adds to its own. What neighbours share is worked out once."""

    def __init__(self, job: Job) -> None:
        self._field = functools.cache(functools.partial(_field, job))
        self._source = functools.lru_cache(_KEPT_SOURCES)(self._new_source)

    def source(self, values: tuple[PathValue, ...], own_names: Container[str]) -> ArraySource:
        """Return a source of these values. A file's own field takes the place of a key=value folder's."""
        for name, _, _, is_partition in values:
            if name in own_names and not is_partition:
                raise SourceError(
                    f"it has a field '{name}', and so does the pattern. Give {{{name}}} another name."
                )
        return self._source(*[value for value in values if value.name not in own_names])

    def _new_source(self, *values: PathValue) -> ArraySource:
        fields, constants = {}, {}
        for value in values:
            example = value.text and ("0" if _NUMBER.fullmatch(value.text) else "text")  # Typed alike.
            field = fields[value.name] = self._field(value.name, example, value.whole, value.is_partition)
            constants[value.name] = Constant(field.dtype, _parsed(value, field.dtype))
        return ContiguousSource(ContiguousFields("", 0, {}, constants), fields)


def _field(job: Job, name: str, text: str | None, whole: bool, is_partition: bool) -> Field:
    dtype = _dtype(PathValue(name, text, whole, is_partition), job)
    return PlaceholderField(dtype, (), _ABOUT_BYTES, optional=text is None, whole=whole)


def stored_fields(fields: Mapping[str, Field]) -> dict[str, Field]:
    """Leave out the fields that a path has added."""
    return {name: field for name, field in fields.items() if not isinstance(field, PlaceholderField)}


def partitions_in(folder: str) -> dict[str, str | None]:
    """Read the key=value folders of a relative path, as Hive, Spark and pyarrow write them."""
    pairs = (name.partition("=") for name in folder.split("/"))
    return {
        unquote(key): None if text == _NULL_PARTITION else unquote(text)
        for key, equals, text in pairs
        if key and equals
    }


def is_whole(text: str, bits: int) -> bool:
    return bool(_WHOLE.fullmatch(text)) and -(2 ** (bits - 1)) <= int(text) < 2 ** (bits - 1)


def _are_integers(texts: Collection[str], bits: int) -> bool:
    """Tell whether texts can be stored as integers, and stay distinct: 1 and 01 cannot."""
    return all(is_whole(text, bits) for text in texts) and len(set(map(int, texts))) == len(texts)


def _dtype(value: PathValue, job: Job) -> str:
    """Choose a value's type: by the recipe, else as the dataset began, else by the values of all files."""
    recipe = job.recipe
    features = recipe.features_from(value.name)
    if asked := [spec.dtype for spec in features.values() if spec.dtype]:
        numbers = [np.dtype(dtype).kind for dtype in asked if dtype not in TEXT_DTYPES]
        return "string" if not numbers else "float64" if {"f", "c"}.intersection(numbers) else "int64"
    weights = recipe.weights
    is_binned = weights and weights.bins and recipe.is_label(value.name) and not value.whole
    is_quantity = is_binned or not {*recipe.targets, weights.times if weights else None}.isdisjoint(features)
    if is_quantity and not (value.is_partition and value.whole) and _NUMBER.fullmatch(value.text or "0"):
        return "float64"
    if not value.is_partition and not recipe.is_label(value.name):
        return "string"
    bits, whole = 32 if value.is_partition else 64, value.whole
    for stored in job.existing.features if job.existing else ():
        if stored.name in features:
            whole = not stored.is_text and (value.text is None or value.whole)
    return f"int{bits}" if whole else "string"


def _parsed(value: PathValue, dtype: str) -> str | float | None:
    text = value.text
    if text is None or dtype == "string":
        return text
    if dtype != "float64" and is_whole(text, 64):
        return int(text)
    if dtype == "float64" and _NUMBER.fullmatch(text):
        return float(text)
    kind = "a number" if dtype == "float64" else "a whole number"
    raise SourceError(f"its path gives '{value.name}' the value '{text}', not {kind}. Leave out the `dtype`.")
