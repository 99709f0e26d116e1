"""A CSV file with two readings stops the run, and each line that the message gives brings its reading."""

import re

import pytest
import yaml

from shardwright.errors import ShardwrightError


def column(dataset, name):
    values = (sample.get(name) for sample in dataset.samples("train"))
    return [value.item() if hasattr(value, "item") else value for value in values]


@pytest.fixture
def readings(tmp_path, run):
    """Convert files that must stop, and then once with each `source.csv` line of the message."""

    def readings(*texts, csv=None, **recipe):
        for number, text in enumerate(texts):
            (tmp_path / f"t{number}.csv").write_text(text)
        with pytest.raises(ShardwrightError) as raised:
            run(tmp_path / "t*.csv", source={"csv": csv or {}}, **recipe)
        lines = dict.fromkeys(re.findall(r"`source\.csv\.(\w+: .*?)`", str(raised.value)))
        settings = [(csv or {}) | yaml.safe_load(line) for line in lines]
        return [run(tmp_path / "t*.csv", source={"csv": each}, **recipe) for each in settings]

    return readings


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("a", ["US", "NA", "DE"]),
        ("a", ["EU", "NA", "APAC", "LATAM"]),
        ("region", ["EMEA", "NA", "APAC"]),
        ("country", ["NA", "NA"]),
        ("a", ["cat", "nan", "dog"]),
        ("a", ["the", "of", "null", "hypothesis"]),
    ],
)
def test_a_word_that_may_mean_missing(readings, title, cells):
    kept, dropped = readings(f"{title},n\n" + "".join(f"{cell},{n}\n" for n, cell in enumerate(cells)))
    assert column(kept, title) == cells
    assert column(dropped, title) == [None if cell in ("NA", "nan", "null") else cell for cell in cells]


def test_na_can_be_text_in_one_column_and_missing_in_another(readings):
    kept, _ = readings("land,n\nUS,1\nNA,NA\nDE,3\n,4\n")
    assert (column(kept, "land"), column(kept, "n")) == (["US", "NA", "DE", None], [1, None, 3, 4])


@pytest.mark.parametrize("values", [("MALE", "FEMALE"), (10, 20), ("no", "ok"), ("M", "F"), ("Rome", "Oslo")])
def test_na_among_other_values_is_missing(tmp_path, run, values):
    (tmp_path / "t.csv").write_text("a,n\n{},1\nNA,2\n{},3\n".format(*values))
    assert column(run(tmp_path / "t.csv"), "a") == [values[0], None, values[1]]


def test_a_stray_cell_among_numbers(readings):
    as_numbers, as_text = readings("x,n\n1,1\n2,2\n#DIV/0!,3\n4,4\n")
    assert column(as_numbers, "x") == [1, 2, None, 4]
    assert column(as_text, "x") == ["1", "2", "#DIV/0!", "4"]


@pytest.mark.parametrize("files", [[["250.1", "250.10"]], [["250.1"], ["250.10"]], [["250.0", "250.00"]]])
def test_codes_that_are_one_number(readings, files):
    texts = ["code,n\n" + "".join(f"{code},1\n" for code in codes) for codes in files]
    codes = [code for each in files for code in each]
    apart, same = readings(*texts, splits={"fractions": {"train": 1.0}, "by": "code"})
    assert (column(apart, "code"), column(same, "code")) == (codes, list(map(float, codes)))


def test_the_line_for_a_stray_cell_keeps_the_other_missing_words(readings):
    texts = ["x,n\n1,1\n2,2\n-,3\n4,4\n", "x,n\n5,1\n6,2\n?,3\n8,4\n"]
    as_numbers, _ = readings(*texts, csv={"missing": ["", "-"]})
    assert column(as_numbers, "x") == [1, 2, None, 4, 5, 6, None, 8]


def test_label_codes_that_are_one_number(tmp_path, run):
    (tmp_path / "t.csv").write_text("code,n\n250.1,1\n250.10,2\n")
    with pytest.raises(ShardwrightError, match="different codes"):
        run(tmp_path / "t.csv", weights={"label": "code"})
    for recipe in (
        {"source": {"csv": {"types": {"code": "text"}}}},
        {"features": {"code": {"dtype": "string"}}},
    ):
        assert list(run(tmp_path / "t.csv", weights={"label": "code"}, **recipe).classes) == [
            "250.1",
            "250.10",
        ]


def test_labels_that_two_files_spell_differently(tmp_path, run):
    (tmp_path / "t0.csv").write_text("code,n\n1,0\n")
    (tmp_path / "t1.csv").write_text("code,n\n1.0,1\n")
    files, recipe = tmp_path / "t*.csv", {"weights": {"label": "code"}}
    assert list(run(files, **recipe).classes) == [1]
    (tmp_path / "t1.csv").write_text("code,n\n01,1\n")
    assert list(run(files, **recipe).classes) == ["01", "1"]
    for kind, classes in (("text", ["01", "1"]), ("number", [1])):
        assert list(run(files, source={"csv": {"types": {"code": kind}}}, **recipe).classes) == classes


@pytest.mark.parametrize(
    "head",
    ["Sample/nm;900;905\nSample/cm-1;11111;11050", "Sample;b1;b2\nwavelength;900;905", "id;1;2\nnm;900;905"],
)
def test_two_header_lines_are_no_samples(tmp_path, run, head):
    (path := tmp_path / "t.csv").write_text(f"{head}\na;0.12;0.25\nb;0.31;0.22\n")
    first = head.partition(";")[0]
    for recipe in ({}, {"weights": {"label": first}}, {"source": {"csv": {"header": True}}}):
        with pytest.raises(ShardwrightError, match="skip_after_header: 1"):
            run(path, **recipe)
    assert column(run(path, source={"csv": {"header": True, "skip_after_header": 1}}), first) == ["a", "b"]


def test_a_large_first_sample_is_no_header(tmp_path, run):
    (tmp_path / "t.csv").write_text("land,2019,2020\nUS,21000,22000\nDE,3800,3900\nFR,2700,2800\nIT,20,21\n")
    assert column(run(tmp_path / "t.csv"), "land") == ["US", "DE", "FR", "IT"]


def test_plain_words_above_plain_words(tmp_path, run):
    rows = "bob,rome\neve,oslo\ndan,bern\n"
    (path := tmp_path / "t.csv").write_text("alice,paris\n" + rows)
    with pytest.raises(ShardwrightError, match="the column names or the first sample"):
        run(path)
    assert column(run(path, source={"csv": {"header": False}}), "column_1")[0] == "alice"
    path.write_text("name,town\n" + rows)
    assert column(run(path), "town") == ["rome", "oslo", "bern"]


def test_a_label_whose_name_two_columns_have(tmp_path, run):
    (tmp_path / "t.csv").write_text("y,y\n1,2\n3,4\n")
    with pytest.raises(ShardwrightError, match=r"source\.csv\.columns"):
        run(tmp_path / "t.csv", weights={"label": "y"})
    named = run(tmp_path / "t.csv", weights={"label": "y"}, source={"csv": {"columns": ["x", "y"]}})
    assert list(named.classes) == [2, 4]


def test_full_width_digits_are_a_number(tmp_path, run):
    (tmp_path / "t.csv").write_text("x,n\n\uff17\uff0e\uff15,1\n2,2\n")
    assert column(run(tmp_path / "t.csv"), "x") == [7.5, 2]
