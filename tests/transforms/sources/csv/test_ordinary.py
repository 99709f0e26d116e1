"""The kernel's parser of numbers, judged by pyarrow and by Python's `float`."""

import random

import numpy as np
import pytest

from shardwright.example.columns import Column
from shardwright.io.ranged_file import LocalFile
from tests.fuzz.source_cases import check_csv_block
from transforms.sources.csv.numerals import Notation
from transforms.sources.csv.ordinary import ordinary_columns
from transforms.sources.csv.parsed import ParsedBlock, pack
from transforms.sources.csv.rows import Dialect


def test_the_kernel_and_pyarrow_find_the_same_in_random_blocks():
    choose = random.Random(0)
    assert sum(check_csv_block(choose) for _ in range(1000)) > 500


def test_each_number_is_the_nearest_float():
    rng = np.random.default_rng(0)
    values = (rng.standard_normal(5000) * 10.0 ** rng.integers(-30, 15, 5000)).tolist()
    texts = [format(value, spec) for value in values for spec in ("", ".7g", ".18e", ".9f", ".30g")]
    texts += [f"{2**52 + n}.5" for n in range(8)]  # Ties, and their neighbours.
    texts += [f"{2**51 + n}.{part}" for n in range(8) for part in (249, 25, 251, 75)]
    texts += ["4.9e-324", "2.4e-324", "1e-999", "0.0e5", "0." + "0" * 40 + "1", "9007199254740991.0"]
    found = ordinary_columns("\n".join(texts).encode(), Dialect(","), len(texts), 1, [Notation()], ("",))
    assert found[0].read().values.tobytes() == np.array([float(text) for text in texts]).tobytes()


def test_numbers_beside_text_and_gaps_are_parsed_by_the_kernel():
    text = b'1,"a,""b""\n",NA,007\r\n-2,c,0.5,1\r\n'
    found = ordinary_columns(text, Dialect(","), 2, 4, [Notation()], ("", "NA"))
    assert {position: typed.read().values.tolist() for position, typed in found.items()} == {
        0: [1, -2],
        2: [0, 0.5],
    }


@pytest.mark.parametrize("order", [1, -1])
def test_kept_values_of_many_short_columns_come_back_in_any_order(tmp_path, order):
    values = np.random.default_rng(0).random((600, 50))
    (tmp_path / "kept").write_bytes(b"odd" + pack([Column.of(column) for column in values]))
    with LocalFile(str(tmp_path / "kept")) as file:
        block = ParsedBlock(file, 3, len(values))
        found = [block.read(position, "float64", 7, 50).values for position in range(len(values))[::order]]
    np.testing.assert_array_equal(found, values[::order, 7:])


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_short_numbers_of_every_shape_are_those_of_float(separator, mark):
    choose = random.Random(0)
    cells = [
        sign + str(choose.randrange(10**whole)) + dot + "".join(choose.choices("0123456789", k=places))
        for sign in ("", "-")
        for whole in range(16)
        for dot, places in [("", 0), *((mark, places) for places in range(17))]
        for _ in range(6)
    ]
    text = "".join(f"{cell}{separator}{cell}\n" for cell in cells).encode()
    found = ordinary_columns(text, Dialect(separator), len(cells), 2, [Notation(mark)], ("",))
    expected = np.array([float(cell.replace(mark, ".")) for cell in cells]).tobytes()
    assert [typed.read().values.tobytes() for typed in found.values()] == [expected] * 2
