import numpy as np
import pytest

from shardwright import ShardwrightError
from tests.helpers import save_h5, save_npz, save_text, values

NAMES = {"names": ["train", "test"]}
HALVES = {"fractions": {"train": 0.5, "test": 0.5}}


@pytest.fixture
def layout(tmp_path):
    return save_npz(tmp_path / "a.npz", x_train=["a", "b"], y_train=[0, 1], x_test=["c", "d"], y_test=[1, 1])


@pytest.fixture
def unlabelled_test(tmp_path):
    arrays = {"train/x": np.zeros((3, 2)), "train/y": [0, 1, 1], "test/x": np.ones((3, 2))}
    return save_h5(tmp_path / "a.h5", **arrays)


def test_a_split_never_borrows_from_another(run, unlabelled_test):
    with pytest.raises(ShardwrightError, match="no array or column 'y' for the split test"):
        run(unlabelled_test, features=["x", "y"])
    assert [list(sample) for sample in run(unlabelled_test, weights={"label": "y"}).samples("test")] == [
        ["x"]
    ] * 3


def test_two_splits_never_take_the_same_rows(run, layout):
    with pytest.raises(ShardwrightError, match="'x_train' belongs to the split train"):
        run(layout, features={"x": "x_train"}, splits=NAMES)
    with pytest.raises(ShardwrightError, match="both take the samples of 'y_train'"):
        run(layout, features={"x": "x_{split}", "y": "y_train"}, splits=NAMES)


def test_splits_of_one_length_are_a_layout_unless_they_are_a_table(tmp_path, run, layout):
    assert values(run(layout), "x", "test") == ["c", "d"]
    assert list(run(layout, leave_out=["y"]).features) == ["x"]
    table = save_text(tmp_path / "a.csv", "train_a,test_a,train_b,test_b\n1,2,3,4\n")
    assert list(run(table).splits) == ["train"]
    pair = save_npz(tmp_path / "b.npz", y_train=[0, 1], y_test=[1, 1])
    assert run(pair, weights={"label": "y"}).class_counts("test") == {1: 2}


def test_weights_come_from_a_split_named_training(tmp_path, run):
    path = save_npz(tmp_path / "a.npz", training_y=[0, 1, 1], testing_y=[0, 1])
    assert run(path, weights={"label": "y"}).class_weights() == {0: 1.5, 1: 0.75}


def test_max_files_applies_to_each_split(tmp_path, run):
    for number, name in enumerate(["train/a", "train/b", "test/a", "test/b"]):
        save_npz(tmp_path / f"in/{name}.npz", x=[number])
    dataset = run(tmp_path / "in/{split}", source={"max_files": 1}, splits=NAMES)
    assert (values(dataset, "x"), values(dataset, "x", "test")) == ([0], [2])
