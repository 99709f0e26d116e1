"""What `init` proposes beyond the cookbook's layouts. Each recipe is run as it is printed."""

import pickle

import numpy as np
import pytest
import soundfile
import tifffile
import yaml
from PIL import Image

from shardwright import open_dataset
from tests.beam_jobs.job.nightly import command, succeed
from tests.helpers import save_h5, save_npz, save_text, values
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


def test_a_given_label_with_fractions_is_a_target(raw):
    save_text(raw / "a.jsonl", '{"x": 1, "gap": 0.5}\n{"x": 2, "gap": null}\n{"x": 3, "gap": 1.25}\n')
    recipe, dataset = proposed(raw, "--label", "gap")
    assert recipe["target"] == "gap" and "weights" not in recipe and dataset.count("train") == 3


def test_the_fields_that_are_taken_only_when_named_are_listed(raw):
    soundfile.write(raw / "a.wav", np.zeros(9), 8000)
    assert "# Taken only when named: @sample_rate" in succeed("init", raw)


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


def competition(raw, train="id,Survived,age\n1,0,22\n2,1,38\n3,1,26\n", test="id,age\n4,35\n"):
    save_text(raw / "train.csv", train)
    save_text(raw / "test.csv", test)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("sample_submission.csv", "id,Survived\n4,0\n"),
        ("sampleSubmission.csv", "id,Survived,age\n4,0,1\n"),
        ("stores.csv", "id,city\n1,Quito\n"),
    ],
)
def test_a_competition_has_two_splits_and_the_label_that_its_test_file_lacks(raw, name, text):
    competition(raw)
    save_text(raw / name, text)
    recipe, dataset = proposed(raw)
    assert recipe["weights"] == {"label": "Survived"} and sorted(dataset.splits) == ["test", "train"]
    assert dataset.class_counts("train") == {0: 1, 1: 2} and values(dataset, "age", "test") == [35]
    assert f"This leaves out 1 file: {raw / name}" in succeed("init", raw)


def test_a_file_with_the_columns_of_a_split_is_one(raw):
    competition(raw)
    save_text(raw / "holdout.csv", "id,Survived,age\n5,0,1\n")
    assert sorted(proposed(raw)[1].splits) == ["holdout", "test", "train"]


def test_the_price_that_a_test_file_lacks_is_a_target(raw):
    competition(raw, train="id,price,age\n1,0.5,22\n2,1.25,38\n")
    assert proposed(raw)[0]["target"] == "price"


@pytest.mark.parametrize(
    ("train", "test"), [("x,casual,count\n1,2,3\n", "x\n4\n"), ("x,y,casual\n1,2,3\n", "x,y\n4,5\n")]
)
def test_several_candidates_for_the_label_are_named_and_none_is_taken(raw, train, test):
    competition(raw, train, test)
    assert not {"weights", "target"} & set(proposed(raw)[0])
    assert "The label is not known. Another split lacks casual" in succeed("init", raw)


def test_unlike_tables_are_no_classes(raw):
    save_text(raw / "patients.csv", "id,age\n1,40\n")
    save_text(raw / "visits.csv", "id,day\n1,7\n")
    recipe = yaml.safe_load(text := succeed("init", raw))
    assert "weights" not in recipe and "day is left out" in text
    assert "share only id" in recipe["source"]["undecided"][0]


@pytest.mark.parametrize("ids", [["007", "008", "009"], ["0", "1", "0"], ["a1.png", "b2.png", "c3.png"]])
def test_the_images_that_a_competitions_tables_name_are_loaded(raw, ids):
    competition(raw, f"grade,id\n0,{ids[0]}\n0,{ids[1]}\n", f"id\n{ids[2]}\n")
    save_text(raw / "sample_submission.csv", f"id,grade\n{ids[2]},0\n")
    splits = ["train", "train", "test"]
    paths = [(raw / f"{s}_images" / id).with_suffix(".png") for s, id in zip(splits, ids, strict=True)]
    for colour, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        Image.new("L", (2, 2), colour).save(path)
    recipe, dataset = proposed(raw)
    assert recipe["weights"] == {"label": "grade"}
    for split, own in {"train": paths[:2], "test": paths[2:]}.items():
        assert {sample["image"] for sample in dataset.samples(split)} == {path.read_bytes() for path in own}


@pytest.mark.parametrize(
    ("table", "cell"),
    [("labels.csv", "r{0}/r{0}_ecg.npy"), ("labels.csv", "r{}"), ("meta/labels.csv", "r{}")],
)
def test_the_arrays_that_a_table_names_are_loaded(raw, table, cell):
    save_text(raw / table, "record,rhythm\n" + "".join(f"{cell.format(n)},k{n % 2}\n" for n in range(3)))
    for n in range(3):
        (raw / f"r{n}").mkdir()
        np.save(raw / f"r{n}/r{n}_ecg.npy", np.arange(n + 1))
    _, dataset = proposed(raw)
    assert values(dataset, "array") == [[0], [0, 1], [0, 1, 2]] and dataset.classes == ["k0", "k1"]


SERIES = np.random.default_rng(0).normal(size=(6, 20))
CLASSES = np.array([-1, 1, 1, -1, 1, 1])


