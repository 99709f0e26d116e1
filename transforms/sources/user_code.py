"""Makes samples with a user's own code: a loader for a whole file, or handlers for the cells of a row.

The code runs once for each file, and what it yields is cached. So it need not give the same twice.
"""

import contextlib
import copy
import itertools
import os
import posixpath
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from shardwright.errors import ShardwrightError, SourceError, did_you_mean, listed
from shardwright.example.columns import batches
from shardwright.io import storage
from transforms.core.crashes import named_if_it_crashes
from transforms.core.errors import current_file
from transforms.sources.api import ArraySource, Field, StreamSource
from transforms.sources.cache import CHUNK_BYTES, cache_stream
from transforms.sources.common.memory import MemorySource
from transforms.user_code.dependencies import files_read
from transforms.user_code.functions import UserFunction, run_on_file
from transforms.user_code.one_thread import on_main_thread

_SAMPLES_PER_BATCH = 8192
_SCALARS = (str, bytes, int, float, complex, np.number, np.bool_, type(None))
_SPLIT_BY_SAMPLE = (
    "{} makes several samples of one file, and the recipe does not say how to split them. Set "
    "`splits: {{by: file}}` (--split-by file) to keep them together, as patches of one scan must be, or "
    "`splits: {{by: sample}}` if they are independent."
)
_opened_files: ContextVar[list[str]] = ContextVar("opened_files")


@contextlib.contextmanager
def files_opened_by_user_code() -> Iterator[list[str]]:
    """Give a list that collects the local files which loaders and handlers read within the block."""
    token = _opened_files.set(opened := list[str]())
    try:
        yield opened
    finally:
        _opened_files.reset(token)


def run_loader(
    loader: UserFunction,
    path: str | dict[str, str],
    options: Mapping[str, Any],
    scratch: str | None,
    *,
    by_rows: bool,
    refuse_many: bool = False,
) -> ArraySource:
    """Run a loader. With `by_rows`, each dict that it yields is a sample; else its one dict holds arrays.

    `refuse_many` says that samples are hashed into splits one by one, without the recipe asking for that.
    """
    # Off the main thread, the next file's call may fill the same arrays again while these are being read.
    keep = _boxed if on_main_thread() else _boxed_copy

    def load() -> ArraySource:
        with loader.catch_errors(options=options):
            result = loader(path, **options)
        if isinstance(result, Mapping):
            source = _whole_arrays(result, keep)
        elif isinstance(result, Iterable):
            counters: Counter[str] = Counter()
            with contextlib.closing(_checked(loader, result, options, counters)) as samples:
                source = (
                    cache_stream(_Samples(samples), scratch) if by_rows else _only_dict(loader, samples, keep)
                )
            source.counters = counters
        else:
            raise SourceError(
                f"{loader.name} returned {type(result).__name__}. Have it yield dicts of arrays."
            )
        if refuse_many and by_rows and any(f.shape[:1] > (1,) for f in source.fields.values()):
            source.close()
            raise ShardwrightError(_SPLIT_BY_SAMPLE.format(loader.name))  # Not the file's fault.
        return source

    return _run_guarded([loader], load)


def _only_dict(
    loader: UserFunction, samples: Iterator[Mapping[str, Any]], keep: Callable[[Any], np.ndarray]
) -> ArraySource:
    first = list(itertools.islice(samples, 2))
    if len(first) > 1:
        raise SourceError(f"to be cut into tiles or taken whole, {loader.name} must yield at most one dict.")
    return _whole_arrays(first[0] if first else {}, keep)


def _run_guarded(functions: Sequence[UserFunction], work: Callable[[], ArraySource]) -> ArraySource:
    """Run all of one file's calls in one turn, so that a generator shares no state with another file's."""
    file = current_file.get()
    names = " or ".join(dict.fromkeys(function.name for function in functions))
    activity = f"{names} was reading {file.path if file else 'a file'}"

    opened = _opened_files.get([])

    def watched() -> ArraySource:
        with (
            named_if_it_crashes(activity if activity.isprintable() else repr(activity)[1:-1]),
            files_read() as read,
        ):
            source = work()
        opened.extend(read)
        return source

    return run_on_file(functions, file.key if file else "", watched)


def run_handlers(
    handlers: Mapping[str, UserFunction], table: ArraySource, scratch: str | None
) -> ArraySource:
    """Call the handlers on each row of a table, and return a cached source of what they give."""
    for name in handlers:
        if name not in table.fields or not table.fields[name].shape:
            raise SourceError(
                f"there is a handler for '{name}', but no such column.{did_you_mean(name, table.fields)} "
                f"It has: {listed(table.fields)}."
            )
        if problem := table.fields[name].problem:
            raise SourceError(f"'{name}': {problem}")
    rows = table.fields[next(iter(handlers))].shape[0] or 0
    fields = {name: f for name, f in table.fields.items() if f.shape[:1] == (rows,) and not f.problem}
    names = list(fields)  # A handler sees the whole row, so any of them may be used.
    for name, field in fields.items():
        if field.ambiguity and not field.settled_by:  # A handler takes the place of `dtype` and `shape`.
            raise SourceError(f"'{name}': {field.ambiguity}")
    table.verify(names)
    samples = _handled_rows(handlers, table, fields, rows)
    source = _run_guarded(list(handlers.values()), lambda: cache_stream(_Samples(samples), scratch))
    source.guesses, source.counters = table.guesses, table.counters
    source.warnings, source.linked = table.warnings_about(names), table.linked_files(names)
    return source


