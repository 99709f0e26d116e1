import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays_of

from shardwright import DamageError, numpytf
from shardwright.example.schema import NUMBER_DTYPES
from shardwright.numpytf import (
    NumpyTFWriter,
    decode_fn,
    make_decode_fn,
    numpytf_count,
    numpytf_read,
    sample_tfrec,
)
from tests.beam_jobs.tools.files import example, read, write

NAME = "serving_default/input:0"


def write_ours(path, samples):
    with NumpyTFWriter(path) as writer:
        for sample in samples:
            writer.write(sample)
    return path


def counting(count):
    return [{NAME: np.full((1, 2), number, np.int8)} for number in range(count)]


def by_tensorflow(sample):
    return example({name: [tf.io.serialize_tensor(value).numpy()] for name, value in sample.items()})


def sidecar(path):
    return json.loads(path.with_name(f"{path.name}.meta").read_text())


def numbers_in(path):
    return [int(sample[NAME][0, 0]) for sample in numpytf_read(path)]


@given(
    st.sampled_from(NUMBER_DTYPES).flatmap(
        lambda dtype: st.lists(
            arrays_of.arrays(dtype, arrays_of.array_shapes(min_dims=0, min_side=0, max_side=3)),
            min_size=1,
            max_size=5,
        )
    )
)
def test_the_bytes_are_tensorflows(tmp_path, arrays):
    path = write_ours(tmp_path / "a.tfrec", [{NAME: array} for array in arrays])
    assert read(path) == [by_tensorflow({NAME: array}) for array in arrays]
    assert sidecar(path) == {"type_map": {NAME: arrays[0].dtype.name}, "count": len(arrays)}


def test_tensors_text_and_other_layouts_come_back(tmp_path):
    sample = {
        "tensor": tf.constant([[1.5]]),
        "big": np.arange(6, dtype=">u2").reshape(2, 3).T,
        "text": tf.constant([b"a\0", b""]),
        "word": tf.constant(b"end\0"),
    }
    path = write_ours(str(tmp_path / "a"), [sample])
    type_map = sidecar(tmp_path / "a")["type_map"]
    assert [tf.as_dtype(name) for name in type_map.values()] == [tf.float32, tf.uint16, tf.string, tf.string]
    record = read(path)[0]
    for found in (next(iter(numpytf_read(path))), make_decode_fn(path)(record), decode_fn(record, type_map)):
        assert found.keys() == sample.keys()
        assert all(np.array_equal(found[name], value) for name, value in sample.items())


def test_an_array_may_be_refilled_between_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(numpytf, "_BLOCK_RECORDS", 3)
    array = np.zeros((1, 2), np.int8)
    with NumpyTFWriter(tmp_path / "a") as writer:
        for number in range(7):
            array[:] = number
            writer.write({NAME: array})
    assert numbers_in(tmp_path / "a") == list(range(7))


def test_a_file_by_tensorflow_without_a_sidecar(tmp_path):
    path = write(tmp_path / "a", map(by_tensorflow, counting(4)))
    assert (numpytf_count(path), numbers_in(path)) == (4, [0, 1, 2, 3])
    sample_tfrec(path, 2, tmp_path / "b")
    assert sidecar(tmp_path / "b") == {"type_map": {NAME: "int8"}, "count": 2}


def test_the_count_is_never_stale(tmp_path):
    assert [numpytf_count(write_ours(tmp_path / "a", counting(count))) for count in (3, 0, 5)] == [3, 0, 5]


def test_the_count_trusts_the_sidecar_and_readers_check_it(tmp_path):
    path = write_ours(tmp_path / "a", counting(4))
    write(path, read(path)[:3])
    assert numpytf_count(path) == 4
    with pytest.raises(tf.errors.FailedPreconditionError):
        numbers_in(path)
    with pytest.raises(DamageError, match="3 records, and its sidecar says 4"):
        sample_tfrec(path, 2, tmp_path / "b")
    assert not list(tmp_path.glob("b*"))


@pytest.mark.parametrize("count", [0, 5, 20])
def test_sampling(tmp_path, count):
    path = write_ours(tmp_path / "a", counting(20))
    sample_tfrec(path, count, tmp_path / "b", seed=3)
    sample_tfrec(str(path), count, str(tmp_path / "c"), seed=3)
    numbers = numbers_in(tmp_path / "b")
    assert numbers == sorted(set(numbers)) == numbers_in(tmp_path / "c")
    assert len(numbers) == numpytf_count(tmp_path / "b") == count


@pytest.mark.parametrize(("count", "output"), [(4, "b"), (-1, "b"), (1, "a"), (1, "link")])
def test_sampling_refusals(tmp_path, count, output):
    path = write_ours(tmp_path / "a", counting(3))
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(ValueError, match=r"cannot take|replace its input"):
        sample_tfrec(path, count, tmp_path / output)
    assert numbers_in(path) == [0, 1, 2]


@pytest.mark.parametrize(
    ("bad", "text"),
    [
        ({NAME: np.zeros(2, np.int16)}, r"record 2 has .*\(int16\) where earlier records have .*\(int8\)"),
        ({"other": np.zeros(2, np.int8)}, "record 2 has 'other'"),
        ({NAME: np.array([None])}, "cannot be stored"),
        ({NAME: np.zeros(1, "datetime64[s]")}, "cannot be stored"),
    ],
)
def test_a_failed_write_leaves_what_was_there(tmp_path, bad, text):
    with pytest.raises(ValueError, match=text):
        write_ours(tmp_path / "a", [*counting(2), bad])
    assert not list(tmp_path.iterdir())
    path = write_ours(tmp_path / "a", counting(5))
    with pytest.raises(ValueError, match=text):
        write_ours(path, [*counting(2), bad])
    assert (numpytf_count(path), len(read(path))) == (5, 5)


def test_close_may_be_repeated_and_ends_writing(tmp_path):
    writer = NumpyTFWriter(tmp_path / "a")
    writer.close()
    writer.close()
    with pytest.raises(ValueError, match="closed"):
        writer.write(counting(1)[0])
    assert list(numpytf_read(tmp_path / "a")) == []
