"""Resolves each `columns(first, last)` to names once, so that it means the same columns in every file."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardwright.errors import ShardwrightError, listed
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.files import InputFile, current_stamp
from transforms.expressions import parse
from transforms.read.open_input import open_input
from transforms.read.views import views_of
from transforms.recipe.model import Recipe
from transforms.recipe.source import COLUMN_ORDER
from transforms.sources.formats import detect_format

_WITHOUT_ORDER = ("hdf5", "tfrecord")  # They list their arrays by the alphabet.
_MOST_TRIED = 20
_NUMBER = re.compile(r"(\d+)")


def with_column_ranges(job: Job) -> Job:
    """Return the job with the names that its `columns()` span: the dataset's, or else its first file's."""
    source = job.recipe.source
    if source.column_order or not (ranges := list(_ranges(job.recipe))):
        return job
    names = job.existing.guesses.get(COLUMN_ORDER) if job.existing else None
    if not names and job.existing and (first := _first_converted(job)):
        names = _resolved(ranges, first, job, as_stored=True)
        if names and names != _resolved(ranges, first, job):
            raise ShardwrightError(
                f"the dataset took {listed(names)} for columns(), by the alphabet. Use --rebuild."
            )
    names = names or next(filter(None, (_resolved(ranges, f, job) for f in job.files[:_MOST_TRIED])), ())
    return replace(job, recipe=job.recipe.model_copy(update={"source": source.with_column_order(names)}))


def _ranges(recipe: Recipe) -> Iterator[tuple[str, ...]]:
    texts = [*recipe.define.values(), *filter(None, [recipe.where])]
    nodes = [expression.root for expression in (*recipe.derived.values(), *map(parse, texts))]
    for node in nodes:
        nodes += node.operands
        if node.operation == "columns":
            yield node.settings


def _first_converted(job: Job) -> InputFile | None:
    """Find the file that a dataset began with, for one that has no record of its columns."""
    path = job.existing.first_source if job.existing else ""
    if not job.files or job.recipe.source.files or job.recipe.source.groups or not storage.exists(path):
        return None
    folder, _, name = path.rpartition("/")
    return job.files[0]._replace(root=folder, key=name, stamp=current_stamp(path))


def _resolved(
    ranges: Sequence[tuple[str, ...]], file: InputFile, job: Job, *, as_stored: bool = False
) -> list[str]:
    """List what the ranges span in a file. Nothing for a bad file, which the pipeline names."""
    recipe = job.recipe
    with contextlib.suppress(Exception), open_input(file, replace(job, scratch=None)) as source:
        view = views_of(source.fields, recipe, file.split)[0]
        ends = {found: end for each in ranges for end in each if (found := view.find(end))}
        usual = {found: name for name, found in view.own.items()} | ends
        names = [
            usual.get(found, found)
            for found, field in source.fields.items()
            if found in ends or not (found in view.foreign or field.hidden or field.problem)
        ]
        is_built_in = not recipe.source.has_user_code and not as_stored
        if is_built_in and (recipe.source.format or detect_format(file.location)) in _WITHOUT_ORDER:
            names = sorted(names, key=_natural) if names == sorted(names) else names
        spans = [range(names.index(first), names.index(last) + 1) for first, last in ranges]
        return [name for at, name in enumerate(names) if any(at in span for span in spans)] * all(spans)
    return []


def _natural(name: str) -> list[str | int]:
    """Order names by their numbers, so that t_2 comes before t_10."""
    return [int(part) if at % 2 else part for at, part in enumerate(_NUMBER.split(name))]
