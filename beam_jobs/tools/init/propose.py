"""What a few of the files show about the recipe that would fit them all."""

import contextlib
import functools
import math
import os
import re
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from beam_jobs.tools.init.label import Guess, LabelValues, guess_label, label_values, likely_label
from beam_jobs.tools.init.layout import Layout, find_layout, with_classes
from beam_jobs.tools.init.leftovers import unexplained_files
from beam_jobs.tools.init.partners import content_of
from beam_jobs.tools.init.peek import field_names
from shardwright.errors import ShardwrightError, SourceError, listed
from shardwright.example.schema import NUMBER_DTYPES, TEXT_DTYPES, Shape
from shardwright.io import storage
from shardwright.tfrecord.framing import RECORD_BYTES
from transforms.checks.arrays import about_groups, about_one_sample, doubt_about_arrays
from transforms.checks.file_kinds import is_one_sample, is_table, named_format
from transforms.checks.names import MASK_NAMES, PICTURE_TARGETS, common_folder, names_a_target
from transforms.core.context import Job
from transforms.core.errors import BadFileError, catch_file_errors
from transforms.core.files import InputFile
from transforms.explode.feature_type import TIME_DTYPES, FeatureType
from transforms.explode.layout import feature_types
from transforms.read.features import LACKS_SAMPLE_AXIS, choice_of, propose_features
from transforms.read.list_files import find_sources
from transforms.read.open_input import open_input
from transforms.read.selection import Selection
from transforms.read.views import View
from transforms.recipe.model import Recipe
from transforms.recipe.splits import is_training
from transforms.recipe.weights import WeightsSpec
from transforms.sources import registry
from transforms.sources.api import ArraySource, Field, common_shape
from transforms.sources.registry import detect_format

