"""What `init` proposes beyond the cookbook's layouts. Each recipe is run as it is printed."""

import pickle

import numpy as np
import pytest
import tifffile
import yaml
from PIL import Image

from shardwright import open_dataset
from tests.beam_jobs.job.nightly import command, succeed
from tests.helpers import save_h5, save_npz, save_text
from tests.without_beam import without_beam


@pytest.fixture
def raw(tmp_path):
    (tmp_path / "raw").mkdir()
    return tmp_path / "raw"


def proposed(raw, *flags):
    """The recipe, with paths from `raw` on, and its dataset."""
    text = succeed("init", raw, *flags)
    recipe = save_text(raw.parent / "recipe.yaml", text)
    with without_beam():
        succeed("convert", "--recipe", recipe, "-o", raw.parent / "out")
    return yaml.safe_load(text.replace(f"{raw}/", "")), open_dataset(raw.parent / "out")


@pytest.mark.parametrize("name", ["a{split}", "{split}", "{x}", "b}{"])
@pytest.mark.parametrize("differ", [False, True])
@pytest.mark.parametrize("as_label", [False, True])
def test_braces_in_a_name(raw, name, differ, as_label):
    for n, dtype in enumerate(["f4", "f8" if differ else "f4"]):
        save_npz(raw / f"{n}.npz", **{name: [n, 7], "x": np.ones(2, dtype)})
    _, dataset = proposed(raw, *["--label", name] * as_label)
    assert [sample[name] for sample in dataset.samples("train")] == [0, 7, 1, 7]
    assert dataset.classes == [0, 1, 7] if as_label else dataset.count("train") == 4


@pytest.mark.parametrize(("labels", "shuffles"), [([0] * 6 + [1] * 6, True), ([0, 1, 1] * 4, False)])
def test_rows_that_are_sorted_by_class_are_shuffled(raw, labels, shuffles):
    save_h5(raw / "a.h5", x=np.ones((12, 2)), label=labels)
    recipe, dataset = proposed(raw)
    assert recipe["output"].get("shuffle", False) == shuffles and dataset.classes == [0, 1]


def test_a_continuous_label_is_a_target(raw):
    save_h5(raw / "a.h5", x=np.ones((3, 2)), y=[0.5, 1.25, 3])
    recipe, _ = proposed(raw)
    assert recipe["target"] == "y" and "weights" not in recipe


def test_a_coordinate_is_no_label(raw):
    save_text(raw / "a.csv", "x,y,z\n1,2,3\n4,5,6\n")
    assert not {"weights", "target"} & set(proposed(raw)[0])


def test_samples_without_a_label_are_dropped(raw):
    save_text(raw / "a.csv", "x,label\n1,cat\n2,\n3,dog\n")
    assert proposed(raw)[1].class_counts("train") == {"cat": 1, "dog": 1}


def test_files_whose_names_tell_no_format_and_no_train(raw):
    for n, name in enumerate(["data_batch_1", "data_batch_2", "test_batch"]):
        (raw / name).write_bytes(pickle.dumps({"data": np.full((3, 2), n), "labels": [0, 1, 0]}))
    recipe, dataset = proposed(raw)
    assert recipe["source"] == {"path": "{split}_batch*", "format": "pickle"}
    assert dataset.class_weights() == {0: 0.75, 1: 1.5} and dataset.count("test") == 3


def test_a_file_for_each_image(raw):
    for n in range(3):
        save_npz(raw / f"{n}.npz", image=np.full((5, 6), n), label=n % 2)
    recipe, dataset = proposed(raw)
    assert recipe["explode"] == "file" and dataset.class_counts("train") == {0: 2, 1: 1}


def test_the_given_label_names_the_placeholder(raw):
    for n, name in enumerate(["qcd_1", "qcd_2", "top_1"]):
        save_h5(raw / f"{name}.h5", x=np.full((2, 2), n), y=[0.5, 1.5])
    recipe, dataset = proposed(raw, "--label", "process")
    assert recipe["source"] == {"path": "{process}_*.h5"} and dataset.classes == ["qcd", "top"]


def test_a_stray_table_does_not_push_the_photos_aside(raw):
    for n in range(6):
        (raw / f"{n % 2}").mkdir(exist_ok=True)
        Image.new("RGB", (4, 4), n).save(raw / f"{n % 2}/{n}.png")
    save_text(raw / "credits.csv", "author,year\nunknown,2020\n")
    assert proposed(raw)[1].class_counts("train") == {0: 3, 1: 3}


def test_photos_with_masks_stay_whole(raw):
    for n in range(2):
        Image.new("RGB", (4 + n, 4), n).save(raw / f"{n}.jpg")
        Image.new("L", (4 + n, 4), n).save(raw / f"{n}_mask.png")
    assert proposed(raw)[1].class_counts("train") == {0: 16, 1: 20}


def test_a_first_axis_of_channels_is_kept_whole(raw):
    for n in range(2):
        tifffile.imwrite(raw / f"well{n}.tif", np.full((2, 300, 5), n, "u2"))
        tifffile.imwrite(raw / f"well{n}_mask.tif", np.full((300, 5), n, "u1"))
    recipe, dataset = proposed(raw)
    assert recipe["explode"]["tiles"] == [None, 256, 5] and dataset.features["image"].shape == (2, 256, 5)


def test_files_that_share_only_their_folders_key_are_refused(raw):
    (raw / "site=a").mkdir()
    save_npz(raw / "site=a/0.npz", a=[1, 2])
    save_npz(raw / "site=a/1.npz", b=[1, 2])
    code, _, error = command("init", raw)
    assert code == 1 and "Convert them apart" in error
