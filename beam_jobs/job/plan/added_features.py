"""Lets a recipe gain a feature that a dataset's sources lack. It is optional from then on."""

from dataclasses import replace

from beam_jobs.job.plan.changes import compare
from beam_jobs.job.plan.recipe_record import record_of
from beam_jobs.job.request import Request
from shardwright.errors import SourceError
from shardwright.format.snapshot import Snapshot
from transforms.core.context import Job
from transforms.recipe.model import Recipe

_SOURCES_ASKED = 8  # Evenly spread, from the oldest to the newest.


def with_added_features(request: Request, dataset: Snapshot) -> Request:
    """Mark the features that are optional in this dataset, and note those that this run can add to it."""
    specs = request.recipe.features or {}
    recorded, stored = dataset.head.recipe.get("features", {}), {feature.name for feature in dataset.features}
    optional = {name for name in specs if recorded.get(name, {}).get("optional")}
    new = specs.keys() - stored - set(request.recipe.supervision)
    added = {name for name in new if specs[name].optional}
    if unsure := new - added:
        lacking = _lacking(_marked(request.recipe, optional | new), request, dataset)
        optional |= {name for name in unsure if any(name in absent for absent in lacking)}
        added |= {name for name in unsure if all(name in absent for absent in lacking)}
    if not optional | added:
        return request
    recipe = _marked(request.recipe, optional | added)
    return replace(request, recipe=recipe, record=record_of(recipe), added_features=frozenset(added))


def _marked(recipe: Recipe, names: set[str]) -> Recipe:
    specs = {
        name: spec.model_copy(update={"optional": True}) if name in names else spec
        for name, spec in (recipe.features or {}).items()
    }
    return recipe.model_copy(update={"features": specs})


def _lacking(recipe: Recipe, request: Request, dataset: Snapshot) -> list[tuple[str, ...]]:
    """Open some of the dataset's sources that are still there, and list the features that each one lacks."""
    from transforms.read.features import propose_features
    from transforms.read.open_input import open_input

    found = compare(request.listing, dataset.each_source).found
    files = [found[key] for key in dataset.source_column("key") if key in found]
    places = {(len(files) - 1) * step // (_SOURCES_ASKED - 1) for step in range(_SOURCES_ASKED) if files}
    job, lacking = Job(recipe, input_folders=request.listing.folders), list[tuple[str, ...]]()
    for file in (files[place] for place in sorted(places)):
        try:
            with open_input(file, job) as source:
                lacking += (
                    each.absent for each in propose_features(source.fields, recipe, file.split).selections
                )
        except SourceError:  # The recipe no longer fits it, so more has changed.
            lacking.append(())
    return lacking
