import pickle

import numpy as np
import pytest
import tensorflow as tf

import shardwright
from beam_jobs.tools.inspect import describe
from shardwright.example.schema import NUMBER_DTYPES
from tests.beam_jobs.tools.files import example, numbered, sequence_example, write

AWKWARD = ["it's", 'say "x"', "back\\slash", "two\nlines", "'''", "{é}"]


def tensor(array):
    return [tf.io.serialize_tensor(array).numpy()]


def run_code(cli, *arguments):
    result = cli("inspect", *arguments, "--code")
    assert result.code == 0
    namespace = {}
    exec(result.out, namespace)
    return {split: list(dataset) for split, dataset in namespace["datasets"].items()}


def picked(feature, *keys):
    return tuple(feature[key] for key in keys)


def test_kinds_lengths_and_absence(cli, tmp_path):
    records = [
        example({"n": [1], "v": [0.5, 1.5], "t": [b"cat"], "raw": [b"\0\1"], "m": [1], "e": []}),
        example({"n": [2], "v": [0.5], "t": [], "raw": [b"\0\1\2"], "m": [1.0]}),
        example({"n": [3]}),
    ]
    found = cli("inspect", write(tmp_path / "a", records, "ZLIB"), "--json").json
    assert picked(found, "records", "message", "compression") == (3, "Example", "zlib")
    keys = ("kind", "min_length", "max_length", "absent", "empty", "dtype", "shape")
    assert {name: picked(feature, *keys) for name, feature in found["features"].items()} == {
        "n": ("int64_list", 1, 1, 0, 0, "int64", []),
        "v": ("float_list", 1, 2, 1, 0, "float32", [None]),
        "t": ("bytes_list", 0, 1, 1, 1, "string", []),
        "raw": ("bytes_list", 1, 1, 1, 0, "bytes", []),
        "m": ("mixed", 1, 1, 1, 0, None, None),
        "e": (None, 0, 0, 2, 1, None, None),
    }
    assert picked(found["features"]["raw"], "min_bytes", "max_bytes") == (2, 3)


def test_tensors_tell_their_dtype_and_shape(cli, tmp_path):
    records = [example({"x": tensor(np.ones((rows, 15), np.float16))}) for rows in (2, 0, 5)]
    path = write(tmp_path / "a", records)
    feature = cli("inspect", path, "--json").json["features"]["x"]
    assert picked(feature, "dtype", "shape", "encoding") == ("float16", [None, 15], "tensor")
    assert [sample["x"].shape for sample in run_code(cli, path)["all"]] == [(2, 15), (0, 15), (5, 15)]


def test_a_sequence_example(cli, tmp_path):
    records = [sequence_example({"x": [1]}, {"x": [[1.0], [2.0, 3.0]]}), example({"x": [2]})]
    path = write(tmp_path / "a", records)
    found = cli("inspect", path, "--json").json
    assert (found["message"], found["features"]["x"]["kind"]) == ("SequenceExample", "int64_list")
    assert picked(found["feature_lists"]["x"], "kind", "max_steps", "absent") == ("float_list", 2, 1)
    first, second = run_code(cli, path)["all"]
    assert (first["x"], first["x/steps"].to_list(), second["x/steps"].to_list()) == (1, [[1], [2, 3]], [])


@pytest.mark.parametrize(
    "record",
    [
        b"\xff not protobuf",
        tf.compat.v1.Event(wall_time=1.5, step=3).SerializeToString(),
        example({"x": [1]}) + b"\x18\x01",
        tf.make_tensor_proto([1, 2]).SerializeToString(),
    ],
)
def test_other_messages_are_unknown(cli, tmp_path, record):
    path = write(tmp_path / "a", [record, record])
    assert picked(cli("inspect", path, "--json").json, "records", "message", "features") == (2, "unknown", {})
    assert run_code(cli, path)["all"] == [record, record]


def test_lists_that_are_not_packed_are_still_an_example(cli, tmp_path):
    record = b"\n\x0f\n\r\n\x01x\x12\x08\x1a\x06\x08\x01\x08\x02\x08\x03"
    assert tf.train.Example.FromString(record).features.feature["x"].int64_list.value == [1, 2, 3]
    assert cli("inspect", write(tmp_path / "a", [record]), "--json").json["message"] == "Example"


def test_an_empty_file(cli, tmp_path):
    path = write(tmp_path / "a", [])
    assert cli("inspect", path, "--json").json["records"] == 0
    assert cli("inspect", path).lines[0] == "0 records in 1 file, 0 bytes"


def test_splits_and_classes_of_other_peoples_files(cli, tmp_path):
    write(tmp_path / "set_train.tfrecord", [example({"y": [name]}) for name in (b"a", b"b", b"a")])
    write(tmp_path / "test/latest.tfrecord", [example({"y": [b"b"]})], "GZIP")
    found = cli("inspect", tmp_path, tmp_path / "set_train.tfrecord", "--json", "--label", "y").json
    assert picked(found, "splits", "compression") == ({"train": 3, "test": 1}, "mixed")
    assert found["class_counts"] == {"train": {"a": 2, "b": 1}, "test": {"b": 1}}
    assert cli("inspect", tmp_path, "--split", "test", "--json").json["records"] == 1
    assert "Did you mean 'train'?" in cli("inspect", tmp_path, "--split", "trian").err


