import datetime
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.errors import SourceError
from tests.transforms.sources.csv.reading import Reader, values
from transforms.sources.api import PARSED_DTYPES

INTEGERS = ("int64", "uint64", "float64", "string")
SIGNED = ("int64", "float64", "string")
FLOATS = ("float64", "string")
TEXT = ("string",)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    return Reader(tmp_path_factory.mktemp("csv"))


def table(*cells, separator="\t"):
    return "".join(f"{cell}{separator}{row or 'n'}\n" for row, cell in enumerate(["x", *cells]))


@pytest.mark.parametrize(
    ("cells", "fits", "expected"),
    [
        (["0", "+12", " 3 "], INTEGERS, [0, 12, 3]),
        (["\u22125", "-0"], SIGNED, [-5, 0]),
        (["9007199254740993", ""], ("int64", "uint64", "string"), [2**53 + 1, None]),
        (["-9223372036854775808"], SIGNED, [-(2**63)]),
        (["9223372036854775808", "1"], ("uint64", "float64", "string"), [2**63, 1]),
        (["18446744073709551615", "-1"], TEXT, None),
        (["9007199254740993", "0.5"], TEXT, None),
        (["9" * 5000], TEXT, None),
        (["1", "2.0"], FLOATS, [1.0, 2.0]),
        (
            [".5", "5.", "1E+3", "1.5D-01", "-inf", "Infinity"],
            FLOATS,
            [0.5, 5, 1000, 0.15, -math.inf, math.inf],
        ),
        (["0.620390625", "16777217.0", "1e300"], FLOATS, [0.620390625, 16777217.0, 1e300]),
        (["1e999", "1"], TEXT, None),
        (["1,234.5", "12", "1,000,000"], FLOATS, [1234.5, 12, 1e6]),
        (["1.234,5", "12"], FLOATS, [1234.5, 12]),
        (["1\u202f234,5", "12\xa0000"], FLOATS, [1234.5, 12000]),
        (["1'234", "5"], INTEGERS, [1234, 5]),
        (["1,234,567", "1,234"], INTEGERS, [1234567, 1234]),
        (["007", "12"], TEXT, None),
        (["-01.5", "12"], TEXT, None),
        (["0x1F", "12"], TEXT, None),
        (["1_000", "-nan(1)"], TEXT, None),
        (["101 202", "303 404"], TEXT, None),
        (["192.168.100.200", "172.100.200.255"], TEXT, None),
        (["2024-01-02", "2024-01-03"], TEXT, None),
        (["TRUE", "false", "NA", "True"], ("bool", "string"), [True, False, None, True]),
        (["yes", "no"], TEXT, None),
        (["None", "?", "-", "Nan"], TEXT, None),
        (["", "NA", " n/a ", "NaN", '"NULL"'], PARSED_DTYPES, [None] * 5),
    ],
)
def test_what_a_column_fits(read, cells, fits, expected):
    with read.open(table(*cells)) as source:
        assert source.fields["x"].candidate_dtypes == fits
        assert source.fields["x"].optional == (None in (expected or ()))
        for dtype in fits[:-1] or TEXT:
            assert values(source, "x", dtype) == (expected or cells)


@given(st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from(["{!r}", "{:.25e}", "{:.7E}"]))
def test_floats_are_rounded_as_python_does(read, numbers, form):
    cells = [form.format(number) for number in numbers]
    expected = [float(cell).hex() for cell in cells]
    for text in (table(*cells), table(*cells).replace(".", ",")):
        found = read(text, "float64", decimal="," if "," in text else ".")["x"]
        assert [number.hex() for number in found] == expected


@given(st.lists(st.integers(-(2**64), 2**64) | st.integers(-(2**54), 2**54), min_size=1, max_size=4))
def test_every_type_that_integers_fit_holds_them_exactly(read, numbers):
    with read.open(table(*numbers)) as source:
        fits = source.fields["x"].candidate_dtypes
    assert ("int64" in fits) == all(-(2**63) <= number < 2**63 for number in numbers)
    assert ("float64" in fits) == all(float(number) == number for number in numbers)
    for dtype in fits:
        assert list(map(int, read(table(*numbers), dtype)["x"])) == numbers


def test_casts_are_exact_or_name_the_line(read):
    assert read(table("007", "1.0", "1e3", "9007199254740993.00", ""), "int64")["x"] == [
        7,
        1,
        1000,
        2**53 + 1,
        None,
    ]
    assert read("x\nYes\n0\n", "bool")["x"] == [True, False]
    assert read(table("1.50", " 007 "), "string")["x"] == ["1.50", "007"]
    refused = {
        "int64": ["1.5", "1e30", "inf", "one", "1.00000000000000000001"],
        "uint64": ["-1"],
        "bool": ["2"],
    }
    for dtype, cells in (refused | {"float64": ["1e999", "0x10"]}).items():
        for cell in cells:
            with pytest.raises(
                SourceError, match=f"line 4, column 'x': '{cell}' is not a value of type {dtype}"
            ):
                read(table("1", "", cell), dtype)


