import numpy as np
import pytest

from beam_jobs.convert import convert
from shardwright import ShardwrightError, UsageError
from tests.helpers import save_npz, values

LABEL = {"label": "y"}
DROPPING = {"label": "y", "missing": "drop"}


@pytest.fixture
def one_hot():
    return np.eye(3)[[0, 1, 2, 2, 2, 0]]


def test_a_row_of_nan_is_a_missing_one_hot_label(tmp_path, run, one_hot):
    one_hot[5] = np.nan
    path = save_npz(tmp_path / "a.npz", y=one_hot)
    with pytest.raises(ShardwrightError, match="row 5: the label 'y' is missing"):
        run(path, weights=LABEL)
    assert run(path, weights=DROPPING).class_counts("train") == {0: 1, 1: 1, 2: 3}


def test_an_odd_row_or_file_among_one_hot_ones_is_reported(tmp_path, run, one_hot):
    good = [save_npz(tmp_path / f"{name}.npz", y=one_hot) for name in "ab"]
    with pytest.raises(ShardwrightError, match=r"c\.npz: row 0: the label is not one-hot"):
        run([*good, save_npz(tmp_path / "c.npz", y=np.ones((6, 3)))], weights=LABEL)
    one_hot[5] = 0
    with pytest.raises(ShardwrightError, match="row 5: the label is not one-hot"):
        run(save_npz(tmp_path / "d.npz", y=one_hot), weights=LABEL)


@pytest.mark.parametrize("explode", ["rows", "file", {"tiles": [1, 2, 2], "edge": "pad"}])
def test_one_hot_is_found_behind_more_axes(tmp_path, run, one_hot, explode):
    dataset = run(save_npz(tmp_path / "a.npz", y=one_hot.reshape(1, 2, 3, 3)), weights=LABEL, explode=explode)
    assert dataset.class_counts("train") == {0: 2, 1: 1, 2: 3}


def test_a_vector_of_0_and_1_may_be_tags_or_elements(tmp_path, run):
    path = save_npz(tmp_path / "a.npz", y=[[0, 1, 1], [0, 0, 0]])
    with pytest.raises(UsageError, match=r"multilabel: true.*one_hot: false"):
        run(path, weights=LABEL)
    assert run(path, weights=LABEL | {"one_hot": False}).class_counts("train") == {0: 4, 1: 2}
    assert run(path, weights=LABEL | {"multilabel": True}).class_counts("train") == {1: 1, 2: 1}


def test_empty_text_is_a_missing_label(tmp_path, run):
    dataset = run(save_npz(tmp_path / "a.npz", y=["a", "", "b"]), weights=DROPPING)
    assert dataset.class_counts("train") == {"a": 1, "b": 1}


def test_a_label_joins_the_features(tmp_path, run):
    assert values(run(save_npz(tmp_path / "a.npz", x=[1], y=[4]), features=["x"], weights=LABEL), "y") == [4]


def test_weights_within_shards_are_not_summarised_as_the_datasets(tmp_path):
    recipe = {"version": 1, "weights": LABEL | {"feature": "w", "scope": "shard"}}
    summary = convert(save_npz(tmp_path / "a.npz", y=[0, 1, 1]), tmp_path / "out", recipe=recipe)
    assert summary.class_weights == {} and summary.splits["train"].class_counts == {0: 1, 1: 2}
