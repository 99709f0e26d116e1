"""A recipe is compared with the dataset's by what it means."""

import json

import numpy as np
import pytest
from PIL import Image

import shardwright
from tests.beam_jobs.job.nightly import stored_ids
from tests.beam_jobs.job.test_upkeep import records_by_glob


def night(job, number):
    return job.add_text(f"{number}.csv", f"id;x;kind\n{number}0;1,5;a\n{number}1;NA;b\n")


@pytest.mark.parametrize(
    "lines",
    [
        {"explode": "rows"},
        {"source": {"format": "csv", "decode": False, "copies": "keep", "leave_out": ["*.md"]}},
        {"source": {"csv": {"separator": ";", "header": True, "decimal": ",", "encoding": "UTF8"}}},
        {"source": {"csv": {"missing": ["", "NA"], "skip_footer": 0, "skip_after_header": 0}}},
        {"splits": {"fractions": {"train": 1}, "by": "sample"}},
        {"features": ["kind", "x", "id"]},
        {"features": {"id": {"dtype": "int64", "shape": []}, "x": "x", "kind": {"encoding": "list"}}},
        {"ignore_meaning": ["x"]},
    ],
    ids=str,
)
def test_a_line_that_confirms_the_dataset_is_no_change(job, lines):
    night(job, 1)
    job.run()
    job.use_recipe(**lines)
    assert job.run()["action"] == "nothing"
    night(job, 2)
    assert job.run()["action"] == "appended"
    assert job.run()["action"] == "nothing"
    assert job.ids() == [10, 11, 20, 21]


@pytest.mark.parametrize(
    ("lines", "key"),
    [
        ({"explode": "file"}, "explode"),
        ({"source": {"csv": {"header": False}}}, "source.csv.header"),
        ({"source": {"csv": {"missing": [""]}}}, "source.csv.missing"),
        ({"source": {"csv": {"missing": ["", "NA", "a"]}}}, "source.csv.missing"),
        ({"source": {"csv": {"skip_footer": 1}}}, "source.csv.skip_footer"),
        ({"splits": {"fractions": {"train": 0.5, "test": 0.5}}}, "splits.fractions"),
        ({"features": ["id", "x"]}, "features"),
        ({"features": {"id": {"dtype": "int32"}, "x": None, "kind": None}}, "features.id.dtype"),
        ({"features": {"id": None, "x": "id", "kind": None}}, "features.x.from"),
        ({"leave_out": ["x"]}, "leave_out"),
    ],
    ids=str,
)
def test_a_line_that_would_change_a_record_is_a_change(job, lines, key):
    night(job, 1)
    job.run()
    job.use_recipe(**lines)
    assert f"the recipe differs in {key}" in job.refused()


def test_a_guess_that_held_for_only_some_files_is_not_confirmed(job):
    night(job, 1)
    job.add_text("2.csv", "id,x,kind\n20,2,a\n21,3,b\n")
    job.run()
    job.use_recipe(source={"csv": {"separator": ";"}})
    assert "source.csv.separator" in job.refused()


def test_a_cast_that_is_taken_out_is_a_change(job):
    night(job, 1)
    job.use_recipe(features={"x": {"dtype": "float32"}})
    job.run()
    job.use_recipe(features=["x"])
    assert job.run("--overwrite")["features"][0]["dtype"] == "float64"


def test_what_is_a_sample_of_an_image_by_default_may_be_said(job):
    Image.fromarray(np.eye(3, dtype=np.uint8)).save(job.raw / "a.tif")
    job.run()
    job.use_recipe(explode="file")
    assert job.run()["action"] == "nothing"
    job.use_recipe(explode="rows")
    assert job.run("--overwrite")["samples"] == 3
    job.use_recipe()
    job.run("--overwrite")
    assert shardwright.open_dataset(job.out).count("train") == 1


@pytest.mark.parametrize(
    ("inputs", "before", "now"),
    [
        ("a.png", {"dtype": "uint8"}, {"dtype": "uint8", "from": "indices"}),
        ("a.csv", {"load": "array"}, {"load": "indices"}),
    ],
)
def test_asking_for_a_palettes_indices_confirms_only_an_earlier_releases_dataset(job, inputs, before, now):
    Image.new("L", (4, 4)).save(job.raw / "a.png")
    job.add_text("a.csv", "id,image\n1,a.png\n")
    job.use_recipe(features={"image": before})
    job.run(inputs=[job.raw / inputs])
    job.use_recipe(features={"image": now})
    assert "the recipe differs in features.image" in job.refused(inputs=[job.raw / inputs])
    (path,) = job.out.glob("_shardwright/manifest-*")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"reading_rules": 2, "checksum": None}))
    assert job.run(inputs=[job.raw / inputs])["action"] == "nothing"


@pytest.mark.parametrize(("first", "action"), [("train", "appended"), ("pretrain", None)])
def test_a_split_in_the_path_confirms_a_dataset_whose_sources_it_puts_in_train(job, first, action):
    job.add_text(f"{first}.csv", "id\n1\n")
    job.run()
    job.add_text("test.csv", "id\n2\n")
    inputs = [job.raw / "{split}.csv"]
    if action:
        assert job.run(inputs=inputs)["action"] == action
        assert stored_ids(job.out) == {"train": [1], "test": [2]}
    else:
        assert "source.pattern" in job.refused(inputs=inputs)


@pytest.mark.parametrize(
    ("first", "old", "new", "confirms"),
    [
        ("1,a", {}, {"missing": ["", "?"]}, True),
        ("1,", {"missing": [""]}, {"missing": ["", "?"]}, True),
        ("1,", {}, {"missing": ["?"]}, False),
        ("1,?", {"missing": [""]}, {"missing": ["", "?"]}, False),
        ("-9,a", {}, {"missing": ["", "-9"]}, False),
        ("1,", {}, {"types": {"c": "text"}}, True),
        ("1,NA", {"missing": ["NA"]}, {"missing": ["NA"], "types": {"c": "text"}}, False),
    ],
    ids=str,
)
def test_a_line_about_missing_cells_confirms_only_what_a_rebuild_would_keep(job, first, old, new, confirms):
    job.add_text("a.csv", f"id,v,c\n0,{first}\n1,2,b\n2,3,c\n")
    job.use_recipe(source={"csv": old})
    job.run()
    before = records_by_glob(job)
    job.use_recipe(source={"csv": new})
    assert (job.attempt()[0] == 0) == confirms
    job.run("--rebuild")
    assert records_by_glob(job) == before or not confirms


@pytest.mark.parametrize(("pattern", "confirms"), [("{y}/**/*.npz", True), ("*/{y}.npz", False)])
def test_another_pattern_confirms_if_it_gives_the_same_values(job, pattern, confirms):
    for number, name in enumerate(["cat", "dog"]):
        (job.raw / name).mkdir()
        np.savez(job.raw / name / "a.npz", id=np.arange(2) + 2 * number)
    job.run(inputs=[job.raw / "{y}/*.npz"])
    assert (job.attempt(inputs=[job.raw / pattern])[0] == 0) == confirms
