"""One schema for all files of a run, and the files that do not fit it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from shardwright.errors import ShardwrightError, SourceError, UsageError, did_you_mean, listed
from shardwright.example.columns import as_numpy, pc
from shardwright.example.schema import Missing
from shardwright.format.manifest import AllowedWidening
from transforms.checks.doubt import completed
from transforms.core.context import ExistingDataset, Job
from transforms.core.errors import BadFile, SchemaMismatch, as_bad_file
from transforms.explode.channels import with_settled_channels
from transforms.explode.feature_type import FeatureType, Schema, difference
from transforms.explode.file_reader import FileReader, FileSamples, SampleBatch
from transforms.explode.label import Evidence, label_of
from transforms.recipe.model import Recipe
from transforms.sources.api import PARSED_DTYPES

_NUMBER_OR_EMPTY = r"^\s*([-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?)?\s*$"

# Each distinct set of types, and the files that have it.
TypeGroups = list[tuple[dict[str, FeatureType], list[SampleBatch]]]


def group_by_types(batches: Sequence[SampleBatch]) -> TypeGroups:
    """Group the batches: first those that lack no label, and of those the types that most files have."""
    groups: dict[frozenset[tuple[str, FeatureType]], tuple[dict[str, FeatureType], list[SampleBatch]]] = {}
    has_samples = any(batch.layout.grid.count for batch in batches)
    for batch in batches:
        if batch.layout.grid.count or not has_samples:  # An empty array says little about its type.
            groups.setdefault(frozenset(batch.layout.types.items()), (batch.layout.types, []))[1].append(
                batch
            )
    return sorted(
        groups.values(),
        key=lambda group: (
            len(group[1][0].layout.selection.absent),
            -sum(len(each.numbers) for each in group[1]),
        ),
    )


def with_absent_features(groups: TypeGroups, existing: ExistingDataset | None) -> TypeGroups:
    """Give the files that lack a label, target or optional feature its type from the others."""
    known = {name: own for types, _ in reversed(groups) for name, own in types.items()}
    known |= _existing_types(existing) if existing else {}
    completed = []
    for types, batches in groups:
        absent = batches[0].layout.selection.absent
        if unknown := [name for name in absent if name not in known]:
            raise ShardwrightError(
                f"{batches[0].path}: there is no array or column for '{unknown[0]}' in any file."
                f"{did_you_mean(unknown[0], types)} It has: {listed(types, 50)}."
            )
        completed.append((types | {name: replace(known[name], optional=True) for name in absent}, batches))
    return completed


def without_blank_labels(batches: list[SampleBatch], job: Job) -> list[SampleBatch]:
    """Apply `missing: drop` to the files whose label is wholly empty, unless it is so in all their split."""
    if not (job.recipe.weights and job.recipe.weights.missing == "drop"):
        return batches
    selections = [batch.layout.selection for batch in batches if batch.layout.grid.count]
    labelled = {each.split for each in selections if each.label not in each.absent}
    labelled |= (
        {split for split, counts in job.existing.class_counts.items() if counts} if job.existing else set()
    )
    return [
        batch
        for batch in batches
        if not batch.layout.selection.has_blank_label or batch.layout.selection.split not in labelled
    ]


def lacking_answers(batch: SampleBatch, recipe: Recipe) -> tuple[str, ...]:
    """List what a batch's files lack, but for the features that any file may lack."""
    return tuple(name for name in batch.layout.selection.absent if not _is_optional(name, recipe))


def _is_optional(name: str, recipe: Recipe) -> bool:
    return bool(recipe.features and name in recipe.features and recipe.features[name].optional)


def partly_labelled(batches: Sequence[SampleBatch], job: Job) -> Iterator[BadFile]:
    """Name the files that would leave a split with its label or target in only some of its samples."""
    # What each split lacks, and which file says so.
    lacking: dict[str | None, tuple[tuple[str, ...], str]] = {}
    existing, lacks = job.existing, partial(lacking_answers, recipe=job.recipe)
    for batch in sorted(batches, key=lambda batch: len(lacks(batch))):
        if batch.layout.grid.count:
            lacking.setdefault(batch.layout.selection.split, (lacks(batch), batch.path))
    for batch in batches:
        selection = batch.layout.selection
        if selection.split is None or not batch.layout.grid.count:
            continue
        absent, other = lacking[selection.split]
        if existing and existing.shard_counts.get(selection.split):
            optional = [f.name for f in existing.features if f.optional]
            absent, other = tuple(name for name in lacks(batch) if name in optional), "the dataset"
            if existing.label and (label := existing.label.feature) in optional:
                unlabelled = not existing.class_counts.get(selection.split)
                absent = (*(name for name in absent if name != label), *([label] if unlabelled else []))
        if differing := sorted(set(absent) ^ set(lacks(batch))):
            error = SourceError(
                f"it {'has' if differing[0] in absent else 'lacks'} '{differing[0]}', unlike {other} in the "
                f"split {selection.split}. Give it to all files of the split or to none."
            )
            yield from (as_bad_file(each.file, error) for each in batch.files.load())


