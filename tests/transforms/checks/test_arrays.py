"""Doubts about the arrays of a file. Each line that a stop offers is followed, and must work."""

import numpy as np
import pytest
import scipy.io
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from shardwright.errors import SourceError
from tests.transforms.checks.readings import converted, noise, save_h5, sizes, stop, total
from tests.transforms.read.trees import recipe_of, rows, save
from transforms.read.features import choose_features
from transforms.sources.api import Field

HALVES = {"fractions": {"train": 0.5, "val": 0.5}}
Y = {"label": "y"}


def test_what_savemat_writes_is_a_table(job):
    x, y = noise((100, 5)), np.arange(100) % 3
    scipy.io.savemat(job.raw / "a.mat", {"X": x, "y": y, "fs": 250})
    assert rows(converted(job, weights=Y), "X", "y") == list(zip(x.tolist(), y.tolist(), strict=True))


@pytest.mark.parametrize(
    ("shapes", "lost", "samples"),
    [
        ({"X": (100, 5), "y": (99,), "id": (99,)}, "X", 99),
        ({"X": (100, 5), "y": (100,), "id": (99,)}, "id", 100),
        ({"X": (100, 50), "y": (100,), "weight": (101,)}, "weight", 100),
        ({"X": (6, 5), "y": (6,), "id": (5,)}, "id", 6),
        ({"X": (100, 5), "y": (100,), "X_extra": (30, 5)}, "X_extra", 100),
        ({"X": (100, 5), "y": (100,), "extra": (3, 100)}, "extra", 100),
        ({"pt": (5,), "y": (5,), "hits": (90, 3)}, "hits", 5),
    ],
)
def test_an_array_that_makes_other_samples_is_not_dropped(job, shapes, lost, samples):
    save_h5(job.raw / "a.h5", shapes)
    error, (without, named, repeated) = stop(job, weights=Y)
    assert f"'{lost}' {shapes[lost]} would be left out" in error
    assert set(without.features) == set(named.features) == shapes.keys() - {lost}
    assert repeated.features[lost].shape == shapes[lost]
    assert total(without) == total(repeated) == samples


@settings(max_examples=200)
@given(
    st.integers(4, 10**6), st.sampled_from([-1, 1]), st.lists(st.integers(2, 3), max_size=2), st.booleans()
)
def test_an_array_that_is_one_row_off_is_always_a_doubt(count, off, inner, is_labelled):
    shapes = {"x": (count, 2), "y": (count,), "other": (count + off, *inner)}
    fields = {name: Field("int16", shape, 2 * int(np.prod(shape))) for name, shape in shapes.items()}
    with pytest.raises(SourceError, match="would be left out"):
        choose_features(fields, recipe_of("/raw", weights=Y if is_labelled else None), None)


def test_the_lines_keep_what_the_recipe_leaves_out(job):
    save_h5(job.raw / "a.h5", {"pt": (5,), "y": (5,), "hits": (90, 3), "old": (5,)})
    _, datasets = stop(job, leave_out=["old"], weights=Y)
    assert [sorted(each.features) for each in datasets] == [["pt", "y"], ["pt", "y"], ["hits", "pt", "y"]]


def test_an_array_that_another_split_lacks(job):
    save_h5(job.raw / "a.h5", {"train/x": (3, 2), "train/y": (3,), "test/x": (2, 2)})
    _, datasets = stop(job)
    assert [sizes(each) for each in datasets] == [{"train": 3, "test": 2}] * 2
    assert sizes(converted(job, weights=Y)) == {"train": 3, "test": 2}


@pytest.mark.parametrize("lengths", [(4, 4, 4), (3, 4, 5), (2, 10), (9, 9, 9, 2)])
@pytest.mark.parametrize("group", ["data/demo_{}", "{}"])
def test_a_group_for_each_episode(job, lengths, group):
    shapes = {f"{group.format(n)}/{name}": (count, 2) for n, count in enumerate(lengths) for name in "ab"}
    save_h5(job.raw / "a.h5", shapes)
    _, (by_group, side_by_side) = stop(job)
    assert (total(by_group), total(side_by_side)) == (sum(lengths), max(lengths))


def test_a_zarr_group_for_each_episode(job):
    store = zarr.open_group(job.raw / "a.zarr", mode="w")
    for n in range(3):
        store.create_array(f"data/demo_{n}/x", data=noise((4 + n, 2), n))
    assert [total(each) for each in stop(job)[1]] == [15, 6]


def test_groups_within_groups(job):
    save_h5(job.raw / "a.h5", {f"day_{d}/trial_{t}/x": (3, 2) for d in range(2) for t in range(3)})
    assert [total(each) for each in stop(job, source={"groups": "{day}"})[1]] == [18, 6]


def test_a_dataset_for_each_image(job):
    save_h5(job.raw / "a.h5", {f"img_{n}": (5, 6) for n in range(9)})
    error, (side_by_side,) = stop(job)
    assert "'img_*'" in error and "source.loader" in error and len(side_by_side.features) == 9


