"""Batches of consecutive files. With many small files, an element for each would cost more than the file."""

import itertools
import pickle
import uuid
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import BadFile, BadFileError
from transforms.core.files import InputFile
from transforms.core.pickling import Stored
from transforms.core.results import report_sources
from transforms.read.open_file import FileOpener, SourceRef
from transforms.sources.cache import SourceCache

# Batches depend on the files alone, never on the workers. Few files stay apart, as each may be slow.
_LEAST_BATCHES = 64
_MOST_FILES = 512
_MOST_BYTES = 32 << 20


class SourceBatch(list[SourceRef]):
    """Consecutive files that have been opened."""


class FileBatch(NamedTuple):
    """Consecutive files that have been listed."""

    first: int  # The first file's number.
    files: Stored[list[InputFile]]


def in_batches(files: Sequence[InputFile], job: Job) -> list[FileBatch]:
    """Group the files. A pipeline of the user's own has no scratch folder, and gets each alone."""
    # A power of two, so that one more file seldom changes the batches and finished shards can be kept.
    most = min(_MOST_FILES, 1 << max(1, len(files) // _LEAST_BATCHES).bit_length() - 1) if job.scratch else 1
    firsts: list[int] = []
    size = 0
    for number, file in enumerate(files):
        own_size = 0 if file.group else file.stamp.size  # A group has the size of its whole file.
        size += own_size
        if not firsts or number - firsts[-1] == most or size > _MOST_BYTES:
            firsts.append(number)
            size = own_size

    def store(bounds: tuple[int, int]) -> FileBatch:
        first, stop = bounds
        return FileBatch(first, Stored.of(list(files[first:stop]), job.scratch, f"{first}.files"))

    return storage.map_requests(job.scratch or "", store, itertools.pairwise([*firsts, len(files)]))


def read_batch(batch: FileBatch, job: Job) -> Iterator[SourceBatch | BadFile]:
    """Open each file of a batch, and tell the launcher what the manifest needs of them."""
    kept = job.opened and storage.join(job.opened, f"{batch.first}.opened")
    if kept and job.set_aside:
        results = pickle.loads(storage.read_bytes(kept))
    else:
        numbered = enumerate(batch.files.load(), batch.first)
        results = _open_each(
            [InputFile._make((*file[:4], number, *file[5:])) for number, file in numbered], job
        )
        yield from (result for result in results if isinstance(result, BadFile))
        if kept:
            storage.write_bytes(kept, pickle.dumps(results, pickle.HIGHEST_PROTOCOL), durable=False)
    opened = (result for result in results if isinstance(result, SourceRef))
    if sources := SourceBatch(source for source in opened if source.file.number not in job.set_aside):
        report_sources(job, batch.first, [source.entry for source in sources])
        yield sources


def _open_each(files: list[InputFile], job: Job) -> list[SourceRef | BadFile]:
    one_by_one = not files[1:] or job.recipe.source.has_user_code
    # A name of its own, since a batch that is run twice may get its files in another order.
    path = job.scratch and f"{job.scratch}/{uuid.uuid4().hex}.cached"
    opener, cache = FileOpener.of(job), SourceCache(path, 0 if one_by_one else job.file_count)

    def read(file: InputFile) -> SourceRef | BadFile:
        try:
            return opener.read(file, cache)
        except BadFileError as error:
            if not job.collects_bad_files:
                raise
            return error.bad_file

    with cache:
        return storage.map_requests("" if one_by_one else files[0].path, read, files)
