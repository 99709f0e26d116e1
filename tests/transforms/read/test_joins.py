import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.errors import ShardwrightError
from tests.transforms.read.trees import rows, save
from transforms.read.list_files import list_sources
from transforms.recipe.load import load_recipe

SHEET = "patient,age,outcome\n1,61,good\n2,47,bad\n3,70,good\n"


@pytest.fixture
def scans(job):
    for number in (1, 2):
        save(job.raw / f"p{number:03}.npy", np.full((2, 2), number))
    job.add_text("sheet.csv", SHEET)

    def use(**join):
        sheet = {"path": "raw/sheet.csv", "key": {"id": "patient"}, **join}
        job.use_recipe(source={"path": "raw/p{id}.npy", "join": {"sheet": sheet}}, explode="file")

    use()
    return use


def test_a_placeholder_finds_its_row_although_a_spreadsheet_dropped_the_zeros(job, scans):
    job.run("--label", "sheet/outcome", inputs=[])
    assert rows(job.out, "id", "sheet/age", "sheet/outcome") == [("001", 61, "good"), ("002", 47, "bad")]


def test_new_rows_for_new_sources_are_an_append_and_other_rows_do_not_count(job, scans):
    job.run(inputs=[])
    save(job.raw / "p004.npy", np.full((2, 2), 4))
    job.add_text("sheet.csv", "patient,age,outcome\n4,33,bad\n2,47,bad\n1,61,good\n3,71,good\n")
    assert job.run(inputs=[])["action"] == "appended"
    assert rows(job.out, "sheet/age") == [(61,), (47,), (33,)]
    assert job.run(inputs=[])["action"] == "nothing"


@pytest.mark.parametrize(
    "edited", [SHEET.replace("47", "48"), SHEET.replace("2,47,bad\n", ""), SHEET + "2,1,bad\n"]
)
def test_a_changed_row_of_a_converted_source_is_a_change(job, scans, edited):
    job.run(inputs=[])
    job.add_text("sheet.csv", edited)
    assert "sheet.csv" in job.refused(inputs=[])


def test_another_table_is_compared_by_its_rows(job, scans):
    job.run(inputs=[])
    job.add_text("second.csv", SHEET + "9,9,bad\n")
    scans(path="raw/second.csv")
    assert job.run(inputs=[])["action"] == "nothing"
    job.add_text("third.csv", SHEET.replace("61", "16"))
    scans(path="raw/third.csv")
    assert "third.csv" in job.refused(inputs=[])


def test_a_source_without_a_row_stops_or_waits_for_its_row(job, scans):
    save(job.raw / "p007.npy", np.full((2, 2), 7))
    error = job.refused(inputs=[])
    assert "p007.npy" in error and "no row for patient = '007'" in error and "missing: drop" in error
    scans(missing="drop")
    job.run(inputs=[])
    assert "no row in 'sheet': 1 (p007.npy)" in list_sources(load_recipe(job.flags[1])).notices[-1]
    job.add_text("sheet.csv", SHEET + "7,20,bad\n")
    assert job.run(inputs=[])["action"] == "appended"
    assert rows(job.out, "sheet/age") == [(61,), (47,), (20,)]


def test_several_rows_stop_or_become_an_array(job, scans):
    job.add_text("sheet.csv", "patient,dose\n1,5\n1,6\n")
    assert "2 rows for patient = '001'" in job.refused(inputs=[])
    scans(many=True)
    job.run(inputs=[])
    assert rows(job.out, "sheet/dose") == [([5, 6],), ([],)]


@pytest.mark.parametrize(
    ("join", "expected"),
    [
        ({"key": {"id": "patien"}}, "no column 'patien'. Did you mean 'patient'?"),
        ({"key": "patient"}, "the key 'patient' is no placeholder"),
        ({"path": "raw/none.csv"}, "there is no table"),
        ({"key": {"id": "age"}, "missing": "drop"}, "has a row for no source"),
    ],
)
def test_a_wrong_join_names_its_cause(job, scans, join, expected):
    scans(**join)
    assert expected in job.refused(inputs=[])


@settings(max_examples=15)
@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=12),
    st.lists(st.integers(0, 5), min_size=1, max_size=8),
    st.booleans(),
)
def test_a_join_by_column_agrees_with_pandas(run, tmp_path_factory, ours, theirs, many):
    folder = tmp_path_factory.mktemp("join")
    left = pd.DataFrame({"k": [*ours, theirs[0]]}).rename_axis("n").reset_index()
    right = pd.DataFrame({"k": theirs, "v": np.arange(len(theirs)) / 2})
    right = right if many else right.drop_duplicates("k")
    left.to_csv(folder / "left.csv", index=False)
    right.to_parquet(folder / "right.parquet", index=False)
    join = {"path": folder / "right.parquet", "key": "k", "many": many, "missing": "drop"}
    dataset = run(folder, source={"join": {"r": join}})
    merged = left.merge(right, on="k").sort_values(["n", "v"]).groupby("n")["v"]
    assert rows(dataset, "n", "r/v") == list((merged.agg(list) if many else merged.first()).items())


def test_keys_of_several_columns_and_a_table_for_each_split(job):
    for split, value in (("train", 1), ("test", 2)):
        job.add_text(f"{split}.csv", "site,day,x\na,1,0.5\nb,1,1.5\n")
        job.add_text(f"weather_{split}.csv", f"site,day,rain\nb,1,{value}0\na,1,{value}1\na,2,0\n")
    join = {"w": {"path": "raw/weather_{split}.csv", "key": {"site": "site", "day": "day"}}}
    job.use_recipe(source={"path": "raw/{split}.csv", "join": join})
    job.run(inputs=[])
    assert (rows(job.out, "w/rain"), rows(job.out, "w/rain", split="test")) == (
        [(11,), (10,)],
        [(21,), (20,)],
    )
    job.add_text("weather_test.csv", "site,day,rain\nb,1,20\na,1,21\nc,2,0\n")
    assert job.run(inputs=[])["action"] == "nothing"
    job.add_text("weather_test.csv", "site,day,rain\nb,1,21\na,1,20\nc,2,0\n")
    assert "weather_test.csv" in job.refused(inputs=[])


def test_a_gap_in_the_rows_of_one_key_is_refused(run, tmp_path):
    (tmp_path / "a.csv").write_text("k,x\n1,2\n")
    (tmp_path / "b.csv").write_text("k,v\n1,3\n1,\n")
    join = {"b": {"path": tmp_path / "b.csv", "key": "k", "many": True}}
    with pytest.raises(ShardwrightError, match=r"b\.csv, line 3.*'v' is empty"):
        run(tmp_path / "a.csv", source={"join": join}, features=["b/v"])


def test_boxes_of_a_json_file_go_with_its_images(job):
    boxes = [{"image_id": 7, "bbox": [0, 1, 2, 3.5]}, {"image_id": 7, "bbox": [4, 5, 6, 7]}]
    job.add_text("i.json", json.dumps({"images": [{"id": 7}, {"id": 8}], "annotations": boxes}))
    join = {"objects": {"path": "raw/i.json#/annotations", "key": {"id": "image_id"}, "many": True}}
    job.use_recipe(
        source={"path": "raw/i.json#/images", "join": join}, features={"boxes": {"from": "objects/bbox"}}
    )
    job.run(inputs=[])
    assert rows(job.out, "boxes") == [([[0, 1, 2, 3.5], [4, 5, 6, 7]],), ([],)]
    assert job.run(inputs=[])["action"] == "nothing"
