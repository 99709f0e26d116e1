"""Opens a TFRecord file. One pass checks it and notes where its records lie; then it is read in parts."""

import contextlib
import functools
import struct
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from shardwright.errors import DamageError, SourceError
from shardwright.example.columns import Column
from shardwright.example.schema import Feature
from shardwright.io import storage
from shardwright.tfrecord.framing import FOOTER_BYTES, FRAME_BYTES, HEADER_BYTES
from shardwright.tfrecord.reader import find_compression, read_blocks
from transforms.sources.base import Box, Field, ReadOptions, Source
from transforms.sources.common.memory import cut
from transforms.sources.common.whole import absent_rows
from transforms.sources.tfrecord.declared import column_of, manifest_features, sidecar_dtypes
from transforms.sources.tfrecord.lists import Block, NotExamples, Parser
from transforms.sources.tfrecord.survey import Survey

_BUFFERS_AT_ONCE = 8  # Each has about 1 MiB.
_length_at = struct.Struct("<Q").unpack_from


@dataclass(frozen=True)
class _Contents:
    """Holds what the first pass found. The arrays have an item for each buffer of it, and one for the end."""

    features: dict[str, Feature]
    fields: dict[str, Field]
    firsts: np.ndarray  # The number of the first record.
    offsets: np.ndarray
    steps: np.ndarray  # The size that all of its records have, or 0.


def open_source(path: str, options: ReadOptions) -> Source:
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


class RecordSource(Source):
    """Reads uncompressed records. `reopen` is for a copy that lasts only while this holds it open."""

    def __init__(self, path: str, contents: _Contents, reopen: Callable[[], Source] | None = None) -> None:
        self.fields = contents.fields
        self.is_blank = not contents.fields and not contents.firsts[-1]
        self._contents = contents
        self._reopen = reopen or functools.partial(RecordSource, path, contents)
        self._file = storage.open_ranged(path)
        self._parser = Parser()

    def read(self, dtypes: Mapping[str, str], box: Box) -> dict[str, Column]:
        pieces: dict[str, list[Column]] = {name: [] for name in dtypes}
        row = box[0].start
        while row < box[0].stop:
            with _naming_the_record(row):
                block = self._block(row, box[0].stop)
                for name, columns in pieces.items():
                    column = column_of(self._contents.features[name], block)
                    columns.append(cut(column, (slice(0, block.records), *box[1:])))
            row += block.records
        return {
            name: Column.concatenate(columns or [absent_rows(self.fields[name], 0)])
            for name, columns in pieces.items()
        }

    def opener(self) -> Callable[[], Source]:
        return self._reopen

    def locate(self, row: int) -> str:
        return f"record {row}"

    def close(self) -> None:
        self._file.close()

    def _block(self, row: int, stop: int) -> Block:
        """Parse records from `row` on, but only so many that memory stays flat."""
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
            bounds = _bounds(data, skipped + stop - row)[skipped:]
        return _parse(self._parser, data, bounds)


def _scan(path: str, copy: BinaryIO | None) -> _Contents:
    parser, buffers, size = Parser(), [], 0
    try:
        declared = manifest_features(path)
        survey = Survey(declared, {} if declared else sidecar_dtypes(path))
        for buffer in read_blocks(path):
            with _naming_the_record(buffer.first):
                survey.add(_parse(parser, buffer.data, buffer.bounds))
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


def _parse(parser: Parser, data: np.ndarray, bounds: np.ndarray) -> Block:
    return parser.parse(data, bounds[:-1] + HEADER_BYTES, bounds[1:] - FOOTER_BYTES)


def _bounds(data: np.ndarray, records: int) -> np.ndarray:
    view, bounds = data.data, [0]
    for _ in range(records):
        bounds.append(bounds[-1] + _length_at(view, bounds[-1])[0] + FRAME_BYTES)
    return np.array(bounds)


@contextlib.contextmanager
def _naming_the_record(first: int) -> Iterator[None]:
    try:
        yield
    except NotExamples as error:
        row, clause = error.args
        raise SourceError(
            f"record {first + row} {clause}. Read it with a function in `source.loader`."
        ) from None
