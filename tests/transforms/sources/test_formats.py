import importlib
from typing import get_args

import pytest

from transforms.recipe.source import Format
from transforms.sources.formats import FORMATS, detect_format, format_by_name


def test_the_table_and_the_recipe_name_the_same_formats():
    assert set(FORMATS) == set(get_args(Format))


@pytest.mark.parametrize("name", FORMATS)
def test_each_row_has_a_reader_and_no_other_row_shadows_it(tmp_path, name):
    spec = FORMATS[name]
    assert callable(importlib.import_module(f"transforms.sources.{spec.module}").open_source)
    for suffix in spec.suffixes.split():
        assert format_by_name(f"a{suffix}.gz", secondary=True) == name
        assert format_by_name(f"a{suffix}") == (None if spec.secondary else name)
    for head in (bytes(offset) + signature for offset in spec.offsets for signature in spec.signatures):
        (tmp_path / "a.csv").write_bytes(head)
        assert detect_format(str(tmp_path / "a.csv")) == name
