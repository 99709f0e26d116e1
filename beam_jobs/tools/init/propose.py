"""What a few of the files show about the recipe that would fit them all."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardwright import limits
from shardwright.errors import ShardwrightError, SourceError
from shardwright.example.schema import NUMBER_DTYPES, TEXT_DTYPES, Shape
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import catch_file_errors
from transforms.explode.feature_type import TIME_DTYPES
from transforms.read.features import LACKS_SAMPLE_AXIS, Selection, left_out, select
from transforms.read.list_files import InputFile, list_sources
from transforms.recipe.load import load_recipe
from transforms.recipe.model import Recipe
from transforms.sources.base import Field, ReadOptions, Source, common_shape
from transforms.sources.formats import open_source

_FILES_LOOKED_AT = 20
_LABEL_NAMES = ("label", "labels", "y", "target", "targets", "class", "classes", "mask")
_SPLIT_NAMES = ("split", "subset")
_LONGEST_TILE = 128


@dataclass
class Found:
    """A feature, as all the files that were looked at have it."""

    source: str
    dtypes: list[str]
    shape: Shape
    fits: set[str]  # The dtypes that the job can give all files without a cast.
    varies: bool = False  # Between files, which the recipe has to allow.
    optional: bool = False
    per_file: bool = False
    holds_paths: bool = False

    @property
    def cast(self) -> str | None:
        """The dtype that makes the files alike, if they need one and it changes no value."""
        if self.fits or any(dtype.startswith(TIME_DTYPES) for dtype in self.dtypes):
            return None
        if any(dtype in TEXT_DTYPES for dtype in self.dtypes):
            return "bytes" if set(self.dtypes) <= set(TEXT_DTYPES) else None
        widest = np.result_type(*self.dtypes)
        rounds = widest.kind in "fc" and not {"int64", "uint64"}.isdisjoint(self.dtypes)
        return None if rounds or widest.name not in NUMBER_DTYPES else widest.name


@dataclass
class Look:
    paths: list[str]
    files: int
    looked_at: int
    label: str | None = None
    features: dict[str, Found] = field(default_factory=dict)
    others: dict[str, Field] = field(default_factory=dict)  # With a problem, or without the sample axis.
    guesses: dict[str, set[Any]] = field(default_factory=dict)
    splits: list[str] = field(default_factory=list)
    tiles: list[int] | None = None

    @property
    def likely_label(self) -> str | None:
        return next((name for name in self.features if name.lower() in _LABEL_NAMES), None)

    @property
    def split_column(self) -> str | None:
        return next(
            (
                name
                for name, found in self.features.items()
                if name.lower() in _SPLIT_NAMES
                and found.dtypes[0] in TEXT_DTYPES
                and not (found.shape or found.optional)
            ),
            None,
        )


def look_at(inputs: Sequence[str], label: str | None) -> Look:
    recipe = load_recipe(None, {"source.path": list(inputs), "weights": label and {"label": label}})
    listing = list_sources(recipe)
    listing.require_matches()
    some = listing.files[:: math.ceil(len(listing.files) / _FILES_LOOKED_AT)]
    look = Look(recipe.source.path, len(listing.files), len(some))
    for file in some:
        options = ReadOptions(allowed_folders=(storage.parent(file.path), *listing.folders))
        with catch_file_errors(file, Job(recipe), []), open_source(file.path, None, options) as source:
            if file is some[0] and (tiles := _needed_tiles(source.fields)):
                look.tiles = tiles
                recipe = load_recipe(recipe, {"explode": {"tiles": tiles, "edge": "pad"}})
            _add(look, file, source, recipe)
    _leave_out_inexact(look)
    return look


def _leave_out_inexact(look: Look) -> None:
    for name, found in list(look.features.items()):
        if found.fits or found.cast:
            continue
        has_time = any(dtype.startswith(TIME_DTYPES) for dtype in found.dtypes)
        choice = (
            "give them one type and unit in a loader" if has_time else "list it with a `dtype` of your choice"
        )
        why = f"it is {' or '.join(found.dtypes)}, and no cast is sure to be exact. To take it, {choice}."
        del look.features[name]
        if name == look.label or not look.features:
            raise ShardwrightError(f"the files differ in '{name}': {why}")
        look.others[name] = Field(found.dtypes[0], found.shape, 0, problem=why)


def _add(look: Look, file: InputFile, source: Source, recipe: Recipe) -> None:
    selections = select(source.fields, recipe, None)
    is_first = not look.features
    for key, value in source.guesses.items():
        look.guesses.setdefault(key, set()).add(tuple(value) if isinstance(value, list) else value)
    for name, why in left_out(source.fields, selections, recipe).items():
        look.others[name] = replace(source.fields[name], problem=None if why == LACKS_SAMPLE_AXIS else why)
    look.splits = [selection.split for selection in selections if selection.split]
    look.label = selections[0].label
    if is_first:
        look.features = {
            name: _found(name, selections[0], file, source, look) for name in selections[0].features
        }
    for selection in selections:
        for name, known in list(look.features.items()):
            if name not in selection.features or not _merge(
                known, _found(name, selection, file, source, look)
            ):
                del look.features[name]
                look.others[name] = Field(known.dtypes[0], known.shape, 0, problem="not alike in all files")
    if not look.features or (look.label and look.label not in look.features):
        raise SourceError("its arrays are unlike those of the files before it. Convert them apart.")


def _found(name: str, selection: Selection, file: InputFile, source: Source, look: Look) -> Found:
    choice = selection.features[name]
    array = source.fields[choice.field]
    lead = look.tiles or []
    shape = array.shape if choice.per_file else (*lead, *array.shape[max(1, len(lead)) :])
    is_text = array.dtype in TEXT_DTYPES and len(array.shape) == 1 and bool(array.shape[0])
    return Found(
        source=name if selection.split else choice.field,
        dtypes=[array.dtype],
        fits=set(array.candidate_dtypes or [array.dtype]),
        shape=shape,
        optional=array.optional,
        per_file=choice.per_file,
        holds_paths=is_text and not look.features and _names_a_file(source, choice.field, file),
    )


def _merge(known: Found, other: Found) -> bool:
    """False if no recipe makes the two alike."""
    if len(known.shape) != len(other.shape):
        return False
    known.varies |= known.shape != other.shape
    known.shape = common_shape(known.shape, other.shape)
    known.fits &= other.fits
    known.optional |= other.optional
    known.dtypes = list(dict.fromkeys([*known.dtypes, *other.dtypes]))
    return True


def _names_a_file(source: Source, name: str, file: InputFile) -> bool:
    (cell,) = source.read({name: "string"}, (slice(0, 1),))[name].values.to_pylist()
    path = os.path.join(storage.parent(file.path), os.fsdecode(cell))
    return b"\0" not in cell and os.path.isfile(path)


def _needed_tiles(fields: Mapping[str, Field]) -> list[int] | None:
    """Tiles for an array whose rows are too large for a record."""
    for array in fields.values():
        if (
            not array.hidden
            and array.shape
            and array.nbytes // max(1, array.shape[0] or 0) > limits.RECORD_BYTES
        ):
            return [min(length or 1, _LONGEST_TILE) for length in array.shape]
    return None