def _handled_rows(
    handlers: Mapping[str, UserFunction], table: ArraySource, fields: Mapping[str, Field], rows: int
) -> Iterator[dict[str, Any]]:
    dtypes = {name: (*field.candidate_dtypes, field.dtype)[0] for name, field in fields.items()}
    step = max(1, CHUNK_BYTES * rows // max(1, sum(field.nbytes for field in fields.values())))
    for start in range(0, rows, step):
        columns = table.read(dtypes, (slice(start, min(start + step, rows)),))
        for offset in range(min(step, rows - start)):
            row = {
                name: column.sample(offset, dtypes[name])
                if column.present is None or column.present[offset]
                else None
                for name, column in columns.items()
            }
            yield _handle(handlers, row, f"{table.locate(start + offset)}: ")


def _handle(handlers: Mapping[str, UserFunction], row: dict[str, Any], place: str) -> dict[str, Any]:
    sample: dict[str, Any] = {}
    for name, handler in handlers.items():
        with handler.catch_errors(place):
            result = handler(row)
        features = result if isinstance(result, Mapping) else {name: result}
        if twice := sample.keys() & features.keys():
            raise SourceError(f"{place}two handlers return the feature {listed(sorted(twice))}. Rename one.")
        sample.update(features)
    return sample


def _checked(
    loader: UserFunction, result: Iterable[Any], options: Mapping[str, Any], counters: Counter[str]
) -> Generator[Mapping[str, Any], None, None]:
    """Yield a loader's samples, checked. It may return a dict of counts, such as of the rows that it cut."""
    with loader.catch_errors(options=options):
        samples = iter(result)
    try:
        for number in itertools.count():
            with loader.catch_errors(f"sample {number}: ", options):
                try:
                    sample = next(samples)
                except StopIteration as end:
                    counters.update({str(name): int(count) for name, count in (end.value or {}).items()})
                    return
            if not isinstance(sample, Mapping):
                raise SourceError(
                    f"{loader.name} yielded {type(sample).__name__}. Have it yield dicts of arrays."
                )
            yield sample
    finally:
        if isinstance(samples, Generator):  # Else it closes its files later, on whichever thread frees it.
            with loader.catch_errors(options=options):
                samples.close()


def _whole_arrays(arrays: Mapping[str, Any], keep: Callable[[Any], np.ndarray]) -> ArraySource:
    return MemorySource({str(name): keep(value) for name, value in arrays.items()})


def _boxed_copy(value: Any) -> np.ndarray:
    is_buffer = isinstance(value, np.ndarray) and not isinstance(value, np.memmap)
    return _boxed(value.copy() if is_buffer else value)


def _boxed(value: Any) -> np.ndarray:
    """Wrap Python values in an object array, which MemorySource converts without rounding."""
    if isinstance(value, np.ndarray):
        return value
    if not isinstance(value, list | tuple):
        box = np.empty((), object)
        box[()] = value
        return box
    return np.fromiter(value, object, len(value))


class _Samples(StreamSource):
    """The samples that a user's code yields, one dict each."""

    def __init__(self, samples: Iterable[Mapping[str, Any]]) -> None:
        self._samples = samples

    def batches(self) -> Iterator[ArraySource]:
        # Copied, since a loader may fill the same array or dict again for its next sample.
        copies = ({name: _copy(value) for name, value in sample.items()} for sample in self._samples)
        for batch in batches(copies, _size_of, CHUNK_BYTES, _SAMPLES_PER_BATCH):
            source = MemorySource.of_samples(batch)
            # A batch without any value still counts its rows.
            yield source if source.fields else MemorySource({"": [None] * len(batch)})


def _copy(value: Any) -> Any:
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, Mapping | list | tuple | np.ndarray | np.generic):
        return copy.deepcopy(value)
    return np.array(value) if hasattr(value, "__array__") else value


def _size_of(value: Any) -> int:
    if isinstance(value, Mapping):
        return sum(map(_size_of, value.values()))
    if isinstance(value, list | tuple):
        return len(value) * _size_of(value[0]) if value else 0
    return len(value) if isinstance(value, str | bytes) else getattr(value, "nbytes", 8)


@contextlib.contextmanager
def unpacked(paths: Sequence[str], scratch: str | None) -> Iterator[list[str]]:
    """Yield the paths for a loader, with a temporary copy in place of each member of an archive.

    The copies lie in `scratch` if that is a local folder, and else in the worker's temporary folder.
    """
    if not any(map(storage.is_in_archive, paths)):
        yield list(paths)
        return
    if local := scratch and not storage.is_remote(scratch) and scratch:
        os.makedirs(local, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=local or None) as folder:
        yield [
            _extract(path, f"{folder}/{n}") if storage.is_in_archive(path) else path
            for n, path in enumerate(paths)
        ]


def _extract(path: str, folder: str) -> str:
    copy = f"{folder}/{posixpath.basename(path)}"
    for member in [file.path for file in storage.list_files(path)] if storage.is_folder(path) else [path]:
        with (
            storage.open_stream(member) as stream,
            storage.create(copy + member[len(path) :], durable=False) as file,
        ):
            shutil.copyfileobj(stream, file)
    return copy