@pytest.mark.parametrize(("place", "number"), [(0, "%.17g"), (0, "%.17e"), (20, "%.17g")])
def test_series_without_a_header_have_their_class_at_one_end(raw, place, number):
    for split, series in (("TRAIN", SERIES + 1), ("TEST", SERIES)):
        np.savetxt(raw / f"X_{split}.tsv", np.insert(series, place, CLASSES, axis=1), number, "\t")
    recipe, dataset = proposed(raw)
    assert recipe["weights"] == {"label": f"column_{place + 1}"}
    assert (
        dataset.class_counts("TRAIN") == {-1: 2, 1: 4}
        and values(dataset, "series", "TEST") == SERIES.tolist()
    )


def test_series_that_end_early_lose_no_value(raw):
    table = np.column_stack([CLASSES, SERIES])
    table[0, -1] = np.nan
    np.savetxt(raw / "X_TRAIN.tsv", table, "%.17g", "\t")
    assert values(proposed(raw)[1], "column_2") == SERIES[:, 0].tolist()


@pytest.mark.parametrize("columns", [[SERIES], [CLASSES, SERIES, CLASSES], [np.arange(6), SERIES]])
def test_no_label_is_guessed_without_a_header_unless_one_end_has_classes(raw, columns):
    np.savetxt(raw / "a.csv", np.column_stack(columns), "%.17g", ",")
    text = succeed("init", raw)
    assert "The label is not known" in text and "label: column" not in text


def test_without_a_header_a_narrower_split_is_not_shifted_into_other_columns(raw):
    np.savetxt(raw / "train.csv", np.column_stack([CLASSES, SERIES]), "%.17g", ",")
    np.savetxt(raw / "test.csv", SERIES, "%.17g", ",")
    code, _, error = command("init", raw)
    assert code == 1 and "no header tells which" in error


def test_the_given_label_settles_a_doubtful_first_row(raw):
    save_text(raw / "a.csv", "kind,400.5,401.0\na,0.1,0.2\nb,0.3,0.4\n")
    assert proposed(raw, "--label", "kind")[1].classes == ["a", "b"]


def test_a_table_about_the_runs_is_left_out_beside_their_arrays(raw):
    for n in range(3):
        save_h5(raw / f"run{n}.h5", x=np.full((2, 2), n), y=[0, 1])
    save_text(raw / "runs.csv", "run,energy\nrun0,1\nrun1,2\nrun2,3\n")
    assert proposed(raw)[1].class_counts("train") == {0: 3, 1: 3}


def test_class_folders_beside_a_test_folder_without_any(raw):
    for n, name in enumerate(["train/cat/1", "train/cat/2", "train/dog/1", "test/1", "test/2"]):
        (raw / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), n).save(raw / f"{name}.png")
    _, dataset = proposed(raw)
    assert dataset.class_counts("train") == {"cat": 2, "dog": 1}
    assert [list(sample) for sample in dataset.samples("test")] == [["image"]] * 2


@pytest.mark.parametrize("name", ["notes.h5", "notes.parquet", "notes.npz"])
def test_a_damaged_file_beside_the_splits_is_left_out(raw, name):
    competition(raw)
    starts = {"notes.h5": b"\x89HDF\r\n\x1a\n", "notes.parquet": b"PAR1", "notes.npz": b"PK\3\4"}
    (raw / name).write_bytes(starts[name] + bytes(99))
    assert sorted(proposed(raw)[1].splits) == ["test", "train"]


@pytest.mark.parametrize("tables", ["{}/metadata.csv", "{}.csv", "labels/{}.csv"])
def test_each_table_names_the_pictures_of_its_own_split(raw, tables):
    (raw / "labels").mkdir()
    for shade, split in enumerate(["train", "test"]):
        (raw / split).mkdir()
        for n in range(3):
            Image.new("L", (2, 2), 10 * shade + n).save(raw / split / f"{n}.png")
        save_text(raw / tables.format(split), "file_name,label\n0.png,0\n1.png,1\n2.png,1\n")
    _, dataset = proposed(raw)
    for split in ("train", "test"):
        stored = {sample["file_name"]: sample["image"] for sample in dataset.samples(split)}
        assert stored == {path.name: path.read_bytes() for path in (raw / split).glob("*.png")}


def test_pictures_as_arrays_in_class_folders_are_one_sample_each(raw):
    for n in range(4):
        (raw / "ab"[n % 2]).mkdir(exist_ok=True)
        np.save(raw / "ab"[n % 2] / f"{n}.npy", np.full((32, 48, 3), n, "f4"))
    assert proposed(raw)[1].class_counts("train") == {"a": 2, "b": 2}


def test_stray_files_are_left_out_in_so_many_words(raw):
    for name in ("cat/1.png", "cat/2.png", "dog/3.png", "dog/4.png", "dog/5.psd"):
        (raw / name).parent.mkdir(exist_ok=True)
        Image.new("L", (2, 2), int(name[4])).save(raw / name, "png")
    recipe, dataset = proposed(raw)
    assert (recipe["source"]["leave_out"], dataset.count("train")) == (["dog/5.psd"], 4)


def test_an_array_that_is_one_row_off_is_for_the_user_to_check(raw):
    save_npz(raw / "a.npz", x=np.ones((20, 2)), id=np.arange(19))
    assert "# Check: " in (text := succeed("init", raw)) and "'id' (19,) would be left out" in text
