"""Checks that a feature means the same in all files of a run, and in the dataset that they are added to."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from shardwright.errors import SourceError
from shardwright.format.meaning import NO_MEANING, Axis, Labels, Meaning, conflict, merged, other_context
from transforms.checks.doubt import completed, flow_yaml, ignoring_meaning
from transforms.core.context import Job
from transforms.core.errors import SchemaMismatch
from transforms.read.features import propose_features
from transforms.read.open_input import open_input
from transforms.read.samples import FeatureSource, Selection
from transforms.recipe.csv import DEFAULT_MISSING
from transforms.recipe.features import FeatureSpec
from transforms.recipe.model import Recipe
from transforms.sources.api import Field
from transforms.sources.registry import formats, formats_by_name

# For each name and meaning: the path of the first file that has it, and the numbers of all that do.
FilesByMeaning = dict[tuple[str, Meaning], tuple[str, list[int]]]

_FIRST_RULES_WITH_MEANINGS = 3
_LINES_FOR_STORED_VALUES = {
    "unpacked": "`source: {decode: false}`",
    "unsigned": "`source: {decode: false}`",
    "palette colours": "the feature's `from: indices`, `from: KEY/indices` for a partner, or `load: indices`",
    "all image series": "the feature's `from: series/0`",
}
_DATES = re.compile(r".* since [^(]*")  # Another calendar follows in brackets.
_SKIPPING_KEYS = ("skip_lines", "header", "skip_after_header", "skip_footer")


def shared_meanings(selection: Selection, fields: Mapping[str, Field], recipe: Recipe) -> dict[str, Meaning]:
    """Return what other files must agree with, for each feature and each operand of an expression."""
    key = {selection.key.field: selection.key} if isinstance(selection.key, FeatureSource) else {}
    found = {}
    for name, source in (*selection.features.items(), *selection.operands.items(), *key.items()):
        field = fields[source.field]
        if field.meaning is NO_MEANING or {name, source.field} & set(recipe.ignore_meaning):
            continue
        spec = (recipe.features or {}).get(name)
        if (meaning := _shared(source, field, spec.shape if spec else None, recipe)) != NO_MEANING:
            found[source.field if name in found and selection.features[name] != source else name] = meaning
    return found


def check_decoding(fields: Mapping[str, Field], job: Job) -> None:
    """Refuse to append values that the release which began the dataset would have read differently."""
    if not job.existing or job.existing.reading_rules >= _FIRST_RULES_WITH_MEANINGS:
        return
    source = job.recipe.source
    for name, field in fields.items():
        is_unpacked = field.meaning.decoding in ("unpacked", "unsigned")
        was_asked_for = is_unpacked and source.decode and "decode" in source.model_fields_set
        if field.meaning.decoding and not was_asked_for:
            line = _LINES_FOR_STORED_VALUES.get(field.meaning.decoding)
            other = f", or keep the stored values with {line}" if line else ""
            raise SchemaMismatch(
                f"'{name}' is now read as {field.meaning.decoding}, which the release that began this "
                f"dataset did not do. Convert all files alike with --rebuild{other}."
            )


def merge_meanings(
    found: Sequence[FilesByMeaning], features: Sequence[str], job: Job, misfits: dict[int, SourceError]
) -> dict[str, Meaning]:
    """Merge the meanings of all files, and add those that conflict to `misfits`, by their numbers.

    The dataset's meaning counts as right or, in a new dataset, the one that most files have.
    """
    meanings = _of_the_dataset(job) if any(found) else {}
    # Each meaning that was accepted, with who has it, so that a message names a file that really differs.
    accepted = {name: [(meaning, "the dataset")] for name, meaning in meanings.items()}
    for name, meaning, path, numbers in _most_common_first(found):
        others = accepted.setdefault(name, [])
        clashes = name in meanings and conflict(meaning, meanings[name], "")
        if clashes and (other := next((each for each in others if conflict(meaning, *each)), None)):
            message = _about_conflict(name, meaning, path, *other, job.recipe)
            misfits |= dict.fromkeys(numbers, SourceError(completed([message], job.recipe, features)))
        elif (both := merged(meanings.get(name, meaning), meaning)) != meanings.get(name):
            meanings[name] = both
            others.append((meaning, path))
    return meanings


def _about_conflict(name: str, ours: Meaning, path: str, theirs: Meaning, other: str, recipe: Recipe) -> str:
    """Say how a file differs from another, and give the recipe line for each reading."""
    key, own, their = other_context(ours, theirs) or ("", "", "")
    ignored = key if key and " " not in key else name
    if key in _SKIPPING_KEYS:
        return (
            f"`source.csv.{key}` leaves out {own} here, and {their} in {other}. Give all files the same "
            f"lines around their data. {ignoring_meaning('If none of those lines is a sample', recipe, key)}"
        )
    finding = f"'{name}' {conflict(ours, theirs, other)}."
    if key.startswith(("the cell ", "the number ")):  # Of a CSV column.
        column = ((recipe.features or {}).get(name) or FeatureSpec()).source or name
        types = f"`source.csv.types: {{{flow_yaml(column.rpartition('/')[2])}: %s}}`"
        same = types % "number" if "number" in key else f"`source.csv.missing: {flow_yaml(DEFAULT_MISSING)}`"
        return f"{finding} Set {types % 'text'} to keep each cell as it is written, or else {same}."
    fix = "Make the files alike, or convert them apart."
    if " has the axes " in finding and _can_move_channels(path, other):
        fix = "To put the channels last in all files, write `source: {channels_last: true}`."
    if " units " in finding and all(_DATES.fullmatch(each.units or "") for each in (ours, theirs)):
        fix = f"For one unit, write `features: {{{name}: {{from: {name}/datetime}}, ...}}`."
    return f"{finding} {fix} {ignoring_meaning('If they do mean the same', recipe, ignored)}"


def _can_move_channels(*paths: str) -> bool:
    return any("channels_last" in formats()[name].options for path in paths for name in formats_by_name(path))


def _of_the_dataset(job: Job) -> dict[str, Meaning]:
    """Return the recorded meanings. For a dataset that is older than those, look into one of its sources."""
    existing = job.existing
    if existing is None or existing.meanings or existing.reading_rules >= _FIRST_RULES_WITH_MEANINGS:
        return dict(existing.meanings) if existing else {}
    if file := existing.earlier_file:
        # A number that no file of the run has, since it names files in scratch.
        with contextlib.suppress(SourceError), open_input(file._replace(number=-1), job) as source:
            for selection in propose_features(source.fields, job.recipe, file.split).selections:
                return shared_meanings(selection, source.fields, job.recipe)
    return {}


def _most_common_first(found: Sequence[FilesByMeaning]) -> Iterator[tuple[str, Meaning, str, list[int]]]:
    total: FilesByMeaning = {}
    for part in found:
        for key, (path, numbers) in part.items():
            total.setdefault(key, (path, []))[1].extend(numbers)
    for key, files in sorted(total.items(), key=lambda item: -len(item[1][1])):
        yield *key, *files


def _shared(
    source: FeatureSource, field: Field, declared: Sequence[int | None] | None, recipe: Recipe
) -> Meaning:
    """Leave out what rightly differs between files: their place, and which samples they hold."""
    axes = field.meaning.axes
    free = set(source.axes)
    if source.per_file and len(axes) > 1 and not axes[0].is_channels:
        free.add(0)  # The rows of a whole table.
    if declared and len(declared) <= len(axes):
        free |= {axis for axis, n in enumerate(declared, len(axes) - len(declared)) if n is None}

    def labels_of(number: int, axis: Axis) -> Labels | None:
        labels, is_free = axis.labels, number in free
        if labels is None or (number in source.axes and not source.tile_axes(recipe)):
            return None
        if labels.order in ("ascending", "descending") and (is_free or not axis.is_channels):
            return Labels("", "", (), labels.order) if labels.first[1:] else None
        return None if is_free else labels

    shared = tuple(replace(axis, labels=labels_of(number, axis)) for number, axis in enumerate(axes))
    own = field.meaning
    context = tuple(pair for pair in own.context if pair[0] not in recipe.ignore_meaning)
    return Meaning(shared, own.units, colours=own.colours, palette=own.palette, context=context)
