import io

import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from beam_jobs.convert import convert
from shardwright import ShardwrightError, open_dataset
from shardwright.io import remote, storage
from tests.helpers import save_h5, save_npz, shard_bytes, values
from tests.without_beam import without_beam
from transforms.read import batch


@pytest.fixture(autouse=True)
def in_one_batch(monkeypatch):
    monkeypatch.setattr(batch, "_LEAST_BATCHES", 1)
    monkeypatch.setattr(batch, "_MOST_FILES", 64)


def save(path, attributes=(), **arrays):
    with h5py.File(save_h5(path, **arrays), "a") as file:
        file.attrs.update(attributes)
    return path


def jpeg(path, seed):
    pixels = np.random.default_rng(seed).integers(0, 255, (16 + seed, 24, 3), np.uint8)
    Image.fromarray(pixels).save(data := io.BytesIO(), "JPEG")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.getvalue())
    return data.getvalue()


def test_files_with_equal_headers_give_their_own_values(tmp_path, run):
    arrays = np.random.default_rng(0).random((4, 5, 3))
    for number, x in enumerate(arrays):
        save(tmp_path / "in" / f"run{number}.h5", {"unit": 3}, x=x, y=np.arange(5) + number)
    dataset = run(tmp_path / "in" / "{name}.h5")
    assert values(dataset, "x") == arrays.reshape(20, 3).tolist()
    assert values(dataset, "y") == [row + number for number in range(4) for row in range(5)]
    assert values(dataset, "name") == [f"run{number}" for number in range(4) for _ in range(5)]


def test_a_worker_keeps_no_choice_of_features_for_another_run(tmp_path, run, monkeypatch):
    monkeypatch.setattr(batch, "_MOST_FILES", 2)
    for number in range(8):
        save(tmp_path / "in" / f"{number}.h5", x=np.full(1 + number % 2, number), y=np.ones(1 + number % 2))
    for name in "xy":
        assert list(next(run(tmp_path / "in", features=[name]).samples("train"))) == [name]


