from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.example.columns import Column
from shardwright.io.ranged_file import LocalFile
from transforms.sources.csv.cells import Cells
from transforms.sources.csv.numerals import Notation
from transforms.sources.csv.parsed import ParsedBlock, pack
from transforms.sources.csv.wide import type_columns

TEXTS = [
    "1",
    "20",
    "-3",
    "-0",
    "+4",
    "0.5",
    "-0.0",
    "1,5",
    "1,234",
    "1e3",
    "007",
    "9007199254740993",
    "",
    "NA",
    " 5",
    "x",
    "-",
]
POINT, COMMA = Notation("."), Notation(",")


def cells_of(array):
    return Cells(array, ("", "NA"))


def meaning(typed):
    """What a column is, without the hints that only choose a faster way to read it."""
    tallies = [tally._replace(plain=False, trimmed=False, tokens=frozenset()) for tally in typed.tallies]
    return tallies, typed.values.values.tolist(), typed.values.presence.tolist()


@given(
    st.lists(st.sampled_from(TEXTS), min_size=1, max_size=5).flatmap(
        lambda texts: st.lists(
            st.lists(st.sampled_from(texts), min_size=2, max_size=2), min_size=8, max_size=12
        )
    ),
    st.sampled_from([[POINT], [COMMA], [POINT, COMMA]]),
)
def test_columns_typed_together_are_what_each_is_alone(columns, notations):
    arrays = [pa.array(column, pa.large_string()) for column in columns]
    alone = [next(type_columns([array], cells_of, notations, True)) for array in arrays]
    assert list(map(meaning, type_columns(arrays, cells_of, notations, True))) == list(map(meaning, alone))


def test_a_thousand_columns_of_numbers_take_a_few_looks():
    arrays = [pa.array([str(n), "NA", "0.5" if n % 2 else "1"], pa.large_string()) for n in range(1000)]
    counted = mock.Mock(side_effect=cells_of)
    assert len(list(type_columns(arrays, counted, [POINT], True))) == 1000
    assert counted.call_count == 3


@pytest.mark.parametrize("order", [1, -1])
def test_kept_values_of_many_short_columns_come_back_in_any_order(tmp_path, order):
    values = np.random.default_rng(0).random((600, 50))
    (tmp_path / "kept").write_bytes(b"odd" + pack([Column.of(column) for column in values]))
    with LocalFile(str(tmp_path / "kept")) as file:
        block = ParsedBlock(file, 3, len(values))
        found = [block.read(position, "float64", 7, 50).values for position in range(len(values))[::order]]
    np.testing.assert_array_equal(found, values[::order, 7:])
