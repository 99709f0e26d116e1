"""The kernel, held to the NumPy and protobuf code that stands in for it."""

import contextlib
import importlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright import kernel
from shardwright.example.columns import Column, offsets_of
from shardwright.example.protos import Example
from shardwright.example.schema import Feature
from shardwright.tfrecord import framing, lists, writer
from shardwright.tfrecord.decode import BadRecordError, decode_records
from shardwright.tfrecord.writer import encode_records, frame
from tests.shardwright.example.samples import all_bits, column_of, file_bytes, tables

X = Feature("x", "int8", (2,), "list")


def without_kernel():
    return mock.patch.object(kernel, "native", None)


@contextlib.contextmanager
def only_kernel():
    with (
        mock.patch.object(writer, "encode_examples", side_effect=AssertionError),
        mock.patch.object(lists, "_parse_with_protobuf", side_effect=AssertionError),
    ):
        yield


@pytest.fixture(params=["kernel", "no kernel"])
def either(request):
    with contextlib.nullcontext() if request.param == "kernel" else without_kernel():
        yield


def encoded(features, samples):
    return encode_records(features, {f.name: column_of(f, samples) for f in features}, len(samples))


def decoded(records, features, order=None, data=None):
    bounds = offsets_of(records.lengths)
    order = np.arange(len(records.lengths)) if order is None else np.array(order, int)
    buffers = [b"", data or file_bytes(records)]
    return decode_records(buffers, np.ones(len(order), int), bounds[order], bounds[order + 1], features)


def example(**values):
    message = Example()
    for key, numbers in values.items():
        message.features.feature[key].int64_list.value.extend(numbers)
    return message.SerializeToString()


def test_the_kernel_is_built_and_in_use():
    assert kernel.native is importlib.import_module("_shardwright_kernel")


@settings(max_examples=300)
@given(tables())
def test_the_kernel_writes_the_bytes_that_numpy_writes(table):
    with only_kernel():
        ours = encoded(*table)
    with without_kernel():
        theirs = encoded(*table)
    assert file_bytes(ours) == file_bytes(theirs)
    assert ours.lengths.tolist() == theirs.lengths.tolist()


def test_lengths_on_both_sides_of_each_varint_and_crc_lane():
    sizes = [*range(1700), *range(16340, 16400), 2**21 - 30, 2**21]
    data = np.random.default_rng(0).integers(256, size=sum(sizes), dtype=np.uint8)
    features, columns = [Feature("x", "uint8", (None,), "raw")], {"x": Column(data, np.array(sizes)[:, None])}
    with only_kernel():
        ours = encode_records(features, columns, len(sizes))
        assert np.array_equal(decoded(ours, features)["x"].values, data)
    with without_kernel():
        assert file_bytes(ours) == file_bytes(encode_records(features, columns, len(sizes)))


@pytest.mark.parametrize("encoding", ["list", "raw", "tensor"])
def test_strided_unaligned_and_big_endian_values(encoding):
    numbers, features = np.arange(-3, 3, dtype="i4"), [Feature("x", "int32", (), encoding)]
    unaligned = np.frombuffer(b"\0" + numbers.tobytes(), "i4", offset=1)
    with only_kernel():
        results = {
            file_bytes(encode_records(features, {"x": Column.uniform(values, 6)}, 6))
            for values in (numbers, numbers.repeat(2)[::2], unaligned, numbers.astype(">i4"))
        }
    assert len(results) == 1


def test_a_column_with_too_few_samples_is_refused():
    with pytest.raises(ValueError, match="a sample for each record"):
        encode_records([X], {"x": Column.of(np.zeros((2, 2), np.int8))}, 3)


@settings(max_examples=200)
@given(tables(), st.lists(st.integers(0, 8), max_size=12), st.sampled_from([only_kernel, without_kernel]))
def test_records_decode_to_their_samples_in_any_order(table, picks, way):
    features, samples = table
    order, records = [pick % len(samples) for pick in picks], encoded(*table)
    with way():
        columns = decoded(records, features, order)
    found = [
        {f.name: columns[f.name].sample(row, f.dtype) for f in features if columns[f.name].presence[row]}
        for row in range(len(order))
    ]
    assert all_bits(found) == all_bits([samples[row] for row in order])
    for feature in features:
        column = columns[feature.name]
        assert len(column) == len(order)
        assert (column.present is not None) == feature.optional
        assert column.is_text or (column.values.flags.writeable and column.values.dtype == feature.dtype)


def test_an_absent_sample_is_zeros(either):
    feature = Feature("x", "int8", (2,), "list", optional=True)
    column = decoded(frame([example(y=[1]), example(x=[5, 6])]), [feature])["x"]
    assert (column.dense().tolist(), column.present.tolist()) == ([[0, 0], [5, 6]], [False, True])


@pytest.mark.parametrize("features", [[], [X]])
def test_every_flipped_bit_names_its_record(either, features):
    records = frame([example(x=[1, 2])] * 3)
    size = int(records.lengths[0])
    for bit in range(8 * size):
        data = bytearray(file_bytes(records))
        data[size + bit // 8] ^= 1 << bit % 8
        with pytest.raises(BadRecordError) as caught:
            decoded(records, features, [2, 0, 1], data)
        assert caught.value.row == 2
        assert caught.value.cause == (framing.BAD_HEADER if bit < 96 else framing.BAD_PAYLOAD)
        assert framing.sound_bounds(np.frombuffer(data, np.uint8)).tolist() == [0, size]


@pytest.mark.parametrize(
    "place", [(1, 0, 30), (-1, 0, 30), (0, -1, 30), (0, 0, 2**62), (0, 9, 3), (0, 0, 20)]
)
def test_a_place_that_is_no_record_is_refused(either, place):
    with pytest.raises(BadRecordError, match="cut short"):
        decode_records([file_bytes(frame([example(x=[1, 2])]))], *np.array(place)[:, None], [X])


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (example(y=[1, 2]), "has no feature 'x'"),
        (example(x=[1]), "do not fill its shape"),
        (example(x=[1, 128]), "int8 cannot hold 128"),
        (b"\xff\xff", "not a tf.train.Example"),
        (b"\n\t\n\x07\n\x01x\x12\x02\x12\x00", "another kind"),  # An empty float list.
        (b"\x12\x07\n\x05\n\x01x\x12\x00", "SequenceExample"),
    ],
)
def test_a_record_that_does_not_fit_is_named(either, payload, cause):
    with pytest.raises(BadRecordError, match=cause) as caught:
        decoded(frame([example(x=[1, 2]), payload]), [X])
    assert caught.value.row == 1


def test_unpacked_lists_and_repeated_keys_are_read_as_protobuf_reads_them(either):
    unpacked = b"\n\r\n\x0b\n\x01x\x12\x06\x1a\x04\x08\x03\x08\x04"
    records = frame([unpacked, example(x=[1, 2]) + example(x=[5, 6])])
    assert decoded(records, [X])["x"].dense().tolist() == [[3, 4], [5, 6]]