_FILES_LOOKED_AT = 20
_MOST_SURVEYED, _MOST_BYTES_SURVEYED = 500, 1 << 30
_FOLDER = "folder"  # The placeholder for the folder that holds a file.
_YOLO_COLUMNS = 5
_SPLIT_NAMES = ("split", "subset")
_SHORTEST_SERIES = 16
_UNLIKE = "not alike in all files"
_LONGEST_TILE = 128
_TILE_BY_RANK = {2: 256, 3: 64}
_FRACTIONS = {"train": 0.8, "validation": 0.2}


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
        """Tell whether the shapes differ in a way that the recipe has to allow."""
        are_apart = all(each.variable_shape for each in self.types)
        return len({each.shape for each in self.types}) > 1 and not are_apart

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
    layout: Layout
    explode: Any = None  # As in a recipe, if the default does not fit.
    why_explode: str = ""
    label: str | None = None
    why_label: str = ""
    label_values: list[LabelValues] = field(default_factory=list)  # Of each file that was looked at.
    is_label_given: bool = False
    looked_at: int = 0
    bad_files: list[str] = field(default_factory=list)
    features: dict[str, ProposedFeature] = field(default_factory=dict)
    others: dict[str, Field] = field(default_factory=dict)  # With a problem, or without the sample axis.
    guesses: dict[str, set[Any]] = field(default_factory=dict)
    inner_splits: list[str] = field(default_factory=list)  # From the names of arrays.
    holds_records: bool = False
    doubts: list[str] = field(default_factory=list)  # For the user to check or answer.
    undecided: list[str] = field(
        default_factory=list
    )  # `convert` refuses the recipe until these are answered.
    lacking: dict[str, list[str]] = field(default_factory=dict)  # By path: the usual columns that it has not.
    is_regression: bool = False  # Whatever its values, the label holds no classes.

    @property
    def recipe(self) -> Recipe:
        return self.with_label(self.layout.recipe(**({"explode": self.explode} if self.explode else {})))

    def with_label(self, recipe: Recipe) -> Recipe:
        if self.is_regression:
            return recipe
        weights = WeightsSpec(label=as_named(self.label)) if self.label else None
        return recipe.model_copy(update={"weights": weights})

    @property
    def is_nameless(self) -> bool:
        return self.guesses.get("source.csv.header") == {False}

    @property
    def series(self) -> list[str]:
        """List the columns to store as one vector: many measurements without names, beside the label."""
        others = [name for name in self.features if name != self.label]
        are_plain = all(
            self.features[n].dtypes == ["float64"] and not self.features[n].optional for n in others
        )
        is_at_an_end = self.label in [*self.features][:1] + [*self.features][-1:]
        return (
            others
            if self.is_nameless and is_at_an_end and are_plain and len(others) >= _SHORTEST_SERIES
            else []
        )

    @property
    def has_classes(self) -> bool:
        are_classes = not self.is_regression and all(values.are_classes for values in self.label_values)
        return bool(self.label) and (self.is_label_given or are_classes)

    @property
    def is_sorted(self) -> bool:
        """Tell whether samples of one class follow each other, in files or from file to file."""
        return self.has_classes and all(values.are_sorted for values in self.label_values)

    @property
    def path_splits(self) -> list[str]:
        return sorted({file.split for file in self.layout.listing.files if file.split})

    @property
    def splits(self) -> dict[str, Any] | None:
        """Return the recipe's `splits`. Samples are divided only where it is clear what stays together."""
        if self.path_splits:
            return self.layout.keys.get("splits")
        if self.inner_splits:
            return {"names": self.inner_splits}
        if self.split_column:
            return {"column": as_named(self.split_column)}
        source, names = self.layout.keys["source"], self.layout.placeholders
        if "groups" in source and names and names[-1] != self.label:
            return {"fractions": _FRACTIONS, "by": names[-1] if len(self.layout.paths) == 1 else "file"}
        if isinstance(self.explode, dict) and "case" in names:
            return {"fractions": _FRACTIONS, "by": "case"}
        return {"fractions": _FRACTIONS} if self.holds_records else None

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
    proposal = Proposal(find_layout(inputs), label=label, is_label_given=bool(label))
    proposal.lacking = _lacking_columns(proposal.layout)
    _settle_source(proposal)
    _settle_samples(proposal, label)
    recipe = proposal.recipe
    if (
        recipe.source.files and proposal.label and proposal.path_splits
    ):  # One may do without the label's file.
        proposal.layout.listing = find_sources(recipe)
    proposal.bad_files = [file.path for file in proposal.layout.listing.files if file.problem]
    for file, source in _some_sources(proposal, recipe):
        with catch_file_errors(file, Job(recipe)):
            _add(proposal, file, source, recipe)
    if proposal.is_nameless and any(each.problem == _UNLIKE for each in proposal.others.values()):
        raise ShardwrightError(
            "the files have different numbers of columns, and no header tells which belong together. "
            "Give them a header, or convert them apart."
        )
    _leave_out_inexact(proposal)
    _answer_doubts(proposal)
    label_is_in_path = proposal.label in proposal.layout.placeholders and not proposal.layout.used
    proposal.undecided += unexplained_files(
        proposal.layout, has_label=bool(proposal.label) and not label_is_in_path
    )
    return proposal


def _lacking_columns(layout: Layout) -> dict[str, list[str]]:
    """Find the few tables of a split that lack columns which all its others have."""
    files = [file for file in layout.listing.files if is_table(file.path) and not file.partners]
    files = [file for file in files if file.split is None or is_training(file.split)]
    if (
        len(files) < 4
        or sum(file.stamp.size for file in files) > _MOST_BYTES_SURVEYED
        or files[_MOST_SURVEYED:]
    ):
        return {}
    names = {file.path: found for file in files if (found := field_names(file.path))}
    usual, count = Counter(names.values()).most_common(1)[0] if names else (frozenset(), 0)
    if 4 * count < 3 * len(files):
        return {}
    return {
        path: sorted(usual - own) for path, own in names.items() if own < usual and 2 * len(own) >= len(usual)
    }


