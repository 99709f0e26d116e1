"""TensorFlow judges the encoder, and the source values judge the decoders."""

from itertools import pairwise

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.errors import DamageError, SourceError
from shardwright.example.columns import Column
from shardwright.example.decode import decode_tensor, example_decoder
from shardwright.example.encode import encode_examples
from shardwright.example.schema import Feature
from shardwright.tfrecord import writer
from tests.shardwright.example.samples import (
    DTYPES,
    ENCODINGS,
    SHAPES,
    all_bits,
    bits,
    column_of,
    file_bytes,
    for_tensorflow,
    frame,
    payloads,
    random_samples,
    tables,
)

TF_LISTS = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}


def tensorflows_lists(feature, array):
    """The keys and lists that stand for one value, by the format's description and with TensorFlow's help."""
    values = for_tensorflow(array)
    if feature.encoding == "tensor":
        tensor = tf.constant(values, tf.string if feature.is_text else None)
        return {feature.name: np.array([tf.io.serialize_tensor(tensor).numpy()], object)}
    flat = values.reshape(-1)
    if feature.is_text:
        stored = flat
    elif feature.encoding == "raw":
        stored = np.array([flat.tobytes()], object)
    elif flat.dtype.kind in "fc":
        stored = flat.astype(np.complex64 if flat.dtype.kind == "c" else np.float32).view(np.float32)
    else:
        stored = flat.astype(np.int64)
    if feature.shape_key is None:
        return {feature.name: stored}
    return {f"{feature.name}/value": stored, f"{feature.name}/shape": np.array(array.shape, np.int64)}


def check_with_tensorflow(features, samples):
    records = payloads(features, samples)
    specs = {feature.value_key: tf.io.VarLenFeature(TF_LISTS[feature.list_kind]) for feature in features}
    specs |= {feature.shape_key: tf.io.VarLenFeature(tf.int64) for feature in features if feature.shape_key}
    for record, sample in zip(records, samples, strict=True):
        expected = {}
        for feature in features:
            if feature.name in sample:
                expected |= tensorflows_lists(feature, sample[feature.name])
        example = tf.train.Example.FromString(record)
        assert set(example.features.feature) == set(expected)
        assert example.ByteSize() == len(record)  # No byte more than protobuf writes.
        parsed = tf.io.parse_single_example(record, specs)
        assert all_bits([{key: parsed[key].values.numpy() for key in expected}]) == all_bits([expected])


def check_the_decoder(features, samples):
    records = payloads(features, samples)
    assert all_bits(example_decoder(features)(record) for record in records) == all_bits(samples)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_in_every_encoding_and_shape(dtype, encoding):
    features = [
        Feature(f"{shape} {optional}", dtype, shape, encoding, optional)
        for shape in SHAPES
        for optional in (False, True)
    ]
    samples = random_samples(np.random.default_rng(0), features, 4)
    check_with_tensorflow(features, samples)
    check_the_decoder(features, samples)


@given(tables())
@settings(max_examples=80)
def test_tensorflow_parses_any_table(table):
    check_with_tensorflow(*table)


@given(tables())
@settings(max_examples=80)
def test_any_table_is_decoded_bit_for_bit(table):
    check_the_decoder(*table)


@given(tables(), st.data())
@settings(max_examples=120)
def test_bytes_do_not_depend_on_blocks(table, data):
    features, samples = table
    whole = file_bytes(frame(features, samples))
    cuts = sorted({0, len(samples)} | data.draw(st.sets(st.integers(0, len(samples)))))
    columns = {feature.name: column_of(feature, samples) for feature in features}
    fresh, sliced, taken = b"", b"", b""
    for start, stop in pairwise(cuts):
        fresh += file_bytes(frame(features, samples[start:stop]))
        sliced += encoded(features, {name: column.slice(start, stop) for name, column in columns.items()})
        taken += encoded(
            features, {name: column.take(np.arange(start, stop)) for name, column in columns.items()}
        )
    joined = {
        name: Column.concatenate([column.slice(*bounds) for bounds in pairwise(cuts)])
        for name, column in columns.items()
    }
    assert fresh == sliced == taken == encoded(features, joined) == whole


