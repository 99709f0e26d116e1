from tests.release.surface import promised, surface


def test_nothing_that_was_promised_has_gone():
    assert sorted(promised() - surface()) == []


def test_nothing_is_public_by_accident():
    """If it is meant to stay for good, run `python -m tests.release.surface`."""
    assert sorted(surface() - promised()) == []
