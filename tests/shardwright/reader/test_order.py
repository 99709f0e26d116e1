import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from shardwright.reader.order import Buffered, epoch_key, permute


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_a_permutation_has_each_number_once(size, key):
    assert sorted(permute(np.arange(size), size, key)) == [*range(size)]


def test_the_order_is_the_same_in_every_release():
    """Jobs resume from a seed, an epoch and a step, so another order would repeat and skip samples."""
    assert permute(np.arange(4), 10**12, epoch_key(0, 3)).tolist() == [
        996122988574,
        605425231751,
        184384632708,
        141576047419,
    ]


def test_all_orders_of_a_few_samples_are_equally_likely():
    draws = 12_000
    orders = permute(np.tile(np.arange(4), draws), 4, 1, np.repeat(np.arange(draws), 4)).reshape(-1, 4)
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 24 and stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("size", [10_000, 99_991])
def test_neighbours_and_epochs_are_unrelated(size):
    first, second = (permute(np.arange(size), size, epoch_key(0, epoch)) for epoch in (0, 1))
    for a, b in ((first, np.arange(size)), (first, second), (first, np.roll(first, 1))):
        assert stats.chisquare(np.histogram2d(a, b, 16)[0].ravel()).pvalue > 0.001


@given(st.lists(st.integers(1, 40), min_size=1, max_size=50), st.integers(1, 200), st.integers(0, 9))
def test_a_buffered_order_has_each_sample_once_and_never_goes_far_back(sizes, buffer, key):
    order = Buffered(np.array(sizes), buffer)(np.arange(sum(sizes)), key)
    assert sorted(order) == [*range(sum(sizes))]
    for positions in np.split(order.argsort(), np.cumsum(sizes)):
        assert (np.maximum.accumulate(positions) - positions <= buffer + 16).all()