def merge_schemas(
    groups: TypeGroups,
    one_hot: Sequence[Evidence],
    nodata: Mapping[str, Missing],
    job: Job,
    bad_files: list[BadFile],
) -> Schema:
    """Merge the files' types into one schema. Where they disagree, what most files have counts as right."""
    if job.existing and job.existing.features:
        return _fit_to_existing(groups, nodata, job.existing, job, bad_files)
    if not groups:
        return Schema((), None, None)
    merged, (model, *_) = groups[0]
    for types, files in groups[1:]:
        if (both := _merged(merged, types)) is not None:
            merged = both
        else:
            clashes = [name for name in merged if name in types and not merged[name].merged(types[name])]
            error = SourceError(difference(types, merged, clashes, model.path))
            bad_files += (as_bad_file(each.file, error) for batch in files for each in batch.files.load())
    bad_files += () if bad_files else list(_stray_text(groups, merged, job.recipe))
    if unknown := [name for name in job.recipe.inputs or () if name not in merged]:
        raise UsageError(
            f"`inputs` names '{unknown[0]}', which is no feature.{did_you_mean(unknown[0], merged)} "
            f"They are: {listed(merged, 50)}."
        )
    merged = {name: _settled(own, nodata.get(name)) for name, own in merged.items()}
    label = label_of(merged, one_hot, model.layout, job.recipe)
    return Schema.of(merged, job.recipe, label, unlabelled=_lack_the_label(groups))


def _settled(own: FeatureType, nodata: Missing | None) -> FeatureType:
    holds_numbers = own.dtypes[0].startswith(("int", "uint", "float"))
    return with_settled_channels(replace(own, missing=nodata) if nodata and holds_numbers else own)


def _lack_the_label(groups: TypeGroups) -> bool:
    selections = (batches[0].layout.selection for _, batches in groups)
    return any(selection.label in selection.absent for selection in selections)


def _stray_text(groups: TypeGroups, merged: dict[str, FeatureType], recipe: Recipe) -> Iterator[BadFile]:
    """Name the files whose text would turn a column into text that has numbers in at least as many files."""
    named: set[int] = set()
    for name in (name for name, own in merged.items() if own.dtypes == ("string",)):
        own = [(types[name].dtypes, batch) for types, batches in groups if name in types for batch in batches]
        text = [batch for dtypes, batch in own if dtypes == ("string",)]
        # A column that fits every type has no values.
        numbers = [batch for dtypes, batch in own if 1 < len(dtypes) < len(PARSED_DTYPES)]
        if not numbers or sum(len(b.numbers) for b in text) > sum(len(b.numbers) for b in numbers):
            continue
        for each in (each for batch in text for each in batch.files.load()):
            if each.file.number not in named and (cell := _first_word(each, name)):
                named.add(each.file.number)
                message = (
                    f"{cell}, and {numbers[0].path} has only numbers there. Correct it or, if the column is "
                    f"text, write `features: {{{name}: {{dtype: string}}, ...}}`."
                )
                yield as_bad_file(each.file, SourceError(completed([message], recipe, list(merged))))


def _first_word(samples: FileSamples, name: str) -> str | None:
    """Describe a feature's first cell that is no number. Codes such as 007 are numbers that stay text."""
    if (source := samples.layout.selection.features.get(name)) is None:
        return None
    request, grid = (source, "string"), samples.layout.grid
    with contextlib.closing(FileReader(samples)) as reader:
        for start, stop in grid.blocks(0, grid.count):
            column = reader.read([request], start, stop)[request]
            is_number = as_numpy(pc.match_substring_regex(column.values, _NUMBER_OR_EMPTY))
            if not is_number.all():
                element = int(is_number.argmin())
                place = reader.locate(start + int(column.offsets.searchsorted(element, "right")) - 1)
                word = column.values[element].as_py().decode(errors="replace")
                return f"{place}: '{name}' holds {word[:60]!r}"
    return None


