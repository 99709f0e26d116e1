"""Reads Arrow's IPC files (Feather) and streams, in which Hugging Face datasets are saved."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from shardwright.errors import SourceError
from transforms.sources.api import ArraySource, Format, ReadOptions, StreamSource, decoding
from transforms.sources.common.streams import open_decompressed

PANDAS_INDEX = re.compile(r"__index_level_\d+__")  # The column of an index without a name.

_FILE_MAGIC = b"ARROW1\0\0"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_BATCH_BYTES = 4 << 20


class _Batches(StreamSource):
    def __init__(self, path: str, options: ReadOptions) -> None:
        self._path, self._wanted = path, options.wanted_names

    def batches(self) -> Iterator[ArraySource]:
        from transforms.sources.arrow.batch import ArrowBatch, with_meanings
        from transforms.sources.common.arrow_columns import leaves

        row = 0
        with decoding("Arrow file"), open_decompressed(self._path) as file:
            for stored in _record_batches(file):
                stored.validate(full=True)  # The reader trusts the file's offsets.
                step = max(1, _BATCH_BYTES * len(stored) // max(1, stored.nbytes))
                for batch in (stored.slice(start, step) for start in range(0, len(stored), step)):
                    columns = [
                        leaf
                        for name, array in zip(batch.schema.names, batch.columns, strict=True)
                        if name in self._wanted or not PANDAS_INDEX.fullmatch(name)
                        for leaf in leaves(name, array)
                    ]
                    source = ArrowBatch(columns, self._wanted, row)
                    source.fields = with_meanings(source.fields, batch.schema)
                    yield source
                    row += len(batch)
        self.is_blank = not row


def _record_batches(file: BinaryIO) -> Iterator[Any]:
    magic = file.read(len(_FILE_MAGIC))
    file.seek(0)
    if magic.startswith(b"FEA1"):
        raise SourceError("it has Feather's version 1, which Arrow is dropping. Save it again, as version 2.")
    if magic == _FILE_MAGIC:
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
        return
    while file.peek(1):  # type: ignore[attr-defined]
        stream = pa.ipc.open_stream(file)
        after_last = file.tell()
        for batch in stream:
            after_last = file.tell()
            yield batch
        if file.tell() - after_last not in (4, len(_END_OF_STREAM)):  # Before 0.15 the mark had 4 bytes.
            raise ValueError("it is cut short: the stream has no end mark")


FORMAT = Format(
    open=_Batches,
    suffixes=(".arrow", ".arrows", ".feather", ".ipc"),
    signatures=(_FILE_MAGIC,),
    is_table=True,
)
