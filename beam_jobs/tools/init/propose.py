"""What a few of the files show about the recipe that would fit them all."""

import functools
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
from transforms.core.files import InputFile
from transforms.explode.feature_type import TIME_DTYPES, FeatureType
from transforms.explode.layout import feature_types
from transforms.read.features import LACKS_SAMPLE_AXIS, Selection, left_out, select
from transforms.read.list_files import list_sources
from transforms.recipe.load import load_recipe
from transforms.recipe.model import Recipe
from transforms.sources.base import Field, ReadOptions, Source, common_shape
from transforms.sources.formats import open_source

_FILES_LOOKED_AT = 20
_LABEL_NAMES = ("label", "labels", "y", "target", "targets", "class", "classes", "mask")
_SPLIT_NAMES = ("split", "subset")
_LONGEST_TILE = 128


@dataclass
class ProposedFeature:
    """A feature, as all the files that were looked at have it."""

    source: str
    types: list[FeatureType]  # Each distinct one, all of one rank.
    per_file: bool
    holds_paths: bool

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(each.dtypes[0] for each in self.types))

    @property
    def shape(self) -> Shape:
        return functools.reduce(common_shape, (each.shape for each in self.types))

    @property
    def varies(self) -> bool:
        return len({each.shape for each in self.types}) > 1

    @property
    def optional(self) -> bool:
        return any(each.optional for each in self.types)

    @property
    def needs_cast(self) -> bool:
        """Tell whether the job's own merging would refuse these types, once the recipe gives their shape."""
        merged: FeatureType | None = replace(self.types[0], shape=())
        for each in self.types:
            merged = merged and merged.merged(replace(each, shape=()))
        return merged is None

    @property
    def cast(self) -> str | None:
        """Return the dtype that makes the files alike, if they need one and it changes no value."""
        if not self.needs_cast or any(dtype.startswith(TIME_DTYPES) for dtype in self.dtypes):
            return None
        if any(dtype in TEXT_DTYPES for dtype in self.dtypes):
            return "bytes" if set(self.dtypes) <= set(TEXT_DTYPES) else None
        widest = np.result_type(*self.dtypes)
        rounds = widest.kind in "fc" and not {"int64", "uint64"}.isdisjoint(self.dtypes)
        return None if rounds or widest.name not in NUMBER_DTYPES else widest.name


@dataclass
class Proposal:
    paths: list[str]
    files: int
    looked_at: int
    label: str | None = None
    features: dict[str, ProposedFeature] = field(default_factory=dict)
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


def look_at(inputs: Sequence[str], label: str | None) -> Proposal:
    recipe = load_recipe(None, {"source.path": list(inputs), "weights": label and {"label": label}})
    listing = list_sources(recipe)
    listing.require_matches()
    some = listing.files[:: math.ceil(len(listing.files) / _FILES_LOOKED_AT)]
    proposal = Proposal(recipe.source.path, len(listing.files), len(some))
    for file in some:
        options = ReadOptions(allowed_folders=(storage.parent(file.path), *listing.folders))
        with catch_file_errors(file, Job(recipe)), open_source(file.path, None, options) as source:
            if file is some[0] and (tiles := _needed_tiles(source.fields)):
                proposal.tiles = tiles
                recipe = load_recipe(recipe, {"explode": {"tiles": tiles, "edge": "pad"}})
            _add(proposal, file, source, recipe)
    _leave_out_inexact(proposal)
    return proposal


def _leave_out_inexact(proposal: Proposal) -> None:
    for name, found in list(proposal.features.items()):
        if not found.needs_cast or found.cast:
            continue
        has_time = any(dtype.startswith(TIME_DTYPES) for dtype in found.dtypes)
        choice = (
            "give them one type and unit in a loader" if has_time else "list it with a `dtype` of your choice"
        )
        why = f"it is {' or '.join(found.dtypes)}, and no cast is sure to be exact. To take it, {choice}."
        del proposal.features[name]
        if name == proposal.label or not proposal.features:
            raise ShardwrightError(f"the files differ in '{name}': {why}")
        proposal.others[name] = Field(found.dtypes[0], found.shape, 0, problem=why)


def _add(proposal: Proposal, file: InputFile, source: Source, recipe: Recipe) -> None:
    selections = select(source.fields, recipe, None)
    for key, value in source.guesses.items():
        proposal.guesses.setdefault(key, set()).add(tuple(value) if isinstance(value, list) else value)
    for name, why in left_out(source.fields, selections, recipe).items():
        proposal.others[name] = replace(
            source.fields[name], problem=None if why == LACKS_SAMPLE_AXIS else why
        )
    proposal.splits = [selection.split for selection in selections if selection.split]
    proposal.label = selections[0].label
    proposal.features = proposal.features or {
        name: _proposed(name, selections[0], file, source) for name in selections[0].features
    }
    for selection in selections:
        types = feature_types(selection, source.fields, recipe)
        for name, known in list(proposal.features.items()):
            if name not in types or (known.types and len(types[name].shape) != len(known.shape)):
                del proposal.features[name]
                proposal.others[name] = Field(
                    known.dtypes[0], known.shape, 0, problem="not alike in all files"
                )
            elif types[name] not in known.types:
                known.types.append(types[name])
    if not proposal.features or (proposal.label and proposal.label not in proposal.features):
        raise SourceError("its arrays are unlike those of the files before it. Convert them apart.")


def _proposed(name: str, selection: Selection, file: InputFile, source: Source) -> ProposedFeature:
    origin = selection.features[name]
    array = source.fields[origin.field]
    is_text = array.dtype in TEXT_DTYPES and len(array.shape) == 1 and bool(array.shape[0])
    holds_paths = is_text and _names_a_file(source, origin.field, file)
    return ProposedFeature(name if selection.split else origin.field, [], origin.per_file, holds_paths)


def _names_a_file(source: Source, name: str, file: InputFile) -> bool:
    (cell,) = source.read({name: "string"}, (slice(0, 1),))[name].values.to_pylist()
    path = os.path.join(storage.parent(file.path), os.fsdecode(cell))
    return b"\0" not in cell and os.path.isfile(path)


def _needed_tiles(fields: Mapping[str, Field]) -> list[int] | None:
    """Choose tiles for an array whose rows are too large for a record."""
    for array in fields.values():
        if (
            not array.hidden
            and array.shape
            and array.nbytes // max(1, array.shape[0] or 0) > limits.RECORD_BYTES
        ):
            return [min(length or 1, _LONGEST_TILE) for length in array.shape]
    return None
