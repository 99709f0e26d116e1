"""One schema for all files of a run, and the files that do not fit it."""

from collections.abc import Sequence
from dataclasses import replace

from shardwright.errors import SourceError
from shardwright.format.manifest import AllowedWidening
from transforms.core.context import ExistingDataset, Job
from transforms.core.errors import BadFile, SchemaMismatch, as_bad_file
from transforms.explode.batch import SampleBatch
from transforms.explode.feature_type import FeatureType, Schema, difference
from transforms.explode.label import label_of
from transforms.explode.one_hot import Evidence
from transforms.sources.base import PARSED_DTYPES

# Each distinct set of types, and the files that have it.
TypeGroups = list[tuple[dict[str, FeatureType], list[SampleBatch]]]


def group_by_types(batches: Sequence[SampleBatch]) -> TypeGroups:
    """Group the batches, with the types that most files have first."""
    groups: dict[frozenset[tuple[str, FeatureType]], tuple[dict[str, FeatureType], list[SampleBatch]]] = {}
    has_samples = any(batch.layout.grid.count for batch in batches)
    for batch in batches:
        if batch.layout.grid.count or not has_samples:  # An empty array says little about its type.
            groups.setdefault(frozenset(batch.layout.types.items()), (batch.layout.types, []))[1].append(
                batch
            )
    return sorted(groups.values(), key=lambda group: -sum(len(batch.numbers) for batch in group[1]))


def merge_schemas(
    groups: TypeGroups, one_hot: Sequence[Evidence], job: Job, bad_files: list[BadFile]
) -> Schema:
    """Merge the files' types into one schema. Where they disagree, what most files have counts as right."""
    if job.existing and job.existing.features:
        return _fit_to_existing(groups, job.existing, job, bad_files)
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
    return Schema.of(merged, job.recipe, label_of(merged, one_hot, model.layout.selection, job.recipe))


def schema_warnings(groups: TypeGroups, evidence: Sequence[Evidence], schema: Schema) -> list[str]:
    """Warn where the one schema takes values for something else than their owner may expect."""
    warnings = []
    for name in (feature.name for feature in schema.features if feature.dtype == "string"):
        types = [(types[name].dtypes, files[0].path) for types, files in groups]
        text = [path for dtypes, path in types if dtypes == ("string",)]
        # A column that fits every type has no values.
        numbers = [path for dtypes, path in types if 1 < len(dtypes) < len(PARSED_DTYPES)]
        if text and numbers:
            warnings.append(
                f"{text[0]}: '{name}' has text here, so it is stored as text for all files, though "
                f"{numbers[0]} has numbers. Give the feature a `dtype` to have the first such cell reported."
            )
    if schema.label and not schema.label.one_hot and evidence and all(found.binary for found in evidence):
        warnings.append(
            f"the label '{schema.label.feature}' holds only 0 and 1 but is not one-hot throughout, so each "
            "element is counted as the class 0 or 1. Set weights.one_hot to true or false to decide."
        )
    return warnings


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
    if ours.keys() != theirs.keys():
        return None
    both = {
        name: merged for name, feature_type in ours.items() if (merged := feature_type.merged(theirs[name]))
    }
    return both if len(both) == len(ours) else None


def _fit_to_existing(
    groups: TypeGroups, existing: ExistingDataset, job: Job, bad_files: list[BadFile]
) -> Schema:
    widest = _existing_types(existing)  # What a rebuild would come to.
    features = {feature.name: feature for feature in existing.features if feature.name in widest}
    fixed = {
        name: FeatureType((f.dtype,), f.shape, f.optional, counted=widest[name].counted)
        for name, f in features.items()
    }
    mismatches = []
    for types, files in groups:
        clashes = [
            name
            for name, feature_type in types.items()
            if name in fixed and not feature_type.fits(fixed[name])
        ]
        if clashes or types.keys() != features.keys():
            reason = difference(
                types, fixed, clashes, f"the dataset, which began with {existing.first_source},"
            )
            mismatches.append((types, files, reason.replace(",.", ".")))
        else:
            fixed |= {name: replace(fixed[name], optional=True) for name in types if types[name].optional}
            widest = _merged(widest, types) or widest
    for types, files, reason in mismatches:
        # A numbered task rebuilds only its own part, which leaves the schema as it is.
        wider = _merged(widest, types) if job.task is None else None
        error = (
            SchemaMismatch(f"{reason} A wider schema takes --overwrite.") if wider else SourceError(reason)
        )
        bad_files += (as_bad_file(each.file, error) for batch in files for each in batch.files.load())
        widest = wider or widest
    return Schema.of(fixed, job.recipe, existing.label)