def _answer_doubts(proposal: Proposal) -> None:
    """Run the checks of `convert`. Answer those about stray files and what a sample is, and note the rest."""

    def recipe() -> Recipe:
        keys = {"explode": proposal.explode, "splits": proposal.splits}
        return proposal.with_label(proposal.layout.recipe(**{k: v for k, v in keys.items() if v}))

    for doubt in () if proposal.layout.loaded else find_sources(recipe()).doubts:
        lines = [each.keys.get("source", {}).get("leave_out") for each in doubt.readings]
        if patterns := next(filter(None, lines), None):
            source = proposal.layout.keys["source"]
            source["leave_out"] = [*source.get("leave_out", ()), *patterns]
            proposal.doubts.append(f"{doubt.finding} `source.leave_out` says that this is meant.")
        else:
            proposal.doubts.append(str(doubt))
    with _first_source(proposal, final := recipe()) as (file, source):
        selections = propose_features(source.fields, final, file.split).selections
        found = doubt_about_arrays(choice_of(source.fields, selections, final, file.location))
    if found and list(found.readings[0].keys) == ["explode"] and not proposal.explode:
        proposal.explode, proposal.why_explode = found.readings[0].keys["explode"], found.finding
    elif found:
        proposal.doubts.append(f"{file.path}: {found}")


def as_named(name: str) -> str:
    """Spell a field's name for a recipe, where {split} would be replaced and letter case is overlooked."""
    return name.replace("{split}", "{Split}")


def _some_sources(proposal: Proposal, recipe: Recipe) -> Generator[tuple[InputFile, ArraySource], None, None]:
    """Open files from all over the listing. Those that fail are noted, unless all do."""
    listing = proposal.layout.listing
    job = Job(proposal.with_label(recipe), input_folders=listing.folders)  # A label can settle a header.
    files = [file for file in listing.files if not (file.problem or file.path in proposal.lacking)]
    files = files or listing.files
    files = sorted(files, key=lambda file: not recipe.needs_labels(file.split))  # The others may have less.
    some, errors = files[:: math.ceil(len(files) / _FILES_LOOKED_AT)], []
    proposal.looked_at = len(some)
    for file in some:
        try:
            with catch_file_errors(file, job):
                source = open_input(file, job)
        except BadFileError as error:
            errors.append(error)
            proposal.bad_files.append(file.path)
        else:
            with source:
                yield file, source
    if len(errors) == len(some):
        raise errors[0]


@contextlib.contextmanager
def _first_source(proposal: Proposal, recipe: Recipe) -> Iterator[tuple[InputFile, ArraySource]]:
    with contextlib.closing(_some_sources(proposal, recipe)) as sources:
        file, source = next(sources)
        with catch_file_errors(file, Job(recipe)):
            yield file, source


def _settle_source(proposal: Proposal) -> None:
    """Add what the first file shows to the source: its groups, and its packing."""
    recipe, settings = proposal.layout.recipe(), dict[str, Any]()
    with _first_source(proposal, recipe) as (file, source):
        fields, format = source.fields, detect_format(file.location)
        proposal.holds_records = format == "tfrecord"
        if registry.formats()[format].list_groups and not recipe.source.files:
            selections = propose_features(fields, recipe, file.split).selections
            if doubt := about_groups(choice_of(fields, selections, recipe, file.location)):
                settings = doubt.readings[0].keys["source"]
    if settings:
        proposal.layout = proposal.layout.with_source(**settings)


def _settle_samples(proposal: Proposal, label: str | None) -> None:
    """Decide what a sample is, and where its label lies."""
    keys = list(proposal.layout.recipe().source.files)
    fields = _settle_partners(proposal, label, keys) if keys else _settle_single_files(proposal, label)
    if not proposal.explode and (tiles := _needed_tiles(fields)):
        proposal.explode = {"tiles": tiles, "edge": "pad"}
        proposal.why_explode = "a row is too large for one record"


