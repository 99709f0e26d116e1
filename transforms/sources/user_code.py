"""Makes samples with a user's own code: a loader for a whole file, or handlers for the cells of a row.

The code runs once for each file, and what it yields is spilled. So it need not give the same twice.
"""

import contextlib
import copy
import itertools
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.errors import ShardwrightError, SourceError, did_you_mean, listed
from shardwright.io import storage
from transforms.core.crashes import named_if_it_crashes
from transforms.core.errors import current_file
from transforms.sources.base import Field, Source, common_shape
from transforms.sources.common.memory import MemorySource
from transforms.sources.common.spill import CHUNK_BYTES, SpilledSource, SpillWriter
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
    scratch: str,
    *,
    by_rows: bool,
    refuse_many: bool = False,
) -> Source:
    """Run a loader. With `by_rows`, each dict that it yields is a sample; else its one dict holds arrays.

    `refuse_many` says that samples are hashed into splits one by one, without the recipe asking for that.
    """
    # Off the main thread, the next file's call may fill the same arrays again while these are being read.
    keep = _boxed if on_main_thread() else _boxed_copy

    def load() -> Source:
        with loader.catch_errors(options=options):
            result = loader(path, **options)
        if isinstance(result, Mapping):
            return _whole_arrays(result, keep)
        if not isinstance(result, Iterable):
            raise SourceError(
                f"{loader.name} returned {type(result).__name__}. Have it yield dicts of arrays."
            )
        counters: Counter[str] = Counter()
        with contextlib.closing(_checked(loader, result, options, counters)) as samples:
            source = _spill_samples(samples, scratch) if by_rows else _only_dict(loader, samples, keep)
        source.counters = counters
        if refuse_many and by_rows and any((field.shape[0] or 0) > 1 for field in _with_rows(source)):
            source.close()
            raise ShardwrightError(_SPLIT_BY_SAMPLE.format(loader.name))  # Not the file's fault.
        return source

    return _run_guarded([loader], load)


def _with_rows(source: Source) -> list[Field]:
    return [field for field in source.fields.values() if field.shape]


def _only_dict(
    loader: UserFunction, samples: Iterator[Mapping[str, Any]], keep: Callable[[Any], np.ndarray]
) -> Source:
    first = list(itertools.islice(samples, 2))
    if len(first) > 1:
        raise SourceError(f"to be cut into tiles or taken whole, {loader.name} must yield at most one dict.")
    return _whole_arrays(first[0] if first else {}, keep)


def _run_guarded(functions: Sequence[UserFunction], work: Callable[[], Source]) -> Source:
    """Run all of one file's calls in one turn, so that a generator shares no state with another file's."""
    file = current_file.get()
    names = " or ".join(dict.fromkeys(function.name for function in functions))
    activity = f"{names} was reading {file.path if file else 'a file'}"

    opened = _opened_files.get([])

    def watched() -> Source:
        with (
            named_if_it_crashes(activity if activity.isprintable() else repr(activity)[1:-1]),
            files_read() as read,
        ):
            source = work()
        opened.extend(read)
        return source

    return run_on_file(functions, file.key if file else "", watched)


def run_handlers(handlers: Mapping[str, UserFunction], table: Source, scratch: str) -> Source:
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
    table.verify(names)
    samples = _handled_rows(handlers, table, fields, rows)
    source = _run_guarded(list(handlers.values()), lambda: _spill_samples(samples, scratch))
    source.guesses, source.counters = table.guesses, table.counters
    source.warnings, source.linked = table.warnings_about(names), table.linked_files(names)
    return source


def _handled_rows(
    handlers: Mapping[str, UserFunction], table: Source, fields: Mapping[str, Field], rows: int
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


def _whole_arrays(arrays: Mapping[str, Any], keep: Callable[[Any], np.ndarray]) -> Source:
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


def _spill_samples(samples: Iterable[Mapping[str, Any]], path: str) -> SpilledSource:
    fields: dict[str, Field] = {}
    present: Counter[str] = Counter()
    rows = 0
    with storage.create(path, durable=False) as file:
        writer = SpillWriter(file)
        for batch in _batches(samples):
            source = MemorySource.of_samples(batch)
            for name, field in source.fields.items():
                if field.problem:
                    problem = f"counting from sample {rows}, {field.problem}" if rows else field.problem
                    fields[name] = replace(field, hidden=False, problem=problem)
                    continue
                column = source.read({name: field.dtype}, (slice(0, len(batch)),))[name]
                present[name] += int(column.presence.sum())
                if column.presence.any():
                    field = replace(field, nbytes=field.nbytes if len(column.values) else 0)
                    fields[name] = _merge(fields[name], field, rows) if name in fields else field
                    writer.add(name, rows, column, field.dtype)
            rows += len(batch)
    if rows and not fields:
        raise SourceError("its samples hold no value. Give each at least one.")
    for name in present:
        fields.setdefault(name, Field("float64", (), 0, hidden=True, problem="it is None in every sample."))
    whole = {
        name: replace(field, shape=(rows, *field.shape[1:]), optional=present[name] < rows)
        for name, field in fields.items()
    }
    return SpilledSource(path, writer.layout(whole))


def _merge(earlier: Field, later: Field, row: int) -> Field:
    """Merge two fields. One with no bytes has only empty rows so far, which say nothing of its type."""
    if earlier.problem:
        return earlier
    if not earlier.nbytes or not later.nbytes:
        telling = earlier if earlier.nbytes else later
        if len(earlier.shape) != len(later.shape):
            return replace(telling, shape=(0, None, *telling.shape[2:]))
        earlier, later = replace(earlier, dtype=telling.dtype), replace(later, dtype=telling.dtype)
    dtypes = {earlier.dtype, later.dtype}
    if len(earlier.shape) != len(later.shape) or (len(dtypes) > 1 and dtypes != {"int64", "float64"}):
        return replace(
            earlier,
            problem=f"it is {earlier.dtype} with {len(earlier.shape) - 1} axes at first, and "
            f"{later.dtype} with {len(later.shape) - 1} from sample {row} on. Give it one type.",
        )
    return replace(
        earlier,
        dtype=earlier.dtype if len(dtypes) == 1 else "float64",
        shape=common_shape(earlier.shape, later.shape),
        nbytes=earlier.nbytes + later.nbytes,
    )


def _batches(samples: Iterable[Mapping[str, Any]]) -> Iterator[list[Mapping[str, Any]]]:
    batch: list[Mapping[str, Any]] = []
    size = 0
    for sample in samples:
        # Copied, since a loader may fill the same array or dict again for its next sample.
        batch.append({name: _copy(value) for name, value in sample.items()})
        size += sum(map(_size_of, sample.values()))
        if size >= CHUNK_BYTES or len(batch) == _SAMPLES_PER_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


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
