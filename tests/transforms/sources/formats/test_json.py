import gzip
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.errors import ShardwrightError, SourceError
from tests.helpers import save_text, values
from tests.transforms.sources.formats.writers import read, save_sound

ROWS = [
    {"id": 2**63 + 1, "day": "2024-01-02", "x": 1, "at": {"city": "Zürich\u2028"}, "boxes": []},
    {"id": 1, "day": "007", "x": 0.1, "at": None, "boxes": [{"size": [1, 2]}, {"size": [3, 4]}]},
]
COLUMNS = {
    "id": [2**63 + 1, 1],
    "day": ["2024-01-02", "007"],
    "x": [1.0, 0.1],
    "at/city": ["Zürich\u2028", None],
    "boxes/size": [[], [[1, 2], [3, 4]]],
}
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
SAVED = {
    "lines": "\n".join(LINES).encode(),
    "blank lines, CRLF and BOM": "\r\n\r\n".join(["", *LINES, ""]).encode("utf-8-sig"),
    "UTF-16": "\n".join(LINES).encode("utf-16"),
    "gzip": gzip.compress("\n".join(LINES).encode()),
    "array": json.dumps(ROWS).encode(),
    "indented array": json.dumps(ROWS, indent=2, sort_keys=True).encode(),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
}


@pytest.fixture(params=[1 << 20, 1])
def any_batches(request, monkeypatch):
    monkeypatch.setattr("transforms.sources.json._BATCH_CHARACTERS", request.param)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("form", SAVED)
def test_it_reads_the_same_however_it_is_saved(tmp_path, name, form, any_batches):
    (tmp_path / name).write_bytes(SAVED[form])
    assert read(tmp_path / name)[1] == COLUMNS


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_each_layout_of_pandas(tmp_path, orient):
    columns = {"x": [1.5, 2.5], "y": ["a", "b"]}
    pd.DataFrame(columns).to_json(
        tmp_path / "a.json", orient=orient, index=False if orient == "table" else None
    )
    assert read(tmp_path / "a.json")[1] == columns


@given(
    st.lists(
        st.fixed_dictionaries(
            {"n": st.integers(-(2**63), 2**63 - 1), "f": st.floats(allow_nan=False), "t": st.text()}
        ),
        min_size=1,
    )
)
def test_values_are_exact(tmp_path_factory, rows):
    path = save_text(tmp_path_factory.mktemp("json") / "a.jsonl", "\n".join(map(json.dumps, rows)))
    assert read(path)[1] == {key: [row[key] for row in rows] for key in "nft"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"x": 9007199254740993}\n{"x": 0.5}', "holds 9007199254740993 and"),
        ('{"x": 1}\n{"x": true}', "booleans such as true and numbers"),
        ('{"x": 1}\n{"x": "NA"}', 'text such as "NA"'),
        ('{"x": 1, "x": 2}', "the key 'x' twice"),
        ('{"x": {"y": 1}, "x/y": 2}', "more than one column"),
        ('{"x": 1}\n\n{"x": 2', "line 3, column 8.*cut short"),
        ('{"x": 1}\n{"x": 2,}\n{"x": 3}', "line 2, column"),
        ('{"x": 1}\n3', "several kinds"),
        ('{"x": "\\ud800"}', "not valid Unicode"),
        ('{"x":' * 40 + "1" + "}" * 40, "nested more than 32"),
        ("[" * 100000, "recursion"),
        (" \n", "no JSON value"),
    ],
    ids=lambda text: text[:30],
)
def test_what_has_no_exact_reading_is_refused(tmp_path, run, text, cause, any_batches):
    with pytest.raises(ShardwrightError, match=cause):
        run(save_text(tmp_path / "a.jsonl", text))


def test_several_lists_stop_with_paths_that_work(tmp_path, run):
    path = save_text(tmp_path / "a.json", json.dumps({"images": [{"id": 4}], "notes": [{"n": 1}, {"n": 2}]}))
    with pytest.raises(ShardwrightError, match=r"`#/images`.*`#/notes`"):
        run(path)
    assert values(run(f"{path}#/notes"), "n") == [1, 2]
    with pytest.raises(SourceError, match="In place of 'note' it has images"):
        read(path, group="note")


def test_an_object_of_lists_has_rows(tmp_path, run):
    path = save_text(tmp_path / "a.json", json.dumps({"x": [[1, 2], [3, 4]], "y": ["a", "b"]}))
    assert values(run(path), "x") == [[1, 2], [3, 4]]


def test_an_object_for_each_sample(tmp_path, run):
    for name, shapes in {"a": [], "b": [{"box": [1, 2]}], "c": [{"box": [3, 4]}, {"box": [5, 6]}]}.items():
        save_text(tmp_path / f"in/{name}.json", json.dumps({"name": name, "shapes": shapes}))
    dataset = run(tmp_path / "in", explode="file", features={"name": {}, "boxes": {"from": "shapes/box"}})
    assert (values(dataset, "name"), values(dataset, "boxes")) == (
        list("abc"),
        [[], [[1, 2]], [[3, 4], [5, 6]]],
    )


def test_whole_numbers_go_with_the_floats_of_another_file(tmp_path, run):
    save_text(tmp_path / "in/a.jsonl", '{"x": 1, "n": 1, "tags": []}')
    save_text(tmp_path / "in/b.jsonl", '{"x": 0.5, "n": 2, "tags": ["a"]}')
    dataset = run(tmp_path / "in")
    assert [feature.dtype for feature in dataset.features.values()] == ["float64", "int64", "string"]
    assert (values(dataset, "x"), values(dataset, "tags")) == ([1, 0.5], [[], ["a"]])


def test_json_beside_other_data_is_no_source(tmp_path, run):
    save_text(tmp_path / "in/config.json", '{"rate": 8000}')
    save_sound(tmp_path / "in/a.wav", [0.5])
    assert values(run(tmp_path / "in"), "audio") == [[[0.5]]]


def test_nulls_in_lists_stop_with_a_line_that_works(tmp_path, run):
    path = save_text(tmp_path / "a.jsonl", '{"x": [1, null]}\n{"x": [2]}')
    with pytest.raises(ShardwrightError, match=r"`x/present: {}`"):
        run(path)
    dataset = run(path, features={"x": {}, "x/present": {}})
    assert (values(dataset, "x"), values(dataset, "x/present")) == ([[1, 0], [2]], [[True, False], [True]])


@pytest.mark.parametrize("orient", ["index", "columns"])
def test_rows_under_keys_stop_with_a_line_that_works(tmp_path, run, orient):
    columns = {"x": [[1], [2, 3], []], "y": ["a", "b", "c"]}
    pd.DataFrame(columns, index=["u", "v", "w"]).to_json(path := tmp_path / "a.json", orient=orient)
    with pytest.raises(ShardwrightError, match=f"{{format_options: {{orient: {orient}}}}}"):
        run(path)
    dataset = run(path, source={"format_options": {"orient": orient}})
    assert {name: values(dataset, name) for name in ("key", "x", "y")} == {"key": list("uvw"), **columns}


def test_a_value_for_each_key(tmp_path):
    path = save_text(tmp_path / "a.json", '{"a.png": 1, "b.png": 0}')
    assert read(path, settings={"orient": "index"})[1] == {"key": ["a.png", "b.png"], "data": [1, 0]}