@pytest.mark.parametrize(
    "recipe", [{}, {"weights": Y}, {"weights": {"label": "y_train"}}, {"features": ["x"]}]
)
def test_hashed_splits_do_not_drop_the_test_arrays(job, recipe):
    save_h5(job.raw / "a.h5", {"x_train": (9, 2), "y_train": (9,), "x_test": (4, 2), "y_test": (4,)})
    error, (divided,) = stop(job, splits=HALVES, **recipe)
    assert "splits of their own (train, test)" in error and total(divided) == 9


@pytest.mark.parametrize(
    ("shapes", "recipe"),
    [
        ({"image": (6, 7, 3), "label": ()}, {"weights": {"label": "label"}}),
        ({"image": (6, 7, 3), "label": ()}, {}),
        ({"wave": (6,), "y": ()}, {"weights": Y}),
        ({"image": (16, 16, 3), "mask": (16, 16)}, {}),
    ],
)
def test_a_file_for_each_sample(job, shapes, recipe):
    for n in range(3):
        np.savez(job.raw / f"{n}.npz", **{name: noise(shape, n) for name, shape in shapes.items()})
    _, (whole, by_rows) = stop(job, **recipe)
    assert (total(whole), total(by_rows)) == (3, 3 * next(iter(shapes.values()))[0])


@pytest.mark.parametrize(("shape", "dtype"), [((32, 48, 3), "f4"), ((3, 32, 48), "f4"), ((32, 48), "u1")])
@pytest.mark.parametrize("splits", [HALVES, None])
def test_pictures_in_class_folders_are_not_cut_into_rows(job, shape, dtype, splits):
    for n in range(4):
        save(job.raw / "ab"[n % 2] / f"{n}.npy", noise(shape, n, dtype))
    _, (whole, by_rows) = stop(job, source={"path": "raw/{y}/*"}, weights=Y, splits=splits)
    assert (total(whole), total(by_rows)) == (4, 4 * shape[0])


def test_recordings_in_class_folders_are_not_hashed_row_by_row(job):
    for n in range(6):
        save(job.raw / "ab"[n % 2] / f"{n}.npy", np.full((50, 2), n))
    recipe = {"source": {"path": "raw/{y}/*"}, "weights": Y}
    _, (by_rows, by_file, whole) = stop(job, **recipe, splits=HALVES)
    assert (total(by_rows), total(by_file), total(whole)) == (300, 300, 6)
    train, val = ({data[0] for (data,) in rows(by_file, "data", split=split)} for split in ("train", "val"))
    assert train.isdisjoint(val)
    assert total(converted(job, **recipe)) == 300


@pytest.mark.parametrize("explode", [{}, {"explode": "file"}, {"explode": {"tiles": [3, 2]}}])
def test_a_mask_in_colour(job, explode):
    Image.new("RGB", (4, 3), 9).save(job.raw / "a.png")
    Image.fromarray(np.repeat(255 * np.eye(3, dtype="u1")[:, None], 4, 1)).save(job.raw / "a_mask.png")
    source = {"files": {"image": "raw/{case}.png", "mask": "raw/{case}_mask.png"}}
    _, (by_colour, by_red, by_value) = stop(job, code=2, source=source, weights={"label": "mask"}, **explode)
    assert by_colour.class_counts("train") == {0xFF: 4, 0xFF00: 4, 0xFF0000: 4}
    assert by_red.class_counts("train") == {0: 8, 255: 4}
    assert by_value.class_counts("train") == {0: 24, 255: 12}


def test_a_mask_that_does_not_fit_the_image_in_its_file(job):
    save_h5(job.raw / "a.h5", {"image": (5, 8, 6, 3), "mask": (5, 6, 8)})
    assert [total(each) for each in stop(job, weights={"label": "mask"})[1]] == [5]


def test_tiles_across_channels(job):
    save(job.raw / "a.npy", noise((3, 8, 8)))
    _, datasets = stop(job, explode={"tiles": [4, 4], "edge": "pad"})
    assert [each.features["data"].shape for each in datasets] == [(3, 4, 4), (4, 4, 8)]


@pytest.mark.parametrize(
    "shapes",
    [
        {"x": (16, 16), "y": (16,)},
        {"x": (40, 30, 4), "mask": (40, 30)},
        {"x": (9, 4), "y": (9,), "classes": (3,), "label": ()},
        {"x": (9, 4), "y": (9,), "class_names": (10,), "mean": (4,), "rate": (1,), "affine": (4, 4)},
        {"spectra": (20, 300), "y": (20,), "wavelengths": (300,)},
        {"x": (500, 8, 6), "y": (500,), "mean_image": (8, 6), "bin_edges": (41,), "counts": (10,)},
        {"jets/pt": (9, 2), "muons/pt": (9, 4), "electrons/pt": (9, 4)},
        {"layer_0/cells": (9, 3), "layer_1/cells": (9, 4), "energy": (9,)},
        {"train/x": (9, 2), "train/y": (9,), "test/x": (4, 2), "test/y": (4,)},
    ],
)
def test_ordinary_files_raise_no_doubt(job, shapes):
    save_h5(job.raw / "a.h5", shapes)
    assert job.run()["warnings"] == []