def _settle_single_files(proposal: Proposal, label: str | None) -> Mapping[str, Field]:
    """Look for the label among the first file's fields, and then in the path."""
    recipe = proposal.layout.recipe()
    with _first_source(proposal, recipe) as (file, source):
        fields = source.fields
        selections = propose_features(fields, recipe, file.split).selections
        is_own = label and (label in selections[0].features or View(fields, None).find(as_named(label)))
        choice = choice_of(fields, selections, recipe, file.location)
        if is_own and (own_label := View(fields, None).find(as_named(label or ""))):
            features = {**choice.features, own_label: own_label}
            choice = replace(choice, recipe=proposal.with_label(recipe), label=own_label, features=features)
        if about_one_sample(choice):
            proposal.explode, proposal.why_explode = "file", "or `rows`, if a file holds many samples"
        is_whole = bool(proposal.explode)
        names = [n for n in fields if not fields[n].hidden] if is_whole else list(selections[0].features)
        own = [name for name in names if name in fields and name not in proposal.layout.placeholders]
        lacking = _lacking_in_a_split(proposal.layout, file, own)
        is_nameless = source.guesses.get("source.csv.header") is False
        if not label:
            guess = guess_label(source, own if is_nameless else names, lacking, may_be_mask=is_whole)
            guess = guess if guess.label else _label_beside_files(proposal.layout, source, own) or guess
            if not guess.label and is_nameless:
                guess = Guess(likely_label(proposal.layout.placeholders, may_be_mask=False), "")
            proposal.label, proposal.why_label = guess
    name = label or "label"
    may_be_in_path = not is_own and (label or not proposal.label) and re.fullmatch(r"[^\W\d]\w*", name)
    if may_be_in_path and name not in fields and (found := with_classes(proposal.layout, name)):
        classes = sorted(
            {v.text or "" for file in found.listing.files for v in file.values if v.name == name}
        )
        proposal.layout, proposal.label = found, name
        proposal.why_label = f"the paths give {listed(classes, 5)}"
    return fields


def _label_beside_files(layout: Layout, source: ArraySource, names: Sequence[str]) -> Guess | None:
    """Take the only column of a table that names files, or else the folder that the files lie in."""
    joins, ids = layout.keys["source"].get("join", ()), [spec["from"] for spec in layout.loaded.values()]
    columns = [name for name in names if (name not in ids if ids else name.partition("/")[0] in joins)]
    if len(columns) == 1 and len(ids) < 2 and not source.fields[columns[0]].shape[1:]:
        return Guess(columns[0], "it is the only column beside the files' names")
    if joins and not columns and _FOLDER in layout.placeholders:
        return Guess(_FOLDER, "the files lie in folders")
    return None


def _lacking_in_a_split(layout: Layout, training: InputFile, names: list[str]) -> list[str]:
    """List the names in a training file that the first file of another split lacks."""
    firsts = {
        f.split: f.path for f in reversed(layout.listing.files) if f.split != training.split and not f.group
    }
    others = [found for found in map(field_names, firsts.values()) if found]
    return [name for name in names if any(name not in found for found in others)]


def _settle_partners(proposal: Proposal, label: str | None, keys: list[str]) -> Mapping[str, Field]:
    """Take the last partner for the label, and cut volumes and their masks into tiles."""
    with _first_source(proposal, proposal.layout.recipe(explode="file")) as (file, source):
        fields = {name: each for name, each in source.fields.items() if not each.hidden}
    own = [name for name in fields if name.partition("/")[0] == keys[-1]]
    file_patterns = proposal.layout.keys["source"]["files"]
    start = len(common_folder(list(file_patterns.values()))[0])
    targets = [key for key in keys[1:] if names_a_target(key) or names_a_target(file_patterns[key][start:])]
    is_named = keys[-1] in targets and (len(targets) == 1 or keys[-1].startswith("label"))
    named = (
        own[0]
        if is_named and len(own) == 1
        else None
        if targets[1:]
        else likely_label(fields, may_be_mask=True)
    )
    if not named and len(own) == _YOLO_COLUMNS and own[0].endswith("/column_1"):
        named = own[0]
    proposal.label = (
        label or named or (_label_beside_files(proposal.layout, source, list(fields)) or Guess(None)).label
    )
    if (
        not label
        and proposal.label == keys[-1]
        and is_one_sample(file.partners[-1])
        and keys[-1] not in MASK_NAMES
    ):
        content = content_of(file.partners[-1])
        proposal.is_regression = keys[-1] in PICTURE_TARGETS or (
            content.pixels is not None and not content.is_mask
        )
    proposal.why_label = "by its name" if proposal.label else ""
    mask = fields[keys[-1]].shape if keys[-1] in fields else ()
    formats = set(map(named_format, (file.location, *file.partners)))
    shapes = [each.shape for each in fields.values() if each.shape]
    channels_last = all(shape[: len(mask)] == mask for shape in shapes)
    is_mask = len(mask) in _TILE_BY_RANK and (channels_last or all(mask in (s, s[1:]) for s in shapes))
    is_by_case = "case" in proposal.layout.placeholders
    is_picture = len(set(mask)) == 1 or (len(mask) == 2 and keys[-1] in MASK_NAMES)
    if is_mask and proposal.label and formats & {"tiff", "nifti"}:
        tiles = [min(length or 1, _TILE_BY_RANK[len(mask)]) for length in mask]
        proposal.explode = {"tiles": tiles if channels_last else [None, *tiles], "edge": "pad"}
        proposal.why_explode = "or `file`, for whole volumes"
    elif is_mask and is_by_case and "image" not in formats and is_picture:
        proposal.explode, proposal.why_explode = "file", "or `rows`, if a file holds many samples"
    return fields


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


