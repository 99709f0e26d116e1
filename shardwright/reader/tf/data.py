"""Builds the tf.data pipeline: which records a worker reads, in what order, and in what batches."""

import numbers
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.example.schema import TF_COMPRESSION_TYPES
from shardwright.format.index import read_index
from shardwright.format.snapshot import StoredShard
from shardwright.io import storage
from shardwright.io.storage import FileInfo
from shardwright.reader.projection import Projection
from shardwright.reader.shards import ShardReader
from shardwright.reader.tf.samples import BatchParser

# Records travel and are parsed in blocks, since each step of tf.data costs microseconds an element.
_BLOCK_RECORDS, _BLOCK_BYTES = 256, 256 << 10
_SHUFFLE_RECORDS, _SHUFFLE_BYTES = 1 << 18, 256 << 20
_SHUFFLED_READS = 16
_BUFFER_BYTES = 256 << 10
_RecordsOf = Callable[[tf.data.Dataset], tf.data.Dataset]  # From the `_steps` of pieces to their records.


@dataclass(frozen=True)
class Reading:
    """Holds the arguments of `Dataset.to_tf` that decide order and batches."""

    batch_size: int | None
    drop_remainder: bool
    shuffle: bool | int
    seed: int | None
    parallel_reads: int | None
    worker: tuple[int, int] | None

    def __post_init__(self) -> None:
        for name, least in {"batch_size": 1, "parallel_reads": 1, "shuffle": 0}.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, numbers.Integral) and int(value) >= least):
                raise UsageError(f"{name} is {value!r}. Give a whole number of at least {least}.")
        if self.drop_remainder and self.batch_size is None:
            raise UsageError("drop_remainder needs a batch_size.")
        if self.worker is not None and not _is_worker(self.worker):
            raise UsageError(f"worker is {self.worker!r}. Give (index, count), with the index from 0.")


def _is_worker(worker: Any) -> bool:
    is_pair = isinstance(worker, tuple | list) and len(worker) == 2
    return is_pair and all(isinstance(n, numbers.Integral) for n in worker) and 0 <= worker[0] < worker[1]


class _Piece(NamedTuple):
    """Names consecutive records of one shard."""

    stored: StoredShard
    start: int
    records: int


