"""Each warning's own recipe lines are applied: they must give the right samples, and end the warning."""

import pickle
import re

import h5py
import numpy as np
import pytest
import yaml

from shardwright import open_dataset
from tests.transforms.read.trees import recipe_of, save
from transforms.read.risky_guesses import about_paths


def advice(warning, *keys):
    lines = [yaml.safe_load(line) for line in re.findall(r"`(\w+: [^`]+)`", warning)]
    return {key: next(line[key] for line in lines if key in line) for key in keys}


def follow(job, warning, *keys, inputs=None, **recipe):
    """Convert again with the advice, and count the samples of each split."""
    for key, value in advice(warning, *keys).items():
        recipe[key] = {**recipe[key], **value} if key in recipe else value
    job.use_recipe(**recipe)
    assert job.run("--strict", inputs=inputs, out=job.base / "again")["warnings"] == []
    dataset = open_dataset(job.base / "again")
    return {split: len(list(dataset.samples(split))) for split in dataset.splits}


def save_h5(path, arrays):
    with h5py.File(path, "w") as file:
        for n, (name, shape) in enumerate(arrays.items()):
            file[name] = np.full(shape, n, "i2")


@pytest.mark.parametrize("lengths", [(4, 4, 4), (3, 4, 5), (2, 10)])
@pytest.mark.parametrize("group", ["demo_{}", "data/demo_{}", "{}"])
def test_a_group_for_each_episode(job, lengths, group):
    arrays = {f"{group.format(n)}/{name}": (rows, 2) for n, rows in enumerate(lengths) for name in "ab"}
    save_h5(job.raw / "a.h5", arrays)
    (warning,) = job.run()["warnings"]
    assert follow(job, warning, "source") == {"train": sum(lengths)}


def test_groups_within_groups(job):
    save_h5(job.raw / "a.h5", {f"day_{d}/trial_{t}/x": (3, 2) for d in range(2) for t in range(3)})
    job.use_recipe(source={"groups": "{day}"})
    (warning,) = job.run()["warnings"]
    assert follow(job, warning, "source") == {"train": 18}


def test_a_dataset_for_each_image(job):
    save_h5(job.raw / "a.h5", {f"img_{n}": (5, 6) for n in range(9)})
    (warning,) = job.run()["warnings"]
    assert "'img_*'" in warning and "source.loader" in warning


@pytest.mark.parametrize("names", [("images", "masks"), ("a/x_{}", "b/y_{}")])
def test_images_beside_masks(job, names):
    files = {name.format(n) for name in names for n in range(3)}
    for n, name in enumerate(files):
        save(job.raw / f"{name}.npy", np.full((5, 4, 4), n))
    (warning,) = job.run()["warnings"]
    assert follow(job, warning, "source", inputs=[]) == {"train": 5 * len(files) // 2}


def test_partners_that_do_not_stack_get_the_advice_too(job, caplog):
    save(job.raw / "images.npy", np.ones((5, 4, 4, 3), "f4"))
    save(job.raw / "masks.npy", np.ones((5, 4, 4), "u1"))
    job.refused()
    (warning,) = (record.getMessage() for record in caplog.records if record.levelname == "WARNING")
    assert "--strict allows no warning" in job.refused("--strict")
    assert follow(job, warning, "source", inputs=[]) == {"train": 5}


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["data_batch_1", "data_batch_2", "test_batch"], {"data": 6, "test": 3}),
        (["a_b_train.pkl", "c_train.pkl", "d_val.pkl"], {"train": 6, "val": 3}),
    ],
)
def test_files_named_like_splits(job, names, splits):
    for n, name in enumerate(names):
        (job.raw / name).write_bytes(pickle.dumps({"data": np.full((3, 2), n), "labels": [0, 1, 1]}))
    (warning,) = job.run("--label", "labels", inputs=[job.raw / "*_*"])["warnings"]
    keys = ["source", "splits", *["weights"] * ("data" in splits)]
    assert follow(job, warning, *keys, inputs=[], weights={"label": "labels"}) == splits


@pytest.mark.parametrize(
    ("arrays", "flags"),
    [
        ({"image": (6, 7, 3), "label": ()}, ["--label", "label"]),
        ({"image": (6, 7, 3), "label": ()}, []),
        ({"wave": (7,), "digit": ()}, ["--label", "digit"]),
        ({"image": (16, 16, 3), "mask": (16, 16)}, []),
    ],
)
def test_a_file_for_each_sample(job, arrays, flags):
    for n in range(3):
        np.savez(job.raw / f"{n}.npz", **{name: np.full(shape, n + 2) for name, shape in arrays.items()})
    (warning,) = job.run(*flags)["warnings"]
    assert "and 2 more files" in warning
    assert follow(job, warning, "explode") == {"train": 3}
    job.use_recipe(explode="rows")
    assert job.run(*flags, out=job.base / "rows")["warnings"] == []


def test_most_bytes_left_out(job):
    save_h5(job.raw / "a.h5", {"pt": (5,), "y": (5,), "hits": (90, 3), "old": (5,)})
    job.use_recipe(leave_out=["old"])
    (warning,) = job.run("--label", "y")["warnings"]
    assert advice(warning, "leave_out") == {"leave_out": ["old", "hits"]}
    assert follow(job, warning, "leave_out", weights={"label": "y"}) == {"train": 5}


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": (16, 16), "y": (16,)},
        {"x": (40, 30, 4), "mask": (40, 30)},
        {"x": (9, 4), "y": (9,), "classes": (3,), "label": ()},
        {"jets/pt": (9, 2), "muons/pt": (9, 2), "electrons/pt": (9, 2)},
        {"layer_0/cells": (9, 3), "layer_1/cells": (9, 4), "energy": (9,)},
        {"train/x": (9, 2), "train/y": (9,), "test/x": (4, 2), "test/y": (4,)},
    ],
)
def test_ordinary_files_give_no_warning(job, arrays):
    save_h5(job.raw / "a.h5", arrays)
    assert job.run()["warnings"] == []


def test_a_million_ordinary_names_are_not_all_looked_at(monkeypatch):
    looked_at = []
    monkeypatch.setattr("transforms.read.risky_guesses.names_a_target", looked_at.append)
    assert about_paths(recipe_of("/raw"), ["/raw/a.npy"] * 10**6, []) == []
    assert len(looked_at) < 1000
