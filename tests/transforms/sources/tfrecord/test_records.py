"""Protobuf's own parser judges ours."""

import gzip
import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.errors import SourceError
from shardwright.example.protos import Example, SequenceExample, TensorProto
from shardwright.tfrecord import reader
from shardwright.tfrecord.writer import frame
from tests.transforms.sources.arrays import lists_of, open_file, reopened

KINDS = {"b": "bytes_list", "f": "float_list", "i": "int64_list"}


def example(sample):
    message = Example()
    for name, values in sample.items():
        found = getattr(message.features.feature[name], KINDS[name[0]])
        found.SetInParent()
        found.value.extend(values)
    return message.SerializeToString()


def write(path, records, compress=bytes):
    path.write_bytes(compress(b"".join(map(bytes, frame(records).buffers))))
    return path


def as_lists(column):
    values = column.values.to_pylist() if column.is_text else column.values.tolist()
    return [
        values[a:b] if there else None
        for a, b, there in zip(column.offsets, column.offsets[1:], column.presence, strict=False)
    ]


SAMPLES = st.fixed_dictionaries(
    {},
    optional={
        "b": st.lists(st.binary(max_size=3) | st.just(b"x" * 200), max_size=3),
        "f": st.lists(st.floats(width=32, allow_nan=False), max_size=2),
        "i": st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 200), max_size=2),
        "i/more": st.just([7]),
    },
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(SAMPLES, st.sampled_from([1, 2, 40])), min_size=1, max_size=6), st.data())
def test_any_rows_of_any_examples_come_back(tmp_path_factory, runs, data):
    samples = [sample for sample, repeats in runs for _ in range(repeats)]
    path = write(tmp_path_factory.mktemp("records") / "part-0", list(map(example, samples)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "_BLOCK_BYTES", data.draw(st.sampled_from([64, 700, 1 << 20])))
        source = open_file(path)
    assert list(source.fields) == sorted({name for sample in samples for name in sample})
    start = data.draw(st.integers(0, len(samples)))
    rows = slice(start, data.draw(st.integers(start, len(samples))))
    columns = reopened(source).read({name: field.dtype for name, field in source.fields.items()}, (rows,))
    for name, column in columns.items():
        assert as_lists(column) == [sample.get(name) for sample in samples[rows]]


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
@pytest.mark.parametrize("shared", [False, True])
def test_kinds_and_shapes_are_found_in_any_compression(tmp_path, compress, shared):
    records = [example({"i": [n], "f": [n, 1], "b": [b"a"] * n}) for n in range(3)]
    source = open_file(
        write(tmp_path / "data", records, compress), scratch=str(tmp_path / "s") if shared else None
    )
    assert {name: (field.dtype, field.shape, field.encoding) for name, field in source.fields.items()} == {
        "b": ("bytes", (3, None), "list"),
        "f": ("float32", (3, 2), "list"),
        "i": ("int64", (3,), "list"),
    }
    assert lists_of(source, "i") == lists_of(source, "i", reopened(source)) == [0, 1, 2]
    assert (tmp_path / "s").exists() == (shared and compress is not bytes)


def test_unpacked_lists_and_repeated_keys_mean_what_they_do_to_protobuf(tmp_path):
    unpacked = bytes.fromhex("0a0d0a0b0a016912061a0408050806")
    records = [unpacked, example({"i": [1]}) + example({"i": [2, 3]})]
    assert lists_of(open_file(write(tmp_path / "a.tfrecord", records)), "i") == [[5, 6], [2, 3]]


def test_other_records_and_damage_are_refused_by_number(tmp_path):
    sequence = SequenceExample()
    sequence.feature_lists.feature_list["a"].feature.add().int64_list.value.append(1)
    good, path = example({"i": [1]}), tmp_path / "a.tfrecord"
    for record, cause in (
        (b"plain text", "is not a tf.train.Example"),
        (sequence.SerializeToString(), "is a SequenceExample"),
        (example({"b": [b"1"]}).replace(b"b", b"i"), "has another kind of list for 'i'"),
        (good[:-1] + b"\x81", "is not a tf.train.Example"),
    ):
        with pytest.raises(SourceError, match=f"record 2 {cause}"):
            open_file(write(path, [good, good, record]))
    with pytest.raises(SourceError, match=r"record 0 is not a tf\.train\.Example"):
        open_file(write(path, [example({"i": [-1, 2]}).replace(b"\x01\x02", b"\x81\x02")]))
    with pytest.raises(SourceError, match=r"^record 1 at offset \d+: the file ends"):
        open_file(write(path, [good, good], lambda data: data[:-1]))


@pytest.mark.parametrize("encoding", ["list", "raw", "tensor"])
def test_our_own_shards_give_their_dtypes_and_shapes(tmp_path, run, encoding):
    def load(path):
        for n in range(5):
            yield {
                "grid": np.full((n, n + 1), n, np.int16),
                "rows": np.ones((n, 2), np.complex64),
                "flag": n > 2,
                "name": f"é{n}",
                "day": np.datetime64(n, "D"),
                "gap": np.float32(n) if n % 2 else None,
            }

    (tmp_path / "a.txt").write_text("x")
    first = run(tmp_path / "a.txt", source={"loader": load}, output={"encoding": encoding})
    again = run(first.files("train"), output={"encoding": encoding})
    assert again.features == first.features
    assert [Path(f).read_bytes() for f in again.files("train")] == [
        Path(f).read_bytes() for f in first.files("train")
    ]


def test_a_numpytf_sidecar_makes_tensors_of_bytes(tmp_path):
    tensor = TensorProto(dtype=5, tensor_content=np.arange(6, dtype="<i2").tobytes())
    tensor.tensor_shape.dim.add(size=2), tensor.tensor_shape.dim.add(size=3)
    path = write(tmp_path / "a.tfrecord", [example({"b": [tensor.SerializeToString()]})])
    (tmp_path / "a.tfrecord.meta").write_text(json.dumps({"type_map": {"b": "int16"}, "count": 1}))
    source = open_file(path)
    assert (source.fields["b"].dtype, source.fields["b"].encoding) == ("int16", "tensor")
    assert lists_of(source, "b") == [[[0, 1, 2], [3, 4, 5]]]
