import pickle
import shutil

import numpy as np
import pytest

from shardwright import ShardwrightError, open_dataset
from shardwright.io import storage
from tests.transforms.read.trees import rows, save

FILES = {"image": "raw/images/{case}_0000.npy", "mask": "raw/masks/{case}.npy"}


def add_case(job, case, value, mask_shape=(4, 4)):
    image = save(job.raw / f"images/{case}_0000.npy", np.full((4, 4), value))
    return image, save(job.raw / f"masks/{case}.npy", np.full(mask_shape, value % 2))


@pytest.fixture
def cases(job):
    job.use_recipe(source={"files": FILES}, explode={"tiles": [4, 2]})
    add_case(job, "a", 1)
    return job


def corners(job):
    return [(case, image[0][0], mask[0][0]) for case, image, mask in rows(job.out, "case", "image", "mask")][
        ::2
    ]


@pytest.mark.parametrize("workers", [None, 1])
def test_x_and_y_for_each_split(run, tmp_path, workers):
    for split, numbers in {"train": [1, 2, 3], "test": [4]}.items():
        save(tmp_path / f"X_{split}.npy", np.array(numbers) * 10)
        save(tmp_path / f"y_{split}.npy", np.array(numbers) % 2)
    files = {"x": tmp_path / "X_{split}.npy", "y": tmp_path / "y_{split}.npy"}
    dataset = run(None, workers, source={"files": files}, weights={"label": "y"})
    assert rows(dataset, "x", "y") == [(10, 1), (20, 0), (30, 1)]
    assert rows(dataset, "x", "y", split="test") == [(40, 0)]


def test_several_arrays_take_the_key_as_a_prefix(run, tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"u": np.arange(2), "v": np.ones(2)}))
    (tmp_path / "a_meta.csv").write_text("name,age\n007,5\n08,6\n")
    dataset = run(None, source={"files": {"p": tmp_path / "{id}.pkl", "m": tmp_path / "{id}_meta.csv"}})
    assert rows(dataset, "p/u", "m/name", "m/age", "id") == [(0, "007", 5, "a"), (1, "08", 6, "a")]


def test_a_mask_beside_its_image_is_not_taken_for_an_image(run, tmp_path):
    save(tmp_path / "a.npy", [1])
    save(tmp_path / "a_mask.npy", [0])
    dataset = run(None, source={"files": {"x": tmp_path / "{id}.npy", "y": tmp_path / "{id}_mask.npy"}})
    assert rows(dataset, "id", "x", "y") == [("a", 1, 0)]


def test_a_group_key_keeps_the_tiles_of_a_case_together(run, job):
    for number in range(8):
        add_case(job, f"c{number}", number)
    dataset = run(
        None,
        source={"files": {key: job.base / pattern for key, pattern in FILES.items()}},
        explode={"tiles": [2, 2]},
        splits={"fractions": {"train": 0.5, "test": 0.5}, "by": "case"},
    )
    train, test = (rows(dataset, "case", split=split) for split in ("train", "test"))
    assert train and test and not set(train) & set(test) and len(train + test) == 32


def test_appends_and_a_corrected_mask(cases):
    cases.run(inputs=[])
    _, mask = add_case(cases, "b", 2)
    assert cases.run(inputs=[])["action"] == "appended"
    save(mask, np.ones((4, 4), int))
    assert "masks/b.npy has changed" in cases.refused(inputs=[])
    cases.run("--overwrite", inputs=[])
    assert corners(cases) == [("a", 1, 1), ("b", 2, 1)]


def test_masks_from_another_folder_are_compared_by_content(cases):
    cases.run(inputs=[])
    shutil.copytree(cases.raw / "masks", cases.raw / "v2")
    cases.use_recipe(source={"files": FILES | {"mask": "raw/v2/{case}.npy"}}, explode={"tiles": [4, 2]})
    assert cases.run(inputs=[])["action"] == "nothing"
    save(cases.raw / "v2/a.npy", np.zeros((4, 4), int))
    assert "v2/a.npy has changed" in cases.refused(inputs=[])


@pytest.mark.parametrize(("lost", "key"), [(0, "image"), (1, "mask")])
def test_a_missing_partner_is_named_and_tried_again(cases, lost, key):
    paths = add_case(cases, "b", 2)
    paths[lost].unlink()
    expected = f"{paths[1 - lost]}: its partner '{key}' is missing: there is no {paths[lost]}"
    assert expected in cases.refused(inputs=[])
    assert list(cases.run("--skip-bad=1", inputs=[])["skipped"]) == [str(paths[1 - lost])]
    save(paths[lost], np.zeros((4, 4), int))
    assert not cases.run("--skip-bad=1", inputs=[])["skipped"]
    assert [case for case, *_ in corners(cases)] == ["a", "b"]


