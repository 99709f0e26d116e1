import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beam_jobs.convert import convert
from shardwright import UsageError, open_dataset
from tests.helpers import save_npz, save_text, values
from tests.without_beam import without_beam
from transforms.explode.grid import Grid
from transforms.recipe.features import Tiles
from transforms.weights.shares import HashCut

ORDERED = {"ordered": {"train": 0.6, "val": 0.2, "test": 0.2}}
STRATIFIED = {"fractions": {"train": 0.6, "val": 0.1, "test": 0.3}, "stratify": True}


def elements(dataset, split):
    return set(np.ravel(values(dataset, "x", split)).tolist())


def test_windows_that_share_a_row_with_an_earlier_split_are_dropped_and_counted(tmp_path):
    recipe = {"version": 1, "explode": {"tiles": [100], "stride": 10}, "splits": ORDERED}
    with without_beam():
        summary = convert(save_npz(tmp_path / "a.npz", x=np.arange(1090)), tmp_path / "out", recipe=recipe)
    dataset = open_dataset(tmp_path / "out")
    spans = [range(690), range(690, 890), range(890, 1090)]
    assert [elements(dataset, split) for split in ORDERED["ordered"]] == list(map(set, spans))
    assert summary.counters == {"samples dropped for overlapping an earlier split": 18}


def test_windows_of_the_next_run_overlap_nothing(tmp_path, run):
    path = save_npz(tmp_path / "a.npz", x=np.arange(20), run=np.arange(20) // 10)
    explode = {"tiles": [4], "stride": 1, "within": "run"}
    dataset = run(path, explode=explode, splits={"ordered": {"train": 6, "test": 8}})
    assert (elements(dataset, "train"), elements(dataset, "test")) == (set(range(9)), set(range(10, 20)))


@given(
    st.lists(st.tuples(st.integers(3, 7), st.integers(1, 3), st.integers(1, 3)), min_size=1, max_size=3),
    st.data(),
)
def test_the_first_clear_tile_follows_the_last_that_overlaps(axes, data):
    lengths, sizes, strides = zip(*axes, strict=True)
    grid = Grid.of(lengths, Tiles(tiles=list(sizes), stride=list(strides), edge="drop"))
    sample, corners = data.draw(st.integers(0, grid.count - 1)), grid.corners(0, grid.count)
    overlaps = (np.abs(corners[:, None] - corners[None, : sample + 1]) < sizes).all(axis=2).any(axis=1)
    assert grid.first_clear_of(sample) == np.flatnonzero(overlaps)[-1] + 1


def test_overlapping_tiles_are_not_hashed_one_by_one(tmp_path, run):
    path, halves = save_npz(tmp_path / "a.npz", x=np.arange(100)), {"train": 0.5, "test": 0.5}
    with pytest.raises(UsageError, match="the tiles overlap"):
        run(path, explode={"tiles": [10], "stride": 5}, splits={"fractions": halves, "by": "sample"})
    dataset = run(path, explode={"tiles": [10]}, splits={"fractions": halves, "by": "sample"})
    assert sorted([*elements(dataset, "train"), *elements(dataset, "test")]) == list(range(100))


@pytest.mark.parametrize("files", [1, 3, 130])
@pytest.mark.parametrize("classes", [[2, 0, 1], ["c", "a", "b"]])
def test_strata_do_not_depend_on_the_other_features(tmp_path, run, monkeypatch, files, classes):
    y = np.random.default_rng(0).choice(classes, 390, p=[0.1, 0.3, 0.6])
    for number, rows in enumerate(np.split(np.arange(390), files)):
        save_npz(tmp_path / f"in/{number}.npz", x=rows, y=y[rows], large=np.zeros((len(rows), 100)))
    monkeypatch.setattr("transforms.explode.grid._BLOCK_BYTES", 4000)
    monkeypatch.setattr("transforms.explode.ranges._RANGE_BYTES", 40_000)
    recipe = {"splits": STRATIFIED, "weights": {"label": "y"}}
    small, large = run(tmp_path / "in", features=["x"], **recipe), run(tmp_path / "in", **recipe)
    for (split, fraction), name in itertools.product(STRATIFIED["fractions"].items(), classes):
        assert elements(small, split) == elements(large, split)
        assert abs(large.class_counts(split)[name] - fraction * np.sum(y == name)) < 1


@given(st.lists(st.integers(0, 4000), min_size=2, max_size=4).filter(any), st.integers(2, 5))
def test_a_cut_across_ranges_is_that_of_all_hashes_sorted(shares, ranges):
    hashes = np.random.default_rng(sum(shares)).integers(0, 2**64, sum(shares), np.uint64)
    splits = np.repeat(np.arange(len(shares)), shares)[hashes.argsort().argsort()]
    cut = HashCut(np.array(shares))
    for part in np.array_split(hashes, ranges):
        cut.add(np.sort(part))
    expected = [np.bincount(part, minlength=len(shares)).tolist() for part in np.array_split(splits, ranges)]
    assert cut.shares().tolist() == expected


def test_a_split_whose_labels_are_all_withheld_gives_no_class(tmp_path, run):
    save_text(tmp_path / "train.csv", "x,y\n1,0\n2,1\n3,1\n")
    save_text(tmp_path / "test.csv", "x,y\n4,-1\n5,-1\n")
    pattern = f"{tmp_path}/{{split}}.csv"
    with pytest.raises(UsageError, match=r"ignore: \[-1\].*classes: \[-1, 0, 1\]"):
        run(pattern, weights={"label": "y"})
    assert list(run(pattern, weights={"label": "y", "ignore": [-1]}).classes) == [0, 1]
    assert list(run(pattern, weights={"label": "y", "classes": [-1, 0, 1]}).classes) == [-1, 0, 1]
    save_text(tmp_path / "train.csv", "x,y\n1,-1\n2,1\n3,1\n")
    assert list(run(pattern, weights={"label": "y"}).classes) == [-1, 1]


@pytest.mark.parametrize("expression", ["stack(a, b, c)", "columns('a', 'c')"])
def test_a_one_hot_label_from_an_expression_has_its_classes(tmp_path, run, expression):
    path = save_text(tmp_path / "a.csv", "x,a,b,c\n5,1,0,0\n6,0,0,1\n7,0,1,0\n8,0,0,1\n")
    dataset = run(path, features={"x": {}, "y": {"expr": expression}}, weights={"label": "y"})
    assert dataset.class_counts("train") == {0: 1, 1: 1, 2: 2}


def test_a_mask_in_colour_is_not_counted_by_channel(tmp_path, run):
    path = save_npz(tmp_path / "a.npz", y=np.uint8([[[[255, 0, 0], [0, 0, 9], [0, 0, 9]]]]))
    with pytest.raises(UsageError, match="a class of each colour") as stop:
        run(path, weights={"label": "y"})
    features = {"y": {"expr": str(stop.value).split('"')[1]}}
    assert run(path, features=features, weights={"label": "y"}).class_counts("train") == {9: 2, 255 << 16: 1}
