"""The keys that say what to learn, and how they go with splits."""

import numpy as np
import pytest

from shardwright import ShardwrightError, UsageError
from tests.helpers import save_npz, values
from transforms.recipe.load import load_recipe

FOLDS = {"folds": 2}


def test_the_target_and_the_event_weights_join_the_named_features():
    recipe = load_recipe(
        {"version": 1, "features": ["x"], "target": "t", "weights": {"label": "y", "times": "w"}}
    )
    assert list(recipe.features) == recipe.field_names == ["x", "y", "t", "w"]


@pytest.mark.parametrize(
    ("splits", "weights", "message"),
    [
        (FOLDS | {"stratify": True}, None, "name their label"),
        (FOLDS | {"stratify": True}, {"label": "y", "multilabel": True}, "one class for each sample"),
        (FOLDS, {"label": "y", "feature": "w"}, "Leave out weights.feature"),
        (FOLDS, {"label": "y", "split": "fold0"}, "Leave out weights.split"),
    ],
)
def test_splits_that_do_not_go_with_the_weights(splits, weights, message):
    with pytest.raises(UsageError, match=message):
        load_recipe({"version": 1, "splits": splits, "weights": weights})


def test_a_misspelt_target_gets_the_nearest_name(tmp_path, run):
    with pytest.raises(ShardwrightError, match="Did you mean 'price'"):
        run(save_npz(tmp_path / "a.npz", x=[1, 2], price=[1.5, 2.5]), target="prise")


def test_folds_alone_keep_the_splits_of_the_sources(tmp_path, run):
    arrays = save_npz(tmp_path / "one/a.npz", x_train=np.arange(20), x_test=[20, 21])
    save_npz(tmp_path / "train.npz", x=np.arange(20))
    save_npz(tmp_path / "test.npz", x=[20, 21])
    for dataset in (run(arrays, splits=FOLDS), run(f"{tmp_path}/{{split}}.npz", splits=FOLDS)):
        assert values(dataset, "x", "test") == [20, 21]
        assert sorted(values(dataset, "x", "fold0") + values(dataset, "x", "fold1")) == list(range(20))