def allowed_widening(groups: TypeGroups, existing: ExistingDataset | None) -> dict[str, AllowedWidening]:
    """Find the other dtypes that hold all files so far, and whether their shapes may vary.

    A commit records it, so that a later run knows whether a rebuild would help without opening old files.
    """
    every = [types for types, _ in groups] + ([_existing_types(existing)] if existing else [])
    leeway = {}
    for name, first in every[0].items() if every else ():
        types = [other[name] for other in every if name in other]
        dtypes = [
            dtype for dtype in first.dtypes if all(dtype in feature_type.dtypes for feature_type in types)
        ]
        variable_shape = all(feature_type.variable_shape for feature_type in types)
        if variable_shape or len(dtypes) > 1 or first.counted:
            leeway[name] = AllowedWidening(dtypes, variable_shape, first.counted)
    return leeway


def _existing_types(existing: ExistingDataset) -> dict[str, FeatureType]:
    types = {}
    for f in existing.features:
        if not (existing.label and existing.label.stored_as == f.name):
            leeway = existing.leeway.get(f.name, AllowedWidening([f.dtype], False))
            types[f.name] = FeatureType(
                tuple(leeway.dtypes), f.shape, f.optional, leeway.elastic, leeway.counted
            )
    return types


def _merged(ours: dict[str, FeatureType], theirs: dict[str, FeatureType]) -> dict[str, FeatureType] | None:
    ours, theirs = _with_absent_keys(ours, theirs), _with_absent_keys(theirs, ours)
    if ours.keys() != theirs.keys():
        return None
    both = {
        name: merged for name, feature_type in ours.items() if (merged := feature_type.merged(theirs[name]))
    }
    return both if len(both) == len(ours) else None


def _with_absent_keys(ours: dict[str, FeatureType], theirs: dict[str, FeatureType]) -> dict[str, FeatureType]:
    """Between TFRecord files, add as optional the keys that only the other one has."""
    if not any(own.encoding for own in ours.values()):
        return ours
    return ours | {n: replace(t, optional=True) for n, t in theirs.items() if t.encoding and n not in ours}


def _fit_to_existing(
    groups: TypeGroups,
    nodata: Mapping[str, Missing],
    existing: ExistingDataset,
    job: Job,
    bad_files: list[BadFile],
) -> Schema:
    widest = _existing_types(existing)  # What a rebuild would come to.
    features = {feature.name: feature for feature in existing.features if feature.name in widest}
    fixed = {
        name: FeatureType(
            (f.dtype,),
            f.shape,
            f.optional,
            False,
            widest[name].counted,
            f.encoding,
            f.channel_axis,
            f.is_input,
            f.channel_count,
            f.missing,
        )
        for name, f in features.items()
    }
    added: dict[str, FeatureType] = {}
    for name, own in (item for types, _ in groups for item in types.items()):
        if name not in fixed and _is_optional(name, job.recipe):
            added[name] = added.setdefault(name, own).merged(own) or added[name]
    added = {name: _settled(replace(own, optional=True), nodata.get(name)) for name, own in added.items()}
    fixed, widest = fixed | added, widest | added
    mismatches = []
    for types, files in groups:
        clashes = [
            name
            for name, feature_type in types.items()
            if name in fixed and not feature_type.fits(fixed[name])
        ]
        if clashes or types.keys() != fixed.keys():
            reason = difference(
                types, fixed, clashes, f"the dataset, which began with {existing.first_source},"
            )
            mismatches.append((types, files, reason.replace(",.", ".")))
        else:
            fixed |= {name: replace(fixed[name], optional=True) for name in types if types[name].optional}
            widest = _merged(widest, types) or widest
    for types, files, reason in mismatches:
        # A numbered task rebuilds only its own part, which leaves the schema as it is.
        placeholders = files[0].layout.selection.placeholders & widest.keys()
        # The values in all paths are typed anew by a rebuild.
        retyped = widest | {name: types[name] for name in placeholders}
        wider = _merged(retyped, types) if job.task is None else None
        error = (
            SchemaMismatch(f"{reason} A wider schema takes --overwrite.") if wider else SourceError(reason)
        )
        bad_files += (as_bad_file(each.file, error) for batch in files for each in batch.files.load())
        widest = wider or widest
    label = existing.label
    unlabelled = _lack_the_label(groups) or bool(label and features[label.feature].optional)
    return Schema.of(fixed, job.recipe, label, unlabelled=unlabelled)
