"""Windows made while reading are those that NumPy cuts from the source."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from beam_jobs.cli.main import main
from beam_jobs.convert import convert
from shardwright import UsageError, open_dataset
from shardwright.reader import loader
from tests.without_beam import without_beam

WINDOW = {"past": ("temp", range(-5, 0)), "next": ("temp", range(3))}


@pytest.fixture
def files(tmp_path):
    """Rows whose `temp` is their number, in three files."""
    for number in range(3):
        rows = np.arange(20 * number, 20 * number + 20)
        part = np.where(rows % 20 < 15, "train", "test")
        np.savez(
            tmp_path / f"{number}.npz", temp=rows, episode=(rows // 25).astype(str), part=part, y=rows % 3
        )
    return sorted(tmp_path.glob("*.npz"))


def windows(dataset, split="train", **options):
    batches = dataset.batches(split, 7, window=WINDOW, shuffle=True, **options)
    for batch in batches:
        np.testing.assert_array_equal(batch["temp"], batch["next"][:, 0])
    return sorted(row for batch in batches for row in np.hstack([batch["past"], batch["next"]]).tolist())


def cut(*runs):
    return [row for run in runs for row in sliding_window_view(np.arange(*run), 8).tolist()]


@pytest.mark.parametrize("held", [0, 1 << 20])
def test_windows_cross_files_and_shards_but_not_splits(run, files, monkeypatch, held):
    monkeypatch.setattr(loader, "_HELD_WINDOW_BYTES", held)
    dataset = run(files, splits={"ordered": {"train": 45, "test": 15}}, output={"samples_per_shard": 6})
    assert (windows(dataset), windows(dataset, "test")) == (cut((0, 45)), cut((45, 60)))
    assert windows(dataset, ["train", "test"]) == cut((0, 45), (45, 60))
    assert windows(dataset, within="episode") == cut((0, 25), (25, 45))


@pytest.mark.parametrize(
    ("recipe", "runs"),
    [
        ({"where": "temp != 30"}, [(0, 30), (31, 60)]),
        ({"where": "temp != 20"}, [(0, 20), (21, 60)]),
        ({"where": "temp != 19"}, [(0, 19), (20, 40), (40, 60)]),
        ({"splits": {"column": "part"}}, [(0, 15), (20, 35), (40, 55)]),
    ],
)
def test_no_window_spans_a_row_that_is_not_there(run, files, recipe, runs):
    assert windows(run(files, **recipe)) == cut(*runs)


def test_only_files_that_follow_each_other_by_name_are_joined(run, tmp_path, caplog):
    for day in (8, 9, 10, 11):
        np.savez(tmp_path / f"day_{day}.npz", temp=np.arange(20 * day, 20 * day + 20))
    assert windows(run([tmp_path / "day_*.npz"])) == cut((160, 200), (200, 240))
    assert "in another order: day_8.npz" in caplog.text


@pytest.mark.parametrize(
    ("names", "runs"),
    [
        (["2020-01", "2020-02", "2020-04"], [(0, 40), (40, 60)]),
        (["2019-12", "2020-01", "2020-02"], [(0, 60)]),
        (["at_00", "at_06", "at_12"], [(0, 60)]),
        (["20200130", "20200131", "20200201"], [(0, 60)]),
        (["2020-01-09", "2020-01-10", "2020-01-13"], [(0, 60)]),
    ],
)
def test_no_window_spans_a_skipped_number(run, files, names, runs):
    named = [file.rename(file.with_stem(name)) for file, name in zip(files, names, strict=True)]
    assert windows(run(named)) == cut(*runs)


def test_no_window_spans_a_file_that_was_set_aside(files, tmp_path):
    files[1].write_bytes(files[1].read_bytes()[:100])
    with without_beam():
        convert(files, tmp_path / "out", skip_bad=1)
    assert windows(open_dataset(tmp_path / "out")) == cut((0, 20), (40, 60))


def test_windows_longer_than_any_run_of_rows_are_refused(run, files):
    with pytest.raises(UsageError, match="span 26 rows, and the longest run of consecutive rows here has 25"):
        run(files).batches("train", window={"past": ("temp", range(-25, 0))}, within="episode")


def test_the_future_of_the_target_is_y_and_no_input(run, files):
    x, y = run(files, target="temp").batches(
        "train", supervised=True, window=WINDOW, features=[], normalise=["temp"]
    )[0]
    rows = (np.arange(60) - 29.5) / np.arange(60).std()
    np.testing.assert_allclose(np.hstack([x, y])[0], rows[:8], 1e-6)


def test_the_rows_own_features_are_inputs_only_before_the_forecast_or_by_name(run, files, tmp_path):
    dataset, options = run(files, target="temp"), {"supervised": True, "window": WINDOW}
    assert dataset.batches("train", **options)[0][0][0].tolist() == [0, 1, 2, 3, 4]
    assert set(dataset.batches("train", features=["y"], **options)[0][0]) == {"past", "y"}
    with without_beam():
        convert(files, tmp_path / "named", recipe={"version": 1, "target": "temp", "inputs": ["y"]})
    assert set(open_dataset(tmp_path / "named").batches("train", **options)[0][0]) == {"past", "y"}
    later = {**WINDOW, "next": ("temp", range(1, 3))}
    assert "y" in dataset.batches("train", supervised=True, window=later)[0][0]
    with pytest.raises(UsageError, match="Give a window of earlier rows"):
        dataset.batches("train", supervised=True, window={"next": WINDOW["next"]})


def test_a_window_of_the_label_has_a_weight_for_each_row(run, files):
    dataset = run(files, weights={"label": "y", "ignore": [2]})
    _, y, weight = dataset.batches(
        "train", 2, features=["temp"], supervised=True, class_index=True, window={"next": ("y", range(3))}
    )[0]
    assert (y.tolist(), weight.tolist()) == ([[0, 1, 0], [1, 0, 0]], [[1, 1, 0], [1, 0, 1]])


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"splits": {"fractions": {"train": 0.5, "test": 0.5}}}, "hashed"),
        ({"output": {"shuffle": True}}, "shuffled"),
    ],
)
def test_rows_that_are_not_in_order_are_refused(run, files, recipe, message):
    with pytest.raises(UsageError, match=message):
        windows(run(files, **recipe))


def test_rows_that_compact_has_shuffled_are_refused(run, files, tmp_path):
    run(files)
    assert main(["compact", str(tmp_path / "out0"), "--shuffle"]) == 0
    with pytest.raises(UsageError, match="shuffled"):
        windows(open_dataset(tmp_path / "out0"))


def test_no_window_spans_a_deleted_row(run, files, tmp_path):
    run(files, output={"samples_per_shard": 6})
    assert main(["delete", str(tmp_path / "out0"), "--where", "temp == 30"]) == 0
    assert windows(open_dataset(tmp_path / "out0")) == cut((0, 30), (31, 60))
    assert main(["delete", str(tmp_path / "out0"), "--where", "20 <= temp < 40"]) == 0
    assert windows(open_dataset(tmp_path / "out0")) == cut((0, 20), (40, 60))
