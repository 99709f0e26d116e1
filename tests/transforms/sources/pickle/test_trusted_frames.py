import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from transforms.sources.common.memory import MemorySource
from transforms.sources.pickle.trusted_frames import frame_columns


def read(frame, hidden=False):
    source = MemorySource(frame_columns(frame))
    found = {}
    for name, field in source.fields.items():
        if field.hidden and not hidden:
            continue
        column = source.read({name: field.dtype}, (slice(0, len(frame)),))[name]
        samples = [column.sample(row, field.dtype) for row in range(len(column))]
        plain = [sample.tolist() if hasattr(sample, "tolist") else sample for sample in samples]
        found[name] = (
            field.dtype,
            [a if there else None for a, there in zip(plain, column.presence, strict=True)],
        )
    return found


NOON = datetime.datetime(2024, 1, 2, 12)


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        (np.array([1.5, np.inf], "f4"), "float32", [1.5, np.inf]),
        (np.array([1j]), "complex128", [1j]),
        (pd.array([2**53 + 1, None], "Int64"), "int64", [2**53 + 1, None]),
        (pd.array([True, None], "boolean"), "bool", [True, None]),
        (pd.array([0.5, None], "Float32"), "float32", [0.5, None]),
        (pd.array([1, None], "uint8[pyarrow]"), "uint8", [1, None]),
        (pd.Series(["é", None, ""]).astype("str").where([True, False, True]), "string", ["é", None, ""]),
        (pd.Series(["a", np.nan, pd.NA], dtype=object), "string", ["a", None, None]),
        (pd.Series([b"\xff\0", None]), "bytes", [b"\xff\0", None]),
        (pd.Categorical(["b", None, "a"]), "string", ["b", None, "a"]),
        (pd.Categorical([b"\xff", None]), "bytes", [b"\xff", None]),
        (pd.Categorical([7, 3, None]), "int64", [7, 3, None]),
        (pd.arrays.SparseArray([0, 4]), "int64", [0, 4]),
        (pd.to_datetime([NOON, None]).as_unit("us"), "datetime64[us]", [NOON, None]),
        (pd.to_datetime(["2024-01-02T13:00:00+01:00"]).as_unit("us"), "datetime64[us]", [NOON]),
        (pd.Series([NOON.date(), None]), "datetime64[D]", [NOON.date(), None]),
        (pd.Series([NOON.date(), NOON], dtype=object), "datetime64[us]", [NOON.replace(hour=0), NOON]),
        (pd.Series([pd.Timestamp(1)], dtype=object), "datetime64[ns]", [1]),
        (pd.Series([pd.Timestamp(NOON).as_unit("s")], dtype=object), "datetime64[s]", [NOON]),
        (pd.Series([NOON - NOON], dtype=object), "timedelta64[us]", [NOON - NOON]),
        (pd.period_range("2024-01", periods=1, freq="M"), "string", ["2024-01"]),
        (pd.Series([Decimal("0.07"), None]), "float64", [0.07, None]),
        (pd.Series([np.ones(2, "i2"), None, np.ones(1, "i2")]), "int16", [[1, 1], None, [1]]),
        (pd.Series([[[1, 2]], [[3, 4]]]), "int64", [[[1, 2]], [[3, 4]]]),
    ],
)
def test_each_kind_of_column(values, dtype, expected):
    assert read(pd.DataFrame({"x": values})) == {"x": (dtype, expected)}


def test_names():
    assert list(read(pd.DataFrame([[1, 2, 3, 4]], columns=["x", "x", 0, b"b"]))) == ["x", "x.1", "0", "b"]
    levels = pd.MultiIndex.from_tuples([("a", "x"), ("b", "")])
    assert list(read(pd.DataFrame([[1, 2]], columns=levels))) == ["a/x", "b"]
    assert read(pd.DataFrame({"d": [{"a": 1}, None]})) == {"d/a": ("int64", [1, None])}


def test_an_index_is_hidden_unless_it_has_a_name():
    frame = pd.DataFrame({"id": ["p", "q"], "x": [1, 2]}, index=[5, 6])
    assert MemorySource(frame_columns(frame)).fields["index"].hidden
    assert read(frame, hidden=True)["index"] == ("int64", [5, 6])
    assert list(read(frame.set_index("id", drop=False))) == ["id", "x"]
    assert read(frame.set_index("id", append=True)) == read(frame.reset_index(drop=True))


def test_a_column_that_makes_no_array_spoils_no_other():
    frame = pd.DataFrame({"mixed": [1, "a"], "dicts": [{"a": 1}, {"a": "b"}], "x": [1, 2]})
    fields = MemorySource(frame_columns(frame)).fields
    assert [fields[name].problem is None for name in frame] == [False, False, True]
