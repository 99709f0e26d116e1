import json
import random
from collections import Counter

import numpy as np
import pytest

import shardwright
from beam_jobs.tools.sample import dataset as sample_dataset
from shardwright.tfrecord.sampling import sample_mask
from tests.beam_jobs.tools.files import example, flip, numbered, read, write


def snapshot_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_choice_is_equally_likely():
    generator, choices = random.Random(0), Counter()
    for _ in range(10_000):
        takes = sample_mask(2, 5, generator)
        choices[tuple(number for number in range(5) if next(takes))] += 1
    assert len(choices) == 10
    assert all(len(choice) == 2 and 880 < count < 1120 for choice, count in choices.items())


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("count", [0, 7, 30])
def test_exactly_k_in_order_with_the_same_compression(cli, tmp_path, compression, count):
    records = [b"not protobuf %02d" % number for number in range(30)]
    for index in range(3):
        write(tmp_path / f"in/{index}.tfrecord", records[index * 10 :][:10], compression)
    assert cli("sample", tmp_path / "in", "-n", count, "-o", tmp_path / "out").code == 0
    taken = read(tmp_path / "out", compression)
    assert len(taken) == count
    assert taken == [record for record in records if record in taken]


def test_the_seed_decides_and_the_sharding_does_not(cli, tmp_path):
    write(tmp_path / "whole", numbered(60))
    for index in range(20):
        write(tmp_path / f"parts/{index}.tfrecord", numbered(3, 3 * index))
    for name, source, seed in [("a", "whole", 1), ("b", "parts", 1), ("c", "whole", 2)]:
        cli("sample", tmp_path / source, "-n", 9, "--seed", seed, "-o", tmp_path / name)
    assert read(tmp_path / "a") == read(tmp_path / "b") != read(tmp_path / "c")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(["-n", 21], {"0": 15, "1": 5, "2": 1}), (["-n", 21, "--equal"], {"0": 8, "1": 8, "2": 5})],
)
def test_by_class(cli, tmp_path, flags, expected):
    labels = [0] * 70 + [1] * 25 + [2] * 5
    path = write(tmp_path / "a", [*(example({"y": [label]}) for label in labels), *numbered(9)])
    assert cli("sample", path, "--by", "y", *flags, "-o", tmp_path / "out").code == 0
    assert Counter(cli("dump", tmp_path / "out", "--field", "y").lines) == expected


def test_a_sidecar_is_written_too(cli, tmp_path):
    path = write(tmp_path / "a.tfrec", numbered(5))
    (tmp_path / "a.tfrec.meta").write_text('{"type_map": {"id": "int64"}, "count": 5}')
    cli("sample", path, "-n", 2, "-o", tmp_path / "b.tfrec")
    assert json.loads((tmp_path / "b.tfrec.meta").read_text()) == {"type_map": {"id": "int64"}, "count": 2}


