"""One schema for all files of a run, and the files that do not fit it."""

from collections.abc import Sequence
from dataclasses import replace

from shardwright.errors import SourceError
from shardwright.example.schema import Label
from shardwright.format.manifest import AllowedWidening
from transforms.core.context import ExistingDataset, Job
from transforms.core.errors import WIDENING_HINT, BadFile, SchemaMismatch, catch_file_errors
from transforms.explode.feature_type import EXTENT_KEY, FeatureType, Schema, difference
from transforms.explode.one_hot import is_one_hot
from transforms.read.open_file import SourceRef
from transforms.recipe.model import Recipe
from transforms.sources.base import PARSED_DTYPES

# Each distinct set of forms, and the files that have it.
_Groups = list[tuple[dict[str, FeatureType], list[SourceRef]]]


def merge_schemas(sources: Sequence[SourceRef], job: Job, bad_files: list[BadFile]) -> Schema:
    """Where files disagree, the form that most of them have counts as right."""
    groups = _group(sources)
    if job.existing and job.existing.features:
        return _fit_to_earlier(groups, job.existing, job, bad_files)
    if not groups:
        return Schema((), None, None)
    merged, (model, *_) = groups[0]
    for forms, files in groups[1:]:
        if (both := _merged(merged, forms)) is not None:
            merged = both
        else:
            clashes = [name for name in merged if name in forms and not merged[name].merged(forms[name])]
            _refuse(files, SourceError(difference(forms, merged, clashes, model.file.path)), job, bad_files)
    return Schema.of(merged, job.recipe, _label(sources, model, job.recipe))


def schema_warnings(sources: Sequence[SourceRef], schema: Schema) -> list[str]:
    """Where the one schema takes values for something else than their owner may expect."""
    warnings = []
    groups = _group(sources)
    for name in (feature.name for feature in schema.features if feature.dtype == "string"):
        forms = [(forms[name].dtypes, files[0].file.path) for forms, files in groups]
        text = [path for dtypes, path in forms if dtypes == ("string",)]
        # A column that fits every type has no values.
        numbers = [path for dtypes, path in forms if 1 < len(dtypes) < len(PARSED_DTYPES)]
        if text and numbers:
            warnings.append(
                f"{text[0]}: '{name}' has text here, so it is stored as text for all files, though "
                f"{numbers[0]} has numbers. Give the feature a `dtype` to have the first such cell reported."
            )
    evidence = [found for source in sources for found in source.one_hot]
    if schema.label and not schema.label.one_hot and evidence and all(found.binary for found in evidence):
        warnings.append(
            f"the label '{schema.label.feature}' holds only 0 and 1 but is not one-hot throughout, so each "
            "element is counted as the class 0 or 1. Set weights.one_hot to true or false to decide."
        )
    return warnings


def leeway_of(sources: Sequence[SourceRef], existing: ExistingDataset | None) -> dict[str, AllowedWidening]:
    """What the schema does not show: the other dtypes that hold all files so far, and if shapes may vary.

    A commit records it, so that a later run knows whether a rebuild would help without opening old files.
    """
    every = [forms for forms, _ in _group(sources)] + ([_earlier_forms(existing)] if existing else [])
    leeway = {}
    for name, first in every[0].items() if every else ():
        forms = [other[name] for other in every if name in other]
        dtypes = [dtype for dtype in first.dtypes if all(dtype in form.dtypes for form in forms)]
        elastic = all(form.elastic for form in forms)
        if elastic or len(dtypes) > 1 or first.counted:
            leeway[name] = AllowedWidening(dtypes, elastic, first.counted)
    return leeway


def _earlier_forms(existing: ExistingDataset) -> dict[str, FeatureType]:
    forms = {}
    for f in existing.features:
        if not (existing.label and existing.label.stored_as == f.name):
            leeway = existing.leeway.get(f.name, AllowedWidening([f.dtype], False))
            forms[f.name] = FeatureType(
                tuple(leeway.dtypes), f.shape, f.optional, leeway.elastic, leeway.counted
            )
    return forms


def _merged(ours: dict[str, FeatureType], theirs: dict[str, FeatureType]) -> dict[str, FeatureType] | None:
    if ours.keys() != theirs.keys():
        return None
    both = {name: merged for name, form in ours.items() if (merged := form.merged(theirs[name]))}
    return both if len(both) == len(ours) else None


def _group(sources: Sequence[SourceRef]) -> _Groups:
    groups: dict[frozenset[tuple[str, FeatureType]], tuple[dict[str, FeatureType], list[SourceRef]]] = {}
    has_samples = any(arrays.grid.count for source in sources for arrays in source.arrays)
    for source in sources:
        for arrays, forms in zip(source.arrays, source.forms, strict=True):
            if arrays.grid.count or not has_samples:  # An empty array says little about its type.
                groups.setdefault(frozenset(forms.items()), (forms, []))[1].append(source)
    return sorted(groups.values(), key=lambda group: -len(group[1]))


def _fit_to_earlier(groups: _Groups, existing: ExistingDataset, job: Job, bad_files: list[BadFile]) -> Schema:
    widest = _earlier_forms(existing)  # What a rebuild would come to.
    features = {feature.name: feature for feature in existing.features if feature.name in widest}
    fixed = {
        name: FeatureType((f.dtype,), f.shape, f.optional, counted=widest[name].counted)
        for name, f in features.items()
    }
    misfits = []
    for forms, files in groups:
        clashes = [name for name, form in forms.items() if name in fixed and not form.fits(fixed[name])]
        if clashes or forms.keys() != features.keys():
            reason = difference(
                forms, fixed, clashes, f"the dataset, which began with {existing.first_source},"
            )
            misfits.append((forms, files, reason.replace(",.", ".")))
        else:
            fixed |= {name: replace(fixed[name], optional=True) for name in forms if forms[name].optional}
            widest = _merged(widest, forms) or widest
    for forms, files, reason in misfits:
        # A numbered task rebuilds only its own part, which leaves the schema as it is.
        wider = _merged(widest, forms) if job.task is None else None
        _refuse(
            files,
            SchemaMismatch(f"{reason} {WIDENING_HINT}") if wider else SourceError(reason),
            job,
            bad_files,
        )
        widest = wider or widest
    return Schema.of(fixed, job.recipe, existing.label)


def _refuse(sources: list[SourceRef], error: SourceError, job: Job, bad_files: list[BadFile]) -> None:
    for source in sources:
        with catch_file_errors(source.file, job, bad_files):
            raise error


def _label(sources: Sequence[SourceRef], model: SourceRef, recipe: Recipe) -> Label | None:
    weights, selection = recipe.weights, model.arrays[0].selection
    if weights is None or selection.label is None:
        return None
    evidence = [found for source in sources for found in source.one_hot]
    is_padded = (
        recipe.tiles and recipe.tiles.edge == "pad" and not selection.features[selection.label].per_file
    )
    return Label(
        feature=selection.label,
        scheme=weights.scheme,
        beta=weights.beta,
        split=weights.split,
        scope=weights.scope,
        one_hot=is_one_hot(evidence) if weights.one_hot is None else weights.one_hot,
        column=weights.column,
        stored_as=weights.feature,
        extent_key=EXTENT_KEY if is_padded and not weights.feature else None,
    )
