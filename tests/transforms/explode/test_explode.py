import itertools
import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright import ShardwrightError
from tests.helpers import save_h5, save_npz, save_text, values
from transforms.explode.grid import Grid
from transforms.recipe.features import Tiles


def tiles_by_hand(array, tile, stride, edge):
    starts = []
    for length, size, step in zip(array.shape, tile, stride, strict=False):
        own = list(range(0, length - size + 1, step))
        following = own[-1] + step if own else 0
        if edge == "pad" and following < length and (not own or own[-1] + size < length):
            own.append(following)
        starts.append(own)
    padded = np.pad(array, [(0, size) for size in tile] + [(0, 0)] * (array.ndim - len(tile)))
    return [
        padded[tuple(slice(at, at + size) for at, size in zip(corner, tile, strict=True))]
        for corner in itertools.product(*starts)
    ]


@given(
    axes=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 5), st.integers(1, 6)), min_size=1, max_size=3),
    channels=st.sampled_from([(), (2,)]),
    edge=st.sampled_from(["drop", "pad"]),
    sample_bytes=st.sampled_from([10, 1 << 20, 3 << 20, 40 << 20]),
    chunk=st.integers(1, 9),
)
def test_blocks_of_a_grid_give_each_tile_once(axes, channels, edge, sample_bytes, chunk):
    lengths, tile, stride = zip(*axes, strict=True)
    array = np.arange(1, np.prod(lengths + channels) + 1).reshape(lengths + channels)
    grid = Grid.of(lengths, Tiles(tiles=tile, stride=stride, edge=edge)).in_blocks(sample_bytes, (chunk,) * 3)
    found = []
    for run in grid.blocks(0, grid.count):
        found += list(tiles := grid.cut(array[grid.slices(*run)], *run))
        if grid.is_one_large_row(*run, sample_bytes):
            assert np.array_equal(grid.cut_in_slabs(array.__getitem__, *run), tiles)
    assert [t.tolist() for t in found] == [t.tolist() for t in tiles_by_hand(array, tile, stride, edge)]


@pytest.mark.parametrize("slab_bytes", [1 << 20, 300])
def test_tiles_with_a_value_for_each_file(tmp_path, run, monkeypatch, slab_bytes):
    monkeypatch.setattr("transforms.explode.grid._SLAB_BYTES", slab_bytes)
    monkeypatch.setattr("transforms.explode.grid._BLOCK_SAMPLES", 2)
    cubes = np.random.default_rng(0).integers(-99, 99, (2, 8, 8, 4, 3), dtype="int16")
    for number, cube in enumerate(cubes):
        save_h5(tmp_path / f"in/{number}.h5", full=cube, unitPar=np.float32([number, 0.1]))
    features = {"x": {"from": "full"}, "y": {"from": "unitPar", "per": "file", "encoding": "list"}}
    dataset = run(tmp_path / "in", features=features, explode={"tiles": [4, 4, 4]})
    expected = [t.tolist() for cube in cubes for t in tiles_by_hand(cube, [4] * 3, [4] * 3, "drop")]
    assert values(dataset, "x") == expected
    assert values(dataset, "y") == [np.float32([n, 0.1]).tolist() for n in (0, 1) for _ in range(4)]


def test_overlapping_tiles_of_a_compressed_stream(tmp_path, run, small_blocks):
    image = np.arange(11 * 9, dtype="float32").reshape(11, 9)
    np.savez_compressed(tmp_path / "a.npz", image=image)
    dataset = run(tmp_path / "a.npz", explode={"tiles": [4, 4], "stride": 3, "edge": "pad"})
    assert values(dataset, "image") == [t.tolist() for t in tiles_by_hand(image, [4, 4], [3, 3], "pad")]


def test_tiles_that_do_not_divide_offer_drop_and_pad(tmp_path, run):
    with pytest.raises(ShardwrightError, match=r"a\.h5: axis 0 has the length 16.*`drop` or `pad`"):
        run(save_h5(tmp_path / "a.h5", x=np.zeros((16, 16, 16))), explode={"tiles": [6, 6, 6]})


def test_whole_files_of_different_shapes_need_a_word(tmp_path, run):
    arrays = [np.arange(rows * 2).reshape(rows, 2) for rows in (3, 1, 0)]
    for number, array in enumerate(arrays):
        save_npz(tmp_path / f"in/{number}.npz", x=array, y=number)
    with pytest.raises(ShardwrightError, match=r"1\.npz: 'x' is int64 \[1, 2\] here.*\[3, 2\] in .*0\.npz"):
        run(tmp_path / "in", explode="file")
    dataset = run(tmp_path / "in", explode="file", features={"x": {"shape": [None, 2]}, "y": None})
    assert values(dataset, "x") == [array.tolist() for array in arrays]
    assert values(dataset, "y") == [0, 1, 2]


