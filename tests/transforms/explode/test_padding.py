import numpy as np
import pytest

from shardwright import ShardwrightError
from tests.helpers import save_npz, values

X = np.arange(1, 37).reshape(6, 6)
TILES = [X[:4, :4], X[:4, 4:], X[4:, :4], X[4:, 4:]]
PADDED = {"explode": {"tiles": [4, 4], "edge": "pad"}}


def padded(array):
    return np.pad(array, [(0, 4 - length) for length in array.shape])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("min(x)", np.min),
        ("mean(x)", np.mean),
        ("all(x > 0)", lambda tile: True),
        ("mode(x * 0 + 5)", lambda tile: 5),
        ("x[::-1]", lambda tile: padded(tile[::-1])),
        ("x - min(x)", lambda tile: padded(tile - tile.min())),
        ("min(x, axis=0)", lambda tile: padded(tile.min(axis=0))),
        ("transpose(x) + 1", lambda tile: padded(tile.T) + 1),
        ("x + 1", lambda tile: padded(tile) + 1),
    ],
)
def test_padding_is_in_no_result(tmp_path, run, expression, expected):
    dataset = run(save_npz(tmp_path / "a.npz", x=X), features={"r": {"expr": expression}}, **PADDED)
    assert values(dataset, "r") == [np.asarray(expected(tile)).tolist() for tile in TILES]


def test_padding_decides_no_where_and_is_in_no_count(tmp_path, run):
    path = save_npz(tmp_path / "a.npz", x=X)
    recipe = {"features": {"m": {"expr": "(x % 2 + 1)[::-1]"}}, "weights": {"label": "m"}}
    assert run(path, where="min(x) > 1", **recipe, **PADDED).class_counts("train") == {1: 10, 2: 10}


def test_a_result_whose_padding_cannot_be_told_stops(tmp_path, run):
    path, features = save_npz(tmp_path / "a.npz", x=X), {"r": {"expr": "x[::2]"}}
    with pytest.raises(ShardwrightError, match="`edge: drop`"):
        run(path, features=features, **PADDED)
    dropping = {"tiles": [4, 4], "edge": "drop"}
    assert values(run(path, features=features, explode=dropping), "r") == [TILES[0][::2].tolist()]