def build(
    reader: ShardReader, shards: Sequence[StoredShard], projection: Projection, reading: Reading
) -> tf.data.Dataset:
    if not projection.parsed:
        raise UsageError(f"{reader.snapshot.folder.root}: the dataset has no samples yet, so no features.")
    pieces = _share(shards, *(reading.worker or (0, 1)))
    total = sum(piece.records for piece in pieces)
    record_bytes = _record_bytes(reader, pieces)
    block = max(1, min(_BLOCK_RECORDS, _BLOCK_BYTES // record_bytes))
    records = _read(reader, pieces, block, reading)
    if reading.shuffle:
        fitting = min(_SHUFFLE_RECORDS, _SHUFFLE_BYTES // record_bytes)
        buffer = fitting if reading.shuffle is True else reading.shuffle
        records = records.shuffle(max(1, min(buffer, total)), seed=reading.seed)

    parse = BatchParser(projection, batched=bool(reading.batch_size))
    if reading.batch_size:
        batches = records.batch(reading.batch_size, drop_remainder=reading.drop_remainder)
        samples = _map(batches, parse)
        total = total // reading.batch_size if reading.drop_remainder else -(-total // reading.batch_size)
    elif (
        block > 1
        and not projection.preparation.images
        and not any(None in f.shape for f in projection.parsed)
    ):
        samples = _map(records.batch(block), parse).unbatch()
    else:
        # In a batch of one, nothing is padded.
        samples = _map(records, lambda record: tf.nest.map_structure(_unwrap, parse(tf.reshape(record, [1]))))

    options = tf.data.Options()
    if reading.worker is not None:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return samples.apply(tf.data.experimental.assert_cardinality(total)).with_options(options)


def _map(records: tf.data.Dataset, function: Callable[[tf.Tensor], Any]) -> tf.data.Dataset:
    """Map in parallel and in order, with each call on one thread, which `Dataset.map` cannot be told.

    Handing a call's small operations from thread to thread costs a tenth of the whole pipeline.
    """
    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
        graph = tf.function(_as_graph(function)).get_concrete_function(records.element_spec)
    handle = tf.raw_ops.ParallelMapDatasetV2(
        input_dataset=tf.data.experimental.to_variant(records),
        other_arguments=graph.captured_inputs,
        num_parallel_calls=tf.data.AUTOTUNE,
        f=graph,
        output_types=[output.dtype for output in graph.outputs],
        output_shapes=[output.shape for output in graph.outputs],
        use_inter_op_parallelism=False,
        deterministic="true",
        preserve_cardinality=True,
    )
    specs = tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), graph.structured_outputs)
    mapped = tf.data.experimental.from_variant(handle, specs)
    # The handle does not own the Python functions and the tables that it uses.
    mapped.keeps_alive = records, graph, function
    return mapped


def _as_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn AutoGraph off. Our control flow depends only on the schema, so it would only add warnings."""
    return tf.autograph.experimental.do_not_convert(lambda *arguments: function(*arguments))


def _unwrap(batch_of_one: tf.Tensor) -> tf.Tensor:
    return tf.squeeze(batch_of_one, axis=0)


def _share(shards: Sequence[StoredShard], index: int, count: int) -> list[_Piece]:
    """Return one of `count` runs of consecutive samples, of equal length wherever the shards end."""
    total = sum(stored.shard.records for stored in shards)
    start, stop = total * index // count, total * (index + 1) // count
    pieces = []
    for stored in shards:
        first, last = max(start, 0), min(stop, stored.shard.records)
        if first < last:
            pieces.append(_Piece(stored, first, last - first))
        start, stop = start - stored.shard.records, stop - stored.shard.records
    return pieces


def _record_bytes(reader: ShardReader, pieces: Sequence[_Piece]) -> int:
    """Return the mean size of a record before compression, going by the first shard."""
    if not pieces:
        return 1
    stored = pieces[0].stored
    if stored.commit.compression == "none":
        return stored.shard.bytes // stored.shard.records
    reader.check_version([stored])
    return int(read_index(reader.snapshot, stored).offsets[-1]) // stored.shard.records


def _read(reader: ShardReader, pieces: list[_Piece], block: int, reading: Reading) -> tf.data.Dataset:
    folder = reader.snapshot.folder
    shards = [piece.stored for piece in pieces]
    at_once = min(len(pieces), reading.parallel_reads or (_SHUFFLED_READS if reading.shuffle else 1))
    files = [] if storage.is_remote(folder.root) else reader.locate_all(shards)
    order = tf.data.Dataset.range(len(pieces))
    if reading.shuffle:
        order = order.shuffle(max(1, len(pieces)), seed=reading.seed)
    if files and [file.path for file in files] == [folder.shard(stored.shard) for stored in shards]:
        # For large records, a buffer only adds a copy.
        records_of = _opened_by_tensorflow(reader, pieces, files, buffered=block > 1)
    else:
        records_of = _opened_by_us(reader, pieces)
    if at_once <= 1:
        return records_of(order.flat_map(_as_graph(_steps)))

    @_as_graph
    def open_piece(number: tf.Tensor) -> tf.data.Dataset:
        records = records_of(_steps(number))
        return records.batch(block) if block > 1 else records

    # A shuffle with no seed, of its own or of the whole process, has no order to keep.
    in_turns = not reading.shuffle or tf.compat.v1.random.get_seed(reading.seed) != (None, None)
    mixed = order.interleave(open_piece, at_once, num_parallel_calls=tf.data.AUTOTUNE, deterministic=in_turns)
    return mixed.unbatch() if block > 1 else mixed


def _steps(number: tf.Tensor) -> tf.data.Dataset:
    """Give a piece's number, which says to read it, and then its complement, which says that it was read."""
    return tf.data.Dataset.from_tensor_slices([number, ~number])


def _opened_by_tensorflow(
    reader: ShardReader, pieces: list[_Piece], files: list[FileInfo], *, buffered: bool
) -> _RecordsOf:
    compression = TF_COMPRESSION_TYPES[reader.snapshot.head.compression]
    paths = tf.constant([os.fsencode(file.path) for file in files])
    starts, counts = np.array([(piece.start, piece.records) for piece in pieces], np.int64).T

    def confirm(step: np.ndarray) -> np.bool_:
        # Again once it is read: TensorFlow takes a file cut between records for a whole one.
        number = max(int(step), ~int(step))
        reader.confirm(pieces[number].stored, files[number])
        return np.bool_(step >= 0)

    @_as_graph
    def read(number: tf.Tensor) -> tf.data.Dataset:
        # The bare operation: `tf.data.TFRecordDataset` adds a step for each record to pass through.
        handle = tf.raw_ops.TFRecordDataset(
            filenames=tf.gather(paths, number),
            compression_type=compression,
            buffer_size=_BUFFER_BYTES if buffered or compression else 0,
        )
        records = tf.data.experimental.from_variant(handle, tf.TensorSpec([], tf.string))
        if all(piece.records == piece.stored.shard.records for piece in pieces):
            return records
        # Not one gather and an unstack: tf.data's optimiser crashes if `take` is given a second output.
        return records.skip(tf.gather(starts, number)).take(tf.gather(counts, number))

    is_to_read = _as_graph(lambda step: tf.ensure_shape(tf.numpy_function(confirm, [step], tf.bool), []))
    return lambda steps: steps.filter(is_to_read).flat_map(read)


def _opened_by_us(reader: ShardReader, pieces: list[_Piece]) -> _RecordsOf:
    """Read in Python: for URLs, which TensorFlow is never shown, and shards that may yet leave staging."""

    def blocks(number: np.ndarray) -> Iterator[np.ndarray]:
        stored, start, wanted = pieces[int(number)]
        to_the_end = start + wanted == stored.shard.records  # Then the shard's checksum is checked too.
        for payloads in reader.blocks(stored, start):
            records = np.fromiter(payloads[:wanted], object)
            wanted -= len(records)
            yield records
            if not wanted and not to_the_end:
                return

    spec = tf.TensorSpec([None], tf.string)
    read = _as_graph(
        lambda number: tf.data.Dataset.from_generator(blocks, output_signature=spec, args=[number])
    )
    return lambda steps: steps.filter(_as_graph(lambda step: step >= 0)).flat_map(read).unbatch()