def test_events_of_any_length(tmp_path, run, small_blocks):
    files = [[{"hits": np.ones((n, 3), "f4") * n, "id": n} for n in lengths] for lengths in ([2, 0, 5], [4])]
    for number, events in enumerate(files):
        (tmp_path / f"{number}.pkl").write_bytes(pickle.dumps(events))
    dataset = run(tmp_path / "*.pkl")
    assert dataset.features["hits"].shape == (None, 3)
    assert values(dataset, "hits") == [event["hits"].tolist() for events in files for event in events]


def test_a_sample_beyond_a_records_limit_is_refused_from_its_shape(tmp_path, run):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (1, 1024, 1024, 520), "f4", chunks=(1, 64, 64, 64))
    with pytest.raises(ShardwrightError, match=r"limited to 2 GB.*tiles"):
        run(tmp_path / "a.h5")


def test_arrays_as_long_as_the_label_are_taken_and_the_rest_listed(tmp_path, run, caplog):
    path = save_h5(tmp_path / "a.h5", x=np.ones((4, 2)), y=[0, 1, 0, 1], grid=np.ones(2))
    with caplog.at_level("INFO", "shardwright"):
        assert list(run(path, weights={"label": "y"}).features) == ["x", "y"]
    assert "left out" in caplog.text and "grid" in caplog.text
    with pytest.raises(ShardwrightError, match=r"'x' has 4 rows and 'grid' has 2"):
        run(path, features=["x", "grid"])


def test_a_missing_name_lists_those_that_exist(tmp_path, run):
    path = save_h5(tmp_path / "a.h5", images=np.ones(3), labels=np.ones(3))
    with pytest.raises(ShardwrightError, match=r"a\.h5: .*'image'.*mean 'images'.*images, labels"):
        run(path, features=["image"])
    assert not list(tmp_path.glob("out*"))


def test_a_column_is_found_in_any_letter_case(tmp_path, run):
    path = save_text(tmp_path / "a.csv", "Body Mass,SEX\n3,f\n4,m\n")
    assert values(run(path, features={"mass": "body mass"}), "mass") == [3, 4]
    assert run(path, weights={"label": "sex"}).class_counts("train") == {"f": 1, "m": 1}


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("{name}_{split}", ["x", "y"]),
        ("{split}_{name}", ["images", "labels"]),
        ("{split}/{name}", ["x", "y"]),
        ("{name}{split}", ["X", "Y"]),
    ],
)
def test_usual_split_layouts_are_recognised(tmp_path, run, pattern, names):
    sizes = {"train": 5, "test": 2}
    arrays = {pattern.format(name=n, split=s): np.arange(size) for s, size in sizes.items() for n in names}
    dataset = run(save_h5(tmp_path / "a.h5", **arrays), weights={"label": names[1]})
    assert list(dataset.features) == names
    assert {split: dataset.count(split) for split in dataset.splits} == sizes


def test_columns_that_mention_splits_are_no_layout(tmp_path, run):
    dataset = run(save_text(tmp_path / "a.csv", "train_score,test_score\n1,2\n"))
    assert (list(dataset.splits), list(dataset.features)) == (["train"], ["train_score", "test_score"])


def test_only_data_is_taken_from_a_folder_and_each_file_once(tmp_path, run, caplog):
    save_h5(tmp_path / "in/a/run.h5", x=[1])
    save_h5(tmp_path / "in/b/run.h5", x=[2])
    save_h5(tmp_path / "in/é [1].H5", x=[3])
    for junk in ("._x.h5", ".DS_Store", "README", "x.h5.part", "notes.txt"):
        save_text(tmp_path / "in" / junk, "junk")
    with caplog.at_level("INFO", "shardwright"):
        assert values(run([tmp_path / "in", tmp_path / "in/*/*.h5"]), "x") == [1, 2, 3]
    assert "left out 5 files" in caplog.text
    assert values(run([tmp_path / "in/b/run.h5", tmp_path / "in/a/run.h5"]), "x") == [1, 2]
    with pytest.raises(ShardwrightError, match=r"\*\.npz: no file matches"):
        run([tmp_path / "in", tmp_path / "in/*.npz"])
