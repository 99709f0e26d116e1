"""Inputs of the kinds that tests/fuzz/fuzz_csv.py has found."""

import pytest

from shardwright.errors import SourceError
from transforms.sources.api import ReadOptions
from transforms.sources.csv.source import open_source


def test_a_row_below_a_gap_that_is_wider_than_the_table(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n\nc,d,e,,f\n" + "g,h\n" * 5)
    with pytest.raises(SourceError, match="line 4: expected 5 cells"):
        open_source(str(tmp_path / "a.csv"), ReadOptions())