def test_text_is_trimmed_except_inside_quotes(read):
    text = 'a,b\n"Daly, Mr. ", " 1"\n  " ""x""" ,2 \n y\xa0," "\n'
    assert read(text) == {"a": ["Daly, Mr. ", ' "x"', "y"], "b": [1, 2, None]}
    assert read(text, trim=False) == {"a": ["Daly, Mr. ", ' "x"', " y\xa0"], "b": [1, 2, None]}
    with read.open(text) as source:
        assert source.guesses["source.csv.trim"] is True


def test_missing_tokens_are_shown_and_can_be_set(read):
    text = "age,land\n25, NA\n ?, DE\n31,\n"
    assert read(text) == {"age": ["25", "?", "31"], "land": [None, "DE", None]}
    with read.open(text) as source:
        assert source.guesses["source.csv.missing"] == ["", "NA"]
    assert read(text, missing=["?"]) == {"age": [25, None, 31], "land": ["NA", "DE", ""]}
    assert read("a,b\n-999,\n1,2\n", missing=[-999, ""]) == {"a": [None, 1], "b": [None, 2]}
    assert read("a,b\n,1\n", missing=[]) == {"a": [""], "b": [1]}


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        (["$5", "$1,200.50"], "line 2, column 'x': '$5'"),
        (["5%", "12 kg"], "line 2, column 'x': '5%'"),
        (["1.5", "(2)", "3-"], "line 3, column 'x': '(2)'"),
        (["0.5", "9007199254740993"], "line 3, column 'x': '9007199254740993' fits no number type"),
        (["A/5 211", "113", "PC 17", "STON"], None),
        (["007", "012"], None),
    ],
)
def test_a_column_that_looks_numeric_but_is_text_warns(read, cells, named):
    with read.open(table(*cells)) as source:
        warning = source.fields["x"].warning
    assert warning is None if named is None else warning.startswith(named)


@pytest.mark.parametrize(
    ("cell", "separator"), [('"1,234"', ","), ("1,234", "\t"), ("1,234", ";"), ("1.234", ";")]
)
def test_a_mark_before_three_digits_is_never_guessed(read, cell, separator):
    text = table("5", cell, separator=separator)
    with pytest.raises(SourceError, match=r"line 3, column 'x': '1.234' .* `source\.csv\.decimal: "):
        read(text)
    assert {read(text, decimal=mark)["x"][1] for mark in ".,"} == {1234, 1.234}


def test_other_cells_decide_the_mark(read):
    assert read("a,b\n1.234,1\n")["a"] == [1.234]
    assert read("a;b\n1,234;0,5\n")["a"] == [1.234]
    assert read("a;b\n1.234;0,5\n")["a"] == [1234]
    assert read('a,b\n"1,234",0.5\n')["a"] == [1234]
    assert read("a;b\n" + "1,234;1\n" * 500 + "1,5;1\n")["a"][0] == 1.234
    assert read(table("1 234,5"), thousands="space")["x"] == [1234.5]
    assert read(table("12,34,567"), thousands=",")["x"] == [1234567]
    assert read(table("1,234"), thousands="")["x"] == [1.234]


def test_a_list_of_labels_does_not_turn_decimal_points_into_thousands(read):
    with pytest.raises(SourceError, match="line 2, column 'x'"):
        read('x,labels\n1.234,"1,2"\n')
    assert read('x,a,b\n0.5,"1,2","3,4"\n') == {"x": [0.5], "a": ["1,2"], "b": ["3,4"]}


def test_an_append_reads_marks_as_the_first_files_did(read):
    def after(first, later):
        with read.open(first) as source:
            return read(later, earlier=dict(source.guesses))["a"]

    assert after("a;b\n1,5;1\n", "a;b\n1,234;1\n") == [1.234]
    assert after("a;b\n1,234.5;1\n", "a;b\n1,234;1\n") == [1234]
    assert after("a;b\n1.234,5;1\n", "a;b\n1.234;1\n") == [1234]
    assert after("a,b\n1.5,1\n", "b;a\n1;1,5\n") == [1.5]
    for first, later in [
        ("a;b\n1;1\n", "a;b\n1,234;1\n"),
        ("a,b\n1.5,1\n", "a;b\n1,234;1\n"),
        ("a;b\n1,5;1\n", "a;b\n1.234;1\n"),
        ("a\tb\n1.234,5\t1\n", "a,b\n1.234,1\n"),
        ("a;b\n1,234.5;1\n", "a;b\n1,234;0,5\n"),
    ]:
        with pytest.raises(SourceError, match=r"source\.csv\.decimal"):
            after(first, later)


def test_dates_on_request(read):
    day = datetime.datetime(2024, 2, 1)
    cells = ["2024-02-01", "", "2024-02-01T01:00:00+01:00"]
    assert read(table(*cells), dates=["X"])["x"] == [day, None, day]
    assert read(table("01/02/2024"), dates={"x": "%d/%m/%Y"})["x"] == [day]
    assert read(table("20240201"), dates={"x": "%Y%m%d"})["x"] == [day]
    for cell in ("2024-02-31", "01/02/2024", "now", "2024-02-01T00:00:00.000000001"):
        with pytest.raises(SourceError, match=f"line 3, column 'x': '{cell}' is not a date"):
            read(table("2024-02-01", cell), dates="x")
    with pytest.raises(SourceError, match="names 'day', but the columns are x, n"):
        read(table("1"), dates="day")
