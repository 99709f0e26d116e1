import numpy as np
import pyarrow as pa
import pytest

from shardwright.example.columns import as_arrow, as_numpy, take_runs, text_array


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64", "float16", "float64"])
@pytest.mark.parametrize("span", [slice(0, 0), slice(0, 40), slice(11, 30), slice(40, 40)])
def test_arrays_pass_to_and_from_arrow_as_with_its_own_functions(dtype, span):
    values = np.random.default_rng(0).integers(0, 3, 80).astype(dtype)[::2]
    assert as_arrow(values[span]).equals(pa.array(values[span]))
    np.testing.assert_array_equal(as_numpy(pa.array(values)[span]), values[span], strict=True)


@pytest.mark.parametrize("repeats", [0, 1, 1000])
def test_texts_become_the_array_that_arrow_makes(repeats):
    texts = ["é", b"\0\xff", ""] * repeats
    assert text_array(texts).equals(pa.array(texts, pa.large_binary()))


@pytest.mark.parametrize("runs", [[], [1], [2, 0, 2, 1]])
def test_runs_are_taken_in_the_order_given(runs):
    values, offsets = np.arange(7).astype("datetime64[s]"), np.array([0, 3, 3, 7])
    expected = np.concatenate([values[:0], *(values[offsets[run] : offsets[run + 1]] for run in runs)])
    np.testing.assert_array_equal(take_runs(values, offsets, np.array(runs, int)), expected, strict=True)
