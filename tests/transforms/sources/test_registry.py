import pkgutil

import pytest

from transforms.sources.registry import detect_format, formats, formats_by_name


@pytest.mark.parametrize("name", formats())
def test_each_format_has_a_reader_and_no_other_shadows_it(tmp_path, name):
    format = formats()[name]
    assert callable(pkgutil.resolve_name(format.open) if isinstance(format.open, str) else format.open)
    for suffix in format.suffixes:
        assert name in formats_by_name(f"a{suffix}.gz")
    for head in (bytes(offset) + signature for offset in format.offsets for signature in format.signatures):
        (tmp_path / "a.csv").write_bytes(head)
        assert detect_format(str(tmp_path / "a.csv")) == name
