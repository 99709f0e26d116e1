import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from shardwright import ShardwrightError
from shardwright.example.columns import Column
from shardwright.example.schema import NUMBER_DTYPES, Feature
from tests.helpers import save_h5, save_npz, save_text, tf_records, values
from transforms.explode.cast import conform

WHOLE = [dtype for dtype in NUMBER_DTYPES if "int" in dtype or dtype == "bool"]
AWKWARD = np.array([0.620390625, 16777217.0, 1e300])


@given(
    array=hnp.arrays(st.sampled_from([d for d in NUMBER_DTYPES if "complex" not in d]), st.integers(1, 3)),
    target=st.sampled_from(WHOLE),
)
def test_a_cast_to_whole_numbers_is_exact_or_refused(array, target):
    low, high = (0, 1) if target == "bool" else (np.iinfo(target).min, np.iinfo(target).max)
    fits = all(low <= value <= high and value == int(value) for value in array.tolist())
    feature = Feature("x", target, (), "raw")
    if fits:
        assert conform(Column.of(array), feature, str).values.tolist() == array.tolist()
    else:
        with pytest.raises(ShardwrightError, match="cannot hold"):
            conform(Column.of(array), feature, str)


@pytest.mark.parametrize("encoding", [None, "list", "raw", "tensor"])
def test_every_type_goes_through_the_job_bit_for_bit(tmp_path, run, encoding):
    rng = np.random.default_rng(0)
    arrays = {dtype: (rng.random((5, 2)).astype("f2") * 100).astype(dtype) for dtype in NUMBER_DTYPES}
    arrays |= {f"one_{name}": array[:, 0] for name, array in arrays.items()}
    arrays |= {"big_endian": np.ones((5, 2), ">f4"), "day": np.arange(5).astype("datetime64[D]")}
    text = ["a", "", "é", "b\0c", "d"]
    dataset = run(save_npz(tmp_path / "a.npz", text=text, **arrays), output={"encoding": encoding})
    samples = list(dataset.samples("train"))
    for name, array in arrays.items():
        found = np.stack([sample[name] for sample in samples])
        assert found.dtype == array.dtype.newbyteorder("=") and np.array_equal(found, array), name
    assert values(dataset, "text") == text
    assert len(tf_records(dataset.files("train")[0])) == 5


def test_float64_is_kept_and_never_rounded_unasked(tmp_path, run):
    path = save_h5(tmp_path / "a.h5", x=AWKWARD, small=[0.1, 0.2, 0.3], n=np.uint64([0, 1, 2**63]))
    dataset = run(path)
    assert (values(dataset, "x"), values(dataset, "n")) == (AWKWARD.tolist(), [0, 1, 2**63])
    with pytest.raises(ShardwrightError, match=r"a\.h5: row 2: 'x' holds 1e\+300, which float32 cannot"):
        run(path, output={"float32": True})
    with pytest.raises(ShardwrightError, match=r"row 0: 'small'.*would round"):
        run(path, features={"small": {"encoding": "list"}})
    with pytest.raises(ShardwrightError, match=r"row 2: 'n'.*beyond the int64"):
        run(path, features={"n": {"encoding": "list"}})
    asked = run(path, features={"small": {"dtype": "float32"}})
    assert values(asked, "small") == np.float32([0.1, 0.2, 0.3]).tolist()


def test_files_of_different_types_are_both_named_before_any_shard(tmp_path, run):
    save_h5(tmp_path / "in/a.h5", x=np.ones(2, "f4"))
    save_h5(tmp_path / "in/b.h5", x=np.ones(2, "f8"))
    with pytest.raises(ShardwrightError, match=r"b\.h5: 'x' is float64 here, and float32 in .*a\.h5"):
        run(tmp_path / "in")
    assert not list(tmp_path.glob("out*"))
    assert run(tmp_path / "in", features={"x": {"dtype": "float64"}}).count("train") == 4


def test_csv_types_are_settled_over_all_files_in_any_column_order(tmp_path, run):
    save_text(tmp_path / "in/a.csv", "n,id,late\n1,7,\n2,12,\n")
    save_text(tmp_path / "in/b.csv", "id,late,n\n007,9007199254740993,2.5\n")
    samples = list(run(tmp_path / "in").samples("train"))
    assert samples == [{"n": 1, "id": "7"}, {"n": 2, "id": "12"}, {"n": 2.5, "id": "007", "late": 2**53 + 1}]
    assert samples[0]["n"].dtype == np.float64


def test_a_declared_shape_adds_or_drops_axes_but_never_transposes(tmp_path, run):
    path = save_npz(tmp_path / "a.npz", x=np.arange(12).reshape(2, 2, 3), y=np.array([[1], [2]]))
    dataset = run(path, features={"x": {"shape": [1, 2, 3]}, "y": {"shape": []}})
    assert (values(dataset, "x")[0], values(dataset, "y")) == ([[[0, 1, 2], [3, 4, 5]]], [1, 2])
    with pytest.raises(ShardwrightError, match=r"shape \[2, 3\], and the recipe says \[3, 2\]"):
        run(path, features={"x": {"shape": [3, 2]}})


def test_path_columns_load_bytes_and_arrays(tmp_path, run):
    table = save_text(tmp_path / "in/t.csv", "file,y\nf/0.npy,0\n,1\nf/2.npy,1\n")
    (tmp_path / "in/f").mkdir()
    for rows in (0, 2):
        np.save(tmp_path / f"in/f/{rows}.npy", np.full((rows + 1, 2), rows, "i2"))
    features = {
        "raw": {"from": "file", "load": "bytes"},
        "x": {"from": "file", "load": "array"},
        "file": None,
    }
    first, empty, last = run(table, features=features).samples("train")
    assert first["raw"] == (tmp_path / "in/f/0.npy").read_bytes() and first["file"] == "f/0.npy"
    assert (first["x"].tolist(), empty, last["x"].tolist()) == ([[0, 0]], {}, [[2, 2]] * 3)


def test_a_path_may_leave_the_source_folders_only_if_allowed(tmp_path, run):
    save_text(tmp_path / "other/a.bin", "data")
    table = save_text(tmp_path / "in/t.csv", "file,y\n../other/a.bin,1\n")
    features = {"file": {"load": "bytes"}}
    with pytest.raises(ShardwrightError, match=r"line 2: .*outside the source folders.*source\.allow"):
        run(table, features=features)
    allowed = run(table, features=features, source={"allow": str(tmp_path / "other")})
    assert [sample["file"] for sample in allowed.samples("train")] == [b"data"]
    with pytest.raises(ShardwrightError, match=r"line 2: .*gone\.bin: No such file"):
        run(save_text(table, "file,y\ngone.bin,1\n"), features=features)
