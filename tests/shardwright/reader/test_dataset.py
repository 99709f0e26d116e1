import logging
import os
import subprocess
import sys
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright
from shardwright import ShardwrightError, open_dataset
from shardwright.format.manifest import Part
from tests.shardwright.example.samples import all_bits, tables
from tests.shardwright.reader.datasets import NUMBERED, numbered, numbers, write, write_numbered


@given(tables(), st.sampled_from(["none", "gzip", "zlib"]))
@settings(max_examples=30)
def test_samples_have_the_sources_dtype_and_shape(tmp_path, table, compression):
    features, samples = table
    root = tmp_path / uuid.uuid4().hex
    write(root, features, {"train": samples}, per_shard=4, compression=compression)
    read = list(open_dataset(root).samples("train"))
    assert all_bits(read) == all_bits(samples)
    assert all(
        value.flags.writeable for sample in read for value in sample.values() if getattr(value, "ndim", 0)
    )


def test_what_a_dataset_says_of_itself(tmp_path):
    write(tmp_path, NUMBERED, {"train": numbered(0, 9), "test": numbered(9, 10), "spare": []})
    dataset = open_dataset(tmp_path)
    assert (dataset.version, dataset.splits) == (1, ["train", "test", "spare"])
    assert [dataset.count(split) for split in dataset.splits] == [9, 1, 0]
    assert dataset.files("train") == [str(tmp_path / f"train-0000{n}.tfrecord") for n in (0, 1)]
    assert dataset.features["y"].dtype == "int8"
    assert dataset.class_counts("train") == dataset.class_weights() == {}
    assert list(dataset.samples("spare")) == []
    assert list(dataset.samples("test", features=["y"])) == [{"y": 0}]


def test_an_append_changes_neither_an_open_dataset_nor_an_earlier_version(tmp_path):
    write_numbered(tmp_path, 0, 8)
    reading = open_dataset(tmp_path).samples("train")
    first = next(reading)
    write_numbered(tmp_path, 8, 10, append=True)
    assert numbers([first, *reading]) == numbers(open_dataset(tmp_path, 1).samples("train")) == [*range(8)]
    assert numbers(open_dataset(tmp_path).samples("train")) == [*range(10)]
    assert open_dataset(tmp_path).class_counts("train") == {0: 7, 1: 3}
    assert open_dataset(tmp_path, version=1).class_weights() == {0: 8 / 12, 1: 2}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda dataset: dataset.samples("Train"), "no split 'Train'. Did you mean 'train'"),
        (lambda dataset: dataset.class_counts("test"), "no split 'test'"),
        (lambda dataset: dataset.samples("train", features=["nn"]), "no feature 'nn'"),
        (lambda dataset: dataset.samples("train", features=[]), "is empty"),
        (lambda dataset: dataset.samples("train", weights="n"), "'n' is a feature"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(tmp_path, call, message):
    write_numbered(tmp_path)
    with pytest.raises(ShardwrightError, match=message):
        call(open_dataset(tmp_path))


def test_a_folder_that_is_no_dataset(tmp_path):
    with pytest.raises(ShardwrightError, match="no conversion has finished"):
        open_dataset(tmp_path)
    with pytest.raises(ShardwrightError, match="does not exist"):
        open_dataset(tmp_path / "typo")


def test_tasks_that_have_not_committed_get_a_warning(tmp_path, caplog):
    write_numbered(tmp_path, part=Part(1, 3))
    with caplog.at_level(logging.WARNING, "shardwright"):
        open_dataset(tmp_path)
    assert "have yet to commit: 0, 2." in caplog.text


def test_the_reader_is_light_and_works_beside_a_users_transforms_py(tmp_path):
    write_numbered(tmp_path / "out")
    (tmp_path / "transforms.py").write_text("MINE = True\n")
    script = """
import sys, transforms, shardwright
assert "numpy" not in sys.modules
dataset = shardwright.open_dataset("out")
total = sum(sample["n"] for sample in dataset.samples("train", weights=True))
print(transforms.MINE, total, dataset.random_access("train")[3]["n"], dataset.statistics("train")["n"].max)
print([name for name in ("apache_beam", "h5py", "tensorflow", "beam_jobs") if name in sys.modules])
"""
    paths = os.pathsep.join([str(tmp_path), os.path.dirname(shardwright.__path__[0])])
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env={**os.environ, "PYTHONPATH": paths}, text=True
    )
    assert printed.splitlines() == ["True 190 3 19", "[]"]