def test_tfds_gives_splits_dtypes_and_shapes(cli, tfds_folder):
    found = cli("inspect", tfds_folder, "--json").json
    assert found["splits"] == {"fit": 5, "holdout": 4}
    assert picked(found["features"]["inner/x"], "dtype", "shape", "encoding") == ("int16", [2, 2], "raw")
    last = run_code(cli, tfds_folder)["holdout"][-1]
    assert (last["id"].dtype, last["inner/x"].numpy().tolist()) == (tf.int32, [[8, 8], [8, 8]])


def test_a_dataset_and_one_of_its_shards(cli, dataset):
    whole = cli("inspect", dataset, "--json").json
    assert picked(whole, "records", "splits", "label") == (100, {"train": 80, "test": 20}, "label")
    assert whole["class_counts"]["train"] == {"0": 8, "1": 8, "2": 64}
    shard = cli("inspect", dataset / "train-00002.tfrecord", "--json", "--label", "label").json
    assert picked(shard, "records", "class_counts") == (20, {"train": {"0": 2, "1": 2, "2": 16}})
    for found in (whole, shard):
        assert picked(found["features"]["image"], "dtype", "shape", "encoding") == ("int16", [2, 3], "raw")
    rows = [line.split() for line in cli("inspect", dataset).lines]
    assert ["train", "80"] in rows
    assert ["2", "64", "16"] in rows


def test_quick_parses_the_first_records_and_counts_all(cli, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(describe, "QUICK_RECORDS", 7)
    path = write(tmp_path / "a", numbered(20))
    for arguments, counts in [
        ([dataset], (100, 7)),
        ([dataset, "--all"], (100, 100)),
        ([path], (20, 20)),
        ([path, "--quick"], (20, 7)),
    ]:
        assert picked(cli("inspect", *arguments, "--json").json, "records", "examined") == counts


def test_names_stay_text(cli, tmp_path):
    path = write(tmp_path / 'it\'s "a" file', [example({name: [7] for name in AWKWARD} | {"\nboom(": []})])
    (sample,) = run_code(cli, path)["all"]
    assert sample == dict.fromkeys(AWKWARD, 7)
    assert any(line.startswith("two\\nlines ") for line in cli("inspect", path).lines)


def test_code_for_absent_values_images_and_many_files(cli, tmp_path):
    picture = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    for number in range(10):
        record = {"png": [tf.io.encode_png(picture).numpy()], "v": [1.0] * number}
        write(tmp_path / f"{number}.tfrecord", [example(record | ({"odd": [number]} if number % 2 else {}))])
    assert "glob" in cli("inspect", tmp_path, "--code").out
    samples = run_code(cli, tmp_path)["all"]
    assert [(len(sample["v"]), len(sample["odd"])) for sample in samples] == [(n, n % 2) for n in range(10)]
    assert np.array_equal(samples[0]["png"], picture)


@pytest.mark.parametrize("encoding", ["list", "raw", "tensor"])
def test_code_gives_back_the_source_arrays(cli, convert, encoding):
    too_wide = ("float64", "complex128", "uint64") if encoding == "list" else ()
    arrays = {
        f"{dtype} '{len(shape)}\"": np.arange(3 * np.prod(shape, dtype=int)).reshape(3, *shape).astype(dtype)
        for dtype in NUMBER_DTYPES
        for shape in [(), (1,), (2, 3)]
        if dtype not in too_wide
    }
    if encoding != "raw":
        arrays |= {"text": np.array([b"a", b"b", b"c"]), "texts": np.array([[[b"a"], [b"b"]]] * 3)}
    dataset = convert(arrays, output={"encoding": encoding, "compression": "gzip"})
    assert len(shardwright.open_dataset(dataset).features) == len(arrays)
    samples = run_code(cli, dataset)["train"]
    for name, array in arrays.items():
        parsed = tf.stack([sample[name] for sample in samples]).numpy()
        np.testing.assert_array_equal(
            parsed, array.astype(object) if "text" in name else array, name, strict=True
        )


def test_code_for_missing_cells_and_ragged_arrays(cli, tmp_path):
    (tmp_path / "table.csv").write_text("count,size,name\n1,0.1,x\n,,y\n")
    events = [{"rows": np.ones((n, 2), "f4"), "grid": np.ones((n, n + 1), "i2")} for n in (2, 0, 3)]
    (tmp_path / "events.pkl").write_bytes(pickle.dumps(events))
    for source in ("table.csv", "events.pkl"):
        assert cli("convert", tmp_path / source, "-o", tmp_path / source[0], "--workers", 1).code == 0
    cells = [(list(row["count"]), list(row["size"])) for row in run_code(cli, tmp_path / "t")["train"]]
    assert cells == [([1], [0.1]), ([], [])]
    for sample, event in zip(run_code(cli, tmp_path / "e")["train"], events, strict=True):
        for name, array in event.items():
            np.testing.assert_array_equal(sample[name].numpy(), array, strict=True)
