"""One schema for all files of a run, and the files that do not fit it."""

from collections.abc import Sequence
from dataclasses import replace

from shardwright.errors import SourceError
from shardwright.schema import Label
from transforms.describing import SourceRef
from transforms.faults import Fault, Misfit, blamed_on
from transforms.forms import EXTENT_KEY, Form, Schema, difference
from transforms.job import Earlier, Job
from transforms.recipe import Recipe

# Each distinct set of forms, and the files that have it.
_Groups = list[tuple[dict[str, Form], list[SourceRef]]]


def merge_schemas(sources: Sequence[SourceRef], job: Job, faults: list[Fault]) -> Schema:
    """Where files disagree, the form that most of them have counts as right."""
    groups = _group(sources)
    if job.earlier and job.earlier.features:
        return _fit_to_earlier(groups, job.earlier, job, faults)
    merged, (model, *_) = groups[0]
    for forms, files in groups[1:]:
        both = {name: form.merged(forms[name]) for name, form in merged.items() if name in forms}
        clashes = [name for name, form in both.items() if form is None]
        if clashes or forms.keys() != merged.keys():
            _refuse(files, SourceError(difference(forms, merged, clashes, model.file.path)), job, faults)
        else:
            merged = {name: form for name, form in both.items() if form}
    return Schema.of(merged, job.recipe, _label(sources, model, job.recipe))


def _group(sources: Sequence[SourceRef]) -> _Groups:
    groups: dict[frozenset[tuple[str, Form]], tuple[dict[str, Form], list[SourceRef]]] = {}
    has_samples = any(arrays.grid.count for source in sources for arrays in source.arrays)
    for source in sources:
        for arrays, forms in zip(source.arrays, source.forms, strict=True):
            if arrays.grid.count or not has_samples:  # An empty array says little about its type.
                groups.setdefault(frozenset(forms.items()), (forms, []))[1].append(source)
    return sorted(groups.values(), key=lambda group: -len(group[1]))


def _fit_to_earlier(groups: _Groups, earlier: Earlier, job: Job, faults: list[Fault]) -> Schema:
    stored_as = earlier.label and earlier.label.stored_as
    features = {feature.name: feature for feature in earlier.features if feature.name != stored_as}
    fixed = {name: Form((f.dtype,), f.shape, f.optional) for name, f in features.items()}
    for forms, files in groups:
        clashes = [name for name, form in forms.items() if name in features and not form.fits(features[name])]
        if not clashes and forms.keys() == features.keys():
            fixed |= {
                name: replace(fixed[name], optional=True) for name, form in forms.items() if form.optional
            }
            continue
        reason = difference(forms, fixed, clashes, f"the dataset, which began with {earlier.first_source},")
        reason = reason.replace(",.", ".")
        widens = forms.keys() == features.keys() and all(
            forms[name].elastic
            or len(forms[name].dtypes) > 1
            or features[name].dtype in ("bool", "int64", "float64")
            for name in clashes
        )
        _refuse(
            files,
            Misfit(f"{reason} A wider schema takes --overwrite.") if widens else SourceError(reason),
            job,
            faults,
        )
    return Schema.of(fixed, job.recipe, earlier.label)


def _refuse(sources: list[SourceRef], error: SourceError, job: Job, faults: list[Fault]) -> None:
    for source in sources:
        with blamed_on(source.file, job, faults):
            raise error


def _label(sources: Sequence[SourceRef], model: SourceRef, recipe: Recipe) -> Label | None:
    weights, selection = recipe.weights, model.arrays[0].selection
    if weights is None or selection.label is None:
        return None
    looks = [source.one_hot for source in sources if source.one_hot is not None]
    is_padded = (
        recipe.tiles and recipe.tiles.edge == "pad" and not selection.features[selection.label].per_file
    )
    return Label(
        feature=selection.label,
        scheme=weights.scheme,
        beta=weights.beta,
        split=weights.split,
        scope=weights.scope,
        one_hot=bool(looks and all(looks)) if weights.one_hot is None else weights.one_hot,
        column=weights.column,
        stored_as=weights.feature,
        extent_key=EXTENT_KEY if is_padded and not weights.feature else None,
    )
