import shutil

import numpy as np
import pytest
import xxhash

from shardwright import ShardwrightError
from tests.helpers import save_h5, save_npz, save_text, values

HALVES = {"train": 0.5, "test": 0.5}


def by_split(dataset, name):
    return {split: values(dataset, name, split) for split in dataset.splits}


def documented_split(key, position, seed, fractions):
    """docs/format.md, in plain integers."""
    z = (xxhash.xxh64_intdigest(key.encode(), seed) + (position + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    point, end = ((z ^ z >> 31) >> 11) / 2**53, 0
    return next(name for name in sorted(fractions) if point < (end := end + fractions[name]))


def test_samples_follow_the_documented_hash_wherever_the_folder_is(tmp_path, run, small_blocks):
    fractions = {"train": 0.6, "validation": 0.3, "test": 0.1}
    save_npz(tmp_path / "in/sub/a.npz", x=np.arange(300))
    found = by_split(run(tmp_path / "in", splits={"fractions": fractions, "seed": 5}), "x")
    expected = [documented_split("sub/a.npz", row, 5, fractions) for row in range(300)]
    assert found == {split: [row for row in range(300) if expected[row] == split] for split in fractions}
    assert 150 < len(found["train"]) < 210
    shutil.move(tmp_path / "in", tmp_path / "moved")
    assert by_split(run(tmp_path / "moved", splits={"fractions": fractions, "seed": 5}), "x") == found


def test_the_tiles_of_a_volume_stay_together(tmp_path, run):
    for number in range(6):
        save_h5(tmp_path / f"in/{number}.h5", x=np.full((2, 2, 2), number))
    dataset = run(tmp_path / "in", explode={"tiles": [1, 1, 1]}, splits={"fractions": HALVES})
    for split, tiles in by_split(dataset, "x").items():
        volumes = [n for n in range(6) if documented_split(f"{n}.h5", 0, 0, HALVES) == split]
        assert volumes and np.ravel(tiles).tolist() == np.repeat(volumes, 8).tolist()


def test_a_group_stays_together_across_files_and_number_types(tmp_path, run):
    save_npz(tmp_path / "in/a.npz", x=np.arange(20), patient=np.arange(20))
    save_npz(tmp_path / "in/b.npz", x=np.arange(20), patient=np.arange(20.0))
    splits = {"fractions": HALVES, "by": "patient"}
    dataset = run(tmp_path / "in", source={"copies": "keep"}, features=["x"], splits=splits)
    for split, found in by_split(dataset, "x").items():
        assert found == 2 * [n for n in range(20) if documented_split(str(n), 0, 0, HALVES) == split]


def test_a_column_names_splits_that_never_mix_or_leave_the_folder(tmp_path, run):
    table = save_text(tmp_path / "a.csv", "s,x\ntrain,0\ntrain_extra,1\n../x,2\ntrain-2,3\ntrain,4\n")
    dataset = run(table, splits={"column": "s"})
    assert by_split(dataset, "x") == {"train": [0, 4], "train_extra": [1], "../x": [2], "train-2": [3]}
    assert len(list(tmp_path.glob("out0/*.tfrecord"))) == len(list(tmp_path.rglob("*.tfrecord"))) == 4
    assert len(list(tmp_path.glob("out0/train-*.tfrecord"))) == 1
    with pytest.raises(ShardwrightError, match=r"line 3: 's' decides the split, and is empty"):
        run(save_text(table, "s,x\ntrain,0\n,1\n"), splits={"column": "s"})


def test_splits_by_name_in_the_path_or_in_the_arrays(tmp_path, run):
    save_npz(tmp_path / "in/fit/a.npz", x=[1, 2, 3])
    save_npz(tmp_path / "in/check/a.npz", x=[4])
    names = {"names": ["fit", "check"]}
    assert by_split(run(tmp_path / "in/{split}/*.npz", splits=names), "x") == {"fit": [1, 2, 3], "check": [4]}
    both = save_npz(tmp_path / "b.npz", datafit=[1, 2, 3], datacheck=[4])
    dataset = run(both, features={"x": "data{split}"}, splits=names | {"limit": {"fit": 2}})
    assert by_split(dataset, "x") == {"fit": [1, 2], "check": [4]}


@pytest.mark.parametrize(
    ("sizes", "ends"), [({"train": 0.8, "test": 0.2}, (24, 30)), ({"train": 15, "test": 4}, (15, 19))]
)
def test_ordered_splits_run_through_the_files(tmp_path, run, small_blocks, sizes, ends):
    for first in (0, 10, 20):
        save_npz(tmp_path / f"in/{first:02}.npz", x=np.arange(first, first + 10))
    dataset = run(tmp_path / "in", splits={"ordered": sizes})
    assert by_split(dataset, "x") == {"train": list(range(ends[0])), "test": list(range(*ends))}


def test_ordered_splits_beyond_the_data_are_refused(tmp_path, run):
    with pytest.raises(ShardwrightError, match="ask for 5 samples, and the sources have 3"):
        run(save_npz(tmp_path / "a.npz", x=[1, 2, 3]), splits={"ordered": {"train": 4, "test": 1}})


def test_an_empty_split_gets_a_warning(tmp_path, run, caplog):
    dataset = run(save_npz(tmp_path / "a.npz", x=[1]), splits={"fractions": HALVES})
    (empty,) = [split for split in dataset.splits if not dataset.count(split)]
    assert f"the split {empty} has no samples" in caplog.text
