"""Opening an input as a Source, by its format or through the user's own code."""

import contextlib
import tempfile
from collections.abc import Iterator

from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.files import InputFile
from transforms.recipe.user_functions import as_user_function
from transforms.sources.base import ReadOptions, Source
from transforms.sources.formats import open_source
from transforms.sources.user_code import run_handlers, run_loader


def open_input(file: InputFile, job: Job) -> Source:
    spec = job.recipe.source
    if spec.loader is None:
        source = open_source(file.path, spec.format, read_options(file, job))
    else:
        by_rows = job.recipe.explode == "rows"
        with spill_path(file, job, "loaded") as path:
            source = run_loader(
                as_user_function(spec.loader), file.path, spec.loader_options, path, by_rows=by_rows
            )
    if not spec.handlers:
        return source
    with source, spill_path(file, job, "handled") as path:
        return run_handlers({name: as_user_function(h) for name, h in spec.handlers.items()}, source, path)


def read_options(file: InputFile, job: Job) -> ReadOptions:
    spec = job.recipe.source
    return ReadOptions(
        csv=spec.csv,
        trusted=spec.trusted,
        allowed_folders=(storage.parent(file.path), *job.input_folders, *spec.allow),
        earlier_guesses=job.existing.guesses if job.existing else {},
        scratch=job.scratch and storage.join(job.scratch, f"{file.number}.decoded"),
        cores=job.cores,
        reading_rules=job.reading_rules,
        decode=spec.decode,
    )


@contextlib.contextmanager
def spill_path(file: InputFile, job: Job, kind: str) -> Iterator[str]:
    """Give the path of a spill. Without a shared scratch folder it lasts only while it is open."""
    if job.scratch:
        yield storage.join(job.scratch, f"{file.number}.{kind}")
        return
    with tempfile.TemporaryDirectory(prefix="shardwright-") as folder:
        yield storage.join(folder, kind)
