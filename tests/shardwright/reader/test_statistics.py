import functools
import math
import statistics as exact
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from shardwright import open_dataset
from shardwright.example.columns import Column
from shardwright.example.schema import Feature
from shardwright.format.manifest import FeatureStatistics, from_json, to_json
from shardwright.format.statistics import measure, merge, summarise
from tests.shardwright.reader.datasets import write


def measured(array, cuts=()):
    """Measured in blocks, each of which has been through the manifest's JSON."""
    feature = Feature("x", array.dtype.name, array.shape[1:], "raw")
    parts = [measure(feature, Column.of(array[a:b])) for a, b in pairwise([0, *sorted(cuts), len(array)])]
    stored = [from_json(to_json(part, FeatureStatistics), FeatureStatistics) for part in parts]
    return summarise(functools.reduce(merge, stored))


def check(found, values):
    """Against Python's statistics, which works in exact fractions."""
    values = values.reshape(-1).tolist()
    finite = [value for value in values if math.isfinite(value)]
    counts = (len(finite), sum(map(math.isnan, values)), sum(map(math.isinf, values)))
    assert (found.count, found.nan, found.infinite) == counts
    assert (found.min, found.max) == (min(finite, default=None), max(finite, default=None))
    if not finite:
        assert found.mean is found.std is None
        return
    rounding = max(map(abs, finite)) * 1e-14 + 1e-150
    assert found.mean == pytest.approx(exact.mean(finite), abs=rounding)
    deviation = exact.pstdev(finite)
    assert found.std == pytest.approx(deviation, abs=rounding) or (found.std == math.inf and rounding > 1e135)


@given(
    arrays.arrays(
        st.sampled_from(["bool", "int8", "uint32", "int64", "uint64", "float16", "float32", "float64"]),
        st.tuples(st.integers(1, 12), st.integers(1, 3)),
    ),
    st.lists(st.integers(0, 12), max_size=3),
)
def test_any_numbers_in_any_blocks(array, cuts):
    found = measured(array, [min(cut, len(array)) for cut in cuts])
    check(found, array)
    assert len(found.channels) == (array.shape[1] if array.shape[1] > 1 else 0)
    for channel, values in zip(found.channels, array.T, strict=False):
        check(channel, values)


def test_a_small_spread_round_a_large_mean():
    values = 1e9 + np.random.default_rng(0).normal(0, 0.01, 400_000)
    assert measured(values, [7, 1000]).std == pytest.approx((values - 1e9).std(), rel=1e-6)
    found = measured(np.array([2**64 - 3, 2**64 - 1], np.uint64))
    assert (found.min, found.max, found.std) == (2**64 - 3, 2**64 - 1, 1)


def test_the_largest_floats_still_fit_the_manifest():
    found = measured(np.array([1.5e308, 1.7e308, -1.7e308, -1.5e308]), [2])
    assert (found.mean, found.std) == (0, math.inf)


def test_a_long_last_axis_has_no_channels():
    assert measured(np.ones((2, 33))).channels == ()


def test_dates_are_counts_and_nat_is_nan():
    found = measured(np.array([10, "NaT", 20], "timedelta64[s]"))
    assert (found.min, found.mean, found.nan) == (10, 15, 1)


@pytest.mark.parametrize("recorded", [(True, True), (True, False), (False, False)])
def test_a_dataset_merges_its_appends_or_reads_its_samples(tmp_path, recorded):
    features = [Feature("hits", "int16", (None, 2), "raw", True), Feature("name", "string", (), "list", True)]
    features += [Feature("age", "float32", (), "list", True)]
    write(tmp_path, features, {"train": [{"hits": [[1, 10]], "age": 3}, {"name": "a"}]}, measured=recorded[0])
    write(tmp_path, features, {"train": [{"hits": [[3, 20], [5, 30]]}]}, measured=recorded[1], append=True)
    if all(recorded):
        (tmp_path / "train-00000.tfrecord").unlink()
    found = open_dataset(tmp_path).statistics("train")
    assert [(channel.min, channel.mean) for channel in found["hits"].channels] == [(1, 3), (10, 20)]
    assert (found["hits"].count, found["hits"].missing, found["hits"].max) == (6, 1, 30)
    assert (found["name"].missing, found["name"].mean) == (2, None)
    assert (found["age"].missing, found["age"].mean, found["age"].std) == (2, 3, 0)