def test_files_of_one_size_with_other_types_shapes_or_attributes_are_told_apart(tmp_path, run):
    arrays = [
        np.arange(12).astype(t).reshape(shape) for t in ("<i4", ">i4", "<f4") for shape in ((3, 4), (4, 3))
    ]
    arrays += [arrays[0]] * 2
    paths = [save(tmp_path / "in" / f"{n}.h5", {"run": n // 7}, x=x) for n, x in enumerate(arrays)]
    assert len({path.stat().st_size for path in paths}) == 1
    features = {"x": {"shape": [None, None], "dtype": "float32"}, "run": "@run"}
    dataset = run(tmp_path / "in", explode="file", features=features)
    assert values(dataset, "x") == [x.tolist() for x in arrays]
    assert values(dataset, "run") == [0] * 7 + [1]


def test_a_file_may_hold_a_field_that_its_neighbours_have_from_their_folder(tmp_path, run):
    for number, own in enumerate([{}, {"k": np.int32(7)}, {"k": np.int32(8)}, {}]):
        save(tmp_path / "in" / "k=1" / f"{number}.h5", x=[number], **own)
    dataset = run(tmp_path / "in", features={"x": {}, "twice": {"expr": "2 * k"}})
    assert values(dataset, "twice") == [2, 14, 16, 2]


def test_equal_files_follow_their_own_links(tmp_path, run):
    for number in (1, 2):
        save(tmp_path / "in" / str(number) / "data.h5", x=np.arange(3 * number))
        save(tmp_path / "in" / str(number) / "main.h5", x=h5py.ExternalLink("data.h5", "x"))
    assert values(run(tmp_path / "in/*/main.h5"), "x") == [*range(3), *range(6)]


def test_frames_keep_their_own_column_names(tmp_path, run):
    (tmp_path / "in").mkdir()
    for name in "ab":
        pd.DataFrame({name: [1.0, 2.0]}).to_hdf(tmp_path / "in" / f"{name}.h5", key="t")
    with pytest.raises(ShardwrightError, match=r"'a'|'b'"):
        run(tmp_path / "in")


def test_the_checksum_of_each_archive_is_compared(tmp_path, run):
    (tmp_path / "in").mkdir()
    data = save_npz(tmp_path / "in" / "a.npz", data=np.full(64, 7, np.uint8)).read_bytes()
    (tmp_path / "in" / "b.npz").write_bytes(data.replace(bytes([7] * 64), bytes([8] * 64)))
    with pytest.raises(ShardwrightError, match=r"b\.npz.*checksum"):
        run(tmp_path / "in")


def test_each_image_is_checked_and_keeps_its_bytes_and_its_label(tmp_path):
    images = [jpeg(tmp_path / "in" / "ab"[seed // 2] / f"{seed}.jpg", seed) for seed in range(4)]
    (tmp_path / "in" / "b" / "2.jpg").write_bytes(images.pop(2)[:-200])
    with without_beam():
        summary = convert(tmp_path / "in/{label}/*", tmp_path / "out", label="label", skip_bad=1)
    dataset = open_dataset(tmp_path / "out")
    assert [sample["image"] for sample in dataset.samples("train")] == images
    assert values(dataset, "label") == ["a", "a", "b"]
    assert "2.jpg" in str(summary.skipped)


def test_a_warning_counts_the_files_that_it_is_about(tmp_path, run, caplog):
    (tmp_path / "in").mkdir()
    for number in range(4):
        with h5py.File(tmp_path / "in" / f"{number}.h5", "w") as file:
            file.create_dataset("x", data=np.uint16([65, number])).attrs["MATLAB_class"] = np.bytes_("char")
    run(tmp_path / "in")
    assert "0.h5 and 3 more files: 'x': it is MATLAB text" in caplog.text


def test_a_small_object_is_fetched_once_to_be_described_and_fingerprinted(tmp_path, monkeypatch):
    folder, requests = f"memory://{tmp_path.name}/in", []
    for number in range(2):
        with fsspec.open(f"{folder}/{number}.h5", "wb") as file:
            file.write(save(tmp_path / "a.h5", x=np.arange(3 + number)).read_bytes())
    for name in ("read_bytes", "open_ranged", "open_stream"):
        real = getattr(remote.RemoteBackend, name)
        monkeypatch.setattr(
            remote.RemoteBackend, name, lambda *a, real=real: requests.append(a[1]) or real(*a)
        )
    with without_beam():
        convert(folder, tmp_path / "out", dry_run=True)
    assert sorted(requests) == [f"{folder}/0.h5", f"{folder}/1.h5"]


@settings(max_examples=25)
@given(
    rows=st.lists(st.integers(0, 3), min_size=2, max_size=8).filter(any),
    dtype=st.sampled_from(["u1", ">i2", "f4", "c8", "bool"]),
    is_ragged=st.booleans(),
    explode=st.sampled_from(["rows", "file", {"tiles": [2], "edge": "pad"}]),
    output=st.sampled_from([{}, {"samples_per_shard": 2}, {"shuffle": {"seed": 1}}]),
)
def test_contiguous_arrays_give_the_bytes_that_the_format_gives(
    tmp_path_factory, rows, dtype, is_ragged, explode, output
):
    folder, random = tmp_path_factory.mktemp("plain"), np.random.default_rng(rows)
    for number, count in enumerate(rows):
        x = random.integers(0, 5, (count, 2 + is_ragged * number % 2)).astype(dtype)
        save(folder / "in" / f"{number % 3}-{number}.h5", x=x, whole=random.random(3), one=number)
    shape = [None] * (1 if explode == "rows" else 2)
    features = {"x": {"shape": shape}, "whole": {"per": "file"}, "one": {"per": "file"}, "kind": {}}
    recipe = {"version": 1, "explode": explode, "features": features, "output": output}
    with without_beam(), pytest.MonkeyPatch.context() as patch:
        convert(folder / "in/{kind}-*.h5", folder / "plain", recipe=recipe)
        patch.setattr("transforms.sources.hdf5.source.Hdf5Source.contiguous", lambda *_: None)
        convert(folder / "in/{kind}-*.h5", folder / "general", recipe=recipe)
    assert shard_bytes(folder / "plain") == shard_bytes(folder / "general") != {}


def test_pictures_are_not_read_to_be_counted(tmp_path, run, monkeypatch):
    pictures = [jpeg(tmp_path / "in" / "ab"[seed % 2] / f"{seed}.jpg", seed) for seed in range(4)]
    read, gather = [], storage.gather
    monkeypatch.setattr(storage, "gather", lambda path, pieces: read.append(path) or gather(path, pieces))
    dataset = run(tmp_path / "in" / "{label}" / "*", weights={"label": "label"})
    assert sorted(values(dataset, "image")) == sorted(pictures)
    assert len(read) == len(pictures)


def test_labels_come_from_the_read_that_opened_the_file(tmp_path, run, monkeypatch):
    x, y = np.random.default_rng(0).random((4, 5, 40)), np.arange(20).reshape(4, 5) % 3
    for number in range(4):
        save(tmp_path / "in" / f"{number}.h5", x=x[number], y=y[number])
    read, gather = [], storage.gather
    monkeypatch.setattr(storage, "gather", lambda path, pieces: read.extend(pieces) or gather(path, pieces))
    dataset = run(tmp_path / "in", weights={"label": "y"}, output={"samples_per_shard": 7})
    assert values(dataset, "y") == y.reshape(-1).tolist()
    assert values(dataset, "x") == x.reshape(20, 40).tolist()
    assert min(len(view) for _, view in read) >= x[0, 0].nbytes > y[0].nbytes  # No read was of labels.