def test_a_new_file_waits_for_its_partner_under_settle(cases):
    np.save(cases.raw / "images/b_0000.npy", np.zeros((4, 4), int))
    assert cases.run("--settle=600", inputs=[])["waiting"] == [str(cases.raw / "images/b_0000.npy")]


def test_the_mask_of_a_converted_image_that_was_cleared_away_is_no_error(cases):
    cases.run(inputs=[])
    (cases.raw / "images/a_0000.npy").unlink()
    add_case(cases, "b", 2)
    cases.run(inputs=[])
    assert corners(cases) == [("a", 1, 1), ("b", 2, 0)]


def test_shapes_that_disagree_a_damaged_partner_and_two_candidates(cases):
    _, mask = add_case(cases, "b", 2, mask_shape=(4, 2))
    assert "b_0000.npy: 'image' has 4 x 4 elements and 'mask' has 4 x 2. Correct" in cases.refused(inputs=[])
    mask.write_bytes(mask.read_bytes()[:20])
    assert f"its partner {mask}: " in cases.refused(inputs=[])
    save(cases.raw / "masks/a.old.npy", [0])
    cases.use_recipe(source={"files": FILES | {"mask": "raw/masks/{case}[.]*npy"}})
    assert "a.old.npy: its partner 'image' is missing" in cases.refused(inputs=[])
    save(cases.raw / "images/a_0001.npy", [0])
    cases.use_recipe(source={"files": FILES | {"image": "raw/images/{case}_*.npy"}})
    assert "several files could be 'image' here: a_0000.npy, a_0001.npy" in cases.refused(inputs=[])


def test_a_loader_gets_the_paths_and_its_second_file_is_watched(cases):
    (cases.base / "pairs.py").write_text(
        "import numpy as np\ndef load(paths):\n"
        "    yield {key: np.load(path).sum() for key, path in paths.items()}"
    )
    cases.use_recipe(source={"files": FILES, "loader": "pairs.py:load"})
    cases.run(inputs=[])
    assert rows(cases.out, "case", "image", "mask") == [("a", 16, 16)]
    save(cases.raw / "masks/a.npy", np.zeros((4, 4), int))
    assert "masks/a.npy has changed" in cases.refused(inputs=[])


def test_partners_on_an_object_store(run, cases):
    root = f"memory://{cases.base.name}"
    for path in cases.raw.rglob("*.npy"):
        storage.write_bytes(f"{root}/{path.relative_to(cases.base)}", path.read_bytes())
    dataset = run(None, source={"files": {key: f"{root}/{path}" for key, path in FILES.items()}})
    assert rows(dataset, "case", "mask") == [("a", [1, 1, 1, 1])] * 4


def test_files_and_other_inputs_exclude_each_other(run):
    with pytest.raises(ShardwrightError, match="path and files exclude each other"):
        run("raw", source={"files": FILES})


@pytest.mark.parametrize("splits", [{}, {"splits": {"names": ["train", "test"]}}])
def test_a_split_for_predictions_may_lack_the_file_of_the_label(job, splits):
    files = {"x": "raw/X_{split}.npy", "y": "raw/y_{split}.npy", "z": "raw/z_{split}.npy"}
    job.use_recipe(source={"files": files}, weights={"label": "y"}, **splits)
    arrays = {"X_train": [1, 2], "y_train": [0, 1], "z_train": [5, 6], "X_test": [3], "z_test": [7]}
    for name, values in arrays.items():
        save(job.raw / f"{name}.npy", values)
    job.run("--strict", inputs=[])
    assert [dict(sample) for sample in open_dataset(job.out).samples("test")] == [{"x": 3, "z": 7}]
    save(job.raw / "y_test.npy", [1])
    assert "X_test.npy was converted without its label" in job.refused(inputs=[])
    job.run("--overwrite", inputs=[])
    assert rows(job.out, "x", "y", "z", split="test") == [(3, 1, 7)]


def test_no_split_is_left_half_labelled(job):
    job.use_recipe(
        source={"files": {"x": "raw/{split}/{n}.npy", "y": "raw/y{n}.npy"}}, weights={"label": "y"}
    )
    for number, name in enumerate(["train/1", "y1", "test/2"]):
        save(job.raw / f"{name}.npy", [number])
    job.run(inputs=[])
    save(job.raw / "test/3.npy", [3])
    save(job.raw / "y3.npy", [1])
    assert "3.npy: it has 'y', unlike the dataset" in job.refused(inputs=[])
    assert "2.npy: its partner 'y' is missing" in job.refused("--rebuild", inputs=[])
    (job.raw / "y1.npy").unlink()
    assert "1.npy: its partner 'y' is missing" in job.refused(inputs=[], out=job.base / "other")
