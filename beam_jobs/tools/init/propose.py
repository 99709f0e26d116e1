"""What a few of the files show about the recipe that would fit them all."""

import contextlib
import math
import os
import re
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import yaml

from beam_jobs.tools.init.label import Guess, guess_label, label_values, likely_label
from beam_jobs.tools.init.layout import Layout, find_layout, with_classes
from beam_jobs.tools.init.leftovers import open_questions
from beam_jobs.tools.init.partners import content_of
from beam_jobs.tools.init.peek import field_names
from beam_jobs.tools.init.proposal import Proposal, ProposedFeature, as_named
from beam_jobs.tools.init.render import recipe_text
from shardwright.errors import ShardwrightError, SourceError, listed
from shardwright.example.schema import TEXT_DTYPES
from shardwright.io import storage
from shardwright.tfrecord.framing import RECORD_BYTES
from transforms.checks.arrays import about_groups, about_one_sample, doubt_about_arrays
from transforms.checks.file_kinds import is_one_sample, is_table, named_format
from transforms.checks.names import MASK_NAMES, PICTURE_TARGETS, common_folder, names_a_target
from transforms.core.context import Job
from transforms.core.errors import BadFileError, catch_file_errors
from transforms.core.files import InputFile
from transforms.explode.feature_type import TIME_DTYPES
from transforms.explode.layout import feature_types
from transforms.read.features import LACKS_SAMPLE_AXIS, choice_of, choose_features, propose_features
from transforms.read.list_files import find_sources
from transforms.read.open_input import open_input
from transforms.read.samples import Selection
from transforms.read.views import View
from transforms.recipe.load import load_recipe
from transforms.recipe.model import Recipe
from transforms.recipe.splits import is_training
from transforms.sources import registry
from transforms.sources.api import ArraySource, Field
from transforms.sources.registry import detect_format

_FILES_LOOKED_AT = 20
_MOST_SURVEYED, _MOST_BYTES_SURVEYED = 500, 1 << 30
_FOLDER = "folder"  # The placeholder for the folder that holds a file.
_YOLO_COLUMNS = 5
_UNLIKE = "not alike in all files"
_LONGEST_TILE = 128
_TILE_BY_RANK = {2: 256, 3: 64}
# Folders that only keep apart what came at different times.
_BATCH = re.compile(r"(?i)(.*[-_ ])?(batch|part|shard|chunk|fold|run|day|session)[-_ ]?\d+|\d{4}-?\d\d-?\d\d")


def look_at(inputs: Sequence[str], label: str | None) -> Proposal:
    """Work out a recipe for the files. What only the user can tell becomes a question in it."""
    layout = find_layout(inputs)
    proposal = Proposal(layout, label=label, is_label_given=bool(label), lacking=_lacking_columns(layout))
    try:
        _settle_source(proposal)
        _settle_samples(proposal, label)
        _settle_features(proposal)
    except BadFileError as error:
        if "`source" not in error.bad_file.reason and "files" not in layout.keys["source"]:
            raise  # No line of a recipe would help, and no guess of ours is to blame.
        return Proposal(layout, undecided=[str(error)])
    _check_listing(proposal)
    _check_first_file(proposal)
    proposal.undecided += open_questions(proposal.layout, proposal.label)
    return proposal


def _settle_features(proposal: Proposal) -> None:
    """Find the features that some files from all over the listing share."""
    recipe = proposal.recipe
    if recipe.source.files and proposal.label and proposal.path_splits:  # One may lack the label's file.
        proposal.layout.listing = find_sources(recipe)
    proposal.bad_files = [file.path for file in proposal.layout.listing.files if file.problem]
    for file, source in _some_sources(proposal, recipe):
        with catch_file_errors(file, Job(recipe)):
            _add(proposal, file, source, recipe)
    unlike = [name for name, each in proposal.others.items() if each.problem == _UNLIKE]
    if unlike and proposal.is_nameless:
        raise ShardwrightError(
            "the files have different numbers of columns, and no header tells which belong together. "
            "Give them a header, or convert them apart."
        )
    if len(unlike) > len(proposal.features) and not proposal.path_splits:
        proposal.undecided.append(
            f"The files share only {listed(proposal.features)}, and not {listed(unlike, 5)}. If they hold "
            "different things, name one kind in source.path, and add the others under source.join."
        )
    _leave_out_inexact(proposal)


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


