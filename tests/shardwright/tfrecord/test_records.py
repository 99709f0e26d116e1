import gzip
import pickle
import tracemalloc
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from shardwright.errors import DamageError
from shardwright.example.protos import Example, SequenceExample, TensorProto
from shardwright.tfrecord import reader
from shardwright.tfrecord.reader import RecordError, find_compression, read_blocks, read_records, unframe
from tests.beam_jobs.tools.files import cut, example, flip, header, sequence_example, write

TEN = [bytes([number]) * 10 for number in range(10)]  # 26 bytes each, with the frame.
COMPRESSIONS = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}


def read(path):
    return list(read_records(str(path)))


def damage_in(path):
    found = []
    for _ in read_blocks(str(path), on_damage=found.append):
        pass
    return [error.args[1:3] for error in found]


@given(
    payloads=st.lists(st.binary(max_size=300), max_size=12),
    repeats=st.integers(1, 4),
    compression=st.sampled_from(list(COMPRESSIONS)),
    block_bytes=st.sampled_from([16, 100, 1 << 20]),
)
def test_reads_what_tensorflow_writes(tmp_path, monkeypatch, payloads, repeats, compression, block_bytes):
    monkeypatch.setattr(reader, "_BLOCK_BYTES", block_bytes)
    payloads = [payload for payload in payloads for _ in range(repeats)]
    path = write(tmp_path / "data", payloads, COMPRESSIONS[compression])
    assert read(path) == payloads
    assert find_compression(str(path)) == compression


@pytest.mark.parametrize("compression", COMPRESSIONS.values())
def test_records_larger_than_a_block(tmp_path, compression):
    generator = np.random.default_rng(0)
    payloads = [generator.bytes(size) for size in (5, 5 << 20, 0, 700_000, 700_000, 1 << 20)]
    assert read(write(tmp_path / "data", payloads, compression)) == payloads


def test_every_changed_byte_is_found_in_its_record(tmp_path):
    payloads = [b"", b"a", b"abc", b"abcd", bytes(9), bytes(9)]
    path = write(tmp_path / "data", payloads)
    starts = np.cumsum([0, *(len(payload) + 16 for payload in payloads)])
    for offset in range(starts[-1]):
        flip(path, offset)
        record = int(np.searchsorted(starts, offset, "right")) - 1
        assert damage_in(path) == [(record, starts[record])]
        flip(path, offset)


def test_the_same_change_in_two_records_does_not_cancel(tmp_path):
    path = write(tmp_path / "data", [b"same"] * 4)
    flip(path, 13, 33)
    assert damage_in(path) == [(0, 0), (1, 20)]


def test_records_before_the_damage_are_given(tmp_path):
    path = write(tmp_path / "data", TEN)
    flip(path, 3 * 26 + 14)
    reader = read_records(str(path))
    assert [next(reader) for _ in range(3)] == TEN[:3]
    with pytest.raises(
        DamageError, match=f"{path}: record 3 at offset 78: the checksum of its data"
    ) as error:
        next(reader)
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


@pytest.mark.parametrize("kept", [5, 12, 20, 25])
def test_a_cut_inside_a_record(tmp_path, kept):
    path = write(tmp_path / "data", TEN)
    cut(path, 2 * 26 + kept)
    with pytest.raises(RecordError, match="record 2 at offset 52: the file ends"):
        read(path)


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_every_cut_of_a_compressed_file(tmp_path, compression):
    path = write(tmp_path / "data", TEN, compression)
    for size in range(path.stat().st_size - 1, 0, -1):
        cut(path, size)
        with pytest.raises(RecordError):
            read(path)


def test_gzip_that_was_flushed_and_never_closed(tmp_path):
    path = write(tmp_path / "data", TEN)
    compressor = zlib.compressobj(wbits=31)
    path.write_bytes(compressor.compress(path.read_bytes()) + compressor.flush(zlib.Z_SYNC_FLUSH))
    with pytest.raises(RecordError, match="record 10 at offset 260: the gzip stream has no end"):
        read(path)


@pytest.mark.parametrize(("compression", "place"), [("GZIP", -1), ("GZIP", -6), ("ZLIB", -1)])
def test_a_wrong_trailer(tmp_path, compression, place):
    path = write(tmp_path / "data", TEN, compression)
    flip(path, place)
    with pytest.raises(RecordError, match="stream is damaged"):
        read(path)


@pytest.mark.parametrize("compression", COMPRESSIONS.values())
@pytest.mark.parametrize("leftover", [b"\n", bytes(3), bytes(40)])
def test_leftover_bytes(tmp_path, compression, leftover):
    path = write(tmp_path / "data", TEN, compression)
    path.write_bytes(path.read_bytes() + leftover)
    assert damage_in(path) == [(10, 260)]


@pytest.mark.parametrize(("length", "magic"), [(35_615, b"\x1f\x8b"), (40_056, b"\x78\x9c")])
def test_a_length_that_looks_like_compression(tmp_path, length, magic):
    path = write(tmp_path / "data", [bytes(length)])
    assert path.read_bytes().startswith(magic)
    assert read(path) == [bytes(length)]


@pytest.mark.parametrize(("name", "compression"), [("a.tfrecord", "GZIP"), ("a.gz", "ZLIB"), ("a.gz", "")])
def test_the_name_does_not_decide(tmp_path, name, compression):
    assert read(write(tmp_path / name, TEN, compression)) == TEN


def test_gzip_members_are_all_read_wherever_they_part(tmp_path):
    path = write(tmp_path / "data", TEN)
    plain = path.read_bytes()
    for place in (0, 5, 26, 100, len(plain)):
        path.write_bytes(gzip.compress(plain[:place]) + gzip.compress(plain[place:]))
        assert read(path) == TEN


def test_no_bytes_are_no_records(tmp_path):
    (tmp_path / "data.gz").touch()
    assert read(tmp_path / "data.gz") == []


@pytest.mark.parametrize("length", [2**31 - 1, 2**40, 2**64 - 1])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_huge_length_allocates_nothing(tmp_path, length, pack):
    path = write(tmp_path / "data", TEN[:1])
    path.write_bytes(pack(path.read_bytes() + header(length) + bytes(100)))
    tracemalloc.start()
    try:
        with pytest.raises(RecordError, match=f"record 1 at offset 26: .*{length} bytes"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_unframe(tmp_path):
    data = write(tmp_path / "data", [b"payload"]).read_bytes()
    assert unframe(data, "f", 0, 0) == unframe(bytearray(data), "f", 0, 0) == b"payload"
    for spoilt in (b"", data[:-1], data + b"x", b"x" + data[1:], data.replace(b"pay", b"day")):
        with pytest.raises(DamageError, match="f: record 7 at offset 99"):
            unframe(spoilt, "f", 7, 99)


def test_messages_parse_what_tensorflow_writes():
    features = Example.FromString(example({"i": [-1, 2**62], "f": [0.5], "b": [b"\xff"]})).features.feature
    assert features["i"].int64_list.value == [-1, 2**62]
    assert (features["f"].float_list.value, features["b"].bytes_list.value) == ([0.5], [b"\xff"])
    lists = SequenceExample.FromString(sequence_example({}, {"s": [[1], [2]]})).feature_lists.feature_list
    assert [step.int64_list.value[0] for step in lists["s"].feature] == [1, 2]
    tensor = TensorProto.FromString(tf.io.serialize_tensor(np.ones((2, 1), np.uint8)).numpy())
    assert [dimension.size for dimension in tensor.tensor_shape.dim] == [2, 1]
    assert (tensor.dtype, tensor.tensor_content) == (tf.uint8.as_datatype_enum, b"\1\1")
