"""Weights from the manifest's counts are the same in all three ways of reading."""

import numpy as np
import pytest

from shardwright import ShardwrightError, open_dataset
from shardwright.example.schema import Feature, Label
from tests.shardwright.example.samples import bits
from tests.shardwright.reader.datasets import write, write_numbered

X = Feature("x", "int8", (), "list")
BIG = 2**64 - 1
# With the scheme `count`, a class weighs what the training split's counts say: 2 or 5, and 1 if unseen.
CASES = {
    "scalar": ("int16", (), {}, [-1, 7], [-1, 7, 3], [2, 5, 1]),
    "bool": ("bool", (1,), {}, [0, 1], [[True], [False]], [[5], [2]]),
    "float": ("float64", (), {}, [0, 3], [3.0, -0.0], [5, 2]),
    "uint64": ("uint64", (2,), {}, [1, BIG], [[BIG, BIG - 1]], [[5, 1]]),
    "text": ("string", (), {}, ["é", "b"], ["b", "é", "new"], [5, 2, 1]),
    "bytes": ("bytes", (2,), {}, ["a", "b"], [[b"b", b"a"]], [[5, 2]]),
    "one_hot": ("bool", (3,), {"one_hot": True}, [0, 2], np.eye(3), [2, 1, 5]),
    "column": (
        "float32",
        (None, 2),
        {"column": 1},
        [0, 1],
        [[[9, 1], [9, 0]], np.empty((0, 2))],
        [[5, 2], []],
    ),
    "voxels": ("uint8", (2, 2), {}, [0, 1], [[[0, 1], [4, 0]]], [[[2, 5], [1, 2]]]),
}


def write_labels(root, feature, labels, classes, **options):
    samples = [{"x": 0, "y": label} for label in labels]
    counts = {"train": dict(zip(classes, [2, 5], strict=True))}
    write(root, [X, feature], {"train": samples}, label=Label("y", "count", **options), counts=counts)
    return open_dataset(root)


def check(dataset, expected):
    for read in (dataset.samples, dataset.random_access, dataset.to_tf):
        samples = list(read("train", features=["x"], weights=True))
        assert {tuple(sorted(sample)) for sample in samples} == {("sample_weight", "x")}
        assert [bits(sample["sample_weight"]) for sample in samples] == [
            bits(np.float32(w)) for w in expected
        ]


@pytest.mark.parametrize(
    ("dtype", "shape", "options", "classes", "labels", "expected"), CASES.values(), ids=CASES
)
def test_each_kind_of_label(tmp_path, dtype, shape, options, classes, labels, expected):
    check(write_labels(tmp_path, Feature("y", dtype, shape, "raw"), labels, classes, **options), expected)


def test_the_padding_of_a_tile_weighs_nothing(tmp_path):
    features = [X, Feature("y", "uint8", (2, 2, 1), "raw")]
    samples = [{"x": 0, "y": np.zeros((2, 2, 1)), "extent": extent} for extent in ([2, 2], [1, 2], [2, 1])]
    label, extent = Label("y", "count", extent_key="extent"), Feature("extent", "int64", (2,), "list")
    write(tmp_path, features, {"train": samples}, label=label, counts={"train": {0: 8}}, hidden=[extent])
    check(open_dataset(tmp_path), np.reshape([8, 8, 8, 8, 8, 8, 0, 0, 8, 0, 8, 0], (3, 2, 2, 1)))


def test_the_padding_of_a_batch_weighs_nothing(tmp_path):
    dataset = write_labels(
        tmp_path, Feature("y", "string", (None,), "list"), [["b", ""], ["b"], []], ["", "b"]
    )
    [(x, y, weight)] = dataset.to_tf("train", supervised=True, batch_size=3).as_numpy_iterator()
    assert dataset.classes == ["", "b"]
    assert (x.tolist(), y.tolist()) == ([0, 0, 0], [[1, 0], [1, 0], [0, 0]])
    assert weight.tolist() == [[5, 2], [5, 0], [0, 0]]


def test_stored_weights_are_used_and_are_no_input(tmp_path):
    features = [
        X,
        Feature("y", "int8", (), "list"),
        Feature("w", "float32", (), "list"),
        Feature("z", "int8", (), "list"),
    ]
    label = Label("y", scope="shard", stored_as="w")
    write(
        tmp_path,
        features,
        {"train": [{"x": 1, "y": 3, "w": 0.25, "z": 2}]},
        label=label,
        counts={"train": {3: 1}},
    )
    dataset = open_dataset(tmp_path)
    check(dataset, [0.25])
    assert list(dataset.to_tf("train", supervised=True).as_numpy_iterator()) == [({"x": 1, "z": 2}, 3, 0.25)]


def test_a_class_that_training_never_saw_weighs_one(tmp_path):
    samples, counts = {"train": [{"x": 0}], "test": [{"x": 1}]}, {"train": {0: 3, 2: 1}, "test": {1: 9}}
    write(tmp_path, [X], samples, label=Label("x"), counts=counts)
    assert open_dataset(tmp_path).class_weights() == {0: 4 / 6, 1: 1.0, 2: 2.0}


def test_weights_need_a_label(tmp_path):
    write_numbered(tmp_path, label=None)
    with pytest.raises(ShardwrightError, match="has no label"):
        open_dataset(tmp_path).samples("train", weights=True)
