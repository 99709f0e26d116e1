"""How errors get from a worker to the user."""

import contextlib
import errno
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from shardwright.errors import USAGE_MARK, ShardwrightError, SourceError, UsageError
from shardwright.io import storage
from transforms.core.context import Job
from transforms.core.files import InputFile, is_as_listed
from transforms.user_code.functions import UserCodeError

_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TRANSIENT = (MemoryError, ConnectionError, TimeoutError, FileNotFoundError, PermissionError)

current_file: ContextVar[InputFile | None] = ContextVar("current_file", default=None)


@dataclass(frozen=True)
class BadFile:
    """A source file that cannot be converted."""

    number: int
    path: str
    reason: str
    transient: bool = False  # It may go away without the file changing: a permission, a network error.
    needs_rebuild: bool = False  # The file does not fit the dataset's schema, but would fit a new one.
    sample: int = 0  # Where the reading began, so that a file's first fault can be told.

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class BadFileError(SourceError):
    """Carries a BadFile up to the stage, which reports it or fails the pipeline."""

    def __init__(self, bad_file: BadFile) -> None:
        super().__init__(bad_file)
        self.bad_file = bad_file


class SchemaMismatch(SourceError):
    """A file fits only a schema that is wider than the committed one."""


class SourceChanged(ShardwrightError):
    """A file changed under the run. That fails the run, since the file itself may be fine."""


@contextlib.contextmanager
def catch_file_errors(file: InputFile, job: Job, sample: int = 0) -> Iterator[None]:
    """Turn a failure to read `file` into a BadFileError. A failure of the run's own storage is not one."""
    outer = current_file.get()
    current_file.set(file)
    try:
        yield
    except Exception as error:
        if isinstance(error, BadFileError) or _is_the_runs_own(error, job):
            raise
        raise BadFileError(as_bad_file(file, error, sample)) from error
    finally:
        current_file.set(outer)


def as_bad_file(file: InputFile, error: Exception, sample: int = 0) -> BadFile:
    check_unchanged(file)
    transient = _is_transient(error)
    return BadFile(
        file.number, file.path, _reason(error, file), transient, isinstance(error, SchemaMismatch), sample
    )


def check_unchanged(file: InputFile) -> None:
    """Raise SourceChanged if the file is not as it was listed."""
    try:
        is_same = is_as_listed(file)
    except FileNotFoundError:
        if not file.stamp.size:  # A broken link, which was never there.
            return
        raise SourceChanged(f"{file.path}: it was removed during the run. Run again.") from None
    if not is_same:
        raise SourceChanged(
            f"{file.path}: it changed during the run. Run again once it is complete; "
            "--settle leaves files that are still being written for the next run."
        )


@contextlib.contextmanager
def mark_user_errors(job: Job) -> Iterator[None]:
    """Mark an error's text, so that the launcher can pick it out of any runner's stack traces."""
    try:
        yield
    except (ShardwrightError, OSError) as error:
        if not job.collects_bad_files:
            raise
        kind = USAGE_MARK if isinstance(error, UsageError) else ""
        raise RuntimeError(f"[[shardwright]]{kind}{error_text(error)}[[/shardwright]]") from error


def error_text(error: ShardwrightError | OSError) -> str:
    if isinstance(error, ShardwrightError):
        return str(error)
    text = f"{error.filename}: {error.strerror}" if error.filename and error.strerror else str(error)
    if error.errno in _OUT_OF_SPACE:
        return f"{text}. Make room and run the same command again: finished shards are kept."
    return text


def _is_the_runs_own(error: Exception, job: Job) -> bool:
    if isinstance(error, OSError):
        own = [folder for folder in (job.scratch, job.staging and job.staging.path) if folder]
        return error.errno in _OUT_OF_SPACE or any(storage.is_within(str(error.filename), f) for f in own)
    return isinstance(error, ShardwrightError) and not isinstance(error, SourceError)


def _is_transient(error: BaseException) -> bool:
    if not isinstance(error, UserCodeError):
        return isinstance(error, _TRANSIENT) or bool(getattr(error, "errno", None))
    # Clients wrap the system's error in their own. netCDF's numbers for a damaged file are negative.
    chain: list[BaseException] = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    numbers = [link.errno for link in chain if isinstance(link, OSError) and isinstance(link.errno, int)]
    return any(isinstance(link, _TRANSIENT) for link in chain) or any(number > 0 for number in numbers)


def _reason(error: Exception, file: InputFile) -> str:
    if isinstance(error, SourceError):
        return str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory to read it. Use fewer workers, or cut the file up."
    if isinstance(error, OSError) and error.strerror:
        other = f"{error.filename}: " if error.filename not in (None, file.path) else ""
        return f"it cannot be read ({other}{error.strerror})."
    return f"it cannot be read ({type(error).__name__}: {error}). If it is damaged, fetch it again."