def _add(proposal: Proposal, file: InputFile, source: ArraySource, recipe: Recipe) -> None:
    selections, left_out, _ = propose_features(source.fields, recipe, file.split)
    for key, value in source.guesses.items():
        proposal.guesses.setdefault(key, set()).add(tuple(value) if isinstance(value, list) else value)
    for name, why in left_out.items():
        proposal.others[name] = replace(
            source.fields[name], problem=None if why == LACKS_SAMPLE_AXIS else why
        )
    proposal.inner_splits = [selection.split for selection in selections if selection.split]
    if (label := selections[0].label) and label not in selections[0].absent:
        proposal.label = label
        proposal.label_values.append(label_values(source, selections[0].features[label].field))
    proposal.features = proposal.features or {
        name: _proposed(name, selections[0], file, source) for name in selections[0].features
    }
    for name in sorted(selections[0].features.keys() - proposal.features.keys() - proposal.others.keys()):
        array = source.fields[selections[0].features[name].field]
        proposal.others[name] = replace(array, problem=_UNLIKE)
    for selection in selections:
        types = feature_types(selection, source.fields, recipe)
        for name, known in list(proposal.features.items()):
            if name in selection.absent:
                continue
            if name not in types or (known.types and len(types[name].shape) != len(known.shape)):
                del proposal.features[name]
                proposal.others[name] = Field(known.dtypes[0], known.shape, 0, problem=_UNLIKE)
            elif types[name] not in known.types:
                known.types.append(types[name])
    are_in_files = proposal.features.keys() - selections[0].placeholders
    if not are_in_files or (proposal.label and proposal.label not in proposal.features):
        raise SourceError("its arrays are unlike those of the files before it. Convert them apart.")


def _proposed(name: str, selection: Selection, file: InputFile, source: ArraySource) -> ProposedFeature:
    origin = selection.features[name]
    array = source.fields[origin.field]
    is_text = array.dtype in TEXT_DTYPES and len(array.shape) == 1 and bool(array.shape[0])
    holds_paths = is_text and _names_a_file(source, origin.field, file)
    return ProposedFeature(
        name if selection.split != file.split else origin.field, [], origin.per_file, holds_paths
    )


def _names_a_file(source: ArraySource, name: str, file: InputFile) -> bool:
    (cell,) = source.read({name: "string"}, (slice(0, 1),))[name].values.to_pylist()
    path = os.path.join(storage.parent(file.location), os.fsdecode(cell))
    return b"\0" not in cell and os.path.isfile(path)


def _needed_tiles(fields: Mapping[str, Field]) -> list[int] | None:
    """Choose tiles for an array whose rows are too large for a record."""
    for array in fields.values():
        if not array.hidden and array.shape and array.nbytes // max(1, array.shape[0] or 0) > RECORD_BYTES:
            return [min(length or 1, _LONGEST_TILE) for length in array.shape]
    return None
