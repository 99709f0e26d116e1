"""Batches of consecutive files. With many small files, an element for each would cost more than the file."""

from collections.abc import Iterator, Sequence

from shardwright.format.manifest import SourceFile
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.errors import BadFile, BadFileError
from transforms.core.files import InputFile
from transforms.core.pickling import Stored
from transforms.core.results import report_sources
from transforms.read.open_file import FileOpener, SourceRef

# Batches depend on the files alone, never on the workers. Few files stay apart, as each may be slow.
_LEAST_BATCHES = 64
_MOST_FILES = 512
_MOST_BYTES = 32 << 20

SourceBatch = list[SourceRef]


def in_batches(files: Sequence[InputFile], job: Job) -> list[Stored[list[InputFile]]]:
    """Group the files. A pipeline of the user's own has no scratch folder, and gets each file alone."""
    # A power of two, so that one more file seldom changes the batches and finished shards can be kept.
    most = min(_MOST_FILES, 1 << max(1, len(files) // _LEAST_BATCHES).bit_length() - 1) if job.scratch else 1
    batches: list[list[InputFile]] = []
    size = 0
    for file in files:
        own_size = 0 if file.group else file.stamp.size  # A group has the size of its whole file.
        size += own_size
        if not batches or len(batches[-1]) == most or size > _MOST_BYTES:
            batches.append([])
            size = own_size
        batches[-1].append(file)
    return storage.map_requests(
        job.scratch or "", lambda batch: Stored.of(batch, job.scratch, f"{batch[0].number}.files"), batches
    )


def read_batch(batch: Stored[list[InputFile]], job: Job) -> Iterator[SourceBatch | BadFile]:
    """Open each file of a batch, and tell the launcher what the manifest needs of them."""
    files, opener = batch.load(), FileOpener(job)

    def read(file: InputFile) -> SourceRef | BadFile:
        try:
            return opener.read(file)
        except BadFileError as error:
            if not job.collects_bad_files:
                raise
            return error.bad_file

    has_user_code = job.recipe.source.loader or job.recipe.source.handlers
    results = storage.map_requests("" if has_user_code or not files[1:] else files[0].path, read, files)
    yield from (result for result in results if isinstance(result, BadFile))
    if sources := [result for result in results if isinstance(result, SourceRef)]:
        recorded = [SourceFile(s.file.root, s.file.key, s.file.stamp, s.linked) for s in sources]
        report_sources(job, files[0].number, recorded)
        yield sources
