"""Resolves each `columns(first, last)` to names once, so that it means the same columns in every file."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from shardwright.errors import ShardwrightError, SourceError, listed
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.files import SMALL_FILE, InputFile, current_stamp
from transforms.expressions import parse
from transforms.read.derived import column_ranges
from transforms.read.open_input import open_input
from transforms.read.views import views_of
from transforms.recipe.model import Recipe
from transforms.recipe.source import COLUMN_ORDER
from transforms.sources.api import ArraySource, Format
from transforms.sources.common.streams import open_decompressed
from transforms.sources.registry import detect_format, format_named

_MOST_TRIED = 20
_NUMBER = re.compile(r"\d+")


def with_column_ranges(job: Job) -> Job:
    """Return the job with the names that its `columns()` span: the dataset's, or else its first file's."""
    recipe, source = job.recipe, job.recipe.source
    expressions = [*recipe.derived.values(), *([parse(recipe.where)] if recipe.where else [])]
    ranges = column_ranges(recipe, expressions) if expressions else []
    if source.column_order or not ranges:
        return job
    names = job.existing.guesses.get(COLUMN_ORDER) if job.existing else None
    if not names and job.existing and (first := _first_converted(job)):
        names = _resolved(ranges, first, job, as_stored=True)
        if names and names != _resolved(ranges, first, job):
            raise ShardwrightError(
                f"the dataset took {listed(names)} for columns(), by the alphabet. Use --rebuild."
            )
    labelled = [file for file in job.files if recipe.needs_labels(file.split)]  # Others may lack columns.
    files = labelled or job.files
    some = files[:: len(files) // _MOST_TRIED + 1]
    names = names or next(filter(None, (_resolved(ranges, file, job) for file in some)), ())
    return replace(job, recipe=recipe.model_copy(update={"source": source.with_column_order(names)}))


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
    with contextlib.suppress(Exception), _opened(file, replace(job, scratch=None)) as source:
        view = views_of(source.fields, recipe, file.split)[0]
        ends = {found: end for each in ranges for end in each if (found := view.find(end))}
        usual = {found: name for name, found in view.own.items()} | ends
        names = [
            usual.get(found, found)
            for found, field in source.fields.items()
            if found in ends or not (found in view.foreign or field.hidden or field.problem)
        ]
        spanned = _spanned(names, ranges)
        by_number = _spanned(_by_number(names), ranges)
        has_order = recipe.source.has_user_code or not _format(file, recipe).sorts_fields
        # A table's own order holds, unless t_1 to t_12 would miss t_2 by it.
        is_own = as_stored or not by_number or (has_order and set(by_number) <= set(spanned))
        return spanned if is_own else by_number
    return []


def _spanned(names: list[str], ranges: Sequence[tuple[str, ...]]) -> list[str]:
    spans = [range(names.index(first), names.index(last) + 1) for first, last in ranges]
    return [name for at, name in enumerate(names) if any(at in span for span in spans)] if all(spans) else []


def _format(file: InputFile, recipe: Recipe) -> Format:
    return format_named(recipe.source.format or detect_format(file.location))


def _opened(file: InputFile, job: Job) -> ArraySource:
    """Open a file for its names. Of a large table of text, that takes only the first lines."""
    spec = job.recipe.source
    is_large = file.stamp.size > SMALL_FILE and not (file.partners or spec.has_user_code)
    if is_large and (format := _format(file, job.recipe)).is_table and format.appendable:
        with open_decompressed(file.location) as stream:
            lines = stream.read(SMALL_FILE).rpartition(b"\n")[0]
        with contextlib.suppress(SourceError), storage.served_from_memory(file.location, lines):
            return open_input(file, job)
    return open_input(file, job)


def _by_number(names: list[str]) -> list[str]:
    """Where numbered names follow each other by the alphabet, put t_2 before t_10."""
    runs = (list(run) for _, run in itertools.groupby(names, key=lambda name: _NUMBER.sub("", name)))
    return [name for run in runs for name in (sorted(run, key=_numbers) if run == sorted(run) else run)]


def _numbers(name: str) -> list[int]:
    return list(map(int, _NUMBER.findall(name)))