def test_a_tfds_folder_gives_one_that_tfds_opens(cli, tfds_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    assert cli("sample", tfds_folder, "-n", 7, "-o", tmp_path / "out").code == 0
    splits = tfds.builder_from_directory(tmp_path / "out").as_dataset()
    samples = [sample for split in splits.values() for sample in split.as_numpy_iterator()]
    assert len({sample["id"] for sample in samples}) == len(samples) == 7
    assert all((sample["inner"]["x"] == sample["id"]).all() for sample in samples)


@pytest.mark.parametrize("count", [0, 1, 37, 100])
def test_a_dataset_gives_a_dataset(cli, dataset, arrays, tmp_path, monkeypatch, count):
    monkeypatch.setattr(sample_dataset, "DEFAULT_SHARD_SIZE", 1000)
    assert cli("sample", dataset, "-n", count, "-o", tmp_path / "out").code == 0
    result = cli("verify", tmp_path / "out")
    assert (result.code, result.err) == (0, "")
    sample = shardwright.open_dataset(tmp_path / "out")
    assert sample.count("train") + sample.count("test") == count
    for split, rows in [("train", range(80)), ("test", range(80, 100))]:
        taken = [int(values["id"] - 10**15) for values in sample.samples(split)]
        assert taken == [row for row in rows if row in taken]
        assert sample.class_counts(split) == Counter(arrays["label"][taken].tolist())
        assert [sample.random_access(split).origin(index).row for index in range(len(taken))] == taken


@pytest.mark.parametrize(
    ("label", "recipe"),
    [
        (np.eye(3)[np.arange(9) % 3], {"weights": {"label": "y", "one_hot": True}}),
        (np.arange(18).reshape(9, 2) % 4, {"weights": {"label": "y", "column": 1}}),
        (np.array(list("aabbbcccc")), {"weights": {"label": "y"}, "output": {"compression": "zlib"}}),
        (
            np.arange(25).reshape(5, 5) % 3,
            {"weights": {"label": "y"}, "explode": {"tiles": [2, 2], "edge": "pad"}},
        ),
        (
            np.arange(25).reshape(5, 5) % 3,
            {"weights": {"label": "y", "feature": "w"}, "explode": {"tiles": [2, 2], "edge": "pad"}},
        ),
    ],
)
def test_classes_are_counted_as_the_job_counts_them(cli, convert, tmp_path, label, recipe):
    source = convert({"y": label}, **recipe)
    assert cli("sample", source, "-n", 9, "-o", tmp_path / "out").code == 0
    counts = [shardwright.open_dataset(path).class_counts("train") for path in (source, tmp_path / "out")]
    assert counts[0] == counts[1] != {}


def test_convert_does_not_append_to_a_sample(cli, converted, tmp_path):
    cli("sample", converted, "-n", 5, "-o", tmp_path / "out")
    assert cli("convert", "--recipe", converted.parent / "recipe.yaml", "-o", tmp_path / "out").code == 1


def test_a_file_name_asks_for_a_plain_file(cli, dataset, tmp_path):
    assert cli("sample", dataset, "--split", "test", "-n", 20, "-o", tmp_path / "out.tfrecord").code == 0
    assert read(tmp_path / "out.tfrecord") == read(dataset / "test-00000.tfrecord")


@pytest.mark.parametrize(
    ("source", "output", "flags", "text"),
    [
        ("a.tfrecord", "a.tfrecord", [], "exists"),
        ("a.tfrecord", "dataset", [], "exists"),
        ("a.tfrecord", "b", [], "b.meta: this exists"),
        ("dataset", "dataset", [], "exists"),
        ("dataset", "b.meta", [], "exists"),
        ("dataset", "dataset/inner", [], "inside the dataset"),
        ("dataset", "dataset/train-00009.tfrecord", [], "inside the dataset"),
        ("", "new", [], "no one manifest"),
        ("a.tfrecord", "new", ["-n", 4], "only 3 records"),
        ("dataset", "new", ["-n", 101], "only 100 records"),
        ("dataset", "new", ["--by", "image"], "one class for each record"),
        ("dataset", "new", ["--by", "lable"], "Did you mean 'label'?"),
        ("dataset", "new", ["--equal"], "needs --by"),
    ],
)
def test_refusals_change_nothing(cli, dataset, tmp_path, source, output, flags, text):
    write(tmp_path / "a.tfrecord", numbered(3))
    (tmp_path / "b.meta").write_text("mine")
    before = snapshot_of(tmp_path)
    result = cli("sample", tmp_path / source, "-n", 2, "-o", tmp_path / output, *flags)
    assert result.code == 2
    assert text in result.err
    assert snapshot_of(tmp_path) == before


@pytest.mark.parametrize("output", ["out", "out.tfrecord"])
def test_damage_leaves_no_output(cli, dataset, tmp_path, output):
    flip(dataset / "test-00000.tfrecord", -6)
    assert cli("sample", dataset, "-n", 100, "-o", tmp_path / output).code == 1
    assert list(tmp_path.iterdir()) == [dataset]