def encoded(features, columns):
    return file_bytes(writer.frame_block(encode_examples(features, columns), len(columns[features[0].name])))


def written_by_tensorflow(path, records):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    return path.read_bytes()


@pytest.mark.parametrize("large_from", [0, writer._LARGE_RECORD])
@given(tables())
def test_framing_is_tensorflows(tmp_path, monkeypatch, large_from, table):
    records = payloads(*table)
    with monkeypatch.context() as patch:
        patch.setattr(writer, "_LARGE_RECORD", large_from)
        assert file_bytes(frame(*table)) == written_by_tensorflow(tmp_path / "theirs", records)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_large_records(tmp_path, encoding):
    features = [
        Feature("cube", "int16", (100, 100, 110), encoding),
        Feature("hits", "float32", (None,), encoding, True),
    ]
    rng = np.random.default_rng(1)
    samples = random_samples(rng, features[:1], 3)
    samples[0]["hits"], samples[2]["hits"] = rng.random(2**19 + 1, np.float32), np.empty(0, np.float32)
    check_with_tensorflow(features, samples)
    records = payloads(features, samples)
    assert all_bits(example_decoder(features)(record) for record in records) == all_bits(samples)
    assert file_bytes(frame(features, samples)) == written_by_tensorflow(tmp_path / "theirs", records)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_lengths_on_both_sides_of_a_varint_boundary(encoding):
    feature = Feature("x", "uint8", (None,), encoding)
    lengths = [*range(100, 131), *range(16355, 16387)]
    check_with_tensorflow([feature], [{"x": np.ones(length, np.uint8)} for length in lengths])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_byte_order_and_memory_layout_do_not_matter(encoding):
    features, array = (
        [Feature("x", "int32", (2, 3), encoding)],
        np.arange(-12, 12, dtype=np.int32).reshape(4, 2, 3),
    )
    expected = encoded(features, {"x": Column.of(array)})
    for other in (array.astype(">i4"), np.asfortranarray(array), np.repeat(array, 2, axis=2)[..., ::2]):
        assert encoded(features, {"x": Column.of(other)}) == expected


def test_a_record_above_two_gigabytes_is_refused():
    with pytest.raises(SourceError, match="2 GB"):
        writer.frame_block([Column.uniform(None, 1, (2**31,))], 1)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64", "float16", "float32", "complex128"])
def test_tensors_with_typed_values_are_decoded(dtype):
    array = np.array([1], dtype)  # TensorFlow packs only longer arrays into bytes.
    assert bits(decode_tensor(tf.make_tensor_proto(array).SerializeToString())) == bits(array)


def test_bytes_that_are_no_tensor_are_damage():
    claims_a_petabyte = tf.make_tensor_proto(1.0, shape=[2**25, 2**25]).SerializeToString()
    for data in (b"", b"\xff\xff", claims_a_petabyte, tf.io.serialize_tensor([1, 2]).numpy()[:-1]):
        with pytest.raises(DamageError):
            decode_tensor(data)


@pytest.mark.parametrize(
    "other",
    [
        Feature("y", "int32", (2,), "raw"),
        Feature("x", "int32", (3,), "raw"),
        Feature("x", "int32", (2,), "list"),
        Feature("x", "int32", (), "list"),
        Feature("x", "int32", (2,), "tensor"),
    ],
)
def test_a_record_that_does_not_fit_the_schema_is_damage(other):
    [record] = payloads([Feature("x", "int32", (2,), "raw")], [{"x": [1, 2]}])
    with pytest.raises(DamageError, match=f"'{other.name}'"):
        example_decoder([other])(record)
