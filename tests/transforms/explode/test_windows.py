"""Tiles that keep an axis whole, windows within a column, and the statistics of both."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from shardwright import ShardwrightError
from tests.helpers import save_h5, save_npz, save_text, values


def test_segmentation_with_channels_first(tmp_path, run, small_blocks):
    rng = np.random.default_rng(0)
    image, mask = rng.normal(size=(3, 10, 13)), rng.choice(np.uint8([0, 1, 2, 255]), (10, 13))
    mask[:4, :8] = 0
    dataset = run(
        save_h5(tmp_path / "a.h5", image=image, mask=mask),
        explode={"tiles": [None, 4, 4], "edge": "pad"},
        where="any(mask > 0)",
        features={"image": None, "last": {"expr": "transpose(image, [1, 2, 0]) + 1"}},
        weights={"label": "mask", "ignore": [255], "scheme": "median_frequency"},
        output={"statistics": True},
    )
    boxes = [np.s_[..., r : r + 4, c : c + 4] for r, c in itertools.product(range(0, 10, 4), range(0, 13, 4))]
    boxes = [box for box in boxes if mask[box].any()]
    assert values(dataset, "image") == [
        np.pad(image, [(0, 0), (0, 2), (0, 3)])[box].tolist() for box in boxes
    ]
    counts = Counter(np.concatenate([mask[box].ravel() for box in boxes]).tolist())
    del counts[255]
    assert dataset.class_counts("train") == counts
    assert dataset.class_weights() == {name: np.median([*counts.values()]) / n for name, n in counts.items()}
    real = np.concatenate([image[box].reshape(3, -1) for box in boxes], axis=1)
    assert (dataset.features["image"].channel_axis, dataset.features["last"].channel_axis) == (0, None)
    for name, expected in {"image": real, "last": real + 1}.items():
        found = [(channel.mean, channel.std) for channel in dataset.statistics("train")[name].channels]
        np.testing.assert_allclose(found, np.c_[expected.mean(axis=1), expected.std(axis=1)])


@pytest.mark.parametrize(
    ("spec", "shape"),
    [({}, (1, 4, 4)), ({"shape": [4, 4]}, (4, 4)), ({"expr": "transpose(mask[0] < 9)"}, (4, 4))],
)
def test_padding_weighs_nothing_wherever_its_axes_lie(tmp_path, run, spec, shape):
    dataset = run(
        save_npz(tmp_path / "a.npz", image=np.ones((2, 4, 5)), mask=np.ones((1, 4, 5), np.uint8)),
        explode={"tiles": [None, 4, 4], "edge": "pad"},
        features={"image": None, "mask": spec},
        weights={"label": "mask"},
    )
    assert dataset.class_counts("train") == {1: 20}
    ((_, _, weights),) = dataset.to_tf(
        "train", supervised=True, batch_size=2, shuffle=False
    ).as_numpy_iterator()
    edge = np.tile([1, 0, 0, 0], (4, 1))
    np.testing.assert_array_equal(weights[1], (edge.T if "expr" in spec else edge).reshape(shape))


def test_padding_is_in_no_statistic(tmp_path, run):
    dataset = run(
        save_npz(tmp_path / "a.npz", x=np.full((5, 5), 100)),
        explode={"tiles": [4, 4], "edge": "pad"},
        output={"statistics": True},
    )
    found = dataset.statistics("train")["x"]
    assert (found.count, found.min, found.mean, found.std) == (25, 100, 100, 0)


def test_tiles_across_channels_get_the_recipe_that_keeps_them(tmp_path, run):
    with pytest.raises(ShardwrightError, match=r"\[null, 32, 32\]"):
        run(save_npz(tmp_path / "a.npz", x=np.ones((3, 64, 64))), explode={"tiles": [32, 32], "edge": "pad"})


def test_activity_windows_within_each_subject(tmp_path, run, small_blocks, monkeypatch):
    monkeypatch.setattr("transforms.explode.windows._ROWS_AT_ONCE", 9)
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(20), rng.integers(2, 15, 20))
    table = pd.DataFrame({"subject": subject, "t": np.arange(len(subject))})
    table["activity"] = rng.choice(["run", "sit"], len(table))
    table.to_csv(tmp_path / "a.csv", index=False)
    dataset = run(
        tmp_path / "a.csv",
        explode={"tiles": [4], "stride": 2, "edge": "drop", "within": "subject"},
        features={"t": None, "subject": None, "activity": {"expr": "mode(activity)"}},
        weights={"label": "activity"},
        splits={"folds": 5, "by": "subject"},
    )
    windows = [own[at : at + 4] for _, own in table.groupby("subject") for at in range(0, len(own) - 3, 2)]
    found = {
        fold: list(zip(*(values(dataset, name, fold) for name in ("t", "subject", "activity")), strict=True))
        for fold in dataset.splits
    }
    assert sorted(itertools.chain(*found.values())) == [
        (own.t.tolist(), own.subject.iloc[0], own.activity.mode()[0]) for own in windows
    ]
    assert sum(len({sample[1] for sample in own}) for own in found.values()) == len(
        {w.subject.iloc[0] for w in windows}
    )
    assert not dataset.features["subject"].is_input


def test_a_window_never_reaches_into_the_next_run(tmp_path, run):
    path = save_text(tmp_path / "a.csv", "who,x,note\na,1,p\na,,\na,3,r\nb,4,s\na,5,t\n")
    windows = {"tiles": [2], "within": "who"}
    dataset = run(path, explode=windows | {"edge": "pad"})
    np.testing.assert_array_equal(values(dataset, "x"), [[1, np.nan], [3, 0], [4, 0], [5, 0]])
    assert values(dataset, "note") == [["p", ""], ["r", ""], ["s", ""], ["t", ""]]
    assert values(dataset, "who") == ["a", "a", "b", "a"]
    filled = run(path, explode=windows | {"edge": "drop"}, features={"x": {"expr": "fill(x, -1)"}})
    assert values(filled, "x") == [[1, -1]]
    with pytest.raises(ShardwrightError, match="line 2: the run of one 'who' has the length 3"):
        run(path, explode=windows)
    with pytest.raises(ShardwrightError, match="line 3: 'note' decides where windows start, and is empty"):
        run(path, explode={"tiles": [2], "within": "note"})


def test_forecasting_with_weights_by_bin(tmp_path, run):
    series, edges = np.random.default_rng(0).random(40), [0, 0.2, 1]
    dataset = run(
        save_npz(tmp_path / "a.npz", load=series),
        explode={"tiles": [6], "stride": 1},
        features={"past": {"expr": "load[:-1]"}, "next": {"expr": "load[-1]"}},
        target="next",
        weights={"label": "next", "bins": edges},
    )
    assert values(dataset, "past") == [series[at : at + 5].tolist() for at in range(35)]
    assert values(dataset, "next") == series[5:].tolist()
    assert list(dataset.class_counts("train").values()) == np.histogram(series[5:], edges)[0].tolist()
