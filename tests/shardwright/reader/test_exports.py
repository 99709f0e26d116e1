import json
import logging
import subprocess
import sys

import numpy as np
import pytest

from shardwright.example.schema import Feature
from shardwright.format.sidecars import all_sidecar_names, sidecar_names, write_sidecars
from tests.shardwright.example.samples import DTYPES, all_bits, for_tensorflow, random_samples
from tests.shardwright.reader.datasets import NUMBERED, numbered, numbers, write, write_numbered

DALI = {"output": {"sidecars": ["dali"]}}


@pytest.fixture
def load_with_tfds(monkeypatch):
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    def load(root, split="train"):
        in_order = tfds.ReadConfig(interleave_cycle_length=1)
        dataset = tfds.builder_from_directory(root).as_dataset(split, read_config=in_order)
        return list(dataset.as_numpy_iterator())

    return load


def files_in(root):
    paths = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return {str(path): (root / path).read_bytes() for path in paths if path.parts[0] != "_shardwright"}


def test_tfds_reads_all_that_we_write_metadata_for(tmp_path, load_with_tfds):
    refused = {("uint32", "raw"), ("float64", "list"), ("complex64", "list"), ("complex128", "list")}
    features = [
        Feature(f"{dtype}/{encoding} {len(shape)}", dtype, shape, encoding)
        for dtype in DTYPES
        for encoding in ("list", "raw")
        for shape in [(), (None, 2)]
        if (dtype, encoding) not in refused
    ]
    features.append(Feature("image", "uint8", (None, None, 3), "raw"))
    samples = random_samples(np.random.default_rng(0), features, 9)
    write(tmp_path, features, {"train": samples})
    expected = [{name: for_tensorflow(value) for name, value in sample.items()} for sample in samples]
    assert all_bits(load_with_tfds(tmp_path)) == all_bits(expected)


@pytest.mark.parametrize("names", ["{split}-{index:05d}.tfrecord", "{split}/00000.{index:06d}"])
def test_tfds_after_an_append(tmp_path, load_with_tfds, names):
    write(tmp_path, NUMBERED, {"train": numbered(0, 9), "test": []}, names=names)
    assert numbers(load_with_tfds(tmp_path)) == [*range(9)]
    write(tmp_path, NUMBERED, {"train": numbered(9, 20), "test": numbered(20, 22)}, names=names, append=True)
    assert numbers(load_with_tfds(tmp_path, "train[5:]+test")) == [*range(5, 22)]


@pytest.mark.parametrize(
    ("feature", "options", "reason"),
    [
        (Feature("x", "int8", (), "list"), {"compression": "gzip"}, "compressed"),
        (Feature("x", "int8", (), "list"), {"names": "{split}-{index}"}, "five-digit"),
        (Feature("x", "int8", (), "list"), {"split": "all"}, "split named 'all'"),
        (Feature("x", "int8", (), "list"), {"split": "a b"}, "split named 'a b'"),
        (Feature("x", "int8", (), "list", optional=True), {}, "some samples lack"),
        (Feature("x", "int8", (), "tensor"), {}, "`tensor`"),
        (Feature("x", "uint32", (), "raw"), {}, "uint32"),
        (Feature("x", "float64", (), "list"), {}, "float64"),
        (Feature("x", "complex64", (), "list"), {}, "complex64"),
        (Feature("x", "int8", (0,), "list"), {}, "length 0"),
        (Feature("x", "string", (None, None), "list"), {}, "ragged axes"),
    ],
)
def test_metadata_that_no_longer_holds_is_removed_with_a_reason(tmp_path, caplog, feature, options, reason):
    write_numbered(tmp_path)
    assert (tmp_path / "features.json").exists()
    options = dict(options)
    splits = {options.pop("split", "train"): random_samples(np.random.default_rng(0), [feature], 3)}
    with caplog.at_level(logging.INFO, "shardwright"):
        snapshot = write(tmp_path, [feature], splits, **options)
    assert len(caplog.messages) == 1 and reason in caplog.messages[0]
    assert list(tmp_path.glob("*.json")) == all_sidecar_names(snapshot) == []


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_users_own_file_is_left_alone(tmp_path, compression):
    (tmp_path / "dataset_info.json").write_text("mine")
    write_numbered(tmp_path, compression=compression)
    assert {path.name: path.read_text() for path in tmp_path.glob("*.json")} == {"dataset_info.json": "mine"}


def test_with_the_bookkeeping_beside_it_the_folder_holds_only_shards(tmp_path):
    write_numbered(tmp_path / "out", 0, 7, beside=True)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["train-00000.tfrecord"]


def test_the_tfrecord_package_reads_by_our_index(tmp_path):
    root = tmp_path / "out"
    write_numbered(root, 0, 300, per_shard=300, recipe=DALI)  # From 128 on, a record is a byte longer.
    shard, index = root / "train-00000.tfrecord", root / "dali" / "train-00000.idx"
    assert list(root.rglob("*.tfrecord*")) == list(root.glob("train-*")) == [shard]
    # In a process of its own, since its protobuf messages clash with TensorFlow's.
    script = """
import sys
from tfrecord.reader import tfrecord_loader
from tfrecord.tools.tfrecord2idx import create_index
shard, index, theirs = sys.argv[1:]
create_index(shard, theirs)
print([int(record["n"][0]) for record in tfrecord_loader(shard, index, {"n": "int"}, shard=(1, 2))])
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script, shard, index, tmp_path / "theirs"], text=True
    )
    assert json.loads(printed) == [*range(150, 300)]
    assert index.read_bytes() == (tmp_path / "theirs").read_bytes()


def test_the_numpytf_sidecar(tmp_path):
    features = [Feature("input:0", "float32", (1,), "tensor"), Feature("name", "string", (), "tensor")]
    samples = random_samples(np.random.default_rng(0), features, 3)
    write(tmp_path, features, {"train": samples}, recipe={"output": {"sidecars": ["numpytf"]}})
    meta = json.loads((tmp_path / "train-00000.tfrecord.meta").read_text())
    assert meta == {"type_map": {"input:0": "float32", "name": "string"}, "count": 3}


def test_exports_are_all_named_and_can_be_written_again(tmp_path):
    write_numbered(tmp_path, 0, 9, recipe=DALI)
    snapshot = write_numbered(tmp_path, 9, 10, recipe=DALI, append=True)
    assert sidecar_names(snapshot.head) == ["dali/train-00002.idx"]
    before = files_in(tmp_path)
    assert {name for name in before if not name.endswith(".tfrecord")} == set(all_sidecar_names(snapshot))
    (tmp_path / "features.json").unlink()
    write_sidecars(snapshot, temporary_folder=None)
    assert files_in(tmp_path) == before