def _check_listing(proposal: Proposal) -> None:
    """Note what `convert` would stop for in the names. Answer it where that changes no source."""
    recipe, source = _as_printed(proposal), proposal.layout.keys["source"]
    for doubt in () if proposal.layout.loaded else find_sources(recipe).doubts:
        lines = [each.keys.get("source", {}).get("leave_out") for each in doubt.readings]
        patterns = [*source.get("leave_out", ()), *next(filter(None, lines), ())]
        if any(lines) and proposal.layout.with_source(leave_out=patterns).paths == proposal.layout.paths:
            source["leave_out"] = patterns
            proposal.doubts.append(f"{doubt.finding} `source.leave_out` says that this is meant.")
        else:
            proposal.doubts.append(str(doubt))


def _check_first_file(proposal: Proposal) -> None:
    """Note what `convert` would stop for in a file. Answer it if it is about what a sample is."""
    with _first_source(proposal, recipe := _as_printed(proposal)) as (file, source):
        try:
            choose_features(source.fields, recipe, file.split, file.location)
        except SourceError as error:
            selections = propose_features(source.fields, recipe, file.split).selections
            doubt = doubt_about_arrays(choice_of(source.fields, selections, recipe, file.location))
            if doubt and list(doubt.readings[0].keys) == ["explode"] and not proposal.explode:
                proposal.explode, proposal.why_explode = doubt.readings[0].keys["explode"], doubt.finding
            else:
                proposal.doubts.append(f"{file.path}: {error}")


def _as_printed(proposal: Proposal) -> Recipe:
    return load_recipe(yaml.safe_load(recipe_text(replace(proposal, undecided=[]))))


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
    """Add what the first file shows to the source: its groups."""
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
        if label or not all(map(_BATCH.fullmatch, classes)):
            proposal.layout, proposal.label = found, name
            proposal.why_label = f"the paths give {listed(classes, 5)}"
    return fields


def _label_beside_files(layout: Layout, source: ArraySource, names: Sequence[str]) -> Guess | None:
    """Take the only column of a table that names files, or else the folder that the files lie in."""
    joins, ids = layout.keys["source"].get("join", ()), [spec["from"] for spec in layout.loaded.values()]
    columns = [name for name in names if (name not in ids if ids else name.partition("/")[0] in joins)]
    columns = [name for name in columns if not name.endswith("/column_1")]  # It numbers the lines of a list.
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
    layout, last = proposal.layout, keys[-1]
    with _first_source(proposal, layout.recipe(explode="file")) as (file, source):
        fields = {name: each for name, each in source.fields.items() if not each.hidden}
    if not label:
        named = _label_among_partners(layout.keys["source"]["files"], list(fields))
        guess = Guess(named, "by its name") if named else _label_beside_files(layout, source, list(fields))
        proposal.label, proposal.why_label = guess or Guess(None)
        if proposal.label == last and is_one_sample(file.partners[-1]) and last not in MASK_NAMES:
            content = content_of(file.partners[-1])
            proposal.is_regression = last in PICTURE_TARGETS or not (
                content.pixels is None or content.is_mask
            )
    mask = fields[last].shape if last in fields else ()
    formats = set(map(named_format, (file.location, *file.partners)))
    shapes = [each.shape for each in fields.values() if each.shape]
    channels_last = all(shape[: len(mask)] == mask for shape in shapes)
    is_mask = len(mask) in _TILE_BY_RANK and (channels_last or all(mask in (s, s[1:]) for s in shapes))
    is_picture = len(set(mask)) == 1 or (len(mask) == 2 and last in MASK_NAMES)
    if is_mask and proposal.label and formats & {"tiff", "nifti"}:
        tiles = [min(length or 1, _TILE_BY_RANK[len(mask)]) for length in mask]
        proposal.explode = {"tiles": tiles if channels_last else [None, *tiles], "edge": "pad"}
        proposal.why_explode = "or `file`, for whole volumes"
    elif is_mask and "case" in layout.placeholders and "image" not in formats and is_picture:
        proposal.explode, proposal.why_explode = "file", "or `rows`, if a file holds many samples"
    return fields


def _label_among_partners(patterns: Mapping[str, str], fields: Sequence[str]) -> str | None:
    """Name the label by the partners' names. Of several targets, only one that is called `label` counts."""
    _, *keys = patterns
    own = [name for name in fields if name.partition("/")[0] == keys[-1]]
    spelt = dict(zip(patterns, common_folder(list(patterns.values()))[1], strict=True))
    targets = [key for key in keys if names_a_target(key) or names_a_target(spelt[key])]
    if len(own) == 1 and keys[-1] in targets and (len(targets) == 1 or keys[-1].startswith("label")):
        return own[0]
    named = None if targets[1:] else likely_label(fields, may_be_mask=True)
    return named or (own[0] if len(own) == _YOLO_COLUMNS and own[0].endswith("/column_1") else None)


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
    proposal.hidden = proposal.hidden or [n for n, f in source.fields.items() if f.hidden and not f.problem]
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
