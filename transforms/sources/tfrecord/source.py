"""Opens a TFRecord file. One pass checks it and notes where its records lie; then it is read in parts."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from shardwright.errors import DamageError, SourceError
from shardwright.example.columns import Column
from shardwright.example.schema import NUMBER_DTYPES, Feature
from shardwright.format.folder import Folder
from shardwright.format.numpytf_meta import read_meta
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from shardwright.tfrecord.decode import column_of
from shardwright.tfrecord.framing import sound_bounds
from shardwright.tfrecord.lists import BadRecordError, Lists, parse_lists
from shardwright.tfrecord.reader import find_compression, read_blocks
from transforms.sources.api import ArraySource, Field, ReadOptions, Slices
from transforms.sources.common.memory import absent_rows, cut
from transforms.sources.tfrecord.survey import Survey

_FOLDERS_UP = 3  # A shard's name may have folders in it.
_BUFFERS_AT_ONCE = 8  # Each has about 1 MiB.


@dataclass(frozen=True)
class _Contents:
    """A file's schema and a sparse index. The arrays have an item for each MiB or so, and one for the end."""

    features: dict[str, Feature]
    fields: dict[str, Field]
    firsts: np.ndarray  # The number of the first record.
    offsets: np.ndarray
    steps: np.ndarray  # The size that all of its records have, or 0.


def open_source(path: str, options: ReadOptions) -> ArraySource:
    if find_compression(path) == "none":
        return RecordSource(path, _scan(path, None))
    with contextlib.ExitStack() as stack:
        inflated = options.scratch or storage.join(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="shardwright-")), "inflated"
        )
        with storage.create(inflated, durable=False) as copy:
            contents = _scan(path, copy)
        reopen = None if options.scratch else functools.partial(open_source, path, ReadOptions())
        return RecordSource(inflated, contents, reopen)


class RecordSource(ArraySource):
    """Reads uncompressed records. `reopen` is needed if `path` is a temporary, already unlinked copy."""

    def __init__(
        self, path: str, contents: _Contents, reopen: Callable[[], ArraySource] | None = None
    ) -> None:
        self.fields = contents.fields
        self.is_blank = not contents.fields and not contents.firsts[-1]
        self._contents = contents
        self._reopen = reopen or functools.partial(RecordSource, path, contents)
        self._file = storage.open_ranged(path)

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        pieces: dict[str, list[Column]] = {name: [] for name in dtypes}
        features = {name: self._contents.features[name] for name in dtypes}
        keys = [key for feature in features.values() for key in (feature.value_key, feature.shape_key) if key]
        row = slices[0].start
        while row < slices[0].stop:
            data, bounds = self._records(row, slices[0].stop)
            count = len(bounds) - 1
            with _naming_the_record(row, "Restore the file, with its manifest or sidecar."):
                lists = _parse(data, bounds, keys)
                for name, columns in pieces.items():
                    columns.append(
                        cut(column_of(features[name], lists, count), (slice(0, count), *slices[1:]))
                    )
            row += count
        return {
            name: Column.concatenate(columns or [absent_rows(self.fields[name], 0)])
            for name, columns in pieces.items()
        }

    def opener(self) -> Callable[[], ArraySource]:
        return self._reopen

    def locate(self, row: int) -> str:
        return f"record {row}"

    def close(self) -> None:
        self._file.close()

    def _records(self, row: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the bytes and bounds of records from `row` on, but only so many that memory stays flat."""
        firsts, offsets, steps = self._contents.firsts, self._contents.offsets, self._contents.steps
        first = int(firsts.searchsorted(row, "right")) - 1
        last = min(int(firsts.searchsorted(stop)), first + _BUFFERS_AT_ONCE) - 1
        stop = min(stop, firsts[last + 1])
        start = offsets[first] + steps[first] * (row - firsts[first])
        end = offsets[last + 1] - steps[last] * (firsts[last + 1] - stop)
        data = np.empty(end - start, np.uint8)
        self._file.gather([(int(start), data)])
        if steps[first] and (steps[first : last + 1] == steps[first]).all():
            bounds = np.arange(stop - row + 1) * steps[first]
        else:
            skipped = 0 if steps[first] else row - firsts[first]
            bounds = sound_bounds(data)[skipped : skipped + stop - row + 1]
            if len(bounds) <= stop - row:
                raise SourceError(f"it changed while it was read, at or after record {row}. Run again.")
        return data, bounds


def _scan(path: str, copy: BinaryIO | None) -> _Contents:
    buffers, size = [], 0
    try:
        declared = _manifest_features(path)
        survey = Survey(declared, {} if declared else _sidecar_dtypes(path))
        for buffer in read_blocks(path):
            with _naming_the_record(buffer.first, "Read it with a function in `source.loader`."):
                survey.add(_parse(buffer.data, buffer.bounds), buffer.records)
            sizes = np.diff(buffer.bounds)
            buffers.append((buffer.first, size, sizes[0] if (sizes == sizes[0]).all() else 0))
            size += len(buffer.data)
            if copy:
                copy.write(buffer.data.data)
    except DamageError as error:
        raise SourceError(f"{str(error).removeprefix(f'{path}: ')} Fetch the file again.") from error
    features = {feature.name: feature for feature in survey.features()}
    fields = {name: survey.field(feature) for name, feature in features.items()}
    return _Contents(features, fields, *np.array([*buffers, (survey.records, size, 0)], np.int64).T)


def _parse(data: np.ndarray, bounds: np.ndarray, keys: list[str] | None = None) -> dict[str, Lists]:
    return parse_lists([data], np.zeros(len(bounds) - 1, np.int64), bounds[:-1], bounds[1:], keys)


@contextlib.contextmanager
def _naming_the_record(first: int, fix: str) -> Iterator[None]:
    try:
        yield
    except BadRecordError as error:
        cause = f" {error.cause[3:]}" if error.cause.startswith("it ") else f": {error.cause}"
        raise SourceError(f"record {first + error.row}{cause}. {fix}") from None


def _manifest_features(path: str) -> list[Feature]:
    """Return the features of the dataset that this file is a shard of, if there is one."""
    root = path
    for _ in range(_FOLDERS_UP):
        root = storage.parent(root)
        try:
            folder = Folder.find(root)
        except PermissionError:  # A folder above the file need not be ours to list.
            break
        if folder:
            features, paths = _dataset(folder, storage.stat(folder.manifest(folder.versions()[-1])))
            if path in paths:
                return features
    return []


@functools.lru_cache(maxsize=4)
def _dataset(folder: Folder, newest_manifest: object) -> tuple[list[Feature], set[str]]:
    snapshot = Snapshot.load(folder)
    shards = (stored for split in snapshot.shards.values() for stored in split)
    return snapshot.features, {path for stored in shards for path in snapshot.shard_paths(stored)}


def _sidecar_dtypes(path: str) -> dict[str, str]:
    """Return the dtype of each serialized tensor, where numpytf's sidecar lies beside the file."""
    meta = read_meta(path)
    dtypes = {
        name: dtype.replace("string", "bytes") for name, dtype in (meta.type_map if meta else {}).items()
    }
    return {name: dtype for name, dtype in dtypes.items() if dtype in (*NUMBER_DTYPES, "bytes")}
