"""The tools and the summary on datasets with the label's options, folds and expressions."""

import json

import numpy as np
import pytest

from shardwright import open_dataset
from tests.beam_jobs.tools.test_report import report
from tests.helpers import save_npz
from tests.without_beam import without_beam

RNG = np.random.default_rng(0)
ARRAYS = {
    "x": np.arange(60) / 4,
    "y": RNG.choice([1, 2, 255], 60),
    "w": RNG.random(60) + 0.5,
    "tags": (RNG.random((60, 3)) < [0.5, 0.3, 0]).astype(np.uint8),
}


@pytest.fixture
def converted_with(cli, tmp_path):
    def convert(arrays=ARRAYS, **recipe):
        np.savez(tmp_path / "a.npz", **arrays)
        (tmp_path / "r.yaml").write_text(json.dumps({"version": 1, "source": {"path": "a.npz"}, **recipe}))
        with without_beam():
            return cli("convert", "--recipe", tmp_path / "r.yaml", "-o", tmp_path / "out", "--json").json

    return convert


def sampled(cli, tmp_path):
    assert cli("sample", tmp_path / "out", "-n", 30, "-o", tmp_path / "small").code == 0
    assert cli("verify", tmp_path / "small").code == 0
    dataset = open_dataset(tmp_path / "small")
    samples = list(dataset.samples(dataset.splits))
    return dataset, {name: np.array([sample[name] for sample in samples]) for name in ARRAYS}


def test_a_sample_has_its_own_event_weights(converted_with, cli, tmp_path):
    converted_with(weights={"label": "y", "ignore": [255], "times": "w"}, splits={"folds": 3})
    dataset, found = sampled(cli, tmp_path)
    sums = {name: found["w"][found["y"] == name].sum() for name in (1, 2)}
    assert dataset.class_counts(dataset.splits) == {name: (found["y"] == name).sum() for name in (1, 2)}
    assert dataset.class_weights() == pytest.approx({k: sum(sums.values()) / 2 / v for k, v in sums.items()})
    assert sum(map(dataset.fold(0).count, ["train", "validation"])) == 30


def test_a_sample_has_its_own_multi_hot_weights(converted_with, cli, tmp_path):
    converted_with(weights={"label": "tags", "multilabel": True})
    dataset, found = sampled(cli, tmp_path)
    first, second, _ = found["tags"].sum(axis=0).tolist()
    assert dataset.class_weights() == pytest.approx(
        {0: (30 - first) / first, 1: (30 - second) / second, 2: 1}
    )


def test_a_sample_whose_event_weights_are_negative_is_refused(converted_with, cli, tmp_path):
    converted_with({"y": np.zeros(60, int), "w": [99.0] + [-1.0] * 59}, weights={"label": "y", "times": "w"})
    result = cli("sample", tmp_path / "out", "-n", 1, "-o", tmp_path / "small")
    assert result.code == 2 and "must be positive" in result.err
    assert not list((tmp_path / "small").glob("*.tfrecord"))


def test_bins_and_expressions_are_shown(converted_with, cli, tmp_path):
    features = {"x": {}, "half": {"expr": "w / 2"}}
    summary = converted_with(weights={"label": "x", "bins": [0, 2.5, 10]}, where="x < 12", features=features)
    assert summary["filtered"] == 12 and summary["label"]["bins"] == [0, 2.5, 10]
    lines = cli("inspect", tmp_path / "out").lines
    assert {"where: x < 12", "half = w / 2", "weights: [0, 2.5) = 2.05, [2.5, 10] = 0.6613"} <= set(lines)
    assert [line.split() for line in lines if line.startswith("[")] == [
        ["[0,", "2.5)", "10"],
        ["[2.5,", "10]", "31"],
    ]
    assert cli("inspect", tmp_path / "out", "--json").json["class_weights"]["0"] == pytest.approx(2.05)
    assert {"[0, 2.5)", "[2.5, 10]", "x < 12", "w / 2"} <= set(report(tmp_path / "out").texts)


def test_what_where_dropped_is_added_up_over_appends_and_outlasts_compact(cli, tmp_path):
    out, dropped = tmp_path / "out", "samples that `where` dropped"
    for number, x in enumerate([[0, 0, 1], [0, 0, 0], [0, 1]]):
        save_npz(tmp_path / f"raw/{number}.npz", x=x)
        with without_beam():
            assert cli("convert", tmp_path / "raw", "-o", out, "--where", "x > 0").code == 0
    assert cli("compact", out).code == 0
    assert f"{dropped}: 6" in cli("inspect", out).lines
    assert cli("inspect", out, "--json").json["counters"] == {dropped: 6}
    assert "Counted: samples that where dropped: 6." in report(out).texts
